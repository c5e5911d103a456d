"""`sinkhorn`: entropic transport, solved to convergence."""

import math
from dataclasses import replace
from functools import partial
from typing import Literal, Unpack

from ...checks import make_problem
from ...costs.opening import CostLike, as_cost
from ...options import RunOptions, checks_keywords, complete
from ...plans.report import Status
from ...problem import AtMost, Penalties, PerPoint, Problem, Weights
from ..init import Init, WarmStart
from ..job import Job, running, warn_unconverged
from ..solution import Solution
from .dual import Iterate, with_close_totals
from .easing import candidates
from .evaluate import Evaluator
from .handover import Watched, brought_back, move_to_tiles, onward
from .iteration import Start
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
        Weights of the n sources and the m targets, with equal totals. None is uniform. On a `Grid`
        they are arrays of its shape.
    M
        The n × m cost: a NumPy, Dask, zarr, xarray or HDF5 array, a path or URL, a `PointCloud`,
        a `Kernel`, a `Grid`, or what `open_cost` returns. `inf` forbids a pair.
    reg
        The regularisation η, in the cost's units.
    method
        "screened" solves on a sparse sketch of the plan between passes. "classic" is Sinkhorn's
        iteration in the log domain. They converge to the same plan. Neither is `screenkhorn`.
    unbalanced
        ρ, or a pair with `inf` for an exact side. It replaces the constraints by the penalties
        ρ₁ KL(P1 | a) + ρ₂ KL(Pᵀ1 | b), and the totals may then differ.
    at_most
        "target" or "source": that side's weights are capacities, which may total more than the
        other's. Its marginal is then at most its weights.
    unmatched
        The price of each unit of mass that a source keeps: a number, or one for each source. Both
        sides' weights are then upper limits, and the objective gains ⟨unmatched, a - P1⟩. `inf`
        moves as much as can be moved.
    mass
        The total to move. Both sides' weights are then upper limits.
    init
        The result of a similar problem at any reg, or potentials (log_u, log_v) for this reg.
    tol
        The `marginal_error` at which to stop; if the weights need not be met exactly, the
        optimality residual.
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
    cost = as_cost(M, run["storage_options"]).including(a, b)
    problem = make_problem(a, b, cost, reg, unbalanced, at_most, unmatched=unmatched, mass=mass)
    if problem.prices is not None and 0 < problem.unpriced.sum() < len(problem.a):
        raise ValueError("unmatched mixes inf with finite prices, which only emd and assign can do")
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
    own, watching = job.cost, sketching and job.cost.has_products
    if watching and own.effort(job.problem.reg, math.inf) > 1:
        move_to_tiles(job)
        watching = False
    start: Start = partial(resume_or_begin, job, init)
    problem = next(problems := candidates(job.problem))
    while problem:
        sketcher = Sketcher.within(job.cost) if sketching else None
        evaluate = Evaluator(job.cost, sketcher, job.run["tol"], brief=True)
        solver = Watched(evaluate, with_close_totals(solved := problem), start)
        solver.watching = watching
        loop, problem = job.loop(solver, max(job.iterations_left, 1)), None
        if solver.outrun and job.iterations_left > 0:
            move_to_tiles(job)
            start, watching = onward((loop.best or loop.last).state), False
            problem = solved.on(job.cost)
        if loop.status is Status.INFEASIBLE and (cut := solver.rule.cut):
            problem, last = problems.send(cut), loop.last.state
            start = partial(begin, init=solved.rescaled(*last.true_potentials, last.problem.reg))
    best = brought_back(solver.result(loop), own) if own.has_products else solver.result(loop)
    problem = replace(job.problem, b=solved.b, points=best.problem.points)
    found = best.cost.with_means(best.marginals, problem.reg)
    exact = problem.is_constrained(0) and problem.is_constrained(1)
    report = job.report(
        loop.status, measure="marginal error" if exact else "optimality residual", error=best.error,
        deficit=solver.rule.deficit, blockers=solver.rule.cut and problem.blockers(solver.rule.cut),
    )  # fmt: skip
    return Solution._of(problem, best.cost, found, report)


def resume_or_begin(
    job: Job, init: WarmStart | None, evaluate: Evaluator, problem: Problem
) -> Iterate:
    """Make the first iterate from the checkpoint if there is one, or else choose a start."""
    if saved := job.saved("reg", "f", "g"):
        return evaluate.at(problem.with_reg(saved[0]), *saved[1:])
    return begin(evaluate, problem, init and init.on(problem))
