"""Reading boxes of a zarr array, without ever taking a lost or damaged chunk for data."""

import itertools
import math
import mmap
import os
import posixpath
from collections.abc import Iterator
from typing import Any

import fsspec
import google_crc32c
import numpy as np
import zarr
from zarr.codecs import BytesCodec, Crc32cCodec
from zarr.storage import MemoryStore, ZipStore

from ..arrays import Array
from .limits import check_chunks, check_memory, check_rows, chunk_grid, sides
from .location import Location
from .packing import read_packing, unpacked, zarr_attributes
from .strict import SHARDING, BlockError, Codecs, StrictStore, codecs_of, sharding

Box = tuple[slice, ...]  # a slice with a start and a stop for each axis

_BATCH = 64  # chunks a side that zarr is asked for at once, since it makes a coroutine for each


class CheckedArray:
    """A zarr array whose reads give the stored values, or an error that names the block."""

    #: Set for xarray's `_FillValue=0` in format 2, which the fingerprints of stored results omit.
    zero_is_missing = False

    def __init__(
        self, array: zarr.Array[Any], root: Location, allow_missing: bool, ours: bool = False
    ) -> None:
        """`root` is where the array's store is. An array that is `ours` had every chunk written."""
        self.zarr_array, self.root, self.allow_missing = array, root, allow_missing
        self.location = location = root / array.path
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self.stored_chunks = array.shards or array.chunks
        self._check_sizes()
        self._store = StrictStore(array, location, allow_missing, ours)
        #: The same array, for Dask and xarray to index.
        self.strict = self._store.open_array()
        raw = getattr(array.metadata, "codecs", ()) == (BytesCodec(endian="little"), Crc32cCodec())
        self._mappable = raw and location.is_local and os.path.isdir(location.url)

    @property
    def expensive(self) -> bool:
        """Whether a read costs much more than one of memory: it is remote, or has to be decoded."""
        array = self.zarr_array
        near = self.location.is_local or isinstance(array.store, MemoryStore)
        packed = read_packing(zarr_attributes(array), self.dtype, self.location)
        return bool(packed) or not (near and _is_plain(codecs_of(array)))

    def read(self, *box: slice) -> Array:
        """The stored values in a box."""
        values = self._read(box)
        if self.zero_is_missing and not values.all():
            return np.where(values == 0, np.nan, values)
        return values

    def read_all(self) -> Array:
        """All the values, as a copy in memory."""
        needed = 2 * math.prod(self.shape) * self.dtype.itemsize
        check_memory(needed, f"{self.location}, of shape {sides(self.shape)},")
        return self.read(*(slice(0, size) for size in self.shape)).copy()

    def read_decoded(self) -> Array:
        """All the values of an array with a row for each point, decoded if they are packed."""
        check_rows(self.location, self.shape, self.dtype.itemsize)
        return unpacked(self.read_all(), zarr_attributes(self.zarr_array), self.location)

    def missing(self) -> list[tuple[int, ...]]:
        """The blocks that have no file."""
        store, (fs, path) = self.zarr_array.store, self.location.filesystem()
        if isinstance(store, ZipStore):
            fs, path = fsspec.filesystem("zip", fo=str(store.path)), self.zarr_array.path
        blocks = np.ndindex(chunk_grid(self.shape, self.stored_chunks))
        files = {at: posixpath.join(path, self._key(at)) for at in blocks}
        listed = set(fs.find(path))  # which is empty on some HTTP servers
        return [at for at, file in files.items() if file not in listed and not fs.exists(file)]

    def _check_sizes(self) -> None:
        """A chunk or a shard's index is as large as declared, however little of it is used."""
        inner, codecs = self.chunks, codecs_of(self.zarr_array)
        while config := sharding(codecs):
            inner, codecs = tuple(config["chunk_shape"]), config["codecs"]
        check_chunks(self.location, self.shape, inner)
        check_chunks(f"a shard of {self.location}", self.stored_chunks, inner)
        if math.prod(self.chunks) > math.prod(self.shape):
            needed = math.prod(self.chunks) * self.dtype.itemsize
            check_memory(needed, f"a chunk of {self.location}, of shape {sides(self.chunks)},")

    def _read(self, box: Box) -> Array:
        shape = tuple(span.stop - span.start for span in box)
        if self._mappable:
            sizes, read = self.chunks, self._read_mapped
        elif math.prod(chunk_grid(shape, self.chunks)) > _BATCH**2:
            sizes, read = tuple(_BATCH * size for size in self.chunks), self._read_with_zarr
        else:
            return self._read_with_zarr(box)
        if math.prod(map(len, _touched(box, sizes))) == 1:
            return read(box)
        values = np.empty(shape, self.dtype)
        for _, part in _blocks(box, sizes):
            values[_relative(part, [span.start for span in box])] = read(part)
        return values

    def _read_with_zarr(self, box: Box) -> Array:
        """A codec's error does not say which chunk it failed on, so each is then read alone."""
        try:
            return np.asarray(self.strict[box])
        except Exception as error:
            for position, part in _blocks(box, self.stored_chunks):
                try:
                    self.strict[part]
                except (BlockError, FileNotFoundError) as fault:
                    raise fault from None
                except Exception as fault:
                    raise self._store.blame(self._key(position), fault) from None
            with self.location.discreetly():
                raise error from None

    def _read_mapped(self, box: Box) -> Array:
        """A box within one raw, checksummed chunk, read in place at several times zarr's rate."""
        ((position, _),) = _blocks(box, self.chunks)
        key, size = self._key(position), math.prod(self.chunks) * self.dtype.itemsize
        if not os.path.exists(path := os.path.join(self.location.url, key)):
            return self._read_with_zarr(box)
        with open(path, "rb") as file:
            if (found := os.fstat(file.fileno()).st_size) != size + 4:
                raise self._store.blame(
                    key, ValueError(f"it is {'truncated' if found else 'empty'}")
                )
            data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        if google_crc32c.value(data[:size]) != int.from_bytes(data[size:].tobytes(), "little"):
            raise self._store.blame(key, ValueError("it fails its checksum"))
        corner = [k * side for k, side in zip(position, self.chunks, strict=True)]
        return data[:size].view(self.dtype).reshape(self.chunks)[_relative(box, corner)]

    def _key(self, position: tuple[int, ...]) -> str:
        return self.zarr_array.metadata.encode_chunk_key(position)


def _is_plain(codecs: Codecs) -> bool:
    """Whether values are stored as they are, with no compression or filter at any depth."""
    names = {codec["name"] for codec in codecs}
    inner = sharding(codecs).get("codecs")
    return names <= {"bytes", "crc32c", "transpose", SHARDING} and (not inner or _is_plain(inner))


def _touched(box: Box, sizes: tuple[int, ...]) -> list[range]:
    """Along each axis, the numbers of the blocks of these sizes that a box touches."""
    return [range(s.start // n, -(-s.stop // n)) for s, n in zip(box, sizes, strict=True)]


def _blocks(box: Box, sizes: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], Box]]:
    """The position of each block that a box touches, and the part of the box inside it."""
    for position in itertools.product(*_touched(box, sizes)):
        part = (
            slice(max(span.start, k * size), min(span.stop, (k + 1) * size))
            for k, span, size in zip(position, box, sizes, strict=True)
        )
        yield position, tuple(part)


def _relative(box: Box, corner: list[int]) -> Box:
    return tuple(slice(s.start - at, s.stop - at) for s, at in zip(box, corner, strict=True))
