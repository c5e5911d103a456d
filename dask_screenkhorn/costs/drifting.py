"""Skipping cells of a wide cloud that changes a little from one solve to the next.

Boxes bound nothing in many dimensions. But a Gromov-Wasserstein plan is local in its clouds' own
space, whatever else its cost holds. With the points sorted there, the largest entry that a pass has
seen in each cell tells which to skip, and it still does after a small change of the cost.
"""

import numpy as np

from ..arrays import Array
from ..runtime.source import Matrix
from .cost import Offsets
from .linearised import Linear
from .passes.bounds import Peaks
from .points.clouds import Cloud
from .tiled import TiledCost

LEAST_CELL, CELLS = 64, 2**9  # points in a cell; and about the most cells on a side


def cell_size(count: int) -> int:
    return max(LEAST_CELL, 1 << (count // CELLS).bit_length(), 1 << count.bit_length() // 2 - 1)


class DriftingCloud(TiledCost):
    """The points at `positions` of a linearised cost that is a cloud, in that order.

    `before` is the same subset of the last such cost, which had the same M.
    """

    def __init__(
        self,
        whole: TiledCost,
        linear: Linear,
        positions: tuple[Array, Array],
        before: "DriftingCloud | None",
    ) -> None:
        super().__init__(whole.matrix, whole.recipe, whole.labels)
        rows, cols = self.positions = positions
        self.points, self.shape, cloud = whole.points, (len(rows), len(cols)), whole.matrix.source
        assert isinstance(cloud, Cloud)
        self._sorted = cloud.moved(cloud.x[rows], cloud.y[cols])
        self._vectors = (
            self._sorted.x[:, : linear.u.shape[1]],
            self._sorted.y[:, : linear.v.shape[1]],
        )
        if before and isinstance(before.bounds, _Peaks):
            self._knowledge().bounds = before.bounds.drifted(before._vectors, self._vectors)

    def less(self, offsets: Offsets) -> None:
        """Decline the offsets, since the bounds are carried from one cloud to the next."""

    def _new_bounds(self) -> Peaks:
        rows, cols = (np.append(np.arange(0, n, cell_size(n)), n) for n in self.shape)
        return _Peaks((rows, cols))

    def _tiles(self) -> tuple[Matrix, tuple[Array, Array]]:
        return Matrix(self._sorted), (np.arange(self.shape[0]), np.arange(self.shape[1]))


class _Peaks(Peaks):
    def drifted(self, old: tuple[Array, Array], new: tuple[Array, Array]) -> "_Peaks":
        """Bounds for the cost in which |u_i - v_j|² has changed from the old vectors to the new.

        It falls by a term of the row, one of the column, and x_i · y_j, where x and y are short if
        the change is small. A box around each cell's x and y bounds that product.
        """
        other = _Peaks(self.edges)
        if self._known is None:
            return other
        f, g, reg, peaks = self._known
        (u, v), (new_u, new_v) = ((own.astype(np.float64) for own in pair) for pair in (old, new))
        x, of_x = np.linalg.qr(np.hstack([new_u, u]))
        y, of_y = np.linalg.qr(np.hstack([2 * new_v, -2 * v]))
        left, values, right = np.linalg.svd(of_x @ of_y.T, full_matrices=False)
        (x, dx), (y, dy) = map(_boxes, (x @ (left * values), y @ right.T), self.edges)
        norms = [np.einsum("ij,ij->i", own, own) for own in (u, new_u, v, new_v)]
        fall = x @ y.T + np.abs(x) @ dy.T + dx @ (np.abs(y) + dy).T
        fall += 1e-14 * sum(own.max() for own in norms)
        f, g = f - (norms[0] - norms[1]) / reg, g - (norms[2] - norms[3]) / reg
        other.record(f, g, reg, peaks + fall / reg, None)
        return other


def _boxes(points: Array, edges: Array) -> tuple[Array, Array]:
    """The centre of each cell's bounding box, and half its width."""
    low, high = np.minimum.reduceat(points, edges[:-1]), np.maximum.reduceat(points, edges[:-1])
    return (low + high) / 2, (high - low) / 2
