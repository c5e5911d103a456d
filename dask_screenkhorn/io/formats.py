"""The stamp that every stored format carries, and the encoding that they share."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array
from .location import Location

if TYPE_CHECKING:
    import zarr

HEADER = "zarr.json"
STAMP = "dask_screenkhorn"
VERSIONS = {"matrix": 1, "result": 3, "checkpoint": 1}


def stamp(kind: str, **details: Any) -> dict[str, Any]:
    """zarr attributes that name a format and its version."""
    return {STAMP: {"format": kind, "version": VERSIONS[kind], **details}}


def read_stamp(attributes: Mapping[str, Any], location: Location) -> dict[str, Any]:
    """The stamp among some attributes, empty for a store that is not ours."""
    found = dict(attributes.get(STAMP, {}))
    if found and found.get("version") not in range(1, VERSIONS.get(found.get("format", ""), 0) + 1):
        raise ValueError(
            f"{location} has {found.get('format')} format version {found.get('version')}, which "
            "this release cannot read; upgrade dask_screenkhorn"
        )
    return found


def group_header(attributes: dict[str, Any]) -> bytes:
    """The `zarr.json` of a group."""
    import zarr

    files: dict[str, Any] = {}
    zarr.create_group(files, attributes=attributes, zarr_format=3)
    return bytes(files[HEADER].to_bytes())


def array_header(
    shape: tuple[int, ...], chunks: tuple[int, ...], dtype: DTypeLike, **options: Any
) -> bytes:
    """The `zarr.json` of an array of raw, checksummed chunks, where a lost one reads as NaN."""
    import zarr
    from zarr.codecs import Crc32cCodec

    files: dict[str, Any] = {}
    zarr.create_array(
        files,
        shape=shape,
        chunks=tuple(max(1, size) for size in chunks),
        dtype=np.dtype(dtype),
        compressors=Crc32cCodec(),
        fill_value=np.nan if np.dtype(dtype).kind == "f" else 0,
        zarr_format=3,
        **options,
    )
    return bytes(files[HEADER].to_bytes())


def write_header(location: Location, header: bytes) -> None:
    """Start an array or a group in a place that no other job writes to."""
    from zarr.core.buffer.cpu import Buffer
    from zarr.core.sync import sync

    with location.discreetly():
        sync(location.store(writable=True).set(HEADER, Buffer.from_bytes(header)))


def chunk_writer(location: Location, header: bytes) -> "zarr.Array[Any]":
    """The array that a header describes. It writes every chunk, even one of fill values."""
    import zarr

    path = zarr.storage.StorePath(location.store(writable=True))
    return zarr.Array(zarr.AsyncArray(json.loads(header), path, {"write_empty_chunks": True}))


def write_array(location: Location, values: Array, rows: int | None = None) -> None:
    """Store an array in runs of rows, by default each of at most 64 MiB."""
    rows = rows or min(len(values), 2**26 // max(values[:1].nbytes, 1))
    header = array_header(values.shape, (rows, *values.shape[1:]), values.dtype)
    write_header(location, header)
    with location.discreetly():
        chunk_writer(location, header)[...] = values
