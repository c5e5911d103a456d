"""`sinkhorn_batch`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array
from ...costs.opening import CostLike, as_cost
from ...costs.passes.marginals import Marginals
from ...costs.tiled import tiled
from ...errors import ConvergenceWarning
from ...io.arguments import warn_caller
from ...options import RunOptions, checks_keywords, complete
from ...plans.report import Status
from ...problem import MASS_TOLERANCE, Problem, labelled, make_problem
from ..job import Job, running
from ..loop import Iteration, Loop, Saved, Solver
from ..sinkhorn.dual import Iterate
from ..sinkhorn.evaluate import Evaluator
from ..sinkhorn.iteration import Sinkhorn
from ..sinkhorn.sampling import Sketcher, sinkhorn_needs
from ..sinkhorn.start import CostSample, begin, from_sample
from ..solution import Solution
from .dense import Dense, small_costs
from .histograms import by_columns, floored, mean_shares, read_histograms
from .parts import own_costs, restricted
from .sharing import MEMBER_WIDTH, MEMBERS, SharedPasses

WORST = 4.0  # the largest marginal error that a plan can have
RESULT_BYTES = 96  # for each point of each problem

T = TypeVar("T")


@checks_keywords
def sinkhorn_batch(
    A: ArrayLike | None, B: ArrayLike | None, M: CostLike, reg: float, **run: Unpack[RunOptions]
) -> list[Solution]:
    """`sinkhorn` for each pair of columns of A (n × k) and B (m × k), sharing each pass over M.

    A vector, or None for uniform weights, serves every problem. An iteration is one step of up to
    32 problems, and the `callback` gets the worst error. Each solution's `passes` are those of the
    whole batch. The other arguments are as for `sinkhorn`.
    """
    run = complete(run, M)
    cost, B = as_cost(M, run["storage_options"]), by_columns(B, A)
    (a, of_a), (b, of_b) = read_histograms(A, cost, 0), read_histograms(B, cost, 1)
    weights = _paired(a, b, max(MASS_TOLERANCE, of_a + of_b))
    union = make_problem(mean_shares(weights[0]), mean_shares(weights[1]), cost, reg)
    members, needs = min(count := len(weights[0]), MEMBERS), sinkhorn_needs(union)
    needs = replace(
        needs, width=MEMBER_WIDTH * members, driver=RESULT_BYTES * count * sum(cost.shape),
        returned=(members * needs.returned[0], members * needs.returned[1]),
    )  # fmt: skip
    with running("sinkhorn", labelled(union, A, B), run, None, *weights) as job:
        job.use(tiled(cost.prepared(union.reg, job.runner)), needs)
        job.loop(batch := Batch(job, weights))
        solutions = batch.solutions()
    if failed := [k for k, own in enumerate(solutions) if not own.converged]:
        warn_caller(
            f"{len(failed)} of {count} problems did not converge. The first is number {failed[0]}, "
            f"with the status {solutions[failed[0]].status}",
            ConvergenceWarning,
        )
    return solutions


def _paired(a: Array, b: Array, allowance: float) -> tuple[Array, Array]:
    """Give each problem a row of `a` and a row of `b`, with `b` scaled to the same total."""
    if len(a) != len(b) and min(len(a), len(b)) > 1:
        raise ValueError(f"A has {len(a)} columns and B has {len(b)}; they must pair up")
    totals = np.broadcast_arrays(a.sum(axis=1), b.sum(axis=1))
    if (apart := ~np.isclose(totals[0], totals[1], allowance, 0)).any():
        k = np.argmax(apart)
        raise ValueError(
            f"column {k} sums to {totals[0][k]:.9} in A and to {totals[1][k]:.9} in B, but "
            "transport needs equal totals. Normalise each column"
        )
    return np.broadcast_to(a, (len(apart), a.shape[1])).copy(), b * (totals[0] / totals[1])[:, None]


class Batch(Solver[None]):
    """The solver of a batch. It solves each problem on all points that any has weight on.

    A small cost is first swept for all problems at once. Each problem that is left gets
    `sinkhorn`'s own solver and loop, and one step of the batch advances those together.
    """

    def __init__(self, job: Job, weights: tuple[Array, Array]) -> None:
        self._job, self._given, self.reg = job, weights, job.problem.reg
        self._weights = [floored(weights[k][:, job.problem.support[k]]) for k in (0, 1)]
        self._errors = np.full(len(weights[0]), WORST)
        self._swept: Sequence[Marginals] = ()
        self._members: dict[int, tuple[Sinkhorn, Loop[Iterate], list[dict[str, Any]]]] = {}
        self._saved = job.saved("regs", "f", "g")
        self._sample: CostSample | None = None
        # Where a cost can group its points, each problem skips most tiles, and all skip others.
        alone = job.cost.coarse(job.problem.weights) is not None
        self._shared = None if alone else SharedPasses(tiled(job.cost))

    def init(self) -> Iteration[None]:
        job, tol = self._job, self._job.run["tol"]
        if dense := Dense.of(costs := small_costs(job.cost), self.reg):
            log_a, log_b = map(np.log, self._weights)
            self._errors, self._swept = dense.solve(log_a, log_b, tol)
        left = np.flatnonzero(~(self._errors <= tol)).tolist()
        if left and self._shared and not (dense or self._saved or job.cost.is_listed):
            self._sample = CostSample.of(job.cost, job.problem, costs)
        for k in left:
            sketcher = Sketcher.within(job.cost, min(len(left), MEMBERS))
            evaluate = Evaluator(self._shared.cost if self._shared else job.cost, sketcher, tol)
            problem = job.problem.with_weights(*(own[k] for own in self._weights))
            solver = Sinkhorn(evaluate, problem, partial(self._start, k))
            self._members[k] = solver, Loop(solver, tol, math.inf), []
        return self._iteration("sweeps") if dense else self.step()

    def step(self, last: Iteration[None] | None = None) -> Iteration[None]:
        active = [k for k, (_, loop, _) in self._members.items() if not loop.done][:MEMBERS]
        self._each([self._members[k][1].advance for k in active])
        for k in active:
            solver, loop, history = self._members[k]
            self._errors[k] = loop.best.error if loop.best else WORST
            history.append(self._job.describe(loop.count, loop.last))
            if loop.done:
                solver.free_sketch()
        return self._iteration(self._members[active[0]][1].last.step)

    def terminate(self, last: Iteration[None]) -> Status | None:
        """Once all have stopped, each problem has its own status."""
        finished = all(loop.done for _, loop, _ in self._members.values())
        return Status.CONVERGED if finished else None

    def checkpoint(self, last: Iteration[None]) -> Saved:
        f, g = (np.zeros(own.shape) for own in self._weights)
        regs = np.zeros(len(f))  # 0 for a problem that has not begun
        for k, (_, loop, _) in self._members.items():
            if loop.count:
                (f[k], g[k]), regs[k] = loop.last.state.true_potentials, loop.last.reg
        return {"f": f, "g": g, "regs": regs}

    def solutions(self) -> list[Solution]:
        """Make each problem's `Solution`, on its own points of positive weight."""
        job, members = self._job, self._members
        ends = self._each([partial(solver.result, loop) for solver, loop, _ in members.values()])
        points = dict(zip(members, ends, strict=True))
        parts = own_costs(tiled(job.cost), *self._given)
        solutions = []
        for k, (a, b, part) in enumerate(zip(*self._given, parts, strict=True)):
            if k in members:
                (solver, loop, history), point = members[k], points[k]
                found, offsets = point.marginals, point.cost.offsets
                figures = {"error": point.error, "deficit": solver.rule.deficit}
                report = job.report(loop.status, history, **figures)
            else:
                found, offsets, error = self._swept[k], None, float(self._errors[k])
                history = [job.describe(1, Iteration("sweeps", None, error, self.reg))]
                report = job.report(Status.CONVERGED, history, error=error)
            part, found = restricted(job.cost, part, found, offsets)
            solutions.append(
                Solution._of(replace(job.problem, a=a, b=b).on(part), part, found, report)
            )
        return solutions

    def _iteration(self, name: str) -> Iteration[None]:
        return Iteration(name, None, float(self._errors.max()), self.reg)

    def _each(self, calls: list[Callable[[], T]]) -> list[T]:
        return self._shared.together(calls) if self._shared else [call() for call in calls]

    def _start(self, k: int, evaluate: Evaluator, problem: Problem) -> Iterate:
        """Make the first iterate of problem k, from the best start that the batch already has."""
        if self._saved and (reg := float(self._saved[0][k])):
            return evaluate.at(problem.with_reg(reg), self._saved[1][k], self._saved[2][k])
        if self._swept:
            return evaluate.with_exact_side(problem, self._swept[k].f, self._swept[k].g)
        if not self._shared or self._job.cost.is_listed:
            return begin(evaluate, problem)
        if self._sample:
            return from_sample(self._sample, evaluate, problem)
        return evaluate.with_exact_side(problem, *problem.log_weights)
