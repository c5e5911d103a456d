"""Minimising the screened dual with SciPy's L-BFGS-B, as the solver loop directs."""

from collections.abc import Callable, Iterator

import numpy as np

from ...arrays import Array
from ...solution.report import Stop
from .dual import Point, ScreenedDual

REACH = 25.0  # nats that one run may move a variable, so that no trial step overflows
PATIENCE = 100  # iterations of one run without a better error


def minimise(dual: ScreenedDual, start: Array, take: Callable[[str, Point], None]) -> Stop:
    """Alternate projected Sinkhorn sweeps with runs of L-BFGS-B, until `take` raises.

    The sweeps settle variables whose weight is too small for a line search to see. It returns only
    if rounding keeps it from going on.
    """
    point = dual.at(start)
    noise, least = 8 * np.finfo(dual.dtype).eps, point.error

    def advance(step: str, new: Point) -> None:
        nonlocal point, least
        point, least = new, min(least, new.error)
        take(step, new)

    while True:
        before, error = point, least
        advance("sinkhorn", once := _sweep(dual, point))
        advance("sinkhorn", _sweep(dual, once))
        for leap in _leaps(dual, before, once, point):
            advance("leap", leap)
        _run(dual, point, noise, advance)
        level = before.value - point.value < noise * abs(point.value)
        if level and least > 0.9 * error and np.abs(point.x - before.x).max() < 0.01:
            return Stop.FLOAT32 if dual.dtype == np.float32 else Stop.PRECISION


def _sweep(dual: ScreenedDual, point: Point) -> Point:
    """A projected Sinkhorn step on the rows, and then one on the columns."""
    is_row = np.arange(len(point.x)) < dual.split
    rows_set = dual.at(np.where(is_row, point.best_alone, point.x))
    return dual.at(np.where(is_row, rows_set.x, rows_set.best_alone))


def _leaps(dual: ScreenedDual, first: Point, second: Point, third: Point) -> Iterator[Point]:
    """Follow a steady drift in ever longer strides.

    Points that trade only with each other cannot meet both κa and b/κ. Their potentials drift apart
    by the same amount at every sweep, until one side reaches its bound, perhaps 10⁵ nats away.
    """
    point, drift = third, third.x - second.x
    steady = (np.abs(drift) > 1e-3) & (np.abs(drift - (second.x - first.x)) < 0.01 * np.abs(drift))
    drift, stride = drift * steady, 4.0
    while drift.max() > 0 > drift.min():
        room = (point.x[drift < 0] / -drift[drift < 0]).min()
        start = dual.at(np.clip(point.x + min(stride, room) * drift, 0, dual.upper))
        new = _sweep(dual, start)
        onward = (new.x - start.x) @ drift > 0.5 * drift @ drift
        if onward or (stride >= room and new.error <= point.error):
            yield (point := new)
        if not onward or stride >= room:
            return
        stride *= 4


def _run(
    dual: ScreenedDual, start: Point, noise: float, advance: Callable[[str, Point], None]
) -> None:
    """One run of L-BFGS-B on √weight × x, which makes the Hessian's diagonal about 1."""
    from scipy.optimize import Bounds, minimize

    scale = np.sqrt(np.maximum(dual.targets, 1e-200))
    low, high = np.maximum(start.x - REACH, 0), np.minimum(start.x + REACH, dual.upper)
    anchor = trial = (start, 0.0)
    least, waited = start.error, 0

    def objective(z: Array) -> tuple[float, Array]:
        nonlocal trial
        known, level = anchor
        x = np.clip(z / scale, low, high)
        new = known if np.array_equal(z, known.x * scale) else dual.at(x)
        # Near the optimum the value changes by less than its rounding, and a line search would
        # fail. The gradients are still accurate, so integrate them instead.
        change = new.value - known.value
        integral = (new.gradient + known.gradient) @ (new.x - known.x) / 2
        trial = (
            new,
            level + (integral if abs(change - integral) < noise * (1 + abs(new.value)) else change),
        )
        return trial[1], new.gradient / scale

    def iteration(_: Array) -> None:
        nonlocal anchor, least, waited
        anchor = trial
        point = anchor[0]
        advance("l-bfgs-b", point)
        least, waited = (point.error, 0) if point.error < least else (least, waited + 1)
        if waited > PATIENCE or np.abs(point.x - start.x).max() > 0.99 * REACH:
            raise StopIteration

    options = {"ftol": 0, "gtol": 0, "maxiter": 2**30, "maxfun": 2**30, "maxls": 40}
    minimize(
        objective, start.x * scale, jac=True, method="L-BFGS-B",
        bounds=Bounds(low * scale, high * scale), callback=iteration, options=options,
    )  # fmt: skip
