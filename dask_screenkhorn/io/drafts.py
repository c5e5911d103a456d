"""Writing a matrix as a plain zarr array, so that a kill leaves the old matrix or the new one.

zarr has four ways to name chunks. The new chunks are written to a private folder, and then moved in
under names that the old array does not use. Replacing `zarr.json` then switches from one whole
array to the other. Where there is no old array, the new one is written in place and marked complete
last.
"""

import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array
from ..errors import OutputExistsError
from .atomic import lost_race, replacing_store, swap, sync_to_disk
from .formats import HEADER, STAMP, array_header, stamp, write_chunks
from .limits import chunk_grid
from .location import Location
from .lost import unseen
from .opening import open_node

_CLAIM = "zarr.claim.partial"  # a file that says which job is moving chunks in, under which naming
_LEFTOVER = re.compile(r"zarr\..*\.partial")


class _Naming(NamedTuple):
    """One of zarr's chunk key encodings."""

    name: str
    separator: str
    entries: str  # matches the files or folders that it makes at the top of the store

    def key(self, position: tuple[int, ...]) -> str:
        return self.separator.join(["c"] * (self.name == "default") + [*map(str, position)])

    def owns(self, entry: str) -> bool:
        return bool(re.fullmatch(self.entries, entry))


_NAMINGS = (
    _Naming("default", "/", r"c"),
    _Naming("default", ".", r"c\.[\d.]+"),
    _Naming("v2", "/", r"\d+"),
    _Naming("v2", ".", r"\d+\.[\d.]+"),
)


class Chunks(NamedTuple):
    """What a task needs to write a chunk of a draft."""

    location: Location
    header: bytes

    def write(self, position: tuple[int, ...], block: Array) -> None:
        if (self.location / HEADER).read() != self.header:
            raise unseen(self.location)
        write_chunks(self.location, self.header, position, block)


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


class MatrixDraft(ExitStack):
    """A context in which to write `chunks`. Leaving it makes them the matrix, or deletes them."""

    def __init__(
        self,
        location: Location,
        shape: tuple[int, ...],
        chunks: tuple[int, ...],
        dtype: DTypeLike,
        details: dict[str, Any],
        labels: dict[str, Any],
        overwrite: bool,
    ) -> None:
        super().__init__()
        self._location, writer = location.followed(), uuid.uuid4().hex[:12]
        self._header, self._claim = self._location / HEADER, self._location / _CLAIM
        # Read before the check, so that a matrix which arrives after it is never replaced.
        self._old, self._old_claim = self._header.read(), self._claim.read()
        live = check_replaceable(location, overwrite)
        self._naming = self._next_naming(live) if live else _NAMINGS[0]
        self._own_claim = f"{_NAMINGS.index(self._naming)} {writer}".encode() if live else None
        self._grid, self._folder = chunk_grid(shape, chunks), f"zarr.{writer}.partial" * bool(live)

        header = partial(array_header, shape, chunks, dtype)
        mark = partial(stamp, "matrix", writer=writer, **details)
        encoding = {"name": self._naming.name, "separator": self._naming.separator}
        self.chunks = Chunks(self._location / self._folder, header(attributes=mark(complete=False)))
        # Only the final header has the labels, since every task reads the draft's header.
        self._new = header(
            attributes=mark(complete=True, labels=labels), chunk_key_encoding=encoding
        )
        self._old = self._old if live else self.chunks.header

    def __enter__(self) -> Self:
        self.enter_context(self._writing())
        return self

    @contextmanager
    def _writing(self) -> Iterator[None]:
        def is_stale(entry: str) -> bool:
            return not (self._naming.owns(entry) or entry in (HEADER, _CLAIM))

        with replacing_store(self._location, self._old, self._new, is_stale, self._undo):
            if not swap(self.chunks.location / HEADER, None, self.chunks.header):
                raise lost_race(self._location)
            yield
            if self._folder:
                self._move_in()
        self._release_claim()

    def _next_naming(self, live: _Naming) -> _Naming:
        """The next naming in turn. It skips a claimed one, whose job may still be moving chunks."""
        last = int(self._old_claim[:1]) if self._old_claim else _NAMINGS.index(live)
        return next(naming for naming in (2 * _NAMINGS)[last + 1 :] if naming != live)

    def _move_in(self) -> None:
        location, claim = self._location, self._claim.read()
        if not (
            claim in (None, self._old_claim)
            and self._header.read() == self._old
            and swap(self._claim, claim, self._own_claim or b"")
            and self._header.read() == self._old  # a winner may have come and gone before the claim
        ):
            raise lost_race(location)
        location.remove(self._entries())  # those of a job that was killed
        key, positions = _NAMINGS[0].key, np.ndindex(*self._grid)
        location.move({f"{self._folder}/{key(at)}": self._naming.key(at) for at in positions})
        sync_to_disk(location, self._entries())

    def _undo(self) -> None:
        """Delete what this job wrote, and nothing that another job may rely on."""
        location = self._location
        if self._folder:
            self.chunks.location.discard()
        elif self._header.read() == self._old and set(location.names()) <= {HEADER, "c"}:
            location.discard(["c"])  # no other job is waiting to replace this array
            location.discard([HEADER])
        if self._claim.read() == self._own_claim and (live := _array_at(location)) is not None:
            location.discard([] if _naming_of(live) == self._naming else self._entries())
        self._release_claim()

    def _entries(self) -> list[str]:
        return list(filter(self._naming.owns, self._location.names()))

    def _release_claim(self) -> None:
        if self._own_claim and self._claim.read() == self._own_claim:
            self._claim.discard()
