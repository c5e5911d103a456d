"""Choosing where a solve starts, when the user has given no potentials."""

import math
from itertools import islice

from ...costs.boxes import Boxes
from ...transport.operator import Passes
from ...transport.problem import Problem
from .coarse import from_coarse
from .dual import Iterate
from .meter import Meter
from .sample import from_sample
from .sampling import Sampler
from .scaling import iterates
from .sweeps import Copy

COARSE_ERROR, COARSE_STEPS = 3e-3, 30
# A deep pass can skip little. Beyond this many entries it costs more than these plain ones, and the
# coarse solve has made most long moves.
VAST, PATIENCE = 2**32, 6


def begin(passes: Passes, meter: Meter, problem: Problem) -> Iterate:
    """The first iterate, whose reg may be above the problem's."""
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
    return meter.balanced(*from_sample(passes, problem, meter, costs))


def _solve_roughly(passes: Passes, problem: Problem) -> Iterate:
    meter = Meter(passes, Sampler.within(passes), COARSE_ERROR)
    for _, point in islice(iterates(meter, begin(passes, meter, problem), problem), COARSE_STEPS):
        if point.error <= COARSE_ERROR and point.problem.reg == problem.reg:
            break
    return point
