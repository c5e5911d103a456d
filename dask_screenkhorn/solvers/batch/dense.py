"""Sweeps for many histograms as matrix products, on a small kernel that does not underflow."""

import math
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.passes.marginals import Marginals
from ..anderson import AscentGuard
from ..sinkhorn.sweeps import SMALL

WIDEST = 600.0  # in units of reg: the range of costs within which float64 holds every product
# A problem that needs more sweeps goes on by sketches. Anderson's method mixes the last few.
MOST_SWEEPS, MEMORY = 500, 5


def small_costs(cost: Cost) -> Array | None:
    """All the entries, if the driver may hold them."""
    if math.prod(cost.shape) > min(SMALL, cost.room.entries):
        return None
    return cost.entries(*(np.ones(size, bool) for size in cost.shape))


class Dense(NamedTuple):
    """A small Gibbs kernel, as exp(-C/reg) = diag(exp(-shifts)) K with no entry of K above 1.

    The potentials that it takes have a row for each histogram.
    """

    costs: Array
    reg: float
    K: Array
    shifts: Array

    @classmethod
    def of(cls, costs: Array | None, reg: float) -> "Dense | None":
        """Make the kernel, or return None if the cost is large, has `inf`, or would underflow."""
        if costs is None or not np.isfinite(costs).all():
            return None
        logs = (least := costs.min(axis=1).astype(np.float64))[:, None] - costs
        if not logs.min() > -WIDEST * reg:
            return None
        logs /= reg
        return cls(costs, reg, np.exp(logs, out=logs), least / reg)

    def sweep(self, log_a: Array, g: Array) -> tuple[Array, Array]:
        """The f that makes the rows exact, and the logs of the columns' sums without g."""
        f = log_a - log_product(g, self.K.T)
        return f + self.shifts, log_product(f, self.K)

    def log_products(self, logs: Array, axis: int) -> Array:
        """For each point of side `axis`, the log of its products with the rows of exp(logs)."""
        if axis:
            return log_product(logs - self.shifts, self.K)
        return log_product(logs, self.K.T) - self.shifts

    def solve(self, log_a: Array, log_b: Array, tol: float) -> tuple[Array, list[Marginals]]:
        """Sweep until all problems reach `tol`, and return each one's error and marginals."""
        masses = np.exp(log_a).sum(axis=1, keepdims=True)
        a, b, g = np.exp(log_a) / masses, np.exp(log_b) / masses, log_b
        mixer, root = AscentGuard(g, MEMORY), np.sqrt(b)
        for left in range(MOST_SWEEPS, -1, -1):
            f, log_sums = self.sweep(log_a, g)
            change = log_b - log_sums - g
            errors = _dots(b, np.abs(np.expm1(np.minimum(-change, 300))))
            if not left or (done := errors <= tol).all():
                break
            mixed = mixer.next(g + change, root * change, _dots(a, f - self.shifts) + _dots(b, g))
            g = np.where(done[:, None], g, mixed if left > 1 else mixer.safe)
        log_cols, v = g + log_sums, np.exp(g - g.max(axis=1, keepdims=True))
        costs = _dots(a, (v @ (self.K * self.costs).T) / (v @ self.K.T))
        return errors, marginals_of(f, g, log_a, log_cols, costs, self.reg)


def marginals_of(
    f: Array, g: Array, log_rows: Array, log_cols: Array, costs: Array, reg: float
) -> list[Marginals]:
    """Each plan's `Marginals`, from its mean cost."""
    log_masses = log_totals(log_rows)
    gains = _dots(np.exp(log_rows - log_masses), f) + _dots(np.exp(log_cols - log_masses), g)
    logs = gains - costs / reg - log_masses[:, 0]
    parts = zip(
        f, g, log_rows, log_cols, costs.tolist(), logs.tolist(), [False] * len(f), strict=True
    )
    return [Marginals(*own) for own in parts]


def log_product(logs: Array, K: Array) -> Array:
    tops = logs.max(axis=1, keepdims=True)
    return np.asarray(np.log(np.exp(logs - tops) @ K) + tops)


def log_totals(logs: Array) -> Array:
    """The log of each row's total, as a column."""
    return log_product(logs, np.ones((logs.shape[1], 1)))


def _dots(x: Array, y: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", x, y))
