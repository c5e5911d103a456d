"""The source that computes distances between sparse points, which are never made dense whole."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.task_spec import Task
from scipy.sparse import csr_array, diags_array, vstack

from ...arrays import Array, Pick
from ...runtime.source import Hold, Reader, Source, content_hash, working_dtype
from .metrics import Metric, by_scipy, check_nonzero, check_varying

SCRATCH = 2**20  # entries in any dense array but the tile
SIDE = 2**10  # points of each side that are compared at once
CANCELLED = 1e-5  # a squared distance below this share of the squared lengths is summed again

Distances = Callable[[csr_array, csr_array], Array]


class SparseCloud(Source):
    """Distances from the rows of X to the rows of Y. Sums are in float64, in a fixed order."""

    expensive = True

    def __init__(self, X: Any, Y: Any, metric: Metric) -> None:
        self.shape, self.factor = (X.shape[0], Y.shape[0]), 0.5 if metric == "cosine" else 1.0
        self.dtype = np.result_type(working_dtype(X.dtype, "X"), working_dtype(Y.dtype, "Y"))
        x, y = csr_array(X, dtype=np.float64), csr_array(Y, dtype=np.float64)
        self.distances, self.side = _method(metric, x.shape[1], self.dtype)
        known_as: Any = metric
        if callable(metric):
            known_as = [f"{value:.4e}" for value in np.ravel(self.distances(x[:3], y[-3:]))]
        parts = [v for p in (x, y) for v in (p.data, p.indices.astype("i8"), p.indptr.astype("i8"))]
        self.identity = content_hash(known_as, x.shape[1], *parts)
        self.x, self.y = embed_sparse(x, y, metric)
        self.held_bytes = 12 * (x.nnz + y.nnz)
        self.bytes_per_point = 3 * self.held_bytes // sum(self.shape)

    def divided(self, divisor: float) -> "SparseCloud":
        """The same distances over a positive number."""
        other = copy.copy(self)
        other.factor = self.factor / divisor
        other.identity = content_hash(self.identity, f"{divisor:.5e}")
        return other

    @property
    def compare(self) -> Callable[[csr_array, csr_array], Reader]:
        """The function from two blocks of embedded points to a `Reader` of their distances."""
        options: dict[str, Any] = {"side": self.side, "factor": self.factor, "dtype": self.dtype}
        return partial(_Blocks, distances=self.distances, **options)

    def reader(self, rows: slice, cols: slice, hold: Hold) -> Any:
        x = hold(("x", rows.start, rows.stop), self.x[rows])
        y = hold(("y", cols.start, cols.stop), self.y[cols])
        return Task(None, self.compare, x, y)


def embed_sparse(x: Any, y: Any, metric: Metric) -> tuple[csr_array, csr_array]:
    """Scale rows or columns, so that the metric becomes a multiple of a Euclidean one."""
    if metric == "cosine":
        return _directions(x, "X"), _directions(y, "Y")
    if metric != "seuclidean":
        return x, y
    both = vstack([csr_array(p, dtype=np.float64) for p in (x, y)], "csr")
    check_varying((both.max(axis=0) - both.min(axis=0)).toarray().ravel(), "seuclidean")
    (size, width), columns = both.shape, both.indices
    means = np.bincount(columns, both.data, width) / size
    squares = np.bincount(columns, (both.data - means[columns]) ** 2, width)
    squares += (size - np.bincount(columns, minlength=width)) * means**2
    both.data /= np.sqrt(squares / (size - 1))[columns]
    return both[: x.shape[0]], both[x.shape[0] :]


def _directions(points: csr_array, name: str) -> csr_array:
    check_nonzero(lengths := np.sqrt(_squares(points)), name)
    return (diags_array(1 / lengths) @ points).sorted_indices()


def _method(metric: Metric, width: int, dtype: np.dtype[Any]) -> tuple[Distances, int]:
    """How to compare two blocks, and the most points that a block may have."""
    if metric in ("sqeuclidean", "cosine"):
        return _squared, SIDE
    if metric in ("euclidean", "seuclidean"):
        return _euclidean, SIDE
    if metric == "cityblock":
        return _cityblock, SIDE
    if metric in ("haversine", "mahalanobis"):
        raise ValueError(f"{metric} needs dense points; pass X.toarray() and Y.toarray()")
    function = metric if callable(metric) else by_scipy(metric)
    return partial(_on_dense, function, dtype), int(np.clip(SCRATCH // width, 1, 256))


@dataclass
class _Blocks:
    x: csr_array
    y: csr_array
    distances: Distances
    side: int
    factor: float
    dtype: np.dtype[Any]

    def __call__(self, rows: Pick, cols: Pick) -> Array:
        x, y, side = self.x[rows], self.y[cols], self.side
        tile = np.empty((x.shape[0], y.shape[0]), self.dtype)
        for j in range(0, y.shape[0], side):
            across = y[j : j + side]
            for i in range(0, x.shape[0], side):
                values = self.distances(x[i : i + side], across)
                np.multiply(values, self.factor, out=tile[i : i + side, j : j + side])
        return tile


def _squares(points: csr_array) -> Array:
    return np.asarray(points.power(2).sum(axis=1))


def _in_columns(points: csr_array, used: Array) -> csr_array:
    """`points[:, used]` for sorted columns. SciPy's takes time and memory for every column."""
    places = np.searchsorted(used, points.indices)
    kept = np.append(used, -1)[places] == points.indices
    starts = np.r_[0, np.cumsum(kept)][points.indptr]
    return csr_array((points.data[kept], places[kept], starts), (points.shape[0], len(used)))


def _squared(x: csr_array, y: csr_array) -> Array:
    """|x|² + |y|² - 2x·y, but from the differences for close pairs, where that cancels."""
    lengths, used = _squares(x)[:, None] + _squares(y), np.unique(x.indices)
    out = lengths - 2 * (_in_columns(x, used) @ _in_columns(y, used).T).toarray()
    i, j = np.nonzero(out < CANCELLED * lengths)
    step = max(1, SCRATCH // (1 + np.diff(x.indptr).max() + np.diff(y.indptr).max()))
    for start in range(0, len(i), step):
        rows, cols = i[start : start + step], j[start : start + step]
        out[rows, cols] = _squares(x[rows] - y[cols])
    return out


def _euclidean(x: csr_array, y: csr_array) -> Array:
    return np.sqrt(_squared(x, y))


def _cityblock(x: csr_array, y: csr_array) -> Array:
    """|x| + |y|, less twice their overlap in each column where both have an entry."""
    lengths = abs(x).sum(axis=1)[:, None] + abs(y).sum(axis=1)
    used = np.unique(x.indices)
    by_column, x_used = _in_columns(y, used).tocsc(), _in_columns(x, used)
    out = lengths.copy()
    for i in range(x.shape[0]):
        own = slice(x_used.indptr[i], x_used.indptr[i + 1])
        shared = by_column[:, x_used.indices[own]]
        u, v = np.repeat(x_used.data[own], np.diff(shared.indptr)), shared.data
        out[i] -= np.bincount(shared.indices, abs(u) + abs(v) - abs(u - v), y.shape[0])
        if (close := np.flatnonzero(out[i] < CANCELLED * lengths[i])).size:
            out[i, close] = abs(x[np.full(close.size, i)] - y[close]).sum(axis=1)
    return np.asarray(out)


def _on_dense(metric: Any, dtype: np.dtype[Any], x: csr_array, y: csr_array) -> Array:
    return np.asarray(metric(x.astype(dtype).toarray(), y.astype(dtype).toarray()))
