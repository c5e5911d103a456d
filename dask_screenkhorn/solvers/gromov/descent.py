"""Warm-started entropic solves, each on the cost that the last plan implies."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ...arrays import Array
from ...io.arrays import finite_array
from ...solution.report import Stop
from ...solution.result import Result
from ...solution.solution import Solution
from ...transport.offsets import restored
from ...transport.operator import Operator
from ...transport.pointcloud import PointCloud
from ...transport.products import Conditional, product
from ...transport.quadratic import POINTS, Linear, Space, energy, gradient_factors, nudged
from ...transport.sums import Sums
from ..job import Job
from ..loop import Loop, Standing, Take
from ..sinkhorn.settling import settle

LOOSEST, FORCING = 1e-3, 0.03  # an inner solve's tol: at most, and over the last outer error
FAINT = 0.01  # of its largest possible size: changes in a smaller W are relative to this
PATIENCE = 200  # iterations without progress
MEASURE = "larger of the last change and the marginal error"
LOCAL = ". The optimum is local: another init may lead to a better one"


class _Point(NamedTuple):
    linear: Linear  # the cost that the plan was solved on
    operator: Operator
    sums: Sums  # in the order of the support
    W: Array  # Xᵀ P Y, from which the next cost is made
    value: float
    error: float
    verdict: Stop | None
    deficit: float


class Descent:
    """The job's own cost is M. If α is 1, only its precision matters."""

    def __init__(self, job: Job, spaces: tuple[Space, Space], alpha: float) -> None:
        self._job, self._spaces, self._alpha, self._dtype = job, spaces, alpha, job.passes.dtype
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
        report = replace(found._report, value_linear=last.value, status=found.status + LOCAL)
        return Solution(coupling, report, None)

    def _first(self, init: Any) -> Array:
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

    def _iterate(self, W: Array, take: Take[_Point]) -> Stop:
        """The first point that seems to be the end is nudged, in case it is a saddle."""
        given, tol = self._job.given, self._job.settings.tol
        last, least, idle, tested = None, np.inf, 0, not self._alpha
        while idle < PATIENCE:
            before, last = last.value if last else np.inf, self._step(W, last)
            if last.error <= tol and not tested:
                W, tested = nudged(self._spaces, (given.a, given.b), last.W), True
                last = last._replace(W=W, error=max(last.error, self._change(last.W, W)))
            take("linearise", last)
            gained = last.error < 0.99 * least or last.value < before - tol * abs(last.value)
            W, least, idle = last.W, min(least, last.error), 0 if gained else idle + 1
        return Stop.STALLED

    def _step(self, W: Array, last: _Point | None) -> _Point:
        job, given, (first, second) = self._job, self._job.given, self._spaces
        left, right = gradient_factors(self._spaces, W, given.mass, self._alpha)
        u, v = (first.A @ left).astype(self._dtype), (second.A @ right).astype(self._dtype)
        linear = Linear(u, v, 1 - self._alpha)
        cost = linear.on(job.operator.cost) if linear.share else PointCloud(u, v)._cost()
        tol = max(min(FORCING * last.error if last else 1, LOOSEST), job.settings.tol / 4)
        with job.passes.beside(given.support, cost, job.task.needs) as passes:
            point, verdict, deficit = settle(passes, given, tol, last and self._start(last, linear))
            sums = point.sums.outward(passes)
            plan = Conditional(sums.f - sums.log_rows, sums.g, given.reg, 0)
            means = product(passes, plan, second.A[given.support[1]], 0, skip=True).values
        masses = np.exp(sums.log_rows), np.exp(sums.log_cols)
        rows, cols = given.spread(0, masses[0], 0.0), given.spread(1, masses[1], 0.0)
        pulled = given.spread(0, means, 0.0) * rows[:, None]
        value = self._alpha * energy(self._spaces, (rows, cols), first.A.T @ pulled)
        if linear.share:  # what the plan pays for M is the rest of its cost
            value += rows.sum() * sums.mean_cost - linear.own_cost(rows, cols, pulled @ right)
            value += point.offsets.paid(*masses) if point.offsets else 0.0
        moved = first.points.T @ pulled[:, POINTS]
        error = max(self._change(W, moved) if self._alpha else 0.0, point.error)
        verdict = verdict if verdict is Stop.INFEASIBLE or point.error > job.settings.tol else None
        return _Point(linear, passes.operator, sums, moved, float(value), error, verdict, deficit)

    def _change(self, old: Array, new: Array) -> float:
        size = max(float(np.linalg.norm(new)), FAINT * self._size)
        return float(np.linalg.norm(new - old)) / size

    def _start(self, last: _Point, linear: Linear) -> tuple[Array, Array]:
        """The last potentials, with the constants by which the new cost differs."""
        given, (new_u, new_v), (old_u, old_v) = self._job.given, linear.norms, last.linear.norms
        f, g = restored((last.sums.f, last.sums.g), last.operator.offsets, given.reg)
        rows, cols = given.support
        return f + (new_u - old_u)[rows] / given.reg, g + (new_v - old_v)[cols] / given.reg

    def _standing(self, point: _Point) -> Standing:
        return Standing(point.error, self._job.given.reg, {"W": point.W}, {}, point.verdict)
