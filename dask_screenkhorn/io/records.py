"""Results and checkpoints: a few arrays and some JSON, replaced all at once or not at all.

The arrays go into a new subgroup. Swapping the root's metadata for one that names that subgroup is
the one atomic step, on a disk and in an object store alike. It fails if another job came first.
"""

import re
import uuid
from typing import Any, TypeAlias

from ..arrays import Array
from ..errors import OutputExistsError
from .atomic import outrun, swap
from .formats import HEADER, group_header, read_stamp, stamp, write_array, write_header
from .location import Location, remove_empty
from .opening import open_node

Record: TypeAlias = tuple[dict[str, Any], dict[str, Array]]

_LEFTOVER = re.compile(r"data-[0-9a-f]{12}|zarr\..*\.partial")


class RecordWriter:
    """Writes records to one place, for as long as no other job does."""

    def __init__(self, location: Location, kind: str, overwrite: bool) -> None:
        self._location, self._kind = location.followed(), kind
        self._head = self._location / HEADER
        # Read before the check, so that a record which arrives after it is never replaced.
        self._known = [self._head.read()]
        check_writable(location, kind, overwrite)

    def read(self) -> Record | None:
        """The record that is there now, which the next write is to replace."""
        self._known = [self._head.read()]
        return read_record(self._location, self._kind) if self._known[0] else None

    def write(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        location, name = self._location, _data_name()
        if (old := self._head.read()) is not None and old not in self._known:
            raise outrun(location)
        new = group_header(stamp(self._kind, data=name, arrays=list(arrays), **header))
        self._known = [old, new]  # Ctrl-C may come on either side of the atomic step
        made, sent = location.missing_folders(), False
        try:
            write_header(location / name, group_header({}))
            for key, values in arrays.items():
                write_array(location / name / key, values)
            location.sync([name])
            # Listed first, these are of jobs that the swap defeats, and of none that follows it.
            stale = set(filter(_LEFTOVER.fullmatch, location.names())) - {name}
            sent = not location.is_local  # a request can land after we have stopped waiting
            if not swap(self._head, old, new):
                raise outrun(location)
        except BaseException as error:
            found = self._head.read()
            if found != new and not (sent and found == old):
                (location / name).discard()
                remove_empty(made)
            if found not in self._known and isinstance(error, Exception):
                raise outrun(location) from None  # whose clean-up can also break a write
            raise
        location.discard(stale)


def check_writable(location: Location, kind: str, overwrite: bool) -> None:
    """Refuse to replace a record unasked, and to replace anything else at all."""
    if all(map(_LEFTOVER.fullmatch, location.names())):  # at most what a killed write leaves
        location.check_room()
        if not location.is_local:  # only a write tells whether an object store will take one
            write_header(probe := location / _data_name(), group_header({}))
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
    """A record's JSON part and its arrays. If it is replaced meanwhile, those of the new one."""
    while True:
        header = read_header(location, kind)
        try:
            return header, {key: _read(location, header["data"], key) for key in header["arrays"]}
        except (ValueError, OSError):
            if read_header(location, kind)["data"] == header["data"]:
                raise


def _read(location: Location, data: str, key: str) -> Array:
    from .checked import CheckedArray

    array: Any = open_node(location, f"{data}/{key}")
    return CheckedArray(array, location / data / key, allow_missing=False, ours=True).read_all()


def _data_name() -> str:
    return f"data-{uuid.uuid4().hex[:12]}"
