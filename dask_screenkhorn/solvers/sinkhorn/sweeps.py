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
from .newton import debiased_target
from .sampling import stratified

# The driver may hold a copy of this many entries, over which a sweep takes a millisecond.
SMALL = 2**21
SHORT_SIDE = 512  # If rows or columns are no longer than this, a sample of them models the rest.
EASY_SPREAD = 300.0  # in units of reg: the range of costs beyond which Newton's method wins
MOST_SWEEPS, MEMORY = 80, 6  # in one step; earlier sweeps that Anderson's method mixes
RELAXATION = 1.5  # A sweep is over-relaxed by this factor, once there are others to mix it with.
LONGEST_STEP = (
    60.0  # nats: the range of a step within which entries that K flushed to 0 stay negligible
)
GAIN = 1e-5  # the most by which one step lowers the error
SINGLE_GOAL = 3e-6  # the least error that a float32 kernel is trusted to reach


@dataclass(frozen=True)
class DriverCopy:
    """Some whole rows of the cost, or columns if `axis` is 1. Each stands for `counts` of them."""

    costs: Array
    axis: int
    lines: Array
    counts: Array

    @classmethod
    def of(cls, cost: Cost, problem: Problem) -> "DriverCopy | None":
        """Copy the cost or a sample of it to the driver. Return None where a sketch is better."""
        room, axis = min(SMALL, cost.room.entries), cost.unsplit_axis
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
        """Plain sweeps converge quickly if the costs spread over few multiples of reg."""
        return float(self.costs.max()) - float(self.costs.min()) <= EASY_SPREAD * reg

    def step(self, point: Iterate, enough: float) -> tuple[Array, Array]:
        """Return better potentials, from an iterate whose pass made the copied side exact."""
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
            b = debiased_target(a.astype(dtype) @ K + 1e-45, found, b)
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
        unit = y.max() - LONGEST_STEP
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
        y, held = mixer.mix(y + (RELAXATION if held else 1) * change, root * change), held + 1
    return best
