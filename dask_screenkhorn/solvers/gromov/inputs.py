"""Reading X and Y, under each kind of metric, as the distances within a cloud."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.opening import as_cost
from ...costs.points.coordinates import degree_columns
from ...costs.points.pointcloud import PointCloud
from ...costs.points.reading import PointSet, read_points
from ...io.labels import Labels, are_named
from ...io.location import Options
from ...plans.extension import as_dense
from ...runtime.memory import Needs
from ...runtime.runner import Runner
from .geodesic import along_edges, along_neighbours
from .spaces import Rows, Space, moment_columns

ASYMMETRY = 1e-3  # of the largest distance, which allows for distances computed in float32


class Within(ABC):
    """One cloud as the user gave it."""

    size: int
    dtype: np.dtype[Any]
    labels: Labels | None

    @abstractmethod
    def identity(self, weights: Array) -> object:
        """What tells its checkpoint from another cloud's."""

    @abstractmethod
    def space(self, weights: Array, runner: Runner, needs: Needs) -> Space:
        """Factor its distances."""


def within(value: Any, name: str, metric: Any, options: Options) -> Within:
    if isinstance(metric, str) and metric == "precomputed":
        if issparse(value):
            raise ValueError(
                f"with metric='precomputed', {name} must hold every distance, but it is sparse. If "
                "it is a graph of edges' lengths, pass metric='geodesic'"
            )
        return _Tiles(as_cost(value, options), name)
    if isinstance(value, Cost):
        raise ValueError(
            f"{name} is a {type(value).__name__}, not points. If it gives the distances within one "
            "cloud, pass metric='precomputed'"
        )
    points = read_points(value, name)
    if metric is None and degree_columns(points):
        raise ValueError(
            f"{points.name} has columns named as latitude and longitude, so the metric must be "
            "given: metric='haversine' for kilometres on the globe, or metric='sqeuclidean' for "
            "squared degrees"
        )
    if metric == "geodesic" and _is_graph(points.values):
        return _Paths(points)
    if _are_distances(points.values):
        raise ValueError(
            f"{points.name} looks like a matrix of distances, as POT takes. If it is one, pass "
            "metric='precomputed'. If these rows are points, add a column of zeros to them"
        )
    if metric in (None, "sqeuclidean"):
        return _Squared(points)
    if metric == "geodesic":
        return _Paths(points)
    return _Tiles(PointCloud(points, points, metric), name)


class _Squared(Within):
    def __init__(self, points: PointSet) -> None:
        self._points, self.labels = as_dense(points.values), points.labels
        self.size, self.dtype = len(self._points), points.values.dtype

    def identity(self, weights: Array) -> object:
        return moment_columns(self._points, weights)[0]

    def space(self, weights: Array, runner: Runner, needs: Needs) -> Space:
        return Space.of_points(self._points, weights)


class _Paths(Within):
    """Geodesic distances. A point of zero weight still lies on the others' paths."""

    def __init__(self, points: PointSet) -> None:
        self._name, self.labels, values = points.name, points.labels, points.values
        self._values = values if _is_graph(values) else as_dense(values)
        self.size, self.dtype = values.shape[0], values.dtype

    def identity(self, weights: Array) -> object:
        own: Any = self._values
        return iter(
            ("geodesic", *((own.data, own.indices, own.indptr) if issparse(own) else [own]))
        )

    def space(self, weights: Array, runner: Runner, needs: Needs) -> Space:
        own, kept = self._values, np.flatnonzero(weights)
        paths = along_edges(own, self._name) if issparse(own) else along_neighbours(own)
        return _on_support(lambda rows: paths(kept[rows])[:, kept], weights)


class _Tiles(Within):
    """A square cost, of which only some rows are read."""

    def __init__(self, cost: Cost, name: str) -> None:
        if cost.shape[0] != cost.shape[1]:
            raise ValueError(
                f"with metric='precomputed', {name} must be a square matrix of distances, but has "
                f"shape {cost.shape}"
            )
        rows, cols = cost.labels
        if rows and cols and are_named(rows) and are_named(cols):
            same_points = rows.index.isin(cols.index).all()
            if same_points and not rows.index.equals(cols.index):
                raise ValueError(f"{name} has its rows and its columns in different orders")
        self._cost, self._name, self.labels = cost, name, rows
        self.size, self.dtype = cost.shape[0], cost.dtype

    def identity(self, weights: Array) -> object:
        return self._cost.prepared(1.0).fingerprint()

    def space(self, weights: Array, runner: Runner, needs: Needs) -> Space:
        kept = np.flatnonzero(weights)
        if len(kept) < self.size:
            self._cost.check_padding()
        cost = self._cost.prepared(1.0, runner).subset(kept, kept)
        cost = cost.on(runner, Needs(workdir=needs.workdir))

        def read(rows: Array) -> Array:
            wanted = np.isin(np.arange(len(kept)), rows)
            values = np.asarray(cost.entries(wanted, np.ones(len(kept), bool)), np.float64)
            self._check(values, rows, kept)
            return values

        return _on_support(read, weights, at_once=not isinstance(self._cost, PointCloud))

    def _check(self, values: Array, rows: Array, kept: Array) -> None:
        if not (finite := np.isfinite(values)).all():
            i, j = np.argwhere(~finite)[0]
            raise ValueError(
                f"the distance from point {kept[rows[i]]} of {self._name} to point {kept[j]} is "
                f"{values[i, j]}; every distance within a cloud must be finite"
            )
        gaps = np.abs(values[:, rows] - values[:, rows].T)
        if gaps.max() > ASYMMETRY * np.abs(values).max():
            i, j = np.unravel_index(gaps.argmax(), gaps.shape)
            raise ValueError(
                f"the distances within {self._name} must be symmetric, but from point "
                f"{kept[rows[i]]} to point {kept[rows[j]]} is {values[i, rows[j]]:.6g}, and back "
                f"is {values[j, rows[i]]:.6g}. Average the matrix with its transpose"
            )


def _on_support(rows: Rows, weights: Array, at_once: bool = False) -> Space:
    """Factor the distances among the points that have weight. The others get zeros."""
    kept = np.flatnonzero(weights)
    space = Space.of_rows(rows, weights[kept], at_once)
    if len(kept) == len(weights):
        return space
    A = np.zeros((len(weights), len(space.J)))
    A[kept] = space.A
    return replace(space, A=A, kept=kept)


def _is_graph(values: Any) -> bool:
    return issparse(values) and values.shape[0] == values.shape[1] and not values.diagonal().any()


def _are_distances(values: Any) -> bool:
    """A symmetric matrix with zeros on its diagonal is hardly ever a cloud of points."""
    if not (2 < values.shape[0] == values.shape[1] and (largest := float(abs(values).max()))):
        return False
    values = values.astype(np.float64)
    return bool(
        max(abs(values.diagonal()).max(), abs(values - values.T).max()) <= ASYMMETRY * largest
    )
