"""Results and checkpoints. Each is a record: some JSON and a few arrays, in a zarr group.

The arrays go into a new subgroup. Replacing the root's `zarr.json` by one that names that subgroup
is then one atomic step, on a disk and in an object store alike.
"""

import re
import uuid
from typing import Any, TypeAlias

from ..arrays import Array
from ..errors import OutputExistsError
from .atomic import lost_race, replacing_store, sync_to_disk
from .formats import HEADER, group_header, read_stamp, stamp, write_array
from .location import Location
from .opening import open_node, open_own

Record: TypeAlias = tuple[dict[str, Any], dict[str, Array]]

_LEFTOVER = re.compile(r"data-[0-9a-f]{12}|zarr\..*\.partial")  # what a killed write leaves


class RecordWriter:
    """Writes records of one kind to one place, for as long as no other job does."""

    def __init__(self, location: Location, kind: str, overwrite: bool) -> None:
        self._location, self._kind = location.followed(), kind
        self._header = self._location / HEADER
        # Read before the check, so that a record which arrives after it is never replaced.
        self._known = [self._header.read()]
        check_writable(location, kind, overwrite)

    def read(self) -> Record | None:
        """The record that is there now, which the next write is to replace."""
        self._known = [self._header.read()]
        return read_record(self._location, self._kind) if self._known[0] else None

    def write(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        location, name = self._location, _data_name()
        if (old := self._header.read()) is not None and old not in self._known:
            raise lost_race(location)
        new = group_header(stamp(self._kind, data=name, arrays=list(arrays), **header))
        self._known = [old, new]  # Ctrl-C may come on either side of the atomic step

        def is_stale(entry: str) -> object:
            return entry != name and _LEFTOVER.fullmatch(entry)

        with replacing_store(location, old, new, is_stale, undo=(location / name).discard):
            (location / name / HEADER).write(group_header({}))
            for key, values in arrays.items():
                write_array(location / name / key, values)
            sync_to_disk(location, [name])


def check_writable(location: Location, kind: str, overwrite: bool) -> None:
    """Refuse to replace a record unasked, and to replace anything else at all."""
    if all(map(_LEFTOVER.fullmatch, location.names())):
        location.check_room()
        if not location.is_local:  # only a write tells whether an object store will take one
            ((probe := location / _data_name()) / HEADER).write(group_header({}))
            probe.discard()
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
    location: Location,
    kind: str,
    header: dict[str, Any],
    arrays: dict[str, Array],
    overwrite: bool = True,
) -> None:
    """Write one record, unless `check_writable` refuses or another job finishes first."""
    RecordWriter(location, kind, overwrite).write(header, arrays)


def read_header(location: Location, kind: str) -> dict[str, Any]:
    """The JSON part of a record."""
    header = read_stamp(open_node(location).attrs, location)
    if header.get("format") != kind:
        raise ValueError(f"{location} is not a dask_screenkhorn {kind}")
    return header


def read_record(location: Location, kind: str) -> Record:
    """A record's JSON part and its arrays. If it is replaced meanwhile, the new one is read."""
    while True:
        header = read_header(location, kind)
        try:
            arrays = {
                key: open_own(location, f"{header['data']}/{key}") for key in header["arrays"]
            }
            return header, {key: array.read_all() for key, array in arrays.items()}
        except (ValueError, OSError):
            if read_header(location, kind)["data"] == header["data"]:
                raise


def _data_name() -> str:
    return f"data-{uuid.uuid4().hex[:12]}"
