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


class Loop(Generic[Point]):
    """`best` has the least error at the problem's own reg, if any iterate got there."""

    last: Point

    def __init__(self, job: Job, standing: Callable[[Point], Standing]) -> None:
        self._job, self._standing, self._least = job, standing, math.inf
        self._limit = len(job.history) + job.settings.max_iter
        self.best: Point | None = None

    def run(self, algorithm: Callable[[Take[Point]], Stop]) -> Stop:
        """The algorithm calls its argument with the name of each step and where that led."""
        try:
            return algorithm(self._take)
        except _StoppedError as stopped:
            return Stop(stopped.args[0])

    def _take(self, step: str, point: Point) -> None:
        job, standing = self._job, self._standing(point)
        final, self.last = standing.reg == job.problem.reg, point
        if final and standing.error < self._least:
            self.best, self._least = point, standing.error
        job.record(step, standing.error, standing.reg, standing.arrays, standing.scalars)
        if standing.verdict:
            raise _StoppedError(standing.verdict)
        if self._least <= job.settings.tol:
            raise _StoppedError(Stop.CONVERGED)
        if len(job.history) >= self._limit:
            raise _StoppedError(Stop.MAX_ITER)
