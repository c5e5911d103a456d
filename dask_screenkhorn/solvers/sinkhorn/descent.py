"""Running an exact iteration: stepping reg down, and deciding when to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ...arrays import Array
from ...solution.report import Stop
from ...transport.problem import BALANCED, Problem
from ..feasibility import deficit
from .dual import Iterate, Meter
from .steps import Steps

COOLING = 3.0  # the most by which reg falls in one stage
WARM_ERROR = 0.05  # a stage above the final reg ends at this error
SINGLE_FLOOR = 1e-7  # the least error that float32 exponentials can vouch for
PATIENCE, LONG_PATIENCE = 4, 300  # iterations without progress: near the floor, and anywhere
FEASIBILITY_PERIOD = 4
FLAT_STEPS, REHEATS, REHEATING = 15, 3, 81.0  # steps without halving the error; times; factor


def at_reg(problem: Problem, f: Array, g: Array, old: float, new: float) -> tuple[Array, Array]:
    """Potentials for another reg, which keep their value in units of cost."""
    (log_a, log_b), ratio = problem.log_weights, old / new
    return log_a + ratio * (f - log_a), log_b + ratio * (g - log_b)


def cooling(
    steps: Callable[[Meter, Iterate, float], Steps],
    meter: Meter,
    first: Iterate,
    problem: Problem,
    noise: float,
) -> Steps:
    """All iterates, from `first`, whose reg may be above the problem's, down to the problem's.

    A step moves a potential by some tens of reg at most. If the error stays flat, some have much
    further to go, as an outlier's may, and a higher reg gets them there sooner.
    """
    point, warm_enough, hottest = first, WARM_ERROR, first.problem.reg
    reheats = REHEATS if meter.sampler else 0
    yield "start", point
    while True:
        reg, errors = point.problem.reg, [point.error]
        stage, last = steps(meter, point, noise), reg <= problem.reg
        stuck = False
        while not stuck and (last or point.error > warm_enough):
            name, point = next(stage)
            yield name, point
            errors.append(min(errors[-1], point.error))
            flat = len(errors) > FLAT_STEPS and errors[-1] > errors[-1 - FLAT_STEPS] / 2
            stuck = flat and (not last or (reheats > 0 and errors[-1] > 10 * noise))
        if stuck and reheats:
            reheats, warm_enough = reheats - 1, min(warm_enough, errors[-1] / 10)
            name, new = "higher reg", (hottest := hottest * REHEATING)
        else:
            stages = math.ceil(math.log(reg / problem.reg, COOLING) - 1e-9)
            name, new = "lower reg", problem.reg * (reg / problem.reg) ** (1 - 1 / max(stages, 1))
        point = meter.at(replace(problem, reg=new), *at_reg(problem, *point.fitted(1), reg, new))
        yield name, point


@dataclass
class Watch:
    """Follows the iterates of one solve, keeps the best, and says when to stop."""

    problem: Problem
    meter: Meter
    tol: float
    single: bool  # the cost is float32
    best: Iterate | None = None
    deficit: float = 0.0
    _seen: int = 0
    _idle: int = 0
    _record: float = math.inf
    _earlier: Array | None = field(default=None, repr=False)

    def verdict(self, point: Iterate) -> Stop | None:
        self._seen += 1
        if self._proves_infeasible(point):
            return Stop.INFEASIBLE
        if point.problem.reg != self.problem.reg:
            return None
        if self.best is None or point.error < self.best.error:
            self.best = replace(point, sums=replace(point.sums, sketch=None))
        if point.error <= max(self.tol, SINGLE_FLOOR * self.single):
            return Stop.FLOAT32 if self.single and self.tol < SINGLE_FLOOR else Stop.CONVERGED
        if point.error < 0.999 * self._record:
            self._record, self._idle = point.error, 0
        else:
            self._idle += 1
        if self._idle >= PATIENCE:
            if self._record < 10 * self.rounding(point):
                return Stop.PRECISION
            if self.single and self._record < 10 * SINGLE_FLOOR:
                return Stop.FLOAT32
        # Sinkhorn's steps alone can leave the error flat while the potentials travel a long way.
        return Stop.STALLED if self._idle >= LONG_PATIENCE and self.meter.sampler else None

    @staticmethod
    def rounding(point: Iterate) -> float:
        """The error that rounding the potentials to float64 can cause."""
        sides = zip(point.log_targets, point.potentials, strict=True)
        size = sum(np.exp(target - point.log_unit) @ np.abs(values) for target, values in sides)
        return float(np.finfo(np.float64).eps * (4 + size))

    def _proves_infeasible(self, point: Iterate) -> bool:
        """Every few passes, rank the rows by how fast their potentials rise."""
        if self.meter.rank is not None and point.sums.reach is not None:
            self.deficit = deficit(self.problem, self.meter.rank, point.sums.reach)
            self.meter.rank = None
        elif point.sums.forbids and self.problem.rho == BALANCED:
            if self._seen % FEASIBILITY_PERIOD == 0:
                self.meter.rank = point.sums.f - self._earlier
            if self._earlier is None or self._seen % FEASIBILITY_PERIOD == 0:
                self._earlier = point.sums.f
        return self.deficit > max(self.tol / 4, 1e-12)
