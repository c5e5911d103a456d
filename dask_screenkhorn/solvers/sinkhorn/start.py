"""Choosing where an entropic solve starts."""

import math

import numpy as np

from ...arrays import Array
from ...costs.cost import Coarse
from ...costs.passes.marginals import Request
from ...costs.passes.skipping import Negligible
from ...problem import Problem
from ...runtime.memory import Needs
from ..loop import Loop
from .dual import Iterate
from .evaluate import Evaluator
from .iteration import Sinkhorn
from .sample import Sample, from_sample
from .sampling import Sampler, sinkhorn_needs
from .sweeps import DriverCopy

POOR_INIT = 0.5  # an error above which a sample gives a better start than `init` does
COARSE_ERROR, COARSE_STEPS = 3e-3, 30
ROUGH = 1e-3  # of its mass, what a point may lose to skipping when it is fitted to the groups
# A deep pass can skip little. Beyond this many entries it costs more than these plain ones, and the
# coarse solve has made most long moves.
VAST, PATIENCE = 2**32, 6


def begin(
    evaluate: Evaluator, problem: Problem, init: tuple[Array, Array] | None = None
) -> Iterate:
    """The first iterate, whose reg may be above the problem's."""
    cost = evaluate.cost
    if init:
        point = evaluate.at(problem, *init)
        point = point if point.error < POOR_INIT else evaluate.make_exact(point)
        if point.error < POOR_INIT or not evaluate.sampler:
            return point
    if not evaluate.sampler:
        return evaluate.with_exact_side(problem, *problem.log_weights)
    if coarse := cost.coarse(problem.weights):
        evaluate.patience = PATIENCE * (math.prod(cost.shape) > VAST)
        return evaluate.at(*_from_coarse(coarse, problem))
    copy = DriverCopy.of(cost, problem)
    if copy and copy.is_easy(problem.reg):
        evaluate.copy = copy
        return evaluate.at(problem, *problem.log_weights)
    whole = copy and copy.costs.size == math.prod(cost.shape)
    costs = (copy.costs.T if copy.axis else copy.costs) if copy and whole else None
    return from_sample(Sample.of(cost, problem, costs), evaluate, problem)


def _from_coarse(coarse: Coarse, problem: Problem) -> tuple[Problem, Array, Array]:
    """Solve roughly between groups of points, and fit each point to the other side's groups."""
    grouped = problem.with_weights(*coarse.weights)
    cost = coarse.between_groups(sinkhorn_needs(grouped))
    grouped, evaluate = grouped.on(cost), Evaluator(cost, Sampler.within(cost), COARSE_ERROR)
    point = Loop(Sinkhorn(evaluate, grouped, begin), COARSE_ERROR, COARSE_STEPS).run().last.state
    problem = problem.with_reg(point.problem.reg)
    of_groups = [grouped.spread(axis, point.potentials[axis]) for axis in (0, 1)]

    def fitted(axis: int) -> Array:
        logs, cost = problem.log_weights[axis], coarse.to_groups(axis, Needs(whole_lines=True))
        guess = logs + (of_groups[axis] - np.log(coarse.weights[axis]))[coarse.groups[axis]]
        (rows, cols), log_sums = cost.positions, np.empty(len(logs))
        request = Request(
            guess[rows], of_groups[1 - axis][cols], problem.reg, "refine",
            exact=(np.zeros(len(rows), bool), np.zeros(len(cols), bool)),
            negligible=Negligible(logs[rows], None, ROUGH),
        )  # fmt: skip
        log_sums[rows] = cost.marginals(request).log_rows - request.f
        return logs - log_sums / (1 + problem.softness[axis])

    return problem, fitted(0), fitted(1)
