"""The derivatives of the built-in metrics, and of the embeddings that they measure in."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...arrays import Array
from .metrics import POOLED, whitened, whitening

# The gradient in x of a symmetric metric, for points that broadcast against each other.
Slope: TypeAlias = Callable[[Array, Array], Array]


def _ratio(top: Array, bottom: Array) -> Array:
    """top / bottom, or 0 where `bottom` is 0 and the metric so has no derivative."""
    out = np.zeros(np.broadcast_shapes(top.shape, bottom.shape))
    return np.divide(top, bottom, out=out, where=bottom != 0)


def _cityblock(x: Array, y: Array) -> Array:
    return np.sign(x - y)


def _chebyshev(x: Array, y: Array) -> Array:
    largest = np.abs(x - y).argmax(axis=-1, keepdims=True)
    return np.asarray(np.sign(x - y) * (np.arange(x.shape[-1]) == largest))


def _canberra(x: Array, y: Array) -> Array:
    size = np.abs(x) + np.abs(y)
    return _ratio(np.sign(x - y) * size - np.abs(x - y) * np.sign(x), size**2)


def _braycurtis(x: Array, y: Array) -> Array:
    apart, size = (np.abs(own).sum(axis=-1, keepdims=True) for own in (x - y, x + y))
    return _ratio(np.sign(x - y) * size - apart * np.sign(x + y), size**2)


def _jensenshannon(x: Array, y: Array) -> Array:
    p, q = (own / own.sum(axis=-1, keepdims=True) for own in (x, y))
    logs = [np.log(np.where(own > 0, _ratio(2 * own, p + q), 1)) / 2 for own in (p, q)]
    own, other = (
        (shares * log).sum(axis=-1, keepdims=True) for shares, log in zip((p, q), logs, strict=True)
    )
    return _ratio(
        logs[0] - own, 2 * np.sqrt(np.maximum(own + other, 0)) * x.sum(axis=-1, keepdims=True)
    )


# The other metrics are functions of the Euclidean distance after `embed`, or compare booleans.
SLOPES: dict[str, Slope] = {
    "cityblock": _cityblock,
    "chebyshev": _chebyshev,
    "canberra": _canberra,
    "braycurtis": _braycurtis,
    "jensenshannon": _jensenshannon,
}


def pulled_back(
    metric: str, X: Array, Y: Array, gradients: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The chain rule through `embed`: from gradients in the embedded points to ones in X and Y."""
    if metric in POOLED:  # each point also moves the variances
        centre, matrix = whitening(X, Y, metric)
        points = whitened(np.concatenate([X, Y]), centre, matrix)
        moments = points.T @ (both := np.concatenate(gradients)) / (len(points) - 1)
        if matrix.ndim == 1:
            both = (both - points * moments.diagonal()) * matrix
        else:
            both = (both - points @ moments) @ matrix.T
        return both[: len(X)], both[len(X) :]
    if metric == "haversine":
        return _in_degrees(X, gradients[0]), _in_degrees(Y, gradients[1])
    if metric == "correlation":
        X, Y = (points - points.mean(axis=1, keepdims=True) for points in (X, Y))
    if metric in ("cosine", "correlation"):
        return _across(X, gradients[0]), _across(Y, gradients[1])
    return gradients


def _across(points: Array, gradient: Array) -> Array:
    """The chain rule through x / |x|."""
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    along = (gradient * points).sum(axis=1, keepdims=True) / lengths**2
    return np.asarray((gradient - along * points) / lengths)


def _in_degrees(places: Array, gradient: Array) -> Array:
    """The chain rule through `unit_vectors`."""
    (lat, lon), (x, y, z) = np.radians(places).T, gradient.T
    north = z * np.cos(lat) - np.sin(lat) * (x * np.cos(lon) + y * np.sin(lon))
    east = np.cos(lat) * (y * np.cos(lon) - x * np.sin(lon))
    return np.radians(np.column_stack([north, east]))
