"""A job's private folder, for the tiles that do not fit in memory."""

import uuid
from dataclasses import dataclass

from ..arrays import Array
from .formats import HEADER, group_header, write_array
from .location import Location, remove_empty
from .lost import unseen
from .opening import open_own


@dataclass(frozen=True)
class StoredTile:
    """One tile, as a checksummed zarr array of one chunk."""

    location: Location

    def read(self) -> Array:
        try:
            tile = open_own(self.location)
        except FileNotFoundError:
            raise unseen(self.location) from None
        return tile.read(*(slice(0, size) for size in tile.shape))


class WorkStore:
    """A zarr group with a name of its own inside `workdir`, so that jobs can share that folder."""

    def __init__(self, workdir: Location) -> None:
        self.location = workdir.followed() / f"screenkhorn-work-{uuid.uuid4().hex}.zarr"
        self._made = workdir.missing_folders()
        (self.location / HEADER).write(group_header({}))

    def check_visible(self) -> None:
        if not (self.location / HEADER).exists():
            raise unseen(f"the work store {self.location}")

    def put(self, tile: Array) -> StoredTile:
        """Store a tile. Each attempt has a new name, so a repeated task disturbs no reader."""
        self.check_visible()
        location = self.location / f"tile-{uuid.uuid4().hex[:12]}"
        write_array(location, tile, rows=len(tile))
        return StoredTile(location)

    def remove(self) -> None:
        self.location.discard()
        remove_empty(self._made)
