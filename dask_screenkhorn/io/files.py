"""Points, weights and ids from a file of any supported format."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .arrays import finite_array
from .kinds import NUMPY, PARQUET, TEXT, format_of
from .labels import UNLABELLED, Labels, Pair, stored_labels
from .location import Location
from .npy import read_numpy
from .opening import open_array
from .tables import read_table

_NAME_ARRAY = "Name an array as a column, or add its name to the path"


class Contents(NamedTuple):
    """The numbers in a file, and what it calls their columns and rows."""

    values: Array
    columns: list[str]  # empty if the columns have no names
    labels: Labels | None = None  # a store's coordinates, or a named index in Parquet


@dataclass(frozen=True)
class FileReader:
    """Reads an array by its file's extension. Anything that is no table or NumPy file is zarr."""

    decimal: str | None = None
    encoding: str = "utf-8-sig"
    allow_missing: bool = False

    def read(self, path: str, columns: Sequence[str] | None, dimensions: tuple[int, ...]) -> Array:
        """The numbers of `contents`."""
        return self.contents(path, columns, dimensions).values

    def weights(self, path: str, column: str | None) -> Array:
        """A vector of weights, from a file's only column or the one that is named."""
        location, values = Location.of(path), self.read(path, [column] if column else None, (1,))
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

    def contents(
        self, path: str, columns: Sequence[str] | None, dimensions: tuple[int, ...]
    ) -> Contents:
        """The named columns of a table, or the named arrays of an `.npz` file or a zarr group.

        With no names, it takes all columns, or the only array that has so many `dimensions`.
        """
        location, kind = Location.of(path), format_of(path)
        if kind in ("text", "parquet"):
            table = read_table(location, columns or (), self.decimal, self.encoding)
            if dimensions == (2,):  # for weights, a lost row shows in their count
                table.check_no_gap()
            labels = None if table.labels is None else Labels.of_index(table.labels)
            return Contents(*table.numbers(columns or (), self.decimal), labels)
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
            open_array(location.url, part, None, self.allow_missing, dimensions, _NAME_ARRAY)
            for part in parts
        ]
        return [array.read_decoded() for array in stored], stored_labels(stored[0])
