"""The source that computes distances between two sets of points, tile by tile."""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, TypeAlias

import numpy as np
from dask.task_spec import Task

from ...arrays import Array, Pick
from ...kernels.tiles import ABSOLUTE, ARC, ROOT, PointTile, finish_distances, subtile
from ...runtime.source import Hold, Reader, Source, content_hash, working_dtype
from .lazy import LazyPoints, as_dask_or_numpy, digest_of
from .metrics import METRICS, Embedding, Metric

FUSED_DIMENSIONS = 12  # above this, a matrix product is faster than differences
LAZY_COPIES = (
    5  # of a block of points that a task reads: stored, decoded, embedded, joined, centred
)

Points: TypeAlias = Array | LazyPoints


class Cloud(Source):
    """Distances from the rows of X to the rows of Y. `x` and `y` are those points, embedded."""

    narrows = True

    def __init__(self, X: Points, Y: Points, metric: Metric) -> None:
        self.shape, self.metric, self.factor = (len(X), len(Y)), metric, 1.0
        self.dtype = np.result_type(working_dtype(X.dtype, "X"), working_dtype(Y.dtype, "Y"))
        self.dtype = np.dtype(np.float64) if metric == "haversine" else self.dtype
        self.embedding = Embedding("euclidean") if callable(metric) else Embedding.of(X, Y, metric)
        self.x, self.y = self.embedded(X, "X"), self.embedded(Y, "Y")
        self._given, self._divisors, self._hashes = (X, Y), tuple[str, ...](), dict[bool, str]()
        self._lazy = [own for own in (X, Y) if isinstance(own, LazyPoints)]
        if self._lazy:
            self.bands = getattr(X, "edges", None), getattr(Y, "edges", None)
        copies = LAZY_COPIES * self.x.dtype.itemsize if self._lazy else 3 * self.dtype.itemsize
        self.bytes_per_point, self.expensive = copies * X.shape[1], True
        if not callable(metric):
            self.distance, self.factor = METRICS[metric]
            few = self.x.shape[1] <= FUSED_DIMENSIONS
            self.weightless = self.distance == ABSOLUTE or few
            self.expensive = not few or self.distance == ARC
            self.centre = ((_mean(self.x) + _mean(self.y)) / 2).astype(self.dtype)
        self.identity = self._hash(by_digests=bool(self._lazy))

    def embedded(self, points: Points, name: str) -> Any:
        """Points that the embedding moves stay in float64, or close pairs would be blurred."""
        embed, moves = partial(self.embedding, name), self.embedding.moves_points
        dtype = np.dtype(np.float64) if moves else self.dtype
        if not isinstance(points, LazyPoints):
            return np.ascontiguousarray(embed(points), dtype)
        return points.mapped(embed, dtype) if moves else replace(points, dtype=dtype)

    @property
    def held_bytes(self) -> int:  # type: ignore[override]
        return sum(own.nbytes for own in (self.x, self.y) if isinstance(own, np.ndarray))

    def alias(self) -> str:
        return self._hash(by_digests=not self._lazy)

    def _hash(self, by_digests: bool) -> str:
        """Copied points are known by a hash of their bytes, which workers could not share out."""
        if by_digests not in self._hashes:
            parts: list[Any] = [
                (own.shape, digest_of(own)) if by_digests
                else own.each_block() if isinstance(own, LazyPoints) else own
                for own in self._given
            ]  # fmt: skip
            if callable(self.metric):
                # Not a digest of all its values, whose last bits may depend on the blocks' shapes.
                corner = _Called(self.x[:3], self.y[-3:], self.metric, 1.0)(
                    slice(None), slice(None)
                )
                parts.append([f"{value:.4e}" for value in corner.ravel()])
            else:
                parts.insert(0, self.metric)
            self._hashes[by_digests] = content_hash(*parts)
        return reduce(content_hash, self._divisors, self._hashes[by_digests])

    def revision(self) -> Hashable:
        revisions = (self.identity, *(own.revision() for own in self._lazy))
        return revisions if all(revisions) else None

    def graph(self) -> Mapping[Any, Any]:
        return {key: task for own in self._lazy for key, task in own.graph.items()}

    def divided(self, divisor: float) -> "Cloud":
        """Return the same distances divided by a positive number."""
        other = copy.copy(self)
        other.factor, other._divisors = self.factor / divisor, (*self._divisors, f"{divisor:.5e}")
        other.identity = other._hash(by_digests=bool(self._lazy))
        return other

    def reproducible(self) -> "Cloud":
        """Multiply in float64, since BLAS rounds a float32 product by the tile's shape."""
        if callable(self.metric) or self.weightless:
            return self
        other = copy.copy(self)
        other.centre = self.centre.astype(np.float64)
        return other

    def in_float64(self) -> "Cloud":
        """The same metric in double precision, for comparing new points that have it."""
        other = copy.copy(self.reproducible())
        other.dtype = np.dtype(np.float64)
        other.x, other.y = (
            map(other.embedded, self._given, "XY")
            if self.dtype != other.dtype
            else (self.x, self.y)
        )
        return other

    def moved(self, x: Array, y: Array) -> "Cloud":
        """The same metric between other points, which are already embedded."""
        other = copy.copy(self)
        other.x, other.y = (np.ascontiguousarray(points, self.x.dtype) for points in (x, y))
        other.shape, other.expensive = (len(x), len(y)), False
        return other

    @property
    def compare(self) -> Callable[[Array, Array], Reader]:
        """The function from two blocks of embedded points to a `Reader` of their distances."""
        if callable(self.metric):
            return partial(_Called, metric=self.metric, factor=self.factor)
        options: dict[str, Any] = {"factor": self.factor, "dtype": self.dtype}
        if self.weightless:
            return partial(_Fused, distance=self.distance, **options)
        return partial(_Products, centre=self.centre, root=self.distance == ROOT, **options)

    def reader(self, rows: slice, cols: slice, hold: Hold) -> Any:
        x, y = (
            own.task(span, hold((name, "embed"), own.embed)) if isinstance(own, LazyPoints)
            else hold((name, span.start, span.stop), own[span])
            for name, own, span in (("x", self.x, rows), ("y", self.y, cols))
        )  # fmt: skip
        return Task(None, self.compare, x, y)


def _mean(points: Points) -> Array:
    if isinstance(points, LazyPoints) and points.mean is not None:
        return points.mean
    return np.asarray(as_dask_or_numpy(points).mean(0, np.float64))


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
