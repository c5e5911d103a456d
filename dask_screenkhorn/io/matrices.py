"""Handles for matrices in `.npy` and HDF5 files."""

import io
import math
import os
from typing import Any

import numpy as np

from ..arrays import Array
from .checked import MISSING, unseen
from .location import Location


class NpyMatrix:
    """A local `.npy` file, mapped into memory for the length of one read."""

    def __init__(self, location: Location) -> None:
        if not location.is_local:
            raise ValueError(f"{location}: a .npy cost must be a local file; use zarr for a URL")
        self.location = location
        try:
            values = np.load(location.url, mmap_mode="r")
        except (ValueError, EOFError) as error:
            raise ValueError(
                f"{location} is truncated or is no numeric .npy file: {error}"
            ) from None
        self.shape, self.dtype, self.by_rows = values.shape, values.dtype, values.flags.c_contiguous

    def read(self, *spans: slice) -> Array:
        if not os.path.exists(self.location.url):
            raise unseen(self.location)
        return np.asarray(np.load(self.location.url, mmap_mode="r")[spans])


class Hdf5Matrix:
    """An h5py dataset. It cannot be pickled, so a worker opens the file again by name."""

    def __init__(self, dataset: Any, allow_missing: bool) -> None:
        self.shape, self.dtype, self.name = dataset.shape, dataset.dtype, dataset.name
        self.path, self._dataset = os.path.abspath(dataset.file.filename), dataset
        dataset.file.flush()
        if not (allow_missing or dataset.is_virtual) and (block := _unwritten(dataset)):
            raise ValueError(f"cannot read block {block} of {self.path}:{self.name}: {MISSING}")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_dataset": None}

    def read(self, *spans: slice) -> Array:
        if self._dataset is None and not os.path.exists(self.path):
            raise unseen(self.path)
        try:
            if self._dataset is not None:
                return np.asarray(self._dataset[spans])
            import h5py

            # As a file object, so that the driver's lock on the file is no obstacle.
            with io.FileIO(self.path) as raw, h5py.File(raw, "r") as file:
                return np.asarray(file[self.name][spans])
        except OSError as error:
            box = ", ".join(f"{span.start}:{span.stop}" for span in spans)
            raise ValueError(f"cannot read block [{box}] of {self.path}: {error}") from None


def _unwritten(dataset: Any) -> tuple[int, ...] | None:
    """The first block that has no storage. HDF5, like zarr, would read it as the fill value."""
    if dataset.chunks is None:
        return None if dataset.id.get_storage_size() else (0, 0)
    grid = [-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)]
    if dataset.id.get_num_chunks() == math.prod(grid):
        return None
    corner = dataset.id.get_chunk_info_by_coord
    return next(
        k for k in np.ndindex(*grid) if not corner(tuple(np.multiply(k, dataset.chunks))).size
    )
