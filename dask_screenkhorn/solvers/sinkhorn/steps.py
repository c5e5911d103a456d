"""The two exact iterations. Each yields, for ever, the name of a step and where it led."""

from collections.abc import Generator, Iterator
from typing import TypeAlias

import numpy as np

from .dual import Iterate
from .evaluate import Evaluator
from .leap import DEEP, leap
from .sketch import sketch_step
from .sweeps import REACH

Steps: TypeAlias = Iterator[tuple[str, Iterate]]

# In nats, by whether a pass makes a side exact. If it does not, too long a step wrecks that side.
RADIUS, LARGEST_RADIUS = {False: 3.0, True: 8.0}, 64.0
HELD = 0.08  # a step that leaves this share of the error in its own model calls for a leap
LEAPS, MOST_LEAPS = 3, 6  # runs of leaps at one reg, and leaps in a run
WILD = 1.5  # above this error the plan is too far off for its sketch to say anything


def classic_steps(evaluate: Evaluator, point: Iterate) -> Steps:
    """Sinkhorn's iteration: make the columns exact, then the rows."""
    while True:
        point = evaluate.make_exact(evaluate.at(point.problem, *point.fitted(point.loose)))
        yield "sinkhorn", point


def screened_steps(evaluate: Evaluator, point: Iterate) -> Steps:
    """One pass a step. A step from the sketch is kept only if it lowers the true dual, and
    Sinkhorn's step, which always does, takes over when it does not."""
    assert evaluate.sampler
    if evaluate.copy:
        point = yield from _sweeps(evaluate, point)
    radius = RADIUS[point.sums.fitted is not None] + evaluate.sampler.depth / 2
    enough, leaps = max(evaluate.tol / 5, evaluate.noise), LEAPS * bool(evaluate.sampler.slots)
    while True:
        if point.sums.deep:
            point, leaps = (yield from _leaps(evaluate, point, enough)), leaps - 1
        accepted, fitted = False, point.sums.fitted is not None
        if point.sums.sketch and (fitted or point.error < WILD or point.gain(0) < 0.1):
            f, g = point.potentials
            step = sketch_step(point, radius, evaluate.sampler, evaluate.tol / 5)
            if leaps > 0 and step.left > HELD * min(point.error, 1) and step.left > 2 * enough:
                evaluate.depth, evaluate.patience = (
                    DEEP * (evaluate.patience <= 0),
                    evaluate.patience - 1,
                )
            for name, length in (("sketch", 1.0), ("half sketch", 0.5)):
                trial = evaluate.at(point.problem, f + length * step.x, g + length * step.y)
                accepted = (
                    trial.error < point.error / 2 or point.rise_to(trial, evaluate.noise) <= 0
                )
                yield name, trial
                if accepted or trial.sums.deep:
                    point, accepted = trial, True
                    radius = (
                        min(2 * radius, LARGEST_RADIUS) if step.boxed and length == 1 else radius
                    )
                    break
                radius = max(radius / 2, 1e-3)
        if not accepted:
            axis = point.loose if fitted else int(point.gain(1) > point.gain(0))
            point = evaluate.at(point.problem, *point.fitted(axis))
            yield "sinkhorn", point


def _sweeps(evaluate: Evaluator, point: Iterate) -> Generator[tuple[str, Iterate], None, Iterate]:
    """Steps from the driver's copy of the cost, for as long as each gains enough."""
    while evaluate.copy and point.sums.fitted == evaluate.copy.axis:
        trial = evaluate.at(point.problem, *evaluate.copy.step(point, evaluate.tol / 2))
        yield "sweeps", trial
        cut_short = np.ptp(trial.potentials[point.loose] - point.potentials[point.loose]) > REACH
        if not trial.error < point.error / (1 if cut_short else 4):
            evaluate.copy = None
        point = trial if trial.error < point.error else point
    evaluate.copy = None
    yield "sinkhorn", (point := evaluate.at(point.problem, *point.fitted(point.loose)))
    return point


def _leaps(
    evaluate: Evaluator, point: Iterate, enough: float
) -> Generator[tuple[str, Iterate], None, Iterate]:
    """Long steps, until one is short enough for a plain sketch to go on from."""
    for count in range(1, MOST_LEAPS + 1):
        step, (f, g) = leap(point, enough), point.potentials
        evaluate.depth = step.depth * (count < MOST_LEAPS)
        point = evaluate.at(point.problem, f + step.x, g + step.y)
        yield "leap", point
        if (axis := _strayed(point)) is not None:
            yield "sinkhorn", (point := evaluate.at(point.problem, *point.fitted(axis)))
        if not point.sums.deep:
            break
    return point


def _strayed(point: Iterate) -> int | None:
    """The side, if any, on which a leap has sent points too far for lack of links to hold them.

    All the other side's links would be drawn to those few.
    """
    sides = zip(point.log_marginals, point.log_targets, strict=True)
    counts = [np.count_nonzero(found - wanted > DEEP) for found, wanted in sides]
    return int(counts[1] <= counts[0]) if all(counts) else None
