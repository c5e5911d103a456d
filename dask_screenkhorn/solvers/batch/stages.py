"""What the barycentre's two solvers share: the iterate, its error, and stages of falling reg."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.ranges import cost_range, sampled_range
from ...logs import capped_exp, log_sum
from ...plans.report import Status
from ...problem import Problem
from ..loop import Iteration, Saved, Solver
from ..sinkhorn.iteration import Schedule
from .debiasing import Momentum, OwnPlan, own_potential
from .histograms import floored
from .kernel import CostKernel

COLD_SPREAD = 100.0  # the first stage has the costs spread over this many reg
# Iterations without progress, keyed by whether momentum makes the error swing.
MOST_IDLE = {False: 60, True: 200}
NOWHERE = 1e3  # nats below the faintest: the barycentre at a point that a histogram cannot reach


class Barycentric(NamedTuple):
    """A barycentre's problem. The histograms are rows with a mass of 1, on the cost's rows."""

    cost: Cost
    problem: Problem  # between the points that any histogram has weight on, and all the targets
    histograms: Array
    shares: Array
    tol: float
    debias: bool = False
    costs: Array | None = None  # all the entries, if the driver holds them
    saved: tuple[Array, float] | None = None  # a checkpoint's potentials and reg


class Point(NamedTuple):
    """Potentials with a row for each histogram.

    The weighted mean of the rows of g is 0, or in a debiased stage that of the `own` plan.
    """

    f: Array
    g: Array
    reg: float
    log_rows: Array
    log_sums: Array  # of each plan's columns, without g
    own: OwnPlan | None
    logs: Array  # of the barycentre, which has a mass of 1
    dual: float  # with the best g for this f, if there is no `own` plan
    missed: float  # the error of the histograms' plans
    error: float


class Stages(Solver[Point]):
    """Brings all plans to one marginal, at each reg in turn. Only the last stage is debiased."""

    #: The error at which a stage above the problem's reg has done enough.
    ROUGH_ERROR: float

    def __init__(self, task: Barycentric) -> None:
        self._task, self._shares, self.reg = task, task.shares, task.problem.reg
        self._given, self._log_a = task.histograms, np.log(floored(task.histograms))
        self.deficit = 0.0  # the share of the mass that is proved to have nowhere to go

    def init(self) -> Iteration[Point]:
        task, m = self._task, self._task.cost.shape[1]
        if task.saved:
            state, reg = np.ascontiguousarray(task.saved[0].T), task.saved[1]
        elif task.debias and np.allclose(self._given, self._given[0], 1e-12, 0):
            g = own_potential(CostKernel(task.cost, self.reg), self._log_a[0], task.tol / 4)
            state, reg = np.tile(g, (len(self._shares), 1)), self.reg
        else:
            state, reg = self._start()
        self._schedule = Schedule(self.reg, reg, self.ROUGH_ERROR)
        return self._begin_stage("start", state, reg, np.full(m, -np.log(m)))

    def terminate(self, last: Iteration[Point]) -> Status | None:
        errors, most = self._schedule.errors, MOST_IDLE[self._task.debias]
        if self.deficit > max(self._task.tol / 4, 1e-12):
            return Status.INFEASIBLE
        idle = len(errors) > most and errors[-1] > 0.99 * errors[-1 - most]
        return Status.STALLED if idle else None

    def checkpoint(self, last: Iteration[Point]) -> Saved:
        g, own = last.state.g, last.state.own
        return {"g": (np.vstack([g, own.skew]) if own else g).T, "reg": last.reg}

    def at_own_reg(self, point: Point) -> Point:
        """Carry the potentials of an unfinished stage to the problem's reg."""
        return self._change_reg("", point, self.reg).state

    @abstractmethod
    def _first_point(self, g: Array, skew: Array | None, reg: float, logs: Array) -> Point:
        """Ready a stage and measure its start. There is a `skew` if the stage is debiased."""

    def _start(self) -> tuple[Array, float]:
        """The first g, and its reg."""
        cost, costs = self._task.cost, self._task.costs
        warm = sampled_range(cost) if costs is None else cost_range(costs)
        reg = warm / COLD_SPREAD if warm > 2 * COLD_SPREAD * self.reg else self.reg
        return np.zeros((len(self._shares), cost.shape[1])), reg

    def _change_reg(self, name: str, point: Point, reg: float) -> Iteration[Point]:
        """Begin a stage from potentials with the same value in units of cost, less their mean."""
        g = point.g - point.own.mean if point.own else point.g
        return self._begin_stage(name, g * (point.reg / reg), reg, point.logs)

    def _begin_stage(self, name: str, state: Array, reg: float, logs: Array) -> Iteration[Point]:
        """`state` has the rows of g, and from a checkpoint it may have the skew after them."""
        g, rest = np.split(state, [len(self._shares)])
        skew = rest.sum(axis=0) if self._task.debias and reg == self.reg else None
        self._schedule.begin_stage()
        self._momentum = Momentum()
        return self._iteration(name, self._first_point(g, skew, reg, logs))

    def _iteration(self, name: str, point: Point) -> Iteration[Point]:
        self._schedule.note(point.error)
        return Iteration(name, point, point.error, point.reg)

    def _measured(
        self, f: Array, g: Array, reg: float, log_rows: Array, log_sums: Array, own: OwnPlan | None
    ) -> Point:
        """Find the barycentre that these sums give, and how far the plans are from it."""
        cols = capped_exp(g + log_sums)
        if not (log_sums.min() > -np.inf):
            log_sums = reached(log_sums, NOWHERE / self._shares[:, None])
        logs = self._shares @ log_sums + (own.mean if own else 0.0)
        logs -= (total := log_sum(logs))
        cols -= np.exp(logs)
        missed = np.abs(cols, out=cols).sum(axis=1)
        if log_rows is not self._log_a:
            missed += np.abs(capped_exp(log_rows) - self._given).sum(axis=1)
        error = max(worst := float(missed.max()), own.error(logs) if own else 0.0)
        dual = self._gain(f) - total
        return Point(f, g, reg, log_rows, log_sums, own, logs, dual, worst, error)

    def _gain(self, f: Array) -> float:
        """The dual's linear term."""
        return float(self._shares @ np.einsum("ki,ki->k", self._given, f))


def reached(log_sums: Array, depth: Array | float = NOWHERE) -> Array:
    """These sums, with a finite stand-in for each that is of no terms."""
    some = log_sums > -np.inf
    return np.where(some, log_sums, log_sums.min(where=some, initial=0) - depth)
