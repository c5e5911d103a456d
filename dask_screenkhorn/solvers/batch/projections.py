"""The barycentre's solver for a cost in tiles: a Newton solve after each pass."""

from functools import partial
from typing import TypeAlias

import numpy as np

from ...arrays import Array
from ...costs.passes.marginals import Fit, Marginals, Request
from ...costs.tiled import tiled
from ...logs import capped_exp, log_sum
from ...runtime.passes import ROWS
from ..loop import Iteration
from ..sinkhorn.iteration import FEASIBILITY_PERIOD
from ..sinkhorn.newton import debiased_target
from ..sinkhorn.sampling import Sketcher
from ..sinkhorn.sketch import ENOUGH, FAR, FORCING, SketchModel
from ..sinkhorn.steps import LARGEST_RADIUS
from .debiasing import OwnPlan
from .dense import Dense
from .newton import BarycenterDual, DensePlans, Plans, SketchedPlans
from .sharing import SharedPasses
from .stages import Barycentric, Point, Stages, reached

RADIUS = 8.0  # nats: the first trust radius

#: f, g, the skew of any own plan, and the logs of the barycentre that they should give.
Step: TypeAlias = tuple[Array, Array, Array | None, Array]


class Projections(Stages):
    """Takes Newton's steps on a model of the plans. reg goes up again if they are stuck."""

    ROUGH_ERROR = 0.3  # since one more step is taken before reg falls

    def __init__(self, task: Barycentric) -> None:
        super().__init__(task)
        self._shared = SharedPasses(tiled(task.cost))
        self._cost = self._shared.view()
        self._sketchers = [Sketcher.within(task.cost, len(task.shares)) for _ in task.shares]
        self._rank: Array | None = None  # if set, the next pass tests feasibility with it
        self._forbids, self._radius = False, RADIUS
        self._safe: Point | None = None  # where the last Newton step began
        #: In a debiased stage, the last step's model of the barycentre: its logs less twice those
        #: of the geometric mean.
        self._base: Array | float = 0.0
        self._found: list[Marginals] = []  # by the last pass, with their sketches

    def step(self, last: Iteration[Point]) -> Iteration[Point]:
        point = last.state
        # The own plan's error falls slowly at any reg, so only that of the others shows a snag.
        if point.missed == point.error and (reg := self._schedule.higher(1e-6)):
            return self._change_reg("higher reg", point, reg)
        if (safe := self._safe) and point.missed > safe.error and self._has_fallen(safe, point):
            self._radius, self._safe = max(self._radius / 4, 0.1), None
            projected = self._projected(safe, safe.f, safe.log_sums)
            return self._iteration("sinkhorn", self._at(*projected, point.reg))
        self._safe = point
        f, g, skew, logs = self._newton_step(point)
        if reg := self._schedule.lower(point.reg, point.error):
            return self._begin_stage("lower reg", g * (point.reg / reg), reg, logs)
        return self._iteration("newton", self._at(f, g, skew, logs, point.reg))

    def _has_fallen(self, safe: Point, point: Point) -> bool:
        """Whether the dual that the last step set out to raise is lower by more than rounding."""

        def dual(at: Point) -> float:
            if not at.own:
                return at.dual
            return self._gain(at.f) - log_sum(self._base + 2 * self._shares @ at.log_sums) / 2

        return dual(point) < dual(safe) - 8 * float(np.finfo(self._task.cost.dtype).eps) - 1e-12

    def _first_point(self, g: Array, skew: Array | None, reg: float, logs: Array) -> Point:
        self._dense = Dense.of(self._task.costs, reg) if skew is None else None
        self._radius, self._safe = RADIUS, None
        return self._at(None, g, skew, logs, reg)

    def _iteration(self, name: str, point: Point) -> Iteration[Point]:
        """The potentials of rows that block a plan rise, so rank them by that."""
        if len(errors := self._schedule.errors) % FEASIBILITY_PERIOD == 0:
            if self._forbids:
                self._rank = point.f - (self._earlier if errors else self._log_a)
            self._earlier: Array = point.f
        return super()._iteration(name, point)

    def _projected(self, point: Point, f: Array, log_sums: Array) -> Step:
        """Potentials whose plans all bring a mass of 1 to one barycentre, and the logs of that."""
        logs = self._shares @ log_sums
        if not point.own:
            return f - (total := log_sum(logs)), logs - log_sums, None, logs - total
        logs = self._base + 2 * logs
        logs -= log_sum(logs)
        return f, logs - log_sums, self._skew, logs

    def _newton_step(self, point: Point) -> Step:
        """Solve the problem on a model of the plans, within the trust radius."""
        rows, cols = (
            np.exp(np.clip(x, -100, 100)) for x in (point.log_rows, point.g + point.log_sums)
        )
        plans, self._found = self._plans(point, rows, cols), []
        near = np.clip(needed := self._log_a - point.log_rows, -FAR, FAR)
        targets = np.exp(self._log_a)
        if not self._dense:
            targets = debiased_target(plans.up(cols), rows, rows * np.exp(near))
        targets = np.maximum(targets / targets.sum(axis=1, keepdims=True), 1e-100)
        goal = max(FORCING * min(point.error, 1), self._task.tol / 5)
        logs, power = (self._sharpened(point, point.own), 2) if point.own else (point.logs, 1)
        dual = BarycenterDual(plans, logs, targets, self._shares, power)
        trial = dual.solve(self._radius, goal)
        if np.abs(trial.x[targets > 1e-9]).max() > 0.99 * self._radius:
            self._radius = min(2 * self._radius, LARGEST_RADIUS)
        f = point.f + trial.x + needed - near
        return self._projected(point, f, point.log_sums + np.log(trial.sums))

    def _sharpened(self, point: Point, own: OwnPlan) -> Array:
        """Move the model of the own plan on, and return the logs of the barycentre that it gives.

        Only this step has momentum, which would magnify the noise in a step from sketches.
        """
        base = own.mean - (own.row_sums + own.col_sums) / 2
        self._base, self._skew = self._momentum.next(np.array([base, own.next_skew]), point.error)
        logs = self._base + 2 * self._shares @ point.log_sums
        return np.asarray(logs - log_sum(logs))

    def _plans(self, point: Point, rows: Array, cols: Array) -> Plans:
        if self._dense:
            return DensePlans(self._dense.K, point.f - self._dense.shifts)
        models = []
        for found, sketcher, *sums in zip(self._found, self._sketchers, rows, cols, strict=True):
            assert found.sketch is not None
            rates = zip(sums, sketcher.in_use, strict=True)
            trust = [np.minimum(own * rate / ENOUGH, 1) for own, rate in rates]
            floor = 1e-6 * min(point.error, 1) * np.exp(-sketcher.depth)
            models.append(SketchModel.fit(found.sketch, sums, trust, floor))
        return SketchedPlans(models)

    def _at(self, f: Array | None, g: Array, skew: Array | None, logs: Array, reg: float) -> Point:
        """Measure the plans. `logs` is the expected barycentre, which guides the sketches."""
        if self._dense:
            f, log_sums = self._dense.sweep(self._log_a, g)
            return self._measured(f, g, reg, self._log_a, log_sums, None)
        calls = [
            partial(self._sum, k, None if f is None else f[k], g[k], logs, reg)
            for k in range(len(g))
        ]
        if skew is not None:
            mean = self._shares @ g
            calls.append(partial(self._cost.marginals, Request(mean + skew, mean - skew, reg)))
        self._found, own = self._shared.together(calls), None
        if skew is not None:
            last = self._found.pop()
            own = OwnPlan(mean, skew, last.log_rows - last.f, reached(last.log_cols - last.g))
        f, log_rows, log_cols = (
            np.array([getattr(plan, name) for plan in self._found])
            for name in ("f", "log_rows", "log_cols")
        )
        self._test_feasibility()
        return self._measured(f, g, reg, log_rows, log_cols - g, own)

    def _sum(self, k: int, f: Array | None, g: Array, logs: Array, reg: float) -> Marginals:
        """Sum and sketch plan k. Where f is unknown or far off, the rows are made exact first.

        That takes a pass more, unless a pass sees whole rows.
        """
        cost, log_a, sketcher = self._cost, self._log_a[k], self._sketchers[k]
        fits = (Fit(log_a, 1.0),) * 2 if cost.unsplit_axis == ROWS else None
        rank = None if self._rank is None else np.where(self._given[k] > 0, self._rank[k], -np.inf)
        guessed, f = f is None and not fits, log_a if f is None else f
        for last in (False, True):
            sketch = None if guessed and not last else sketcher.request((log_a, logs))
            found = cost.marginals(Request(f, g, reg, fits=fits, sketch=sketch, rank=rank))
            self._task.problem.check_reachable((found.log_rows, g))
            if sketch and np.abs(capped_exp(found.log_rows) - np.exp(log_a)).sum() < 1:
                break
            f = found.f + log_a - found.log_rows
        if sketch and found.sketch:
            sketcher.learn(sketch, found.sketch)
        return found

    def _test_feasibility(self) -> None:
        """Compare the rows' mean rank with the most that any column can offer.

        Under any plans with a common marginal, the mean over the histograms of their rows' ranks is
        at most that of the highest ranks which may send to some one column. Any excess proves that
        there is no barycentre (Farkas's lemma).
        """
        rank, self._rank = self._rank, None
        self._forbids = any(own.forbids for own in self._found)
        if rank is not None:
            offered = (self._shares @ np.array([own.reach for own in self._found])).max()
            excess = self._shares @ (self._given * rank).sum(axis=1) - offered
            ranges = [np.ptp(own[a > 0]) for own, a in zip(rank, self._given, strict=True)]
            self.deficit = min(
                excess / (self._shares @ ranges + 1e-3 * np.abs(rank).max() + 1e-9), 1
            )
