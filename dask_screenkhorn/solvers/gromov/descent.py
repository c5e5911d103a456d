"""Gromov-Wasserstein's iteration: linearise the energy at the last plan, and solve on that cost.

The linear cost depends on the plan only through W = Xᵀ P Y, so W is all the state there is.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ...arrays import Array
from ...costs.linearised import Linear
from ...costs.passes.products import Conditional
from ...costs.points.pointcloud import PointCloud
from ...costs.tiled import tiled
from ...io.arrays import finite_array
from ...plans.coupling import Coupling
from ...plans.report import Status
from ...plans.result import Result
from ...runtime.memory import Needs
from ..init import WarmStart
from ..job import Job
from ..loop import Iteration, Loop, Saved, Solver
from ..sinkhorn.dual import Iterate
from ..sinkhorn.evaluate import Evaluator
from ..sinkhorn.iteration import Sinkhorn
from ..sinkhorn.sampling import Sketcher
from ..sinkhorn.start import begin
from ..solution import Solution
from .energy import (
    POINTS,
    Space,
    direct_cost,
    energy_terms,
    gradient_factors,
    nudged,
    squared_distance_cost,
)

LOOSEST = 1e-3  # the largest tol of an inner solve
FORCING = 0.03  # an inner solve's tol, as a share of the last iteration's error
FAINT = 0.01  # a W below this share of its largest possible norm counts as having that share
MOST_IDLE_STEPS = 200  # iterations without progress, after which the solve has stalled
MOST_STEPS = 100  # of an inner solve
MEASURE = "larger of the last change and the marginal error"
LOCAL = ". The optimum is local: another init may lead to a better one"


class Linearised(NamedTuple):
    """One iteration's plan, which is optimal for the energy linearised at the plan before."""

    linear: Linear  # the cost that it was solved on
    point: Iterate
    means: Array  # of the second cloud's A, under each row of the plan
    W: Array  # Xᵀ P Y, from which the next cost is made
    estimate: float  # of `value_linear`, good enough to tell whether the iteration still gains
    failure: Status | None  # of the entropic solve
    deficit: float  # the mass that cannot be moved, if that is "infeasible"


class Descent(Solver[Linearised]):
    """Mirror descent on the Gromov-Wasserstein energy, with one entropic solve for each step.

    The job's cost is M, of which only the precision matters if α is 1.
    """

    def __init__(
        self, job: Job, needs: Needs, spaces: tuple[Space, Space], alpha: float, init: Any
    ) -> None:
        self._job, self._needs, self._spaces, self._alpha = job, needs, spaces, alpha
        self.reg, self._tol, self._init = job.problem.reg, job.run["tol"], init
        self._size = (
            job.problem.mass * (spaces[0].mean_square * spaces[1].mean_square) ** 0.5 or 1.0
        )
        self._least, self._idle, self._nudged = np.inf, 0, not alpha

    def init(self) -> Iteration[Linearised]:
        saved = self._job.saved("W")
        return self._linearise(saved[0] if saved else self._first(self._init), None)

    def step(self, last: Iteration[Linearised]) -> Iteration[Linearised]:
        new, self._least = self._linearise(last.state.W, last), min(self._least, last.error)
        estimate = new.state.estimate
        fallen = estimate < last.state.estimate - self._tol * abs(estimate)
        self._idle = 0 if fallen or new.error < 0.99 * self._least else self._idle + 1
        return new

    def terminate(self, last: Iteration[Linearised]) -> Status | None:
        stalled = self._idle >= MOST_IDLE_STEPS and last.error > self._tol
        return last.state.failure or (Status.STALLED if stalled else None)

    def checkpoint(self, last: Iteration[Linearised]) -> Saved:
        return {"W": last.state.W}

    def solution(self, loop: Loop[Linearised]) -> Solution:
        """The last entropic solution, with the energy as its value."""
        job, last = self._job, loop.last.state
        report = job.report(
            loop.status, measure=MEASURE, error=loop.last.error, deficit=last.deficit
        )
        found = Solution._of(last.point.problem, last.point.cost, last.point.marginals, report)
        coupling = found._coupling
        if self._alpha < 1:
            coupling = replace(coupling, recipe=job.cost.recipe, linear=last.linear)
        value, status = self._value(coupling, last), found.status + LOCAL
        return Solution(
            coupling, replace(found._report, value_linear=value, passes=job.passes, status=status)
        )

    def _value(self, coupling: Coupling, last: Linearised) -> float:
        """The plan's `value_linear`, summed pair by pair."""
        job, (rows, cols) = self._job, coupling.problem.support
        plan, masses = coupling.conditional(0), np.exp(coupling.log_marginals[0])
        marginals = coupling.marginal(0), coupling.marginal(1)
        energy, T = energy_terms(self._spaces, marginals, last.means)
        u, v = last.means[rows] @ T, self._spaces[1].A[cols] @ T
        tiles = coupling.tiles.on(job.runner, Needs(width=u.shape[1]))
        value = self._alpha * (energy + squared_distance_cost(tiles, plan, masses, u, v))
        if linear := coupling.linear:
            paid = direct_cost(tiled(job.cost), plan, masses, linear, coupling.offsets)
            value += linear.share * paid
        return value

    def _first(self, init: Any) -> Array:
        """W for the plan to start from."""
        x, y = (space.points for space in self._spaces)
        if init is None:
            return np.zeros((x.shape[1], y.shape[1]))
        plan = init if isinstance(init, Result) or issparse(init) else finite_array(init, "init")
        if plan.shape != (len(x), len(y)):
            raise ValueError(f"init must be a plan of shape {len(x), len(y)}, not {plan.shape}")
        both, progress = np.column_stack([y, np.ones(len(y))]), self._job.run["progress"]
        pulled = plan.pull(both, progress=progress) if isinstance(plan, Result) else plan @ both
        if not (mass := pulled[:, -1].sum()) > 0:
            raise ValueError("init must be a plan with some mass")
        return np.asarray(x.T @ pulled[:, :-1] * (self._job.problem.mass / mass))

    def _linearise(self, W: Array, last: Iteration[Linearised] | None) -> Iteration[Linearised]:
        """Solve on the cost that W implies, and find the W of that plan."""
        (first, second), mass = self._spaces, self._job.problem.mass
        left, right = gradient_factors(self._spaces, W, mass, self._alpha)
        linear = Linear(first.A @ left, second.A @ right, 1 - self._alpha, precise=True)
        point, failure, deficit = self._solve_linear(linear, last)
        problem, found = point.problem, point.marginals
        plan = Conditional(found.f - found.log_rows, found.g, self.reg, 0)
        pulled, totals = point.cost.apply(plan, second.A[problem.support[1]], 0)
        means = problem.spread(0, pulled / np.where(totals > 0, totals, 1)[:, None])
        masses = np.exp(found.log_rows), np.exp(found.log_cols)
        rows, cols = problem.spread(0, masses[0]), problem.spread(1, masses[1])

        def paid(u: Array, T: Array) -> float:
            """Σ P_ij |u_i - B_j T|², by an expansion that needs no pass but can cancel."""
            return float(
                rows @ (u * (u - 2 * means @ T)).sum(1) + cols @ ((second.A @ T) ** 2).sum(1)
            )

        energy, T = energy_terms(self._spaces, (rows, cols), means)
        estimate = self._alpha * (energy + paid(means @ T, T))
        if linear.share:  # what the plan pays for M is the rest of its cost
            estimate += rows.sum() * found.mean_cost - paid(linear.u, right)
            estimate += sum(map(np.dot, point.cost.offsets or (), masses))
        moved = (first.points.T * rows) @ means[:, POINTS]
        error = max(self._change(W, moved) if self._alpha else 0.0, point.error)
        if error <= self._tol and not self._nudged:  # in case this is a saddle point
            W, self._nudged = nudged(self._spaces, (problem.a, problem.b), moved), True
            moved, error = W, max(error, self._change(moved, W))
        state = Linearised(linear, point, means, moved, estimate, failure, deficit)
        return Iteration("linearise", state, error, self.reg)

    def _solve_linear(
        self, linear: Linear, last: Iteration[Linearised] | None
    ) -> tuple[Iterate, Status | None, float]:
        """An entropic solve, the more precise the closer the whole iteration is to its end."""
        job, dtype = self._job, self._job.cost.dtype
        if linear.share:
            cost = linear.on(job.cost)
        else:
            cost = PointCloud(linear.u.astype(dtype), linear.v.astype(dtype))
        cost = cost.subset(*job.problem.support, any_order=True).on(job.runner, self._needs)
        problem = job.problem.on(cost)
        tol = max(min(FORCING * last.error if last else 1, LOOSEST), self._tol / 4)
        start = partial(begin, init=last and self._start(last.state, linear).on(problem))
        solver = Sinkhorn(Evaluator(cost, Sketcher.within(cost), tol), problem, start)
        loop = Loop(solver, tol, MOST_STEPS).run()
        point, status = solver.result(loop).without_sketch(), loop.status
        failed = status not in (Status.CONVERGED, Status.MAX_ITER) and point.error > self._tol
        return point, status if failed or status is Status.INFEASIBLE else None, solver.rule.deficit

    def _change(self, old: Array, new: Array) -> float:
        size = max(float(np.linalg.norm(new)), FAINT * self._size)
        return float(np.linalg.norm(new - old)) / size

    def _start(self, last: Linearised, linear: Linear) -> WarmStart:
        """The last potentials, with the constants by which the new cost differs."""
        f, g = (
            last.point.problem.spread(axis, own) + (linear.norms[axis] - old) / self.reg
            for axis, (own, old) in enumerate(
                zip(last.point.true_potentials, last.linear.norms, strict=True)
            )
        )
        return WarmStart((f, g), self.reg)
