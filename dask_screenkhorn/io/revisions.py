"""Telling that a store has not been written to, without reading its chunks."""

import hashlib
import os
from typing import Any

# What file systems and object stores report of a file that changes whenever it is written.
_MARKS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified")


def innermost(store: Any) -> Any:
    """The zarr store under any wrappers."""
    from zarr.storage import WrapperStore

    return innermost(store._store) if isinstance(store, WrapperStore) else store


def store_revision(array: Any) -> str | None:
    """A hash of the listing of a zarr array's files, or None if its store gives no dates."""
    from zarr.storage import FsspecStore, LocalStore, ZipStore

    store = innermost(array.store)
    if isinstance(store, LocalStore):
        folders = os.walk(store.root / array.path, followlinks=True)
        files = [
            _local(os.path.join(folder, name)) for folder, _, names in folders for name in names
        ]
    elif isinstance(store, ZipStore):
        files = [_local(str(store.path))]
    elif isinstance(store, FsspecStore):
        files = _remote(store, array.path)
    else:
        return None
    if not files or not all(marks for _, marks in files):
        return None
    return hashlib.sha256(repr(sorted(files)).encode()).hexdigest()


def _local(path: str) -> tuple[str, tuple[Any, ...]]:
    try:
        found = os.stat(path)
    except OSError:
        return path, ()
    return path, (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def _remote(store: Any, path: str) -> list[tuple[str, tuple[Any, ...]]]:
    from zarr.core.sync import sync

    store.fs.invalidate_cache()
    try:
        listing = sync(store.fs._find(f"{store.path}/{path}".rstrip("/"), detail=True))
    except (OSError, NotImplementedError):  # leave to read is not always leave to list
        return []
    return [
        (name, tuple(own[mark] for mark in _MARKS if mark in own)) for name, own in listing.items()
    ]
