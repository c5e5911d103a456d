"""A job's private folder for what does not fit in memory."""

import uuid
from dataclasses import dataclass

from ..arrays import Array
from .formats import HEADER, group_header, write_array, write_header
from .location import Location, remove_empty
from .lost import unseen


@dataclass(frozen=True)
class StoredTile:
    """One tile, as a checksummed zarr array of one chunk."""

    location: Location

    def read(self) -> Array:
        import zarr

        from .checked import CheckedArray

        try:
            with self.location.discreetly():
                array = zarr.open_array(self.location.store(), mode="r", zarr_format=3)
        except (ValueError, FileNotFoundError) as error:
            if not self.location.exists():
                raise unseen(self.location) from None
            raise ValueError(f"{self.location} is not a zarr array: it is damaged") from error
        whole = (slice(0, size) for size in array.shape)
        return CheckedArray(array, self.location, allow_missing=False, ours=True).read(*whole)


class WorkStore:
    """A zarr group with a name of its own inside `workdir`, so that jobs can share that."""

    def __init__(self, workdir: Location) -> None:
        self.location = workdir.followed() / f"screenkhorn-work-{uuid.uuid4().hex}.zarr"
        self._made = workdir.missing_folders()
        write_header(self.location, group_header({}))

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
