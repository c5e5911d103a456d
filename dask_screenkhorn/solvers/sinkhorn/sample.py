"""A start from a solve on a sample of the cost."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.passes.marginals import Request
from ...costs.passes.summing import check_entries
from ...costs.tiled import SmallCost
from ...plans.report import Status
from ...problem import Problem
from ..loop import Iteration, Loop
from .dual import Iterate
from .evaluate import Evaluator
from .iteration import ROUGH_ERROR, Sinkhorn
from .leap import DEEP
from .sampling import DENSITY, Sampler, stratified

SAMPLE = 500  # rows
# In units of reg, the spread of costs that a solve copes with from no start, and from a sample.
COLD_SPREAD, WARM_SPREAD = 25.0, 2500.0
UNREACHABLE = 1e9  # a cost this far above its row's least, in units of reg, is as good as inf
GAP = 30.0  # and so is one that is this many times the next lower
PATTERNED = 0.25  # with this share of its pairs forbidden, a sample says little of a problem
SAMPLE_STEPS = 40
PARTNERS = 15.0  # columns that a row of the sample must still spread its mass over


class Sample(NamedTuple):
    """A few hundred whole rows of the cost, and as many of its columns."""

    lines: tuple[Array, Array]
    counts: tuple[Array, Array]  # the points that each stands for
    costs: Array
    forbidden: float  # the share of them that was made merely expensive

    @classmethod
    def of(cls, cost: Cost, problem: Problem, whole: Array | None) -> "Sample":
        """`whole` is the cost, if the driver has it."""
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


def from_sample(sample: Sample, evaluate: Evaluator, problem: Problem) -> Iterate:
    """A first iterate: solve on the sample, and then fit every column to its rows."""
    sampler, costs, m = evaluate.sampler, sample.costs, sample.costs.shape[1]
    assert sampler
    if sample.forbidden > PATTERNED and sampler.slots:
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
        SmallCost(costs).marginals(Request(small.sums.f, np.zeros(m), small.problem.reg)).log_cols
    )
    g = log_b - log_sums / (1 + small.problem.softness[1])
    problem = problem.with_reg(reg)
    g = problem.rescaled(log_a, g, small.problem.reg)[1]
    # Fitting the columns to these rows has made them look more diffuse than others, which errs
    # toward a small sketch.
    sampler.calibrate(g - costs[:: -(-len(costs) // 8)].astype(np.float64) / reg)
    return evaluate.with_exact_side(problem, log_a, g)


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
    """Solve a problem in memory, scaling down from `reg`, but not so far that the plan overfits.

    Once each row has only a few partners, their potentials say more about the sample than about
    the points left out of it.
    """
    evaluate = Evaluator(SmallCost(costs), Sampler(costs.shape, DENSITY // 2, 0))
    solver = _Rough(
        evaluate, problem, lambda *_: evaluate.at(problem.with_reg(reg), *problem.log_weights)
    )
    return Loop(solver, 0.0, SAMPLE_STEPS).run().last.state


class _Rough(Sinkhorn):
    def terminate(self, last: Iteration[Iterate]) -> Status | None:
        partners = np.exp(-last.state.sums.mean_log) / len(last.state.sums.f)
        done = last.error < ROUGH_ERROR and (last.reg == self.reg or partners < PARTNERS)
        return Status.CONVERGED if done else None
