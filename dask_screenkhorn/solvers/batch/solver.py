"""`sinkhorn_batch`."""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array
from ...checks import MASS_TOLERANCE, labelled, make_problem
from ...costs.cost import Cost
from ...costs.opening import CostLike, as_cost
from ...costs.passes.marginals import Marginals
from ...costs.tiled import TiledCost, tiled
from ...errors import ConvergenceWarning
from ...io.arguments import warn_caller
from ...options import RunOptions, checks_keywords, complete
from ...plans.report import Status
from ...problem import Problem
from ..job import Job, running
from ..loop import Iteration, Loop, Saved, Solver
from ..sinkhorn.dual import Iterate
from ..sinkhorn.evaluate import Evaluator
from ..sinkhorn.iteration import Sinkhorn
from ..sinkhorn.sampling import Sketcher, sinkhorn_needs
from ..sinkhorn.start import POOR_INIT, CostSample, begin, from_sample
from ..solution import Solution
from .dense import Dense, small_costs
from .histograms import by_columns, floored, mean_shares, noun, read_histograms
from .images import as_columns
from .parts import own_costs, restricted
from .sharing import MEMBER_WIDTH, MEMBERS, SharedPasses
from .sweeps import SampledKernel, Swept
from .turns import WORST, InTurn

FEWEST = 3  # problems that repay sweeping a large cost for all at once
RESULT_BYTES = 112  # for each point of each problem

T = TypeVar("T")


@checks_keywords
def sinkhorn_batch(
    A: ArrayLike | None, B: ArrayLike | None, M: CostLike, reg: float, **run: Unpack[RunOptions]
) -> list[Solution]:
    """`sinkhorn` for each pair of columns of A (n × k) and B (m × k), sharing each pass over M.

    A vector, or None for uniform weights, serves every problem. An iteration is one step of up to
    32 problems, and the `callback` gets the worst error. Each solution's `passes` are those of the
    whole batch. The other arguments are as for `sinkhorn`.

    On a `Grid`, A and B are each a list or a stack of arrays of its shape, or one such array. An
    iteration then solves one problem, and `max_iter` applies to each.
    """
    run = complete(run, M)
    cost = as_cost(M, run["storage_options"])
    A, B = as_columns(A, cost, 0, "A"), as_columns(B, cost, 1, "B", A)
    cost = cost.including(A, B)
    solutions = solve_batch(A, by_columns(B, A), cost, reg, run)
    if failed := [k for k, own in enumerate(solutions) if not own.converged]:
        warn_caller(
            f"{len(failed)} of {len(solutions)} problems did not converge. The first is number "
            f"{failed[0]}, with the status {solutions[failed[0]].status}",
            ConvergenceWarning,
        )
    return solutions


def solve_batch(
    A: ArrayLike | None, B: ArrayLike | None, cost: Cost, reg: float, run: RunOptions
) -> list[Solution]:
    """`sinkhorn_batch`, with no warning."""
    (a, of_a), (b, of_b) = read_histograms(A, cost, 0, "A"), read_histograms(B, cost, 1, "B")
    weights = _paired(a, b, max(MASS_TOLERANCE, of_a + of_b), noun(cost))
    union = make_problem(mean_shares(weights[0]), mean_shares(weights[1]), cost, reg)
    shares = isinstance(cost, TiledCost)
    members = min(count := len(weights[0]), MEMBERS if shares else 1)
    needs = sinkhorn_needs(union)
    needs = replace(
        needs, width=MEMBER_WIDTH * members if shares else needs.width,
        driver=RESULT_BYTES * count * sum(cost.shape),
        returned=(members * needs.returned[0], members * needs.returned[1]),
    )  # fmt: skip
    with running("sinkhorn", labelled(union, A, B), run, None, *weights) as job:
        job.use(cost := cost.prepared(union.reg, job.runner), needs)
        batch = Batch(job, weights) if shares else InTurn(job, cost, weights)
        job.loop(batch, None if shares else sys.maxsize)
        return batch.solutions()


def _paired(a: Array, b: Array, allowance: float, noun: str) -> tuple[Array, Array]:
    """Give each problem a row of `a` and a row of `b`, with `b` scaled to the same total."""
    if len(a) != len(b) and min(len(a), len(b)) > 1:
        raise ValueError(f"A has {len(a)} {noun}s and B has {len(b)}; they must pair up")
    totals = np.broadcast_arrays(a.sum(axis=1), b.sum(axis=1))
    if (apart := ~np.isclose(totals[0], totals[1], allowance, 0)).any():
        k = np.argmax(apart)
        raise ValueError(
            f"{noun} {k} sums to {totals[0][k]:.9} in A and to {totals[1][k]:.9} in B, but "
            f"transport needs equal totals. Normalise each {noun}"
        )
    return np.broadcast_to(a, (len(apart), a.shape[1])).copy(), b * (totals[0] / totals[1])[:, None]


class Batch(Solver[None]):
    """The solver of a batch on tiles. It solves each problem on all points that any has weight on.

    Where the kernel is smooth, all problems are first swept at once by matrix products. Each one
    that is left gets `sinkhorn`'s own solver and loop, and one step advances those together.
    """

    def __init__(self, job: Job, weights: tuple[Array, Array]) -> None:
        self._job, self._given, self.reg = job, weights, job.problem.reg
        self._weights = [floored(weights[k][:, job.problem.support[k]]) for k in (0, 1)]
        self._errors = np.full(count := len(weights[0]), WORST)
        self._histories: list[list[dict[str, Any]]] = [[] for _ in range(count)]
        self._solved: dict[int, Marginals] = {}  # by sweeps
        self._members: dict[int, tuple[Sinkhorn, Loop[Iterate]]] = {}
        # Each problem's last potentials, and their reg, which is 0 for one that has not begun.
        empty = [np.zeros(own.shape) for own in self._weights]
        saved = job.saved("regs", "f", "g") or [np.zeros(count), *empty]
        self._regs, self._f, self._g = map(np.array, saved)
        self._sample: CostSample | None = None
        # Where a cost can group its points, each problem skips most tiles, and all skip others.
        alone = job.cost.coarse(job.problem.weights) is not None
        self._shared = None if alone else SharedPasses(tiled(job.cost))
        self._cost = self._shared.view() if self._shared else job.cost
        self._steps: Iterator[str] = chain(self._sweeps(), self._own_steps())

    def init(self) -> Iteration[None]:
        return self.step()

    def step(self, last: Iteration[None] | None = None) -> Iteration[None]:
        name = next(self._steps)
        return Iteration(name, None, float(self._errors.max()), self.reg)

    def terminate(self, last: Iteration[None]) -> Status | None:
        """Once all have stopped, each problem has its own status."""
        stopped = len(self._solved) + sum(loop.done for _, loop in self._members.values())
        return Status.CONVERGED if stopped == len(self._errors) else None

    def checkpoint(self, last: Iteration[None]) -> Saved:
        return {"f": self._f.copy(), "g": self._g.copy(), "regs": self._regs.copy()}

    def solutions(self) -> list[Solution]:
        """Make each problem's `Solution`, on its own points of positive weight."""
        job, members = self._job, self._enlist()
        ends = self._each([partial(self._result, k) for k in members])
        points = dict(zip(members, ends, strict=True))
        # These refer back to the batch, which would then hold its memory until a collection.
        self._steps, self._members = iter(()), {}
        parts = own_costs(tiled(job.cost), *self._given)
        solutions = []
        for k, (a, b, part) in enumerate(zip(*self._given, parts, strict=True)):
            if k in members:
                (solver, loop), point = members[k], points[k]
                found, offsets = point.marginals, point.cost.offsets
                figures = {"error": point.error, "deficit": solver.rule.deficit}
                report = job.report(loop.status, self._histories[k], **figures)
            else:
                found, offsets, error = self._solved[k], None, float(self._errors[k])
                report = job.report(Status.CONVERGED, self._histories[k], error=error)
            part, found = restricted(job.cost, part, found, offsets)
            solutions.append(
                Solution._of(replace(job.problem, a=a, b=b).on(part), part, found, report)
            )
        return solutions

    def _sweeps(self) -> Iterator[str]:
        """Sweep all problems on a small cost at once, and on a large one by groups."""
        job, tol, count = self._job, self._job.run["tol"], len(self._errors)
        log_a, log_b = map(np.log, self._weights)
        if dense := Dense.of(costs := small_costs(job.cost), self.reg):
            errors, found = dense.solve(log_a, log_b, tol)
            f, g = np.array([own.f for own in found]), np.array([own.g for own in found])
            solved = {k: own for k, own in enumerate(found) if errors[k] <= tol}
            yield self._note(range(count), Swept(f, g, errors, solved), WORST)
            return
        if job.cost.is_listed or not self._shared:
            return
        kernel = SampledKernel.of(tiled(job.cost), job.problem, tol) if count >= FEWEST else None
        for first in range(0, count, MEMBERS):
            group = range(first, min(first + MEMBERS, count))
            begun = (self._regs[group] == self.reg).all()
            start = (self._f[group], self._g[group]) if begun else None
            for swept in kernel.sweeps(log_a[group], log_b[group], start, tol) if kernel else ():
                yield self._note(group, swept, POOR_INIT)
        if not self._regs.all():
            self._sample = CostSample.of(job.cost, job.problem, costs)

    def _note(self, group: range, swept: Swept, poor: float) -> str:
        """Keep what a sweep has found. Potentials with a `poor` error make no start."""
        for k, f, g, error in zip(group, swept.f, swept.g, swept.errors.tolist(), strict=True):
            if k in self._solved:
                continue
            self._record(k, Iteration("sweeps", None, error, self.reg))
            if (own := swept.solved.get(k - group.start)) is not None:
                self._solved[k] = own
            if own or error < min(self._errors[k], poor):
                self._f[k], self._g[k], self._regs[k] = f, g, self.reg
                # A problem is within tol only once its cost is known too.
                self._errors[k] = error if own else max(error, 1.01 * self._job.run["tol"])
        return "sweeps"

    def _own_steps(self) -> Iterator[str]:
        """Advance the problems that sweeps have left, each by its own solver."""
        members = self._enlist()
        while active := [k for k, (_, loop) in members.items() if not loop.done][:MEMBERS]:
            self._each([members[k][1].advance for k in active])
            for k in active:
                solver, loop = members[k]
                self._errors[k] = loop.best.error if loop.best else WORST
                self._f[k], self._g[k] = loop.last.state.true_potentials
                self._regs[k] = loop.last.reg
                self._record(k, loop.last)
                if loop.done:
                    solver.free_sketch()
            yield members[active[0]][1].last.step

    def _enlist(self) -> dict[int, tuple[Sinkhorn, Loop[Iterate]]]:
        """Give a solver to each problem that is not solved and has none."""
        job, tol, count = self._job, self._job.run["tol"], len(self._errors)
        for k in range(count):
            if k not in self._solved and k not in self._members:
                sketcher = Sketcher.within(job.cost, min(count - len(self._solved), MEMBERS))
                evaluate = Evaluator(self._cost, sketcher, tol)
                problem = job.problem.with_weights(*(own[k] for own in self._weights))
                solver = Sinkhorn(evaluate, problem, partial(self._start, k))
                self._members[k] = solver, Loop(solver, tol, math.inf)
        return self._members

    def _result(self, k: int) -> Iterate:
        """Problem k's best iterate. If `max_iter` cut the sweeps short, that is their last."""
        solver, loop = self._members[k]
        if not loop.count and self._regs[k]:
            loop.advance()
        return solver.result(loop)

    def _record(self, k: int, iteration: Iteration[Any]) -> None:
        self._histories[k].append(self._job.describe(len(self._histories[k]) + 1, iteration))

    def _each(self, calls: list[Callable[[], T]]) -> list[T]:
        return self._shared.together(calls) if self._shared else [call() for call in calls]

    def _start(self, k: int, evaluate: Evaluator, problem: Problem) -> Iterate:
        """Make the first iterate of problem k, from the best start that the batch already has."""
        if reg := float(self._regs[k]):
            return evaluate.at(problem.with_reg(reg), self._f[k].copy(), self._g[k].copy())
        if not self._shared or self._job.cost.is_listed:
            return begin(evaluate, problem)
        if self._sample:
            return from_sample(self._sample, evaluate, problem)
        return evaluate.with_fitted_side(problem, *problem.log_weights)
