"""Skipping cells of a wide cloud that changes a little from one solve to the next.

Boxes bound nothing in many dimensions. But a Gromov-Wasserstein plan is local in its clouds' own
space, whatever else its cost holds. With the points sorted there, the largest entry that a pass has
seen in each cell tells which to skip, and it still does after a small change of the cost.
"""

import math
import operator
from typing import Any

import numpy as np
from dask.task_spec import Task

from ..arrays import Array, Pick
from ..kernels.masks import TileMask
from ..runtime.memory import Needs
from ..runtime.passes import WHOLE, Field, Pass, Results, Side
from ..runtime.source import Hold, Matrix, Source, content_hash
from .cost import Offsets
from .linearised import Linear
from .passes.bounds import Peaks
from .points.clouds import Cloud
from .tiled import TiledCost

LEAST_CELL, CELLS = 64, 2**10  # points in a cell; and about the most cells on a side
FAR, BOXED = 60.0, 8  # nats below a mean entry, and the columns of u and v that may prove it
SINGLE = 1e7  # nats: float32 rounds a survey's sums by about one nat if their terms add up to this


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

    def survey(self, f: Array, g: Array, reg: float, log_mass: float) -> None:
        """Find each cell's largest entry of a plan, unless bounds have been carried over.

        That takes only a matrix product, which is a third of the work of summing the plan. Cells
        whose vectors u and v alone put them far apart need not even that.
        """
        peaks, cloud = self.bounds, self._sorted
        if not (self._runner and isinstance(peaks, _Peaks)) or peaks.are_known:
            return
        x, y = ((own - cloud.centre) * np.sqrt(2 / reg) for own in (cloud.x, cloud.y))
        squares = [np.einsum("ij,ij->i", own, own) / 2 for own in (x, y)]
        terms = f - squares[0], g - squares[1]
        # No partial sum of a product is larger than the sizes of its row and column together.
        down, across = (
            np.maximum.reduceat(np.abs(own) + square, edges[:-1]) * (x.shape[1] + 4)
            for own, square, edges in zip(terms, squares, peaks.edges, strict=True)
        )
        rounding = down[:, None] + across
        dtype = np.dtype(np.float32 if rounding.max() < SINGLE else np.float64)
        logs = _Factored(
            np.column_stack([x, terms[0], np.ones(len(x))]).astype(dtype),
            np.column_stack([y, np.ones(len(y)), terms[1]]).astype(dtype),
        )
        whole = TiledCost(Matrix(logs)).subset(*map(np.arange, self.shape))
        rows, cols = ({"cell": own} for own in peaks.cell_of)
        rough, table = self._by_boxes(f, g, reg, peaks.edges), np.full(rounding.shape, -np.inf)
        near = rough > min(log_mass - np.log(math.prod(self.shape)), rough.max()) - FAR
        work = Pass(
            "survey", _cell_maxima, {"peaks": Field(WHOLE, operator.add)}, rows, cols,
            tile_mask=None if near.all() else TileMask.full(*peaks.edges).picked(near.ravel()),
        )  # fmt: skip
        for cells, values in whole.on(self._runner, Needs()).run(work).get("peaks", ()):
            table[cells] = np.maximum(table[cells], values)
        table += float(np.finfo(dtype.name).eps) * rounding
        peaks.record(f, g, reg, np.where(near, np.minimum(table, rough), rough), None)

    def _by_boxes(self, f: Array, g: Array, reg: float, edges: tuple[Array, Array]) -> Array:
        """Bound the log of the plan in each cell, as if M were 0."""
        u, v = (own.astype(np.float64) for own in self._vectors)
        shared = np.flatnonzero(u.any(axis=0) & v.any(axis=0))
        down, across = (
            np.maximum.reduceat(own - np.square(np.delete(p, shared, 1)).sum(1) / reg, cuts[:-1])
            for own, p, cuts in zip((f, g), (u, v), edges, strict=True)
        )
        table = down[:, None] + across
        for k in shared[:BOXED]:
            (x, dx), (y, dy) = map(_boxes, (u[:, k], v[:, k]), edges)
            table -= np.maximum(np.abs(x[:, None] - y) - dx[:, None] - dy, 0) ** 2 / reg
        return np.asarray(table + 1e-6 * (np.abs(down)[:, None] + np.abs(across)))

    def _new_bounds(self) -> Peaks:
        rows, cols = (np.append(np.arange(0, n, cell_size(n)), n) for n in self.shape)
        return _Peaks((rows, cols))

    def _tiles(self) -> tuple[Matrix, tuple[Array, Array]]:
        return Matrix(self._sorted), (np.arange(self.shape[0]), np.arange(self.shape[1]))


class _Factored(Source):
    """The matrix x yᵀ."""

    def __init__(self, x: Array, y: Array) -> None:
        self._x, self._y, self.shape, self.dtype = x, y, (len(x), len(y)), x.dtype
        self.identity, self.bytes_per_point = content_hash(x, y), x[0].nbytes

    def reader(self, rows: slice, cols: slice, hold: Hold) -> Any:
        x = hold(("x", rows.start, rows.stop), self._x[rows])
        return Task(None, _Multiplier, x, hold(("y", cols.start, cols.stop), self._y[cols]))


class _Multiplier:
    """Reads tiles of x yᵀ. Each overwrites the last, since new memory is slow to touch."""

    def __init__(self, x: Array, y: Array) -> None:
        self._x, self._y, self._room = x, y, np.empty(0, x.dtype)

    def __call__(self, rows: Pick, cols: Pick) -> Array:
        x, y = self._x[rows], self._y[cols]
        if len(self._room) < (size := len(x) * len(y)):
            self._room = np.empty(size, x.dtype)
        return np.asarray(np.matmul(x, y.T, out=self._room[:size].reshape(len(x), len(y))))


def _cell_maxima(tile: Array, rows: Side, cols: Side) -> Results:
    down, across = (np.flatnonzero(np.diff(own["cell"], prepend=-1)) for own in (rows, cols))
    tops = np.stack([band.max(axis=0) for band in np.split(tile, down[1:])])
    cells = np.ix_(rows["cell"][down], cols["cell"][across])
    return {"peaks": [(cells, np.maximum.reduceat(tops, across, axis=1))]}


class _Peaks(Peaks):
    @property
    def are_known(self) -> bool:
        return self._known is not None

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
