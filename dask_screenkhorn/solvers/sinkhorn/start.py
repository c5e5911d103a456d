"""Where the exact solver starts: a solve on a sample, or potentials that the user has."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ...arrays import Array
from ...engine.engine import OneTile
from ...engine.gathered import fetch_rows
from ...engine.memory import DENSITY
from ...io.arrays import as_array
from ...solution.solution import Solution
from ...transport.problem import Problem
from ...transport.sums import check_entries, plan_sums
from ..job import Job
from .descent import WARM_ERROR, at_reg, cooling
from .dual import Iterate, Meter, softness
from .sampling import Sampler
from .steps import screened_steps

# In units of reg, the spread of costs that a solve copes with from no start, and from a sample.
COLD_SPREAD, WARM_SPREAD = 25.0, 1200.0
UNREACHABLE = 1e9  # a cost this far above its row's least, in units of reg, is as good as inf
SAMPLE_STEPS = 40
PARTNERS = 15.0  # columns that a row of the sample must still spread its mass over


def from_sample(job: Job, sampler: Sampler) -> tuple[Problem, Array, Array]:
    """The problem at a reg to start from, and potentials for it. Only g is of any use.

    Solve on a few hundred rows and columns, and fit every column to those rows.
    """
    problem, (n, m) = job.problem, job.engine.shape
    size = max(min(job.plan.sample, int(np.sqrt(n * m)) // 8), 32)
    (rows, a), (cols, b) = (
        _draw(logs, size, seed) for seed, logs in enumerate(problem.log_weights)
    )
    wanted = np.isin(np.arange(n), rows)
    costs = fetch_rows(job.engine, wanted, job.plan.resources, job.plan.tile_limit)
    if not float(costs.max()) - float(costs.min()) <= UNREACHABLE * problem.reg:
        check_entries(costs, problem.support[0][rows], problem.support[1])
        _allow_all(costs, problem.reg)

    square = np.ascontiguousarray(costs[:, cols])
    spread = _spread(square)
    reg = max(problem.reg, spread / WARM_SPREAD)
    small = _solve_small(Problem(a, b, reg, problem.rho), square, max(reg, spread / COLD_SPREAD))

    log_a, log_b = problem.log_weights
    log_sums = plan_sums(OneTile(costs), small.sums.f, np.zeros(m), small.problem.reg).log_cols
    g = log_b - log_sums / (1 + softness(small.problem)[1])
    problem, g = replace(problem, reg=reg), at_reg(problem, log_a, g, small.problem.reg, reg)[1]
    # Fitting the columns to these rows has made them look more diffuse than others, which errs
    # toward a small sketch.
    sampler.calibrate(g - costs[:: -(-len(costs) // 8)].astype(np.float64) / reg)
    return problem, log_a, g


def _draw(log_weights: Array, size: int, seed: int) -> tuple[Array, Array]:
    """A sample in proportion to the weights, one draw from each stratum, and its own weights."""
    weights = np.exp(log_weights)
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    marks = (np.arange(size) + np.random.default_rng(seed).random(size)) / size
    edges = np.cumsum(weights)
    picks, counts = np.unique(np.searchsorted(edges, marks * edges[-1]), return_counts=True)
    return picks, counts * edges[-1] / size


def _allow_all(costs: Array, reg: float) -> None:
    """Make forbidden pairs merely dear: a sample can be infeasible when its problem is not."""
    least = costs.min(axis=1, keepdims=True)
    least[least - np.min(least, initial=np.finfo(costs.dtype).max) > UNREACHABLE * reg] = -np.inf
    allowed = costs <= least + UNREACHABLE * reg
    costs[~allowed] = (costs[allowed].max() if allowed.any() else 0) + 5 * reg


def _spread(costs: Array) -> float:
    """The range of the costs, less what potentials absorb at once and less a few outliers."""
    reduced = costs - costs.min(axis=1, keepdims=True)
    return float(np.quantile(reduced - reduced.min(axis=0), 0.99))


def _solve_small(problem: Problem, costs: Array, reg: float) -> Iterate:
    """Solve a problem in memory, cooling from `reg`, but not so far that the plan overfits.

    Once each row has only a few partners, their potentials say more about the sample than about
    the points left out of it.
    """
    meter = Meter(OneTile(costs), problem, whole_rows=True, density=DENSITY // 2)
    first = meter.at(replace(problem, reg=reg), *problem.log_weights)
    noise = 8 * float(np.finfo(costs.dtype).eps)
    for _, point in islice(cooling(screened_steps, meter, first, problem, noise), SAMPLE_STEPS):
        partners = np.exp(-np.median(point.sums.mean_log))
        if point.error < WARM_ERROR and (point.problem.reg == problem.reg or partners < PARTNERS):
            break
    return point


def from_init(init: Any, problem: Problem) -> tuple[Array, Array]:
    """Potentials on the support, from a `Solution` at any reg or from a pair for this reg."""
    given = init.potentials if isinstance(init, Solution) else init
    if not isinstance(given, tuple | list | np.ndarray) or len(given) != 2:
        raise ValueError("init must be a Solution or a pair (log_u, log_v)")
    sides = []
    for axis, weights in enumerate((problem.a, problem.b)):
        values = as_array(given[axis], "init").astype(np.float64)
        if values.shape != weights.shape:
            shapes = f"{values.shape}, but {'ab'[axis]} has shape {weights.shape}"
            raise ValueError(f"init[{axis}] has shape {shapes}")
        if not (values < np.inf).all():
            raise ValueError(f"init[{axis}] holds NaN or +inf")
        values, logs = values[problem.support[axis]], problem.log_weights[axis]
        known = np.isfinite(values)  # the others had no weight when `init` was solved
        typical = np.median((values - logs)[known]) if known.any() else 0.0
        sides.append(np.where(known, values, logs + typical))
    old = init.reg if isinstance(init, Solution) else problem.reg
    return at_reg(problem, sides[0], sides[1], old, problem.reg)
