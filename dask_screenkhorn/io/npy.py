"""NumPy's files: a `.npy` cost that is read in blocks, and `.npy` or `.npz` arrays read whole."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ..arrays import Array
from .limits import check_rows
from .location import Location
from .lost import unseen


class NpyMatrix:
    """A local `.npy` file, mapped into memory for the length of one read."""

    expensive, zarr_array = False, None

    def __init__(self, location: Location) -> None:
        if not location.is_local:
            raise ValueError(f"{location}: a .npy cost must be a local file; use zarr for a URL")
        self.location = location
        with _blaming(location):
            values = npy.open_memmap(location.url, "r")
        self.shape, self.dtype, self.by_rows = values.shape, values.dtype, values.flags.c_contiguous

    def read(self, *spans: slice) -> Array:
        if not os.path.exists(self.location.url):
            raise unseen(self.location)
        return np.asarray(np.load(self.location.url, mmap_mode="r")[spans])


def read_numpy(
    location: Location, names: Sequence[str] | None, dimensions: tuple[int, ...]
) -> list[Array]:
    """The named arrays, or the only one with a fitting number of dimensions."""
    fs, path = location.existing().filesystem()
    with location.discreetly(), fs.open(path) as file:
        with _blaming(location):
            members = _members(file)
            headers = {name: _header(opener()) for name, opener in members.items()}
        if names and "" in members:
            raise ValueError(f"{location} is a single array, so it has no {names[0]!r}")
        held = ", ".join(members)
        if absent := [name for name in names or () if name not in members]:
            raise ValueError(f"{location} has no array named {absent[0]!r}; it holds {held}")
        fitting = [k for k in headers if len(headers[k][0]) in dimensions or len(headers) == 1]
        if not names and len(fitting) != 1:
            raise ValueError(f"name an array of {location} as a column; it holds {held}")
        for shape, itemsize in map(headers.__getitem__, names or fitting):
            check_rows(location, shape, itemsize)
        with _blaming(location):
            return [npy.read_array(members[name]()) for name in names or fitting]


def _members(file: IO[bytes]) -> dict[str, Callable[[], IO[bytes]]]:
    """What opens each array at its start, by name. That of a `.npy` file has the empty name."""

    def rewound() -> IO[bytes]:
        file.seek(0)
        return file

    if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
        return {"": rewound}
    archive = zipfile.ZipFile(file)
    names = (name for name in archive.namelist() if name.endswith(".npy"))
    return {name.removesuffix(".npy"): partial(archive.open, name) for name in names}


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], int]:
    """An array's shape and the bytes of an entry."""
    first = npy.read_magic(file) == (1, 0)
    read: Any = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype.itemsize


@contextmanager
def _blaming(location: Location) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{location} is truncated or is no numeric NumPy file: {error}") from None
