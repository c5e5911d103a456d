"""Writes that happen whole or not at all."""

import os
import uuid

from .location import Location


def write_file(location: Location, data: bytes) -> None:
    """All at once, so that a full disk leaves an earlier file whole."""
    fs, path = location.filesystem()
    if not location.is_local:
        with location.discreetly():
            fs.pipe_file(path, data)
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = Location(f"{path}.{uuid.uuid4().hex[:8]}.partial")
    try:
        fs.pipe_file(draft.url, data)
        os.replace(draft.url, path)
    finally:
        draft.remove()
