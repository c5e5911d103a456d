"""The barycentre on a fixed support, by iterative Bregman projections (Benamou et al. 2015)."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array
from ...costs.opening import CostLike, as_cost
from ...costs.passes.marginals import Fit, Request
from ...costs.passes.summing import check_entries
from ...costs.spread import sampled_spread, spread
from ...costs.tiled import tiled
from ...io.arrays import finite_array
from ...io.labels import aligned, labels_of
from ...logs import capped_exp, log_sum
from ...options import RunOptions, checks_keywords, complete
from ...plans.report import Status
from ...problem import MASS_TOLERANCE, Weights, make_problem
from ...runtime.passes import ROWS
from ..anderson import AscentGuard
from ..job import Job, running, warn_unconverged
from ..loop import Iteration, Saved, Solver
from ..sinkhorn.iteration import RAISES, RAISING
from ..sinkhorn.sampling import sinkhorn_needs
from .dense import Dense, small_costs
from .histograms import floored, mean_shares, read_histograms
from .sharing import MEMBER_WIDTH, MEMBERS, SharedPasses

MEMORY = 12
COLD_SPREAD, FACTOR, STAGE_ERROR = 100.0, 2.0, 3e-3  # of the ε-scaling
MOST_IDLE_SWEEPS = 2000  # sweeps without progress
NOWHERE = 1e3  # nats below the faintest: the sum at a point that a histogram cannot reach


@dataclass(frozen=True)
class Barycenter:
    """A barycentre's `weights`, one for each column of the cost, and the figures of its solve.

    `marginal_error` is the largest L1 distance between them and what a histogram's plan brings
    there, over the mass. The others are as for `Solution`.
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
    default. The other arguments are as for `sinkhorn`, and an iteration is one sweep of all.
    """
    run = complete(run, M)
    M = as_cost(M, run["storage_options"])
    histograms, precision = read_histograms(A, M, 0)
    weights = aligned(weights, labels_of(A, 1), "weights", "histogram")
    totals, shares = histograms.sum(axis=1), _shares(weights, len(histograms))
    if totals.min() < totals.max() * (1 - max(MASS_TOLERANCE, 2 * precision)):
        raise ValueError(
            f"the columns of A sum to between {totals.min():.9} and {totals.max():.9}, but a "
            "barycentre needs equal totals. Normalise each column"
        )
    histograms, shares = (histograms / totals[:, None])[shares > 0], shares[shares > 0]
    problem = make_problem(mean_shares(histograms), None, M, reg)
    needs = replace(
        sinkhorn_needs(problem, False), width=MEMBER_WIDTH * min(len(shares), MEMBERS),
        driver=8 * (2 * MEMORY + 10) * len(shares) * sum(M.shape),
    )  # fmt: skip
    with running("barycenter", problem, run, None, histograms, shares) as job:
        job.use(M.prepared(problem.reg, job.runner), needs)
        solver = Projections(job, np.log(floored(histograms[:, job.problem.support[0]])), shares)
        loop = job.loop(solver)
        last = loop.last.state
        best = loop.best.state if loop.best else solver.at(last.g * (last.reg / reg), problem.reg)
        found = job.problem.spread(1, np.exp(best.logs - log_sum(best.logs))) * totals.mean()
        report = job.report(loop.status, error=best.error)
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


class _Sweep(NamedTuple):
    """A row of g for each histogram. Their weighted mean is 0."""

    g: Array
    reg: float
    logs: Array  # of the barycentre
    step: Array  # to g, that brings every plan to it
    dual: float
    error: float


class Projections(Solver[_Sweep]):
    """Sweeps with Anderson mixing. reg steps down to the problem's, or up if it is stuck."""

    def __init__(self, job: Job, log_a: Array, shares: Array) -> None:
        self._job, self._log_a, self._shares, self.reg = job, log_a, shares, job.problem.reg
        self._shared, self._raises = SharedPasses(tiled(job.cost)), RAISES
        if (costs := small_costs(job.cost)) is not None:
            check_entries(costs, *job.cost.positions)
        self._costs = costs

    def init(self) -> Iteration[_Sweep]:
        cost = self._job.cost
        if saved := self._job.saved("g", "reg"):
            g, self._highest = saved[0].T, saved[1]
        else:
            warm = (
                sampled_spread(cost) if self._costs is None else spread(self._costs)
            ) / COLD_SPREAD
            self._highest = warm if warm > FACTOR * self.reg else self.reg
            g = np.zeros((len(self._shares), cost.shape[1]))
        return self._begin_stage(g, self._highest)

    def step(self, last: Iteration[_Sweep]) -> Iteration[_Sweep]:
        point, shape = last.state, last.state.g.shape
        if self._idle > MOST_IDLE_SWEEPS // 10 and self._least > STAGE_ERROR and self._raises:
            self._raises, self._highest = self._raises - 1, self._highest * RAISING
            reg = self._highest
        else:
            residual = point.step * np.sqrt(self._shares[:, None] * np.exp(point.logs))
            image, dual = (point.g + point.step).reshape(1, -1), np.array([point.dual])
            g = self._mixer.next(image, residual.reshape(1, -1), dual).reshape(shape)
            if self._least > STAGE_ERROR or point.reg == self.reg:
                return self._iteration(g - self._shares @ g, point.reg)
            reg = max(point.reg / FACTOR, self.reg)
        return self._begin_stage(self._mixer.safe.reshape(shape) * (point.reg / reg), reg)

    def terminate(self, last: Iteration[_Sweep]) -> Status | None:
        return Status.STALLED if self._idle > MOST_IDLE_SWEEPS else None

    def checkpoint(self, last: Iteration[_Sweep]) -> Saved:
        return {"g": last.state.g.T, "reg": last.reg}

    def _begin_stage(self, g: Array, reg: float) -> Iteration[_Sweep]:
        self._mixer, self._dense = AscentGuard(g.reshape(1, -1), MEMORY), Dense.of(self._costs, reg)
        self._least, self._idle = np.inf, 0
        return self._iteration(g, reg)

    def _iteration(self, g: Array, reg: float) -> Iteration[_Sweep]:
        point = self.at(g, reg)
        self._idle = 0 if point.error < 0.99 * self._least else self._idle + 1
        self._least = self._least if self._idle else point.error
        return Iteration("sweep", point, point.error, reg)

    def at(self, g: Array, reg: float) -> _Sweep:
        if self._dense and self._dense.reg == reg:
            f, log_sums = self._dense.sweep(self._log_a, g)
        else:
            calls = [partial(self._sweep, *own, reg) for own in zip(self._log_a, g, strict=True)]
            f, log_sums = map(np.array, zip(*self._shared.together(calls), strict=True))
        logs = self._shares @ log_sums
        missed = np.abs(capped_exp(g + log_sums) - np.exp(logs - log_sum(logs))).sum(axis=1)
        dual = float(self._shares @ (np.exp(self._log_a) * f).sum(axis=1))
        return _Sweep(g, reg, logs, logs - log_sums - g, dual, float(missed.max()))

    def _sweep(self, log_a: Array, g: Array, reg: float) -> tuple[Array, Array]:
        """As `Dense.sweep`, in one pass if that sees whole rows, and otherwise in two."""
        fit = Fit(log_a, 1.0)
        fits = (fit, fit) if self._shared.whole == ROWS else None
        sums = self._shared.cost.marginals(Request(log_a, g, reg, fits=fits))
        self._job.problem.check_reachable((sums.log_rows, g))
        if not fits:
            sums = self._shared.cost.marginals(Request(2 * log_a - sums.log_rows, g, reg))
        logs = sums.log_cols - g
        return sums.f, np.where(logs > -np.inf, logs, logs[logs > -np.inf].min() - NOWHERE)
