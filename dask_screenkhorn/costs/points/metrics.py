"""The metrics that points can be compared by, and the check of a user's own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import dask
import numpy as np
from scipy.sparse import issparse

from ...arrays import Array
from ...kernels.tiles import ABSOLUTE, ARC, ROOT, SQUARED
from .lazy import as_dask_or_numpy
from .sphere import unit_vectors

Metric: TypeAlias = str | Callable[[Array, Array], Any]

EARTH_RADIUS_KM = 6371.0088  # the mean radius

# Each of these metrics is a multiple of a distance between points, once they are embedded.
METRICS = {
    "sqeuclidean": (SQUARED, 1.0),
    "euclidean": (ROOT, 1.0),
    "cosine": (SQUARED, 0.5),
    "cityblock": (ABSOLUTE, 1.0),
    "haversine": (ARC, EARTH_RADIUS_KM),
    "correlation": (SQUARED, 0.5),
    "seuclidean": (ROOT, 1.0),
    "mahalanobis": (ROOT, 1.0),
}
# These take their variances from all the points of both sides.
POOLED = ("seuclidean", "mahalanobis")
# The rest of SciPy's, which it computes block by block.
BY_SCIPY = (
    "braycurtis", "canberra", "chebyshev", "dice", "hamming", "jaccard", "jensenshannon",
    "matching", "minkowski", "rogerstanimoto", "russellrao", "sokalsneath", "yule",
)  # fmt: skip
NAMES = (*METRICS, *BY_SCIPY)
# These stay the same when all the points move together.
OF_DIFFERENCES = ("sqeuclidean", "euclidean", "cityblock", "chebyshev", "minkowski", *POOLED)

PROBES = 16  # points of each side on which a function is tried


def resolve(metric: Metric, X: Any, Y: Any) -> Metric:
    """A name in `METRICS`, or a function that gives a pair the same distance in any block."""
    if callable(metric):
        _check_pairwise(metric, X, Y)
        return metric
    if not (isinstance(metric, str) and metric in NAMES):
        raise ValueError(f"metric must be one of {', '.join(NAMES)} or a function, not {metric!r}")
    return by_scipy(metric) if metric in BY_SCIPY else metric


def by_scipy(name: str) -> Callable[[Array, Array], Any]:
    from scipy.spatial.distance import cdist

    return partial(cdist, metric=name)


def _check_pairwise(metric: Callable[[Array, Array], Any], X: Any, Y: Any) -> None:
    dtype = np.float32 if X.dtype == Y.dtype == np.float32 else np.float64
    x, y = (
        (some.toarray() if issparse(some) else some).astype(dtype)
        for points, size in ((X, X.shape[0]), (Y, Y.shape[0]))
        for some in [points[np.linspace(0, size - 1, min(size, PROBES)).astype(int)]]
    )
    whole = np.array(metric(x.copy(), y.copy()), np.float64)
    if whole.shape != (len(x), len(y)):
        raise ValueError(
            f"metric returned shape {whole.shape} for blocks of {len(x)} and {len(y)} points; it "
            "must return all their distances, as cdist does"
        )
    finite = whole[np.isfinite(whole)]
    slack = 1e-3 * np.ptp(finite) if finite.size else 0  # for a function that works in float32
    i, j = -(-len(x) // 2), -(-len(y) // 2)
    for block in (np.s_[:i, -j:], np.s_[-i:, :j], np.s_[-3:, -3:]):
        try:
            part = metric(x[block[0]].copy(), y[block[1]].copy())
            same = np.allclose(part, whole[block], 1e-5, slack, equal_nan=True)
        except ValueError:  # such as too few points for a covariance
            same = False
        if not same:
            raise ValueError(
                "metric gives a pair of points a distance that depends on the other points in its "
                "block, so the cost would depend on its tiles. Give the function fixed statistics "
                "(V= or VI= for cdist), or pass metric='seuclidean' or 'mahalanobis', which take "
                "them from all the points. To divide by the largest cost, use scale='max'"
            )


@dataclass(frozen=True)
class Embedding:
    """The map of each point, after which a named metric is a multiple of a plain distance."""

    metric: str
    origin: Array | None = None
    scaling: Array | None = None

    @classmethod
    def of(cls, X: Any, Y: Any, metric: str) -> "Embedding":
        if metric in POOLED:
            return cls(metric, *whitening(X, Y, metric))
        if metric in OF_DIFFERENCES and X.dtype.kind in "iu" and X.dtype == Y.dtype:
            # Beyond 2**53 integers do not fit a float, but their distances from the least one may.
            least = dask.compute(*(as_dask_or_numpy(points).min(0) for points in (X, Y)))
            return cls(metric, np.minimum(*least))
        return cls(metric)

    @property
    def moves_points(self) -> bool:
        return self.origin is not None or self.metric not in OF_DIFFERENCES

    def __call__(self, name: str, points: Array, first: int = 0) -> Array:
        """Embed some points. Messages call them `name`, and number their rows from `first`."""
        if self.origin is not None and self.scaling is not None:
            return whitened(points, self.origin, self.scaling)
        if self.origin is not None:
            return np.asarray((points - self.origin).view(f"u{points.itemsize}"))
        if self.metric in ("cosine", "correlation"):
            return (_directions if self.metric == "cosine" else _deviations)(points, name, first)
        return on_sphere(points, name) if self.metric == "haversine" else points

    def for_new_points(self, name: str, points: Array, first: int) -> Array:
        """The same map for points of any type, which may lie below the origin."""
        if self.origin is None or self.scaling is not None:
            return self(name, points, first)
        if points.dtype != self.origin.dtype:
            return np.asarray(points - self.origin.astype(np.float64))
        above = np.maximum(points, self.origin) - np.minimum(points, self.origin)
        return np.asarray(
            np.where(points < self.origin, -1.0, 1.0) * above.view(f"u{points.itemsize}")
        )


def embed(X: Any, Y: Any, metric: str) -> tuple[Array, Array]:
    embedding = Embedding.of(X, Y, metric)
    return embedding("X", X), embedding("Y", Y)


def whitening(X: Any, Y: Any, metric: str) -> tuple[Array, Array]:
    """The centre of all the points, and the factors or the matrix that give them unit variances."""
    points = np.concatenate([as_dask_or_numpy(own).astype(np.float64) for own in (X, Y)])
    ranges, centre, deviations = dask.compute(
        np.ptp(points, 0), points.mean(0), points.std(0, ddof=1)
    )
    check_varying(ranges, metric)
    scaling = 1 / deviations
    if metric == "seuclidean":
        return centre, scaling
    points = whitened(points, centre, scaling)
    variances, axes = np.linalg.eigh(np.asarray(points.T @ points) / (len(points) - 1))
    if variances[0] < 1e-13 * variances[-1]:
        raise ValueError(
            "mahalanobis needs a covariance that can be inverted, but some column is a linear "
            "combination of the others; remove it, or add points"
        )
    return centre, scaling[:, None] * axes / np.sqrt(variances)


def whitened(points: Array, centre: Array, scaling: Array) -> Array:
    return (points - centre) @ scaling if scaling.ndim == 2 else (points - centre) * scaling


def check_varying(ranges: Array, metric: str) -> None:
    if not ranges.all():
        raise ValueError(
            f"column {np.argmin(ranges)} is the same for all the points, so {metric} would divide "
            "by its variance of 0; remove it"
        )


def check_nonzero(lengths: Array, name: str, first: int = 0) -> None:
    if not lengths.all():
        row = first + int(np.argmin(lengths))
        raise ValueError(f"{name}[{row}] is zero, so its cosine distance is undefined; remove it")


def _deviations(points: Array, name: str, first: int) -> Array:
    if (flat := points.min(axis=1) == points.max(axis=1)).any():
        row = first + int(np.argmax(flat))
        raise ValueError(f"{name}[{row}] is constant, so its correlation is undefined; remove it")
    return _directions(points - points.mean(axis=1, dtype=np.float64, keepdims=True), name, first)


def _directions(points: Array, name: str, first: int) -> Array:
    points = points.astype(np.float64)
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    check_nonzero(lengths, name, first)
    return points / lengths


def on_sphere(points: Array, name: str) -> Array:
    if points.shape[1] != 2:
        raise ValueError(
            f"haversine needs 2 columns, latitude and longitude in degrees; {name} has "
            f"{points.shape[1]}"
        )
    degrees = points.astype(np.float64)
    if (outside := (np.abs(degrees) > (90, 360)).any(axis=1)).any():
        row = int(np.argmax(outside))
        raise ValueError(
            f"{name}[{row}] = {tuple(degrees[row].tolist())} is not a latitude and a longitude "
            "in degrees, in that order"
        )
    return unit_vectors(degrees)
