"""Choosing where a solve starts."""

import math
from itertools import islice

from ...arrays import Array
from ...costs.boxes import Boxes
from ...transport.operator import Passes
from ...transport.problem import Problem
from .coarse import from_coarse
from .dual import Iterate
from .meter import Meter
from .sample import Sample, from_sample
from .sampling import Sampler
from .scaling import iterates
from .sweeps import Copy

POOR_INIT = 0.5  # an error above which a sample gives a better start than `init` does
COARSE_ERROR, COARSE_STEPS = 3e-3, 30
# A deep pass can skip little. Beyond this many entries it costs more than these plain ones, and the
# coarse solve has made most long moves.
VAST, PATIENCE = 2**32, 6


def begin(
    passes: Passes, meter: Meter, problem: Problem, init: tuple[Array, Array] | None = None
) -> Iterate:
    """The first iterate, whose reg may be above the problem's. `init` is in the support's order."""
    if init:
        point = meter.at(problem, passes.inward(0, init[0]), passes.inward(1, init[1]))
        point = point if point.error < POOR_INIT else meter.settled(point)
        if point.error < POOR_INIT or not meter.sampler:
            return point
    if not meter.sampler:
        return meter.balanced(problem, *problem.log_weights)
    if isinstance(passes.bounds, Boxes):
        meter.patience = PATIENCE * (math.prod(passes.shape) > VAST)
        return meter.at(*from_coarse(passes, passes.bounds, problem, _solve_roughly))
    copy = Copy.of(passes, problem)
    if copy and copy.is_easy(problem.reg):
        meter.copy = copy
        return meter.at(problem, *problem.log_weights)
    whole = copy and copy.costs.size == math.prod(passes.shape)
    costs = (copy.costs.T if copy.axis else copy.costs) if copy and whole else None
    return meter.balanced(*from_sample(Sample.of(passes, problem, costs), problem, meter))


def _solve_roughly(passes: Passes, problem: Problem) -> Iterate:
    meter = Meter(passes, Sampler.within(passes), COARSE_ERROR)
    for _, point in islice(iterates(meter, begin(passes, meter, problem), problem), COARSE_STEPS):
        if point.error <= COARSE_ERROR and point.problem.reg == problem.reg:
            break
    return point
