"""Running an exact iteration: stepping reg down, and deciding when to stop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ..arrays import Array
from ..inputs.problem import BALANCED, Problem
from ..solution.report import Stop
from .dual import Iterate, Meter
from .feasibility import deficit
from .steps import Steps

COOLING = 3.0  # the most by which reg falls in one stage
WARM_ERROR = 0.05  # a stage above the final reg ends at this error
SINGLE_FLOOR = 1e-7  # the least error that float32 exponentials can vouch for
PATIENCE, LONG_PATIENCE = 4, 300  # iterations without progress: near the floor, and anywhere
FEASIBILITY_PERIOD = 4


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
    """All iterates, from `first`, whose reg may be above the problem's, down to the problem's."""
    point = first
    yield "start", point
    while True:
        reg = point.problem.reg
        stage: Iterator[tuple[str, Iterate]] = steps(meter, point, noise)
        while reg <= problem.reg or point.error > WARM_ERROR:
            name, point = next(stage)
            yield name, point
        stages = math.ceil(math.log(reg / problem.reg, COOLING) - 1e-9)
        lower = problem.reg * (reg / problem.reg) ** (1 - 1 / max(stages, 1))
        point = meter.at(
            replace(problem, reg=lower), *at_reg(problem, *point.fitted(1), reg, lower)
        )
        yield "lower reg", point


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
        return (
            Stop.STALLED
            if self._idle >= LONG_PATIENCE and self._seen > self._allowance(point)
            else None
        )

    def _allowance(self, point: Iterate) -> float:
        """Sinkhorn's steps can leave the error flat while the potentials travel a long way."""
        return 0 if point.sums.sketch else math.inf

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
