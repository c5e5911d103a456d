"""Telling when the iteration can do no better."""

import math
from dataclasses import dataclass, field

import numpy as np

from ...arrays import Array
from ...solution.report import Stop
from ...transport.problem import BALANCED, Problem
from ..feasibility import deficit
from .dual import Iterate
from .meter import Meter

SINGLE_FLOOR = 1e-7  # the least error that float32 exponentials can vouch for
PATIENCE, LONG_PATIENCE = 4, 300  # iterations without progress: near the floor, and anywhere
FEASIBILITY_PERIOD = 4


@dataclass
class Watch:
    """Follows the iterates of one solve."""

    problem: Problem
    meter: Meter
    tol: float
    single: bool  # the cost is float32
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
        if point.error <= max(self.tol, SINGLE_FLOOR * self.single):
            return Stop.FLOAT32 if self.single and self.tol < SINGLE_FLOOR else None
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
        sides = zip(point.log_aims, point.potentials, strict=True)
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
