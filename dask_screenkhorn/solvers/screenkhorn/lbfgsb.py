"""Minimising the screened dual with SciPy's L-BFGS-B."""

from collections.abc import Callable, Iterator
from contextvars import copy_context
from functools import partial

import numpy as np
from greenlet import getcurrent, greenlet

from ...arrays import Array
from ...plans.report import Status
from ..loop import Iteration, Saved, Solver
from .dual import DualPoint, ScreenedDual

REACH = 25.0  # nats that one run may move a variable, so that no trial step overflows
MOST_IDLE_STEPS = 100  # A run of L-BFGS-B ends after this many iterations without a better error.


class ScreenedDescent(Solver[DualPoint]):
    """Projected Sinkhorn sweeps, in turn with runs of L-BFGS-B.

    The sweeps settle variables whose weight is too small for a line search to see.
    """

    def __init__(self, dual: ScreenedDual, start: Array, reg: float, tol: float) -> None:
        self._dual, self._start, self.reg, self._tol = dual, start, reg, tol
        self._noise = 8 * float(np.finfo(dual.dtype).eps)
        self._stuck = False

    def init(self) -> Iteration[DualPoint]:
        point = self._dual.at(self._start)
        self._least, self._round = point.error, _round(self._dual, point, self._noise)
        self._before = point, self._least  # where this round began, and the least error by then
        return self._iteration(*next(self._round))

    def step(self, last: Iteration[DualPoint]) -> Iteration[DualPoint]:
        if step := next(self._round, None):
            return self._iteration(*step)
        (before, least), point = self._before, last.state
        level = before.value - point.value < self._noise * abs(point.value)
        still = np.abs(point.x - before.x).max() < 0.01
        self._stuck = bool(level and still and self._least > 0.9 * least)
        self._round, self._before = _round(self._dual, point, self._noise), (point, self._least)
        return self._iteration(*next(self._round))

    def terminate(self, last: Iteration[DualPoint]) -> Status | None:
        """Stop once a whole round has gained nothing beyond rounding."""
        if not self._stuck or last.error <= self._tol:
            return None
        return Status.FLOAT32 if self._dual.dtype == np.float32 else Status.PRECISION

    def checkpoint(self, last: Iteration[DualPoint]) -> Saved:
        return {"x": last.state.x}

    def _iteration(self, name: str, point: DualPoint) -> Iteration[DualPoint]:
        self._least = min(self._least, point.error)
        return Iteration(name, point, point.error, self.reg)


def _round(dual: ScreenedDual, start: DualPoint, noise: float) -> Iterator[tuple[str, DualPoint]]:
    """Two sweeps, long strides along any drift that they show, and one run of L-BFGS-B."""
    yield "sinkhorn", (once := _sweep(dual, start))
    yield "sinkhorn", (point := _sweep(dual, once))
    for point in _extrapolations(dual, start, once, point):  # noqa: B020
        yield "leap", point
    # SciPy reports each iteration to a callback. A greenlet pauses it there until the next step.
    run = greenlet(partial(copy_context().run, _lbfgsb, dual, point, noise, getcurrent().switch))
    try:
        while found := run.switch():
            yield "l-bfgs-b", found
    finally:
        run.throw()


def _sweep(dual: ScreenedDual, point: DualPoint) -> DualPoint:
    """Take a projected Sinkhorn step on the rows, and then one on the columns."""
    is_row = np.arange(len(point.x)) < dual.split
    rows_set = dual.at(np.where(is_row, point.best_alone, point.x))
    return dual.at(np.where(is_row, rows_set.x, rows_set.best_alone))


def _extrapolations(
    dual: ScreenedDual, first: DualPoint, second: DualPoint, third: DualPoint
) -> Iterator[DualPoint]:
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


def _lbfgsb(
    dual: ScreenedDual, start: DualPoint, noise: float, report: Callable[[DualPoint], None]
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
        report(point)
        least, waited = (point.error, 0) if point.error < least else (least, waited + 1)
        if waited > MOST_IDLE_STEPS or np.abs(point.x - start.x).max() > 0.99 * REACH:
            raise StopIteration

    options = {"ftol": 0, "gtol": 0, "maxiter": 2**30, "maxfun": 2**30, "maxls": 40}
    minimize(
        objective, start.x * scale, jac=True, method="L-BFGS-B",
        bounds=Bounds(low * scale, high * scale), callback=iteration, options=options,
    )  # fmt: skip
