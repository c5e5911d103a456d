"""`screenkhorn` (Alaya, Bérar, Gasso and Rakotomamonjy, NeurIPS 2019)."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from ...arrays import Array
from ...checks import make_problem
from ...costs.cost import Cost
from ...costs.opening import CostLike, as_cost
from ...costs.passes.marginals import Request
from ...costs.tiled import tiled
from ...errors import AccuracyWarning
from ...io.arguments import warn_caller
from ...logs import log_sum
from ...options import RunOptions, checks_keywords, complete
from ...plans.report import SCREENED_RESIDUAL, Screening, Status
from ...problem import Problem, Weights
from ...runtime.memory import Needs
from ..init import Init, WarmStart
from ..job import Job, running, warn_unconverged
from ..sinkhorn.dual import Iterate
from ..sinkhorn.sampling import sinkhorn_needs
from ..sinkhorn.solver import converge
from ..solution import Solution
from .dual import ScreenedDual
from .lbfgsb import ScreenedDescent
from .screening import Screen, budget_counts, screen

ACCURACY_LIMIT = 0.1  # A budgeted plan with a larger marginal error than this gets a warning.
OPTIMISER_BYTES = 700  # for each variable of SciPy's L-BFGS-B, with its lists of bounds
MOST_VARIABLES = 2**31 // 26  # it indexes its workspace with 32 bits


@checks_keywords
def screenkhorn(
    a: Weights,
    b: Weights,
    M: CostLike,
    reg: float,
    ns_budget: int | float | None = None,
    nt_budget: int | float | None = None,
    *,
    init: Init = None,
    **run: Unpack[RunOptions],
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
    ns_budget, nt_budget
        How many sources and targets to optimise: a count (int) or a fraction (float). If only one
        is given, the other is half. With both full nothing is screened.
    tol
        With a budget, the L1 norm of the projected gradient at which to stop, relative to the mass.
    workdir
        A folder or URL that all workers can see. If given, the I×J tiles are kept there, and
        otherwise on the workers as long as they fit.

    The other arguments are as for `sinkhorn`. Warns with `ConvergenceWarning` if `tol` was not
    reached, and with `AccuracyWarning` if a budget leaves a `marginal_error` above 0.1.
    """
    run = complete(run, M)
    cost = as_cost(M, run["storage_options"]).including(a, b)
    problem = make_problem(a, b, cost, reg)
    budgets = budget_counts(problem, ns_budget, nt_budget)
    budgeted = ns_budget is not None or nt_budget is not None
    needs, start = screenkhorn_needs(problem, budgets, budgeted), WarmStart.of(init, problem)
    with running("screenkhorn", problem, run, budgets) as job:
        cost = cost.prepared(problem.reg, job.runner)
        job.use(
            cost if cost.has_products and not budgets else tiled(cost), needs, any_order=not budgets
        )
        if budgets:
            solution = _screened(job, budgets, start, budgeted)
        else:
            solution = converge(job, start)
            solution.screening = _nothing_screened(solution)
        if solution.reason is Status.MAX_ITER and job.iterations_left:
            solution = _freed(job, cost if cost.has_products else tiled(cost), solution)
    warn_unconverged(solution)
    if budgeted and solution.marginal_error > ACCURACY_LIMIT:
        warn_caller(
            f"this Screenkhorn plan's marginal_error is {solution.marginal_error:.3g}, so it is "
            "far from a transport of a to b. Leave out the budgets for the converged plan",
            AccuracyWarning,
        )
    return solution


def screenkhorn_needs(problem: Problem, budgets: tuple[int, int] | None, budgeted: bool) -> Needs:
    """Unless it is `budgeted`, a solve must have room to go on with sketches."""
    if not budgets:
        return sinkhorn_needs(problem)
    if sum(budgets) > MOST_VARIABLES:
        raise ValueError(
            f"the limit is {MOST_VARIABLES:,} for the sum of the budgets, which are "
            f"{budgets[0]:,} and {budgets[1]:,}"
        )
    entries, optimiser = budgets[0] * budgets[1], OPTIMISER_BYTES * sum(budgets)
    returned = (0, 0) if budgeted else sinkhorn_needs(problem).returned
    return Needs(revisits=True, gathered=entries, driver=optimiser, returned=returned)


def _screened(
    job: Job, budgets: tuple[int, int], init: WarmStart | None, budgeted: bool
) -> Solution:
    """Run the paper's algorithm. Unless it is `budgeted`, the plan is judged by its marginals."""
    problem, (log_a, log_b), tol = job.problem, job.problem.log_weights, job.run["tol"]

    saved = job.saved("log_r", "log_c", "x", "forbids")
    log_r, log_c, x, forbids = saved or _kernel_sums(job, sum(budgets))  # pass 1
    log_ratios = log_a - log_r, log_b - log_c
    kept = screen(log_ratios, budgets)
    dual = ScreenedDual(tiled(job.cost), problem, kept, log_r, log_c, tol)  # pass 2

    x = dual.variables(*init.on(problem)) if init and not saved else x
    most = job.iterations_left if budgeted else -(-job.iterations_left // 2)
    loop = job.loop(ScreenedDescent(dual, x, problem.reg, tol), most)
    best = loop.best or loop.last

    u, v = dual.potentials(best.state.x)
    rank = u + np.minimum(log_ratios[0] - log_ratios[0][kept.kept[0]].min(), 0) if forbids else None
    sums = job.cost.marginals(Request(u, v, problem.reg, "marginals", rank=rank))  # pass 3
    shift = log_sum(log_a) - log_sum(sums.log_rows)
    plan = replace(
        sums, f=u + shift, log_rows=sums.log_rows + shift, log_cols=sums.log_cols + shift
    )

    status, measure, error = loop.status, SCREENED_RESIDUAL, best.error
    if not budgeted:
        measure, error = "marginal error", Iterate(problem, plan, job.cost).error
        status = Status.CONVERGED if error <= tol else Status.MAX_ITER
    deficit = 0.0 if rank is None or sums.reach is None else problem.deficit(rank, sums.reach)
    status = Status.INFEASIBLE if deficit > tol else status
    report = job.report(status, measure=measure, error=error, deficit=deficit)
    solution = Solution._of(problem, job.cost, plan, report)
    solution.screening = _describe(problem, kept, (u, v), sums.log_rows)
    return solution


def _kernel_sums(job: Job, variables: int) -> list[Any]:
    """log r(K), log c(K) and a starting point, and whether any pair is forbidden."""
    f, g = map(np.zeros, job.cost.shape)
    sums = job.cost.marginals(Request(f, g, job.problem.reg, "screening"))
    job.problem.check_reachable((sums.log_rows, sums.log_cols))
    state: dict[str, Any] = {
        "log_r": sums.log_rows,
        "log_c": sums.log_cols,
        "x": np.zeros(variables),
    }
    job.save(state := state | {"forbids": sums.forbids})
    return list(state.values())


def _freed(job: Job, cost: Cost, screened: Solution) -> Solution:
    """Go on from a screened plan, with every point free."""
    job.use(cost, sinkhorn_needs(job.problem))
    solution = converge(job, WarmStart.of(screened, job.problem))
    solution.screening = screened.screening
    return solution


def _nothing_screened(solution: Solution) -> Screening:
    coupling = solution._coupling
    rows, cols = (np.ones(len(own), bool) for own in coupling.potentials)
    everything = Screen((rows, cols), -np.inf, 0.0)
    return _describe(coupling.problem, everything, coupling.potentials, coupling.log_marginals[0])


def _describe(
    problem: Problem, kept: Screen, potentials: tuple[Array, Array], log_rows: Array
) -> Screening:
    """Report the screening, with the objective Ψκ = 1ᵀB1 - κ⟨u, a⟩ - ⟨v, b⟩/κ."""
    (u, v), (a, b) = potentials, problem.weights
    with np.errstate(over="ignore", invalid="ignore"):
        mass, kappa, inverse = np.exp([log_sum(log_rows), kept.log_kappa, -kept.log_kappa])
        objective = mass - kappa * (u @ a) - inverse * (v @ b)
    rows, cols = (np.sort(problem.support[axis][kept.kept[axis]]) for axis in (0, 1))
    return Screening(rows, cols, kept.log_epsilon, kept.log_kappa, float(objective), float(mass))
