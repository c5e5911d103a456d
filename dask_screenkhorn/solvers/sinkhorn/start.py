"""Choosing where an entropic solve starts."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.cost import Coarse, Cost, Pooled
from ...costs.passes.marginals import Request
from ...costs.passes.summing import check_entries
from ...costs.ranges import sampled_range
from ...costs.tiled import SmallCost
from ...plans.report import Status
from ...problem import Problem
from ..loop import Iteration, Loop
from .dual import Iterate
from .evaluate import Evaluator
from .groups import Groups
from .iteration import ROUGH_ERROR, Sinkhorn
from .leap import DEEP
from .levels import FEWEST_NODES, WIDTH
from .sampling import DENSITY, Sketcher, sinkhorn_needs, stratified
from .sweeps import DriverCopy

POOR_INIT = 0.5  # an error above which a sample gives a better start than `init` does
# The problem between groups only gives a start, so it is solved roughly.
COARSE_ERROR, COARSE_STEPS = 3e-3, 30
NODES_FACTOR = 4.01  # by which reg may fall from a problem between nodes to the one that it starts
# A deep pass can skip little. On separate clusters, or a cost with more entries than this, it takes
# longer than several plain passes, so that many requests for one are ignored.
VAST, SKIPPED_LEAPS = 2**32, 6

SAMPLE = 500  # The sample has at most this many rows, so that solving it is quick beside a pass.
# A solve copes with costs that spread over this many reg: with no start, and from a sample.
COLD_SPREAD, WARM_SPREAD = 25.0, 2500.0
UNREACHABLE = 1e9  # a cost this far above its row's least, in units of reg, is as good as inf
GAP = 30.0  # and so is one that is this many times the next lower
PATTERNED = 0.25  # with this share of its pairs forbidden, a sample says little of a problem
SAMPLE_STEPS = 40  # The sample only gives a start, so its solve is cut short here.
PARTNERS = 15.0  # columns that a row of the sample must still spread its mass over


def begin(
    evaluate: Evaluator, problem: Problem, init: tuple[Array, Array] | None = None
) -> Iterate:
    """Make the first iterate, whose reg may be above the problem's.

    It comes from the first that serves of `init`, a problem between groups of points, a copy of a
    small cost, and a sample of the cost.
    """
    cost = evaluate.cost
    if init:
        point = evaluate.at(problem, *init)
        point = point if point.error < POOR_INIT else evaluate.fit_side(point)
        if point.error < POOR_INIT or not evaluate.sketcher:
            return point
    if not evaluate.sketcher:
        return evaluate.with_fitted_side(problem, *problem.log_weights)
    if pooled := cost.pooled(WIDTH * problem.reg, FEWEST_NODES):
        return evaluate.with_fitted_side(*_from_nodes(pooled, problem))
    if coarse := cost.coarse(problem.weights):
        evaluate.leaps_to_skip = SKIPPED_LEAPS * (coarse.separate or math.prod(cost.shape) > VAST)
        may_suffice = evaluate.tol > 3 * COARSE_ERROR  # and then a sketch would be wasted
        groups = _solve_groups(coarse, problem)
        quick = coarse.sums_quickly(problem.reg, evaluate.share)
        evaluate.groups = groups.to_correct(quick or evaluate.sketcher.density < DENSITY)
        return evaluate.at(groups.problem, *groups.fitted, sketch=not may_suffice)
    if cost.is_listed or cost.has_products:  # a sample of rows would say little, or cost much
        problem = problem.with_reg(max(problem.reg, sampled_range(cost) / COLD_SPREAD))
        return evaluate.with_fitted_side(problem, *problem.log_weights)
    copy = DriverCopy.of(cost, problem)
    if copy and copy.is_easy(problem.reg):
        evaluate.driver_copy = copy
        return evaluate.at(problem, *problem.log_weights)
    whole = copy and copy.costs.size == math.prod(cost.shape)
    costs = (copy.costs.T if copy.axis else copy.costs) if copy and whole else None
    return from_sample(CostSample.of(cost, problem, costs), evaluate, problem)


def _from_nodes(pooled: Pooled, problem: Problem) -> tuple[Problem, Array, Array]:
    """Solve between nodes, at a reg whose kernel spans them, and fit the columns to that."""
    weights = (np.maximum(pooled.pool(axis, problem.weights[axis]), 1e-300) for axis in (0, 1))
    reg = pooled.width / WIDTH if pooled.width > 1.01 * WIDTH * problem.reg else problem.reg
    nodes = problem.with_weights(*weights).with_reg(reg)
    evaluate = Evaluator(pooled.cost, Sketcher.within(pooled.cost), COARSE_ERROR, brief=True)
    solver = Sinkhorn(evaluate, nodes, begin)
    found = solver.result(Loop(solver, COARSE_ERROR, COARSE_STEPS).run()).potentials[0]
    (f, log_b), log_sums = problem.log_weights, pooled.to_nodes(1).log_products(found, reg, 1)
    g = log_b - log_sums / (1 + nodes.softness[1])
    if problem.limited:  # the level of f then matters too
        f = f + pooled.spread(0, found - nodes.log_weights[0])
    problem = problem.with_reg(max(problem.reg, reg / NODES_FACTOR))
    f, g = problem.rescaled(f, g, reg) if reg != problem.reg else (f, g)
    return problem, f, g


def _solve_groups(coarse: Coarse, problem: Problem) -> Groups:
    """Solve roughly between groups of points, and fit each point to the other side's groups."""
    grouped = problem.with_weights(*coarse.weights)
    cost = coarse.between_groups(sinkhorn_needs(grouped))
    evaluate = Evaluator(cost, Sketcher.within(cost), COARSE_ERROR)

    def solve(grouped: Problem, tol: float, init: tuple[Array, Array] | None = None) -> Iterate:
        evaluate.tol, solver = tol, Sinkhorn(evaluate, grouped, partial(begin, init=init))
        return Loop(solver, tol, COARSE_STEPS).run().last.state

    return Groups(coarse, problem, solve(grouped.on(cost), COARSE_ERROR), solve)


class CostSample(NamedTuple):
    """A few hundred whole rows of the cost, and as many of its columns."""

    lines: tuple[Array, Array]
    counts: tuple[Array, Array]  # the points that each stands for
    costs: Array
    forbidden: float  # the share of them that was made merely expensive

    @classmethod
    def of(cls, cost: Cost, problem: Problem, whole: Array | None) -> "CostSample":
        """Draw the sample by weight. `whole` is the whole cost, if the driver has a copy."""
        (n, m), room = cost.shape, cost.room.returned // (3 * cost.dtype.itemsize)
        size, weights = max(min(SAMPLE, room // m, int(np.sqrt(n * m)) // 8), 32), problem.weights
        (rows, a), (cols, b) = (stratified(own, size, seed) for seed, own in enumerate(weights))
        wanted, forbidden = np.isin(np.arange(n), rows), 0.0
        costs = cost.entries(wanted, np.ones(m, bool)) if whole is None else whole[rows]
        if not float(costs.max()) - float(costs.min()) <= WARM_SPREAD * problem.reg:
            check_entries(costs, cost.positions[0][rows], cost.positions[1])
            costs, forbidden = _allow_all(costs, problem.reg)
        with np.errstate(over="ignore"):
            down, across = a / weights[0][rows], b / weights[1][cols]
        counts = np.minimum(down, 1e100), np.minimum(across, 1e100)
        return cls((rows, cols), counts, costs, forbidden)


def from_sample(sample: CostSample, evaluate: Evaluator, problem: Problem) -> Iterate:
    """Make a first iterate by solving on the sample, and then fitting every column to its rows."""
    sketcher, costs, m = evaluate.sketcher, sample.costs, sample.costs.shape[1]
    assert sketcher
    if sample.forbidden > PATTERNED and sketcher.slots:
        evaluate.depth = DEEP
    picked = [problem.weights[k][sample.lines[k]] * sample.counts[k] for k in (0, 1)]
    a, b = (picked[k] * (problem.weights[k].sum() / picked[k].sum()) for k in (0, 1))
    square = np.ascontiguousarray(costs[:, sample.lines[1]])
    spread = _spread(square)
    reg = max(problem.reg, spread / WARM_SPREAD)
    small = _solve_small(
        problem.with_weights(a, b).with_reg(reg), square, max(reg, spread / COLD_SPREAD)
    )

    log_a, log_b = problem.log_weights
    log_sums = (
        SmallCost(costs)
        .marginals(Request(small.marginals.f, np.zeros(m), small.problem.reg))
        .log_cols
    )
    g = log_b - log_sums / (1 + small.problem.softness[1])
    problem = problem.with_reg(reg)
    g = problem.rescaled(log_a, g, small.problem.reg)[1]
    # Fitting the columns to these rows has made them look more diffuse than others, which errs
    # toward a small sketch.
    sketcher.calibrate(g - costs[:: -(-len(costs) // 8)].astype(np.float64) / reg)
    if problem.partial:  # both sides have bounds, so the level of f matters too
        level = (small.marginals.f - small.problem.log_weights[0]).max() * small.problem.reg / reg
        log_a = log_a + level
    return evaluate.with_fitted_side(problem, log_a, g)


def _allow_all(costs: Array, reg: float) -> tuple[Array, float]:
    """The costs with forbidden pairs made merely expensive, and the share of those.

    A sample can be infeasible when its problem is not. Costs beyond a wide gap count as forbidden.
    """
    least = costs.min(axis=1, keepdims=True)
    least[least - np.min(least, initial=np.finfo(costs.dtype).max) > UNREACHABLE * reg] = -np.inf
    some = np.sort((costs - least)[:, :: -(-costs.size // 2**16)], axis=None).astype(np.float64)
    gaps = np.flatnonzero(some[1:] / GAP > np.maximum(some[:-1], WARM_SPREAD * reg / GAP))
    limit = min(some[gaps[0] + 1] / 2 if gaps.size else np.inf, UNREACHABLE * reg)
    allowed = costs <= least + limit
    expensive = float(costs[allowed].max() if allowed.any() else 0) + 5 * reg
    return np.where(allowed, costs, expensive), 1 - float(allowed.mean())


def _spread(costs: Array) -> float:
    """The range of the costs, less what potentials absorb at once and less a few outliers."""
    reduced = costs - costs.min(axis=1, keepdims=True)
    return float(np.quantile(reduced - reduced.min(axis=0), 0.99))


def _solve_small(problem: Problem, costs: Array, reg: float) -> Iterate:
    """Solve a problem in memory by ε-scaling from `reg`, but stop before the plan overfits.

    Once each row has only a few partners, their potentials say more about the sample than about the
    points left out of it.
    """
    evaluate = Evaluator(SmallCost(costs), Sketcher(costs.shape, DENSITY // 2, 0))
    solver = _SampleSinkhorn(
        evaluate, problem, lambda *_: evaluate.at(problem.with_reg(reg), *problem.log_weights)
    )
    return Loop(solver, 0.0, SAMPLE_STEPS).run().last.state


class _SampleSinkhorn(Sinkhorn):
    """The solver for a sample, which stops before its plan overfits."""

    def terminate(self, last: Iteration[Iterate]) -> Status | None:
        partners = np.exp(-last.state.marginals.mean_log) / len(last.state.marginals.f)
        done = last.error < ROUGH_ERROR and (last.reg == self.reg or partners < PARTNERS)
        return Status.CONVERGED if done else None
