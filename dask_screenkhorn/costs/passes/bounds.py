"""Upper bounds on the plan in each cell of a grid, which tell a pass what it may skip."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...kernels.masks import TileMask
from ...runtime.source import Source

# A side has about CELLS cells, of LEAST_CELL to LARGEST_CELL points each, but at most MOST_CELLS.
CELLS, LEAST_CELL, LARGEST_CELL, MOST_CELLS = 16, 128, 1024, 1024


class Ceiling(NamedTuple):
    """An upper bound on log P that needs one number for each row, column and cell.

    For (i, j) in cell k of a tile mask, f_i + g_j - C_ij/reg ≤ rows_i + cols_j + cells[k].
    """

    rows: Array
    cols: Array
    cells: Array

    def tops(self, cells: TileMask) -> Array:
        """The most that log P can be in each cell."""
        down, across = (np.maximum.reduceat(self[axis], cells[axis][:-1]) for axis in (0, 1))
        return np.asarray(self.cells + down[cells.down] + across[cells.across])


class Bounds(ABC):
    """What is known of a cost on a grid of cells, from which the plan can be bounded."""

    edges: tuple[Array, Array]  # where the cells start and end, along the rows and the columns

    @abstractmethod
    def ceiling(
        self, f: Array, g: Array, reg: float, rough: tuple[Array, Array], cells: TileMask
    ) -> Ceiling | None:
        """Bound the plan in these cells, or return None if nothing is known yet.

        `rough` is the part of f and g that does not vary smoothly in space, such as the log
        weights.
        """

    def finer(self, cells: TileMask) -> TileMask | None:
        """Split these cells into smaller ones, if those can be bounded too."""
        return None

    def for_series(self, reg: float, share: float) -> "Series | None":
        """The cells in which series would sum the plan quickest to this accuracy, if they pay."""
        return None


class Series(NamedTuple):
    """A grid whose cells are best summed by series."""

    edges: tuple[Array, Array]
    bounds: Bounds  # on grids no finer than this one
    dimensions: int
    gain: float  # about how many times quicker than a sweep they are


class Peaks(Bounds):
    """Bounds for a matrix, from the largest log P that the last pass saw in each cell.

    When the potentials change, log P changes by a term for the row and one for the column. So the
    old maxima still bound the new plan.
    """

    def __init__(self, edges: tuple[Array, Array]) -> None:
        self.edges = edges
        self._known: tuple[Array, Array, float, Array] | None = None
        self.cell_of = [np.repeat(np.arange(len(own) - 1), np.diff(own)) for own in self.edges]

    @classmethod
    def of(cls, source: Source, chosen: tuple[Array, Array]) -> "Peaks":
        return Peaks((_cell_edges(source, 0, chosen[0]), _cell_edges(source, 1, chosen[1])))

    def record(
        self, f: Array, g: Array, reg: float, peaks: Array, visited: TileMask | None
    ) -> None:
        """Keep a pass's maxima. A cell that it skipped keeps its bound, for the new potentials."""
        every = TileMask.full(*self.edges)
        if visited and (old := self.ceiling(f, g, reg, (f, g), every)):
            peaks, seen = old.tops(every).reshape(peaks.shape), peaks
            peaks[visited[2:]] = seen[visited[2:]]
        self._known = f, g, reg, peaks

    def ceiling(
        self, f: Array, g: Array, reg: float, rough: tuple[Array, Array], cells: TileMask
    ) -> Ceiling | None:
        if self._known is None:
            return None
        old_f, old_g, old_reg, peaks = self._known
        ratio = old_reg / reg
        # Rounding in the exponents grows with their size.
        rows, cols = (
            new - ratio * old + 1e-15 * np.abs(ratio * old) for new, old in ((f, old_f), (g, old_g))
        )
        return Ceiling(rows, cols, ratio * peaks[cells[2:]])


def _cell_edges(source: Source, axis: int, chosen: Array) -> Array:
    """Align the cells with the source's blocks, so that skipping a cell saves reading it."""
    size = source.shape[axis]
    side = max(min(1 << (size // CELLS).bit_length(), LARGEST_CELL), LEAST_CELL, size // MOST_CELLS)
    if source.edges is None:
        edges = np.append(np.arange(0, size, side), size)
    else:
        own = source.edges[axis]
        edges = np.append(own[: -1 : max(side // int(np.diff(own).max()), 1)], size)
    return np.unique(chosen.searchsorted(edges))
