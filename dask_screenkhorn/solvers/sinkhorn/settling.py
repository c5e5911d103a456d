"""A solve within another solver, which keeps its own history."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...solution.report import Stop
from ...transport.operator import Passes
from ...transport.problem import Problem
from .dual import Iterate
from .meter import Meter
from .sampling import Sampler
from .scaling import iterates
from .start import begin
from .verdict import Watch

MOST_STEPS = 100


class Settled(NamedTuple):
    point: Iterate  # at the problem's own reg
    verdict: Stop | None
    deficit: float  # if that is "infeasible"


def settle(passes: Passes, given: Problem, tol: float, init: tuple[Array, Array] | None) -> Settled:
    """The problem and `init` are in the support's order, and the result in that of the passes."""
    problem = passes.reordered(given)
    meter = Meter(passes, Sampler.within(passes), tol)
    watch = Watch(problem, meter, tol, single=passes.dtype == np.float32)
    steps = iterates(meter, begin(passes, meter, problem, init), problem)
    for _, point in islice(steps, MOST_STEPS):
        verdict = watch.verdict(point)
        if verdict or (point.error <= tol and point.problem.reg == problem.reg):
            break
    if point.problem.reg != problem.reg:
        point = meter.final(problem, point)
    return Settled(point.without_sketch(), verdict, watch.deficit)
