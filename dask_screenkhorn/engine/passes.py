"""The one primitive: map a kernel over tiles, and reduce its per-row and per-column results.

Everything here runs inside tasks.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from dask.sizeof import sizeof

from ..arrays import Array, Pick
from ..costs.cost import Reader
from ..costs.matrices import Block
from ..kernels.hashing import digest
from ..kernels.tiles import Tile, dense, readonly, transposed
from .blas import single_threaded_blas
from .layout import Band

Results: TypeAlias = tuple[Any, ...]

# What a task hands on, by (ROWS or COLS, the band's start) or by (DIGEST, 0).
Partial: TypeAlias = dict[tuple[int, int], Results]
ROWS, COLS, DIGEST = range(3)


@dataclass(frozen=True)
class Side:
    """What a kernel is told about its tile's rows, or its columns."""

    start: int  # position of the first among all that were chosen
    index: Array  # positions in the cost, for messages
    data: tuple[Array, ...]  # their part of the pass's vectors


class Field(NamedTuple):
    """How one result combines: for the same rows from two tiles, and for successive rows."""

    merge: Callable[[Any, Any], Any]
    join: Callable[[Sequence[Any]], Any] = np.concatenate


SUM = Field(np.add)


def total(merge: Callable[[Any, Any], Any]) -> Field:
    """A result that is one value for the whole cost."""
    return Field(merge, partial(reduce, merge))


@dataclass(frozen=True)
class Method:
    """`kernel(tile, rows, cols)` returns a value for each row field and each column field."""

    kernel: Callable[[Tile, Side, Side], tuple[Results, Results]]
    row_fields: tuple[Field, ...] = ()
    col_fields: tuple[Field, ...] = ()

    def fields(self, side: int) -> tuple[Field, ...]:
        return (self.row_fields, self.col_fields, (total(int.__add__),))[side]

    def merge(self, side: int, *parts: Results) -> Results:
        columns = zip(self.fields(side), zip(*parts, strict=True), strict=True)
        return tuple(reduce(field.merge, values) for field, values in columns)

    def join(self, side: int, parts: Sequence[Results]) -> Results:
        if len(parts) < 2:
            return parts[0] if parts else ()
        columns = zip(self.fields(side), zip(*parts, strict=True), strict=True)
        return tuple(field.join(values) for field, values in columns)


@dataclass(frozen=True)
class Pass:
    """A method, and the vectors that it needs: one entry for each chosen row or column."""

    name: str
    method: Method
    row_data: tuple[Array, ...] = ()
    col_data: tuple[Array, ...] = ()

    def transposed(self) -> "Pass":
        """The same work on the transposed cost, with rows and columns exchanged throughout."""
        kernel = partial(_on_transpose, self.method.kernel)
        method = Method(kernel, self.method.col_fields, self.method.row_fields)
        return Pass(self.name, method, self.col_data, self.row_data)


def _on_transpose(kernel: Any, tile: Tile, rows: Side, cols: Side) -> tuple[Results, Results]:
    by_col, by_row = kernel(readonly(transposed(tile)), cols, rows)
    return by_row, by_col


@dataclass(frozen=True)
class Strip:
    """One side of one tile."""

    side: Side
    origin: int  # the region's corner in the cost
    extras: tuple[Array | None, ...]  # its part of each adjustment's data

    @property
    def pick(self) -> Pick:
        first, last = (int(k) - self.origin for k in self.side.index[[0, -1]])
        unbroken = last - first + 1 == len(self.side.index)
        return slice(first, last + 1) if unbroken else self.side.index - self.origin

    def __getitem__(self, pick: Pick) -> "Strip":
        start = self.side.start + (pick.start if isinstance(pick, slice) else 0)
        side = Side(start, self.side.index[pick], tuple(d[pick] for d in self.side.data))
        extras = tuple(None if extra is None else extra[pick] for extra in self.extras)
        return replace(self, side=side, extras=extras)


def strips(
    band: Band, data: Iterable[Array], extras: Iterable[Array | None], *, whole: bool = False
) -> list[Strip]:
    """A band's share of some vectors, tile by tile or, if `whole`, as one piece."""
    side = Side(band.start, band.index, tuple(d[band.place] for d in data))
    own = tuple(None if extra is None else extra[band.index] for extra in extras)
    strip = Strip(side, band.span.start, own)
    return [strip] if whole else [strip[slice(*cut)] for cut in pairwise(band.cuts.tolist())]


@dataclass
class Tiles:
    """A region's tiles, with the cost's adjustments made, and the digest of those read."""

    reader: Reader
    adjustments: tuple[Callable[[Array, Any, Any], Array], ...] = ()
    preload: tuple[int, int] | None = None  # the region's shape, if it is to be read at once
    hashing: bool = False
    digest: int = 0

    def load(self, rows: Strip, cols: Strip) -> Tile:
        if self.preload:
            whole = self.reader(slice(0, self.preload[0]), slice(0, self.preload[1]))
            self.reader, self.preload = Block(dense(whole)), None
        tile = readonly(self.reader(rows.pick, cols.pick))
        if self.hashing:
            self.digest += digest(dense(tile), rows.side.start, cols.side.start)
        for adjust, row, col in zip(self.adjustments, rows.extras, cols.extras, strict=True):
            tile = readonly(np.ascontiguousarray(adjust(dense(tile), row, col), tile.dtype))
        return tile


def fold(method: Method, *regions: tuple[Reader, Tiles, list[Strip], list[Strip]]) -> Partial:
    """Run a method over the tiles of some regions. Only one tile is in memory at a time."""
    parts = []
    with single_threaded_blas:
        for reader, template, rows, cols in regions:
            parts.append(_fold_region(method, replace(template, reader=reader), rows, cols))
    return combine(method, parts)


def _fold_region(method: Method, tiles: Tiles, rows: list[Strip], cols: list[Strip]) -> Partial:
    by_row: list[Results] = []
    by_col: list[Results] = []
    for i, row in enumerate(rows):
        for j, col in enumerate(cols):
            across, down = method.kernel(tiles.load(row, col), row.side, col.side)
            by_row[i:] = [method.merge(ROWS, by_row[i], across) if j else across]
            by_col[j : j + 1] = [method.merge(COLS, by_col[j], down) if i else down]
    return {
        (ROWS, rows[0].side.start): method.join(ROWS, by_row),
        (COLS, cols[0].side.start): method.join(COLS, by_col),
        (DIGEST, 0): (tiles.digest,),
    }


def combine(method: Method, parts: Iterable[Partial]) -> Partial:
    """Merge the results that belong to the same band."""
    merged: Partial = {}
    for part in parts:
        for key, results in part.items():
            merged[key] = method.merge(key[0], merged[key], results) if key in merged else results
    return merged


@sizeof.register(Strip)
def _(strip: Strip) -> int:
    return int(sizeof([strip.side.index, *strip.side.data, *strip.extras]))
