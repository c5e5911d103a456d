"""Replacing a file or a store whole or not at all, and only if no other job has done so first.

No lock is taken, so a killed job leaves none, and a network file system need not have them.
"""

import os
import random
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import OutputExistsError
from .formats import HEADER
from .location import Location, remove_empty


def lost_race(location: Location) -> OutputExistsError:
    """The error for the loser of two jobs that write to one place."""
    return OutputExistsError(
        f"another job wrote to {location} at the same time, so this one's output was not saved; "
        "give each job a path of its own"
    )


def write_file(location: Location, data: bytes, overwrite: bool = True) -> None:
    """Write a file in one step, so that a kill or a full disk leaves an earlier one whole."""
    location = location.followed()
    if not overwrite:
        if not swap(location, None, data):
            raise lost_race(location)
    elif location.is_local:
        _rename_into_place(location, data, lambda: True)
    else:
        location.write(data)


@contextmanager
def replacing_store(
    location: Location,
    old: bytes | None,
    new: bytes,
    is_stale: Callable[[str], object],
    undo: Callable[[], None],
) -> Iterator[None]:
    """Switch a store from one `zarr.json` to another, once the body has written the new data.

    The old entries that `is_stale` picks are then deleted. If the switch does not happen, `undo`
    deletes the new data.
    """
    header, made, sent = location / HEADER, location.missing_folders(), False
    try:
        yield
        # Listed before the switch, these belong to no job that comes after it.
        stale = set(filter(is_stale, location.names()))
        sent = not location.is_local  # a request can land after we have stopped waiting for it
        if not swap(header, old, new):
            raise lost_race(location)
    except BaseException as error:
        found = header.read()
        if found != new and not (sent and found == old):
            undo()
            remove_empty(made)
        if found not in (old, new, None) and isinstance(error, Exception):
            raise lost_race(location) from None  # the winner's clean-up can also break our write
        raise
    location.discard(stale & {".zarray"})  # first, so that no reader of format 2 misses chunks
    location.discard(stale - {".zarray"})


def swap(location: Location, old: bytes | None, new: bytes) -> bool:
    """Write `new` if the file still holds `old`, or for None is absent, and say whether it did."""
    if location.is_local:
        return _rename_into_place(location, new, lambda: location.read() == old)
    fs, path = location.filesystem()
    try:
        # The tag is read first, so it is no newer than the contents.
        tag = None if old is None else location.request(fs.info, path).get("ETag")
        if location.read() != old:
            return False
        location.write(
            new, **{"mode": "create"} if old is None else {"IfMatch": tag} if tag else {}
        )
    except OSError:
        if location.read() == old:
            raise
    # The answer is not enough: a request that is sent again fails against its own first try, and
    # some servers ignore conditions.
    return location.read() == new


def sync_to_disk(location: Location, names: Iterable[str] = ()) -> None:
    """Wait until a local folder's list of entries, and all under these names, are on the disk."""
    if not location.is_local:
        return
    entries = [Path(location.url, name) for name in names]
    inside = (path for entry in entries for path in entry.rglob("*"))
    for path in (*inside, *entries, Path(location.url)):
        folder = path.is_dir()
        with suppress(*[OSError] * folder):  # some file systems cannot sync a folder
            descriptor = os.open(path, os.O_RDONLY if folder else os.O_RDWR)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _rename_into_place(location: Location, data: bytes, allowed: Callable[[], bool]) -> bool:
    """Rename a draft over a local file, with no other job's rename between `allowed` and ours.

    Each job makes its draft, deletes all other drafts, and only then asks `allowed`. So of any two
    jobs, the later one either sees the earlier one's file, or has deleted its draft and made it
    start again. That also clears the drafts of killed jobs.
    """
    folder, name = os.path.split(location.url)
    drafts, began = re.compile(re.escape(name) + r"\.[0-9a-f]{8}\.partial"), time.monotonic()
    while True:
        own = f"{name}.{uuid.uuid4().hex[:8]}.partial"
        draft = os.path.join(folder, own)
        try:
            os.makedirs(folder, exist_ok=True)
            with open(draft, "xb") as file:
                Location(folder).discard(set(filter(drafts.fullmatch, os.listdir(folder))) - {own})
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if not allowed():
                return False
            with suppress(FileNotFoundError):
                os.replace(draft, location.url)
                sync_to_disk(Location(folder))
                return True
        except OSError as error:
            raise OSError(error.errno, error.strerror, location.url) from None
        finally:
            Location(draft).discard()
        time.sleep(random.uniform(0, 2) * (time.monotonic() - began))  # so that one gets ahead
