"""`sinkhorn`: entropic transport, solved to convergence."""

from functools import partial
from typing import Literal, Unpack

from ...costs.opening import CostLike, as_cost
from ...options import RunOptions, checks_keywords, complete
from ...problem import AtMost, Penalties, PerPoint, Problem, Weights, make_problem
from ..init import Init, WarmStart
from ..job import Job, running, warn_unconverged
from ..solution import Solution
from .dual import Iterate, with_close_totals
from .evaluate import Evaluator
from .iteration import Sinkhorn
from .sampling import Sketcher, sinkhorn_needs
from .start import begin


@checks_keywords
def sinkhorn(
    a: Weights,
    b: Weights,
    M: CostLike,
    reg: float,
    *,
    method: Literal["screened", "classic"] = "screened",
    unbalanced: Penalties = None,
    at_most: AtMost = None,
    unmatched: PerPoint = None,
    mass: float | None = None,
    init: Init = None,
    **run: Unpack[RunOptions],
) -> Solution:
    """Entropic transport, converged in a few passes over the cost::

        minimise ⟨P, M⟩ + reg KL(P | abᵀ)   subject to   P1 = a,  Pᵀ1 = b

    Parameters
    ----------
    a, b
        Weights of the n sources and the m targets, with equal totals. None is uniform.
    M
        The n × m cost: a NumPy, Dask, zarr, xarray or HDF5 array, a path or URL, a `PointCloud`,
        a `Kernel`, or what `open_cost` returns. `inf` forbids a pair.
    reg
        The regularisation η, in the cost's units.
    method
        "screened" solves on a sparse sketch of the plan between passes. "classic" is Sinkhorn's
        iteration in the log domain. They converge to the same plan.
    unbalanced
        ρ, or a pair with `inf` for an exact side. It replaces the constraints by the penalties
        ρ₁ KL(P1 | a) + ρ₂ KL(Pᵀ1 | b), and the totals may then differ.
    at_most
        "target" or "source": that side's weights are capacities, which may total more than the
        other's. Its marginal is then at most its weights.
    init
        The result of a similar problem at any reg, or potentials (log_u, log_v) for this reg.
    tol
        The `marginal_error` at which to stop; with `unbalanced` or `at_most`, the optimality
        residual.
    max_iter
        The most iterations in this call.
    workdir
        A folder or URL that all workers can see, for a NumPy cost too large for their memory.
    checkpoint
        A path or URL where the state is saved as it goes. The same call resumes from it.
    progress
        Show a progress bar. By default, on long work in a terminal or notebook.
    callback
        Called once an iteration with the record that goes into `history`.
    storage_options
        For fsspec, applied to each of `M`, `workdir` and `checkpoint` that is a URL.

    Warns with `ConvergenceWarning` if `tol` was not reached.
    """
    run = complete(run, M)
    cost = as_cost(M, run["storage_options"])
    problem = make_problem(a, b, cost, reg, unbalanced, at_most, unmatched=unmatched, mass=mass)
    if problem.partial:
        raise ValueError("unmatched and mass need an exact plan, so leave reg out")
    if not isinstance(method, str) or method not in ("screened", "classic"):
        raise ValueError(f"method must be 'screened' or 'classic', not {method!r}")
    start = WarmStart.of(init, problem)
    with running("sinkhorn", problem, run) as job:
        job.use(
            cost.prepared(problem.reg, job.runner), sinkhorn_needs(problem, method == "screened")
        )
        solution = converge(job, start, sketching=method == "screened")
    warn_unconverged(solution)
    return solution


def converge(job: Job, init: WarmStart | None, *, sketching: bool = True) -> Solution:
    """Solve the job's problem, from its checkpoint or else from `init`."""
    evaluate = Evaluator(job.cost, Sketcher.within(job.cost) if sketching else None, job.run["tol"])
    solver = Sinkhorn(evaluate, with_close_totals(job.problem), partial(resume_or_begin, job, init))
    loop = job.loop(solver)
    best = solver.result(loop)
    exact = job.problem.is_exact(0) and job.problem.is_exact(1)
    measure = "marginal error" if exact else "optimality residual"
    report = job.report(loop.status, measure=measure, error=best.error, deficit=solver.rule.deficit)
    return Solution._of(job.problem, best.cost, best.marginals, report)


def resume_or_begin(
    job: Job, init: WarmStart | None, evaluate: Evaluator, problem: Problem
) -> Iterate:
    """Make the first iterate from the checkpoint if there is one, or else choose a start."""
    if saved := job.saved("reg", "f", "g"):
        return evaluate.at(problem.with_reg(saved[0]), *saved[1:])
    return begin(evaluate, problem, init and init.on(problem))
