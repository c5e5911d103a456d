"""The two exact iterations. Each yields, for ever, the name of a step and where it led."""

from collections.abc import Iterator
from typing import TypeAlias

from .dual import Iterate, Meter
from .sketch import sketch_step

Steps: TypeAlias = Iterator[tuple[str, Iterate]]

# In nats, by whether a pass sets the rows itself. If it does not, too long a step wrecks them.
RADIUS, LARGEST_RADIUS = {False: 3.0, True: 8.0}, 64.0
WILD = 1.5  # above this error the plan is too far off for its sketch to say anything


def classic_steps(meter: Meter, point: Iterate, noise: float) -> Steps:
    """Sinkhorn's iteration: make the columns exact, then the rows."""
    while True:
        point = meter.at(point.problem, *point.fitted(1))
        if not meter.whole_rows:  # else that pass has set the rows too
            point = meter.at(point.problem, *point.fitted(0))
        yield "sinkhorn", point


def screened_steps(meter: Meter, point: Iterate, noise: float) -> Steps:
    """One pass a step. A step from the sketch is kept only if it lowers the true dual, and
    Sinkhorn's step, which always does, takes over when it does not."""
    assert meter.sampler
    radius = RADIUS[meter.whole_rows] + meter.sampler.depth / 2
    while True:
        accepted = False
        if point.sums.sketch and (meter.whole_rows or point.error < WILD or point.gain(0) < 0.1):
            f, g = point.potentials
            x, y, boxed = sketch_step(point, radius, meter.sampler)
            for name, length in (("sketch", 1.0), ("half sketch", 0.5)):
                trial = meter.at(point.problem, f + length * x, g + length * y)
                accepted = trial.error < point.error / 2 or point.rise_to(trial, noise) <= 0
                yield name, trial
                if accepted:
                    point = trial
                    radius = min(2 * radius, LARGEST_RADIUS) if boxed and length == 1 else radius
                    break
                radius = max(radius / 2, 1e-3)
        if not accepted:
            axis = int(meter.whole_rows or point.gain(1) > point.gain(0))
            point = meter.at(point.problem, *point.fitted(axis))
            yield "sinkhorn", point


METHODS = {"screened": screened_steps, "classic": classic_steps}
