"""A zarr store that raises an error where zarr would make up values.

zarr reads the fill value in place of a chunk that is missing from its store or from its shard, and
blosc decodes whatever memory follows a truncated chunk. Every read passes through
`StrictStore.get`, which looks for these faults before zarr sees the bytes.
"""

import math
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numcodecs
import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.storage import StorePath

from .limits import chunk_grid
from .location import Location
from .lost import FILL_ADVICE, MISSING, unseen

Codecs: TypeAlias = Sequence[dict[str, Any]]  # as zarr.json lists them
Read: TypeAlias = Callable[[int, int], Awaitable[bytes]]  # the bytes from a start to a stop

SHARDING = "sharding_indexed"
_ABSENT = 2**64 - 1  # in a shard's index, the offset of a chunk that the shard does not hold
_DAMAGED = "it is truncated, or its index is damaged"


class BlockError(ValueError):
    """A block of a stored array cannot be read."""


class StrictStore(Store):
    """The chunks of one array, read-only.

    It is no `WrapperStore`, because zarr has ways to read from those that bypass their `get`.
    """

    supports_writes = supports_deletes = supports_listing = False

    def __init__(
        self, array: zarr.Array[Any], location: Location, allow_missing: bool, ours: bool = False
    ) -> None:
        """Messages name `location`. An array that is `ours` had every chunk written."""
        super().__init__(read_only=True)
        self.array, self._location = array, location
        self._allow_missing, self._ours = allow_missing, ours
        self._codecs = codecs_of(array)

    def open_array(self) -> zarr.Array[Any]:
        return zarr.Array(zarr.AsyncArray(self.array.metadata, StorePath(self)))

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        return await self._location.request_async(self._get, key, prototype, byte_range)

    async def _get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None
    ) -> Buffer | None:
        path = self.array.store_path / key
        try:
            data = await path.get(prototype, byte_range)
        except FileNotFoundError:
            data = None
        if data is None:
            header = "zarr.json" if self.array.metadata.zarr_format == 3 else ".zarray"
            if not await (self.array.store_path / header).exists():
                raise unseen(self._location)
            if self._allow_missing:
                return None
            raise self.blame(key, ValueError(MISSING))
        try:
            _check_length(len(data), byte_range)
            if sharding(self._codecs):
                await self._check_shard(key, data, byte_range, prototype)
            elif byte_range is None:
                self._check_blosc(data.as_numpy_array())
        except ValueError as fault:
            raise self.blame(key, fault) from None
        return data

    def blame(self, key: str, fault: Exception) -> Exception:
        """An error that names the block whose chunk has this key."""
        # A system error says nothing of the data. gzip's complaints are OSErrors with no number.
        system = isinstance(fault, OSError) and (fault.errno or not self._location.is_local)
        reason = self._location.redact(str(fault)) or type(fault).__name__
        reason = reason.removesuffix(FILL_ADVICE) if self._ours else reason
        message = f"cannot read block {_position(key)} of {self._location} (chunk {key}): {reason}"
        return OSError(message) if system else BlockError(message)

    def _check_blosc(self, data: Any) -> None:
        """A blosc frame gives its own length in bytes 12 to 16."""
        names = [codec["name"].removeprefix("numcodecs.") for codec in self._codecs]
        if "blosc" in names and names[-1] != "crc32c":
            frame = _decoded(data, self._codecs[names.index("blosc") + 1 :])
            if len(frame) < 16 or len(frame) != int.from_bytes(frame[12:16], "little"):
                raise ValueError("it is truncated")

    async def _check_shard(
        self, key: str, data: Buffer, request: ByteRequest | None, prototype: BufferPrototype
    ) -> None:
        """Check a shard when zarr reads its index, alone or with all the rest."""
        path, shape = self.array.store_path / key, self.array.shards or self.array.chunks
        index_first = sharding(self._codecs).get("index_location") == "start"

        async def read(start: int, stop: int) -> bytes:
            part = await path.get(prototype, RangeByteRequest(start, stop))
            return part.to_bytes() if part else b""

        if request is None:
            source, size = _in_memory(data.as_numpy_array()), len(data)
        elif isinstance(request, SuffixByteRequest) or (index_first and _start(request) == 0):
            source, size = read, await path.store.getsize(path.path)
        else:
            return
        used = np.subtract(self.array.shape, np.multiply(_position(key), shape))
        hole = await _has_hole(source, 0, size, self._codecs, np.array(shape), used)
        if hole and not self._allow_missing:
            raise ValueError(f"a chunk within {MISSING}")

    def __eq__(self, other: object) -> bool:
        return self is other

    def _unsupported(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("this store only reads chunks")

    get_partial_values = exists = set = delete = list = list_prefix = list_dir = _unsupported


def codecs_of(array: zarr.Array[Any]) -> Codecs:
    """An array's codecs in the order of encoding. Those of format 2 are spelt as in format 3."""
    metadata: Any = array.metadata.to_dict()
    if array.metadata.zarr_format == 3:
        return list(metadata["codecs"])
    codecs = filter(None, [*(metadata["filters"] or ()), metadata["compressor"]])
    return [{"name": f"numcodecs.{codec['id']}", "configuration": codec} for codec in codecs]


def sharding(codecs: Codecs) -> dict[str, Any]:
    """The configuration of the sharding codec among these, empty if there is none."""
    return next((codec["configuration"] for codec in codecs if codec["name"] == SHARDING), {})


def _check_length(length: int, request: ByteRequest | None) -> None:
    if isinstance(request, RangeByteRequest):
        asked = request.end - request.start
    else:
        asked = request.suffix if isinstance(request, SuffixByteRequest) else length
    if length < max(asked, 1):
        raise ValueError("it is truncated" if length or _start(request) else "it is empty")
    if length > asked:
        raise ValueError("its server ignores requests for a range of bytes; copy the store")


async def _has_hole(
    read: Read, start: int, size: int, codecs: Codecs, shape: Any, used: Any
) -> bool:
    """Whether a shard lacks a chunk that lies within the array. Raises if it is truncated.

    The shard is `size` bytes from `start`. It has this `shape`, and the array ends at `used`.
    """
    config, axes = sharding(codecs), _axes(codecs, len(shape))
    if outer := codecs[[codec["name"] for codec in codecs].index(SHARDING) + 1 :]:
        data = _decoded(await read(start, start + size), outer)
        read, start, size = _in_memory(data), 0, len(data)
    chunk, used = np.array(config["chunk_shape"]), used[axes]
    index = await _read_index(read, start, size, config, chunk_grid(shape[axes], tuple(chunk)))
    index = index[tuple(map(slice, chunk_grid(used, tuple(chunk))))]
    if ((index[..., 0] == _ABSENT) | (index[..., 1] == 0)).any():
        return True
    for position in np.ndindex(index.shape[:-1]) if sharding(config["codecs"]) else ():
        (offset, length), rest = index[position].tolist(), used - position * chunk
        if await _has_hole(read, start + offset, length, config["codecs"], chunk, rest):
            return True
    return False


async def _read_index(
    read: Read, start: int, size: int, config: dict[str, Any], grid: tuple[int, ...]
) -> Any:
    """The offset and the length of each chunk in a shard."""
    codecs, shape = config["index_codecs"], np.array([*grid, 2])
    checksums = [codec for codec in codecs if codec["name"] == "crc32c"]
    length, at_end = 16 * math.prod(grid) + 4 * len(checksums), config["index_location"] == "end"
    if size < length:
        raise ValueError(_DAMAGED)
    start += (size - length) * at_end
    big = any(codec.get("configuration", {}).get("endian") == "big" for codec in codecs)
    numbers = _decoded(await read(start, start + length), checksums).view(">u8" if big else "<u8")
    axes = _axes(codecs, len(shape))
    index = numbers.reshape(shape[axes]).transpose(np.argsort(axes))
    ends = index[(index != _ABSENT).any(-1)].sum(-1, np.float64)
    if ends.max(initial=0) > size - length * at_end:
        raise ValueError(_DAMAGED)
    return index


def _decoded(data: Any, codecs: Codecs) -> Any:
    """Undo codecs that turn bytes into bytes, and give a vector of bytes."""
    for codec in reversed(codecs):
        name = codec["name"].removeprefix("numcodecs.")
        config = codec.get("configuration", {}) if name != codec["name"] else {}
        try:
            data = numcodecs.get_codec({**config, "id": name}).decode(data)
        except Exception as error:  # each codec has errors of its own
            raise ValueError(f"it is truncated or damaged ({error})") from None
    return np.frombuffer(data, np.uint8)


def _axes(codecs: Codecs, ndim: int) -> Any:
    """The order in which the transposes among some codecs leave the axes."""
    axes = np.arange(ndim)
    for codec in codecs:
        if codec["name"] == "transpose":
            axes = axes[list(codec["configuration"]["order"])]
    return axes


def _in_memory(data: Any) -> Read:
    async def read(start: int, stop: int) -> bytes:
        return bytes(data[start:stop])

    return read


def _start(request: ByteRequest | None) -> int:
    return request.start if isinstance(request, RangeByteRequest) else 0


def _position(key: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", key)))
