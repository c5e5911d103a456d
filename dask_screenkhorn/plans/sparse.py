"""`SparseSolution`: what `emd` and `assign` return."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Array
from ..io.labels import SIDES
from .coupling import SparseCoupling
from .mapping import carry_lazily, features, is_lazy
from .matches import ENTRY_BYTES, Size, checked_k, scaled_rows, trimmed
from .report import Report
from .result import Result

if TYPE_CHECKING:
    import pandas as pd


class SparseSolution(Result[SparseCoupling]):
    """An unregularised plan, and its certificate. None of its methods reads the cost.

    Attributes
    ----------
    value_linear, value
        ⟨P, M⟩, and that plus the finite prices of the mass that is `unmatched`.
    duals
        (α, β) in the cost's units, with α_i + β_j ≤ M_ij on every pair. On a side of capacities
        they are at most 0, and tell what one more unit of capacity would save.
    gap
        The distance between the `cost_bounds`, over Σ P |M|. If no plan exists, it is inf, as
        is `value`, and `plan` is empty.

    The others are as for `Solution`, with a `reg` of 0. `plan`, `duals` and `assignment` give a new
    copy each time, which the caller may change.
    """

    def __init__(self, coupling: SparseCoupling, report: Report) -> None:
        super().__init__(coupling, report)
        self.value = self.value_linear + coupling.problem.paid(coupling.marginal(0))
        self.gap = coupling.gap

    @property
    def duals(self) -> tuple[Array, Array]:
        alpha, beta = self._coupling.duals
        return alpha.copy(), beta.copy()

    @property
    def plan(self) -> csr_array:
        """P, with fewer than n + m entries."""
        return csr_array((self._coupling.masses, self._coupling.arcs[:2]), self.shape, copy=True)

    @property
    def assignment(self) -> Array | None:
        """From `assign`, each source's target, or -1 where it has none. From `emd`, None."""
        if self.solver != "assign":
            return None
        targets, arcs = np.full(self.shape[0], -1), self._coupling.arcs
        targets[arcs.rows] = arcs.cols
        return targets

    def cost_bounds(self) -> tuple[float, float]:
        """The duals' objective and `value`, between which the optimum lies."""
        return min(self._coupling.lower, self.value), self.value

    def pairs(self) -> "pd.DataFrame":
        """A DataFrame of the pairs that carry mass: source, target, weight and cost.

        Points are given by their labels if they have any, and by their positions if not.
        """
        import pandas as pd

        arcs = self._coupling.arcs
        ends = {
            side: index if own is None else own.to_flat_index()[index]
            for side, own, index in zip(SIDES, self.labels, arcs, strict=False)
        }
        return pd.DataFrame(ends | {"weight": self._coupling.masses, "cost": arcs.costs})

    def top_k(self, k: int, axis: int = 1, *, progress: bool | None = None) -> tuple[Array, Array]:
        """As `Solution.top_k`."""
        (k, axis), masses = checked_k(k, axis, self.shape), self._coupling.masses
        own, others = self._coupling.arcs[1 - axis], self._coupling.arcs[axis]
        ranks, shape = self._ranks(axis), (self.shape[1 - axis], k)
        indices, weights, kept = np.full(shape, -1), np.zeros(shape), ranks < k
        at = own[kept], ranks[kept]
        indices[at], weights[at] = others[kept], masses[kept]
        return indices, weights

    def summary(self) -> dict[str, Any]:
        """The scalars, under their attribute names."""
        return super().summary() | {"gap": self.gap, "cost_bounds": self.cost_bounds()}

    def _carry(self, values: Any, axis: int, normalize: bool, progress: bool | None) -> Array:
        if is_lazy(values):
            return carry_lazily(self._coupling, values, axis, normalize)
        problem = self._coupling.problem
        matrix, shape = features(problem, values, axis)
        out = (self.plan.T if axis else self.plan) @ problem.spread(1 - axis, matrix, 0)
        if normalize:
            marginal = self._coupling.marginal(axis)
            out /= np.where(marginal > 0, marginal, 1)[:, None]
        return np.asarray(out.reshape(len(out), *shape))

    def _shares(self, size: Size, progress: bool | None) -> csr_array:
        shares = self.plan
        if size.k:
            rows, cols, _ = self._coupling.arcs
            kept = self._ranks(1) < size.k
            kept |= (self._ranks(0) == 0) & (np.bincount(cols, kept, self.shape[1]) == 0)[cols]
            shares = csr_array((self._coupling.masses * kept, (rows, cols)), self.shape)
        sums = self._coupling.marginal(0)
        scaled_rows(shares, 1 / np.where(sums > 0, sums, 1))
        shares = shares if size.k else trimmed(shares, size.mass)
        if ENTRY_BYTES * shares.nnz > size.limit:
            raise size.refusal(shares.nnz, self.shape)
        return shares

    def _ranks(self, axis: int) -> Array:
        """Each pair's place among those of its row (axis 1) or column (axis 0), largest first."""
        own, others = self._coupling.arcs[1 - axis], self._coupling.arcs[axis]
        order, ranks = np.lexsort((others, -self._coupling.masses, own)), np.empty(len(own), int)
        ranks[order] = np.arange(len(order)) - np.searchsorted(own[order], own[order])
        return ranks

    def _between(self, groups: tuple[Array, Array], progress: bool | None) -> Array:
        out, arcs = np.zeros([own.max() + 1 for own in groups]), self._coupling.arcs
        np.add.at(out, (groups[0][arcs.rows], groups[1][arcs.cols]), self._coupling.masses)
        return out

    def _draw(self, k: int, rng: np.random.Generator, progress: bool | None) -> tuple[Array, Array]:
        masses = self._coupling.masses
        rows, cols, _ = self._coupling.arcs.pick(
            rng.choice(len(masses), k, p=masses / masses.sum())
        )
        return rows, cols
