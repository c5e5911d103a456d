"""The source that computes distances between two sets of points, tile by tile."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from dask.task_spec import Task

from ...arrays import Array, Pick
from ...kernels.tiles import ABSOLUTE, ARC, ROOT, PointTile, finish_distances, subtile
from ...runtime.source import Hold, Source, content_hash, working_dtype
from .metrics import METRICS, Metric, embed

FUSED_DIMENSIONS = 12  # above this, a matrix product is faster than differences


class Cloud(Source):
    """Distances from the rows of X to the rows of Y."""

    narrows = True

    def __init__(self, X: Array, Y: Array, metric: Metric) -> None:
        self.shape, self.metric, self.factor = (len(X), len(Y)), metric, 1.0
        self.dtype = np.result_type(working_dtype(X.dtype, "X"), working_dtype(Y.dtype, "Y"))
        self.bytes_per_point = 3 * X.shape[1] * self.dtype.itemsize
        self.expensive = True
        if callable(metric):
            self.x, self.y = X.astype(self.dtype, copy=False), Y.astype(self.dtype, copy=False)
            # Not a digest of all its values, whose last bits may depend on the blocks' shapes.
            corner = _Called(self.x, self.y, metric, 1.0)(slice(0, 3), slice(-3, None))
            self.identity = content_hash(X, Y, [f"{value:.4e}" for value in corner.ravel()])
            return
        self.distance, self.factor = METRICS[metric]
        if metric == "haversine":
            self.dtype = np.dtype(np.float64)
        x, y = embed(X, Y, metric)
        # Embedded points stay in float64. Rounding them would lose the distances of close pairs.
        self.x, self.y = (np.ascontiguousarray(p, np.result_type(p, self.dtype)) for p in (x, y))
        self.weightless = self.distance == ABSOLUTE or x.shape[1] <= FUSED_DIMENSIONS
        self.expensive = x.shape[1] > FUSED_DIMENSIONS or self.distance == ARC
        self.identity = content_hash(metric, X, Y)
        self.centre = ((x.mean(0, np.float64) + y.mean(0, np.float64)) / 2).astype(self.dtype)

    @property
    def held_bytes(self) -> int:  # type: ignore[override]
        return self.x.nbytes + self.y.nbytes

    def divided(self, divisor: float) -> "Cloud":
        """Return the same distances divided by a positive number."""
        other = copy.copy(self)
        other.factor = self.factor / divisor
        other.identity = content_hash(self.identity, f"{divisor:.5e}")
        return other

    def reproducible(self) -> "Cloud":
        """Multiply in float64, since BLAS rounds a float32 product by the tile's shape."""
        if callable(self.metric) or self.weightless:
            return self
        other = copy.copy(self)
        other.centre = self.centre.astype(np.float64)
        return other

    def moved(self, x: Array, y: Array) -> "Cloud":
        """The same metric between other points, which are already embedded."""
        other = copy.copy(self)
        other.x, other.y = (np.ascontiguousarray(points, self.x.dtype) for points in (x, y))
        other.shape, other.expensive = (len(x), len(y)), False
        return other

    @property
    def compare(self) -> Any:
        if callable(self.metric):
            return partial(_Called, metric=self.metric, factor=self.factor)
        options: dict[str, Any] = {"factor": self.factor, "dtype": self.dtype}
        if self.weightless:
            return partial(_Fused, distance=self.distance, **options)
        return partial(_Products, centre=self.centre, root=self.distance == ROOT, **options)

    def reader(self, rows: slice, cols: slice, hold: Hold) -> Any:
        x = hold(("x", rows.start, rows.stop), self.x[rows])
        y = hold(("y", cols.start, cols.stop), self.y[cols])
        if callable(self.metric):
            return Task(None, _Called, x, y, self.metric, self.factor)
        if self.weightless:
            return Task(None, _Fused, x, y, self.distance, self.factor, self.dtype)
        root = self.distance == ROOT
        return Task(None, _Products, x, y, self.centre, root, self.factor, self.dtype)


class _SinglePoints(PointTile):
    """Points in float64 whose distances are rounded to float32."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)


@dataclass
class _Fused:
    """Reads tiles that stay as points, so that a kernel computes each distance as it goes."""

    x: Array
    y: Array
    distance: int
    factor: float
    dtype: np.dtype[Any]

    @cached_property
    def _points(self) -> PointTile:
        x, y = (np.zeros((-(-p.shape[1] // 3) * 3, len(p)), p.dtype) for p in (self.x, self.y))
        x[: self.x.shape[1]], y[: self.y.shape[1]] = self.x.T, self.y.T
        kind = PointTile if x.dtype == self.dtype else _SinglePoints
        return kind(x, y, self.distance, self.factor)

    def __call__(self, rows: Pick, cols: Pick) -> Any:
        return subtile(self._points, rows, cols)


class _Products:
    """Reads tiles of Euclidean distances, from a matrix product of centred points."""

    def __init__(
        self, x: Array, y: Array, centre: Array, root: bool, factor: float, dtype: np.dtype[Any]
    ) -> None:
        self.x, self.y, self.root, self.factor, self.dtype = x, y, root, factor, dtype
        self.u, self.v = ((p - centre).astype(centre.dtype, copy=False) for p in (x, y))
        self.u_norms, self.v_norms = (np.einsum("ij,ij->i", p, p) for p in (self.u, self.v))

    def __call__(self, rows: Pick, cols: Pick) -> Array:
        tile = self.u[rows] @ self.v[cols].T
        norms = self.u_norms[rows], self.v_norms[cols]
        finish_distances(tile, self.x[rows], self.y[cols], *norms, self.root, self.factor)
        return tile.astype(self.dtype, copy=False)


@dataclass
class _Called:
    """Tiles from the user's function, in blocks small enough for it to broadcast within."""

    x: Array
    y: Array
    metric: Callable[[Array, Array], Any]
    factor: float

    def __call__(self, rows: Pick, cols: Pick) -> Array:
        x, y = self.x[rows], self.y[cols]
        tile = np.empty((len(x), len(y)), x.dtype)
        side = max(16, int((2**21 / max(x.shape[1], 2)) ** 0.5))
        for i in range(0, len(x), side):
            for j in range(0, len(y), side):
                part = tile[i : i + side, j : j + side]
                values = np.asarray(self.metric(x[i : i + side], y[j : j + side]))
                if values.shape != part.shape:
                    raise ValueError(
                        f"metric returned shape {values.shape} for blocks of {part.shape[0]} and "
                        f"{part.shape[1]} points; it must return all their distances, as cdist does"
                    )
                np.multiply(values, self.factor, out=part)
        return tile
