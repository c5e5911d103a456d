"""Choosing the cells of a plan that a pass may leave out, and bounding what they hold."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...kernels.masks import TileMask
from ...logs import finite_or_zero, log_sums
from .bounds import Bounds, Ceiling

WORTHWHILE = 0.1  # the least share of the entries that is worth skipping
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
    """The mask of the cells to visit, and an upper bound on the plan in the skipped ones."""

    tile_mask: TileMask
    ceiling: Ceiling

    def log_lines(self, axis: int, shift: Array | float = 0.0) -> Array:
        """Bound the log of the skipped mass in each row or column, at f + `shift`."""
        rows, cols, cells = self.ceiling
        sides, edges = (rows + shift, cols), self.tile_mask[:2]
        others = log_sums(sides[1 - axis], edges[1 - axis])
        lost = np.where(
            self.tile_mask.wanted, -np.inf, cells + (others[:, None] if axis else others)
        )
        tops = finite_or_zero(lost.max(axis=1 - axis, keepdims=True))
        with np.errstate(divide="ignore"):
            totals = tops.ravel() + np.log(np.exp(lost - tops).sum(axis=1 - axis))
        return sides[axis] + np.repeat(totals, np.diff(edges[axis]))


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
    if (ceiling := bounds.ceiling(f, g, reg, (rough[0], rough[1]))) is None:
        return None
    wanted = np.zeros(ceiling.cells.shape, bool)
    for axis in (0, 1):
        if (logs := allowed[axis]) is not None:
            cells = ceiling.cells.T if axis else ceiling.cells
            others = log_sums(ceiling[1 - axis], bounds.edges[1 - axis])
            with np.errstate(invalid="ignore"):  # a line with no mass needs nothing
                headroom = np.fmin.reduceat(logs - ceiling[axis], bounds.edges[axis][:-1])
            needed = _needed(
                cells + others,
                np.nan_to_num(headroom, nan=np.inf, posinf=np.inf, neginf=-np.inf),
                allowed.share,
            )
            wanted |= needed.T if axis else needed
    tile_mask = TileMask(*bounds.edges, wanted)
    return (
        Skipped(tile_mask, ceiling)
        if tile_mask.entries < (1 - WORTHWHILE) * len(f) * len(g)
        else None
    )


def _needed(cells: Array, headroom: Array, share: float) -> Array:
    """Mark cells to visit, so that the rest of a row sums to about `share` × exp(headroom)."""
    allowance = np.minimum(headroom, cells.max(axis=1))[:, None] + (
        np.log(share) if share else -np.inf
    )
    close = ((cells <= allowance) & (cells > allowance - NEAR)).sum(axis=1, keepdims=True)
    return np.asarray(cells > allowance - np.log1p(close / 4))
