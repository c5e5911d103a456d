"""A tile that is a list of pairs, and the sums and maxima along its lines."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..arrays import Array, Pick
from .deep import PRIORITY, replace_least
from .jit import compiled

if TYPE_CHECKING:
    from scipy.sparse import coo_matrix


class PairTile(NamedTuple):
    """A tile whose entry (rows[k], cols[k]) is costs[k], and whose other entries are all inf.

    The methods take `values` with one number for each pair. Axis 0 gives a result for each row.
    """

    rows: Array
    cols: Array
    costs: Array
    shape: tuple[int, int]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.costs.dtype

    def dense(self) -> Array:
        out = np.full(self.shape, np.inf, self.dtype)
        out[self.rows, self.cols] = self.costs
        return out

    def matrix(self, values: Array) -> "coo_matrix":
        """A `coo_array` of one row would give a scalar as its product with a vector."""
        from scipy.sparse import coo_matrix

        return coo_matrix((values, (self.rows, self.cols)), self.shape)

    def where(self, kept: Array) -> "PairTile":
        return PairTile(self.rows[kept], self.cols[kept], self.costs[kept], self.shape)

    def subtile(self, rows: Pick, cols: Pick) -> "PairTile":
        """The pairs among some rows and columns, which are given in rising order."""
        picks = [np.arange(size)[pick] for size, pick in zip(self.shape, (rows, cols), strict=True)]
        if (shape := (len(picks[0]), len(picks[1]))) == self.shape:
            return self
        down, across = (np.full(size, -1) for size in self.shape)
        down[picks[0]], across[picks[1]] = map(np.arange, shape)
        moved = PairTile(down[self.rows], across[self.cols], self.costs, shape)
        return moved.where((moved.rows >= 0) & (moved.cols >= 0))

    def sums(self, axis: int, values: Array) -> Array:
        lines = (self.rows, self.cols)[axis]
        return np.bincount(lines, values, self.shape[axis]).astype(np.float64, copy=False)

    def maxima(self, axis: int, values: Array) -> Array:
        out = np.full(self.shape[axis], -np.inf)
        np.maximum.at(out, (self.rows, self.cols)[axis], values)
        return out

    def log_sums(self, axis: int, logs: Array) -> Array:
        tops = self.maxima(axis, logs)
        tops[tops == -np.inf] = 0
        shifted = logs - tops[(self.rows, self.cols)[axis]]
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.sums(axis, np.exp(shifted, out=shifted))) + tops)

    def ranks(self, *keys: Array) -> Array:
        """Each pair's place in its row, from 0, when those are sorted by the keys in turn."""
        order, counts = np.lexsort((*keys[::-1], self.rows)), np.bincount(self.rows)
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
        return ranks

    def best(self, axis: int, priorities: Array, names: Array, k: int) -> Array:
        """Each line's k pairs of the highest priority, as the heaps of `kernels.deep`.

        `names` has the number by which a heap knows each point of the other side.
        """
        lines, others = (self.cols, self.rows) if axis else (self.rows, self.cols)
        heaps = np.full((self.shape[axis], 3, k), -np.inf)
        _offer(lines, priorities, names[others].astype(np.int64), self.costs.astype(float), heaps)
        return heaps


@compiled
def _offer(lines: Array, priorities: Array, others: Array, costs: Array, heaps: Array) -> None:
    for k in range(lines.size):
        if priorities[k] > heaps[lines[k], PRIORITY, 0]:
            replace_least(heaps[lines[k]], priorities[k], others[k], costs[k])
