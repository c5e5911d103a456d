"""The barycentre's solver: stages of falling reg, and a Newton solve after each pass."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.passes.marginals import Fit, Marginals, Request
from ...costs.passes.summing import check_entries
from ...costs.ranges import cost_range, sampled_range
from ...costs.tiled import tiled
from ...logs import capped_exp, log_sum
from ...plans.report import Status
from ...runtime.passes import ROWS
from ..job import Job
from ..loop import Iteration, Saved, Solver
from ..sinkhorn.iteration import FEASIBILITY_PERIOD, Schedule
from ..sinkhorn.newton import debiased_target
from ..sinkhorn.sampling import Sketcher
from ..sinkhorn.sketch import ENOUGH, FAR, FORCING, SketchModel
from ..sinkhorn.steps import LARGEST_RADIUS
from .dense import Dense, small_costs
from .histograms import floored
from .newton import BarycenterDual, DensePlans, Plans, SketchedPlans
from .sharing import SharedPasses

COLD_SPREAD = 100.0  # the first stage has the costs spread over this many reg
ROUGH_ERROR = 0.3  # from this error, one more step ends a stage above the final reg
RADIUS = 8.0  # nats: the first trust radius
MOST_IDLE = 60  # iterations without progress
NOWHERE = 1e3  # nats below the faintest: the barycentre at a point that a histogram cannot reach


class Point(NamedTuple):
    """Potentials with a row for each histogram. The weighted mean of the rows of g is 0."""

    f: Array
    g: Array
    reg: float
    log_rows: Array
    log_sums: Array  # of each plan's columns, without g
    logs: Array  # of the barycentre, which has a mass of 1
    dual: float  # with the best g for this f
    error: float


class Projections(Solver[Point]):
    """Brings all plans to one marginal. reg steps down to the problem's, or up if it is stuck."""

    def __init__(self, job: Job, histograms: Array, shares: Array) -> None:
        self._job, self._shares, self.reg = job, shares, job.problem.reg
        self._given, self._log_a = histograms, np.log(floored(histograms))
        self._shared = SharedPasses(tiled(job.cost))
        self._cost = self._shared.view()
        self._sketchers = [Sketcher.within(job.cost, len(shares)) for _ in shares]
        if (costs := small_costs(job.cost)) is not None:
            check_entries(costs, *job.cost.positions)
        self._costs = costs
        self._rank: Array | None = None  # if set, the next pass tests feasibility with it
        self._forbids, self._radius = False, RADIUS
        self._safe: Point | None = None  # where the last Newton step began
        self._found: list[Marginals] = []  # by the last pass, with their sketches
        self.deficit = 0.0  # the share of the mass that is proved to have nowhere to go

    def init(self) -> Iteration[Point]:
        cost = self._job.cost
        if saved := self._job.saved("g", "reg"):
            g, reg = saved[0].T, saved[1]
        else:
            warm = sampled_range(cost) if self._costs is None else cost_range(self._costs)
            reg = warm / COLD_SPREAD if warm > 2 * COLD_SPREAD * self.reg else self.reg
            g = np.zeros((len(self._shares), cost.shape[1]))
        uniform = np.full(cost.shape[1], -math.log(cost.shape[1]))
        self._schedule = Schedule(self.reg, reg, ROUGH_ERROR)
        return self._begin_stage("start", g, reg, uniform)

    def step(self, last: Iteration[Point]) -> Iteration[Point]:
        point = last.state
        if reg := self._schedule.higher(1e-6):
            return self._begin_stage("higher reg", point.g * (point.reg / reg), reg, point.logs)
        if (
            (safe := self._safe)
            and point.dual < safe.dual - self._noise
            and point.error > safe.error
        ):
            self._radius, self._safe = max(self._radius / 4, 0.1), None
            return self._iteration(
                "sinkhorn", self._at(*self._projected(safe.f, safe.log_sums), point.reg)
            )
        self._safe = point
        f, g, logs = self._newton_step(point)
        if reg := self._schedule.lower(point.reg, point.error):
            return self._begin_stage("lower reg", g * (point.reg / reg), reg, logs)
        return self._iteration("newton", self._at(f, g, logs, point.reg))

    def terminate(self, last: Iteration[Point]) -> Status | None:
        errors = self._schedule.errors
        if self.deficit > max(self._job.run["tol"] / 4, 1e-12):
            return Status.INFEASIBLE
        idle = len(errors) > MOST_IDLE and errors[-1] > 0.99 * errors[-1 - MOST_IDLE]
        return Status.STALLED if idle else None

    def checkpoint(self, last: Iteration[Point]) -> Saved:
        return {"g": last.state.g.T, "reg": last.reg}

    def at_own_reg(self, point: Point) -> Point:
        """Carry the potentials of an unfinished stage to the problem's reg."""
        return self._begin_stage("", point.g * (point.reg / self.reg), self.reg, point.logs).state

    @property
    def _noise(self) -> float:
        return 8 * float(np.finfo(self._job.cost.dtype).eps) + 1e-12

    def _begin_stage(self, name: str, g: Array, reg: float, logs: Array) -> Iteration[Point]:
        self._dense, self._radius, self._safe = Dense.of(self._costs, reg), RADIUS, None
        self._schedule.begin_stage()
        return self._iteration(name, self._at(None, g, logs, reg))

    def _iteration(self, name: str, point: Point) -> Iteration[Point]:
        """Note the error. The potentials of rows that block a plan rise, so rank them by that."""
        if len(errors := self._schedule.errors) % FEASIBILITY_PERIOD == 0:
            if self._forbids:
                self._rank = point.f - (self._earlier if errors else self._log_a)
            self._earlier: Array = point.f
        self._schedule.note(point.error)
        return Iteration(name, point, point.error, point.reg)

    def _projected(self, f: Array, log_sums: Array) -> tuple[Array, Array, Array]:
        """f and g whose plans all bring a mass of 1 to one barycentre, and the logs of that."""
        total = log_sum(logs := self._shares @ log_sums)
        return f - total, logs - log_sums, logs - total

    def _newton_step(self, point: Point) -> tuple[Array, Array, Array]:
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
        goal = max(FORCING * min(point.error, 1), self._job.run["tol"] / 5)
        trial = BarycenterDual(plans, point.logs, targets, self._shares).solve(self._radius, goal)
        if np.abs(trial.x[targets > 1e-9]).max() > 0.99 * self._radius:
            self._radius = min(2 * self._radius, LARGEST_RADIUS)
        f = point.f + trial.x + needed - near
        return self._projected(f, point.log_sums + np.log(trial.sums))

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

    def _at(self, f: Array | None, g: Array, logs: Array, reg: float) -> Point:
        """Measure the plans. `logs` is the expected barycentre, which guides the sketches."""
        if self._dense:
            (f, log_sums), log_rows = self._dense.sweep(self._log_a, g), self._log_a
        else:
            self._found = self._shared.together([
                partial(self._sum, k, None if f is None else f[k], g[k], logs, reg)
                for k in range(len(g))
            ])  # fmt: skip
            f, log_rows, log_cols = (
                np.array([getattr(own, name) for own in self._found])
                for name in ("f", "log_rows", "log_cols")
            )
            reached, log_sums = log_cols > -np.inf, log_cols - g
            nowhere = log_sums.min(where=reached, initial=0) - NOWHERE / self._shares[:, None]
            log_sums = np.where(reached, log_sums, nowhere)
            self._test_feasibility()
        a, total = np.exp(self._log_a), log_sum(logs := self._shares @ log_sums)
        cols = capped_exp(g + log_sums if self._dense else log_cols)
        missed = np.abs(cols - np.exp(logs - total)).sum(1) + np.abs(capped_exp(log_rows) - a).sum(
            1
        )
        dual = float(self._shares @ (a * f).sum(axis=1)) - total
        return Point(f, g, reg, log_rows, log_sums, logs - total, dual, float(missed.max()))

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
            self._job.problem.check_reachable((found.log_rows, g))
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
