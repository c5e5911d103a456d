"""The barycentre on a fixed support (Benamou et al. 2015)."""

from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array
from ...checks import make_problem
from ...costs.opening import CostLike, as_cost
from ...io.arrays import finite_array
from ...io.labels import aligned, labels_of
from ...options import RunOptions, checks_keywords, complete
from ...plans.report import Status
from ...problem import Weights
from ..job import running, warn_unconverged
from ..sinkhorn.sampling import sinkhorn_needs
from .histograms import check_equal_totals, mean_shares, read_histograms
from .projections import Projections
from .sharing import MEMBER_WIDTH, MEMBERS

DRIVER_BYTES = 272  # for each point of each histogram, besides its sketch
INFEASIBLE = (
    "infeasible: forbidden pairs leave no barycentre that every histogram can be moved to. Allow "
    "more pairs, or leave out the histograms that lie apart"
)


@dataclass(frozen=True)
class Barycenter:
    """A barycentre's `weights`, one for each column of the cost, and the figures of its solve.

    `marginal_error` is the largest of the plans' L1 errors, in bringing a histogram to these
    weights, over the mass. The others are as for `Solution`.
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
    **run: Unpack[RunOptions],
) -> Barycenter:
    """The histogram b that minimises Σ_k weights[k] min (⟨P, M⟩ + reg Σ P log P), as in POT.

    Each P moves a column of A (n × k) to b, and the columns have equal totals. M is n × m, from
    their points to those that b may use. `weights` are scaled to sum to 1, and are equal by
    default. The other arguments are as for `sinkhorn`, and an iteration is one step of all.

    If forbidden pairs allow no b, the status is "infeasible".
    """
    run = complete(run, M)
    M = as_cost(M, run["storage_options"])
    histograms, precision = read_histograms(A, M, 0, "A")
    weights = aligned(weights, labels_of(A, 1), "weights", "histogram")
    totals, shares = histograms.sum(axis=1), _shares(weights, len(histograms))
    check_equal_totals(histograms, precision)
    histograms, shares = (histograms / totals[:, None])[shares > 0], shares[shares > 0]
    problem = make_problem(mean_shares(histograms), None, M, reg)
    count, needs = len(shares), sinkhorn_needs(problem)
    needs = replace(
        needs, width=MEMBER_WIDTH * min(count, MEMBERS), driver=DRIVER_BYTES * count * sum(M.shape),
        returned=(count * needs.returned[0], count * needs.returned[1]),
    )  # fmt: skip
    with running("barycenter", problem, run, None, histograms, shares) as job:
        job.use(M.prepared(problem.reg, job.runner), needs)
        loop = job.loop(solver := Projections(job, histograms[:, job.problem.support[0]], shares))
        best = loop.best.state if loop.best else solver.at_own_reg(loop.last.state)
        found = job.problem.spread(1, np.exp(best.logs)) * totals.mean()
        report = job.report(loop.status, error=best.error)
        if loop.status is Status.INFEASIBLE:
            report = replace(report, status=INFEASIBLE)
        figures = report.passes, best.error, len(job.history), job.history
        result = Barycenter(found, report.converged, report.status, report.reason, *figures)
    warn_unconverged(result)
    return result


def _shares(weights: Any, count: int) -> Array:
    shares = np.ones(count) if weights is None else finite_array(weights, "weights")
    if shares.shape != (count,) or shares.min() < 0 or not shares.any():
        raise ValueError(
            f"weights must be {count} numbers, one for each column of A, not negative or all 0"
        )
    return np.asarray(shares / shares.sum(dtype=np.float64))
