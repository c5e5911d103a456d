"""The screened dual Ψκ and its gradient, from the I×J tiles alone.

Its variables are x = (u_I - log ε/κ, v_J - log εκ), so that x ≥ 0. Everything is held as a
logarithm until it has been divided by its target.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...arrays import Array
from ...costs.passes.marginals import Request, faint, sum_plan
from ...costs.passes.products import plan_tile
from ...costs.tiled import TiledCost
from ...kernels.products import both_products
from ...logs import capped_exp, log_sum
from ...problem import Problem
from ...runtime.engine import RunsPasses
from ...runtime.passes import COLS, ROWS, Pass, Results, Side, summed
from .screening import Screen

# Tiles hold K_ij / √(r_i c_j) ≤ 1, so an evaluation needs no exponential. If the variables can
# range over more nats than this, an entry that underflowed could come to matter, and tiles hold
# the cost instead.
LINEAR_RANGE = {4: 40.0, 8: 300.0}
SINGLE_TOL = 1e-5  # below it, float32 tiles are summed in float64


@dataclass(frozen=True)
class DualPoint:
    """Ψκ at x, up to a constant and in units of the larger target mass."""

    x: Array
    value: float
    gradient: Array
    best_alone: Array  # each variable's optimum with the others held: a projected Sinkhorn step
    error: float  # L1 norm of the projected gradient, each side relative to its target mass


class ScreenedDual:
    """Gathers K_IJ, in one pass over the cost, and then evaluates Ψκ without the cost."""

    def __init__(
        self,
        cost: TiledCost,
        problem: Problem,
        screen: Screen,
        log_r: Array,
        log_c: Array,
        tol: float,
    ) -> None:
        (rows, cols), (log_a, log_b) = screen.kept, problem.log_weights
        self.split, self._reg, self._screen = int(rows.sum()), problem.reg, screen
        self._at_floor = np.r_[log_r[rows], log_c[cols]] + 2 * screen.log_epsilon  # sums at x = 0
        log_weights = np.r_[log_a[rows], log_b[cols]]
        self._log_targets = np.r_[log_a[rows] + screen.log_kappa, log_b[cols] - screen.log_kappa]
        self._shares = np.exp(log_weights - log_sum(log_a))
        self._log_unit = log_sum(log_a) + abs(screen.log_kappa)
        self.targets = np.exp(self._log_targets - self._log_unit)
        self.upper = np.maximum(self._log_targets - self._at_floor, 0)
        self._exact = (
            np.ones(self.split, bool),
            faint(np.r_[self._log_targets[self.split :], self._log_unit])[:-1],
        )

        span = sum(side.max() for side in self._sides(self.upper)) / 2 + abs(screen.log_kappa)
        span += np.ptp(log_weights) / 2
        self._linear = span < LINEAR_RANGE[cost.dtype.itemsize]
        self.dtype = cost.dtype if tol >= SINGLE_TOL else np.dtype(np.float64)
        self._tiles = cost.gathered(
            {"wanted": rows, "f": -log_r / 2},
            {"wanted": cols, "g": -log_c / 2},
            partial(plan_tile, self._reg) if self._linear else None,
        )

        # What each kept point exchanges with the screened ones, per unit of its own scaling.
        inside = self._inside(np.zeros_like(self.upper), exact=None)
        with np.errstate(divide="ignore"):
            self._outside = self._at_floor + np.log(
                -np.expm1(np.minimum(inside - self._at_floor, 0))
            )

    def at(self, x: Array) -> DualPoint:
        """Evaluate Ψκ and its gradient at x, in one pass over the I×J tiles."""
        outside = x + self._outside
        log_sums = np.logaddexp(self._inside(x, self._exact), outside)
        sums = capped_exp(log_sums - self._log_unit)
        mass = sums[: self.split].sum() + np.exp(outside[self.split :] - self._log_unit).sum()
        excess = np.maximum(log_sums - self._log_targets, -1e6)
        best = np.clip(x - excess, 0, self.upper)
        moved = capped_exp(excess + np.maximum(best - x, 0)) * np.expm1(-abs(best - x))
        return DualPoint(
            x, mass - self.targets @ x, sums - self.targets, best, -float(self._shares @ moved)
        )

    def potentials(self, x: Array) -> tuple[Array, Array]:
        """u and v over all points, with the screened ones at their bounds."""
        u, v = (
            np.full(len(m), low)
            for m, low in zip(self._screen.kept, self._screen.floors, strict=True)
        )
        u[self._screen.kept[0]] += x[: self.split]
        v[self._screen.kept[1]] += x[self.split :]
        return u, v

    def variables(self, u: Array, v: Array) -> Array:
        """A starting point from any potentials. Screened points share the least on each side."""
        rows, cols = self._screen.kept
        return np.clip(np.r_[u[rows] - u.min(), v[cols] - v.min()], 0, self.upper)

    def _inside(self, x: Array, exact: tuple[Array, Array] | None) -> Array:
        """Logs of the row and column sums of B over I×J."""
        if not self._linear:
            u, v = (
                side + low for side, low in zip(self._sides(x), self._screen.floors, strict=True)
            )
            double = self.dtype == np.float64
            sums = sum_plan(
                self._tiles, Request(u, v, self._reg, "dual", exact=exact, double=double)
            )
            return np.r_[sums.log_rows, sums.log_cols]
        logs = x + self._at_floor / 2
        tops = [side.max() for side in self._sides(logs)]
        p, q = (np.exp(s - top) for s, top in zip(self._sides(logs), tops, strict=True))
        rows, cols = _products(self._tiles, p.astype(self.dtype), q.astype(self.dtype))
        with np.errstate(divide="ignore"):
            return logs + np.r_[np.log(rows) + tops[1], np.log(cols) + tops[0]]

    def _sides(self, vector: Array) -> tuple[Array, Array]:
        return vector[: self.split], vector[self.split :]


def _products(tiles: RunsPasses, x: Array, y: Array) -> tuple[Array, Array]:
    """K y and Kᵀx, for tiles that hold a Gibbs kernel K."""
    fields = {"rows": summed(ROWS), "cols": summed(COLS)}
    found = tiles.run(Pass("dual", _tile_products, fields, {"x": x}, {"y": y}))
    return found["rows"], found["cols"]


def _tile_products(tile: Any, rows: Side, cols: Side) -> Results:
    if not isinstance(tile, np.ndarray):  # the kernel on a list of pairs
        return {"rows": tile @ cols["y"], "cols": tile.T @ rows["x"]}
    by_row, by_col = both_products(tile, rows["x"].copy(), cols["y"].copy())
    return {"rows": by_row, "cols": by_col}
