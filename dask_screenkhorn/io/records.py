"""Results and checkpoints: a few arrays and some JSON, replaced all at once or not at all.

The arrays go into a new subgroup. Writing the root's metadata, which names that subgroup, is the
one atomic step, on a disk and in an object store alike. Older subgroups are removed after it.
"""

import re
import uuid
from typing import Any

from zarr.core.buffer import default_buffer_prototype
from zarr.core.group import GroupMetadata
from zarr.core.sync import sync

from ..arrays import Array
from ..errors import OutputExistsError
from .checked import CheckedArray
from .formats import read_stamp, stamp, write_array
from .location import Location
from .opening import find_array, open_node

_LEFTOVER = re.compile(r"data-[0-9a-f]{12}|zarr\..*\.partial")


def is_vacant(location: Location) -> bool:
    """Whether there is nothing here but what an interrupted write leaves."""
    return all(_LEFTOVER.fullmatch(name) for name in location.names())


def check_writable(location: Location, kind: str, overwrite: bool) -> None:
    """Refuse to replace a record unasked, and to replace anything else at all."""
    if is_vacant(location):
        location.check_room()
        if not location.is_local:  # only a write tells whether an object store will take one
            _write_group(probe := location / _data_name(), {})
            probe.remove()
        return
    try:
        read_header(location, kind)
    except ValueError:
        raise OutputExistsError(
            f"{location} exists and is not a {kind} that this release wrote; choose another path"
        ) from None
    if not overwrite:
        raise OutputExistsError(
            f"{location} already holds a {kind}; replace it with overwrite=True or --overwrite"
        )


def write_record(
    location: Location, kind: str, header: dict[str, Any], arrays: dict[str, Array]
) -> None:
    """Write a record over the one that may be there."""
    fresh, name = not location.exists(), _data_name()
    try:
        _write_group(location / name, {})
        for key, values in arrays.items():
            write_array(location / name / key, values)
        _write_group(location, stamp(kind, data=name, arrays=list(arrays), **header))
    except Exception:  # not on Ctrl-C, which could come just after the atomic step
        (location if fresh else location / name).remove()
        raise
    for other in location.names():
        if other != name and _LEFTOVER.fullmatch(other):
            (location / other).remove()


def read_header(location: Location, kind: str) -> dict[str, Any]:
    """The JSON part of a record."""
    header = read_stamp(open_node(location).attrs, location)
    if header.get("format") != kind:
        raise ValueError(f"{location} is not a dask_screenkhorn {kind}")
    return header


def read_record(location: Location, kind: str) -> tuple[dict[str, Any], dict[str, Array]]:
    """A record's JSON part and its arrays."""
    header = read_header(location, kind)
    arrays = {}
    for key in header["arrays"]:
        array = find_array(open_node(location, f"{header['data']}/{key}"), location, None)
        arrays[key] = CheckedArray(array, location / array.path, False, ours=True).read_all()
    return header, arrays


def _data_name() -> str:
    return f"data-{uuid.uuid4().hex[:12]}"


def _write_group(location: Location, attributes: dict[str, Any]) -> None:
    # zarr.create_group would first delete the group that is there.
    metadata = GroupMetadata(attributes=attributes, zarr_format=3)
    (key, data), *_ = metadata.to_buffer_dict(default_buffer_prototype()).items()
    with location.discreetly():
        sync(location.store(writable=True).set(key, data))
