"""Places on the globe as unit vectors, which can be averaged across the 180th meridian."""

from collections.abc import Callable

import numpy as np

from ...arrays import Array


def unit_vectors(degrees: Array) -> Array:
    """From rows of latitude and longitude."""
    lat, lon = np.radians(degrees, dtype=np.float64).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def in_degrees(vectors: Array, like: Array) -> Array:
    """The latitude and longitude that vectors of any length point to.

    Longitudes run from 0 to 360 if those of the places in `like` do, and else from -180 to 180.
    """
    x, y, z = vectors.T
    lat, lon = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    return np.column_stack([lat, lon % 360 if like[:, 1].max() > 180 else lon])


def mean_places(average: Callable[[Array], Array], degrees: Array) -> Array:
    """A weighted `average` of places, taken on the sphere."""
    return in_degrees(average(unit_vectors(degrees)), degrees)


def moved_like(places: Array, starts: Array, ends: Array) -> Array:
    """Each place after the shortest turn of the globe that takes its start to its end."""
    p, u, v = map(unit_vectors, (places, starts, ends))
    axis = np.cross(u, v)
    sine, cosine = np.linalg.norm(axis, axis=1, keepdims=True), np.sum(u * v, 1, keepdims=True)
    axis /= np.where(sine > 0, sine, 1)
    along = np.sum(axis * p, 1, keepdims=True) * axis
    return in_degrees(along + cosine * (p - along) + sine * np.cross(axis, p), ends)
