"""`Solution`: what both solvers return."""

from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..engine.current import current_runner
from ..engine.lazy import Chunks
from ..io.labels import Pair, are_named, carry_labelled
from ..io.location import Location, Options, PathLike
from ..transport.offsets import restored
from ..transport.problem import BALANCED
from . import bounds, mapping, matches, printing, rounding
from .coupling import Coupling
from .report import Report, Screening

if TYPE_CHECKING:
    import dask.array as da
    from scipy.sparse import csr_array


class Solution:
    """An entropic transport plan P = exp(log_u[i] + log_v[j] - M[i, j]/reg), and its figures.

    P is never held whole. Each method that uses it makes passes over the cost on the current Dask
    scheduler, and raises `ValueError` if the cost has changed since the solve.

    Attributes
    ----------
    a, b, reg
        The problem. `b` has been scaled to `a`'s total if rounding had set the two apart.
    value_linear, entropy
        ⟨P, M⟩ and -Σ P log P.
    converged, status
        Whether the solver's own problem reached `tol`, and why it stopped. For Screenkhorn that
        is the screened problem: `marginal_error` tells how far its plan is from a true one.
    history, n_iter
        A dict for each iteration (iteration, step, error, reg, passes, seconds), and their count.
    passes
        Entries of M read or computed, over n·m, with set-up and diagnostics.
    screening
        A `Screening` from Screenkhorn, and None from Sinkhorn.
    """

    def __init__(self, coupling: Coupling, report: Report, screening: Screening | None) -> None:
        self._coupling, self._report, self.screening = coupling, report, screening
        self.a, self.b, self.reg = coupling.problem.a, coupling.problem.b, coupling.problem.reg
        self.shape = len(self.a), len(self.b)
        self.solver, self.converged, self.status = report.solver, report.converged, report.status
        self.value_linear, self.entropy = report.value_linear, report.entropy
        self.history, self.n_iter, self.passes = report.history, len(report.history), report.passes

    @property
    def labels(self) -> tuple[Any, Any]:
        """The sources' and the targets' labels, each a pandas Index, or None if it has none."""
        rows, cols = (
            x.index if x and are_named(x) else None for x in self._coupling.problem.labels
        )
        return rows, cols

    def _with_labels(self, labels: Pair) -> "Solution":
        problem = replace(self._coupling.problem, labels=labels)
        return Solution(replace(self._coupling, problem=problem), self._report, self.screening)

    @cached_property
    def potentials(self) -> tuple[Array, Array]:
        """(log_u, log_v). A point of zero weight has -inf."""
        f, g = restored(self._coupling.potentials, self._coupling.offsets, self.reg)
        spread = self._coupling.problem.spread
        return spread(0, f, -np.inf), spread(1, g, -np.inf)

    @cached_property
    def marginal_a(self) -> Array:
        """P 1."""
        return self._coupling.marginal(0)

    @cached_property
    def marginal_b(self) -> Array:
        """Pᵀ1."""
        return self._coupling.marginal(1)

    @cached_property
    def marginal_error(self) -> float:
        """(‖P1 - a‖₁ + ‖Pᵀ1 - b‖₁) / Σa, measured on this plan."""
        problem = self._coupling.problem
        missed = problem.missed(0, self.marginal_a) + problem.missed(1, self.marginal_b)
        return (missed + 2 * self._report.skipped) / problem.mass

    @cached_property
    def value(self) -> float:
        """⟨P, M⟩ + reg Σ P log(P / abᵀ), as in `ot.solve`; if unbalanced, its full objective."""
        problem, value = self._coupling.problem, self.value_linear - self.reg * self.entropy
        sides = zip(self._coupling.log_marginals, problem.log_weights, problem.rho, strict=True)
        for log_marginal, log_weights, rho in sides:
            marginal = np.exp(log_marginal)
            value -= self.reg * float(marginal @ log_weights)
            if rho < np.inf:
                from scipy.special import kl_div

                value += rho * kl_div(marginal, np.exp(log_weights)).sum()
        if problem.rho != BALANCED:
            value += self.reg * (self.a.sum() * self.b.sum() - self.marginal_a.sum())
        return float(value)

    @cached_property
    def plan(self) -> "da.Array":
        """P as a lazy Dask array. To store it, use `save_plan`."""
        return self._coupling.lazy()

    def push(self, x: Any, normalize: bool = False, *, progress: bool | None = None) -> Any:
        """Pᵀx for a vector or a matrix with a row for each source, in one pass.

        `normalize` divides by Pᵀ1, which for one-hot labels gives each target's share of each
        class. A target with no mass gets zeros. Labelled rows are matched to the sources by
        label, and give a result of the same type with the targets' labels.
        """
        return self._carry(x, 1, normalize, progress)

    def pull(self, y: Any, normalize: bool = False, *, progress: bool | None = None) -> Any:
        """P y for a vector or a matrix with a row for each target, in one pass.

        `normalize` divides by P1, which for the targets' coordinates gives the barycentric map.
        A source with no mass gets zeros. Labels are treated as by `push`.
        """
        return self._carry(y, 0, normalize, progress)

    def _carry(self, values: Any, axis: int, normalize: bool, progress: bool | None) -> Any:
        coupling = self._coupling
        carry = partial(mapping.carry, coupling, axis=axis, normalize=normalize, progress=progress)
        return carry_labelled(carry, values, coupling.problem.labels, axis)

    def top_k(self, k: int, axis: int = 1, *, progress: bool | None = None) -> tuple[Array, Array]:
        """(indices, weights) of each row's k largest entries, largest first, in one pass.

        They are n × k; with `axis=0` they are m × k, for each column. Ties go to the lower index.
        Where fewer than k pairs can carry mass, the rest have index -1 and weight 0.
        """
        return matches.top_k(self._coupling, k, axis, progress)

    def to_sparse(
        self,
        mass: float = 0.99,
        *,
        max_bytes: int | str | None = None,
        progress: bool | None = None,
    ) -> "csr_array":
        """The fewest entries of each row that hold that share of its mass, in two passes.

        A result that could exceed `max_bytes`, by default an eighth of the driver's memory, is
        refused after the first pass.
        """
        return matches.to_sparse(self._coupling, mass, max_bytes, progress)

    def round(self, *, progress: bool | None = None) -> rounding.RoundedPlan:
        """A plan with exact marginals, within twice the marginals' L1 error of this one."""
        return rounding.round_plan(self._coupling, progress)

    def cost_bounds(self, *, progress: bool | None = None) -> tuple[float, float]:
        """(lower, upper) around the unregularised cost of moving `a` to `b`.

        They hold however poor the plan is. The upper one is `round().value_linear`.
        """
        return bounds.cost_bounds(self._coupling, progress)

    def save(
        self, path: PathLike, *, overwrite: bool = False, storage_options: Options = None
    ) -> None:
        """Write this solution, but not its plan's entries, as a zarr group that `load` reads."""
        from . import stored

        location = Location.of(path, storage_options)
        stored.write_result(location, self._coupling, self._report, self.screening, overwrite)

    def save_plan(
        self,
        path: PathLike,
        *,
        chunks: Chunks = None,
        overwrite: bool = False,
        storage_options: Options = None,
        progress: bool | None = None,
    ) -> None:
        """Write all n × m entries of P as a zarr array, marked complete last of all."""
        from ..engine.writing import check_target, write_matrix

        location, plan = Location.of(path, storage_options), self._coupling.lazy(chunks)
        check_target(location, self.shape, plan.dtype, overwrite)
        self._coupling.verify(progress)
        with current_runner(progress) as runner:
            write_matrix(runner, plan, location, overwrite=overwrite, holds="plan")

    def summary(self) -> dict[str, Any]:
        """The scalars, under their attribute names."""
        names = "solver shape reg converged status n_iter passes marginal_error"
        names += " value_linear value entropy"
        out = {name: getattr(self, name) for name in names.split()}
        if kept := self.screening:
            names = "epsilon kappa log_epsilon log_kappa objective mass"
            scalars = {name: getattr(kept, name) for name in names.split()}
            return out | {
                "screening": {"n_rows": len(kept.rows), "n_cols": len(kept.cols), **scalars}
            }
        return out | {"screening": None}

    def __repr__(self) -> str:
        return printing.as_text(self)

    def _repr_html_(self) -> str:
        return printing.as_html(self)


def load(
    path: PathLike,
    M: Any = None,
    *,
    verify: bool = True,
    storage_options: Options = None,
    progress: bool | None = None,
) -> Solution:
    """Read a solution that `Solution.save` wrote.

    A stored cost is opened again where it was, and a `PointCloud` with a named metric is saved in
    the result. Pass any other cost, or one that has moved, as `M`; without it the potentials and
    figures are there, but not the plan.

    A cost with another shape or fingerprint raises `ValueError`. Checking a matrix takes one pass;
    with `verify=False` that is left to the first method that makes a pass anyway.
    """
    from . import stored

    coupling, report, screening = stored.read_result(Location.of(path, storage_options), M)
    if verify and not isinstance(coupling.source, str):
        coupling.verify(progress)
    return Solution(coupling, report, screening)
