"""Reading an HDF5 dataset without taking lost data for the fill value."""

import io
import math
import os
import socket
from contextlib import ExitStack, suppress
from functools import reduce
from typing import Any

import numpy as np
import psutil

from ..arrays import Array
from .limits import check_chunks, chunk_grid
from .lost import MISSING, unseen
from .packing import read_packing


class Hdf5Array:
    """An h5py dataset. It cannot be pickled, so a worker opens the file again by its path."""

    zarr_array = None

    def __init__(self, dataset: Any, allow_missing: bool) -> None:
        self.shape, self.dtype, self.name = dataset.shape, dataset.dtype, dataset.name
        self.path, self._dataset = _true_path(dataset.file), dataset
        self._where = f"{self.path or dataset.file.filename}:{self.name}"
        self._virtual, self._opened_by = dataset.is_virtual, _process()
        self._allow_missing = allow_missing
        self._sources: set[str] = set()  # the files that a virtual dataset is made of
        self._prefix = ""  # the folder of sources that a worker would not find by itself
        self._fills: list[Any] = []  # the values that parts which may be missing would read as
        #: Whether a read costs much more than one of memory, because it has to be decoded.
        self.expensive = bool(read_packing(dataset.attrs, self.dtype, self._where))
        self._inspect(dataset, whole=True, above=())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_dataset": None}

    def __getitem__(self, index: Any) -> Array:
        try:
            with ExitStack() as stack:
                dataset = self._reopen(stack) if self._dataset is None else self._dataset
                values = np.asarray(dataset[index])
        except FileNotFoundError:
            raise
        except OSError as error:
            raise ValueError(f"cannot read {self._where} at {index}: {error}") from None
        if self._fills and not self._allow_missing and np.isin(values, self._fills).any():
            raise ValueError(f"a part of {self._where} reads as the fill value, as if {MISSING}")
        return values

    def read(self, *spans: slice) -> Array:
        return self[spans]

    def _reopen(self, stack: ExitStack) -> Any:
        import h5py

        if self.path is None:
            raise FileNotFoundError(
                f"a worker cannot tell which file {self._where} is; open it by its absolute path"
            )
        for path in (self.path, *self._sources):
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

    def _inspect(self, dataset: Any, whole: bool, above: tuple[Any, ...]) -> None:
        """Look for missing data in a dataset, and in its sources if it is virtual.

        `whole` says that all of it is used. `above` are the virtual datasets that it is part of.
        """
        import h5py

        where = f"{dataset.file.filename}:{dataset.name}"
        if dataset in above:
            raise ValueError(f"{where} is a virtual dataset that is its own source")
        dataset.file.flush()
        check_chunks(where, dataset.shape, dataset.chunks or dataset.shape)
        if not dataset.is_virtual:
            self.expensive |= dataset.id.get_create_plist().get_nfilters() > dataset.fletcher32
            if not self._allow_missing and (block := _unwritten(dataset)):
                if whole:
                    raise ValueError(f"cannot read block {block} of {where}: {MISSING}")
                self._fills.append(dataset.fillvalue)
            return
        sources = dataset.virtual_sources()
        if _selected([source.vspace for source in sources]) != dataset.size:
            self._fills.append(dataset.fillvalue)
        for space, *names, _ in sources:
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
                    used = whole and _selected([space]) == file[name].size
                    self._inspect(file[name], used, (*above, dataset))
                elif not self._allow_missing:
                    raise ValueError(
                        f"cannot read {filename}:{name}, a source of {where}: {MISSING}"
                    )

    def _locate(self, dataset: Any, filename: str) -> str | None:
        """A source's file, from the places that HDF5 tries, in its order."""
        if os.path.isabs(filename) and not os.path.exists(filename):
            filename = os.path.basename(filename)
        beside = os.path.dirname(_true_path(dataset.file) or "")
        prefixes = os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix()).split(os.pathsep)
        for folder in map(os.path.abspath, [*filter(None, prefixes), beside, "."]):
            if os.path.exists(path := os.path.join(folder, filename)):
                self._sources.add(path)
                if folder != beside and not os.path.isabs(filename):
                    self._prefix = folder
                return path
        return None


def _true_path(file: Any) -> str | None:
    """The absolute path of an open file, or None if no path is known to lead to it.

    h5py gives the name as it was typed, which means another file once the working folder changes.
    """
    if file.driver != "sec2":  # the default, and the one whose handle is a file descriptor
        return file.filename if os.path.isabs(file.filename) else None
    descriptor = file.id.get_vfd_handle()
    held = (opened.path for opened in psutil.Process().open_files() if opened.fd == descriptor)
    for path in (file.filename, *held):
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                return os.path.abspath(path)
    return None


def _process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def _selected(spaces: list[Any]) -> int | None:
    """How many entries some mappings cover together, or None if one grows with its source."""
    from h5py import h5s

    try:
        if whole := [space for space in spaces if space.get_select_type() == h5s.SEL_ALL]:
            return int(whole[0].get_select_npoints())
        union = reduce(lambda first, second: first.combine_select(second, h5s.SELECT_OR), spaces)
        return int(union.get_select_npoints())
    except (RuntimeError, ValueError, TypeError):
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
