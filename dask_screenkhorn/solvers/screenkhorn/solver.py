"""Screenkhorn (Alaya, Bérar, Gasso and Rakotomamonjy, NeurIPS 2019)."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...arrays import Array
from ...engine.memory import Needs
from ...errors import AccuracyWarning
from ...io.arguments import explains_pot_keywords, warn_caller
from ...io.location import Options, PathLike
from ...solution.report import Screening, Stop
from ...solution.solution import Solution
from ...transport.logs import log_sum
from ...transport.problem import Problem, make_problem
from ...transport.sums import Request, Sums, measure
from ..feasibility import check_reachable, deficit
from ..init import from_init
from ..job import Job, Task, running, warn_unconverged
from ..loop import Loop, Standing
from ..settings import Callback, Settings
from ..sinkhorn.dual import Iterate
from ..sinkhorn.solver import converge, sinkhorn_task
from .dual import Point, ScreenedDual
from .lbfgsb import minimise
from .screening import Screen, budget_count, screen

ACCURACY_LIMIT = 0.1
OPTIMISER_BYTES = 700  # for each variable of SciPy's L-BFGS-B, with its lists of bounds
MOST_VARIABLES = 2**31 // 26  # it indexes its workspace with 32 bits


@explains_pot_keywords
def screenkhorn(
    a: Any,
    b: Any,
    M: Any,
    reg: float,
    ns_budget: int | float | None = None,
    nt_budget: int | float | None = None,
    *,
    init: Solution | tuple[Array, Array] | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
    workdir: PathLike | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    storage_options: Options = None,
) -> Solution:
    """Entropic transport that optimises only the points that pass a screening test.

    With K = exp(-M/reg) and B = diag(eᵘ) K diag(eᵛ), it solves::

        minimise 1ᵀB1 - κ⟨u, a⟩ - ⟨v, b⟩/κ   subject to   eᵘ ≥ ε/κ,  eᵛ ≥ εκ

    where ε and κ are chosen so that all but a budget of the variables lie at their bounds. The
    plan is B scaled to the weights' total. That takes at most three passes over the cost.

    With no budget, half of each side is screened. If that plan misses the weights by more than
    `tol`, the screened points are freed, and the solve goes on to `sinkhorn`'s plan.

    With a budget, the screened plan is the result. **Its marginals can be far from a and b**, the
    more so the smaller `reg` is: read `marginal_error`.

    Parameters
    ----------
    a, b, M, reg
        As for `sinkhorn`.
    ns_budget, nt_budget
        How many sources and targets to optimise: a count (int) or a fraction (float). If only one
        is given, the other is half. With both budgets full nothing is screened, and the plan is `sinkhorn`'s.
    tol
        The L1 norm of the projected gradient at which to stop, relative to the mass.
    workdir
        A folder or URL that all workers can see. If given, the I×J tiles are kept there, and
        otherwise on the workers as long as they fit.
    init, max_iter, checkpoint, progress, callback, storage_options
        As for `sinkhorn`.

    Warns with `ConvergenceWarning` if `tol` was not reached, and with `AccuracyWarning` if
    a budget leaves a `marginal_error` above 0.1.
    """
    settings = Settings(tol, max_iter, workdir, checkpoint, progress, callback, storage_options)
    M = settings.open(M)
    problem = make_problem(a, b, M, reg)
    task = screenkhorn_task(M, problem, ns_budget, nt_budget)
    start = None if init is None else from_init(init, problem)
    with running(task, M, problem, settings) as job:
        budgeted = ns_budget is not None or nt_budget is not None
        if task.budgets:
            solution = _solve(job, task.budgets, start, budgeted)
        else:
            solution = _solve_unscreened(job, start)
    warn_unconverged(solution)
    if budgeted and solution.marginal_error > ACCURACY_LIMIT:
        warn_caller(
            f"this Screenkhorn plan's marginal_error is {solution.marginal_error:.3g}, so it is "
            "far from a transport of a to b. Leave out the budgets for the converged plan",
            AccuracyWarning,
        )
    return solution


def screenkhorn_task(M: Any, problem: Problem, ns_budget: Any, nt_budget: Any) -> Task:
    """What these budgets ask of a job."""
    n, m = map(len, problem.support)
    rows = budget_count(ns_budget, "ns_budget", M.shape[0], n)
    cols = budget_count(nt_budget, "nt_budget", M.shape[1], m)
    if (rows, cols) == (n, m):
        return sinkhorn_task(problem, "screened")._replace(solver="screenkhorn")
    if rows + cols > MOST_VARIABLES:
        raise ValueError(
            f"the limit is {MOST_VARIABLES:,} for the sum of the budgets, which are {rows:,} and "
            f"{cols:,}"
        )
    needs = Needs(revisits=True, gathered=rows * cols, driver=OPTIMISER_BYTES * (rows + cols))
    if ns_budget is None and nt_budget is None:
        needs = replace(needs, returned=sinkhorn_task(problem, "screened").needs.returned)
    return Task("screenkhorn", needs, (rows, cols), in_order=True)


def _solve(
    job: Job, budgets: tuple[int, int], init: tuple[Array, Array] | None, budgeted: bool
) -> Solution:
    problem, (log_a, log_b) = job.problem, job.problem.log_weights

    state, forbids = _kernel_sums(job, sum(budgets))  # pass 1
    log_ratios = log_a - state["log_r"], log_b - state["log_c"]
    kept = screen(log_ratios, budgets)
    dual = ScreenedDual(job, kept, state["log_r"], state["log_c"])  # pass 2

    def standing(point: Point) -> Standing:
        return Standing(point.error, problem.reg, {**state, "x": point.x}, {"forbids": forbids})

    x = dual.variables(*init) if init and not job.resumed else state["x"]
    limit = len(job.history) + job.settings.max_iter
    loop = Loop(job, standing, 0 if budgeted else -(-job.settings.max_iter // 2))
    stop = loop.run(partial(minimise, dual, x))
    point = loop.best or loop.last

    u, v = dual.potentials(point.x)
    rank = u + np.minimum(log_ratios[0] - log_ratios[0][kept.kept[0]].min(), 0) if forbids else None
    sums = measure(job.passes, Request(u, v, problem.reg, "marginals", rank=rank))  # pass 3
    missing = 0.0 if rank is None or sums.reach is None else deficit(problem, rank, sums.reach)
    stop = Stop.INFEASIBLE if missing > job.settings.tol else stop
    shift = log_sum(log_a) - log_sum(sums.log_rows)
    plan = replace(
        sums, f=u + shift, log_rows=sums.log_rows + shift, log_cols=sums.log_cols + shift
    )
    screening, figures = _describe(problem, kept, sums), {"deficit": missing}
    if budgeted or stop is Stop.INFEASIBLE:
        measure_name = "screened dual's residual"
        return job.finish(plan, stop, screening, measure=measure_name, error=point.error, **figures)
    error = Iterate(problem, plan).error
    if error <= job.settings.tol or len(job.history) >= limit:
        stop = Stop.CONVERGED if error <= job.settings.tol else Stop.MAX_ITER
        return job.finish(plan, stop, screening, measure="marginal error", error=error)
    job.earlier = standing(point)[2:4]
    plan, stop, figures = converge(job, "screened", (plan.f, plan.g), limit - len(job.history))
    return job.finish(plan, stop, screening, **figures)


def _kernel_sums(job: Job, variables: int) -> tuple[dict[str, Array], bool]:
    """log r(K), log c(K) and a starting point, and whether any pair is forbidden."""
    if job.resumed:
        return {k: job.resumed.arrays[k] for k in ("log_r", "log_c", "x")}, job.resumed.scalars[
            "forbids"
        ]
    f, g = map(np.zeros, job.passes.shape)
    sums = measure(job.passes, Request(f, g, job.problem.reg, "screening"))
    check_reachable(job.problem, (sums.log_rows, sums.log_cols))
    state = {"log_r": sums.log_rows, "log_c": sums.log_cols, "x": np.zeros(variables)}
    job.remember(state, {"forbids": sums.forbids})
    return state, sums.forbids


def _solve_unscreened(job: Job, init: tuple[Array, Array] | None) -> Solution:
    sums, stop, figures = converge(job, "screened", init)
    everything = Screen((np.ones(len(sums.f), bool), np.ones(len(sums.g), bool)), -np.inf, 0.0)
    return job.finish(
        sums, stop, _describe(job.given, everything, sums.outward(job.passes)), **figures
    )


def _describe(problem: Problem, kept: Screen, sums: Sums) -> Screening:
    """The screening, with Ψκ = 1ᵀB1 - κ⟨u, a⟩ - ⟨v, b⟩/κ from the sums of B."""
    (rows, cols), (a, b) = problem.support, problem.weights
    with np.errstate(over="ignore", invalid="ignore"):
        mass, kappa, inverse = np.exp([log_sum(sums.log_rows), kept.log_kappa, -kept.log_kappa])
        objective = mass - kappa * (sums.f @ a) - inverse * (sums.g @ b)
    chosen = rows[kept.kept[0]], cols[kept.kept[1]]
    return Screening(*chosen, kept.log_epsilon, kept.log_kappa, float(objective), float(mass))
