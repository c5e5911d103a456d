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
    """A grid, by the boundaries of its rows and its columns, and a mark on each wanted cell."""

    rows: Array
    cols: Array
    wanted: Array

    @classmethod
    def full(cls, rows: Array, cols: Array) -> "TileMask":
        return cls(rows, cols, np.ones((len(rows) - 1, len(cols) - 1), bool))

    @property
    def entries(self) -> int:
        return int(np.diff(self.rows) @ np.einsum("ij,j->i", self.wanted, np.diff(self.cols)))

    def transposed(self) -> "TileMask":
        return TileMask(self.cols, self.rows, self.wanted.T)

    def within(self, rows: slice, cols: slice) -> "TileMask":
        """The part in a box, counted from that box's corner."""
        (down, row_edges), (across, col_edges) = _clip(self.rows, rows), _clip(self.cols, cols)
        return TileMask(row_edges, col_edges, self.wanted[down, across])

    def columns(self) -> Array:
        """Those that any row wants."""
        return np.flatnonzero(np.repeat(self.wanted.any(axis=0), np.diff(self.cols)))

    def parts(self, height: int) -> Iterator[tuple[slice, Array]]:
        """Runs of about this many rows or more, each with the columns that any of them wants."""
        step = -(-height // int(np.diff(self.rows).max()))
        firsts, widths = np.arange(0, len(self.wanted), step), np.diff(self.cols)
        wanted, edges = np.logical_or.reduceat(self.wanted, firsts), self.rows[firsts].tolist()
        edges.append(int(self.rows[-1]))
        for k in np.flatnonzero(wanted.any(axis=1)):
            yield slice(edges[k], edges[k + 1]), np.flatnonzero(np.repeat(wanted[k], widths))

    def narrowed(self) -> "TileMask":
        """The same tile mask, on those columns alone."""
        used = self.wanted.any(axis=0)
        return TileMask(
            self.rows, np.append(0, np.diff(self.cols)[used].cumsum()), self.wanted[:, used]
        )

    def runs(self, joined: bool) -> Runs:
        """If `joined`, a run may cross from one cell into the next."""
        edges = self.cols
        if joined or np.diff(edges).max() > BLOCK:
            edges = np.union1d(edges, np.arange(0, edges[-1], BLOCK))
        begins = ends = self.wanted[:, np.searchsorted(self.cols, edges[:-1], "right") - 1]
        if joined:
            continues = begins[:, 1:] & begins[:, :-1] & (edges[1:-1] % BLOCK > 0)
            ends = begins.copy()
            begins[:, 1:] &= ~continues
            ends[:, :-1] &= ~continues
        row, column = np.nonzero(begins)
        first = np.searchsorted(row, np.arange(len(self.rows)))
        return Runs(np.array(self.rows), first, edges[column], edges[np.nonzero(ends)[1] + 1])


def all_runs(n: int, m: int) -> Runs:
    starts = np.arange(0, m, BLOCK)
    return Runs(np.array([0, n]), np.array([0, len(starts)]), starts, np.minimum(starts + BLOCK, m))


def _clip(edges: Array, span: slice) -> tuple[slice, Array]:
    first, last = edges.searchsorted(span.start, "right") - 1, edges.searchsorted(span.stop)
    own = edges[first : last + 1] - span.start
    own[0], own[-1] = 0, span.stop - span.start
    return slice(first, last), own
