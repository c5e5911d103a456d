"""Telling that a store has not been written to, without reading its chunks."""

import hashlib
import os
from typing import TYPE_CHECKING, Any

from .opening import locate

if TYPE_CHECKING:
    import zarr

# What a listing may report of a file that changes whenever the file is written.
_MARKS = {"ETag", "etag", "generation", "mtime", "LastModified", "last_modified"}


def store_revision(array: "zarr.Array[Any]") -> str | None:
    """A hash of the listing of a zarr array's files, or None if its store gives no dates."""
    root = locate(array.store)
    try:
        fs, path = (root if os.path.isfile(root.url) else root / array.path).filesystem()
        files = root.request(fs.find, path, detail=True)
    except (OSError, ValueError, TypeError, NotImplementedError):  # it cannot be listed
        return None
    if not files or not all(_MARKS & details.keys() for details in files.values()):
        return None
    return hashlib.sha256(repr(files).encode()).hexdigest()
