"""The term that debiases a barycentre b (Janati, Cuturi and Gramfort 2020).

It is minus half the cost of b's plan to itself. At the optimum, the weighted mean of the other
plans' column potentials is the mean of that plan's two potentials, where otherwise it would be 0.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from ...io.labels import are_named
from ...logs import log_sum
from .kernel import CostKernel

FARTHEST = 1.0  # nats that momentum may add to a step
OWN_SWEEPS = 40  # at most, for a start. Each halves the error on a positive definite kernel.
SETBACK = 2.0  # an error this many times the least so far ends the momentum


def check_same_points(M: Cost) -> None:
    """Refuse a cost whose columns are known not to be its rows."""
    needed = "debias=True needs a cost from the histograms' points to the same points"
    if M.shape[0] != M.shape[1]:
        raise ValueError(f"{needed}, which is square, but M has shape {M.shape}")
    rows, cols = M.labels
    if rows and cols and are_named(rows) and are_named(cols) and not rows.index.equals(cols.index):
        raise ValueError(f"{needed} in the same order, but M's rows and columns have other labels")
    X, Y = (getattr(M, name, None) for name in "XY")
    if isinstance(X, np.ndarray) and isinstance(Y, np.ndarray) and not np.array_equal(X, Y):
        raise ValueError(f"{needed} in the same order, but X and Y differ. Use PointCloud(X, X)")


def own_potential(kernel: CostKernel, log_a: Array, tol: float) -> Array:
    """The potential of a histogram's plan to itself, if the cost is symmetric.

    A histogram is its own debiased barycentre, so this start has detail that steps would be slow
    to find.
    """
    g = log_a / 2
    for _ in range(OWN_SWEEPS):
        if not np.isfinite(short := log_a - g - kernel.log_products(g[None], 0)[0]).all():
            break
        g = g + short / 2
        if np.exp(log_a) @ np.abs(short) <= tol:
            break
    return g


class OwnPlan(NamedTuple):
    """The barycentre's plan to itself, with potentials mean + skew and mean - skew.

    The skew is 0 on a symmetric cost. The sums leave out their own side's potential.
    """

    mean: Array
    skew: Array
    row_sums: Array
    col_sums: Array

    @property
    def log_marginals(self) -> tuple[Array, Array]:
        """Those of the plan scaled to a mass of 1."""
        rows, cols = self.mean + self.skew + self.row_sums, self.mean - self.skew + self.col_sums
        return rows - log_sum(rows), cols - log_sum(cols)

    @property
    def next_skew(self) -> Array:
        """Half of the way to the skew that would make the two marginals equal."""
        rows, cols = self.log_marginals
        return np.asarray(self.skew + (cols - rows) / 4)

    def shortfall(self, logs: Array) -> Array:
        """The nats by which the marginals fall short of the barycentre with these logs."""
        rows, cols = self.log_marginals
        return np.asarray(logs - (rows + cols) / 2)

    def error(self, logs: Array) -> float:
        """The L1 error of a marginal, or if it is greater, the mean shortfall.

        A point with next to no mass meets every marginal, even if it should have more. Its sums are
        still those of its neighbours, so the mean is weighted by them, and does not overlook it.
        """
        b, short = np.exp(logs), np.maximum(self.shortfall(logs), 0)
        near = self.row_sums + self.col_sums + short
        wanted = np.exp(near - log_sum(near)) @ -np.expm1(-short)
        return float(max(wanted, *(np.abs(np.exp(own) - b).sum() for own in self.log_marginals)))


class Momentum:
    """Nesterov's acceleration, which starts afresh when the error rises.

    Debiasing is a deconvolution, whose finest detail plain steps recover very slowly. Anderson's
    method is unstable on it, since much of the mass must tend to 0.
    """

    def __init__(self) -> None:
        self._last: Array | None = None
        self._count, self._least = 0, np.inf

    def next(self, image: Array, error: float) -> Array:
        """The next point, given where the plain step leads from one with this error."""
        if error > SETBACK * self._least:
            self._count, self._least = 0, error
        last, self._last = image if self._last is None else self._last, image
        push = self._count / (self._count + 3) * (image - last)
        self._count, self._least = self._count + 1, min(self._least, error)
        return np.asarray(image + np.clip(push, -FARTHEST, FARTHEST, out=push))
