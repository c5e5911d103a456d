"""Newton's step for a barycentre on a cost whose products are quick.

As in `sinkhorn.separable`, a sweep mends the error that varies over less than the kernel's width,
and Newton's method adds the smooth answer of the rows, which it finds on nodes. Here the plans'
steps are tied together: their weighted mean is 0. Arrays have a row for each histogram.
"""

from collections.abc import Callable

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from ...logs import capped_exp
from ..sinkhorn.levels import Levels
from ..sinkhorn.newton import TINY, conjugate_gradients
from ..sinkhorn.separable import Plan
from .stages import Point

FORCING, CG_STEPS = 0.05, 100  # the share of the residual that may be left; the most steps


def each(move: Callable[[int, Array], Array], axis: int, rows: Array) -> Array:
    """Pool or spread the values of every histogram."""
    return np.array([move(axis, row) for row in rows])


class NodeNewton:
    """Newton's steps at one reg."""

    def __init__(self, cost: Cost, reg: float, shares: Array) -> None:
        self._cost, self._levels, self._shares = cost, Levels(cost, reg), shares

    def answer(self, point: Point, reach: float) -> Array:
        """What the rows' answer adds to a sweep's step, within about `reach` nats."""
        pooled, shares = self._levels.pooled, self._shares
        cols = capped_exp(point.g + point.log_sums)
        cols = (each(pooled.pool, 1, cols) if pooled else cols) + TINY
        plans, residual = self._plans(point, cols), shares @ cols - cols
        mass = np.exp(plans.log_marginals[1])
        leak = 1e-11 * mass + np.abs(residual) / reach + TINY**2  # which bounds the step
        stiff = np.maximum(mass - plans.returning(1.0), 1e-9 * mass)
        diagonal = shares @ (stiff + leak)
        by_levels = self._levels.preconditioner(shares @ stiff, shares @ leak, diagonal)

        # Where reg is below a cell, each plan holds some columns less firmly than the others do.
        ease = np.maximum(1 / (stiff + leak) - 1 / diagonal, 0) + TINY
        mean_ease = shares @ ease

        def tied(y: Array) -> Array:
            return np.asarray(y - shares @ y)

        def times(y: Array) -> Array:
            y = y.reshape(mass.shape)
            image = mass * (y - plans.mean(plans.mean(y, 0), 1)) + leak * y
            return np.ravel(shares[:, None] * tied(image))

        def precondition(left: Array) -> Array:
            rows = left.reshape(mass.shape) / shares[:, None]
            own = ease * (rows - shares @ (ease * rows) / mean_ease)
            return np.ravel(tied(own + np.array([by_levels(row) for row in rows])))

        step, left = np.zeros(mass.size), np.ravel(shares[:, None] * residual)
        goal = FORCING * np.abs(residual).sum() * shares.min()
        conjugate_gradients(times, precondition, step, left, goal, CG_STEPS)
        step = tied(plans.mean(plans.mean(step.reshape(mass.shape), 0), 1))
        return each(pooled.spread, 1, step) if pooled else step

    def _plans(self, point: Point, cols: Array) -> Plan:
        """The plans, or ones between nodes that have their density and the column sums `cols`."""
        pooled, reg = self._levels.pooled, point.reg
        if not pooled:
            marginals = point.log_rows, point.g + point.log_sums
            return Plan(self._cost, reg, (point.f, point.g), marginals)
        rows = np.log(each(pooled.pool, 0, np.exp(point.log_rows)) + TINY)
        g = np.log(cols) - pooled.to_nodes(0).log_products(point.f, reg, 1)
        f = rows - pooled.cost.log_products(g, reg, 0)
        return Plan(pooled.cost, reg, (f, g), (rows, g + pooled.cost.log_products(f, reg, 1)))
