"""`emd` and `assign`: a simplex on a few candidate arcs, and passes that price all the others."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.metrics import METRICS
from ...io.arguments import explains_pot_keywords
from ...io.arrays import as_array
from ...io.labels import UNLABELLED, aligned
from ...io.location import Options, PathLike
from ...solution.report import Report, Stop
from ...solution.sparse import SparseCoupling, SparseSolution
from ...transport.arcs import width
from ...transport.flows import EPS
from ...transport.logs import finite_or_zero
from ...transport.network import Duals, Network, Plan, driver_bytes
from ...transport.pointcloud import PointCloud
from ...transport.pricing import c_transform
from ...transport.problem import Problem, make_exact_problem
from ..job import Job, Task, running, warn_unconverged
from ..loop import Loop, Standing, Take
from ..settings import Callback, Settings
from ..sinkhorn.sampling import needs_of
from .start import begin, state_of_network

CHEAP_DIMENSIONS = 64  # up to which keeping tiles saves too little of an exact solve for its memory
MOST_IDLE_PASSES = 3  # in a row that find no better arc; the gap is then put down to rounding


@explains_pot_keywords
def emd(
    a: Any,
    b: Any,
    M: Any,
    *,
    at_most: str | None = None,
    init: Any = None,
    tol: float = 1e-9,
    max_iter: int = 10_000,
    workdir: PathLike | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    storage_options: Options = None,
) -> SparseSolution:
    """The cheapest plan, with duals that prove it so::

        minimise ⟨P, M⟩   subject to   P1 = a,  Pᵀ1 = b,  P ≥ 0

    `init` is an earlier result of any solver, or duals (α, β) in the cost's units. `tol` is the
    `gap` at which to stop. If a few expensive pairs make up most of the cost, the bounds must also
    be within `tol` of what the cheap ones cost. The other arguments are as for `sinkhorn`.

    Every iteration ends with a feasible plan and true bounds. If forbidden pairs allow no plan, the
    status is "infeasible". Warns with `ConvergenceWarning` if `tol` was not reached.
    """
    settings = Settings(tol, max_iter, workdir, checkpoint, progress, callback, storage_options)
    M = settings.open(M)
    return _solve("emd", make_exact_problem(a, b, M, at_most), M, init, settings)


@explains_pot_keywords
def assign(
    M: Any,
    capacities: Any = 1,
    *,
    init: Any = None,
    tol: float = 1e-9,
    max_iter: int = 10_000,
    workdir: PathLike | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    storage_options: Options = None,
) -> SparseSolution:
    """Give each source one target, at the least total cost. The result has them as `assignment`.

    `capacities` is how many sources a target can take: one whole number, or one for each target.
    If they total less than the sources, all are filled, and the other sources get -1. The other
    arguments are as for `emd`.
    """
    settings = Settings(tol, max_iter, workdir, checkpoint, progress, callback, storage_options)
    M = settings.open(M)
    return _solve("assign", assignment_problem(M, capacities), M, init, settings)


def assignment_problem(M: Any, capacities: Any) -> Problem:
    """Each source weighs 1. The weights of the side with the larger total are upper limits."""
    (n, m), labels = M.shape, getattr(M, "_labels", UNLABELLED)[1]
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
    at_most = "target" if np.broadcast_to(counts, m).sum() >= n else "source"
    return make_exact_problem(np.ones(n), b, M, at_most)


def exact_task(solver: str, problem: Problem, M: Any) -> Task:
    """The memory and the kind of passes that `emd` and `assign` need."""
    shape = len(problem.support[0]), len(problem.support[1])
    needs = replace(
        needs_of(problem, True, modest=True), width=width(shape), driver=driver_bytes(shape)
    )
    if isinstance(M, PointCloud) and str(M.metric) in METRICS and M.X.shape[1] <= CHEAP_DIMENSIONS:
        needs = replace(needs, revisits=False)
    return Task(solver, needs, reproducible=True)


class _Certified(NamedTuple):
    """A plan, and the duals that bound how far it is from the optimum."""

    plan: Plan
    duals: Duals
    error: float  # what `tol` applies to


def _solve(solver: str, problem: Problem, M: Any, init: Any, settings: Settings) -> SparseSolution:
    with running(exact_task(solver, problem, M), M, problem, settings) as job:
        network = begin(job, init)

        def standing(point: _Certified) -> Standing:
            state = state_of_network(job.passes, network) if job.checkpoint else {}
            scalars = {"temperature": network.temperature}
            verdict = Stop.INFEASIBLE if point.plan.deficit else None
            return Standing(min(point.error, 1e300), 0.0, state, scalars, verdict)

        loop = Loop(job, standing)
        stop = loop.run(lambda take: _iterate(network, settings.tol, take))
        solution = _finish(job, loop.last, stop, network.temperature)
    warn_unconverged(solution)
    return solution


def _iterate(network: Network, tol: float, take: Take[_Certified]) -> Stop:
    """Plans only get cheaper, and the best duals are kept, so the last iterate is the best."""
    best, plan = [network.price()], network.solve()
    cheap, restarted, idle = math.inf, False, 0
    while True:
        best = [network.revalued(duals) for duals in best]
        take("simplex", _certified(plan, best, tol))
        best = [network.price(), *best]
        best = [max(best, key=lambda duals: duals.value), min(best, key=plan.cheap_gap)]
        point, idle = _certified(plan, best, tol), 0 if network.cheaper else idle + 1
        if point.error <= tol or idle > MOST_IDLE_PASSES:
            take("price", point)
            return Stop.PRECISION
        # With no better arc to be had, the gap is rounding, of which smaller duals have less.
        settled = plan.gap(best[0]) <= tol
        afresh = bool(idle) and not (settled or restarted)
        if settled or (idle and restarted):  # the total is right, so turn to the cheap pairs
            cheap = min(cheap, plan.cheap)
        plan, restarted = network.solve(afresh=afresh, cheap=cheap), restarted or afresh


def _certified(plan: Plan, best: list[Duals], tol: float) -> _Certified:
    """The first of `best` has the highest bound, and the last has the least `cheap_gap`."""
    if (gap := plan.gap(best[0])) > tol:
        return _Certified(plan, best[0], gap)
    duals = best[-1] if plan.gap(best[-1]) <= tol else best[0]
    return _Certified(plan, duals, max(plan.gap(duals), plan.cheap_gap(best[-1])))


def _finish(job: Job, point: _Certified, stop: Stop, temperature: float) -> SparseSolution:
    (plan, duals, error), passes, settings = point, job.passes, job.settings
    arcs = plan.arcs._replace(
        rows=passes.names(0)[plan.arcs.rows], cols=passes.names(1)[plan.arcs.cols]
    )
    order, gap = np.lexsort((arcs.cols, arcs.rows)), plan.gap(duals)
    everywhere = _at_all_points(job, passes.outward(0, duals.alpha), passes.outward(1, duals.beta))
    coupling = SparseCoupling(
        job.given, job.operator, str(job.operator.fingerprint.value), job.operator.cost.recipe,
        arcs.pick(order), plan.masses[order], everywhere, duals.value, gap, temperature,
    )  # fmt: skip
    figures = {"tol": settings.tol, "max_iter": settings.max_iter, "deficit": plan.deficit}
    measure, error = ("cheap pairs' gap", error) if gap <= settings.tol < error else ("gap", gap)
    report = Report(
        job.task.solver, stop is Stop.CONVERGED,
        stop.status(measure=measure, error=error, regularised=False, **figures), job.passes_made,
        plan.cost, -float(plan.masses @ np.log(plan.masses)), job.history,
    )  # fmt: skip
    job.operator.release()  # no use of a sparse plan reads the cost
    return SparseSolution(coupling, report)


def _at_all_points(job: Job, alpha: Array, beta: Array) -> tuple[Array, Array]:
    """Duals that are also feasible at the points of zero weight."""
    problem = job.given
    duals = [problem.spread(0, alpha, 0.0), problem.spread(1, beta, 0.0)]
    known = list(problem.support)
    for axis, weights in enumerate((problem.a, problem.b)):
        if not weights.all():
            known[axis] = empty = np.flatnonzero(weights == 0)
            with job.passes.beside((known[0], known[1])) as passes:
                least = finite_or_zero(c_transform(passes, duals[1 - axis][known[1 - axis]], axis))
            duals[axis][empty] = np.minimum(
                least - EPS * np.abs(least), 0 if axis == problem.capped else np.inf
            )
            known[axis] = np.arange(len(weights))
    return duals[0], duals[1]
