"""How a task gets the tiles of its region."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
from dask.sizeof import sizeof

from ..arrays import Array, Pick
from ..costs.cost import Reader
from ..costs.matrices import Block
from ..kernels.hashing import digests
from ..kernels.tiles import Tile, dense, readonly, subtile
from .cancelling import check_cancelled
from .layout import Band
from .passes import Side, Vectors


@dataclass(frozen=True)
class Strip:
    """One side of one tile."""

    side: Side
    origin: int  # the region's corner in the cost
    extras: tuple[Array | None, ...]  # its part of each adjustment's data

    @classmethod
    def of(cls, band: Band, vectors: Vectors, extras: Iterable[Array | None] = ()) -> "Strip":
        """A whole band's share of some vectors."""
        side = Side(band.start, band.index, {k: v[band.place] for k, v in vectors.items()})
        own = tuple(None if extra is None else extra[band.index] for extra in extras)
        return cls(side, band.span.start, own)

    @property
    def pick(self) -> Pick:
        return sliced(self.side.index - self.origin)

    def __getitem__(self, pick: Pick) -> "Strip":
        start = self.side.start + (pick.start if isinstance(pick, slice) else int(pick[0]))
        vectors = {name: values[pick] for name, values in self.side.vectors.items()}
        extras = tuple(None if extra is None else extra[pick] for extra in self.extras)
        return Strip(Side(start, self.side.index[pick], vectors), self.origin, extras)


def sliced(pick: Pick) -> Pick:
    """A slice in place of an unbroken run of rising positions, since that needs no copy."""
    if isinstance(pick, slice) or pick[-1] - pick[0] >= len(pick):
        return pick
    return slice(int(pick[0]), int(pick[-1]) + 1)


def spans(cuts: Array) -> list[slice]:
    return [slice(*pair) for pair in pairwise(cuts.tolist())]


@dataclass
class Tiles:
    """A region's tiles, with the cost's adjustments made, and an account of those read."""

    adjustments: tuple[Callable[[Array, Any, Any], Array], ...] = ()
    #: The region's shape, if it is read at once.
    preload: tuple[int, int] | None = None
    #: Boundaries of the blocks that are read whole, within the region.
    edges: tuple[Array, Array] | None = None
    #: The grid to take digests by, if they are wanted.
    hashing: tuple[Array, Array] | None = None
    #: The reader has digests of its own, taken when it was filled, and these are wanted.
    digested: bool = False
    reader: Reader = None  # type: ignore[assignment]
    digests: Counter[tuple[int, int]] = field(default_factory=Counter)
    entries: int = 0
    _counting: bool = True

    def reading(self, reader: Reader) -> "Tiles":
        """This recipe, ready for use in one attempt of a task."""
        own = reader.digests if self.digested else ()  # type: ignore[attr-defined]
        return replace(self, reader=reader, digests=Counter(own))

    def load(self, rows: Strip, cols: Strip, visited: int | None = None) -> Tile:
        """`visited` is how many entries count as read, if the tile itself is free."""
        check_cancelled()
        if self.preload:
            whole = self.reader(slice(0, self.preload[0]), slice(0, self.preload[1]))
            self.entries += self.preload[0] * self.preload[1]
            self.reader, self.preload, self._counting = Block(dense(whole)), None, False
        tile = readonly(self.reader(rows.pick, cols.pick))
        if self._counting:
            size = self._length(0, rows) * self._length(1, cols)
            self.entries += size if visited is None or self.hashing else visited
        if self.hashing:
            self.digests.update(
                digests(dense(tile), rows.side.start, cols.side.start, self.hashing)
            )
        for adjust, row, col in zip(self.adjustments, rows.extras, cols.extras, strict=False):
            tile = readonly(np.ascontiguousarray(adjust(dense(tile), row, col), tile.dtype))
        return tile

    def parts(self, rows: Strip, cols: Strip) -> Callable[[Pick, Pick], Tile]:
        """Loads parts of a tile. A digest needs all of it, whichever parts are wanted."""
        if not self.hashing:
            return lambda i, j: self.load(rows[i], cols[j])
        whole = self.load(rows, cols)
        return lambda i, j: readonly(subtile(whole, sliced(i), sliced(j)))

    def _length(self, axis: int, strip: Strip) -> int:
        """Of the blocks that a strip touches."""
        if self.edges is None:
            return len(strip.side)
        edges = self.edges[axis]
        return int(np.diff(edges) @ (np.diff(strip.side.index.searchsorted(edges)) > 0))


@sizeof.register(Strip)
def _(strip: Strip) -> int:
    return int(sizeof([strip.side.index, *strip.side.vectors.values(), *strip.extras]))
