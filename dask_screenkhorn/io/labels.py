"""The labels of points: read from pandas and xarray objects, matched, and put back on results."""

from __future__ import annotations

import json
import re
import sys
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta, timezone
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..arrays import Array
from .dimensions import stored_index
from .formats import STAMP, read_stamp
from .kinds import is_a, is_path, is_tabular
from .opening import dimension_names, open_array

if TYPE_CHECKING:
    import dask.array as da
    import pandas as pd
    import xarray as xr
    from numpy.typing import ArrayLike

    from .checked import CheckedArray
    from .location import PathLike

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
    def of_index(cls, index: pd.Index) -> Labels:
        plain = index.name is None and index.dtype.kind == "i"
        if plain and np.array_equal(index, np.arange(len(index))):
            return cls(len(index))
        levels = tuple(index.get_level_values(k) for k in range(index.nlevels))
        return cls(len(index), levels, tuple(index.names), (None,) * len(levels))

    @cached_property
    def index(self) -> pd.Index:
        import pandas as pd

        levels = [
            pd.Index(level, _with_named_zone(kind), name=name, tupleize_cols=False)
            for level, name, kind in zip(self.levels, self.names, self.types, strict=True)
        ]
        if len(levels) > 1:
            return pd.MultiIndex.from_arrays(levels)
        return levels[0] if levels else pd.RangeIndex(self.size)

    def portable(self) -> Labels:
        """The same labels as they are saved: NumPy vectors of numbers, times or JSON values."""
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


#: A vector or a matrix with a row for each point: an array of any kind, or the path of one.
Values: TypeAlias = "ArrayLike | PathLike"
#: A result that has the type of the labelled values it was computed from.
Carried: TypeAlias = "Array | da.Array | pd.Series | pd.DataFrame | xr.DataArray"
Pair: TypeAlias = tuple[Labels | None, Labels | None]
UNLABELLED: Pair = (None, None)


def with_index(value: Any) -> Any:
    """Load a frame, a table or a labelled store as pandas or xarray. Other values stay.

    A frame or a table with no index becomes a NumPy array, whose rows go by position.
    """
    if is_tabular(value):
        return _rows_of(value, None)
    if is_path(value) or is_a(value, "zarr", "Array", "Group"):
        with suppress(FileNotFoundError):  # which is reported when the values are read
            stored = open_array(value, dimensions=(1, 2))
            labels = stored_labels(stored)
            if any(labels) and STAMP in stored.zarr_array.attrs:
                import pandas as pd

                return pd.DataFrame(stored.read_decoded(), *(own and own.index for own in labels))
            if named := [own.index for own in labels if own]:
                coordinates = {index.name: index for index in named}
                names = dimension_names(stored.zarr_array)
                return sys.modules["xarray"].DataArray(stored.read_decoded(), coordinates, names)
    return value


def keyed(table: Any, labels: Labels | None) -> tuple[Any, bool]:
    """A frame or a table as pandas, and whether its index labels its rows.

    Columns that are named as `labels` become that index.
    """
    from .frames import in_pandas

    frame, indexed = in_pandas(table, "the table")
    ids = list(labels.names) if labels and frame.ndim == 2 else []
    if ids and set(ids) < set(frame.columns) and list(frame.index.names) != ids:
        return frame.set_index(ids), True
    return frame, indexed


def _rows_of(table: Any, labels: Labels | None, vector: str = "") -> Any:
    """`keyed`, or NumPy if it has no index. `vector` names an argument that takes one column."""
    frame, indexed = keyed(table, labels)
    if vector and frame.ndim == 2:
        if frame.shape[1] != 1:
            ids = list(labels.names) if labels else []
            beside = f", alone or beside its ids as {ids}" if any(ids) else ""
            raise ValueError(
                f"{vector} must be a vector, but is a table of shape {frame.shape} with the "
                f"columns {list(frame.columns)[:8]}; pass one column{beside}"
            )
        frame = frame.iloc[:, 0]
    return frame if indexed else frame.to_numpy()


def stored_labels(stored: CheckedArray) -> Pair:
    """The labels of the rows and the columns of a zarr array, from xarray or this package."""
    if read_stamp(stored.zarr_array.attrs, stored.root).get("labels"):
        return _matrix_labels(stored)
    indexes = stored_index(stored, 0), stored_index(stored, 1)
    rows, cols = (None if index is None else Labels.of_index(index) for index in indexes)
    return rows, cols


def encode_labels(labels: Pair, arrays: dict[str, Array]) -> dict[str, Any]:
    """Put each level of the labels in `arrays`, and return the JSON that says how to read them."""
    sides = zip(SIDES, labels, strict=True)
    return {side: _encode_side(side, own, arrays) for side, own in sides if own}


def decode_labels(described: dict[str, Any], arrays: dict[str, Array]) -> Pair:
    """The inverse of `encode_labels`."""
    return _decode_side("source", described, arrays), _decode_side("target", described, arrays)


def _encode_side(side: str, labels: Labels, arrays: dict[str, Array]) -> dict[str, Any]:
    labels, levels = labels.portable(), []
    for k, values in enumerate(labels.levels):
        name, dtype = labels.names[k], str(values.dtype)
        if dtype == "object":
            values = np.frombuffer(json.dumps(values.tolist()).encode(), np.uint8)
        arrays[f"{side}_labels_{k}"] = values.view("i8") if values.dtype.kind in "mM" else values
        name = name if isinstance(name, str | int | None) else str(name)
        levels.append({"name": name, "dtype": dtype, "type": labels.types[k]})
    return {"size": labels.size, "levels": levels, "table": labels.table}


def _decode_side(side: str, described: dict[str, Any], arrays: dict[str, Array]) -> Labels | None:
    if not (own := described.get(side)):
        return None
    levels = []
    for k, level in enumerate(own["levels"]):
        values, dtype = arrays[f"{side}_labels_{k}"], np.dtype(level["dtype"])
        is_json = dtype.kind == "O"
        levels.append(
            np.array(json.loads(values.tobytes()), dtype) if is_json else values.view(dtype)
        )
    names, types = (tuple(level[key] for level in own["levels"]) for key in ("name", "type"))
    return Labels(own["size"], tuple(levels), names, types, own["table"])


def labels_as_json(labels: Pair) -> dict[str, Any]:
    """The labels in a form for a matrix's attributes, so that they are replaced along with it."""
    rows, cols = (own and replace(own, table=None) for own in labels)
    arrays: dict[str, Array] = {}
    described = encode_labels((rows, cols), arrays)
    packed = {
        name: {"dtype": own.dtype.str, "data": b64encode(zlib.compress(own.tobytes())).decode()}
        for name, own in arrays.items()
    }
    return described | {"arrays": packed} if described else {}


def _matrix_labels(stored: CheckedArray) -> Pair:
    """The labels that `labels_as_json` made. `open_array` drops them, so they are read again."""
    import zarr

    array = stored.zarr_array
    try:
        with stored.root.discreetly():
            attributes: Any = zarr.open_array(array.store, path=array.path, mode="r").attrs
        described = attributes[STAMP]["labels"]
        arrays = {
            name: np.frombuffer(zlib.decompress(b64decode(own["data"])), own["dtype"])
            for name, own in described["arrays"].items()
        }
        labels = decode_labels(described, arrays)
    except (KeyError, TypeError, ValueError, zlib.error) as error:
        raise ValueError(f"the labels of {stored.location} are damaged; write it again") from error
    if any(own and own.size != size for own, size in zip(labels, stored.shape, strict=False)):
        raise ValueError(f"the labels of {stored.location} do not fit its shape; write it again")
    return labels


def labels_of(labelled: object, axis: int = 0, like: Labels | None = None) -> Labels | None:
    """The labels along an axis of a Series, a DataFrame, an xarray array or its store.

    A table's rows may also be labelled by columns with the names that the labels `like` have.
    """
    value = _rows_of(labelled, like) if is_tabular(labelled) else with_index(labelled)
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
    values = _rows_of(values, labels) if is_tabular(values) else with_index(values)
    if labels is None:
        return values
    if is_a(values, "xarray", "DataArray") and labels.names and labels.names[0] in values.dims:
        values = values.transpose(labels.names[0], ...)
    given = labels_of(values)
    if given is None or (order := match(given, labels, name, side)) is None:
        return values
    return values[order] if is_a(values, "xarray", "DataArray") else values.iloc[order]


def aligned_vector(values: Any, labels: Labels | None, name: str, side: str) -> Any:
    """`aligned`, for one value a point. A frame or a table gives its one column besides the ids."""
    if is_tabular(values):
        values = _rows_of(values, labels, name)
    return aligned(values, labels, name, side)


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


def _difference(have: pd.Index, want: pd.Index) -> str:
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
    """Apply `carry`, which takes values on the other side's points to those of side `axis`.

    Labelled values are matched to their points, and give a result of the same type with labels.
    """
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
