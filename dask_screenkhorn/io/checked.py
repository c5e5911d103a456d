"""Reading a zarr array without ever taking a lost or damaged chunk for data."""

import itertools
import math
import mmap
import os
import socket
from collections.abc import Iterator
from typing import Any

import google_crc32c
import numpy as np
import zarr
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.codecs import BytesCodec, Crc32cCodec
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import StorePath, WrapperStore

from ..arrays import Array
from .location import Location

_FILL_ADVICE = (
    ". If the writer left out chunks that hold only the fill value, say so with "
    "open_cost(..., missing_chunks='fill') or --missing-chunks fill"
)
MISSING = "it is missing" + _FILL_ADVICE
_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")
_ABSENT = np.iinfo(np.uint64).max  # a shard's index entry for a chunk that it does not hold


def unseen(location: object) -> FileNotFoundError:
    """The error for a store that the driver saw and this process does not."""
    return FileNotFoundError(
        f"a worker on {socket.gethostname()} cannot see {location}. It was removed, or it is not "
        "on a file system or object store that the driver and all workers share"
    )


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
        elif self.blosc and len(data) != int.from_bytes(data[12:16].to_bytes(), "little"):
            raise ValueError("it is truncated")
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
        store = _StrictStore(array.store_path.store)
        store.allow_missing = allow_missing
        last = "" if array.shards or not array.compressors else type(array.compressors[-1]).__name__
        store.blosc = last.startswith("Blosc")
        path = StorePath(store, array.path)
        self._array: Any = zarr.Array(zarr.AsyncArray(array.metadata, path))  # type: ignore[call-overload]
        codecs = getattr(array.metadata, "codecs", ())
        self._mappable = (
            codecs == (BytesCodec(endian="little"), Crc32cCodec())
            and location.is_local
            and os.path.isdir(location.url)
        )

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
        return self.read(*(slice(0, size) for size in self.shape)).copy()

    def missing(self) -> list[tuple[int, ...]]:
        """The blocks that a listing of the store does not show."""

        async def listing() -> set[str]:
            return {key async for key in self._array.store.list_prefix(self._array.path)}

        present = sync(listing())
        blocks = self._blocks(tuple(slice(0, size) for size in self.shape), self.stored_chunks)
        return [position for position, _ in blocks if self._path(position).path not in present]

    def check_complete(self) -> None:
        """Refuse an array with a lost block, when something else is going to read it."""
        if missing := self.missing():
            raise self._blame(missing[0], ValueError(MISSING))

    def _read(self, spans: tuple[slice, ...]) -> Array:
        if self.allow_missing:
            self._check_visible()
        elif self._mappable:
            return self._read_mapped(spans)
        if self._array.shards:
            for position, _ in self._blocks(spans, self.stored_chunks):
                self._check_shard(position)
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

    def _check_shard(self, position: tuple[int, ...]) -> None:
        """zarr fills gaps inside a shard in silence, so consult the shard's index."""
        codec, path = self._array.metadata.codecs[0], self._path(position)
        grid = np.array(self.stored_chunks) // self.chunks
        size = 16 * int(grid.prod())
        stored = size + 4 * (len(codec.index_codecs) - 1)
        at_end = codec.index_location.value == "end"
        request = SuffixByteRequest(stored) if at_end else RangeByteRequest(0, stored)
        data = sync(path.get(default_buffer_prototype(), request))
        if data is None:
            return
        raw = data.to_bytes()
        if stored > size and google_crc32c.value(raw[:size]).to_bytes(4, "little") != raw[size:]:
            raise ValueError("it is truncated, or its index fails its checksum")
        left = np.array(self.shape) - np.array(position) * self.stored_chunks
        used = tuple(slice(count) for count in -(-left // self.chunks))
        index = np.frombuffer(raw[:size], "<u8").reshape(*grid, 2)[used]
        held = index[..., 0] != _ABSENT
        if not (self.allow_missing or held.all()):
            raise ValueError("a chunk within " + MISSING)
        if not at_end and index[held].sum(-1).max(initial=0) > sync(path.store.getsize(path.path)):
            raise ValueError("it is truncated")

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
        return self._array.store_path / self._array.metadata.encode_chunk_key(position)

    def _blame(self, position: tuple[int, ...], fault: Exception) -> Exception:
        key = self._array.metadata.encode_chunk_key(position)
        # A system error is no verdict on the data. gzip's complaints are OSErrors with no number.
        system = isinstance(fault, OSError) and (fault.errno or not self.location.is_local)
        reason = self.location.redact(str(fault)) or type(fault).__name__
        if self._ours:
            reason = reason.removesuffix(_FILL_ADVICE)
        message = f"cannot read block {position} of {self.location} (chunk {key}): {reason}"
        return OSError(message) if system else ValueError(message)

    @staticmethod
    def _blocks(
        spans: tuple[slice, ...], sizes: tuple[int, ...]
    ) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
        """Each block that the box touches, with the part of the box inside it."""
        axes = [
            [
                (k, slice(max(span.start, k * size), min(span.stop, (k + 1) * size)))
                for k in range(span.start // size, -(-span.stop // size))
            ]
            for span, size in zip(spans, sizes, strict=True)
        ]
        for block in itertools.product(*axes):
            yield tuple(k for k, _ in block), tuple(part for _, part in block)


def _relative(spans: tuple[slice, ...], corner: list[int]) -> tuple[slice, ...]:
    return tuple(slice(s.start - at, s.stop - at) for s, at in zip(spans, corner, strict=True))
