"""Points, weights and features from the files that the command line is given."""

import io
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from .arrays import finite_array, read_zarr
from .headers import name_key
from .location import Location
from .tables import PARQUET, read_columns, read_ids

TEXT, NUMPY = (".csv", ".tsv", ".txt"), (".npy", ".npz")

Selection = tuple[str, Sequence[str] | None]  # a path, and the columns to take


def format_of(path: str) -> str:
    """One of "text", "parquet", "numpy" and "zarr", by a file's extension."""
    name = repr(Location.of(path)).lower()
    formats = {"text": TEXT, "parquet": PARQUET, "numpy": NUMPY}
    return next((kind for kind, endings in formats.items() if name.endswith(endings)), "zarr")


@dataclass(frozen=True)
class FileReader:
    """Reads an array by its file's extension. Anything that is no table or NumPy file is zarr."""

    decimal: str | None = None
    encoding: str = "utf-8-sig"
    allow_missing: bool = False

    def read(self, path: str, columns: Sequence[str] | None, dimensions: tuple[int, ...]) -> Array:
        """`columns` are those of a table, or the arrays of an `.npz` file or of a zarr group."""
        return self._read(path, columns, dimensions)[0]

    def points(self, source: Selection, target: Selection) -> tuple[Array, Array]:
        """Both sets of points, whose coordinates must come in one order."""
        sides = source, target
        (X, first), (Y, second) = (self._read(path, columns, (2,)) for path, columns in sides)
        keys = [list(map(name_key, names)) for names in (first, second)]
        chosen = all(columns for _, columns in sides)
        if not chosen and keys[0] != keys[1] and sorted(keys[0]) == sorted(keys[1]):
            raise ValueError(
                f"the source's columns are {', '.join(first)} and the target's {', '.join(second)};"
                " put them in one order with --source-columns and --target-columns"
            )
        return X, Y

    def weights(self, path: str, column: str | None) -> Array:
        values = self.read(path, None if column is None else [column], (1,))
        if values.ndim > 2 or values.size != len(values):
            raise ValueError(
                f"{Location.of(path)} has shape {values.shape}; name the one column of weights"
            )
        return values.ravel()

    def ids(self, path: str, column: str) -> Array:
        """A column of a table, or an array of an `.npz` file or a zarr group, as text."""
        location, kind = _existing(path), format_of(path)
        if kind in ("text", "parquet"):
            return read_ids(location, column, self.decimal, self.encoding)
        values = self._arrays(location, kind, [column], (1,))[0]
        if values.ndim != 1:
            raise ValueError(f"{column!r} of {location} has shape {values.shape}; ids are a vector")
        ids = [v.decode(self.encoding) if isinstance(v, bytes) else str(v) for v in values]
        if (empty := (values != values) | (np.array(ids, str) == "")).any():
            raise ValueError(f"{location}, {column}[{empty.argmax()}]: the id is empty")
        return np.array(ids, str)

    def _read(
        self, path: str, columns: Sequence[str] | None, dimensions: tuple[int, ...]
    ) -> tuple[Array, list[str]]:
        """The values, and the names of a table's columns."""
        location, kind = _existing(path), format_of(path)
        if kind in ("text", "parquet"):
            return read_columns(location, columns, decimal=self.decimal, encoding=self.encoding)
        arrays = self._arrays(location, kind, columns, dimensions)
        return finite_array(_stack(arrays), str(location)), []

    def _arrays(
        self,
        location: Location,
        kind: str,
        names: Sequence[str] | None,
        dimensions: tuple[int, ...],
    ) -> list[Array]:
        if kind == "numpy":
            return _read_numpy(location, names, dimensions)
        if os.path.isfile(location.url) and not location.url.lower().endswith(".zip"):
            endings = ", ".join(NUMPY + TEXT + PARQUET)
            raise ValueError(f"cannot tell what {location} is; use zarr, {endings}")
        parts: Sequence[str | None] = names or (None,)
        return [
            read_zarr(location.url, part, None, self.allow_missing, dimensions) for part in parts
        ]


def _existing(path: str) -> Location:
    if not (location := Location.of(path)).exists():
        raise FileNotFoundError(f"{location} does not exist")
    return location


def _stack(arrays: list[Array]) -> Array:
    if len({len(np.atleast_1d(array)) for array in arrays}) > 1:
        raise ValueError(f"the named arrays differ in length: {[array.shape for array in arrays]}")
    return np.column_stack(arrays) if len(arrays) > 1 else np.atleast_1d(arrays[0])


def _read_numpy(
    location: Location, names: Sequence[str] | None, dimensions: tuple[int, ...]
) -> list[Array]:
    fs, path = location.filesystem()
    try:
        loaded = np.load(io.BytesIO(fs.cat_file(path)), allow_pickle=False)
        arrays = (
            {"": loaded}
            if isinstance(loaded, np.ndarray)
            else {k: loaded[k] for k in loaded if not names or k in names}
        )
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{location} is truncated or is no numeric NumPy file: {error}") from None
    if isinstance(loaded, np.ndarray):
        if names:
            raise ValueError(f"{location} is a single array, so it has no {names[0]!r}")
        return [loaded]
    fitting = [k for k, array in arrays.items() if array.ndim in dimensions or len(arrays) == 1]
    if not (set(names) <= set(arrays) if names else len(fitting) == 1):
        raise ValueError(f"name an array of {location} as a column; it holds {', '.join(loaded)}")
    return [arrays[name] for name in names or fitting]
