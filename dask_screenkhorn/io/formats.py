"""The stamp that every stored format carries, and the encoding that they share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import Crc32cCodec

from ..arrays import Array
from .location import Location

STAMP = "dask_screenkhorn"
VERSIONS = {"matrix": 1, "result": 2, "checkpoint": 1}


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


def create_array(
    location: Location,
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dtype: DTypeLike,
    attributes: dict[str, Any] | None = None,
) -> zarr.Array[Any]:
    """An array of raw, checksummed chunks. All are written, and a lost one reads as NaN."""
    with location.discreetly():
        return zarr.create_array(
            location.store(writable=True),
            shape=shape,
            chunks=tuple(max(1, size) for size in chunks),
            dtype=np.dtype(dtype),
            compressors=Crc32cCodec(),
            fill_value=np.nan if np.dtype(dtype).kind == "f" else 0,
            attributes=attributes,
            config={"write_empty_chunks": True},
            zarr_format=3,
        )


def write_array(location: Location, values: Array) -> None:
    """Store an array in runs of rows, each of at most 64 MiB."""
    rows = min(len(values), 2**26 // max(values[:1].nbytes, 1))
    array = create_array(location, values.shape, (rows, *values.shape[1:]), values.dtype)
    with location.discreetly():
        array[...] = values
