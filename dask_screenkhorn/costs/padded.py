"""A cost with dummy points after its own, which only a few listed pairs reach."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array, csr_array

from ..arrays import Array
from ..kernels.sparse import Sparse
from ..logs import capped_exp, log_sum
from .cost import Cost, Room
from .passes.marginals import Marginals, Request
from .passes.pricing import Arcs, Search
from .passes.products import Conditional, Product
from .passes.sketches import Sketch


class Padded(Cost):
    """`inner`, which is bound to a scheduler, with more rows and columns. `arcs` are their pairs.

    `positions` are those of `inner`, and then the dummies', which lie beyond the user's cost.
    """

    def __init__(self, inner: Cost, arcs: Arcs, positions: tuple[Array, Array]) -> None:
        self._inner, self._arcs, self.positions = inner, arcs, positions
        self.shape, self.dtype = (len(positions[0]), len(positions[1])), inner.dtype

    def marginals(self, request: Request) -> Marginals:
        sketch, negligible = request.sketch, request.negligible
        found = self._inner.marginals(
            Request(
                *self._own((request.f, request.g)), request.reg, request.name,
                exact=request.exact and self._own(request.exact),
                sketch=sketch and sketch._replace(
                    rates=self._own(sketch.rates), quotas=self._own(sketch.quotas)
                ),
                negligible=negligible and type(negligible)(
                    *self._own(negligible[:2]), negligible.share
                ),
            )
        )  # fmt: skip
        rows, cols, costs = self._arcs
        logs = request.f[rows] + request.g[cols] - costs / request.reg
        sums = [np.full(size, -np.inf) for size in self.shape]
        for out, own, ends in zip(
            sums, (found.log_rows, found.log_cols), (rows, cols), strict=True
        ):
            out[: len(own)] = own
            np.logaddexp.at(out, ends, logs)
        # The inner plan counts as one more entry, with its own means.
        parts = np.append(logs, np.logaddexp.reduce(found.log_rows)) - log_sum(sums[0])
        shares, parts = np.exp(parts), np.maximum(parts, -1e3)
        inner_cost, inner_log = np.nan_to_num([found.mean_cost, found.mean_log])
        if sketch and found.sketch:
            values = np.minimum(capped_exp(logs - sketch.log_unit), 1e30)
            found = replace(found, sketch=self._extended(found.sketch, values))
        return replace(
            found, f=request.f, g=request.g, log_rows=sums[0], log_cols=sums[1],
            mean_cost=float(shares @ np.append(costs, inner_cost)),
            mean_log=float(shares @ parts + shares[-1] * inner_log), forbids=True,
        )  # fmt: skip

    def apply(self, plan: Conditional, values: Array, axis: int) -> Product:
        raise NotImplementedError("a result is on the inner cost, without the dummies")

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
        block, (down, across) = np.full((rows.sum(), cols.sum()), np.inf), self._own((rows, cols))
        if down.any() and across.any():
            block[: down.sum(), : across.sum()] = self._inner.entries(down, across)
        arcs = self._arcs.pick(rows[self._arcs.rows] & cols[self._arcs.cols])
        block[np.cumsum(rows)[arcs.rows] - 1, np.cumsum(cols)[arcs.cols] - 1] = arcs.costs
        return block

    def fingerprint(self) -> str:
        return self._inner.fingerprint()

    @property
    def room(self) -> Room:
        return self._inner.room

    def _own(self, sides: tuple[Array, ...]) -> tuple[Array, Array]:
        """A vector for each side, without the dummies' values."""
        return sides[0][: self._inner.shape[0]], sides[1][: self._inner.shape[1]]

    def _extended(self, sketch: Sketch, values: Array) -> Sketch:
        """A sketch of the inner plan, with these values on the dummies' pairs."""
        S = sketch.matrix
        inner = csr_array((S.values, S.cols, S.starts.astype(np.int64)), sketch.shape)
        inner.resize(self.shape)
        both = inner + coo_array((values.astype(np.float32), self._arcs[:2]), self.shape).tocsr()
        starts, cols = both.indptr.astype(np.uint64), both.indices.astype(np.uint32)
        return Sketch(Sparse(starts, cols, both.data, self.shape[1]))
