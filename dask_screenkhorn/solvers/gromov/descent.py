"""Warm-started entropic solves, each on the cost that the last plan implies."""

from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ...arrays import Array
from ...costs.cost import Cost
from ...io.arrays import finite_array
from ...solution.report import Stop
from ...solution.result import Result
from ...solution.solution import Solution
from ...transport.offsets import restored
from ...transport.operator import Operator, Passes
from ...transport.pointcloud import PointCloud
from ...transport.products import Conditional, product
from ...transport.quadratic import Linear, Space, energy, gradient_factors
from ...transport.sums import Sums
from ..job import Job
from ..loop import Loop, Standing, Take
from ..sinkhorn.meter import Meter
from ..sinkhorn.sampling import Sampler
from ..sinkhorn.scaling import iterates
from ..sinkhorn.start import begin
from ..sinkhorn.verdict import Watch

INNER_STEPS, LOOSEST, FORCING = 100, 1e-3, 0.03  # an inner solve's error follows the outer one
FAINT = 0.01  # of its largest possible size: changes in a smaller W are relative to this
PATIENCE = 200  # iterations without progress
LOCAL = ". The optimum is local: another init may lead to a better one"


class _Point(NamedTuple):
    linear: Linear
    operator: Operator
    sums: Sums  # in the order of the support
    W: Array  # Xᵀ P Y
    value: float
    error: float
    verdict: Stop | None
    deficit: float


class Descent:
    def __init__(
        self, job: Job, spaces: tuple[Space, Space], alpha: float, dtype: np.dtype[Any]
    ) -> None:
        self._job, self._spaces, self._alpha, self._dtype = job, spaces, alpha, dtype
        self._size = job.given.mass * (spaces[0].mean_square * spaces[1].mean_square) ** 0.5 or 1.0

    def solve(self, init: Any) -> Solution:
        job = self._job
        if job.checkpoint:  # it is known by M's fingerprint, which no pass over M alone has taken
            job.passes.verify()
        loop = Loop(job, self._standing)
        W = job.resumed.arrays["W"] if job.resumed else self._first(init)
        stop, last = loop.run(lambda take: self._iterate(W, take)), loop.last
        figures = {
            "measure": "larger of the last change and the marginal error",
            "error": last.error,
        }
        found = job.solution(
            job.given,
            last.operator,
            last.sums,
            stop,
            job.history,
            None,
            figures | {"deficit": last.deficit},
        )
        coupling = found._coupling
        if self._alpha < 1:
            coupling = replace(coupling, recipe=job.operator.cost.recipe, linear=last.linear)
        return Solution(
            coupling,
            replace(found._report, value_linear=last.value, status=found.status + LOCAL),
            None,
        )

    def _first(self, init: Any) -> Array:
        (x, y), given = (space.A[:, 2:] for space in self._spaces), self._job.given
        if init is None:
            return np.zeros((x.shape[1], y.shape[1]))
        plan = init if isinstance(init, Result) or issparse(init) else finite_array(init, "init")
        if plan.shape != (len(x), len(y)):
            raise ValueError(f"init must be a plan of shape {len(x), len(y)}, not {plan.shape}")
        both = np.column_stack([y, np.ones(len(y))])
        pulled = (
            plan.pull(both, progress=self._job.settings.progress)
            if isinstance(plan, Result)
            else plan @ both
        )
        if not (mass := pulled[:, -1].sum()) > 0:
            raise ValueError("init must be a plan with some mass")
        return np.asarray(x.T @ pulled[:, :-1] * (given.mass / mass))

    def _iterate(self, W: Array, take: Take[_Point]) -> Stop:
        last, least, idle = None, np.inf, 0
        while idle < PATIENCE:
            value = last.value if last else np.inf
            take("linearise", last := self._step(W, last))
            progress = last.error < 0.99 * least or last.value < value * (
                1 - self._job.settings.tol
            )
            W, least, idle = last.W, min(least, last.error), 0 if progress else idle + 1
        return Stop.STALLED

    def _step(self, W: Array, last: _Point | None) -> _Point:
        job, given, spaces = self._job, self._job.given, self._spaces
        left, right = gradient_factors(spaces, W, given.mass, self._alpha)
        u, v = (spaces[0].A @ left).astype(self._dtype), (spaces[1].A @ right).astype(self._dtype)
        linear, tol = Linear(u, v, 1 - self._alpha), job.settings.tol
        cost: Cost = linear.on(job.operator.cost) if linear.share else PointCloud(u, v)._cost()
        inner = float(
            np.clip(FORCING * (last.error if last else 1), tol / 4, max(LOOSEST, tol / 4))
        )
        with job.passes.beside(given.support, cost, job.task.needs) as passes:
            sums, error, verdict, deficit = self._settle(
                passes, inner, last and self._carried(last, linear)
            )
            plan = Conditional(sums.f - sums.log_rows, sums.g, given.reg, 0)
            means = product(passes, plan, spaces[1].A[given.support[1]], 0, skip=True).values
        rows, cols = (
            given.spread(k, np.exp(own), 0.0)
            for k, own in enumerate((sums.log_rows, sums.log_cols))
        )
        pulled = given.spread(0, means, 0.0) * rows[:, None]
        cross, offsets = spaces[0].A.T @ pulled, passes.operator.offsets
        value = self._alpha * energy(spaces, (rows, cols), cross)
        if linear.share:
            value += rows.sum() * sums.mean_cost - linear.own_cost(rows, cols, pulled @ right)
            value += offsets.paid(np.exp(sums.log_rows), np.exp(sums.log_cols)) if offsets else 0.0
        change = np.linalg.norm(cross[2:, 2:] - W) / max(
            float(np.linalg.norm(cross[2:, 2:])), FAINT * self._size
        )
        error = max(float(change) * (self._alpha > 0), error)
        return _Point(
            linear, passes.operator, sums, cross[2:, 2:], float(value), error, verdict, deficit
        )

    def _carried(self, last: _Point, linear: Linear) -> tuple[Array, Array]:
        """The last potentials, with the constants by which the new cost differs."""
        given = self._job.given
        potentials = restored((last.sums.f, last.sums.g), last.operator.offsets, given.reg)
        f, g = (
            own
            + (np.square(new[at], dtype=float) - np.square(old[at], dtype=float)).sum(axis=1)
            / given.reg
            for own, new, old, at in zip(
                potentials, linear[:2], last.linear[:2], given.support, strict=True
            )
        )
        return f, g

    def _settle(
        self, passes: Passes, tol: float, init: tuple[Array, Array] | None
    ) -> tuple[Sums, float, Stop | None, float]:
        """One entropic solve: its sums and error, any reason to stop, and the figure for that."""
        problem, meter = (
            passes.reordered(self._job.given),
            Meter(passes, Sampler.within(passes), tol),
        )
        watch, verdict = Watch(problem, meter, tol, passes.dtype == np.float32), None
        for _, point in islice(
            iterates(meter, begin(passes, meter, problem, init), problem), INNER_STEPS
        ):
            if (verdict := watch.verdict(point)) or (
                point.error <= tol and point.problem.reg == problem.reg
            ):
                break
        if point.problem.reg != problem.reg:
            point = meter.balanced(
                problem, *problem.rescaled(*point.potentials, point.problem.reg), sketch=False
            )
        fatal = verdict is Stop.INFEASIBLE or point.error > self._job.settings.tol
        return (
            point.without_sketch().sums.outward(passes),
            point.error,
            verdict if fatal else None,
            watch.deficit,
        )

    def _standing(self, point: _Point) -> Standing:
        return Standing(point.error, self._job.given.reg, {"W": point.W}, {}, point.verdict)
