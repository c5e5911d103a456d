"""The barycentre on a fixed support, by iterative Bregman projections (Benamou et al. 2015)."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ...engine.passes import ROWS
from ...io.arguments import explains_pot_keywords
from ...io.arrays import finite_array
from ...io.labels import aligned, labels_of
from ...io.location import Options, PathLike
from ...solution.report import Stop
from ...transport.lockstep import LANE_WIDTH, LANES, Lockstep
from ...transport.logs import capped_exp, log_sum
from ...transport.problem import MASS_TOLERANCE, make_problem
from ...transport.statistics import sampled_spread, spread
from ...transport.summing import check_entries
from ...transport.sums import Fit, Request, measure
from ..feasibility import check_reachable
from ..job import Job, Task, running, warn_unconverged
from ..loop import Loop, Standing, Take
from ..settings import Callback, Settings
from ..sinkhorn.sampling import needs_of
from ..sinkhorn.scaling import RAISES, RAISING
from .dense import Dense, small_costs
from .histograms import floored, mean_shares, read_histograms
from .mixing import Anderson

MEMORY = 12
COLD_SPREAD, FACTOR, STAGE_ERROR = 100.0, 2.0, 3e-3  # of the ε-scaling
PATIENCE = 2000  # sweeps without progress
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
    passes: float
    marginal_error: float
    n_iter: int
    history: list[dict[str, Any]] = field(repr=False)


@explains_pot_keywords
def barycenter(
    A: Any,
    M: Any,
    reg: float,
    weights: Any = None,
    *,
    tol: float = 1e-4,
    max_iter: int = 10_000,
    workdir: PathLike | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    storage_options: Options = None,
) -> Barycenter:
    """The histogram b that minimises Σ_k weights[k] min (⟨P, M⟩ + reg Σ P log P), as in POT.

    Each P moves a column of A (n × k) to b, and the columns have equal totals. M is n × m, from
    their points to those that b may use. `weights` are scaled to sum to 1, and are equal by
    default. The other arguments are as for `sinkhorn`, and an iteration is one sweep of all.
    """
    settings = Settings(tol, max_iter, workdir, checkpoint, progress, callback, storage_options)
    M = settings.open(M)
    histograms = read_histograms(A, M, 0)
    weights = aligned(weights, labels_of(A, 1), "weights", "histogram")
    totals, shares = histograms.sum(axis=1), _shares(weights, len(histograms))
    if totals.min() < totals.max() * (1 - MASS_TOLERANCE):
        raise ValueError(
            f"the columns of A sum to between {totals.min():.9} and {totals.max():.9}, but a "
            "barycentre needs equal totals. Normalise each column"
        )
    histograms, shares = (histograms / totals[:, None])[shares > 0], shares[shares > 0]
    problem = make_problem(mean_shares(histograms), None, M, reg)
    needs = replace(
        needs_of(problem, False), width=LANE_WIDTH * min(len(shares), LANES),
        driver=8 * (2 * MEMORY + 10) * len(shares) * sum(M.shape),
    )  # fmt: skip
    task = Task("barycenter", needs, identity=(histograms, shares))
    with running(task, M, problem, settings) as job:
        sweeps = _Sweeps(job, np.log(floored(histograms[:, job.passes.names(0)])), shares)
        loop = Loop(job, sweeps.standing)
        stop, last = loop.run(sweeps.iterate), loop.last
        best = loop.best or sweeps.at(last.g * (last.reg / problem.reg), problem.reg)
        found = job.passes.outward(1, np.exp(best.logs - log_sum(best.logs))) * totals.mean()
        status = stop.status(measure="marginal error", error=best.error, tol=tol, max_iter=max_iter)
        figures = job.passes_made, best.error, len(job.history), job.history
        result = Barycenter(found, stop is Stop.CONVERGED, status, *figures)
    warn_unconverged(result)
    return result


def _shares(weights: Any, count: int) -> Array:
    shares = np.ones(count) if weights is None else finite_array(weights, "weights")
    if shares.shape != (count,) or shares.min() < 0 or not shares.any():
        raise ValueError(
            f"weights must be {count} numbers, one for each column of A, not negative or all 0"
        )
    return np.asarray(shares / shares.sum(dtype=np.float64))


class _Point(NamedTuple):
    """A row of g for each histogram. Their weighted mean is 0."""

    g: Array
    reg: float
    logs: Array  # of the barycentre
    step: Array  # to g, that brings every plan to it
    dual: float
    error: float


class _Sweeps:
    def __init__(self, job: Job, log_a: Array, shares: Array) -> None:
        self._job, self._log_a, self._shares = job, log_a, shares
        self._shared = Lockstep(job.passes)
        self._dense: Dense | None = None
        if (costs := small_costs(job.passes)) is not None:
            check_entries(costs, job.passes.names(0), job.passes.names(1))
        self._costs = costs

    def iterate(self, take: Take[_Point]) -> Stop:
        """Step reg down to the problem's own, and up again if the error stays high."""
        final, (g, reg), raises = self._job.problem.reg, self._start(), RAISES
        highest = reg
        while True:
            mixer, least, idle = Anderson(g.reshape(1, -1), MEMORY), np.inf, 0
            self._dense = Dense.of(self._costs, reg)
            while least > STAGE_ERROR or reg == final:
                take("sweep", point := self.at(g, reg))
                least, idle = (point.error, 0) if point.error < 0.99 * least else (least, idle + 1)
                if idle > PATIENCE:
                    return Stop.STALLED
                if stuck := idle > PATIENCE // 10 and least > STAGE_ERROR and raises > 0:
                    break
                residual = point.step * np.sqrt(self._shares[:, None] * np.exp(point.logs))
                image, dual = (g + point.step).reshape(1, -1), np.array([point.dual])
                g = mixer.next(image, residual.reshape(1, -1), dual).reshape(g.shape)
                g -= self._shares @ g
            new = (highest := highest * RAISING) if stuck else max(reg / FACTOR, final)
            g, reg, raises = mixer.safe.reshape(g.shape) * (reg / new), new, raises - stuck

    def _start(self) -> tuple[Array, float]:
        job, passes = self._job, self._job.passes
        if job.resumed:
            return passes.inward(1, job.resumed.arrays["g"]).T, job.resumed.scalars["reg"]
        width = sampled_spread(passes) if self._costs is None else spread(self._costs)
        warm = width / COLD_SPREAD
        reg = warm if warm > FACTOR * job.problem.reg else job.problem.reg
        return np.zeros((len(self._shares), passes.shape[1])), reg

    def at(self, g: Array, reg: float) -> _Point:
        if self._dense and self._dense.reg == reg:
            f, log_sums = self._dense.sweep(self._log_a, g)
        else:
            calls = [partial(self._sweep, *own, reg) for own in zip(self._log_a, g, strict=True)]
            f, log_sums = map(np.array, zip(*self._shared.together(calls), strict=True))
        logs = self._shares @ log_sums
        missed = np.abs(capped_exp(g + log_sums) - np.exp(logs - log_sum(logs))).sum(axis=1)
        dual = float(self._shares @ (np.exp(self._log_a) * f).sum(axis=1))
        return _Point(g, reg, logs, logs - log_sums - g, dual, float(missed.max()))

    def standing(self, point: _Point) -> Standing:
        state = {"g": self._job.passes.outward(1, point.g.T)} if self._job.checkpoint else {}
        return Standing(point.error, point.reg, state, {})

    def _sweep(self, log_a: Array, g: Array, reg: float) -> tuple[Array, Array]:
        """As `Dense.sweep`, in one pass if that sees whole rows, and otherwise in two."""
        fit = Fit(log_a, 1.0)
        fits = (fit, fit) if self._shared.whole == ROWS else None
        sums = measure(self._shared, Request(log_a, g, reg, fits=fits))
        check_reachable(self._job.problem, (sums.log_rows, g))
        if not fits:
            sums = measure(self._shared, Request(2 * log_a - sums.log_rows, g, reg))
        logs = sums.log_cols - g
        return sums.f, np.where(logs > -np.inf, logs, logs[logs > -np.inf].min() - NOWHERE)
