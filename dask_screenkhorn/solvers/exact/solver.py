"""`emd` and `assign`: a simplex on a few candidate arcs, and passes that price all the others."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.opening import CostLike, as_cost
from ...costs.passes.pricing import width
from ...costs.tiled import tiled
from ...io.arrays import as_array
from ...io.labels import aligned
from ...logs import finite_or_zero
from ...options import RunOptions, checks_keywords, complete
from ...plans.coupling import SparseCoupling
from ...plans.sparse import SparseSolution
from ...problem import AtMost, Problem, Weights, make_exact_problem
from ...runtime.memory import Needs
from ..init import Init, WarmStart
from ..job import Job, running, warn_unconverged
from ..loop import Loop
from ..sinkhorn.sampling import sinkhorn_needs
from .bounds import least_costs
from .flows import EPS
from .iteration import Certified, ColumnGeneration
from .network import Duals, driver_bytes
from .start import first_network

TOL = 1e-9


@checks_keywords
def emd(
    a: Weights,
    b: Weights,
    M: CostLike,
    *,
    at_most: AtMost = None,
    init: Init = None,
    **run: Unpack[RunOptions],
) -> SparseSolution:
    """The cheapest plan, with duals that prove it so::

        minimise ⟨P, M⟩   subject to   P1 = a,  Pᵀ1 = b,  P ≥ 0

    `init` is an earlier result of any solver, or duals (α, β) in the cost's units. `tol` is the
    `gap` at which to stop. If a few expensive pairs make up most of the cost, the bounds must also
    be within `tol` of what the cheap ones cost. The other arguments are as for `sinkhorn`.

    Every iteration ends with a feasible plan and true bounds. If forbidden pairs allow no plan, the
    status is "infeasible". Warns with `ConvergenceWarning` if `tol` was not reached.
    """
    run = complete(run, M, TOL)
    cost = as_cost(M, run["storage_options"])
    return _solve("emd", make_exact_problem(a, b, cost, at_most), cost, init, run)


@checks_keywords
def assign(
    M: CostLike,
    capacities: ArrayLike = 1,
    *,
    init: Init = None,
    **run: Unpack[RunOptions],
) -> SparseSolution:
    """Give each source one target, at the least total cost. The result has them as `assignment`.

    `capacities` is how many sources a target can take: one whole number, or one for each target.
    If they total less than the sources, all are filled, and the other sources get -1. The other
    arguments are as for `emd`.
    """
    run = complete(run, M, TOL)
    cost = as_cost(M, run["storage_options"])
    return _solve("assign", assignment_problem(cost, capacities), cost, init, run)


def assignment_problem(M: Cost, capacities: Any) -> Problem:
    """Each source weighs 1. The weights of the side with the larger total are upper limits."""
    (n, m), labels = M.shape, M.labels[1]
    capacities = aligned(capacities, labels, "capacities", "target")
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
    at_most: AtMost = "target" if np.broadcast_to(counts, m).sum() >= n else "source"
    return make_exact_problem(np.ones(n), b, M, at_most)


def exact_needs(problem: Problem, cost: Cost) -> Needs:
    shape = len(problem.support[0]), len(problem.support[1])
    needs = sinkhorn_needs(problem, modest=True)
    return replace(
        needs, width=width(shape), driver=driver_bytes(shape), revisits=not cost.is_cheap
    )


def _solve(name: str, problem: Problem, cost: Cost, init: Init, run: RunOptions) -> SparseSolution:
    start = WarmStart.of(init, problem)
    with running(name, problem, run) as job:
        job.use(cost.prepared(0.0, job.runner).reproducible(), exact_needs(problem, cost))
        solver = ColumnGeneration(first_network(job, start), run["tol"])
        solution = _solution(job, job.loop(solver), solver.network.temperature)
        job.cost.release()  # no use of a sparse plan reads the cost
    warn_unconverged(solution)
    return solution


def _solution(job: Job, loop: Loop[Certified], temperature: float) -> SparseSolution:
    (plan, duals, error), cost = loop.last.state, job.cost
    arcs = plan.arcs._replace(
        rows=cost.positions[0][plan.arcs.rows], cols=cost.positions[1][plan.arcs.cols]
    )
    order, gap = np.lexsort((arcs.cols, arcs.rows)), plan.gap(duals)
    coupling = SparseCoupling(
        job.problem, cost.detached(), cost.fingerprint(), cost.recipe, arcs.pick(order),
        plan.masses[order], _at_all_points(job, duals), duals.value, gap, temperature,
    )  # fmt: skip
    measure, error = ("cheap pairs' gap", error) if gap <= job.run["tol"] < error else ("gap", gap)
    report = job.report(loop.status, measure=measure, error=error, deficit=plan.deficit)
    entropy = -float(plan.masses @ np.log(plan.masses))
    return SparseSolution(coupling, replace(report, value_linear=plan.cost, entropy=entropy))


def _at_all_points(job: Job, found: Duals) -> tuple[Array, Array]:
    """Duals that are also feasible at the points of zero weight."""
    problem = job.problem
    duals = [problem.spread(0, found.alpha), problem.spread(1, found.beta)]
    known = [np.flatnonzero(problem.a), np.flatnonzero(problem.b)]
    for axis, weights in enumerate((problem.a, problem.b)):
        if not weights.all():
            known[axis] = empty = np.flatnonzero(weights == 0)
            tiles = tiled(job.cost.subset(*known)).on(job.runner, Needs())
            least = finite_or_zero(least_costs(tiles, duals[1 - axis][known[1 - axis]], axis))
            duals[axis][empty] = np.minimum(
                least - EPS * np.abs(least), 0 if axis == problem.capped else np.inf
            )
            known[axis] = np.arange(len(weights))
    return duals[0], duals[1]
