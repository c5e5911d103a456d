"""The labels of pandas and xarray objects: read from input, matched, and put back on output.

pandas is imported only once labelled input has come, which cannot happen without it.
"""

import re
import sys
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta, timezone
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ..arrays import Array
from .kinds import is_a, is_path
from .opening import StoredArray

SIDES = ("source", "target")


@dataclass(frozen=True, eq=False)
class Labels:
    """What the points of one side are called. With no levels they are only numbered from 0."""

    size: int
    levels: tuple[Any, ...] = ()  # a vector for each level of an index
    names: tuple[Hashable, ...] = ()
    #: For each level, the pandas type that its text stands for, if any.
    types: tuple[str | None, ...] = ()
    #: The table whose rows these are, in which the command line can look up more ids.
    table: Mapping[str, Any] | None = None

    @classmethod
    def of_index(cls, index: Any) -> "Labels":
        plain = index.name is None and index.dtype.kind == "i"
        if plain and np.array_equal(index, np.arange(len(index))):
            return cls(len(index))
        levels = tuple(index.get_level_values(k) for k in range(index.nlevels))
        return cls(len(index), levels, tuple(index.names), (None,) * len(levels))

    @cached_property
    def index(self) -> Any:
        import pandas as pd

        levels = [
            pd.Index(level, _with_named_zone(kind), name=name, tupleize_cols=False)
            for level, name, kind in zip(self.levels, self.names, self.types, strict=True)
        ]
        if len(levels) > 1:
            return pd.MultiIndex.from_arrays(levels)
        return levels[0] if levels else pd.RangeIndex(self.size)

    def portable(self) -> "Labels":
        """The same labels in NumPy vectors: of numbers, of times, or of what JSON can hold."""
        levels, types = [], []
        for level, kind in zip(self.levels, self.types, strict=True):
            values, dtype = np.asarray(level), level.dtype
            if str(dtype).startswith("period") or getattr(level, "tz", None):
                kind = _with_named_zone(str(dtype))
            elif not isinstance(dtype, np.dtype) and level.hasnans and values.dtype.kind in "fO":
                values = np.asarray(level.astype(object))  # floats would round large integers
                kind = str(dtype) if dtype.kind in "biuf" else kind
            if values.dtype.kind not in "biufmM":
                values = np.array([_plain(value) for value in values], object)
            types.append(kind)
            levels.append(values)
        return Labels(self.size, tuple(levels), self.names, tuple(types), self.table)


Pair: TypeAlias = tuple[Labels | None, Labels | None]
UNLABELLED: Pair = (None, None)


def with_index(value: Any) -> Any:
    """A Dask frame as pandas, or a store that has coordinates as xarray. Other values stay."""
    if is_a(value, "dask.dataframe", "Series", "DataFrame"):
        value = value.compute()
        if value.index.name is None and value.index.dtype.kind == "i" and len(value):
            numbers = np.asarray(value.index)
            if numbers[0] == 0 and ((np.diff(numbers) == 1) | (numbers[1:] == 0)).all():
                return value.reset_index(drop=True)  # each partition numbers its rows from 0
    elif is_path(value) or is_a(value, "zarr", "Array", "Group"):
        with suppress(FileNotFoundError):  # which is reported when the values are read
            stored = StoredArray.open(value, dimensions=(1, 2))
            if (found := stored.coordinates()) is not None:
                return sys.modules["xarray"].DataArray(
                    stored.read(), found.coords, stored.dimensions
                )
    return value


def stored_labels(stored: StoredArray) -> Pair:
    """The labels of the rows and the columns of an array that xarray wrote."""
    if (found := stored.coordinates()) is None:
        return UNLABELLED
    indexes = [found.indexes.get(name) for name in (*stored.dimensions, None)[:2]]
    rows, cols = (None if index is None else Labels.of_index(index) for index in indexes)
    return rows, cols


def labels_of(value: Any, axis: int = 0) -> Labels | None:
    """The labels along an axis of a Series, a DataFrame, an xarray array or its store."""
    value = with_index(value)
    if is_a(value, "pandas", "Series", "DataFrame") and axis < value.ndim:
        return Labels.of_index(value.axes[axis])
    if is_a(value, "xarray", "DataArray") and axis < value.ndim:
        index = value.indexes.get(value.dims[axis])
        return None if index is None else Labels.of_index(index)
    return None


def are_named(labels: Labels | None) -> bool:
    """Whether the points have ids, and not only numbers."""
    return bool(labels and labels.levels)


def aligned(values: Any, labels: Labels | None, name: str, side: str) -> Any:
    """`values` with their rows in the order of `labels`. Unlabelled ones go by position."""
    if values is None or type(values) is np.ndarray:
        return values
    if is_a(values, "anndata", "AnnData"):  # NumPy would take it apart cell by cell, without end
        raise ValueError(f"{name} is an AnnData; pass a column of its obs, or its to_df()")
    values = with_index(values)
    if labels is None:
        return values
    if is_a(values, "xarray", "DataArray") and labels.names and labels.names[0] in values.dims:
        values = values.transpose(labels.names[0], ...)
    given = labels_of(values)
    if given is None or (order := match(given, labels, name, side)) is None:
        return values
    return values[order] if is_a(values, "xarray", "DataArray") else values.iloc[order]


def match(given: Labels, wanted: Labels, name: str, side: str) -> Array | None:
    """Where each wanted label is among the given ones, or None if they go by position."""
    have, want = given.index, wanted.index
    if have.nlevels > 1 and have.names != want.names and set(have.names) == set(want.names):
        have = have.reorder_levels(want.names)
    if have.equals(want):
        return None
    if len(have) == len(want) and have.is_unique and want.is_unique:
        order = have.get_indexer(want) if have.nlevels == want.nlevels else np.array([-1])
        if order.min() < 0:  # a saved result has only the text of such labels as dates
            order = given.portable().index.to_flat_index().get_indexer(want.to_flat_index())
        if order.min() >= 0:
            return np.asarray(order)
    if not (given.levels and wanted.levels):  # a default index that fits no labels says nothing
        return None
    raise ValueError(
        f"the labels of {name} do not match the {side}s': {_difference(have, want)}. Correct "
        "them, or leave them out to go by position"
    )


def _difference(have: Any, want: Any) -> str:
    have, want = have.to_flat_index(), want.to_flat_index()
    faults = {
        "missing": want[~want.isin(have)],
        "unknown": have[~have.isin(want)],
        "repeated": have[have.duplicated()].append(want[want.duplicated()]).unique(),
    }
    return "; ".join(
        f"{len(found):,} {fault}, such as {found[:1].tolist()[0]!r}"
        for fault, found in faults.items()
        if len(found)
    )


def carry_labelled(carry: Callable[[Any], Array], values: Any, labels: Pair, axis: int) -> Any:
    """`carry(values)` from the other side to side `axis`, with labelled values giving the same."""
    if type(values) is np.ndarray:
        return carry(values)
    values = aligned(values, labels[1 - axis], "yx"[axis], SIDES[1 - axis])
    out, own = carry(values), labels[axis]
    if not any(map(are_named, (labels_of(values), *labels))):
        return out
    index = (own or Labels(len(out))).index
    if is_a(values, "pandas", "Series"):
        return sys.modules["pandas"].Series(out, index, name=values.name)
    if is_a(values, "pandas", "DataFrame"):
        return sys.modules["pandas"].DataFrame(out, index, values.columns)
    if is_a(values, "xarray", "DataArray"):
        return _like_xarray(values, out, index if own else None, SIDES[axis])
    return out


def _like_xarray(values: Any, out: Array, index: Any, side: str) -> Any:
    old, *others = values.dims
    kept = {name: coord for name, coord in values.coords.items() if old not in coord.dims}
    new = getattr(index, "name", None)
    new = side if new is None or new in (*others, *kept) else new
    xarray = sys.modules["xarray"]
    array = xarray.DataArray(out, kept, (new, *others), values.name)
    if index is None:
        return array
    if index.nlevels > 1:
        return array.assign_coords(xarray.Coordinates.from_pandas_multiindex(index, new))
    return array.assign_coords({new: index.rename(new)})


def _with_named_zone(kind: str | None) -> str | None:
    """A pandas type as text that pandas reads back, which it does not for dateutil's time zones.

    A zone with neither a name nor a fixed offset becomes UTC. The instants stay the same.
    """
    if not (kind and (found := re.fullmatch(r"(datetime64\[\w+), (.*\(.*\))\]", kind))):
        return kind
    zone = "UTC"
    if name := re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(\w.*)'\)", found[2]):
        zone = name[1]
    elif offset := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)", found[2]):
        zone = str(timezone(timedelta(seconds=int(offset[1]))))
    return f"{found[1]}, {zone}]"


def _plain(value: Any) -> Any:
    if value is getattr(sys.modules.get("pandas"), "NA", None):
        return None
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if isinstance(value, float) and not np.isfinite(value):
        return None if np.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else str(value)
