"""Entropic transport, solved to convergence."""

from typing import Any

import numpy as np

from ...arrays import Array
from ...io.arguments import explains_pot_keywords
from ...io.location import Options, PathLike
from ...solution.report import Stop
from ...solution.solution import Solution
from ...transport.offsets import restored
from ...transport.operator import Passes
from ...transport.problem import Problem, make_problem
from ...transport.sums import Sums
from ..init import from_init
from ..job import Job, Task, running, warn_unconverged
from ..loop import Loop, Standing, Take
from ..settings import Callback, Settings
from .dual import Iterate
from .meter import Meter
from .sampling import Sampler, needs_of
from .scaling import iterates
from .start import begin
from .verdict import Watch

METHODS = ("screened", "classic")


@explains_pot_keywords
def sinkhorn(
    a: Any,
    b: Any,
    M: Any,
    reg: float,
    *,
    method: str = "screened",
    unbalanced: float | tuple[float, float] | None = None,
    at_most: str | None = None,
    init: Any = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
    workdir: PathLike | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    storage_options: Options = None,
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
    settings = Settings(tol, max_iter, workdir, checkpoint, progress, callback, storage_options)
    M = settings.open(M)
    problem = make_problem(a, b, M, reg, unbalanced, at_most)
    task = sinkhorn_task(problem, method)
    potentials = None if init is None else from_init(init, problem)
    with running(task, M, problem, settings) as job:
        sums, stop, figures = converge(job, method, potentials)
        solution = job.finish(sums, stop, **figures)
    warn_unconverged(solution)
    return solution


def sinkhorn_task(problem: Problem, method: str) -> Task:
    """What a method asks of a job."""
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method must be 'screened' or 'classic', not {method!r}")
    return Task("sinkhorn", needs_of(problem, method == "screened"))


def converge(
    job: Job, method: str, init: tuple[Array, Array] | None, most: int = 0
) -> tuple[Sums, Stop, dict[str, Any]]:
    """The best plan's sums, why the iteration stopped, and the figures for the status."""
    problem, passes, tol = job.problem, job.passes, job.settings.tol
    meter = Meter(passes, Sampler.within(passes) if method == "screened" else None, tol)
    watch = Watch(problem, meter, tol, single=passes.dtype == np.float32)

    def iterate(take: Take[Iterate]) -> Stop:
        for step, point in iterates(meter, first_iterate(job, meter, problem, init), problem):
            take(step, point.without_sketch())
        raise AssertionError("the steps never end")

    def standing(point: Iterate) -> Standing:
        state = state_of(passes, point)
        return Standing(point.error, point.problem.reg, state, {}, watch.verdict(point))

    loop = Loop(job, standing, most)
    stop, last = loop.run(iterate), loop.last
    best = loop.best or meter.final(problem, last)
    passes.operator.offset(best.offsets)
    measure = (
        "marginal error" if problem.is_exact(0) and problem.is_exact(1) else "optimality residual"
    )
    return best.sums, stop, {"measure": measure, "error": best.error, "deficit": watch.deficit}


def state_of(passes: Passes, point: Iterate) -> dict[str, Array]:
    """What a checkpoint needs, beside the iterate's reg."""
    f, g = restored(point.potentials, point.offsets, point.problem.reg)
    return {"f": passes.outward(0, f), "g": passes.outward(1, g)}


def first_iterate(
    job: Job, meter: Meter, problem: Problem, init: tuple[Array, Array] | None
) -> Iterate:
    """From the job's checkpoint, or else from `init` if that is of any use."""
    inward = job.passes.inward
    if (state := job.resumed) and "f" in state.arrays:
        f, g = inward(0, state.arrays["f"]), inward(1, state.arrays["g"])
        return meter.at(problem.with_reg(state.scalars["reg"]), f, g)
    return begin(job.passes, meter, problem, init)
