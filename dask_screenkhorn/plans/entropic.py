"""The uses of an entropic plan."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..costs.points.reading import PointsLike
from ..io.labels import Carried, Values
from ..io.location import Location, Options, PathLike
from ..problem import BALANCED
from ..runtime.arrays import Chunks, check_target, write_matrix
from ..runtime.runner import current_runner
from . import draws, extension, gradients, mapping, matches, printing, rounding
from .coupling import Coupling
from .report import Report, Screening
from .result import Result

if TYPE_CHECKING:
    import dask.array as da
    from scipy.sparse import csr_array


class EntropicPlan(Result[Coupling]):
    """The methods of `Solution` that only read the plan, and so need no solver."""

    def __init__(
        self, coupling: Coupling, report: Report, screening: Screening | None = None
    ) -> None:
        super().__init__(coupling, report)
        self.screening = screening
        self.distance_error, self.energy_error = report.distance_error, report.energy_error
        self._gradients: tuple[Array, Array] | None = None

    @property
    def potentials(self) -> tuple[Array, Array]:
        """(log_u, log_v). A point of zero weight has -inf."""
        f, g = self._coupling.true_potentials
        spread = self._coupling.problem.spread
        return spread(0, f, -np.inf), spread(1, g, -np.inf)

    @cached_property
    def value(self) -> float:
        """⟨P, M⟩ + reg Σ P log(P / abᵀ), as in `ot.solve`, plus any prices or penalties."""
        if self._report.value is not None:
            return self._report.value
        problem, value = self._coupling.problem, self.value_linear - self.reg * self.entropy
        sides = zip(self._coupling.log_marginals, problem.log_weights, problem.rho, strict=True)
        for log_marginal, log_weights, rho in sides:
            marginal = np.exp(log_marginal)
            value -= self.reg * float(marginal @ log_weights)
            if rho < np.inf:
                from scipy.special import kl_div

                value += rho * kl_div(marginal, np.exp(log_weights)).sum()
        if problem.rho != BALANCED:
            value += self.reg * (problem.a.sum() * problem.b.sum() - self.marginal_a.sum())
        if problem.prices is not None:
            value += problem.paid(self._coupling.sent())
        return float(value)

    @cached_property
    def plan(self) -> "da.Array":
        """P as a lazy Dask array. To store it, use `save_plan`."""
        return self._coupling.lazy()

    def _carry(self, values: Any, axis: int, normalize: bool, progress: bool | None) -> Array:
        return mapping.carry(self._coupling, values, axis, normalize, progress)

    def _between(self, groups: tuple[Array, Array], progress: bool | None) -> Array:
        return mapping.between(self._coupling, groups, progress)

    def _draw(self, k: int, rng: np.random.Generator, progress: bool | None) -> tuple[Array, Array]:
        return draws.draw(self._coupling, k, rng, progress)

    def gradient(self, wrt: str, *, progress: bool | None = None) -> Array:
        """The gradient of `value` in the weights "a" or "b", or in the points "X" or "Y".

        In a balanced problem one side's weights can change only in ways that keep their total, so
        their gradient has mean zero. For points the cost must be a `PointCloud` with a built-in
        metric, whose divisor counts as a constant, and one pass gives both sides. The error is of
        the order of the one that `tol` applies to.
        """
        if not (isinstance(wrt, str) and wrt in ("a", "b", "X", "Y")):
            raise ValueError(f"wrt must be 'a', 'b', 'X' or 'Y', not {wrt!r}")
        self._need_own_cost("gradient")
        if printing.misses_weights(self):
            raise ValueError(
                "the budget has kept this plan from being a transport between the given weights, "
                "so it has no gradient. Solve with sinkhorn(a, b, M, reg)"
            )
        if wrt in "ab":
            if self._coupling.problem.partial:
                raise ValueError("partial transport has gradients only in the points, 'X' and 'Y'")
            gradient = gradients.of_one_side(self._coupling, axis := "ab".index(wrt), progress)
            return self._coupling.problem.shaped(axis, gradient)
        self._gradients = self._gradients or gradients.of_points(self._coupling, progress)
        return self._gradients["XY".index(wrt)].copy()

    def transform(
        self, X_new: PointsLike, values: "Values | None" = None, *, progress: bool | None = None
    ) -> Carried:
        """The barycentric map of any points: the mean of the targets that each would be sent to.

        With `values`, which has a row for each target, it is the mean of those. On the problem's
        own sources it is `pull(Y, normalize=True)`. The cost must be a `PointCloud` or a `Grid`.
        If either argument is a Dask array, so is the result.

        On a `Grid`, points that are all centres of cells are summed one axis at a time. Any others
        are each compared with every cell.
        """
        self._need_own_cost("transform")
        return extension.transform(self._coupling, X_new, values, progress)

    def top_k(self, k: int, axis: int = 1, *, progress: bool | None = None) -> tuple[Array, Array]:
        """(indices, weights) of each row's k largest entries, largest first, in one pass.

        They are n × k; with `axis=0` they are m × k, for each column. Ties go to the lower index.
        Where fewer than k pairs can carry mass, the rest have index -1 and weight 0.
        """
        return matches.top_k(self._coupling.for_tiles(), k, axis, progress)

    def _shares(self, size: matches.Size, progress: bool | None) -> "csr_array":
        return matches.sparse_shares(self._coupling.for_tiles(), size, progress)

    def round(self, *, progress: bool | None = None) -> rounding.RoundedPlan:
        """A plan with exact marginals, within twice the marginals' L1 error of this one."""
        rounded = rounding.round_plan(self._coupling, progress)
        return replace(rounded, value_linear=np.nan) if self._report.linearised else rounded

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
        location, plan = Location.of(path, storage_options), self._coupling.lazy(chunks)
        check_target(location, self.shape, plan.dtype, overwrite)
        self._coupling.tiles.verified(progress)
        with current_runner(progress) as runner:
            labels = self._coupling.problem.labels
            write_matrix(runner, plan, location, overwrite=overwrite, labels=labels, holds="plan")

    def summary(self) -> dict[str, Any]:
        """The scalars, under their attribute names."""
        out = super().summary()
        if self._report.linearised:
            out |= {"distance_error": self.distance_error, "energy_error": self.energy_error}
        if kept := self.screening:
            names = "epsilon kappa log_epsilon log_kappa objective mass"
            scalars = {name: getattr(kept, name) for name in names.split()}
            return out | {
                "screening": {"n_rows": len(kept.rows), "n_cols": len(kept.cols), **scalars}
            }
        return out | {"screening": None}
