"""`emd` and `assign`: a simplex on a few candidate arcs, and passes that price all the others."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array
from ...checks import make_exact_problem
from ...costs.cost import Cost
from ...costs.opening import CostLike, as_cost
from ...costs.passes.pricing import width
from ...costs.tiled import tiled
from ...io.arrays import as_array
from ...io.labels import aligned_vector
from ...logs import finite_or_zero
from ...options import RunOptions, checks_keywords, complete
from ...plans.coupling import SparseCoupling
from ...plans.report import Status
from ...plans.sparse import SparseSolution
from ...problem import AtMost, PerPoint, Problem, StrandedError, Weights
from ...runtime.memory import Needs
from ..init import Init, WarmStart
from ..job import Job, running, warn_unconverged
from ..loop import Loop
from ..sinkhorn.sampling import sinkhorn_needs
from .bounds import least_costs
from .flows import EPS
from .iteration import Certified, ColumnGeneration
from .network import Network, driver_bytes
from .partial import (
    DEARER,
    dual_value,
    first_price,
    is_maximal,
    own_duals,
    padded,
    padded_guess,
    priced,
)
from .start import first_network

TOL = 1e-9
SKETCH_SHARE = 2 / 3  # of the memory for one pass's arcs, which the entropic start may always use


@checks_keywords
def emd(
    a: Weights,
    b: Weights,
    M: CostLike,
    *,
    at_most: AtMost = None,
    unmatched: PerPoint = None,
    mass: float | None = None,
    minimum: PerPoint = None,
    init: Init = None,
    **run: Unpack[RunOptions],
) -> SparseSolution:
    """The cheapest plan, with duals that prove it so::

        minimise ⟨P, M⟩   subject to   P1 = a,  Pᵀ1 = b,  P ≥ 0

    `unmatched` and `mass` are as for `sinkhorn`. `minimum` is the least that each target must get,
    as a number or one for each, and makes the targets' weights capacities.

    `init` is an earlier result of any solver, or duals (α, β) in the cost's units. `tol` is the
    `gap` at which to stop. If a few expensive pairs make up most of the cost, the bounds must also
    be within `tol` of what the cheap ones cost. The other arguments are as for `sinkhorn`.

    Every iteration ends with a feasible plan and true bounds. If forbidden pairs allow no plan, the
    status is "infeasible". Warns with `ConvergenceWarning` if `tol` was not reached.
    """
    run = complete(run, M, TOL)
    cost = as_cost(M, run["storage_options"]).including(a, b)
    problem = make_exact_problem(
        a, b, cost, at_most, unmatched=unmatched, mass=mass, minimum=minimum
    )
    return _solve("emd", problem, cost, init, run)


@checks_keywords
def assign(
    M: CostLike,
    capacities: ArrayLike = 1,
    *,
    unmatched: PerPoint = None,
    minimum: PerPoint = None,
    init: Init = None,
    **run: Unpack[RunOptions],
) -> SparseSolution:
    """Give each source one target, at the least total cost. The result has them as `assignment`.

    `capacities` is how many sources a target can take: one whole number, or one for each target.
    As many sources are placed as capacities and forbidden pairs allow, and the others get -1. With
    `unmatched`, a source may instead pay that price. The other arguments are as for `emd`.
    """
    run = complete(run, M, TOL)
    cost = as_cost(M, run["storage_options"]).including(unmatched, capacities)
    return _solve(
        "assign", assignment_problem(cost, capacities, unmatched, minimum), cost, init, run
    )


def assignment_problem(
    M: Cost, capacities: Any, unmatched: PerPoint = None, minimum: PerPoint = None
) -> Problem:
    """Each source weighs 1. With no price, as many move as can."""
    (n, m), labels = M.shape, M.labels[1]
    capacities = aligned_vector(capacities, labels, "capacities", "target")
    counts = as_array(capacities, "capacities").astype(np.float64)
    if capacities is None:
        raise ValueError("capacities must be whole numbers, not None; leave them out for 1 each")
    if counts.shape not in ((), (m,)):
        raise ValueError(
            f"capacities must be a number, or one for each of the {m} targets, but has shape "
            f"{counts.shape}"
        )
    if not (whole := np.isfinite(counts) & (counts >= 0) & (counts == np.floor(counts))).all():
        raise ValueError(f"capacities must be whole numbers, 0 or more, not {counts[~whole][0]:g}")
    if not counts.any():
        raise ValueError("capacities are all 0, so no source can be assigned")
    b = capacities if counts.ndim else np.full(m, counts)
    prices = np.inf if unmatched is None else unmatched
    problem = make_exact_problem(np.ones(n), b, M, unmatched=prices, minimum=minimum)
    if problem.minimum is not None and (problem.minimum % 1).any():
        raise ValueError("minimum must be whole numbers, since a source goes to one target")
    return problem


def exact_needs(problem: Problem, cost: Cost) -> Needs:
    dummies = 0 if problem.minimum is None else np.count_nonzero(problem.minimum)
    shape = len(problem.support[0]) + int(dummies), len(problem.support[1])
    needs, driver = sinkhorn_needs(problem, modest=True), driver_bytes(shape)
    # A thinner sketch than this takes many times the steps, and the arcs need more room anyway.
    returned = needs.returned[0], max(needs.returned[1], int(SKETCH_SHARE * driver))
    # A pass over a store reaches every point from every task, and merging their arcs copies them.
    wide = width(shape) if cost.is_cheap else 3 * width(shape) // 2
    return replace(needs, width=wide, driver=driver, returned=returned, revisits=not cost.is_cheap)


def _solve(name: str, problem: Problem, cost: Cost, init: Init, run: RunOptions) -> SparseSolution:
    start = WarmStart.of(init, problem)
    # A checkpoint of `assign` knows its problem by the side that has capacities.
    with running(name, (name == "assign" and problem.complete()) or problem, run) as job:
        job.use(cost.prepared(0.0, job.runner).reproducible(), exact_needs(problem, cost))
        problem = problem.on(job.cost)
        if problem.partial:
            solution = _partial(job, problem, start)
        else:
            solution = _solution(job, *_run(job, first_network(job, start)), problem)
        job.cost.release()  # no use of a sparse plan reads the cost
    warn_unconverged(solution)
    return solution


def _run(job: Job, network: Network) -> tuple[Loop[Certified], float]:
    """Solve from this network. Return the loop, and the temperature of its start."""
    solver, network.spread = ColumnGeneration(network, job.run["tol"]), job.runner.map
    return job.loop(solver, max(job.iterations_left, 1)), network.temperature


def _partial(job: Job, problem: Problem, start: WarmStart | None) -> SparseSolution:
    """Solve with dummy points, unless the lighter side should and can move in full."""
    saved, cost = job.saved("price"), job.cost
    if not saved and (full := problem.complete()):
        with suppress(StrandedError):
            loop, temperature = _run(job, first_network(job.posed(full, cost), start))
            if loop.status is not Status.INFEASIBLE:
                return _solution(job, loop, temperature, full)
    job, infinite = job.posed(problem, cost), problem.prices is not None and problem.unpriced.any()
    price = saved[0] if saved else first_price(problem, cost) if infinite else 0.0
    while price < np.inf:
        if infinite and saved != [price]:
            job.restart(price=price)
        finite = job.posed(priced(problem, price), cost)
        balanced = job.posed(*padded(finite.problem, cost))
        guess = partial(padded_guess, finite, start, balanced.cost.shape)
        network = first_network(balanced, start and start.padded(balanced.problem.shape), guess)
        loop, temperature = _run(balanced, network)
        unsure = infinite and loop.status not in (Status.INFEASIBLE, Status.MAX_ITER)
        if not unsure or is_maximal(problem, cost, loop.last.state):
            return _solution(job, loop, temperature, balanced.problem)
        price *= DEARER
    raise ValueError("the costs are too large to be added up; use inf for a forbidden pair")


def _solution(
    job: Job, loop: Loop[Certified], temperature: float, solved: Problem
) -> SparseSolution:
    """The result of the job's problem, from a loop on it or on the stand-in that was `solved`."""
    (plan, duals, error), cost, problem = loop.last.state, job.cost, job.problem
    n, m = cost.shape
    real = np.flatnonzero((plan.arcs.rows < n) & (plan.arcs.cols < m))
    arcs = plan.arcs.pick(real)
    arcs = arcs._replace(rows=cost.positions[0][arcs.rows], cols=cost.positions[1][arcs.cols])
    order, gap, lower = np.lexsort((arcs.cols, arcs.rows)), plan.gap(duals), duals.value
    arcs, masses = arcs.pick(order), plan.masses[real][order]
    value = math.inf if plan.deficit else math.fsum(masses * arcs.costs)
    if not problem.partial:
        found = _at_all_points(job, duals.alpha, duals.beta)
    else:
        found = _at_all_points(job, *own_duals(problem, duals.alpha, duals.beta))
        lower = dual_value(problem, found, sent := np.bincount(arcs.rows, masses, len(problem.a)))
        paid = problem.paid(sent)
        if size := float(masses @ np.abs(arcs.costs)) + abs(paid):
            gap = abs(value + paid - lower) / size
    coupling = SparseCoupling(
        problem, cost.detached(), cost.fingerprint(), cost.recipe, arcs, masses, found, lower, gap,
        temperature,
    )  # fmt: skip
    cheap = gap <= job.run["tol"] < error or error <= job.run["tol"] < gap
    measure, error = ("cheap pairs' gap", error) if cheap else ("gap", gap)
    blockers = problem.blockers((plan.cut[0][:n], plan.cut[1][:m])) if plan.cut else ""
    deficit = plan.deficit * solved.mass / problem.mass
    report = job.report(
        loop.status, measure=measure, error=error, deficit=deficit, blockers=blockers
    )
    entropy = -float(masses @ np.log(masses))
    return SparseSolution(coupling, replace(report, value_linear=value, entropy=entropy))


def _at_all_points(job: Job, alpha: Array, beta: Array) -> tuple[Array, Array]:
    """Duals within their bounds, that are also feasible at the points of zero weight."""
    problem = job.problem
    duals = [problem.spread(0, alpha), problem.spread(1, beta)]
    highest: list[Array | float] = [0 if axis == problem.capped else np.inf for axis in (0, 1)]
    if problem.partial:
        prices = np.inf if problem.prices is None else problem.prices
        highest = [np.minimum(prices, alpha.max()), np.where(problem.floors[1] > 0, np.inf, 0)]
    known = [np.flatnonzero(problem.a), np.flatnonzero(problem.b)]
    for axis, weights in enumerate((problem.a, problem.b)):
        if not weights.all():
            known[axis] = empty = np.flatnonzero(weights == 0)
            part = job.cost.subset(*known)
            part = (part if part.has_products else tiled(part)).on(job.runner, Needs())
            least = finite_or_zero(least_costs(part, duals[1 - axis][known[1 - axis]], axis))
            duals[axis][empty] = least - EPS * np.abs(least)
            known[axis] = np.arange(len(weights))
        duals[axis] = np.minimum(duals[axis], highest[axis])
    return duals[0], duals[1]
