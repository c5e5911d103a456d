"""Points, weights and features from the files that the command line is given."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .arrays import finite_array
from .headers import name_key
from .labels import UNLABELLED, Labels, Pair, stored_labels
from .location import Location
from .npy import read_numpy
from .opening import StoredArray
from .tables import PARQUET, read_table

TEXT, NUMPY = (".csv", ".tsv", ".txt"), (".npy", ".npz")
_NAME_ARRAY = "Name an array as a column, or add its name to the path"

Selection = tuple[str, Sequence[str] | None]  # a path, and the columns to take


def format_of(path: str) -> str:
    """One of "text", "parquet", "numpy" and "zarr", by a file's extension."""
    name = repr(Location.of(path)).lower()
    formats = {"text": TEXT, "parquet": PARQUET, "numpy": NUMPY}
    return next((kind for kind, endings in formats.items() if name.endswith(endings)), "zarr")


class Contents(NamedTuple):
    """The numbers in a file, and what it calls their columns and rows."""

    values: Array
    columns: list[str]  # empty if the columns have no names
    labels: Labels | None = None  # the coordinates of a store that xarray wrote


@dataclass(frozen=True)
class FileReader:
    """Reads an array by its file's extension. Anything that is no table or NumPy file is zarr."""

    decimal: str | None = None
    encoding: str = "utf-8-sig"
    allow_missing: bool = False

    def read(self, path: str, columns: Sequence[str] | None, dimensions: tuple[int, ...]) -> Array:
        """`columns` are those of a table, or the arrays of an `.npz` file or of a zarr group."""
        return self.contents(path, columns, dimensions).values

    def points(self, source: Selection, target: Selection) -> tuple[Array, Array]:
        """Both sets of points. Columns with the same names in another order are paired by name."""
        (X, first), (Y, second) = (self._read(*side, (2,)) for side in (source, target))
        found = f"{_describe(source[0], X, first)} and {_describe(target[0], Y, second)}"
        if X[0].size != Y[0].size:
            raise ValueError(f"the points must have the same number of columns, but {found}")
        if set(first) != set(second):
            first, second = list(map(name_key, first)), list(map(name_key, second))
        moved = any(name and name in second and name != second[k] for k, name in enumerate(first))
        if moved and sorted(first) == sorted(set(second)):
            if target[1] and not source[1]:  # keep the order that the user gave
                return X[:, list(map(first.index, second))], Y
            return X, Y[:, list(map(second.index, first))]
        if moved and not (source[1] and target[1]):
            raise ValueError(
                f"a name stands in different places among the columns: {found}. Pair them with "
                "--source-columns and --target-columns"
            )
        return X, Y

    def weights(self, path: str, column: str | None) -> Array:
        location, values = (
            Location.of(path),
            self.read(path, None if column is None else [column], (1,)),
        )
        if values.ndim > 2 or values.size != len(values):
            advice = "weights are a vector" if column else "name the one column of weights"
            raise ValueError(f"{location} has shape {values.shape}; {advice}")
        if (negative := np.flatnonzero(values < 0)).size:
            raise ValueError(
                f"{location}: weight number {negative[0] + 1} is {values.flat[negative[0]]}; "
                "a weight cannot be negative"
            )
        return values.ravel()

    def ids(self, path: str, column: str) -> Array:
        """A column of a table, or an array of an `.npz` file or a zarr group, as text."""
        location, kind = Location.of(path), format_of(path)
        if kind in ("text", "parquet"):
            return read_table(location, [column], self.decimal, self.encoding).ids(column)
        values = self._arrays(location, kind, [column], (1,))[0][0]
        if values.ndim != 1:
            raise ValueError(f"{column!r} of {location} has shape {values.shape}; ids are a vector")
        ids = [v.decode(self.encoding) if isinstance(v, bytes) else str(v) for v in values]
        if (empty := (values != values) | (np.array(ids, str) == "")).any():
            raise ValueError(f"{location}, {column}[{empty.argmax()}]: the id is empty")
        return np.array(ids, str)

    def _read(
        self, path: str, columns: Sequence[str] | None, dimensions: tuple[int, ...]
    ) -> tuple[Array, list[str]]:
        values, names, _ = self.contents(path, columns, dimensions)
        return values, names

    def contents(
        self, path: str, columns: Sequence[str] | None, dimensions: tuple[int, ...]
    ) -> Contents:
        """As `read`, with the names of the columns and the labels of the rows."""
        location, kind = Location.of(path), format_of(path)
        if kind in ("text", "parquet"):
            table = read_table(location, columns or (), self.decimal, self.encoding)
            if dimensions == (2,):  # for weights, a lost row shows in their count
                table.check_no_gap()
            return Contents(*table.numbers(columns or (), self.decimal))
        arrays, (rows, cols) = self._arrays(location, kind, columns, dimensions)
        arrays = [np.atleast_1d(array) for array in arrays]
        if len(set(map(len, arrays))) > 1:
            shapes = ", ".join(
                f"{name} {len(v)}" for name, v in zip(columns or (), arrays, strict=True)
            )
            raise ValueError(f"the named arrays of {location} differ in length: {shapes}")
        values = np.column_stack(arrays) if len(arrays) > 1 else arrays[0]
        if columns and all(array.ndim == 1 for array in arrays):
            names = list(columns)
        else:
            names = list(map(str, cols.index)) if cols and len(arrays) == 1 else []
        return Contents(finite_array(values, str(location)), names, rows)

    def _arrays(
        self,
        location: Location,
        kind: str,
        names: Sequence[str] | None,
        dimensions: tuple[int, ...],
    ) -> tuple[list[Array], Pair]:
        """The named arrays, and the labels of the first."""
        if kind == "numpy":
            return read_numpy(location, names, dimensions), UNLABELLED
        if os.path.isfile(location.url) and not location.url.lower().endswith(".zip"):
            endings = ", ".join(NUMPY + TEXT + PARQUET)
            raise ValueError(f"cannot tell what {location} is; use zarr, {endings}")
        parts: Sequence[str | None] = names or (None,)
        stored = [
            StoredArray.open(location.url, part, None, self.allow_missing, dimensions, _NAME_ARRAY)
            for part in parts
        ]
        return [array.read() for array in stored], stored_labels(stored[0])


def _describe(path: str, points: Array, names: list[str]) -> str:
    """A file and its columns, for a message."""
    location = Location.of(path)
    if points.ndim > 2 or not points.size:
        raise ValueError(f"{location} must hold points as rows, but has shape {points.shape}")
    return f"{location} gives {points[0].size}" + (f" ({', '.join(names)})" if any(names) else "")
