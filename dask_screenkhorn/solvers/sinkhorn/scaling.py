"""ε-scaling: stepping reg down to the problem's own."""

import math

from ...transport.problem import Problem
from .dual import Iterate
from .meter import Meter
from .steps import Steps, classic_steps, screened_steps

FACTOR = 3.0  # the most by which reg falls in one stage
ROUGH_ERROR = 0.05  # a stage above the final reg ends at this error
ABSORPTIONS = 3  # after one step; each gains up to 16 digits
FLAT_STEPS, RAISES, RAISING = 15, 3, 81.0  # steps without halving the error; times; factor


def iterates(meter: Meter, first: Iterate, problem: Problem) -> Steps:
    """All iterates, from `first`, whose reg may be above the problem's, down to the problem's.

    A step moves a potential by some tens of reg at most. If the error stays flat, some have much
    further to go, as an outlier's may, and a higher reg gets them there sooner.
    """
    name, point, enough, highest = "start", first, ROUGH_ERROR, first.problem.reg
    steps, raises = (screened_steps, RAISES) if meter.sampler else (classic_steps, 0)
    while True:
        reg, errors = point.problem.reg, [math.inf]
        stage, last = steps(meter, point), reg <= problem.reg
        while True:
            for _ in range(ABSORPTIONS):
                if not (other := meter.absorbed(point)):
                    break
                point, stage = other, steps(meter, other)
            yield name, point
            errors.append(min(errors[-1], point.error))
            flat = len(errors) > FLAT_STEPS and errors[-1] > errors[-1 - FLAT_STEPS] / 2
            stuck = flat and (not last or (raises > 0 and errors[-1] > 10 * meter.noise))
            if stuck or not (last or point.error > enough):
                break
            name, point = next(stage)
        if stuck and raises:
            raises, enough = raises - 1, min(enough, errors[-1] / 10)
            name, new = "higher reg", (highest := highest * RAISING)
        else:
            stages = math.ceil(math.log(reg / problem.reg, FACTOR) - 1e-9)
            name, new = "lower reg", problem.reg * (reg / problem.reg) ** (1 - 1 / max(stages, 1))
        scaled = problem.with_reg(new)
        point = meter.balanced(scaled, *scaled.rescaled(*point.fitted(point.loose), reg))
