"""Choosing the cells of a plan that a pass may leave out, and bounding what they hold."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...kernels.masks import TileMask
from ...logs import finite_or_zero, log_sums
from .bounds import Bounds, Ceiling

WORTHWHILE = 0.1  # the least share of the entries that is worth skipping
# Cells are split again if the last split left at most this share of their entries, or if there are
# so many points for each that bounding them takes no time.
FINER, FEW = 0.8, 8
COARSE_SHARE = 0.1  # of an allowance, which each grid but the finest may use
NEAR = 16.0  # nats: cells further than this below an allowance take no part of it


class Negligible(NamedTuple):
    """The mass that a pass may leave out by skipping cells.

    Row i may lose `share × exp(log_rows[i])`, and a column likewise. None sets no limit on a side.
    """

    log_rows: Array | None
    log_cols: Array | None
    share: float

    def transposed(self) -> "Negligible":
        return Negligible(self.log_cols, self.log_rows, self.share)


class Skipped(NamedTuple):
    """The mask of the cells to visit, and the cells left out of each grid, with their bounds."""

    tile_mask: TileMask
    grids: list[tuple[TileMask, Ceiling]]

    def log_lines(self, axis: int, shift: Array | float = 0.0) -> Array:
        """Bound the log of the skipped mass in each row or column, at f + `shift`."""
        return reduce(np.logaddexp, (_lost(*grid, axis, shift) for grid in self.grids))


def _lost(cells: TileMask, ceiling: Ceiling, axis: int, shift: Array | float) -> Array:
    ceiling = ceiling._replace(rows=ceiling.rows + shift)
    lines, lost = cells[2 + axis], _line_sums(cells, ceiling, axis)
    tops = finite_or_zero(_largest(lost, cells, axis))
    with np.errstate(divide="ignore"):
        totals = tops + np.log(np.bincount(lines, np.exp(lost - tops[lines]), len(tops)))
    return np.asarray(ceiling[axis] + np.repeat(totals, np.diff(cells[axis])))


def _line_sums(cells: TileMask, ceiling: Ceiling, axis: int) -> Array:
    """Bound the log of what each cell adds to one of its lines, less that line's own term."""
    return np.asarray(ceiling.cells + log_sums(ceiling[1 - axis], cells[1 - axis])[cells[3 - axis]])


def _largest(values: Array, cells: TileMask, axis: int) -> Array:
    """The largest of the cells' values in each row or column of the grid."""
    np.maximum.at(tops := np.full(len(cells[axis]) - 1, -np.inf), cells[2 + axis], values)
    return tops


def sifted(
    bounds: Bounds, f: Array, g: Array, reg: float, rough: tuple[Array, Array],
    needed: Callable[[TileMask, Ceiling, bool], Array],
) -> Skipped | None:  # fmt: skip
    """Keep the cells that are `needed`, on ever finer grids. None if too few are left out.

    The last argument of `needed` says whether the grid is the finest.
    """
    cells, grids = TileMask.full(*bounds.edges), list[tuple[TileMask, Ceiling]]()
    while ceiling := bounds.ceiling(f, g, reg, rough, cells):
        kept = cells.picked(wanted := needed(cells, ceiling, False))
        few = FEW * len(kept.down) <= len(f) + len(g)
        gains = few or not grids or kept.entries <= FINER * cells.entries
        if not (finer := gains and bounds.finer(kept)):
            kept = cells.picked(wanted := needed(cells, ceiling, True))
        grids.append((cells.picked(~wanted), ceiling._replace(cells=ceiling.cells[~wanted])))
        if not finer:
            return (
                Skipped(kept, grids) if kept.entries < (1 - WORTHWHILE) * len(f) * len(g) else None
            )
        cells = finer
    return None


def skippable(
    bounds: Bounds | None, f: Array, g: Array, reg: float, allowed: Negligible | None
) -> Skipped | None:
    """Choose the cells of exp(f + g - C/reg) to skip, or return None if they are too few."""
    if not (bounds and allowed):
        return None
    if min(map(len, bounds.edges)) < 3 and max(map(len, bounds.edges)) < 4:
        return None
    rough = [
        np.zeros(len(own)) if logs is None else finite_or_zero(logs)
        for own, logs in zip((f, g), allowed[:2], strict=True)
    ]
    return sifted(bounds, f, g, reg, (rough[0], rough[1]), partial(_needed, allowed))


def _needed(allowed: Negligible, cells: TileMask, ceiling: Ceiling, finest: bool) -> Array:
    """Mark cells to visit, so that the rest of each line sums to about what is allowed."""
    wanted, share = np.zeros(len(cells.down), bool), allowed.share * (1 if finest else COARSE_SHARE)
    for axis in (0, 1):
        if (logs := allowed[axis]) is None:
            continue
        with np.errstate(invalid="ignore"):  # a line with no mass needs nothing
            headroom = np.fmin.reduceat(logs - ceiling[axis], cells[axis][:-1])
        lines, sums = cells[2 + axis], _line_sums(cells, ceiling, axis)
        allowance = np.fmin(headroom, _largest(sums, cells, axis))
        allowance += np.log(share) if share else -np.inf
        own = allowance[lines]
        close = np.bincount(lines[(sums <= own) & (sums > own - NEAR)], None, len(allowance))
        wanted |= sums > (allowance - np.log1p(close / 4))[lines]
    return wanted
