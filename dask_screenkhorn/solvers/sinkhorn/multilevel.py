"""A multilevel preconditioner for the Laplacian of a sparse plan.

Points that trade mostly with each other are joined in aggregates, and those again, until few are
left. Each level moves its aggregates as wholes, which conjugate gradients alone find slowly.
"""

import numpy as np

from ...arrays import Array
from ...kernels.graphs import aggregate, contract
from ...kernels.sparse import Sparse

# A level with no more nodes than this is solved by Cholesky's method, which is then quick.
DIRECT = 400


class Multilevel:
    """An aggregation preconditioner for the Laplacian of diag(u) S diag(v) plus a diagonal."""

    def __init__(self, S: Sparse, u: Array, v: Array) -> None:
        self._rows = offset = len(u)
        self._labels: list[Array] = []
        self._cuts: list[Array] = []
        size = offset + S.width
        while not self._labels or size > DIRECT:
            labels, size = aggregate(S, u, v, offset) if size > DIRECT else (np.arange(size), size)
            S = contract(S, u, v, offset, labels, size)
            u, v, offset = np.ones(size), np.ones(size), 0
            ends = np.repeat(np.arange(size), np.diff(S.starts).astype(np.int64)), S.cols
            self._labels.append(labels)
            self._cuts.append(np.add(*(np.bincount(end, S.values, size) for end in ends)))
        self._edges = np.zeros((size, size))
        self._edges[ends] = S.values

    def ground(self, rows: Array, cols: Array) -> None:
        """Set that diagonal and factor the coarsest level. The columns' part must be above 0."""
        from scipy.linalg import cho_factor

        leaks, self._degrees = np.concatenate([rows, cols]), []
        for labels, cuts in zip(self._labels, self._cuts, strict=True):
            leaks = np.bincount(labels, leaks, len(cuts))
            self._degrees.append(cuts + leaks + 1e-250)
        self._scale = self._degrees[-1] ** -0.5
        matrix = -(self._edges + self._edges.T) * self._scale * self._scale[:, None]
        np.fill_diagonal(matrix, 1 + 1e-13)
        self._factor = cho_factor(matrix, check_finite=False)

    def correction(self, residual: Array) -> Array:
        """Return the coarse levels' correction to a step for the columns."""
        from scipy.linalg import cho_solve

        maps, residuals = [self._labels[0][self._rows :], *self._labels[1:]], [residual]
        for labels, degrees in zip(maps, self._degrees, strict=True):
            residuals.append(np.bincount(labels, residuals[-1], len(degrees)))
        step = self._scale * cho_solve(
            self._factor, self._scale * residuals[-1], check_finite=False
        )
        for level in range(len(maps) - 1, 0, -1):
            step = step[maps[level]] + residuals[level] / self._degrees[level - 1]
        return np.asarray(step[maps[0]])
