"""The barycentre on a fixed support (Benamou et al. 2015)."""

from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array
from ...checks import make_problem
from ...costs.cost import Cost
from ...costs.opening import CostLike, as_cost
from ...costs.passes.summing import check_entries
from ...costs.tiled import TiledCost
from ...io.arrays import finite_array
from ...io.labels import aligned, labels_of
from ...options import RunOptions, checks_keywords, complete
from ...plans.report import Status
from ...problem import Problem, Weights
from ...runtime.memory import Needs
from ..job import Job, running, warn_unconverged
from ..sinkhorn.sampling import sinkhorn_needs
from .averaging import Averaging
from .debiasing import check_same_points
from .dense import Dense, small_costs
from .histograms import check_equal_totals, mean_shares, noun, read_histograms
from .images import as_columns
from .projections import Projections
from .sharing import MEMBER_WIDTH, MEMBERS
from .stages import Barycentric, Stages

DRIVER_BYTES = 272  # for each point of each histogram, besides its sketch
SWEEP_BYTES = 48, 224  # without sketches: for each source, and for each target
INFEASIBLE = (
    "infeasible: forbidden pairs leave no barycentre that every histogram can be moved to. Allow "
    "more pairs, or leave out the histograms that lie apart"
)


@dataclass(frozen=True)
class Barycenter:
    """A barycentre's `weights`, one for each column of the cost, and the figures of its solve.

    On a `Grid` the weights have its shape. `marginal_error` is the largest of the plans' L1 errors,
    in bringing a histogram to these weights, over the mass. With `debias` it also covers their plan
    to themselves. The others are as for `Solution`.
    """

    weights: Array = field(repr=False)
    converged: bool
    status: str
    reason: Status
    passes: float
    marginal_error: float
    n_iter: int
    history: list[dict[str, Any]] = field(repr=False)


@checks_keywords
def barycenter(
    A: ArrayLike,
    M: CostLike,
    reg: float,
    weights: Weights = None,
    *,
    debias: bool = False,
    **run: Unpack[RunOptions],
) -> Barycenter:
    """The histogram b that minimises Σ_k weights[k] min (⟨P, M⟩ + reg Σ P log P), as in POT.

    Each P moves a column of A (n × k) to b, and the columns have equal totals. M is n × m, from
    their points to those that b may use. `weights` are scaled to sum to 1, and are equal by
    default. The other arguments are as for `sinkhorn`, and an iteration is one step of all.
    On a `Grid`, A is a list or a stack of arrays of its shape.

    b is blurred by about √reg. `debias` subtracts half of the same minimum for moving b to itself,
    which takes that blur out (Janati, Cuturi and Gramfort 2020). M must then be square, from the
    points to the same points, and the solve takes more passes.

    If forbidden pairs allow no b, the status is "infeasible".
    """
    run = complete(run, M)
    M = as_cost(M, run["storage_options"])
    if not isinstance(debias, bool | np.bool_):
        raise ValueError(f"debias must be True or False, not {debias!r}")
    if debias:
        check_same_points(M)
    A = as_columns(A, M, 0, "A")
    histograms, precision = read_histograms(A, M, 0, "A")
    weights = aligned(weights, labels_of(A, 1), "weights", "histogram")
    totals, shares = histograms.sum(axis=1), _shares(weights, len(histograms), noun(M))
    check_equal_totals(histograms, precision, M)
    histograms, shares = (histograms / totals[:, None])[shares > 0], shares[shares > 0]
    # The own plan starts from every point, even where no histogram has weight.
    problem = make_problem(None if debias else mean_shares(histograms), None, M, reg)
    identity = (histograms, shares, "debias") if debias else (histograms, shares)
    with running("barycenter", problem, run, None, *identity) as job:
        job.use(
            M.prepared(problem.reg, job.runner),
            _needs(problem, M, len(shares) + debias),
            any_order=not debias,
        )
        solver = _solver(job, histograms[:, job.problem.support[0]], shares, bool(debias))
        loop = job.loop(solver)
        best = loop.best.state if loop.best else solver.at_own_reg(loop.last.state)
        found = problem.shaped(1, job.problem.spread(1, np.exp(best.logs)) * totals.mean())
        report = job.report(loop.status, error=best.error)
        if loop.status is Status.INFEASIBLE:
            report = replace(report, status=INFEASIBLE)
        figures = report.passes, best.error, len(job.history), job.history
        result = Barycenter(found, report.converged, report.status, report.reason, *figures)
    warn_unconverged(result)
    return result


def _needs(problem: Problem, M: Cost, plans: int) -> Needs:
    if M.has_products:
        sides = zip(SWEEP_BYTES, problem.support, strict=True)
        return Needs(driver=plans * sum(size * len(points) for size, points in sides))
    needs = sinkhorn_needs(problem)
    return replace(
        needs, width=MEMBER_WIDTH * min(plans, MEMBERS), driver=DRIVER_BYTES * plans * sum(M.shape),
        returned=(plans * needs.returned[0], plans * needs.returned[1]),
    )  # fmt: skip


def _solver(job: Job, histograms: Array, shares: Array, debias: bool) -> Stages:
    """Sketches save passes over tiles. Any other cost is asked only for its products.

    Debiasing needs many steps, which are quicker by products on a kernel that the driver holds.
    """
    cost, saved = job.cost, job.saved("g", "reg")
    task = Barycentric(cost, job.problem, histograms, shares, job.run["tol"], debias)
    task = task._replace(saved=(saved[0], saved[1])) if saved else task
    if not isinstance(cost, TiledCost):
        return Averaging(task)
    if (costs := small_costs(cost)) is not None:
        check_entries(costs, *cost.positions)
    kind = Averaging if debias and Dense.of(costs, job.problem.reg) else Projections
    return kind(task._replace(costs=costs))


def _shares(weights: Any, count: int, noun: str) -> Array:
    shares = np.ones(count) if weights is None else finite_array(weights, "weights")
    if shares.shape != (count,) or shares.min() < 0 or not shares.any():
        raise ValueError(
            f"weights must be {count} numbers, one for each {noun} of A, not negative or all 0"
        )
    return np.asarray(shares / shares.sum(dtype=np.float64))
