"""One iteration: the entropic solve on the energy's linear cost, among all points or a sample."""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost, restored
from ...costs.drifting import DriftingCloud, cell_size
from ...costs.linearised import Linear
from ...costs.passes.marginals import Marginals, Request
from ...costs.passes.products import Conditional
from ...costs.passes.skipping import Negligible
from ...costs.points.boxes import MOST_DIMENSIONS
from ...costs.points.pointcloud import PointCloud
from ...costs.tiled import tiled
from ...kernels.ordering import tree_order
from ...logs import finite_or_zero, log_sum
from ...plans.report import Status
from ...problem import Problem
from ...runtime.memory import Needs
from ..init import WarmStart
from ..job import Job
from ..loop import Loop
from ..sinkhorn.dual import Iterate
from ..sinkhorn.evaluate import MOST_SKIPPED, SKIPPED, Evaluator
from ..sinkhorn.iteration import Sinkhorn
from ..sinkhorn.sampling import Sketcher, sinkhorn_needs, stratified
from ..sinkhorn.start import begin
from ..sinkhorn.steps import WILD
from .energy import Energy, Moments

MOST_STEPS = 100  # of an entropic solve
SORTED = 2**23  # entries, from which a wide cloud is sorted so that passes can skip
SORTING_AXES = 4
LIGHT = 3.0  # nats below the mean, from which a row's mass is little
MENDING_STEPS = 3  # of Sinkhorn's, before a wide cloud's start is given up
FITTED_TO = 2**10  # about the most points of a sample that another point's potential is fitted to
SINGLE = 1e5  # times reg: vectors whose squares are longer than this are not rounded to float32


class Plan(NamedTuple):
    """An entropic plan on a linear cost."""

    linear: Linear
    constant: float  # by which the gradient exceeds that cost
    problem: Problem  # with its points in the cost's order
    cost: Cost
    marginals: Marginals
    error: float
    failure: Status | None = None
    deficit: float = 0.0  # the mass that cannot be moved, if the failure is "infeasible"

    @property
    def start(self) -> "Start":
        found, problem = self.marginals, self.problem
        f, g = restored((found.f, found.g), self.cost.offsets, problem.reg)
        sides = problem.spread(0, f, -np.inf), problem.spread(1, g, -np.inf)
        return Start(WarmStart(sides, problem.reg), self.constant)


class Start(NamedTuple):
    """The potentials of an earlier plan, and the constant that its cost lacked."""

    potentials: WarmStart
    constant: float


class Level:
    """The problem among some of the points. The job's cost is M, or only a precision if α is 1."""

    def __init__(self, job: Job, energy: Energy, needs: Needs, problem: Problem) -> None:
        self._job, self._energy, self._needs, self.problem = job, energy, needs, problem
        self._rank = 0  # of the last cost, which the next has at least
        self._last: DriftingCloud | None = None  # whose bounds the next cost inherits

    def sampled(self, size: int) -> "Level":
        """The same problem on at most `size` points of each side, spread evenly over the cloud."""
        sides = []
        for order, weights in zip(self._orders, (self.problem.a, self.problem.b), strict=True):
            picks, masses = stratified(weights[order], size, 0)
            sides.append(np.bincount(order[picks], masses, len(weights)))
        problem = replace(self.problem, a=sides[0], b=sides[1], points=None)
        needs = replace(self._needs, returned=sinkhorn_needs(problem, modest=True).returned)
        return Level(self._job, self._energy, needs, problem)

    def solve(self, moments: Moments, reg: float, tol: float, start: Start | None) -> Plan:
        """The plan that is optimal, within `tol`, for the energy linearised at these moments."""
        job, share = self._job, 1 - self._energy.alpha
        u, v, self._rank, constant = self._energy.gradient(moments, reg, job.run["tol"], self._rank)
        linear = Linear(u, v, share, precise=True)
        if share and linear.points_of(job.cost):
            short = max(np.square(own).sum(axis=1).max() for own in (u, v)) < SINGLE * reg
            dtype = job.cost.dtype if short else np.float64
            linear = Linear(u.astype(dtype), v.astype(dtype), share, precise=True, folded=True)
        cost = self.cost(linear)
        problem = self.problem.with_reg(reg).on(cost)
        init = start and _shifted(problem, *start.potentials.on(problem), start.constant - constant)
        if init and isinstance(cost, DriftingCloud):
            cost.survey(*init, reg, np.log(self._energy.mass))
        if 0 in problem.rho:
            return Plan(linear, constant, problem, cost, *_one_sided(cost, problem, tol, init))
        evaluate = Evaluator(cost, Sketcher.within(cost), tol)
        solver = Sinkhorn(evaluate, problem, partial(_begin, init))
        loop = Loop(solver, tol, MOST_STEPS).run()
        point, status = solver.result(loop).without_sketch(), loop.status
        failed = status not in (Status.CONVERGED, Status.MAX_ITER) and point.error > job.run["tol"]
        return Plan(
            linear, constant, problem, point.cost, point.marginals, point.error,
            status if failed or status is Status.INFEASIBLE else None, solver.rule.deficit,
        )  # fmt: skip

    def cost(self, linear: Linear) -> Cost:
        """A linear cost among this level's points, bound to the scheduler."""
        whole, (rows, cols) = self._whole(linear), self.problem.support
        if self._is_wide(whole, linear):
            part: Cost = DriftingCloud(tiled(whole), linear, self._orders, self._last)
        else:
            part = whole.subset(rows, cols, any_order=True)
        part = part.on(self._job.runner, self._needs)
        self._last = part if isinstance(part, DriftingCloud) else None
        return part

    def moments(self, cost: Cost, found: Marginals, reg: float) -> tuple[Moments, Array]:
        """A plan's moments, and the mean of B under each of its rows, in one pass."""
        scales, total = found.log_rows, log_sum(found.log_rows)
        if isinstance(cost, DriftingCloud):  # a row of little mass needs few of its entries
            scales = np.maximum(scales, total - np.log(len(scales)) - LIGHT)
        plan = Conditional(found.f - scales, found.g, reg, 0)
        pulled, totals = cost.apply(plan, self._energy.spaces[1].A[cost.positions[1]], 0)
        means = pulled / np.where(totals > 0, totals, 1)[:, None]
        masses = np.exp(found.log_rows - total), np.exp(found.log_cols - total)
        return self._energy.moments(masses, cost.positions, means), means

    def extended(self, plan: Plan) -> Start:
        """Potentials for this level's points, each fitted to the other side of a sample's plan.

        A wide cloud's are only a trend however many points they are fitted to, so a few serve.
        """
        whole, small, sides = self._whole(plan.linear), plan.problem, []
        problem, known = self.problem.with_reg(small.reg), plan.start.potentials.sides
        wide = self._is_wide(whole, plan.linear)
        for axis in (0, 1):
            points = [np.sort(own) for own in small.support]
            stride = max(len(points[1 - axis]) // FITTED_TO, 1) if wide else 1
            points[axis], points[1 - axis] = problem.support[axis], points[1 - axis][::stride]
            cost = whole.subset(*points)
            if wide:  # a copy of these points alone has far fewer cells
                cost = DriftingCloud(tiled(whole), plan.linear, (points[0], points[1]), None)
            cost = cost.on(self._job.runner, Needs(whole_lines=True))
            potentials = [own[chosen] for own, chosen in zip(known, points, strict=True)]
            potentials[1 - axis] = potentials[1 - axis] + np.log(stride)
            potentials[axis] = logs = problem.log_weights[axis]
            exact = np.full(len(points[0]), not axis), np.full(len(points[1]), bool(axis))
            request = Request(potentials[0], potentials[1], small.reg, "refine", exact=exact)
            found = cost.marginals(request)
            own = -finite_or_zero((found.log_rows, found.log_cols)[axis] - logs)
            own *= _strength(problem, axis)
            if problem.moved:
                own = np.minimum(
                    own, (known[axis][small.support[axis]] - small.log_weights[axis]).max()
                )
            sides.append(problem.spread(axis, logs + own, -np.inf))
        return Start(WarmStart((sides[0], sides[1]), small.reg), plan.constant)

    def _is_wide(self, whole: Cost, linear: Linear) -> bool:
        """Whether a linear cost is a large cloud in too many dimensions to be sorted into boxes.

        A small sample of it counts too, or each pass would walk through all of the cloud's tiles.
        """
        if linear.share and not linear.folded:
            return False
        width = (tiled(whole).points or {})["X"].shape[1]
        return bool(width > MOST_DIMENSIONS and whole.size > SORTED)

    def _whole(self, linear: Linear) -> Cost:
        if linear.share:
            return linear.on(self._job.cost)
        dtype = self._job.cost.dtype
        return PointCloud(linear.u.astype(dtype), linear.v.astype(dtype)).prepared(0.0)

    @cached_property
    def _orders(self) -> tuple[Array, Array]:
        """Each side's points, in an order in which neighbours in its cloud are runs."""
        orders = []
        for space, kept in zip(self._energy.spaces, self.problem.support, strict=True):
            points = space.coordinates(SORTING_AXES)[kept]
            orders.append(kept[tree_order(points, cell_size(len(kept)))] if points.size else kept)
        return orders[0], orders[1]


def _begin(init: tuple[Array, Array] | None, evaluate: Evaluator, problem: Problem) -> Iterate:
    """Make the first iterate, as `sinkhorn` does.

    In many dimensions each point's potential is largely noise of its own, which no sample
    foretells. Sinkhorn's steps take that out, and keep the trend that `init` has right.
    """
    if init and isinstance(evaluate.cost, DriftingCloud):
        point = evaluate.at(problem, *init)
        for _ in range(MENDING_STEPS):
            if point.error < WILD:
                break
            point = evaluate.at(problem, *point.after_sinkhorn(point.unfitted_axis))
        if point.error < WILD:
            return point
        init = None
    return begin(evaluate, problem, init)


def _shifted(problem: Problem, f: Array, g: Array, rise: float) -> tuple[Array, Array]:
    """The potentials that give the same shape of plan once every cost has risen by a constant."""
    first, second = problem.rho
    if max(problem.rho) < np.inf:
        shares = np.array(problem.rho) / (first + second + problem.reg)
    else:
        shares = np.array([first == np.inf, first < np.inf])
    return f + shares[0] * rise / problem.reg, g + shares[1] * rise / problem.reg


def _strength(problem: Problem, axis: int) -> float:
    """The share of its line's excess that Sinkhorn's step takes off a potential."""
    rho = problem.rho[axis]
    return 1.0 if rho == np.inf else rho / (rho + problem.reg)


def _one_sided(
    cost: Cost, problem: Problem, tol: float, init: tuple[Array, Array] | None
) -> tuple[Marginals, float]:
    """Solve a problem that leaves one side free at no price. One Sinkhorn step does that."""
    axis, potentials = int(problem.rho[0] == 0), list(problem.log_weights)
    logs, strength, error = problem.log_weights[axis], _strength(problem, axis), np.inf
    potentials[axis], wanted = init[axis] if init else logs, logs
    for _ in range(4):  # the second pass measures the step, unless the first skipped too much
        allowed = Negligible(wanted, None, min(SKIPPED * tol, MOST_SKIPPED))
        request = Request(
            potentials[0], potentials[1], problem.reg,
            negligible=allowed.transposed() if axis else allowed,
        )  # fmt: skip
        found = cost.marginals(request)
        problem.check_reachable((found.log_rows, found.log_cols))
        lines = (found.log_rows, found.log_cols)[axis]
        sums = np.where(lines > -np.inf, lines - potentials[axis], 0)
        potentials[axis] = logs - strength * sums
        wanted = np.where(lines > -np.inf, potentials[axis] + sums, -np.inf)
        shares = (np.exp(np.minimum(own - log_sum(wanted), 1)) for own in (lines, wanted))
        skipped = np.exp(min(found.log_skipped - log_sum(wanted), 1))
        if (error := float(np.abs(np.subtract(*shares)).sum() + 2 * skipped)) <= tol:
            break
    return found, error
