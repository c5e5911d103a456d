"""One problem of a batch, solved step by step as `sinkhorn` would solve it."""

from collections.abc import Callable
from typing import Any

from ...solution.report import Stop
from ...transport.problem import Problem
from ..loop import Best
from ..sinkhorn.dual import Iterate
from ..sinkhorn.meter import Meter
from ..sinkhorn.scaling import iterates
from ..sinkhorn.steps import Steps
from ..sinkhorn.verdict import Watch


class Lane(Best[Iterate]):
    """It makes no pass until its first step. `start` gives its first iterate."""

    def __init__(
        self, problem: Problem, meter: Meter, start: Callable[[Problem, Meter], Iterate]
    ) -> None:
        super().__init__(problem.reg, meter.tol)
        self.problem, self._meter, self._start = problem, meter, start
        self.watch = Watch(problem, meter, meter.tol, meter.passes.dtype.itemsize == 4)
        self.history: list[dict[str, Any]] = []
        self.last: Iterate | None = None
        self.stop: Stop | None = None
        self._steps: Steps | None = None

    def step(self) -> tuple[str, Iterate]:
        """Take one: its name, and where it led."""
        meter, problem = self._meter, self.problem
        self._steps = self._steps or iterates(meter, self._start(problem, meter), problem)
        name, point = next(self._steps)
        self.last = point = point.without_sketch()
        self.stop = self.judge(point, point.error, point.problem.reg, self.watch.verdict(point))
        if self.stop:
            self._steps = None  # which frees its sketch
        return name, point

    def result(self) -> Iterate:
        """The best iterate, which takes a pass if none has reached the problem's reg."""
        if self.best:
            return self.best
        if self.last:
            return self._meter.final(self.problem, self.last)
        return self._meter.balanced(self.problem, *self.problem.log_weights, sketch=False)
