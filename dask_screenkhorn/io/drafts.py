"""Putting a new matrix in the place of an old one in one atomic step, as a plain zarr array.

zarr has four ways to name chunks. The new chunks are written to a private folder, and then moved in
under names that the old array does not use, so that swapping `zarr.json` switches from one whole
array to the other. A new matrix with no old one is written in place, and marked complete last.
"""

import re
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import OutputExistsError
from .atomic import outrun, swap
from .formats import HEADER, STAMP, array_header, chunk_writer, stamp, write_header
from .location import Location, remove_empty
from .lost import unseen
from .opening import open_node

_CLAIM = "zarr.claim.partial"  # says which job is moving chunks in, and under which naming
_LEFTOVER = re.compile(r"zarr\..*\.partial")


class _Naming(NamedTuple):
    """One of zarr's chunk key encodings."""

    encoding: str
    separator: str
    entries: str  # matches the files or folders that it makes at the top of the store

    def key(self, position: tuple[int, ...]) -> str:
        return self.separator.join(["c"] * (self.encoding == "default") + [*map(str, position)])

    def owns(self, name: str) -> bool:
        return bool(re.fullmatch(self.entries, name))


_NAMINGS = (
    _Naming("default", "/", r"c"),
    _Naming("default", ".", r"c\.[\d.]+"),
    _Naming("v2", "/", r"\d+"),
    _Naming("v2", ".", r"\d+\.[\d.]+"),
)


@dataclass(frozen=True)
class Chunks:
    """What a task needs to write a chunk."""

    location: Location
    header: bytes

    def write(self, position: tuple[int, ...], block: Array) -> None:
        if (self.location / HEADER).read() != self.header:
            raise unseen(self.location)
        with self.location.discreetly():
            chunk_writer(self.location, self.header).blocks[position] = block


def check_replaceable(location: Location, overwrite: bool) -> _Naming | None:
    """Refuse a place that is taken. Return the naming of the array there, if there is one."""
    if all(map(_LEFTOVER.fullmatch, location.names())):
        return None
    if (array := _array_at(location)) is None:
        raise OutputExistsError(f"{location} exists and is not a zarr array; choose another path")
    if not overwrite and array.attrs.get(STAMP, {}).get("complete") is not False:
        raise OutputExistsError(f"{location} exists; replace it with overwrite=True or --overwrite")
    return _naming_of(array)


def _array_at(location: Location) -> Any:
    """The array in a folder, or None."""
    import zarr

    with suppress(ValueError, FileNotFoundError):
        node = open_node(location)
        if isinstance(node, zarr.Array) and not isinstance(node.store, zarr.storage.ZipStore):
            return node
    return None


def _naming_of(array: Any) -> _Naming:
    entry = array.metadata.encode_chunk_key((0,) * array.ndim).split("/")[0]
    return next(naming for naming in _NAMINGS if naming.owns(entry))


class MatrixDraft:
    """A context in which to write `chunks`. Leaving it makes them the matrix, or removes them."""

    def __init__(
        self,
        location: Location,
        shape: tuple[int, ...],
        chunks: tuple[int, ...],
        dtype: Any,
        details: dict[str, Any],
        overwrite: bool,
    ) -> None:
        self._location, self._id = location.followed(), uuid.uuid4().hex[:12]
        self._head, self._claim = self._location / HEADER, self._location / _CLAIM
        # Read before the check, so that a matrix which arrives after it is never replaced.
        self._old, self._old_claim = self._head.read(), self._claim.read()
        live = check_replaceable(location, overwrite)
        self._in_place, self._swapping = live is None, False
        self._naming = self._next_naming(live) if live else _NAMINGS[0]
        self._own_claim = f"{_NAMINGS.index(self._naming)} {self._id}".encode()
        self._grid = [-(-size // max(chunk, 1)) for size, chunk in zip(shape, chunks, strict=True)]
        self._made, self._folder = location.missing_folders(), f"zarr.{self._id}.partial"

        header = partial(array_header, shape, chunks, dtype)
        self.chunks = Chunks(
            self._location if self._in_place else self._location / self._folder,
            header(attributes=stamp("matrix", complete=False, writer=self._id, **details)),
        )
        self._new = header(
            attributes=stamp("matrix", complete=True, **details),
            chunk_key_encoding={"name": self._naming.encoding, "separator": self._naming.separator},
        )

    def _next_naming(self, live: _Naming) -> _Naming:
        """They take turns. A claim's job was probably killed, but may still be moving chunks."""
        last = int(self._old_claim[:1]) if self._old_claim else _NAMINGS.index(live)
        return next(naming for naming in (2 * _NAMINGS)[last + 1 :] if naming != live)

    def __enter__(self) -> None:
        if self._in_place:
            self._old = self.chunks.header
        try:
            if not self._in_place:
                write_header(self.chunks.location, self.chunks.header)
            elif not swap(self._head, None, self.chunks.header):
                raise outrun(self._location)
        except BaseException:
            self._abandon()
            raise

    def __exit__(self, _kind: Any, error: BaseException | None, _traceback: Any) -> None:
        try:
            if error is None:
                self._publish()
        except BaseException as failure:
            error = failure
        if error is not None:
            head = self._head.read()
            if self._swapping and head == self._new:
                raise error
            self._abandon()
            if head not in (self._old, None) and isinstance(error, Exception):
                raise outrun(self._location) from None  # whose clean-up can also break a write
            raise error

    def _publish(self) -> None:
        location = self._location
        if not self._in_place:
            self._move_in()
            location.sync(self._entries())
        # Listed first, these are of jobs that the swap defeats, and of none that follows it.
        stale = {name for name in location.names() if not self._naming.owns(name)}
        self._swapping = True
        if not swap(self._head, self._old, self._new):
            raise outrun(location)
        location.discard(stale & {".zarray"})  # so that no reader of format 2 finds chunks missing
        location.discard(stale - {".zarray", HEADER, _CLAIM})
        self._release()

    def _move_in(self) -> None:
        location, claim = self._location, self._claim.read()
        if not (
            claim in (None, self._old_claim)
            and self._head.read() == self._old
            and swap(self._claim, claim, self._own_claim)
            and self._head.read() == self._old  # a winner may have come and gone before the claim
        ):
            raise outrun(location)
        location.remove(self._entries())  # of a job that was killed
        key, positions = _NAMINGS[0].key, np.ndindex(*self._grid)
        location.move({f"{self._folder}/{key(at)}": self._naming.key(at) for at in positions})

    def _abandon(self) -> None:
        """Remove what this job wrote, and nothing that another may rely on."""
        location = self._location
        unchanged = self._head.read() == self._old
        if self._swapping and unchanged and not location.is_local:
            return  # a request can land after we have stopped waiting
        if not self._in_place:
            self.chunks.location.discard()
        elif unchanged and set(location.names()) <= {HEADER, "c"}:  # no job is waiting to swap it
            location.discard(["c"])
            location.discard([HEADER])
        unclaimed = self._claim.read() == (None if self._in_place else self._own_claim)
        if unclaimed and (live := _array_at(location)) is not None:
            location.discard([] if _naming_of(live) == self._naming else self._entries())
        self._release()
        remove_empty(self._made)

    def _entries(self) -> list[str]:
        return list(filter(self._naming.owns, self._location.names()))

    def _release(self) -> None:
        if self._claim.read() == self._own_claim:
            self._claim.discard()
