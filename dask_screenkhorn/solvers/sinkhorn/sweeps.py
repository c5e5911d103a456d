"""Plain Sinkhorn sweeps on the driver, for a small cost or one with a short side.

They take the place of the sketch step: the model is a dense kernel of some whole lines of the cost.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.passes.products import exponentials
from ...problem import Problem
from ..anderson import Anderson
from .dual import Iterate
from .newton import corrected
from .sampling import stratified

SMALL = 2**21  # entries that are held on the driver
SHORT_SIDE = 512  # lines no longer than this can be sampled
EASY_SPREAD = 300.0  # in units of reg: the range of costs beyond which Newton's method wins
MOST_SWEEPS, MEMORY = 80, 6  # in one step; earlier sweeps that Anderson's method mixes
OVERSHOOT = 1.5  # of a sweep, once there are others to mix it with
REACH = 60.0  # nats: the range of a step within which entries that K flushed to 0 stay negligible
GAIN = 1e-5  # the most by which one step lowers the error
SINGLE_GOAL = 3e-6  # the least error that a float32 kernel is trusted to reach


@dataclass(frozen=True)
class DriverCopy:
    """Rows of the cost, or if `axis` is 1 of its transpose. Each stands for `counts` of them."""

    costs: Array
    axis: int
    lines: Array
    counts: Array

    @classmethod
    def of(cls, cost: Cost, problem: Problem) -> "DriverCopy | None":
        """None where a sketch would be better."""
        room, axis = min(SMALL, cost.room.entries), cost.whole
        if axis is None or problem.capped is not None:
            return None
        length, weights = cost.shape[1 - axis], problem.weights[axis]
        if math.prod(cost.shape) > room and (length > SHORT_SIDE or room < SMALL):
            return None
        size = len(weights) if math.prod(cost.shape) <= room else room // (2 * length)
        lines, masses = stratified(weights, size, 0)
        wanted = np.zeros(len(weights), bool)
        wanted[lines], masks = True, (wanted, np.ones(length, bool))
        costs = cost.entries(*masks[::-1]).T if axis else cost.entries(*masks)
        return cls(np.ascontiguousarray(costs), axis, lines, masses / weights[lines])

    def is_easy(self, reg: float) -> bool:
        return float(self.costs.max()) - float(self.costs.min()) <= EASY_SPREAD * reg

    def step(self, point: Iterate, enough: float) -> tuple[Array, Array]:
        """Better potentials, from an iterate whose pass made these lines exact."""
        own, other = self.axis, 1 - self.axis
        soft, goal = point.problem.softness, max(enough, GAIN * point.error)
        sampled = len(self.lines) < len(point.potentials[own])
        f = point.potentials[own][self.lines] - point.log_marginals[own][self.lines]
        dtype = np.dtype(np.float32 if goal >= SINGLE_GOAL else np.float64)
        K = exponentials(self.costs, f, point.potentials[other], point.problem.reg, dtype)
        a = np.exp(point.log_marginals[own][self.lines] - point.log_unit) * self.counts
        b = np.exp(np.maximum(point.log_targets[other] - point.log_unit, -100))
        if sampled:
            found = np.exp(np.maximum(point.log_marginals[other] - point.log_unit, -100))
            b = corrected(a.astype(dtype) @ K + 1e-45, found, b)
            b, goal = b * (a.sum() / b.sum()), max(goal, 1e-3 * point.error)
        y = _sweep(K, a, b, (soft[own], soft[other]), goal)
        moved = point.potentials[other] + y
        return (moved, point.potentials[1]) if own else (point.potentials[0], moved)


def _sweep(K: Array, a: Array, b: Array, soft: tuple[float, float], goal: float) -> Array:
    """The columns' step that gives diag(a) K the marginals a and b. K's rows sum to 1.

    Each sweep is mixed with the last few, and mixing starts afresh if that made things worse.
    """
    m, powers, log_b, root = len(b), [1 / (1 + own) for own in soft], np.log(b), np.sqrt(b)
    y, best, least = np.zeros(m), np.zeros(m), math.inf
    mixer, held = Anderson((m,), MEMORY), 0
    for _ in range(MOST_SWEEPS):
        # Both scalings are kept large, so that their products with K are not subnormal.
        unit = y.max() - REACH
        v = np.exp(np.maximum(y - unit, -15), dtype=K.dtype)
        sums = (K @ v).astype(np.float64)
        u = a / (sums ** powers[0] if soft[0] else sums)
        scale = u.max() * 2.0**-90
        cols = np.multiply((u / scale).astype(K.dtype) @ K, v, dtype=np.float64)
        cols = cols * (scale * math.exp(min((1 - powers[0]) * unit, 100))) + 1e-45
        wanted = log_b - soft[1] * y if soft[1] else log_b
        error = np.abs(cols - (np.exp(np.minimum(wanted, 100)) if soft[1] else b)).sum()
        change = powers[1] * (wanted - np.log(cols))
        if error < least:
            best, least = y + change, error
            if y.min() < unit:
                break
        if error <= goal:
            break
        if not error < 3 * least and held > 1:
            y, held = best, 0
            mixer.forget()
            continue
        y, held = mixer.mix(y + (OVERSHOOT if held else 1) * change, root * change), held + 1
    return best
