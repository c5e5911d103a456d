"""What every solver's result offers, whether its plan is entropic or sparse."""

import copy
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np

from ..arrays import Array
from ..io.arguments import count
from ..io.labels import Carried, Pair, Values, are_named
from ..io.limits import check_memory
from ..io.location import Location, Options, PathLike
from . import printing, rigid
from .coupling import SolvedProblem
from .draws import DRAW_BYTES
from .groups import Groups, as_table
from .images import carry_shaped
from .interpolation import Interpolant, interpolate
from .mapping import averaged
from .matches import Size, scaled_rows
from .operators import PlanOperator
from .report import Report, Screening, Status
from .stored import write_result

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike
    from scipy.sparse import csr_array

C = TypeVar("C", bound=SolvedProblem)


class Result(PlanOperator, Generic[C]):
    """The attributes and methods that `Solution` and `SparseSolution` share.

    It is a SciPy `LinearOperator` for P: `matvec` is `pull`, and `rmatvec` is `push`.
    """

    screening: Screening | None = None

    def __init__(self, coupling: C, report: Report) -> None:
        super().__init__(coupling.problem.shape)
        self._coupling, self._report = coupling, report
        self.reg, self.reason = coupling.problem.reg, report.reason
        self.solver, self.converged, self.status = report.solver, report.converged, report.status
        self.value_linear, self.entropy = report.value_linear, report.entropy
        self.n_iter, self.passes = len(report.history), report.passes

    # Each array that a result hands out is a new one, so that changing it changes nothing else.

    @property
    def a(self) -> Array:
        return self._shaped(0, self._coupling.problem.a.copy())

    @property
    def b(self) -> Array:
        return self._shaped(1, self._coupling.problem.b.copy())

    @property
    def history(self) -> list[dict[str, Any]]:
        return [dict(record) for record in self._report.history]

    @property
    def labels(self) -> "tuple[pd.Index | None, pd.Index | None]":
        """The sources' and the targets' labels, each a pandas Index, or None if it has none."""
        rows, cols = (
            x.index if x and are_named(x) else None for x in self._coupling.problem.labels
        )
        return rows, cols

    def _with_labels(self, labels: Pair) -> Self:
        other, problem = copy.copy(self), replace(self._coupling.problem, labels=labels)
        other._coupling = replace(self._coupling, problem=problem)
        return other

    @property
    def marginal_a(self) -> Array:
        """P 1."""
        return self._shaped(0, self._coupling.marginal(0))

    @property
    def marginal_b(self) -> Array:
        """Pᵀ1."""
        return self._shaped(1, self._coupling.marginal(1))

    @property
    def unmatched(self) -> Array:
        """The mass left at each source, a - P1. It is 0 where the sources must move in full."""
        problem = self._coupling.problem
        moves = problem.is_constrained(0) and self.reason is not Status.INFEASIBLE
        left = np.zeros(self.shape[0]) if moves else problem.left(self._coupling.sent())
        return self._shaped(0, left)

    def _shaped(self, axis: int, values: Array) -> Array:
        return self._coupling.problem.shaped(axis, values)

    @cached_property
    def marginal_error(self) -> float:
        """(‖P1 - a‖₁ + ‖Pᵀ1 - b‖₁) over the mass to move. Of limits, only a breach counts."""
        problem = self._coupling.problem
        missed = sum(problem.missed(axis, self._coupling.marginal(axis)) for axis in (0, 1))
        return (missed + 2 * self._report.skipped) / problem.mass

    def push(self, x: Values, normalize: bool = False, *, progress: bool | None = None) -> Carried:
        """Pᵀx for a vector or a matrix with a row for each source, in one pass at most.

        `normalize` divides by Pᵀ1, which for one-hot labels gives each target's share of each
        class. A target with no mass gets zeros. Labelled rows are matched to the sources by
        label, and give a result of the same type with the targets' labels. A Dask array gives a
        lazy Dask array. On a `Grid`, an image gives an image, with any channels last.
        """
        return self._carry_any(x, 1, normalize, progress)

    def pull(self, y: Values, normalize: bool = False, *, progress: bool | None = None) -> Carried:
        """P y for a vector or a matrix with a row for each target, in one pass at most.

        `normalize` divides by P1, which for the targets' coordinates gives the barycentric map.
        Under haversine the targets' own places are averaged on the sphere. A source with no mass
        gets zeros. Labels, Dask arrays and images are treated as by `push`.
        """
        return self._carry_any(y, 0, normalize, progress)

    def _carry_any(self, values: Values, axis: int, normalize: bool, progress: bool | None) -> Any:
        problem = self._coupling.problem
        carry = partial(self._carry, axis=axis, normalize=normalize, progress=progress)
        if normalize:
            carry = partial(averaged, carry, axis=axis, recipe=self._coupling.recipe)
        return carry_shaped(carry, values, (problem, problem), axis)

    def transitions(
        self,
        source_labels: "ArrayLike",
        target_labels: "ArrayLike",
        normalize: str | None = "source",
        *,
        progress: bool | None = None,
    ) -> "pd.DataFrame":
        """A DataFrame of the mass from each group of sources to each group of targets.

        Each argument names a group for every point, and a Series is matched by its index. With
        `normalize="source"` rows sum to 1, with "target" columns do, and None leaves the masses.
        """
        problem = self._coupling.problem
        rows, cols = Groups.of(source_labels, problem, 0), Groups.of(target_labels, problem, 1)
        between = partial(self._between, (rows.codes, cols.codes), progress)
        return as_table(between, rows, cols, normalize)

    def sample(
        self,
        k: int,
        seed: "int | np.random.SeedSequence | np.random.Generator | None" = None,
        *,
        progress: bool | None = None,
    ) -> tuple[Array, Array]:
        """(rows, cols) of k independent draws from the plan, in one pass at most.

        `seed` is as for `numpy.random.default_rng`. The tiles and the workers do not affect them.
        """
        check_memory(DRAW_BYTES * (k := count(k, "k")), f"a sample of {k:,} pairs")
        self._need_mass("to draw from")
        return self._draw(k, np.random.default_rng(seed), progress)

    def to_sparse(
        self,
        mass: float | None = None,
        max_bytes: int | str | None = None,
        *,
        k: int | None = None,
        normalize: bool = False,
        progress: bool | None = None,
    ) -> "csr_array":
        """The plan's largest entries, in at most two passes.

        It keeps the fewest entries that hold the share `mass` of each row, by default 0.99. With
        `k` it instead keeps each row's k largest, and the largest of any column that would be left
        empty. `normalize` makes each row sum to 1, even one whose mass is too small for float64.

        A result that could exceed `max_bytes`, by default an eighth of the driver's memory, is
        refused with the size that would fit. For `mass`, a sample of rows shows that beforehand,
        or else the first pass does.
        """
        shares = self._shares(Size.of(mass, k, max_bytes), progress)
        return scaled_rows(shares, None if normalize else self._coupling.marginal(0))

    def rigid_motion(
        self, X: Values, Y: Values, *, reflect: bool = False, progress: bool | None = None
    ) -> rigid.RigidMotion:
        """The rotation and shift that bring the sources closest to their targets, in one pass.

        X and Y are the coordinates of the sources and the targets, which need not be those that
        the cost was made from. On a `Grid` they may be images. Each pair counts by its mass, so
        what a partial or an unbalanced plan leaves behind has no say. With `reflect` the motion may
        be a mirror image.
        """
        self._need_mass("to fit a motion to")
        mean = partial(self._carry, axis=0, normalize=True, progress=progress)
        return rigid.fit(self._coupling.problem, self._coupling.marginal(0), mean, X, Y, reflect)

    def interpolate(self, t: "ArrayLike", *, progress: bool | None = None) -> Array | Interpolant:
        """Where the mass is when it has gone a share t of the way. A list of times adds an axis.

        On a `Grid` it is an image, which is `marginal_a` at 0 and `marginal_b` at 1. An entropic
        plan's mass strays from its straight paths by up to √(reg/8), which blurs the image.

        For a `PointCloud` it is `(points, weights)`. An exact plan has a point for each row of
        `pairs()`. An entropic plan has one for each source, on its way to the mean of its targets.
        Under haversine they follow great circles.
        """
        self._need_own_cost("interpolate")
        self._need_mass("to move")
        return interpolate(self._coupling, t, progress)

    def _need_own_cost(self, method: str) -> None:
        if self._report.linearised:
            raise ValueError(
                f"{method} needs a fixed cost, and that of {self.solver} depends on the plan"
            )

    def _need_mass(self, purpose: str) -> None:
        if not 0 < self._coupling.marginal(0).sum() < np.inf:
            raise ValueError(f"this plan has no mass {purpose}; its status is {self.status}")

    def save(
        self, path: PathLike, *, overwrite: bool = False, storage_options: Options = None
    ) -> None:
        """Write this result, which takes O(n + m) space, as a zarr group that `load` reads."""
        location = Location.of(path, storage_options)
        write_result(location, self._coupling, self._report, self.screening, overwrite)

    def summary(self) -> dict[str, Any]:
        """The scalars, under their attribute names."""
        names = "solver shape reg converged status n_iter passes marginal_error"
        out = {name: getattr(self, name) for name in f"{names} value_linear value entropy".split()}
        partial = self._coupling.problem.partial or self.solver == "assign"
        return out | ({"unmatched": float(self.unmatched.sum())} if partial else {})

    @abstractmethod
    def _carry(self, values: Any, axis: int, normalize: bool, progress: bool | None) -> Array:
        """P y for axis 0 and Pᵀx for axis 1, by position."""

    def _times(self, matrix: Array, axis: int) -> Array:
        return self._carry(matrix, axis, False, None)

    @abstractmethod
    def _shares(self, size: Size, progress: bool | None) -> "csr_array":
        """The entries that `to_sparse` keeps, each over the whole mass of its row."""

    @abstractmethod
    def _between(self, groups: tuple[Array, Array], progress: bool | None) -> Array:
        """The mass between groups of points, given each point's group as a number from 0."""

    @abstractmethod
    def _draw(self, k: int, rng: np.random.Generator, progress: bool | None) -> tuple[Array, Array]:
        """The rows and columns of k draws."""

    def __repr__(self) -> str:
        return printing.as_text(self)

    def _repr_html_(self) -> str:
        return printing.as_html(self)
