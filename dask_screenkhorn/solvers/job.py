"""What surrounds either solver: checks, the memory plan, history, checkpoints and clean-up."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ..arrays import Array
from ..costs.cost import Cost, content_hash
from ..costs.opening import open_cost
from ..engine.current import current_runner
from ..engine.engine import CostChangedError, Engine
from ..engine.memory import MemoryPlan, Needs, plan_memory
from ..engine.placement import find_workdir, stage
from ..engine.runner import Runner
from ..errors import ConvergenceWarning
from ..io.arguments import count, positive, warn_caller
from ..io.location import Location, Options, PathLike, is_url
from ..io.workstore import WorkStore
from ..solution.coupling import Coupling
from ..solution.report import Report, Screening, Stop
from ..solution.solution import Solution
from ..transport.forms import as_cost, open_input
from ..transport.pointcloud import PointCloud
from ..transport.problem import Problem
from ..transport.sums import Sums
from .checkpoint import Checkpoint, State

Callback: TypeAlias = Callable[[dict[str, Any]], object]


@dataclass(frozen=True)
class Settings:
    """How to run a solve, as against what to solve."""

    tol: float
    max_iter: int
    workdir: PathLike | None = None
    checkpoint: PathLike | None = None
    progress: bool | None = None
    callback: Callback | None = None
    storage_options: Options = None

    def open(self, M: Any) -> Any:
        """Check the settings, and open the cost without making a pass."""
        positive(self.tol, "tol")
        count(self.max_iter, "max_iter")
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function of one record, not {self.callback!r}")
        if self.storage_options and not any(map(is_url, (M, self.workdir, self.checkpoint))):
            raise ValueError(
                "storage_options were given, but M, workdir and checkpoint are no URLs"
            )
        return open_input(M, self.storage_options)

    def locate(self, path: PathLike | None) -> Location | None:
        return None if path is None else Location.of(path, self.storage_options)


def plan_job(
    runner: Runner, M: Any, problem: Problem, needs: Needs, settings: Settings
) -> tuple[MemoryPlan, Location | None]:
    """The memory plan, and the folder for a work store if the plan needs one. Reads nothing."""
    cost = Cost(M._source) if isinstance(M, PointCloud) else as_cost(M, problem.reg)[0]
    workdir, resources = settings.locate(settings.workdir), runner.resources()
    plan = plan_memory(cost, problem.support, resources, replace(needs, workdir=bool(workdir)))
    return plan, find_workdir(plan, workdir)


class Job:
    """One solve in progress."""

    def __init__(
        self, solver: str, problem: Problem, settings: Settings, checkpoint: Checkpoint | None
    ) -> None:
        self.solver, self.problem, self.settings = solver, problem, settings
        self._checkpoint, self._began = checkpoint, time.monotonic()
        self.resumed = checkpoint.found if checkpoint else None
        self.history = list(self.resumed.history) if self.resumed else []
        self._last_iteration = len(self.history) + settings.max_iter
        self.store: WorkStore | None = None

    def set_up(self, M: Any, needs: Needs, stack: ExitStack) -> None:
        cleanup = stack.enter_context(ExitStack())  # runs after the runner has stopped its tasks
        runner = stack.enter_context(current_runner(self.settings.progress))
        self.plan, workdir = plan_job(runner, M, self.problem, needs, self.settings)
        if workdir:
            self.store = WorkStore(workdir)
            cleanup.callback(self.store.remove)
            runner.everywhere(self.store.check_visible)
        self.cost, passes = as_cost(M, self.problem.reg, self.settings.progress)
        cost = self.cost
        if self.store and self.plan.staged_bytes:
            cost, passes = _stage(cost, self.store), passes + 1
            self.plan, _ = plan_job(runner, cost, self.problem, needs, self.settings)
        expected = self.resumed.fingerprint if self.resumed else None
        self.engine = Engine(runner, cost, self.plan.layout, expected)
        self.engine.passes += passes

    @property
    def out_of_iterations(self) -> bool:
        return len(self.history) >= self._last_iteration

    def remember(self, arrays: dict[str, Array], **scalars: Any) -> None:
        """Offer the solver's state to the checkpoint."""
        if self._checkpoint and self.engine.fingerprint:
            state = State(self.engine.fingerprint, arrays, scalars, list(self.history))
            self._checkpoint.offer(state)

    def record(
        self, step: str, error: float, reg: float, arrays: dict[str, Array], **scalars: Any
    ) -> None:
        """Close an iteration."""
        record = {"iteration": len(self.history) + 1, "step": step, "error": error, "reg": reg}
        record |= {"passes": self.engine.passes, "seconds": time.monotonic() - self._began}
        self.history.append(record)
        self.engine.runner.progress.note(f"iteration {len(self.history)}, error {error:.1e}")
        self.remember(arrays, reg=reg, **scalars)
        if self.settings.callback:
            self.settings.callback(record)

    def finish(
        self, sums: Sums, stop: Stop, screening: Screening | None = None, **figures: Any
    ) -> Solution:
        """The solution whose plan has these sums."""
        rows = np.exp(sums.log_rows)
        entropy = -float(rows @ (sums.mean_log + np.where(rows > 0, sums.log_rows, 0)))
        status = stop.status(tol=self.settings.tol, max_iter=self.settings.max_iter, **figures)
        report = Report(
            self.solver, stop is Stop.CONVERGED, status, self.engine.passes,
            float(rows @ sums.mean_cost), entropy, self.history,
        )  # fmt: skip
        coupling = Coupling(
            self.problem, self.cost, str(self.engine.fingerprint), (sums.f, sums.g),
            (sums.log_rows, sums.log_cols), self.cost.recipe,
        )  # fmt: skip
        return Solution(coupling, report, screening)


@contextmanager
def running(
    solver: str, M: Any, problem: Problem, needs: Needs, settings: Settings
) -> Iterator[Job]:
    """However a job ends, its checkpoint is written, and its tasks and work store are removed."""
    checkpoint = None
    if location := settings.locate(settings.checkpoint):
        identity = content_hash(problem.a, problem.b, problem.reg, problem.rho, needs.kept)
        checkpoint = Checkpoint(location, solver, identity)
    job = Job(solver, problem, settings, checkpoint)
    with ExitStack() as stack:
        try:
            job.set_up(M, needs, stack)
            yield job
        except CostChangedError:
            if checkpoint:
                raise checkpoint.foreign("the cost's entries differ") from None
            raise
        finally:
            if checkpoint:
                checkpoint.flush()


def warn_unconverged(solution: Solution) -> None:
    if not solution.converged:
        warn_caller(solution.status, ConvergenceWarning)


def _stage(cost: Cost, store: WorkStore) -> Cost:
    """Copy a matrix that is too large for the workers from the driver's memory to the store."""
    location = store.location / "cost"
    stage(cost, location)
    stored = open_cost(location.url, storage_options=location.options)
    return replace(stored, adjustments=cost.adjustments)
