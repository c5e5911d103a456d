"""The one solver loop. An algorithm hands it iterates; it keeps the best, and says when to stop."""

import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from ..arrays import Array
from ..solution.report import Stop
from .job import Job

Point = TypeVar("Point")
Take: TypeAlias = Callable[[str, Point], None]


class Standing(NamedTuple):
    """What the loop must know of an iterate."""

    error: float
    reg: float  # above the problem's during ε-scaling, when the error is that of another problem
    arrays: dict[str, Array]  # with `scalars`, all that a checkpoint needs to go on from here
    scalars: dict[str, Any]
    verdict: Stop | None = None  # a reason to stop that only the algorithm can see


class _StoppedError(Exception):
    """Carries the reason for stopping out through the algorithm, which may be SciPy's."""


class Best(Generic[Point]):
    """`best` has the least error at the problem's own reg, if any iterate got there."""

    def __init__(self, reg: float, tol: float) -> None:
        self._reg, self._tol, self._least = reg, tol, math.inf
        self.best: Point | None = None

    def judge(self, point: Point, error: float, reg: float, verdict: Stop | None) -> Stop | None:
        """Keep an iterate if it is the best so far, and give any reason to stop."""
        if reg == self._reg and error < self._least:
            self.best, self._least = point, error
        return verdict or (Stop.CONVERGED if self._least <= self._tol else None)


class Loop(Best[Point]):
    last: Point

    def __init__(self, job: Job, standing: Callable[[Point], Standing], most: int = 0) -> None:
        super().__init__(job.problem.reg, job.settings.tol)
        self._job, self._standing = job, standing
        self._limit = len(job.history) + (most or job.settings.max_iter)

    def run(self, algorithm: Callable[[Take[Point]], Stop]) -> Stop:
        """The algorithm calls its argument with the name of each step and where that led."""
        try:
            return algorithm(self._take)
        except _StoppedError as stopped:
            return Stop(stopped.args[0])

    def _take(self, step: str, point: Point) -> None:
        error, reg, arrays, scalars, verdict = self._standing(point)
        self.last, stop = point, self.judge(point, error, reg, verdict)
        self._job.record(step, error, reg, arrays, scalars)
        if stop or len(self._job.history) >= self._limit:
            raise _StoppedError(stop or Stop.MAX_ITER)
