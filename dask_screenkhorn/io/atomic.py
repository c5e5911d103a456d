"""Replacing one file whole or not at all, and only if no other job has done so first.

No lock is taken, so a killed job leaves none, and a network file system need not have them.
"""

import os
import random
import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from ..errors import OutputExistsError
from .location import Location, sync_path


def outrun(location: Location) -> OutputExistsError:
    """The error for the loser of two jobs that write to one place."""
    return OutputExistsError(
        f"another job wrote to {location} at the same time, so this one's output was not saved; "
        "give each job a path of its own"
    )


def write_file(location: Location, data: bytes, overwrite: bool = True) -> None:
    """All at once, so that a kill or a full disk leaves an earlier file whole."""
    location = location.followed()
    if not overwrite:
        if not swap(location, None, data):
            raise outrun(location)
    elif location.is_local:
        _replace(location, data, lambda: True)
    else:
        fs, path = location.filesystem()
        with location.discreetly():
            fs.pipe_file(path, data)


def swap(location: Location, old: bytes | None, new: bytes) -> bool:
    """Write `new` if the file still holds `old`, or for None is absent, and say whether it did."""
    if location.is_local:
        return _replace(location, new, lambda: location.read() == old)
    fs, path = location.filesystem()
    try:
        with location.discreetly():
            # The tag is taken before the contents, so that it is never the newer of the two.
            tag = None if old is None else fs.info(path).get("ETag")
            if location.read() != old:
                return False
            condition = {"mode": "create"} if old is None else {"IfMatch": tag} if tag else {}
            fs.pipe_file(path, new, **condition)
    except OSError:
        if location.read() == old:
            raise
    # The answer is not enough: a request that is sent again fails against its own first try, and
    # some servers do not keep to conditions.
    return location.read() == new


def _replace(location: Location, data: bytes, allowed: Callable[[], bool]) -> bool:
    """Rename a draft into place, with no other job's rename between `allowed` and ours.

    Each job makes its draft, removes all others, and only then asks `allowed`. So of any two, the
    later one either sees the earlier one's file, or has removed its draft and made it start again.
    That also clears what killed jobs left.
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
                sync_path(folder)  # before the caller deletes what the old file referred to
                return True
        except OSError as error:
            raise OSError(error.errno, error.strerror, location.url) from None
        finally:
            Location(draft).discard()
        time.sleep(random.uniform(0, 2) * (time.monotonic() - began))  # so that one gets ahead
