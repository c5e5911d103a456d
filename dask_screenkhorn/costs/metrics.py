"""The named metrics, each as a distance between points once they are embedded."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..arrays import Array
from ..kernels.tiles import ABSOLUTE, ARC, ROOT, SQUARED

Metric: TypeAlias = str | Callable[[Array, Array], Any]

EARTH_RADIUS_KM = 6371.0088  # the mean radius

# Each named metric is a multiple of a distance between points, once they are embedded.
METRICS = {
    "sqeuclidean": (SQUARED, 1.0),
    "euclidean": (ROOT, 1.0),
    "cosine": (SQUARED, 0.5),
    "cityblock": (ABSOLUTE, 1.0),
    "haversine": (ARC, EARTH_RADIUS_KM),
}


def embed(X: Array, Y: Array, metric: str) -> tuple[Array, Array]:
    if metric == "cosine":
        return _directions(X, "X"), _directions(Y, "Y")
    if metric == "haversine":
        return _on_sphere(X, "X"), _on_sphere(Y, "Y")
    if X.dtype.kind in "iu" and X.dtype == Y.dtype:
        # Beyond 2**53 integers do not fit a float, but their distances from the least one may.
        least = np.minimum(X.min(0), Y.min(0))
        return (X - least).view(f"u{X.itemsize}"), (Y - least).view(f"u{X.itemsize}")
    return X, Y


def _directions(points: Array, name: str) -> Array:
    points = points.astype(np.float64)
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    if not lengths.all():
        row = int(np.argmin(lengths))
        raise ValueError(f"{name}[{row}] is zero, so its cosine distance is undefined; remove it")
    return points / lengths


def _on_sphere(points: Array, name: str) -> Array:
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
    lat, lon = np.radians(degrees).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
