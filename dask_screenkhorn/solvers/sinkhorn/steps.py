"""The two methods of `sinkhorn`. Each yields, for ever, the name of a step and where it led."""

from collections.abc import Generator, Iterator
from typing import TypeAlias

import numpy as np

from .dual import Iterate
from .evaluate import Evaluator
from .leap import DEEP, leap
from .newton import LONGEST_REACH
from .separable import Newton
from .sketch import SketchStep, sketch_step
from .sweeps import LONGEST_STEP

Steps: TypeAlias = Iterator[tuple[str, Iterate]]

# The first and the largest trust radius, in nats. The first is keyed by whether a pass makes one
# side exact. If it does not, too long a step wrecks that side.
RADIUS, LARGEST_RADIUS = {False: 3.0, True: 8.0}, 64.0
UNSOLVED = 0.08  # a step that leaves this share of the error in its own model calls for a leap
# Deep passes are costly, so one stage has this many runs of leaps, each of at most so many.
LEAPS, MOST_LEAPS = 3, 6
WILD = 1.5  # above this error the plan is too far off for its sketch to say anything
NO_GAIN = 1e-6  # below this error a step's gain, which is about its square, nears the rounding
FIRST_REACH = 16.0  # nats by which a first Newton step may move a column
SLOW = 0.4  # once a Newton step has left this share of the error, those that follow are checked


def classic_steps(evaluate: Evaluator, point: Iterate) -> Steps:
    """Sinkhorn's iteration: make the columns exact, then the rows."""
    while True:
        point = evaluate.fit_side(_sinkhorn_step(evaluate, point, point.unfitted_axis))
        yield "sinkhorn", point


def sketched_steps(evaluate: Evaluator, point: Iterate) -> Steps:
    """Take steps from a model of the plan: its products if those are quick, or else a sketch."""
    return (_newton_steps if evaluate.cost.has_products else _sketch_steps)(evaluate, point)


def _sketch_steps(evaluate: Evaluator, point: Iterate) -> Steps:
    """Take steps from sketches of the plan, at one pass each.

    Such a step is kept if the error halves, if the dual does not rise, or if its pass drew a deep
    sketch. A leap is always kept. Sinkhorn's step always lowers the dual, so it takes over when the
    sketch fails. Rejected steps are yielded too, and so are in the history.
    """
    sketcher = evaluate.sketcher
    assert sketcher
    if evaluate.driver_copy:
        point = yield from _sweeps(evaluate, point)
    if evaluate.groups:
        point = yield from _corrected_steps(evaluate, point)
    radius = RADIUS[point.marginals.fitted is not None] + sketcher.depth / 2
    goal = max(evaluate.tol / 5, evaluate.noise)
    leaps_left = LEAPS if sketcher.slots else 0
    while True:
        if point.marginals.deep:
            point = yield from _leaps(evaluate, point, goal)
            leaps_left -= 1
        accepted = None
        if _has_useful_sketch(point):
            step = sketch_step(point, radius, sketcher, evaluate.tol / 5)
            if leaps_left > 0 and _falls_short(step, point, goal):
                evaluate.ask_for_deep_sketch(DEEP)
            accepted, radius = yield from _line_search(evaluate, point, step, radius)
        if accepted:
            point = accepted
        else:
            point = _sinkhorn_step(evaluate, point, _best_axis(point))
            yield "sinkhorn", point


def _newton_steps(evaluate: Evaluator, point: Iterate) -> Steps:
    """Take Newton's steps by the cost's own products, which serve better than a sketch.

    A step that neither halves the error nor lowers the dual is cut back toward Sinkhorn's.
    """
    problem, reach, checked = point.problem, FIRST_REACH, False
    newton, point = Newton(evaluate.cost, problem.reg), evaluate.fit_side(point)
    while True:
        if problem.softness[0]:
            point = point.refitted()
        answer, before = newton.answer(point, reach, evaluate.tol / 10, checked), point.error
        for name, length in (("newton", 1.0), ("short newton", 0.25), ("sinkhorn", 0.0)):
            f, g = point.potentials
            y = (point.log_targets[1] - point.log_marginals[1]) / (1 + problem.softness[1])
            y += length * answer
            trial = evaluate.with_fitted_side(problem, f, np.add(y, g, out=y))
            if not length or trial.error < before / 2 or point.rise_to(trial, evaluate.noise) <= 0:
                point = trial
            yield name, trial
            if point is trial:
                break
            del trial
        longest = float(np.ptp(answer))
        del answer, f, g, y, trial  # on a volume these are large, and the next step needs room
        reach = min(4 * reach, LONGEST_REACH) if length == 1 else max(min(reach, longest) / 4, 0.5)
        checked = checked or point.error > SLOW * before


def _sinkhorn_step(evaluate: Evaluator, point: Iterate, axis: int) -> Iterate:
    return evaluate.at(point.problem, *point.after_sinkhorn(axis))


def _best_axis(point: Iterate) -> int:
    """Choose the side on which Sinkhorn's step lowers the dual most."""
    if point.marginals.fitted is not None:
        return point.unfitted_axis
    if point.error < NO_GAIN:
        return int(np.abs(point.gradients[1]).sum() > np.abs(point.gradients[0]).sum())
    return int(point.gain(1) > point.gain(0))


def _has_useful_sketch(point: Iterate) -> bool:
    """A sketch says little of the optimum while both marginals are far off."""
    if not point.marginals.sketch:
        return False
    return point.marginals.fitted is not None or point.error < WILD or point.gain(0) < 0.1


def _falls_short(step: SketchStep, point: Iterate, goal: float) -> bool:
    """A step that cannot solve even its own model shows that the sketch lacks needed entries."""
    return step.error > UNSOLVED * min(point.error, 1) and step.error > 2 * goal


def _line_search(
    evaluate: Evaluator, point: Iterate, step: SketchStep, radius: float
) -> Generator[tuple[str, Iterate], None, tuple[Iterate | None, float]]:
    """Try the step and then half of it. Return the one that is kept, and the next trust radius."""
    f, g = point.potentials
    for name, length in (("sketch", 1.0), ("half sketch", 0.5)):
        trial = evaluate.at(point.problem, f + length * step.x, g + length * step.y)
        better = trial.error < point.error / 2 or point.rise_to(trial, evaluate.noise) <= 0
        yield name, trial
        if better or trial.marginals.deep:
            if step.boxed and length == 1:
                radius = min(2 * radius, LARGEST_RADIUS)
            return trial, radius
        radius = max(radius / 2, 1e-3)
    return None, radius


def _sweeps(evaluate: Evaluator, point: Iterate) -> Generator[tuple[str, Iterate], None, Iterate]:
    """Take steps on the driver's copy of the cost, for as long as each gains enough."""
    while evaluate.driver_copy and point.marginals.fitted == evaluate.driver_copy.axis:
        trial = evaluate.at(point.problem, *evaluate.driver_copy.step(point, evaluate.tol / 2))
        yield "sweeps", trial
        axis = point.unfitted_axis
        cut_short = np.ptp(trial.potentials[axis] - point.potentials[axis]) > LONGEST_STEP
        if not trial.error < point.error / (1 if cut_short else 4):
            evaluate.driver_copy = None
        point = trial if trial.error < point.error else point
    evaluate.driver_copy = None
    yield "sinkhorn", (point := _sinkhorn_step(evaluate, point, point.unfitted_axis))
    return point


def _corrected_steps(
    evaluate: Evaluator, point: Iterate
) -> Generator[tuple[str, Iterate], None, Iterate]:
    """Take steps that the problem between groups corrects, for as long as each gains enough."""
    while evaluate.groups and evaluate.groups.problem.reg == point.problem.reg:
        trial = evaluate.at(point.problem, *evaluate.groups.step(point))
        yield "groups", trial
        if not trial.error < point.error / evaluate.groups.least_gain:
            evaluate.groups = None
        point = trial if trial.error < point.error else point
    evaluate.groups = None
    yield "sinkhorn", (point := _sinkhorn_step(evaluate, point, _best_axis(point)))
    return point


def _leaps(
    evaluate: Evaluator, point: Iterate, goal: float
) -> Generator[tuple[str, Iterate], None, Iterate]:
    """Take long steps, until one is short enough for a plain sketch to go on from."""
    for count in range(1, MOST_LEAPS + 1):
        step, (f, g) = leap(point, goal), point.potentials
        evaluate.depth = step.depth * (count < MOST_LEAPS)
        point = evaluate.at(point.problem, f + step.x, g + step.y)
        yield "leap", point
        if (axis := _strayed(point)) is not None:
            yield "sinkhorn", (point := _sinkhorn_step(evaluate, point, axis))
        if not point.marginals.deep:
            break
    return point


def _strayed(point: Iterate) -> int | None:
    """Find the side, if any, whose points a leap has sent too far because no entry held them.

    They must be put back, or the next deep sketch would draw only entries of those few points.
    """
    sides = zip(point.log_marginals, point.log_targets, strict=True)
    counts = [np.count_nonzero(found - wanted > DEEP) for found, wanted in sides]
    return int(counts[1] <= counts[0]) if all(counts) else None
