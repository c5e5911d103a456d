"""The two sets of points that a divergence compares, with a cost between any two of them."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import issparse

from ..arrays import Array
from ..runtime.runner import Runner
from .cost import Cost
from .grid.grid import Grid
from .points.metrics import POOLED, Metric, embed
from .points.pointcloud import PointCloud
from .points.reading import PointsLike
from .points.sparse import embed_sparse

#: A cost from X to Y that also tells the cost within X, and within Y.
Cross: TypeAlias = PointCloud | Grid

USAGE = "for two images, give the Grid as both X and Y, and the images as a and b"


def between(
    X: PointsLike | Grid, Y: PointsLike | Grid | None, metric: Metric | None = None,
    scale: float | str | None = None,
) -> Cross:  # fmt: skip
    """The cost from X to Y, which are two sets of points or one `Grid`. Y may then be None."""
    if not any(isinstance(own, Grid) for own in (X, Y, metric)):
        return PointCloud(X, Y, metric, scale=scale)  # type: ignore[arg-type]
    if not isinstance(X, Grid) or not (Y is None or isinstance(Y, Grid)):
        raise ValueError(f"a Grid cannot be compared with points; {USAGE}")
    if Y is not None and X.recipe != Y.recipe:
        raise ValueError(f"both images must be on one grid, but X is {X} and Y is {Y}")
    if scale is not None or not (metric is None or metric == "sqeuclidean"):
        raise ValueError(
            "a Grid's cost is the squared distance, so it takes no metric and no scale. Its "
            "spacing sets the unit"
        )
    return X


class Spaces(ABC):
    """The sides are called "x" and "y"."""

    largest_cost: float  # in magnitude, between points with weight

    @staticmethod
    def of(cross: Cross, support: tuple[Array, Array], reg: float, runner: Runner) -> "Spaces":
        return _Cells(cross) if isinstance(cross, Grid) else _Clouds(cross, support, reg, runner)

    @abstractmethod
    def cost(self, pair: str) -> Cost:
        """The cost from one side to another, such as "xy" or "yy"."""

    @abstractmethod
    def are_one_measure(self, a: Array, b: Array) -> bool:
        """Whether both sides have the same points with the same weights, in whatever order."""

    @property
    def in_float32(self) -> bool:
        return False

    def use_float64(self) -> None:  # noqa: B027
        """Compute the costs in float64 from now on."""


class _Cells(Spaces):
    def __init__(self, grid: Grid) -> None:
        self._grid, self.largest_cost = grid, grid.largest_cost

    def cost(self, pair: str) -> Cost:
        return self._grid

    def are_one_measure(self, a: Array, b: Array) -> bool:
        return np.array_equal(a, b)


class _Clouds(Spaces):
    def __init__(
        self, cross: PointCloud, support: tuple[Array, Array], reg: float, runner: Runner
    ) -> None:
        x, y, metric = cross.X, cross.Y, cross.metric
        if metric in POOLED:  # all three terms must measure with the same variances
            whiten = embed_sparse if issparse(x) or issparse(y) else embed
            (x, y), metric = whiten(x, y, str(metric)), "euclidean"
        rows, cols = support
        padded = (len(rows), len(cols)) != cross.shape
        magnitudes, size = cross, partial(_absolute, metric) if callable(metric) else metric
        if cross.scale != "max" or padded or callable(metric):
            magnitudes = PointCloud(x[rows], y[cols], size, scale="max")
        for cloud in (cross, magnitudes):
            cloud.prepared(reg, runner)
        self._points: dict[str, Any] = {"x": x, "y": y}
        self._metric, self._divisor = metric, cross.divisor
        self.largest_cost = magnitudes.divisor / cross.divisor

    def cost(self, pair: str) -> Cost:
        left, right = (self._points[side] for side in pair)
        return PointCloud(left, right, self._metric, scale=self._divisor)

    def are_one_measure(self, a: Array, b: Array) -> bool:
        if len(a) != len(b):
            return False
        first, second = (
            sorted(zip(map(bytes, _rows(points)), weights, strict=True))
            for points, weights in zip(self._points.values(), (a, b), strict=True)
        )
        return first == second

    @property
    def in_float32(self) -> bool:
        floats = any(points.dtype == np.float32 for points in self._points.values())
        return floats and self._metric != "haversine"

    def use_float64(self) -> None:
        self._points = {side: points.astype(np.float64) for side, points in self._points.items()}


def _absolute(metric: Any, x: Array, y: Array) -> Any:
    return np.abs(metric(x, y))


def _rows(points: Any) -> Any:
    """Each point as an array, which has the same bytes for equal points."""
    points = points.astype(np.float64) if points.dtype.kind == "f" else points
    if not issparse(points):
        return np.asarray(points)
    entries = np.column_stack([points.indices, points.data])
    return np.split(entries, points.indptr[1:-1])
