"""What surrounds any solver: the scheduler, the history, the checkpoint and the clean-up."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ..costs.checksum import checksum, known_by_sample
from ..costs.cost import Cost
from ..costs.tiled import tiled
from ..errors import ConvergenceWarning
from ..io.arguments import warn_caller
from ..io.location import Location
from ..options import RunOptions
from ..plans.report import Report, Status
from ..problem import Problem
from ..runtime.fingerprints import CostChangedError
from ..runtime.memory import Needs
from ..runtime.runner import Runner, current_runner
from .checkpoint import Checkpoint
from .loop import Iteration, Loop, Saved, Solver

S = TypeVar("S")


class Job:
    """One call of a solver. `cost` and `problem` are on the points of positive weight alone."""

    cost: Cost

    def __init__(
        self,
        solver: str,
        problem: Problem,
        run: RunOptions,
        runner: Runner,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.solver, self.problem, self.run, self.runner = solver, problem, run, runner
        self.checkpoint, self._size = checkpoint, math.prod(problem.shape)
        self.history = list(checkpoint.history) if checkpoint else []
        self._limit, self._began = len(self.history) + run["max_iter"], time.monotonic()

    def use(self, cost: Cost, needs: Needs, *, any_order: bool = True) -> None:
        """Take the part of this cost that has weight, and ready it under a memory plan.

        With `any_order` the cost may sort its points. A resumed job checks here that the cost is
        the checkpoint's.
        """
        rows, cols = map(np.flatnonzero, (self.problem.a, self.problem.b))
        part, self._size = cost.subset(rows, cols, any_order=any_order), cost.size
        if self.history and hasattr(self, "cost"):  # a later phase, which can share cached tiles
            same = all(map(np.array_equal, part.positions, self.cost.positions))
            part = self.cost if same and type(part) is type(self.cost) else part
        elif self.checkpoint and self.checkpoint.fingerprint:
            part.expect(self.checkpoint.fingerprint)
        self.cost = part.on(self.runner, with_workdir(needs, self.run))
        self.problem = self.problem.on(self.cost)
        if self.checkpoint and known_by_sample(self.cost):
            stored = self.saved("checksum")
            self.checkpoint.include(
                checksum=checksum(tiled(self.cost), stored[0] if stored else None)
            )

    def posed(self, problem: Problem, cost: Cost) -> "Job":
        """This job, with its history and checkpoint, on a problem that stands in for its own."""
        other = copy.copy(self)
        other.problem, other.cost = problem, cost
        return other

    def restart(self, **scalars: float) -> None:
        """Forget the saved state, since another stand-in follows, which these scalars identify."""
        if self.checkpoint:
            self.checkpoint.restart(scalars)

    @property
    def passes(self) -> float:
        """The work done so far, in passes: entries read or computed, over the cost's size."""
        return self.runner.entries / self._size

    @property
    def iterations_left(self) -> int:
        return self._limit - len(self.history)

    def loop(self, solver: Solver[S], max_iter: int | None = None) -> Loop[S]:
        """Run a solver, and record each of its iterations."""
        return Loop(solver, self.run["tol"], max_iter or self.iterations_left, self).run()

    def record(self, solver: Solver[S], iteration: Iteration[S]) -> None:
        """Add an iteration to the history, and tell the progress bar, checkpoint and callback."""
        self.history.append(record := self.describe(len(self.history) + 1, iteration))
        self.runner.progress.note(f"iteration {len(self.history)}, error {iteration.error:.1e}")
        if self.checkpoint:
            self.save(solver.checkpoint(iteration))
        if callback := self.run["callback"]:
            callback(record)

    def describe(self, number: int, iteration: Iteration[S]) -> dict[str, Any]:
        """The history's record of an iteration that has just ended."""
        step, _, error, reg = iteration
        record = {"iteration": number, "step": step, "error": error, "reg": reg}
        return record | {"passes": self.passes, "seconds": time.monotonic() - self._began}

    def save(self, state: Saved) -> None:
        """Offer a solver's arrays and scalars to the checkpoint."""
        if self.checkpoint:
            self.checkpoint.offer(self.problem, self.cost.fingerprint(), state, self.history)

    def saved(self, *names: str) -> list[Any] | None:
        """What an earlier call saved under these names, if it saved them all."""
        return self.checkpoint.find(self.problem, names) if self.checkpoint else None

    def report(
        self, status: Status, history: list[dict[str, Any]] | None = None, **figures: Any
    ) -> Report:
        """Why the solver stopped, in words. The caller fills in the plan's own figures."""
        text = status.describe(self.run["tol"], self.run["max_iter"], self.problem.reg, **figures)
        history = self.history if history is None else history
        return Report(self.solver, status is Status.CONVERGED, text, self.passes, 0.0, 0.0, history)


def with_workdir(needs: Needs, run: RunOptions) -> Needs:
    """Add the user's `workdir`, if there is one, to what the memory plan is told."""
    if run["workdir"] is None:
        return needs
    return replace(needs, workdir=Location.of(run["workdir"], run["storage_options"]))


@contextmanager
def running(
    solver: str,
    problem: Problem,
    run: RunOptions,
    budgets: tuple[int, int] | None = None,
    *identity: object,
) -> Iterator[Job]:
    """Open a job on the current scheduler. The caller must then give it a cost to `use`.

    Screenkhorn's `budgets` and any further `identity` tell its checkpoint from another problem's.
    However the job ends, its checkpoint is written, and its tasks and work store are removed.
    """
    checkpoint = None
    if run["checkpoint"] is not None:
        location = Location.of(run["checkpoint"], run["storage_options"])
        checkpoint = Checkpoint(location, solver, problem, budgets, identity)
    with current_runner(run["progress"]) as runner:
        job = Job(solver, problem, run, runner, checkpoint)
        try:
            yield job
        except BaseException as error:
            if hasattr(job, "cost"):
                job.cost.release()
            if checkpoint and isinstance(error, CostChangedError):
                raise checkpoint.foreign("the cost's entries differ") from None
            raise
        finally:
            if checkpoint:
                checkpoint.flush()


def warn_unconverged(result: Any) -> None:
    if not result.converged:
        warn_caller(result.status, ConvergenceWarning)
