"""The one loop. It steps a solver, keeps the best iteration, and decides when to stop."""

import math
from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, Protocol, Self, TypeAlias, TypeVar

from ..arrays import Array
from ..plans.report import Status

S = TypeVar("S")
#: The arrays and scalars that a checkpoint stores, by name.
Saved: TypeAlias = dict[str, Array | float]


class Iteration(NamedTuple, Generic[S]):
    """Where one step of a solver has led."""

    step: str  # its name, for the history
    state: S
    error: float
    reg: float  # above the problem's during ε-scaling, when the error is that of another problem


class Solver(ABC, Generic[S]):
    """An algorithm, as three methods that the loop calls."""

    reg: float  # of the problem

    @abstractmethod
    def init(self) -> Iteration[S]:
        """Make the first iteration, from a checkpoint if there is one."""

    @abstractmethod
    def step(self, last: Iteration[S]) -> Iteration[S]:
        """Make the iteration that follows `last`."""

    @abstractmethod
    def terminate(self, last: Iteration[S]) -> Status | None:
        """A reason to stop that only the algorithm can see. The loop tests `tol` and `max_iter`."""

    def checkpoint(self, last: Iteration[S]) -> Saved:
        """The arrays and scalars from which `init` can go on."""
        return {}


class Recorder(Protocol):
    """What the loop tells of each iteration. A `Job` is one."""

    def record(self, solver: Solver[S], iteration: Iteration[S]) -> None: ...


class Loop(Generic[S]):
    """One solver's run. A batch makes a loop for each problem, and advances them together."""

    last: Iteration[S]

    def __init__(
        self, solver: Solver[S], tol: float, max_iter: float, recorder: Recorder | None = None
    ) -> None:
        self.solver, self._tol, self._max_iter, self._recorder = solver, tol, max_iter, recorder
        self.count, self.done = 0, False
        self.status = Status.MAX_ITER  # as it stays if its caller stops advancing it
        #: The iteration with the least error at the problem's own reg, if any has got there.
        self.best: Iteration[S] | None = None

    def run(self) -> Self:
        while not self.done:
            self.advance()
        return self

    def advance(self) -> None:
        """Make one iteration, note whether it is the best or the last, and record it."""
        solver = self.solver
        self.last = last = solver.step(self.last) if self.count else solver.init()
        self.count += 1
        if last.reg == solver.reg and last.error < (self.best.error if self.best else math.inf):
            self.best = last
        if status := solver.terminate(last) or self._limit_reached():
            self.status, self.done = status, True
        if self._recorder:
            self._recorder.record(solver, last)

    def _limit_reached(self) -> Status | None:
        if self.best and self.best.error <= self._tol:
            return Status.CONVERGED
        return Status.MAX_ITER if self.count >= self._max_iter else None
