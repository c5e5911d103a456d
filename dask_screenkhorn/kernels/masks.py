"""Which cells of a matrix are to be visited."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .tiles import BLOCK


class Runs(NamedTuple):
    """A mask as compiled loops read it: for each row of cells, runs of at most BLOCK columns."""

    rows: Array  # boundaries of the rows of cells
    first: Array  # boundaries of their runs, as positions in `starts` and `stops`
    starts: Array
    stops: Array


class TileMask(NamedTuple):
    """A grid, by the boundaries of its rows and its columns, and a list of its wanted cells.

    Cell k is in row `down[k]` and column `across[k]` of the grid. They are sorted by row, and then
    by column. No operation takes time for the cells that are left out.
    """

    rows: Array
    cols: Array
    down: Array
    across: Array

    @classmethod
    def full(cls, rows: Array, cols: Array) -> "TileMask":
        return cls(rows, cols, *np.indices((len(rows) - 1, len(cols) - 1), np.int32).reshape(2, -1))

    @property
    def entries(self) -> int:
        return int(np.diff(self.rows)[self.down] @ np.diff(self.cols)[self.across])

    @property
    def is_full(self) -> bool:
        return len(self.down) == (len(self.rows) - 1) * (len(self.cols) - 1)

    def picked(self, which: Array) -> "TileMask":
        return self._replace(down=self.down[which], across=self.across[which])

    def transposed(self) -> "TileMask":
        order = np.argsort(self.across, kind="stable")
        return TileMask(self.cols, self.rows, self.across[order], self.down[order])

    def within(self, rows: slice, cols: slice) -> "TileMask":
        """The part in a box, counted from that box's corner."""
        (tall, row_edges), (wide, col_edges) = _clip(self.rows, rows), _clip(self.cols, cols)
        own = slice(*self.down.searchsorted(np.array([tall.start, tall.stop], self.down.dtype)))
        down, across = self.down[own] - tall.start, self.across[own] - wide.start
        inside = (across >= 0) & (across < wide.stop - wide.start)
        return TileMask(row_edges, col_edges, down[inside], across[inside])

    def split(self, rows: Array, cols: Array) -> "TileMask":
        """The same entries on a finer grid, which has all of this one's boundaries."""
        tall, wide = rows.searchsorted(self.rows), cols.searchsorted(self.cols)
        across = _ranges(wide[self.across], counts := np.diff(wide)[self.across])
        ends = np.append(0, counts.cumsum())[self._firsts()]
        firsts, counts = (np.repeat(own, np.diff(tall)) for own in (ends[:-1], np.diff(ends)))
        down = np.repeat(np.arange(len(rows) - 1, dtype=np.int32), counts)
        return TileMask(rows, cols, down, across.astype(np.int32)[_ranges(firsts, counts)])

    def columns(self) -> Array:
        """Those that any row wants."""
        return self._columns(np.unique(self.across))

    def parts(self, height: int) -> Iterator[tuple[slice, Array]]:
        """Runs of about this many rows or more, each with the columns that any of them wants."""
        step = -(-height // int(np.diff(self.rows).max()))
        marks = np.append(np.arange(0, len(self.rows) - 1, step), len(self.rows) - 1)
        edges, firsts = self.rows[marks].tolist(), self._firsts()[marks]
        for k in np.flatnonzero(np.diff(firsts)):
            used = np.unique(self.across[firsts[k] : firsts[k + 1]])
            yield slice(edges[k], edges[k + 1]), self._columns(used)

    def narrowed(self) -> "TileMask":
        """The same tile mask, on its `columns` alone."""
        used, across = np.unique(self.across, return_inverse=True)
        cols = np.append(0, (self.cols[used + 1] - self.cols[used]).cumsum())
        return TileMask(self.rows, cols, self.down, across)

    def runs(self, joined: bool) -> Runs:
        """If `joined`, a run may cross from one cell into the next."""
        down, starts, stops = self.down, self.cols[self.across], self.cols[self.across + 1]
        if joined and len(down):
            breaks = np.flatnonzero((down[1:] != down[:-1]) | (starts[1:] != stops[:-1]))
            firsts, lasts = np.append(0, breaks + 1), np.append(breaks, -1)
            down, starts, stops = down[firsts], starts[firsts], stops[lasts]
        pieces = -((starts - stops) // BLOCK)
        starts = np.repeat(starts, pieces) + BLOCK * _ranges(np.zeros(len(down), int), pieces)
        first = np.repeat(down, pieces).searchsorted(np.arange(len(self.rows)))
        stops = np.minimum(starts + BLOCK, np.repeat(stops, pieces))
        return Runs(np.array(self.rows), first, starts, stops)

    def _firsts(self) -> Array:
        """Where each row's cells begin in the list, and where the last one's end."""
        return self.down.searchsorted(np.arange(len(self.rows), dtype=self.down.dtype))

    def _columns(self, cells: Array) -> Array:
        return _ranges(self.cols[cells], self.cols[cells + 1] - self.cols[cells])


def _ranges(starts: Array, counts: Array) -> Array:
    """So many consecutive numbers from each start, one run after another."""
    out = np.repeat(starts - (counts.cumsum() - counts), counts)
    out += np.arange(len(out))
    return out


def all_runs(n: int, m: int) -> Runs:
    starts = np.arange(0, m, BLOCK)
    return Runs(np.array([0, n]), np.array([0, len(starts)]), starts, np.minimum(starts + BLOCK, m))


def _clip(edges: Array, span: slice) -> tuple[slice, Array]:
    first, last = edges.searchsorted((span.start + 1, span.stop)).tolist()
    first -= 1
    own = edges[first : last + 1] - span.start
    own[0], own[-1] = 0, span.stop - span.start
    return slice(first, last), own
