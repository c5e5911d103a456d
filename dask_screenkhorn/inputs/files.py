"""Points, weights and features from the files that the command line is given."""

import io
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..storage.location import Location
from .arrays import finite_array, read_zarr
from .tables import read_columns

TABLES = (".csv", ".tsv", ".txt", ".parquet", ".pq")


@dataclass(frozen=True)
class FileReader:
    """Reads an array by its file's extension. Anything that is no table or NumPy file is zarr."""

    decimal: str | None = None
    encoding: str = "utf-8-sig"
    allow_missing: bool = False

    def read(self, path: str, columns: Sequence[str] | None, dimensions: tuple[int, ...]) -> Array:
        """`columns` are those of a table, or the arrays of an `.npz` file or of a zarr group."""
        location = Location.of(path)
        if not location.exists():
            raise FileNotFoundError(f"{location} does not exist")
        name = repr(location).lower()
        if name.endswith(TABLES):
            values = read_columns(location, columns, decimal=self.decimal, encoding=self.encoding)
        elif name.endswith((".npy", ".npz")):
            values = _stack(_read_numpy(location, columns, dimensions))
        elif os.path.isfile(location.url) and not name.endswith(".zip"):
            raise ValueError(
                f"cannot tell what {location} is; use zarr, .npy, .npz, {', '.join(TABLES)}"
            )
        else:
            parts = columns or [None]
            values = _stack(
                [read_zarr(path, part, None, self.allow_missing, dimensions) for part in parts]
            )
        return finite_array(values, str(location))

    def weights(self, path: str, column: str | None) -> Array:
        values = self.read(path, None if column is None else [column], (1,))
        if values.ndim > 2 or values.size != len(values):
            raise ValueError(
                f"{Location.of(path)} has shape {values.shape}; name the one column of weights"
            )
        return values.ravel()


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
