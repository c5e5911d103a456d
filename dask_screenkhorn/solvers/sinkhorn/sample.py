"""A start from a solve on a sample of the cost."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...engine.engine import OneTile
from ...transport.operator import Passes
from ...transport.problem import Problem
from ...transport.summing import check_entries
from ...transport.sums import Request, measure
from .dual import Iterate, softness
from .leap import DEEP
from .meter import Meter
from .sampling import DENSITY, Sampler, stratified
from .scaling import ROUGH_ERROR, iterates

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
    forbidden: float  # the share of them that was made merely dear

    @classmethod
    def of(cls, passes: Passes, problem: Problem, whole: Array | None) -> "Sample":
        """`whole` is the cost, if the driver has it."""
        (n, m), room = passes.shape, passes.engine.budget.returned // (3 * passes.dtype.itemsize)
        size, weights = max(min(SAMPLE, room // m, int(np.sqrt(n * m)) // 8), 32), problem.weights
        (rows, a), (cols, b) = (stratified(own, size, seed) for seed, own in enumerate(weights))
        wanted, forbidden = np.isin(np.arange(n), rows), 0.0
        costs = passes.entries(wanted, np.ones(m, bool)) if whole is None else whole[rows]
        if not float(costs.max()) - float(costs.min()) <= WARM_SPREAD * problem.reg:
            check_entries(costs, passes.names(0)[rows], passes.names(1))
            costs, forbidden = _allow_all(costs, problem.reg)
        with np.errstate(over="ignore"):
            down, across = a / weights[0][rows], b / weights[1][cols]
        counts = np.minimum(down, 1e100), np.minimum(across, 1e100)
        return cls((rows, cols), counts, costs, forbidden)


def from_sample(sample: Sample, problem: Problem, meter: Meter) -> tuple[Problem, Array, Array]:
    """The problem at a reg to start from, and potentials for it. Only g is of any use.

    Solve on the sampled rows and columns, and fit every column to those rows.
    """
    sampler, costs, m = meter.sampler, sample.costs, sample.costs.shape[1]
    assert sampler
    if sample.forbidden > PATTERNED and sampler.slots:
        meter.depth = DEEP
    picked = [problem.weights[k][sample.lines[k]] * sample.counts[k] for k in (0, 1)]
    a, b = (picked[k] * (problem.weights[k].sum() / picked[k].sum()) for k in (0, 1))
    square = np.ascontiguousarray(costs[:, sample.lines[1]])
    spread = _spread(square)
    reg = max(problem.reg, spread / WARM_SPREAD)
    small = _solve_small(
        problem.with_weights(a, b).with_reg(reg), square, max(reg, spread / COLD_SPREAD)
    )

    log_a, log_b = problem.log_weights
    log_sums = measure(
        OneTile(costs), Request(small.sums.f, np.zeros(m), small.problem.reg)
    ).log_cols
    g = log_b - log_sums / (1 + softness(small.problem)[1])
    problem = problem.with_reg(reg)
    g = problem.rescaled(log_a, g, small.problem.reg)[1]
    # Fitting the columns to these rows has made them look more diffuse than others, which errs
    # toward a small sketch.
    sampler.calibrate(g - costs[:: -(-len(costs) // 8)].astype(np.float64) / reg)
    return problem, log_a, g


def _allow_all(costs: Array, reg: float) -> tuple[Array, float]:
    """The costs with forbidden pairs made merely dear, and the share of those.

    A sample can be infeasible when its problem is not. Costs beyond a wide gap count as forbidden.
    """
    least = costs.min(axis=1, keepdims=True)
    least[least - np.min(least, initial=np.finfo(costs.dtype).max) > UNREACHABLE * reg] = -np.inf
    some = np.sort((costs - least)[:, :: -(-costs.size // 2**16)], axis=None).astype(np.float64)
    gaps = np.flatnonzero(some[1:] / GAP > np.maximum(some[:-1], WARM_SPREAD * reg / GAP))
    limit = min(some[gaps[0] + 1] / 2 if gaps.size else np.inf, UNREACHABLE * reg)
    allowed = costs <= least + limit
    dear = float(costs[allowed].max() if allowed.any() else 0) + 5 * reg
    return np.where(allowed, costs, dear), 1 - float(allowed.mean())


def _spread(costs: Array) -> float:
    """The range of the costs, less what potentials absorb at once and less a few outliers."""
    reduced = costs - costs.min(axis=1, keepdims=True)
    return float(np.quantile(reduced - reduced.min(axis=0), 0.99))


def _solve_small(problem: Problem, costs: Array, reg: float) -> Iterate:
    """Solve a problem in memory, scaling down from `reg`, but not so far that the plan overfits.

    Once each row has only a few partners, their potentials say more about the sample than about
    the points left out of it.
    """
    meter = Meter(OneTile(costs), Sampler(costs.shape, DENSITY // 2, 0))
    first = meter.at(problem.with_reg(reg), *problem.log_weights)
    for _, point in islice(iterates(meter, first, problem), SAMPLE_STEPS):
        partners = np.exp(-point.sums.mean_log) / len(costs)
        if point.error < ROUGH_ERROR and (point.problem.reg == problem.reg or partners < PARTNERS):
            break
    return point
