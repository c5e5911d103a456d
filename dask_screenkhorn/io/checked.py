"""Reading a zarr array without ever taking a lost or damaged chunk for data."""

import asyncio
import itertools
import math
import mmap
import os
from collections.abc import Iterator
from typing import Any

import google_crc32c
import numpy as np
import zarr
from zarr.abc.store import ByteRequest, Store
from zarr.codecs import BytesCodec, Crc32cCodec
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore, MemoryStore, StorePath, WrapperStore

from ..arrays import Array
from .codecs import (
    FRAME_HEADER,
    check_frame,
    check_stored_frame,
    ends_in_blosc,
    guard_filters,
    has_hole,
    innermost_chunks,
    is_plain,
    is_sharded,
)
from .limits import check_chunks, check_memory, chunk_grid, sides
from .location import Location
from .lost import FILL_ADVICE, MISSING, unseen
from .packing import read_packing, zarr_attributes
from .revisions import innermost

_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")
_BATCH = 2**12  # chunks asked of zarr at once, since it makes a coroutine for each
_REQUESTS = 64  # in flight while a store is checked


class _StrictStore(WrapperStore[Store]):
    """Raises where zarr would put the fill value, or would decode a cut-off blosc frame."""

    allow_missing = False
    blosc = False

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        data = await self._store.get(key, prototype, byte_range)
        if key.endswith(_METADATA):
            return data
        if data is None:
            if not self.allow_missing:
                raise ValueError(MISSING)
        elif len(data) == 0:
            raise ValueError("it is empty")
        elif self.blosc:
            check_frame(data[:FRAME_HEADER].to_bytes(), len(data))
        return data


class CheckedArray:
    """A zarr array whose reads give the stored values or an error that names the block."""

    def __init__(
        self, array: zarr.Array[Any], location: Location, allow_missing: bool, ours: bool = False
    ) -> None:
        """`location` is that of the array itself, and need only be readable if it is local.

        An array that is `ours` had every chunk written, so a missing one is lost for certain.
        """
        self.location, self.allow_missing, self._ours = location, allow_missing, ours
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self.stored_chunks = array.shards or array.chunks
        self.zarr_array, self._sharded = array, is_sharded(array)
        self._check_sizes(innermost_chunks(array))
        store = _StrictStore(array.store_path.store)
        store.allow_missing, store.blosc = allow_missing, ends_in_blosc(array)
        path, metadata = StorePath(store, array.path), guard_filters(array.metadata)
        self._array: Any = zarr.Array(zarr.AsyncArray(metadata, path))
        codecs = getattr(array.metadata, "codecs", ())
        self._mappable = (
            codecs == (BytesCodec(endian="little"), Crc32cCodec())
            and location.is_local
            and os.path.isdir(location.url)
        )

    @property
    def dear(self) -> bool:
        """Whether a read costs much more than one of memory: it is remote, or has to be decoded."""
        array, store = self.zarr_array, innermost(self.zarr_array.store)
        near = self.location.is_local or isinstance(store, LocalStore | MemoryStore)
        packed = read_packing(zarr_attributes(array), self.dtype, self.location)
        return bool(packed) or not (near and is_plain(array))

    def read(self, *spans: slice) -> Array:
        """The values in a box, given by one slice with a start and a stop for each axis."""
        try:
            return self._read(spans)
        except Exception as error:
            self._check_visible()
            for position, part in self._blocks(spans, self.stored_chunks):
                try:
                    self._read(part)
                except Exception as fault:
                    raise self._blame(position, fault) from None
            with self.location.discreetly():
                raise error from None

    def read_all(self) -> Array:
        """All the values, as a copy in memory."""
        needed = 2 * math.prod(self.shape) * self.dtype.itemsize
        check_memory(needed, f"{self.location}, of shape {sides(self.shape)},")
        return self.read(*self._whole).copy()

    def missing(self) -> list[tuple[int, ...]]:
        """The blocks that a listing of the store does not show."""
        return list(self._unlisted())

    def check_complete(self) -> None:
        """Refuse a block that is lost or would read wrongly, when Dask is going to read it."""
        if not self.allow_missing and (lost := next(self._unlisted(), None)) is not None:
            raise self._blame(lost, ValueError(MISSING))
        if not (self._sharded or ends_in_blosc(self.zarr_array)):
            return

        async def check(batch: list[Any]) -> list[Any]:
            checks = itertools.starmap(self._check_block, batch)
            return await asyncio.gather(*checks, return_exceptions=True)

        blocks = self._blocks(self._whole, self.stored_chunks)
        while batch := list(itertools.islice(blocks, _REQUESTS)):
            for (position, _), fault in zip(batch, sync(check(batch)), strict=True):
                if fault is not None:
                    raise self._blame(position, fault) from None

    @property
    def _whole(self) -> tuple[slice, ...]:
        return tuple(slice(0, size) for size in self.shape)

    def _unlisted(self) -> Iterator[tuple[int, ...]]:
        async def listing() -> set[str]:
            return {key async for key in self._array.store.list_prefix(self._array.path)}

        present, blocks = sync(listing()), self._blocks(self._whole, self.stored_chunks)
        return (position for position, _ in blocks if self._path(position).path not in present)

    def _check_sizes(self, inner: tuple[int, ...]) -> None:
        """A chunk or a shard's index is as large as declared, however little of it is used."""
        check_chunks(self.location, self.shape, inner)
        if self._sharded:
            check_chunks(f"a shard of {self.location}", self.stored_chunks, inner)
        if math.prod(self.chunks) > math.prod(self.shape):
            needed = math.prod(self.chunks) * self.dtype.itemsize
            check_memory(needed, f"a chunk of {self.location}, of shape {sides(self.chunks)},")

    def _read(self, spans: tuple[slice, ...]) -> Array:
        counts = chunk_grid(tuple(span.stop - span.start for span in spans), self.chunks)
        if math.prod(counts) > _BATCH:
            axis = int(np.argmax(counts))
            span, size = spans[axis], self.chunks[axis]
            middle = (span.start // size + counts[axis] // 2) * size
            halves = slice(span.start, middle), slice(middle, span.stop)
            parts = [self._read((*spans[:axis], half, *spans[axis + 1 :])) for half in halves]
            return np.concatenate(parts, axis)
        if self.allow_missing:
            self._check_visible()
        elif self._mappable:
            return self._read_mapped(spans)
        if self._sharded:
            for position, part in self._blocks(spans, self.stored_chunks):
                sync(self._check_block(position, part))
        return np.asarray(self._array[spans])

    def _read_mapped(self, spans: tuple[slice, ...]) -> Array:
        """Read raw, checksummed chunks in place, which is several times zarr's own rate."""
        blocks = list(self._blocks(spans, self.chunks))
        out = np.empty([span.stop - span.start for span in spans], self.dtype)
        for position, part in blocks:
            corner = [k * size for k, size in zip(position, self.chunks, strict=True)]
            values = self._map(position)[_relative(part, corner)]
            if len(blocks) == 1:
                return values
            out[_relative(part, [span.start for span in spans])] = values
        return out

    def _map(self, position: tuple[int, ...]) -> Array:
        path = os.path.join(self.location.url, self._array.metadata.encode_chunk_key(position))
        size = math.prod(self.chunks) * self.dtype.itemsize
        if not os.path.exists(path):
            raise ValueError(MISSING)
        with open(path, "rb") as file:
            if (found := os.fstat(file.fileno()).st_size) != size + 4:
                raise ValueError(f"it is {'truncated' if found else 'empty'}")
            data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        if google_crc32c.value(data[:size]) != int.from_bytes(data[size:].tobytes(), "little"):
            raise ValueError("it fails its checksum")
        return data[:size].view(self.dtype).reshape(self.chunks)

    async def _check_block(self, position: tuple[int, ...], part: tuple[slice, ...]) -> None:
        """Consult a blosc frame's header and a shard's index, whose faults zarr passes over."""
        path = self._path(position)
        if ends_in_blosc(self.zarr_array):
            await check_stored_frame(path)
        corner = [k * size for k, size in zip(position, self.stored_chunks, strict=True)]
        hole = self._sharded and await has_hole(self.zarr_array, path, _relative(part, corner))
        if hole and not self.allow_missing:
            raise ValueError("a chunk within " + MISSING)

    def _check_visible(self) -> None:
        name = "zarr.json" if self._array.metadata.zarr_format == 3 else ".zarray"
        with self.location.discreetly():
            try:
                data = sync((self._array.store_path / name).get(default_buffer_prototype()))
            except FileNotFoundError:
                data = None
        if data is None:
            raise unseen(self.location) from None

    def _path(self, position: tuple[int, ...]) -> Any:
        return self.zarr_array.store_path / self._array.metadata.encode_chunk_key(position)

    def _blame(self, position: tuple[int, ...], fault: Exception) -> Exception:
        key = self._array.metadata.encode_chunk_key(position)
        # A system error is no verdict on the data. gzip's complaints are OSErrors with no number.
        system = isinstance(fault, OSError) and (fault.errno or not self.location.is_local)
        reason = self.location.redact(str(fault)) or type(fault).__name__
        if self._ours:
            reason = reason.removesuffix(FILL_ADVICE)
        message = f"cannot read block {position} of {self.location} (chunk {key}): {reason}"
        return OSError(message) if system else ValueError(message)

    @staticmethod
    def _blocks(
        spans: tuple[slice, ...], sizes: tuple[int, ...]
    ) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
        """Each block that the box touches, with the part of the box inside it."""
        axes = list(zip(spans, sizes, strict=True))
        ranges = (range(span.start // size, -(-span.stop // size)) for span, size in axes)
        for position in itertools.product(*ranges):
            part = (
                slice(max(span.start, k * size), min(span.stop, (k + 1) * size))
                for k, (span, size) in zip(position, axes, strict=True)
            )
            yield position, tuple(part)


class ZeroIsMissing(CheckedArray):
    """For xarray's `_FillValue=0` in format 2, which the fingerprints of stored results omit."""

    def read(self, *spans: slice) -> Array:
        values = super().read(*spans)
        return values if values.all() else np.where(values == 0, np.nan, values)


def _relative(spans: tuple[slice, ...], corner: list[int]) -> tuple[slice, ...]:
    return tuple(slice(s.start - at, s.stop - at) for s, at in zip(spans, corner, strict=True))
