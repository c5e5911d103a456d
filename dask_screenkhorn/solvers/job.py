"""What surrounds any solver: the operator, history, checkpoints and clean-up."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..costs.clouds import known_by_sample
from ..costs.cost import Cost, content_hash
from ..engine.current import current_runner
from ..engine.fingerprints import CostChangedError
from ..engine.gathered import Gathered, Transform
from ..engine.memory import MemoryBudget, Needs, budget_memory
from ..engine.passes import Vectors
from ..engine.placement import find_workdir, stage
from ..engine.runner import Runner
from ..errors import ConvergenceWarning
from ..io.arguments import warn_caller
from ..io.location import Location
from ..io.workstore import WorkStore
from ..solution.coupling import Coupling
from ..solution.report import Report, Screening, Stop
from ..solution.solution import Solution
from ..transport.checksum import checksum
from ..transport.forms import as_cost
from ..transport.logs import log_sum
from ..transport.operator import Operator
from ..transport.pointcloud import PointCloud
from ..transport.problem import Problem
from ..transport.sums import Sums
from .checkpoint import Checkpoint, State
from .settings import Settings


class Task(NamedTuple):
    """What a solver asks of a job."""

    solver: str
    needs: Needs
    budgets: tuple[int, int] | None = None  # Screenkhorn's
    identity: tuple[Any, ...] = ()  # what else tells its problem from another, for a checkpoint
    in_order: bool = False  # its points must stay in the cost's order
    reproducible: bool = False  # it needs each entry to be the same in every pass


def prepare(
    runner: Runner, task: Task, M: Any, problem: Problem, settings: Settings
) -> tuple[MemoryBudget, Location | None]:
    """The memory budget, and the folder for a work store if that needs one. Reads nothing."""
    cost = Cost(M._source) if isinstance(M, PointCloud) else as_cost(M, problem.reg)[0]
    workdir = settings.locate(settings.workdir)
    needs = replace(task.needs, prefers_store=bool(workdir))
    budget = budget_memory(cost, problem.support, runner.resources(), needs)
    return budget, find_workdir(budget, workdir)


class Job:
    """One solve in progress. `problem` is the `given` one, in the order that its passes use."""

    def __init__(self, task: Task, given: Problem, settings: Settings) -> None:
        self.task, self.given, self.settings = task, given, settings
        self.checkpoint, self._began = None, time.monotonic()
        if location := settings.locate(settings.checkpoint):
            capped = () if given.capped is None else (given.capped,)
            identity = content_hash(
                given.a, given.b, given.reg, given.rho, task.budgets, *capped, *task.identity
            )
            self.checkpoint = Checkpoint(location, task.solver, identity)
        self.resumed = self.checkpoint.found if self.checkpoint else None
        self.history = list(self.resumed.history) if self.resumed else []
        self._checksum: dict[str, Array] = {}  # of a metric function, for the checkpoint
        self._store: WorkStore | None = None
        self.earlier: tuple[dict[str, Array], dict[str, Any]] = {}, {}  # of a finished phase

    def set_up(self, M: Any, stack: ExitStack) -> None:
        task, settings, self._stack = self.task, self.settings, stack
        cleanup = stack.enter_context(ExitStack())  # runs after the runner has stopped its tasks
        runner = stack.enter_context(current_runner(settings.progress))
        budget, workdir = prepare(runner, task, M, self.given, settings)
        if workdir:
            self._store = WorkStore(workdir)
            cleanup.callback(self._store.remove)
            runner.everywhere(self._store.check_visible)
        cost, self._earlier_passes = as_cost(M, self.given.reg, settings.progress)
        if task.reproducible:
            cost = replace(cost, source=cost.source.reproducible())
        copy = None
        if self._store and budget.staged:
            copy = stage(cost, self._store.location / "cost")
            self._earlier_passes += 1
        expected = self.resumed.fingerprint if self.resumed else None
        self.operator = operator = Operator(cost, self.given.support, expected)
        stack.push(lambda failure, *_: operator.release() if failure else None)
        needs = replace(task.needs, prefers_store=settings.workdir is not None)
        self.passes = operator.on(
            runner, needs, reorder=not task.in_order, copy=copy, budget=budget
        )
        self.problem = self.passes.reordered(self.given)
        if self.checkpoint and known_by_sample(cost):
            stored = self.resumed.arrays.get("checksum") if self.resumed else None
            self._checksum = {"checksum": checksum(self.passes, stored)}

    @property
    def passes_made(self) -> float:
        return self._earlier_passes + self.passes.count

    def gather(self, rows: Vectors, cols: Vectors, transform: Transform | None) -> Gathered:
        """Dense tiles of the rows and columns that are "wanted", which last as long as the job."""
        engine = self.passes.engine
        store = self._store if engine.budget.gathered_in_store else None
        return self._stack.enter_context(closing(Gathered(engine, rows, cols, transform, store)))

    def remember(self, arrays: dict[str, Array], scalars: dict[str, Any]) -> None:
        """Offer the solver's state to the checkpoint."""
        if self.checkpoint and (fingerprint := self.operator.fingerprint.value):
            arrays, scalars = self.earlier[0] | arrays, self.earlier[1] | scalars
            arrays = arrays | self._checksum
            self.checkpoint.offer(State(fingerprint, arrays, scalars, list(self.history)))

    def entry(self, before: int, step: str, error: float, reg: float) -> dict[str, Any]:
        """The record of an iteration that has just ended, with so many before it."""
        record = {"iteration": before + 1, "step": step, "error": error, "reg": reg}
        return record | {"passes": self.passes_made, "seconds": time.monotonic() - self._began}

    def record(
        self, step: str, error: float, reg: float, arrays: dict[str, Array], scalars: dict[str, Any]
    ) -> None:
        """Close an iteration."""
        self.history.append(record := self.entry(len(self.history), step, error, reg))
        self.passes.engine.runner.progress.note(f"iteration {len(self.history)}, error {error:.1e}")
        self.remember(arrays, {"reg": reg, **scalars})
        if self.settings.callback:
            self.settings.callback(record)

    def finish(
        self, sums: Sums, stop: Stop, screening: Screening | None = None, **figures: Any
    ) -> Solution:
        """The solution of the job's own problem, from sums in the order of its passes."""
        sums = sums.outward(self.passes)
        return self.solution(
            self.given, self.operator, sums, stop, self.history, screening, figures
        )

    def solution(
        self, problem: Problem, operator: Operator, sums: Sums, stop: Stop,
        history: list[dict[str, Any]], screening: Screening | None, figures: dict[str, Any],
    ) -> Solution:  # fmt: skip
        """The solution whose plan has these sums. One that is not finite has not converged."""
        log_mass = log_sum(sums.log_rows)
        coupling = Coupling(
            problem, operator, str(operator.fingerprint.value or operator.fingerprint.expected),
            operator.cost.recipe, (sums.f, sums.g), (sums.log_rows, sums.log_cols),
            operator.offsets,
        )  # fmt: skip

        def solution(stop: Stop) -> Solution:
            status = stop.status(tol=self.settings.tol, max_iter=self.settings.max_iter, **figures)
            mass, skipped = np.exp([log_mass, sums.log_skipped]).tolist()
            paid = coupling.paid(*map(np.exp, coupling.log_marginals))
            report = Report(
                self.task.solver, stop is Stop.CONVERGED, status, self.passes_made,
                value_linear=mass * sums.mean_cost + paid, history=history, skipped=skipped,
                entropy=-mass * (sums.mean_log + log_mass) if mass else 0.0,
            )  # fmt: skip
            return Solution(coupling, report, screening)

        with np.errstate(over="ignore", invalid="ignore"):
            found = solution(stop)
            if not np.isfinite(found.value + found.marginal_error):
                found = solution(Stop.OVERFLOW)
                _ = found.value, found.marginal_error  # made here, where overflow is expected
        return found


@contextmanager
def running(task: Task, M: Any, problem: Problem, settings: Settings) -> Iterator[Job]:
    """However a job ends, its checkpoint is written, and its tasks and work store are removed."""
    job = Job(task, problem, settings)
    with ExitStack() as stack:
        try:
            job.set_up(M, stack)
            yield job
        except CostChangedError:
            if job.checkpoint:
                raise job.checkpoint.foreign("the cost's entries differ") from None
            raise
        finally:
            if job.checkpoint:
                job.checkpoint.flush()


def warn_unconverged(solution: Any) -> None:
    if not solution.converged:
        warn_caller(solution.status, ConvergenceWarning)
