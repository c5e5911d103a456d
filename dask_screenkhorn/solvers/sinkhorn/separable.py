"""Newton's method on a cost whose products are quick, so that no sketch is needed.

The rows are exact at each iterate. Sinkhorn's step on the columns then mends all of the error that
varies over less than the kernel's width, and Newton's method adds the answer of the rows, which is
smooth. So conjugate gradients can find it on nodes that are as far apart as the kernel is wide.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost, Pooled
from ...logs import capped_exp
from .dual import Iterate
from .levels import Levels
from .newton import TINY, conjugate_gradients

# Newton's equations are solved to this share of their residual, in at most so many steps. The
# second pair is for those between the points, where the nodes' are the preconditioner.
FORCING, CG_STEPS = 0.03, 300
CHECKED_FORCING, CHECKED_STEPS = 0.05, 10
IDLE = 1e-9  # nats below its target from which a row counts as held by its bound


class Plan(NamedTuple):
    """The plan exp(f + g - C/reg) as an operator, with its marginals."""

    cost: Cost
    reg: float
    potentials: tuple[Array, Array]
    log_marginals: tuple[Array, Array]

    def mean(self, values: Array, axis: int) -> Array:
        """The mean of the other side's values under each row (axis 0) or column of the plan."""
        floor = values.min()
        logs = self.potentials[1 - axis] + np.log(values - floor + 1e-300)
        logs = self.cost.log_products(logs, self.reg, axis)
        logs += self.potentials[axis]
        logs -= self.log_marginals[axis]
        return np.asarray(np.exp(logs, out=logs) + floor)

    def returning(self, weights: Array | float) -> Array:
        """Σ_i weights_i P_ij² / (P1)_i for each column."""
        (f, g), rows = self.potentials, self.log_marginals[0]
        logs = self.cost.log_products(2 * f - rows + np.log(weights + TINY), self.reg / 2, 1)
        return np.exp(2 * g + logs)


class Equations:
    """Newton's equations for the columns' step, with the rows fitted, on points or on nodes.

    `moving` and `free` are the share of each row and each column that no bound holds.
    """

    def __init__(self, point: Iterate, pooled: Pooled | None, reach: float) -> None:
        problem, (first, second) = point.problem, point.problem.softness
        pool = pooled.pool if pooled else lambda _, values: values
        rows, cols = (capped_exp(own - point.log_unit) + TINY for own in point.log_marginals)
        masses, residual = (pool(0, rows), pool(1, cols)), -point.gradients[1]
        self.moving: Array | float = 1.0
        self.free: Array | float = 1.0
        if 0 in problem.limited:
            at_target = point.log_marginals[0] > point.log_targets[0] - IDLE
            self.moving = pool(0, rows * at_target) / masses[0]
        if 1 in problem.limited:
            residual = np.minimum(residual, cols * np.expm1(np.minimum(point.slacks[1], 50)))
            below = point.log_targets[1] - point.log_marginals[1] < point.slacks[1]
            self.free = pool(1, cols * below) / masses[1]
        del rows, cols
        self.plan, self.residual = _model(point, pooled, masses), pool(1, residual)
        self._cols, self._shared = np.exp(self.plan.log_marginals[1]), None
        if problem.moved:  # the rows at their bound then move as one row
            shared = np.maximum(self.plan.mean(1 - np.asarray(self.moving), 1), 0)
            self._shared = shared / np.sqrt(self._cols @ shared + TINY)
        self.moving, self._power = self.moving / (1 + first), 1 / (1 + second)
        self.mass = self._cols * self.free if problem.limited else self._cols
        self._known: Array | float = 0.0
        if 1 in problem.limited:  # Sinkhorn's step takes some columns to their bound, and is known
            self._known = self.residual / masses[1]
            self.residual = self.mass * self._there_and_back(self._known)
        # As in `SparseDual`, this addition to the diagonal keeps the step within `reach`.
        self.leak = (1e-11 + second) * self.mass + np.abs(self.residual) / reach + TINY**2

    def times(self, y: Array) -> Array:
        """The product with the Hessian."""
        return self.mass * (y - self._there_and_back(self.free * y)) + self.leak * y

    def answer(self, y: Array, *, whole: bool = True) -> Array:
        """What the columns must add to Sinkhorn's step, once the rows have answered the step y."""
        return self._power * self._there_and_back(self.free * y + self._known * whole)

    def _there_and_back(self, y: Array) -> Array:
        back = self.plan.mean(self.moving * self.plan.mean(y, 0), 1)
        if self._shared is not None:
            back += self._shared * (self._shared @ (self._cols * y))
        return back


def _model(point: Iterate, pooled: Pooled | None, masses: tuple[Array, Array]) -> Plan:
    """The plan scaled to a mass of 1, or one between nodes that has its density at them."""
    (f, g), reg = point.potentials, point.problem.reg
    if not pooled:
        rows, cols = (own - point.log_unit for own in point.log_marginals)
        return Plan(point.cost, reg, (f - point.log_unit, g), (rows, cols))
    rows, cols, cost = np.log(masses[0]), np.log(masses[1]), pooled.cost
    g = cols - pooled.to_nodes(0).log_products(f, reg, 1)
    f = rows - cost.log_products(g, reg, 0)
    return Plan(cost, reg, (f, g), (rows, g + cost.log_products(f, reg, 1)))


class Newton:
    """Newton's steps at one reg, found on nodes if any can stand for the points.

    Where the plan tears a shape apart, the tear is narrower than a node, and the nodes misjudge how
    firmly the parts are joined. A `checked` step uses them only to precondition the true equations.
    """

    def __init__(self, cost: Cost, reg: float) -> None:
        self._levels = Levels(cost, reg)
        self._pooled = self._levels.pooled

    def answer(self, point: Iterate, reach: float, enough: float, checked: bool) -> Array:
        """What the rows' answer adds to Sinkhorn's step on the columns, within about `reach` nats.

        No error below `enough` is aimed for.
        """
        pooled, rough = self._pooled, Equations(point, self._pooled, reach)
        solve = partial(_solve, rough, self._preconditioner(point, rough), FORCING, CG_STEPS)
        if not (pooled and checked):
            step = rough.answer(solve(rough.residual, enough))
            return pooled.spread(1, step) if pooled else step
        true = Equations(point, None, reach)

        def by_nodes(residual: Array) -> Array:
            step = residual / (true.mass + true.leak)
            smooth = rough.answer(solve(pooled.pool(1, true.mass * step), 0.0), whole=False)
            return step + pooled.spread(1, smooth) * (true.mass / (true.mass + true.leak))

        return true.answer(
            _solve(true, by_nodes, CHECKED_FORCING, CHECKED_STEPS, true.residual, enough)
        )

    def _preconditioner(self, point: Iterate, own: Equations) -> Callable[[Array], Array]:
        back = own.free**2 * own.plan.returning(own.moving)
        diagonal = np.maximum(own.mass - back, 1e-9 * own.mass) + own.leak
        grounded = own.leak  # what holds a node when its neighbours move with it
        if point.problem.limited or point.problem.softness[0]:
            grounded = np.maximum(own.times(np.ones(len(diagonal))), grounded)
        stiff, used = np.maximum(diagonal - grounded, 0), np.asarray(own.free) > 0
        by_levels = self._levels.preconditioner(stiff, grounded, diagonal)
        return lambda residual: by_levels(residual * used) * used


def _solve(
    equations: Equations, precondition: Callable[[Array], Array], forcing: float, steps: int,
    residual: Array, enough: float,
) -> Array:  # fmt: skip
    step, goal = np.zeros(len(residual)), max(forcing * np.abs(residual).sum(), enough)
    conjugate_gradients(equations.times, precondition, step, residual.copy(), goal, steps)
    return step
