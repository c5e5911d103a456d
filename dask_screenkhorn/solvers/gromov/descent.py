"""Gromov-Wasserstein's iteration: linearise the energy at the last plan, and solve on that cost.

The linear cost depends on the plan only through W = Xᵀ P Y, so W is all the state there is.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ...arrays import Array
from ...io.arrays import finite_array
from ...solution.coupling import Coupling
from ...solution.report import Stop
from ...solution.result import Result
from ...solution.solution import Solution
from ...transport import quadratic
from ...transport.offsets import restored
from ...transport.operator import Operator
from ...transport.pointcloud import PointCloud
from ...transport.products import Conditional, product
from ...transport.quadratic import POINTS, Linear, Space
from ...transport.sums import Sums
from ..job import Job
from ..loop import Loop, Standing, Take
from ..sinkhorn.settling import settle

LOOSEST = 1e-3  # the largest tol of an inner solve
FORCING = 0.03  # an inner solve's tol, as a share of the last iteration's error
FAINT = 0.01  # a W below this share of its largest possible norm counts as having that share
PATIENCE = 200  # iterations without progress, after which the solve has stalled
MEASURE = "larger of the last change and the marginal error"
LOCAL = ". The optimum is local: another init may lead to a better one"


class _Iterate(NamedTuple):
    linear: Linear  # the cost that the plan was solved on
    operator: Operator
    sums: Sums  # in the order of the support
    means: Array  # of the second cloud's A, under each row of the plan
    W: Array  # Xᵀ P Y, from which the next cost is made
    estimate: float  # of `value_linear`, good enough to tell whether the iteration still gains
    error: float
    verdict: Stop | None
    deficit: float  # the mass that cannot be moved, if the verdict is "infeasible"


class Descent:
    """One solve. The job's cost is M, of which only the precision matters if α is 1."""

    def __init__(self, job: Job, spaces: tuple[Space, Space], alpha: float) -> None:
        self._job, self._spaces, self._alpha = job, spaces, alpha
        self._size = job.given.mass * (spaces[0].mean_square * spaces[1].mean_square) ** 0.5 or 1.0

    def solve(self, init: Any) -> Solution:
        job = self._job
        if job.checkpoint:  # it is known by M's fingerprint, which no pass over M alone has taken
            job.passes.verify()
        W = job.resumed.arrays["W"] if job.resumed else self._first(init)
        loop = Loop(job, self._standing)
        stop, last = loop.run(lambda take: self._iterate(W, take)), loop.last
        figures = {"measure": MEASURE, "error": last.error, "deficit": last.deficit}
        # This is the last linear problem's solution, whose value is not the energy.
        found = job.solution(job.given, last.operator, last.sums, stop, job.history, None, figures)
        coupling = found._coupling
        if self._alpha < 1:
            coupling = replace(coupling, recipe=job.operator.cost.recipe, linear=last.linear)
        value, passes = self._value(coupling, last.means)
        report = replace(
            found._report, value_linear=value, passes=passes, status=found.status + LOCAL
        )
        return Solution(coupling, report, None)

    def _value(self, coupling: Coupling, means: Array) -> tuple[float, float]:
        """The plan's `value_linear`, summed pair by pair, and all the passes made by then."""
        job, (rows, cols) = self._job, self._job.given.support
        plan, masses = coupling.conditional(0), np.exp(coupling.log_marginals[0])
        marginals = coupling.marginal(0), coupling.marginal(1)
        energy, T = quadratic.energy_terms(self._spaces, marginals, means)
        u, v = means[rows] @ T, self._spaces[1].A[cols] @ T
        with coupling.passes(job.settings.progress, u.shape[1]) as passes:
            energy += quadratic.squared_distance_cost(passes, plan, masses, u, v)
        value = self._alpha * energy
        if linear := coupling.linear:
            paid = quadratic.direct_cost(job.passes, plan, masses, linear, coupling.offsets)
            value += linear.share * paid
        return value, job.passes_made + passes.count

    def _first(self, init: Any) -> Array:
        """W for the plan to start from."""
        x, y = (space.points for space in self._spaces)
        if init is None:
            return np.zeros((x.shape[1], y.shape[1]))
        plan = init if isinstance(init, Result) or issparse(init) else finite_array(init, "init")
        if plan.shape != (len(x), len(y)):
            raise ValueError(f"init must be a plan of shape {len(x), len(y)}, not {plan.shape}")
        both, progress = np.column_stack([y, np.ones(len(y))]), self._job.settings.progress
        pulled = plan.pull(both, progress=progress) if isinstance(plan, Result) else plan @ both
        if not (mass := pulled[:, -1].sum()) > 0:
            raise ValueError("init must be a plan with some mass")
        return np.asarray(x.T @ pulled[:, :-1] * (self._job.given.mass / mass))

    def _iterate(self, W: Array, take: Take[_Iterate]) -> Stop:
        """The first iterate that seems to be the last is nudged, in case it is a saddle point."""
        given, tol = self._job.given, self._job.settings.tol
        last, least, idle, tested = None, np.inf, 0, not self._alpha
        while idle < PATIENCE:
            before, last = last.estimate if last else np.inf, self._step(W, last)
            if last.error <= tol and not tested:
                W, tested = quadratic.nudged(self._spaces, (given.a, given.b), last.W), True
                last = last._replace(W=W, error=max(last.error, self._change(last.W, W)))
            take("linearise", last)
            gained = last.error < 0.99 * least or last.estimate < before - tol * abs(last.estimate)
            W, least, idle = last.W, min(least, last.error), 0 if gained else idle + 1
        return Stop.STALLED

    def _step(self, W: Array, last: _Iterate | None) -> _Iterate:
        job, given, (first, second) = self._job, self._job.given, self._spaces
        left, right = quadratic.gradient_factors(self._spaces, W, given.mass, self._alpha)
        linear = Linear(first.A @ left, second.A @ right, 1 - self._alpha, precise=True)
        if linear.share:
            cost = linear.on(job.operator.cost)
        else:
            dtype = job.passes.dtype
            cost = PointCloud(linear.u.astype(dtype), linear.v.astype(dtype))._cost()
        tol = max(min(FORCING * last.error if last else 1, LOOSEST), job.settings.tol / 4)
        with job.passes.beside(given.support, cost, job.task.needs) as passes:
            point, verdict, deficit = settle(passes, given, tol, last and self._start(last, linear))
            sums = point.sums.outward(passes)
            plan = Conditional(sums.f - sums.log_rows, sums.g, given.reg, 0)
            pulled, totals = product(passes, plan, second.A[given.support[1]], 0, skip=True)
        means = given.spread(0, pulled / np.where(totals > 0, totals, 1)[:, None], 0.0)
        masses = np.exp(sums.log_rows), np.exp(sums.log_cols)
        rows, cols = given.spread(0, masses[0], 0.0), given.spread(1, masses[1], 0.0)

        def paid(u: Array, T: Array) -> float:
            """Σ P_ij |u_i - B_j T|², by an expansion that needs no pass but can cancel."""
            return float(
                rows @ (u * (u - 2 * means @ T)).sum(1) + cols @ ((second.A @ T) ** 2).sum(1)
            )

        energy, T = quadratic.energy_terms(self._spaces, (rows, cols), means)
        estimate = self._alpha * (energy + paid(means @ T, T))
        if linear.share:  # what the plan pays for M is the rest of its cost
            estimate += rows.sum() * sums.mean_cost - paid(linear.u, right)
            estimate += point.offsets.paid(*masses) if point.offsets else 0.0
        moved = (first.points.T * rows) @ means[:, POINTS]
        error = max(self._change(W, moved) if self._alpha else 0.0, point.error)
        verdict = verdict if verdict is Stop.INFEASIBLE or point.error > job.settings.tol else None
        return _Iterate(
            linear, passes.operator, sums, means, moved, estimate, error, verdict, deficit
        )

    def _change(self, old: Array, new: Array) -> float:
        size = max(float(np.linalg.norm(new)), FAINT * self._size)
        return float(np.linalg.norm(new - old)) / size

    def _start(self, last: _Iterate, linear: Linear) -> tuple[Array, Array]:
        """The last potentials, with the constants by which the new cost differs."""
        given, (new_u, new_v), (old_u, old_v) = self._job.given, linear.norms, last.linear.norms
        f, g = restored((last.sums.f, last.sums.g), last.operator.offsets, given.reg)
        rows, cols = given.support
        return f + (new_u - old_u)[rows] / given.reg, g + (new_v - old_v)[cols] / given.reg

    def _standing(self, point: _Iterate) -> Standing:
        return Standing(point.error, self._job.given.reg, {"W": point.W}, {}, point.verdict)
