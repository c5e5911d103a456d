"""Damage that zarr's codecs pass over in silence: holes in shards, and cut-off blosc frames."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numcodecs.abc
import numpy as np
import zarr
from zarr.abc.codec import ArrayArrayCodec, BytesBytesCodec
from zarr.abc.store import ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.codecs import BytesCodec, Crc32cCodec, ShardingCodec, TransposeCodec
from zarr.core.array_spec import ArrayConfig, ArraySpec
from zarr.core.buffer import Buffer, default_buffer_prototype
from zarr.dtype import UInt64
from zarr.registry import get_pipeline_class
from zarr.storage import StorePath

from .limits import chunk_grid

FRAME_HEADER = 16  # bytes, of which the last four give the length of a blosc frame
_ABSENT = np.iinfo(np.uint64).max  # a shard's index entry for a chunk that it does not hold
_CUT = "it is truncated, or its index is damaged"

Shape = tuple[int, ...]


def is_plain(array: zarr.Array[Any]) -> bool:
    """Whether the values are stored as they are, with no compression or filter at any depth."""

    def plain(codec: Any) -> bool:
        if isinstance(codec, ShardingCodec):
            return all(map(plain, codec.codecs))
        return isinstance(codec, BytesCodec | Crc32cCodec | TransposeCodec)

    return all(map(plain, _codecs(array)))


def _codecs(array: zarr.Array[Any]) -> Sequence[Any]:
    return getattr(array.metadata, "codecs", None) or (*array.filters, *array.compressors)


def ends_in_blosc(array: zarr.Array[Any]) -> bool:
    """Whether each stored chunk is one blosc frame."""
    codecs = _codecs(array)
    return bool(codecs) and type(codecs[-1]).__name__.startswith("Blosc")


def check_frame(header: bytes, size: int) -> None:
    """blosc believes the length in its header, and decodes whatever memory follows a cut."""
    if size < FRAME_HEADER or size != int.from_bytes(header[12:FRAME_HEADER], "little"):
        raise ValueError("it is truncated" if size else "it is empty")


async def check_stored_frame(path: StorePath) -> None:
    """The same, without reading the frame. One that is absent passes."""
    header = await path.get(default_buffer_prototype(), RangeByteRequest(0, FRAME_HEADER))
    if header is not None:
        check_frame(header.to_bytes(), await path.store.getsize(path.path))


class _WholeFrame(numcodecs.abc.Codec):
    """A filter that changes nothing, and lets only a whole frame through to blosc."""

    codec_id = "whole-frame"

    def encode(self, buf: Any) -> Any:
        return buf

    def decode(self, buf: Any, out: Any = None) -> Any:
        data = np.frombuffer(buf, np.uint8)
        check_frame(data[:FRAME_HEADER].tobytes(), len(data))
        return buf


def guard_filters(metadata: Any) -> Any:
    """An array's metadata, with a check before each blosc among its format 2 filters."""
    filters = []
    for codec in getattr(metadata, "filters", None) or ():
        filters += [codec, _WholeFrame()] if codec.codec_id == "blosc" else [codec]
    return replace(metadata, filters=filters) if filters else metadata


def _sharding(codecs: Sequence[Any]) -> Any:
    return next((codec for codec in codecs if isinstance(codec, ShardingCodec)), None)


def is_sharded(array: zarr.Array[Any]) -> bool:
    """Also where other codecs stand beside the sharding one, and zarr reports no `shards`."""
    return _sharding(getattr(array.metadata, "codecs", ())) is not None


def innermost_chunks(array: zarr.Array[Any]) -> Shape:
    """The shape of the pieces that are decoded one by one, within shards at any depth."""
    shape, codecs = array.shards or array.chunks, getattr(array.metadata, "codecs", ())
    axes = tuple(range(array.ndim))
    while codec := _sharding(codecs):
        axes = _encoded(axes, codecs, array.metadata.dtype)
        shape, codecs = codec.chunk_shape, codec.codecs
    return tuple(shape[axes.index(axis)] for axis in range(array.ndim))


class _Bytes(NamedTuple):
    """A shard's bytes, wherever they lie."""

    get: Callable[[ByteRequest | None], Awaitable[Buffer | None]]
    size: Callable[[], Awaitable[int]]

    def window(self, start: int, length: int) -> "_Bytes":
        async def get(request: Any) -> Buffer | None:
            first, last = _span(request, length)
            return await self.get(RangeByteRequest(start + first, start + last))

        return _Bytes(get, partial(_known, length))

    @classmethod
    def held(cls, data: Buffer) -> "_Bytes":
        async def get(request: Any) -> Buffer:
            return data[slice(*_span(request, len(data)))]

        return cls(get, partial(_known, len(data)))


async def _known(size: int) -> int:
    return size


async def has_hole(array: zarr.Array[Any], path: StorePath, box: tuple[slice, ...]) -> bool:
    """Whether the shard at `path` lacks a chunk in a box, counted from its corner.

    Raises if its index shows it to be truncated. A shard that is absent altogether has no hole.
    """
    shard = _Bytes(
        partial(path.get, default_buffer_prototype()), partial(path.store.getsize, path.path)
    )
    corners = tuple(span.start for span in box), tuple(span.stop for span in box)
    metadata: Any = array.metadata
    shape = array.shards or array.chunks
    return await _has_hole(shard, metadata.codecs, metadata.dtype, (shape, *corners))


async def _has_hole(
    shard: _Bytes, codecs: Sequence[Any], dtype: Any, frame: tuple[Shape, ...]
) -> bool:
    """`frame` is the shard's shape, and the first and last corners of the box."""
    shape, start, stop = (_encoded(part, codecs, dtype) for part in frame)
    for outer in reversed([codec for codec in codecs if isinstance(codec, BytesBytesCodec)]):
        if (data := await shard.get(None)) is None:
            return False
        (decoded,) = await outer.decode([(data, _spec(shape, dtype))])
        shard = _Bytes.held(decoded)  # type: ignore[arg-type]
    codec = _sharding(codecs)
    chunks = codec.chunk_shape
    if (index := await _read_index(shard, codec, chunk_grid(shape, chunks))) is None:
        return False
    first = np.floor_divide(start, chunks)
    entries = index[tuple(map(slice, first, chunk_grid(stop, chunks)))]
    held = (entries[..., 0] != _ABSENT) & (entries[..., 1] > 0)
    if not held.all() or not _sharding(codec.codecs):
        return not held.all()
    for position in np.ndindex(held.shape):
        corner = (first + position) * chunks
        box = (tuple(np.clip(edge - corner, 0, chunks).tolist()) for edge in (start, stop))
        inner = shard.window(*entries[position].tolist())
        if await _has_hole(inner, codec.codecs, dtype, (chunks, *box)):
            return True
    return False


async def _read_index(shard: _Bytes, codec: ShardingCodec, grid: Shape) -> Any:
    """The offset and length of each chunk, or None if there is no such shard."""
    pipeline = get_pipeline_class().from_codecs(codec.index_codecs)
    spec, plain = _spec((*grid, 2), UInt64(endianness="little")), 16 * math.prod(grid)
    size, at_end = pipeline.compute_encoded_size(plain, spec), codec.index_location.value == "end"
    data = await shard.get(SuffixByteRequest(size) if at_end else RangeByteRequest(0, size))
    if data is None:
        return None
    try:
        (decoded,) = await pipeline.decode([(data, spec)])
    except (ValueError, TypeError):
        raise ValueError(_CUT if len(data) else "it is empty") from None
    index = decoded.as_numpy_array()  # type: ignore[union-attr]
    if not (at_end and size > plain):  # a checksum at the very end has ruled out a cut
        ends = index[(index != _ABSENT).any(-1)].sum(-1, np.float64) + size * at_end
        if ends.max(initial=0) > await shard.size():
            raise ValueError(_CUT)
    return index


def _span(request: Any, length: int) -> tuple[int, int]:
    if isinstance(request, SuffixByteRequest):
        return max(length - request.suffix, 0), length
    return (request.start, min(request.end, length)) if request else (0, length)


def _encoded(shape: Shape, codecs: Sequence[Any], dtype: Any) -> Shape:
    """One number for each axis, in the order that any transposes leave the axes in."""
    spec = _spec(shape, dtype)
    for codec in codecs:
        if isinstance(codec, ArrayArrayCodec):
            spec = codec.resolve_metadata(spec)
    return spec.shape


def _spec(shape: Shape, dtype: Any) -> ArraySpec:
    return ArraySpec(shape, dtype, 0, ArrayConfig.from_dict({}), default_buffer_prototype())
