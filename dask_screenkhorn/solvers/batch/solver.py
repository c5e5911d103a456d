"""`sinkhorn_batch`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...arrays import Array
from ...costs.boxes import Boxes
from ...errors import ConvergenceWarning
from ...io.arguments import explains_pot_keywords, warn_caller
from ...io.location import Options, PathLike
from ...solution.report import Stop
from ...solution.solution import Solution
from ...transport.lockstep import LANE_WIDTH, LANES, Lockstep
from ...transport.logs import log_sum
from ...transport.operator import Operator
from ...transport.parts import operators_within
from ...transport.problem import MASS_TOLERANCE, Problem, labelled, make_problem
from ...transport.sums import Sums
from ..job import Job, Task, running
from ..loop import Loop, Standing, Take
from ..settings import Callback, Settings
from ..sinkhorn.dual import Iterate
from ..sinkhorn.meter import Meter
from ..sinkhorn.sample import Sample, from_sample
from ..sinkhorn.sampling import Sampler, needs_of
from ..sinkhorn.start import begin
from .dense import Dense, small_costs
from .histograms import by_columns, floored, mean_shares, read_histograms
from .lanes import Lane

WORST = 4.0  # the largest marginal error that a plan can have
RESULT_BYTES = 96  # for each point of each problem


@explains_pot_keywords
def sinkhorn_batch(
    A: Any,
    B: Any,
    M: Any,
    reg: float,
    *,
    tol: float = 1e-4,
    max_iter: int = 10_000,
    workdir: PathLike | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    storage_options: Options = None,
) -> list[Solution]:
    """`sinkhorn` for each pair of columns of A (n × k) and B (m × k), sharing each pass over M.

    A vector, or None for uniform weights, serves every problem. An iteration is one step of up to
    32 problems, and the `callback` gets the worst error. Each solution's `passes` are those of the
    whole batch. The other arguments are as for `sinkhorn`.
    """
    settings = Settings(tol, max_iter, workdir, checkpoint, progress, callback, storage_options)
    M = settings.open(M)
    B = by_columns(B, A)
    weights = _paired(read_histograms(A, M, 0), read_histograms(B, M, 1))
    union = labelled(make_problem(mean_shares(weights[0]), mean_shares(weights[1]), M, reg), A, B)
    lanes, needs = min(count := len(weights[0]), LANES), needs_of(union, True)
    needs = replace(
        needs, width=LANE_WIDTH * lanes, driver=RESULT_BYTES * count * sum(M.shape),
        returned=(lanes * needs.returned[0], lanes * needs.returned[1]),
    )  # fmt: skip
    with running(Task("sinkhorn", needs, identity=weights), M, union, settings) as job:
        solutions = _Batch(job, weights).solve()
    if failed := [k for k, own in enumerate(solutions) if not own.converged]:
        warn_caller(
            f"{len(failed)} of {count} problems did not converge. The first is number {failed[0]}, "
            f"with the status {solutions[failed[0]].status}",
            ConvergenceWarning,
        )
    return solutions


def _paired(a: Array, b: Array) -> tuple[Array, Array]:
    if len(a) != len(b) and min(len(a), len(b)) > 1:
        raise ValueError(f"A has {len(a)} columns and B has {len(b)}; they must pair up")
    totals = np.broadcast_arrays(a.sum(axis=1), b.sum(axis=1))
    if (apart := ~np.isclose(totals[0], totals[1], MASS_TOLERANCE, 0)).any():
        k = np.argmax(apart)
        raise ValueError(
            f"column {k} sums to {totals[0][k]:.9} in A and to {totals[1][k]:.9} in B, but "
            "transport needs equal totals. Normalise each column"
        )
    return np.broadcast_to(a, (len(apart), a.shape[1])).copy(), b * (totals[0] / totals[1])[:, None]


class _Batch:
    """Every problem is solved on all the points that any of them has weight on."""

    def __init__(self, job: Job, weights: tuple[Array, Array]) -> None:
        self._job, self._given, self._shared = job, weights, Lockstep(job.passes)
        self._weights = [floored(weights[k][:, job.passes.names(k)]) for k in (0, 1)]
        self._swept: Sequence[Sums] = ()
        self._errors = np.full(len(weights[0]), WORST)
        self._lanes: dict[int, Lane] = {}
        self._sample: Sample | None = None
        # Tiles that lie between boxes are not read, and each problem can skip other ones.
        self._in_turn = isinstance(job.passes.bounds, Boxes)

    def solve(self) -> list[Solution]:
        job = self._job
        stop = Loop(job, self._standing).run(self._iterate)
        results = self._each([lane.result for lane in self._lanes.values()])
        points = dict(zip(self._lanes, results, strict=True))
        problems = [replace(job.given, a=a, b=b) for a, b in zip(*self._given, strict=True)]
        operators = operators_within(job.passes, [own.support for own in problems])
        solutions = []
        for k, (problem, operator) in enumerate(zip(problems, operators, strict=True)):
            figures: dict[str, Any] = {"measure": "marginal error", "error": self._errors[k]}
            if lane := self._lanes.get(k):
                sums, own, history = points[k].sums, lane.stop or stop, lane.history
                figures |= {"error": points[k].error, "deficit": lane.watch.deficit}
            else:
                sums, own = self._swept[k], Stop.CONVERGED
                history = [job.entry(0, "sweeps", float(self._errors[k]), problem.reg)]
            sums = _restricted(sums.outward(job.passes), job.operator, operator)
            solutions.append(job.solution(problem, operator, sums, own, history, None, figures))
        return solutions

    def _iterate(self, take: Take[None]) -> Stop:
        """The loop ends this once all have converged. Otherwise each lane has its own reason."""
        job, passes, tol = self._job, self._job.passes, self._job.settings.tol
        if dense := Dense.of(costs := small_costs(passes), job.problem.reg):
            log_a, log_b = map(np.log, self._weights)
            self._errors, self._swept = dense.solve(log_a, log_b, tol)
        left = np.flatnonzero(~(self._errors <= tol)).tolist()
        if left and not (dense or self._in_turn or job.resumed):
            self._sample = Sample.of(passes, job.problem, costs)
        for k in left:
            sampler = Sampler.within(passes, min(len(left), LANES))
            meter = Meter(passes if self._in_turn else self._shared, sampler, tol)
            problem = job.problem.with_weights(*(own[k] for own in self._weights))
            self._lanes[k] = Lane(problem, meter, partial(self._start, k))
        if dense:
            take("sweeps", None)
        while active := [k for k in left if not self._lanes[k].stop][:LANES]:
            steps = self._each([self._lanes[k].step for k in active])
            for k, (name, point) in zip(active, steps, strict=True):
                lane, reg = self._lanes[k], point.problem.reg
                self._errors[k] = lane.best.error if lane.best else WORST
                lane.history.append(job.entry(len(lane.history), name, point.error, reg))
            take(steps[0][0], None)
        return Stop.STALLED

    def _each(self, calls: list[Callable[[], Any]]) -> list[Any]:
        return [call() for call in calls] if self._in_turn else self._shared.together(calls)

    def _start(self, k: int, problem: Problem, meter: Meter) -> Iterate:
        passes, state = self._job.passes, self._job.resumed
        if state and (reg := float(state.arrays["regs"][k])):
            f, g = (passes.inward(axis, state.arrays[name][k]) for axis, name in enumerate("fg"))
            return meter.at(problem.with_reg(reg), f, g)
        if self._swept:
            return meter.balanced(problem, self._swept[k].f, self._swept[k].g)
        if self._in_turn:
            return begin(passes, meter, problem)
        if self._sample:
            return meter.balanced(*from_sample(self._sample, problem, meter))
        return meter.balanced(problem, *problem.log_weights)

    def _standing(self, _: None) -> Standing:
        job, state = self._job, dict[str, Array]()
        if job.checkpoint:
            state = {"f": np.zeros(self._weights[0].shape), "g": np.zeros(self._weights[1].shape)}
            state["regs"] = np.zeros(len(self._errors))
            for k, lane in self._lanes.items():
                if lane.last:
                    sums = lane.last.sums.outward(job.passes)
                    state["f"][k], state["g"][k] = sums.f, sums.g
                    state["regs"][k] = lane.last.problem.reg
        return Standing(float(self._errors.max()), job.problem.reg, state, {})


def _restricted(sums: Sums, whole: Operator, part: Operator) -> Sums:
    """The sums without the points that stood in for none. Their mass counts as skipped."""
    if part is whole:
        return sums
    rows, cols = (np.isin(whole.support[k], part.support[k], kind="table") for k in (0, 1))
    lost = log_sum(np.r_[sums.log_skipped, sums.log_rows[~rows], sums.log_cols[~cols]])
    return replace(
        sums, f=sums.f[rows], g=sums.g[cols], log_rows=sums.log_rows[rows],
        log_cols=sums.log_cols[cols], log_skipped=lost,
    )  # fmt: skip
