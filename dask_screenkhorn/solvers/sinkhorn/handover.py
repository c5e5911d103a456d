"""Passing a solve from a cost's products to its tiles, once those are the quicker way to end it."""

import math
from contextlib import suppress

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.passes.marginals import Request
from ...costs.tiled import tiled
from ...plans.report import Status
from ...problem import Problem
from ..job import Job
from ..loop import Iteration
from .dual import Iterate
from .iteration import Sinkhorn, Start
from .sampling import sinkhorn_needs
from .start import POOR_INIT, begin

STEPS_AHEAD = 4  # that are expected to follow a step, at the same price, unless it has reached tol


class Watched(Sinkhorn):
    """The solver that stops once its products have taken, or soon will, as long as tiles would."""

    watching = False
    outrun = False  # whether that is why it stopped
    _effort = math.inf

    def terminate(self, last: Iteration[Iterate]) -> Status | None:
        status = super().terminate(last)
        if not self.watching or (last.reg == self.reg and last.error <= self.evaluate.tol):
            return status
        before, self._effort = self._effort, self.evaluate.cost.effort(self.reg, last.reg)
        self.outrun = not status and max(self._effort, STEPS_AHEAD * (self._effort - before)) > 1
        return Status.MAX_ITER if self.outrun else status


def move_to_tiles(job: Job) -> None:
    """Give the job its cost as tiles, unless the memory plan has no room for a solve on them."""
    with suppress(ValueError):
        job.use(tiled(job.cost.parent or job.cost), sinkhorn_needs(job.problem))


def onward(point: Iterate) -> Start:
    """A start from this point, for its problem with the support in any order."""
    if not point.error < POOR_INIT:
        return begin
    return lambda evaluate, problem: evaluate.with_fitted_side(
        problem.with_reg(point.problem.reg), *_reordered(point, problem)
    )


def brought_back(point: Iterate, cost: Cost) -> Iterate:
    """The same plan on the cost that has products, where its uses are quicker."""
    if point.cost.has_products or point.cost.offsets:  # offsets resolve what products cannot
        return point
    point.cost.release()
    problem = point.problem.on(cost)
    return Iterate(problem, cost.sums(Request(*_reordered(point, problem), problem.reg)), cost)


def _reordered(point: Iterate, problem: Problem) -> tuple[Array, Array]:
    """A point's potentials in the order of another problem's support."""
    f, g = (
        point.problem.spread(axis, own)[problem.support[axis]]
        for axis, own in enumerate(point.true_potentials)
    )
    return f, g
