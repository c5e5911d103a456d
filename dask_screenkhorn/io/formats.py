"""What all of this package's stores share: a stamp with the format's version, and an encoding."""

import json
from collections.abc import Mapping
from operator import setitem
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array
from .location import Location

if TYPE_CHECKING:
    from types import EllipsisType

HEADER = "zarr.json"
STAMP = "dask_screenkhorn"
VERSIONS = {"matrix": 2, "result": 5, "checkpoint": 2}


def stamp(kind: str, **details: object) -> dict[str, Any]:
    """zarr attributes that name a format and its version."""
    return {STAMP: {"format": kind, "version": VERSIONS[kind], **details}}


def read_stamp(attributes: Mapping[str, Any], location: Location) -> dict[str, Any]:
    """The stamp among a store's attributes. It is empty if this package did not write the store."""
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


def write_chunks(
    location: Location, header: bytes, position: "tuple[int, ...] | EllipsisType", values: Array
) -> None:
    """Write one chunk, or all, of the array that a header describes, even if it is all zeros."""
    import zarr

    path = zarr.storage.StorePath(location.store(writable=True))
    array = zarr.Array(zarr.AsyncArray(json.loads(header), path, {"write_empty_chunks": True}))
    location.request(setitem, array if position is ... else array.blocks, position, values)


def write_array(location: Location, values: Array, rows: int | None = None) -> None:
    """Store an array in chunks of whole rows, by default of at most 64 MiB."""
    rows = rows or min(len(values), 2**26 // max(values[:1].nbytes, 1))
    header = array_header(values.shape, (rows, *values.shape[1:]), values.dtype)
    (location / HEADER).write(header)
    write_chunks(location, header, ..., values)
