"""Exact entropic transport."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...arrays import Array
from ...engine.memory import Needs
from ...io.arguments import explains_pot_keywords
from ...io.location import Options, PathLike
from ...solution.report import Stop
from ...solution.solution import Solution
from ...transport.problem import BALANCED, make_problem
from ...transport.sums import Sums
from ..job import Callback, Job, Settings, running, warn_unconverged
from .descent import Watch, at_reg, cooling
from .dual import Iterate, Meter
from .start import from_init, from_sample
from .steps import METHODS

POOR_INIT = 0.5  # an error above which a sample gives a better start than `init` does


@explains_pot_keywords
def sinkhorn(
    a: Any,
    b: Any,
    M: Any,
    reg: float,
    *,
    method: str = "screened",
    unbalanced: float | tuple[float, float] | None = None,
    init: Solution | tuple[Array, Array] | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
    workdir: PathLike | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    storage_options: Options = None,
) -> Solution:
    """Exact entropic transport, in a few passes over the cost::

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
    init
        A `Solution` of a similar problem at any reg, or potentials (log_u, log_v) for this reg.
    tol
        The `marginal_error` at which to stop; if unbalanced, the optimality residual.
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
    needs, M = sinkhorn_needs(method), settings.open(M)
    problem = make_problem(a, b, M, reg, unbalanced)
    potentials = None if init is None else from_init(init, problem)
    with running("sinkhorn", M, problem, needs, settings) as job:
        sums, stop, figures = solve_exactly(job, method, potentials)
        solution = job.finish(sums, stop, **figures)
    warn_unconverged(solution)
    return solution


def sinkhorn_needs(method: str) -> Needs:
    """What the memory plan must provide for a method."""
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method must be 'screened' or 'classic', not {method!r}")
    return Needs(whole_rows=True, sketch=method == "screened")


def solve_exactly(
    job: Job, method: str, init: tuple[Array, Array] | None
) -> tuple[Sums, Stop, dict[str, Any]]:
    """The best plan's sums, why the iteration stopped, and the figures for the status."""
    problem, dtype = job.problem, job.cost.dtype
    meter = Meter(job.engine, problem, job.plan.layout.whole_rows, job.plan.density)
    watch = Watch(problem, meter, job.settings.tol, single=dtype == np.float32)
    noise = 8 * float(np.finfo(dtype).eps)

    first = _begin(job, meter, method, init)
    for step, point in cooling(METHODS[method], meter, first, problem, noise):
        stop = watch.verdict(point)
        job.record(step, point.error, point.problem.reg, {"f": point.sums.f, "g": point.sums.g})
        if stop or job.out_of_iterations:
            break

    cooled = at_reg(problem, *point.potentials, point.problem.reg, problem.reg)
    best = watch.best or _with_exact_rows(meter, meter.at(problem, *cooled, sketch=False))
    measure = "marginal error" if problem.rho == BALANCED else "optimality residual"
    figures = {"measure": measure, "error": best.error, "deficit": watch.deficit}
    return best.sums, stop or Stop.MAX_ITER, figures


def _begin(job: Job, meter: Meter, method: str, init: tuple[Array, Array] | None) -> Iterate:
    problem = job.problem
    if state := job.resumed:
        return meter.at(
            replace(problem, reg=state.scalars["reg"]), state.arrays["f"], state.arrays["g"]
        )
    if init:
        point = meter.at(problem, *init)
        point = point if point.error < POOR_INIT else _with_exact_rows(meter, point)
        if point.error < POOR_INIT or method == "classic":
            return point
    start = from_sample(job, meter.sampler) if meter.sampler else (problem, *problem.log_weights)
    return _with_exact_rows(meter, meter.at(*start, sketch=meter.whole_rows))


def _with_exact_rows(meter: Meter, point: Iterate) -> Iterate:
    return point if meter.whole_rows else meter.at(point.problem, *point.fitted(0))
