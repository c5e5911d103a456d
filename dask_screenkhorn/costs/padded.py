"""A cost with dummy points after its own, which only a few listed pairs reach."""

import numpy as np

from ..arrays import Array
from .cost import Cost, Room
from .passes.marginals import Marginals, Request
from .passes.pricing import Arcs, Search
from .passes.products import Conditional, Product


class Padded(Cost):
    """`inner`, which is bound to a scheduler, with more rows and columns. `arcs` are their pairs.

    `positions` are those of `inner`, and then the dummies', which lie beyond the user's cost. Only
    the exact solver sees this cost: the entropic one has bounds on its potentials instead.
    """

    def __init__(self, inner: Cost, arcs: Arcs, positions: tuple[Array, Array]) -> None:
        self._inner, self._arcs, self.positions = inner, arcs, positions
        self.shape, self.dtype = (len(positions[0]), len(positions[1])), inner.dtype

    def marginals(self, request: Request) -> Marginals:
        raise NotImplementedError("no entropic plan has dummies")

    def apply(self, plan: Conditional, values: Array, axis: int) -> Product:
        raise NotImplementedError("no entropic plan has dummies")

    def c_transform(self, search: Search) -> tuple[Array, Arcs]:
        n, m = self._inner.shape[:: -1 if search.axis else 1]
        logs = search.log_weights[0][:n], search.log_weights[1][:m]
        own, found = self._inner.c_transform(
            search._replace(alpha=search.alpha[:n], beta=search.beta[:m], log_weights=logs)
        )
        arcs = self._arcs.transposed() if search.axis else self._arcs
        arcs = arcs.pick((search.alpha[arcs.rows] > -np.inf) & (search.beta[arcs.cols] > -np.inf))
        shifted = search.shifts.subtracted_from(arcs.costs, arcs.rows, arcs.cols)
        least = arcs._replace(costs=shifted).least(search.beta, len(search.alpha))
        least[:n] = np.minimum(least[:n], own)
        return least, Arcs.joined(found, arcs)

    def entries(self, rows: Array, cols: Array) -> Array:
        down, across = rows[: self._inner.shape[0]], cols[: self._inner.shape[1]]
        block = np.full((rows.sum(), cols.sum()), np.inf)
        if down.any() and across.any():
            block[: down.sum(), : across.sum()] = self._inner.entries(down, across)
        arcs = self._arcs.pick(rows[self._arcs.rows] & cols[self._arcs.cols])
        block[np.cumsum(rows)[arcs.rows] - 1, np.cumsum(cols)[arcs.cols] - 1] = arcs.costs
        return block

    def fingerprint(self) -> str:
        return self._inner.fingerprint()

    @property
    def size(self) -> int:
        return self._inner.size + len(self._arcs.rows)

    @property
    def room(self) -> Room:
        return self._inner.room

    def arcs(self) -> Arcs:
        return Arcs.joined(self._inner.arcs(), self._arcs)
