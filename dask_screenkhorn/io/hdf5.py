"""Reading an HDF5 dataset without taking lost data for the fill value."""

import io
import math
import os
import socket
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..arrays import Array
from .limits import check_chunks, chunk_grid
from .lost import MISSING, unseen
from .packing import read_packing


class Hdf5Array:
    """An h5py dataset. It cannot be pickled, so a worker opens the file again by name."""

    zarr_array = None

    def __init__(self, dataset: Any, allow_missing: bool) -> None:
        self.shape, self.dtype, self.name = dataset.shape, dataset.dtype, dataset.name
        self.path, self._dataset = os.path.abspath(dataset.file.filename), dataset
        self._virtual, self._opened_by = dataset.is_virtual, _process()
        self._files = {self.path}  # all that a worker has to see
        self._prefix = ""  # the folder of sources that a worker would not find by itself
        #: Whether a read costs much more than one of memory, because it has to be decoded.
        self.dear = bool(read_packing(dataset.attrs, self.dtype, f"{self.path}:{self.name}"))
        self._inspect(dataset, allow_missing, whole=True, above=())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_dataset": None}

    def read(self, *spans: slice) -> Array:
        try:
            with ExitStack() as stack:
                dataset = self._reopen(stack) if self._dataset is None else self._dataset
                return np.asarray(dataset[spans])
        except FileNotFoundError:
            raise
        except OSError as error:
            box = ", ".join(f"{span.start}:{span.stop}" for span in spans)
            raise ValueError(f"cannot read block [{box}] of {self.path}: {error}") from None

    def _reopen(self, stack: ExitStack) -> Any:
        import h5py

        for path in self._files:
            if not os.access(path, os.R_OK):
                raise unseen(path)
        if not self._virtual:  # as a file object, so that the driver's lock is no obstacle
            raw = stack.enter_context(io.FileIO(self.path))
            return stack.enter_context(h5py.File(raw, "r"))[self.name]
        # Through a file object, HDF5 would look for every source inside that same object.
        locking = None if _process() == self._opened_by else False
        file = stack.enter_context(h5py.File(self.path, "r", locking=locking))
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_virtual_prefix(os.fsencode(self._prefix))
        return h5py.Dataset(h5py.h5d.open(file.id, self.name.encode(), access))

    def _inspect(
        self, dataset: Any, allow_missing: bool, whole: bool, above: tuple[Any, ...]
    ) -> None:
        """Check a dataset, of which all or a part is used, and those that it is made of."""
        import h5py

        where = f"{os.path.abspath(dataset.file.filename)}:{dataset.name}"
        if dataset in above:
            raise ValueError(f"{where} is a virtual dataset that is its own source")
        dataset.file.flush()
        check_chunks(where, dataset.shape, dataset.chunks or dataset.shape)
        if not dataset.is_virtual:
            self.dear |= dataset.id.get_create_plist().get_nfilters() > dataset.fletcher32
            if whole and not allow_missing and (block := _unwritten(dataset)):
                raise ValueError(f"cannot read block {block} of {where}: {MISSING}")
            return
        for space, *names, _ in dataset.virtual_sources():
            if any("%b" in name for name in names):  # a pattern, for as many sources as there are
                continue
            filename, name = (name.replace("%%", "%") for name in names)
            with ExitStack() as stack:
                file = dataset.file if filename == "." else {}
                if filename != "." and (path := self._locate(dataset, filename)):
                    access = dataset.file.id.get_access_plist()
                    opened = h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, access)
                    file = stack.enter_context(h5py.File(opened))
                if name in file:
                    used = whole and _selected(space) == file[name].size
                    self._inspect(file[name], allow_missing, used, (*above, dataset))
                elif not allow_missing:
                    raise ValueError(
                        f"cannot read {filename}:{name}, a source of {where}: {MISSING}"
                    )

    def _locate(self, dataset: Any, filename: str) -> str | None:
        """A source's file, from the places that HDF5 tries, in its order."""
        if os.path.isabs(filename):
            if os.path.exists(filename):
                self._files.add(filename)
                return filename
            filename = os.path.basename(filename)
        beside = os.path.dirname(os.path.abspath(dataset.file.filename))
        prefixes = os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix()).split(os.pathsep)
        for folder in map(os.path.abspath, [*filter(None, prefixes), beside, "."]):
            if os.path.exists(path := os.path.join(folder, filename)):
                self._files.add(path)
                if folder != beside:
                    self._prefix = folder
                return path
        return None


def _process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def _selected(space: Any) -> int | None:
    """How many entries a mapping covers, or None if it grows with its source."""
    try:
        return int(space.get_select_npoints())
    except (RuntimeError, ValueError):
        return None


def _unwritten(dataset: Any) -> tuple[int, ...] | None:
    """The first block that has no storage. HDF5, like zarr, would read it as the fill value."""
    if dataset.chunks is None:
        return None if dataset.id.get_storage_size() or not dataset.size else (0,) * dataset.ndim
    grid = chunk_grid(dataset.shape, dataset.chunks)
    if dataset.id.get_num_chunks() == math.prod(grid):
        return None
    corner = dataset.id.get_chunk_info_by_coord
    return next(
        k for k in np.ndindex(*grid) if not corner(tuple(np.multiply(k, dataset.chunks))).size
    )
