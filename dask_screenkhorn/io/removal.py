"""Deleting exactly the files under a literal path, and losing no error on the way."""

import errno
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

_REQUESTS = 32  # at a time, to an object store


def remove_local(path: str) -> None:
    """Try again if another job is removing the folder too, or still writes in it."""
    for tries_left in reversed(range(20)):
        try:
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            elif os.path.lexists(path):
                os.unlink(path)
            return
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY) or not tries_left:
                raise
            time.sleep(0.01)


def remove_remote(fs: Any, path: str, names: Collection[str] | None) -> None:
    """A request for each file, since s3fs's bulk delete drops the errors of those refused."""

    def remove(file: str) -> None:
        with suppress(FileNotFoundError):
            fs.rm_file(file)

    found: dict[str, Any] = {}
    with suppress(FileNotFoundError):
        found = fs.find(path, withdirs=True, detail=True)
    if names is not None:
        chosen = set(names)
        found = {k: v for k, v in found.items() if k[len(path) + 1 :].split("/")[0] in chosen}
    folders = [name for name, info in found.items() if info["type"] == "directory"]
    request_each(remove, found.keys() - folders)
    fs.invalidate_cache()
    if folders and fs.exists(min(folders)):  # in an object store they go with their contents
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):
                fs.rmdir(folder)


def request_each(request: Callable[[str], None], names: Iterable[str]) -> None:
    """Make all the requests, several at a time, and then raise the first error."""
    pool = ThreadPoolExecutor(_REQUESTS)
    try:
        for future in wait([pool.submit(request, name) for name in names]).done:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)
