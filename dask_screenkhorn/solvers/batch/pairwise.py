"""`pairwise`: the transport cost between every two of a set of histograms."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...arrays import Array
from ...checks import make_exact_problem, make_problem
from ...costs.cost import Cost
from ...costs.opening import CostLike, as_cost
from ...costs.passes.summing import check_entries
from ...costs.ranges import sampled_range
from ...errors import ConvergenceWarning
from ...io.arguments import warn_caller
from ...io.labels import are_named, labels_of
from ...kernels.transport import bounds
from ...options import RunOptions, checks_keywords, complete
from ...plans.report import Status
from ...problem import StrandedError
from ...runtime.memory import Needs
from ...runtime.tasks import check_cancelled
from ..exact.iteration import ColumnGeneration
from ..exact.solver import TOL, exact_needs
from ..exact.start import first_network
from ..job import Job, running
from ..loop import Iteration, Saved, Solver
from .dense import small_costs
from .histograms import check_equal_totals, mean_shares, noun, read_histograms
from .images import as_columns
from .sharing import MEMBERS
from .solver import solve_batch

if TYPE_CHECKING:
    import pandas as pd

# A task solves at most this many pairs, and an iteration has this many tasks for each thread.
TASK_PAIRS, WAVES = MEMBERS, 8
PAIR_BYTES = 96  # on the driver
STATUSES = np.array([status.value for status in Status], object)
UNSOLVED = 1e300  # the error of a pair that has no plan, or none yet
NO_PLAN = math.inf, UNSOLVED, Status.INFEASIBLE

Outcome: TypeAlias = tuple[float, float, Status]  # a pair's value, error and status


@dataclass(frozen=True)
class Distances:
    """Three k × k matrices, which are DataFrames if the histograms have names.

    `values[p, q]` is the `value_linear` of the plan from histogram p to histogram q, or inf if
    there is none. `errors` has its `gap`, or with a `reg` its `marginal_error`. `statuses` has the
    value of the `Status` that its solve ended with. NumPy reads this object as `values`.
    """

    values: "Array | pd.DataFrame"
    errors: "Array | pd.DataFrame" = field(repr=False)
    statuses: "Array | pd.DataFrame" = field(repr=False)
    converged: bool  # whether all have
    status: str

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype, copy=copy)


@checks_keywords
def pairwise(
    A: ArrayLike, M: CostLike, reg: float | None = None, **run: Unpack[RunOptions]
) -> Distances:
    """The cost ⟨P, M⟩ of moving each column of A (n × k) to each other one.

    P is the plan of `emd`, or with a `reg` of `sinkhorn`. M is n × n, and the columns have equal
    totals. `tol` and `max_iter` apply to each pair, and the `callback` is called for each round of
    pairs. On a `Grid`, A is a list or a stack of arrays of its shape. The other arguments are as
    for `sinkhorn`.
    """
    run = complete(run, M, TOL) if reg is None else complete(run, M)
    cost = as_cost(M, run["storage_options"])
    if cost.shape[0] != cost.shape[1]:
        raise ValueError(
            f"M must be square, from the histograms' points to the same points, not {cost.shape}"
        )
    A = as_columns(A, cost, 0, "A")
    (sources, precision), (targets, _) = (read_histograms(A, cost, axis, "A") for axis in (0, 1))
    check_equal_totals(sources, precision, cost)
    weights = mean_shares(sources), mean_shares(targets)
    problem = (
        make_exact_problem(*weights, cost) if reg is None else make_problem(*weights, cost, reg)
    )
    with running("pairwise", problem, run, None, sources) as job:
        cost = cost.prepared(problem.reg, job.runner)
        needs = Needs(driver=PAIR_BYTES * len(sources) ** 2)
        job.use(cost if reg else cost.reproducible(), needs, any_order=False)
        job.loop(solver := AllPairs(job, cost, sources, targets), sys.maxsize)
    values, errors, codes = solver.found
    statuses, text = STATUSES[codes.astype(int)], "converged: every pair is within tol"
    if (failed := np.argwhere(statuses != Status.CONVERGED.value)).size:
        text = (
            f"{statuses[*failed[0]]}: {len(failed)} of {values.size} pairs did not converge. The "
            f"first is from {noun(cost)} {failed[0, 0]} to {noun(cost)} {failed[0, 1]}"
        )
        warn_caller(text, ConvergenceWarning)
    matrices: list[Any] = [values, np.where(errors < UNSOLVED, errors, np.inf), statuses]
    if (labels := labels_of(A, 1)) and are_named(labels):
        import pandas as pd

        matrices = [pd.DataFrame(own, labels.index, labels.index) for own in matrices]
    return Distances(matrices[0], matrices[1], matrices[2], not failed.size, text)


class AllPairs(Solver[None]):
    """Solves the pairs in rounds.

    A small cost goes whole to each worker, which solves pairs by itself. On a large one each solve
    is spread over the workers in turn.
    """

    def __init__(self, job: Job, cost: Cost, sources: Array, targets: Array) -> None:
        self._job, self.reg, count = job, job.problem.reg, len(sources)
        run = job.run | {"checkpoint": None, "callback": None}
        self._problems, self._symmetric = _Problems(cost, sources, targets, self.reg, run), False
        by_products = self.reg and job.cost.has_products
        if not by_products and (costs := small_costs(job.cost)) is not None:
            check_entries(costs, *job.cost.positions)
            a, b = sources[:, job.cost.positions[0]], targets[:, job.cost.positions[1]]
            run |= {"progress": False, "workdir": None, "storage_options": None}
            costs, order = np.array(costs, np.float64, order="C"), None
            if not self.reg and np.abs(costs).max() < 1e290:
                order = costs.argsort(axis=1).astype(np.int32)
            self._problems = _Problems(costs, a, b, self.reg, run, order)
            self._symmetric = np.array_equal(costs, costs.T) and np.array_equal(a, b)
        elif job.cost.has_products:
            self._symmetric = np.array_equal(sources, targets) and _is_symmetric(job.cost)
        #: The values, the errors, and the places of the statuses in `STATUSES`.
        self.found = np.full((3, count, count), UNSOLVED)
        if saved := job.saved("distances"):
            self.found[:] = saved[0]
        left = (self.found[1] > run["tol"]) | (self.found[2] != _code(Status.CONVERGED))
        self._left = np.argwhere(np.triu(left) if self._symmetric else left)

    def init(self) -> Iteration[None]:
        return self.step()

    def step(self, last: Iteration[None] | None = None) -> Iteration[None]:
        small = isinstance(self._problems.cost, np.ndarray)
        tasks = WAVES * self._job.cost.room.threads if small else 1
        pairs, self._left = np.split(self._left, [tasks * (TASK_PAIRS if small or self.reg else 1)])
        if len(pairs):
            tasks = math.ceil(len(pairs) / TASK_PAIRS) if self.reg else min(tasks, len(pairs))
            parts, solve = np.array_split(pairs, tasks), _Problems.solve
            found = (
                self._job.runner.map("pairs", solve, self._problems, parts)
                if small
                else [solve(self._problems, pairs)]
            )
            self.found[:, *pairs.T] = np.concatenate(found).T
            if self._symmetric:
                self.found[:, *pairs.T[::-1]] = self.found[:, *pairs.T]
        return Iteration("pairs", None, float(self.found[1].max()), self.reg)

    def terminate(self, last: Iteration[None]) -> Status | None:
        """Once all have been solved, each pair has its own status."""
        return None if len(self._left) else Status.CONVERGED

    def checkpoint(self, last: Iteration[None]) -> Saved:
        return {"distances": self.found.copy()}


class _Problems(NamedTuple):
    """All that is needed to solve any pair. A small cost is an array."""

    cost: Cost | Array
    sources: Array
    targets: Array
    reg: float
    run: RunOptions
    order: Array | None = None  # of each row's costs, if they are a finite array

    def solve(self, pairs: Array) -> Array:
        """A row for each pair: its value, its error and its status."""
        a, b = self.sources.take(pairs[:, 0], 0), self.targets.take(pairs[:, 1], 0)
        b *= (a.sum(axis=1) / b.sum(axis=1))[:, None]
        try:
            found = list(self._entropic(a, b) if self.reg else self._exact(a, b))
        except StrandedError:  # which says that some pair has no plan, but not which
            if len(pairs) > 1:
                return np.concatenate([self.solve(own[None]) for own in pairs])
            found = [NO_PLAN]
        found = [NO_PLAN if own[2] is Status.INFEASIBLE else own for own in found]
        return np.array([(value, error, _code(status)) for value, error, status in found])

    def _entropic(self, A: Array, B: Array) -> Iterator[Outcome]:
        for own in solve_batch(A.T, B.T, as_cost(self.cost), self.reg, self.run):
            yield own.value_linear, own.marginal_error, own.reason

    def _exact(self, A: Array, B: Array) -> Iterator[Outcome]:
        """On a small finite cost one compiled call mostly proves its plan. `emd` does the rest."""
        for a, b in zip(A, B, strict=True):
            check_cancelled()
            if self.order is not None and isinstance(self.cost, np.ndarray):
                upper, lower, size = bounds(self.cost, self.order, a, b)
                if (gap := abs(upper - lower) / (size or 1e-300)) <= self.run["tol"]:
                    yield upper, gap, Status.CONVERGED
                    continue
            yield self._by_emd(a, b)

    def _by_emd(self, a: Array, b: Array) -> Outcome:
        problem = make_exact_problem(a, b, cost := as_cost(self.cost))
        with running("emd", problem, self.run) as job:
            job.use(cost.reproducible(), exact_needs(problem, cost))
            loop = job.loop(ColumnGeneration(first_network(job, None), self.run["tol"]))
            job.cost.release()
        plan, duals, _ = loop.last.state
        return plan.cost, plan.gap(duals), loop.status


def _is_symmetric(cost: Cost) -> bool:
    """Whether a wide kernel and its transpose have the same product with a random vector."""
    logs, reg = np.random.default_rng(0).normal(size=cost.shape[0]), sampled_range(cost) or 1.0
    down, across = (cost.log_products(logs, reg, axis) for axis in (0, 1))
    return np.allclose(down, across, 0, 1e-13)


def _code(status: Status) -> int:
    return list(Status).index(status)
