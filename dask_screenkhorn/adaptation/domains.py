"""The points that an estimator was fitted on, and how new ones move with them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics import pairwise_distances_argmin

from ..arrays import Array
from ..costs.coordinates import latitude_column, order_by_name, reordered
from ..costs.metrics import on_sphere
from ..costs.points import Points, are_text, read_points
from ..costs.sphere import mean_places, moved_like, unit_vectors
from ..io.labels import SIDES, Labels
from ..transport.pointcloud import PointCloud


@dataclass(frozen=True)
class Domain:
    """One side's points. Both sides take and give columns in the order of the `Xs` of `fit`."""

    side: str
    points: Array  # as the cost has them
    labels: Labels | None
    namings: list[Sequence[Any]]  # the names that the columns may have
    on_globe: bool
    longitude_first: bool
    needs_names: bool  # `fit` saw this side's columns in another order

    def read(self, value: Any, estimator: str) -> Array:
        """New points, with their columns as the cost has them."""
        name, width = "Xs" if self.side == "source" else "Xt", self.points.shape[1]
        if value is None:
            raise ValueError(f"pass the points to map as {name}")
        new = dense_points(value, name)
        if (found := new.values.shape[1]) != width:
            raise ValueError(  # in the words that scikit-learn's checks look for
                f"X has {found} features, but {estimator} is expecting {width} features as input: "
                f"{name} has shape {np.shape(value)}, and fit saw {width} features. Reshape your "
                "data if it is a single point"
            )
        if self.on_globe and (latitude := latitude_column(new)) is not None:
            return np.asarray(new.values[:, [latitude, 1 - latitude]])
        return self.as_given(reordered(new, self._order(new)).values)

    def _order(self, new: Points) -> list[int] | None:
        orders = (order_by_name(new, names) for names in self.namings if new.columns)
        if order := next(filter(None, orders), None):
            return order
        if are_text(new.columns) and (expected := [*filter(are_text, self.namings)]):
            raise ValueError(
                f"The feature names should match those that were passed during fit: {new.name} "
                f"has {list(new.columns or ())}, and fit saw {list(expected[0])}"
            )
        if self.needs_names:
            raise ValueError(
                f"fit saw the columns of Xs and Xt in different orders, so name those of {new.name}"
            )
        return None

    def as_given(self, points: Array) -> Array:
        """Between the cost's order of columns and the user's, either way."""
        return points[:, ::-1] if self.longitude_first else points

    def averaged(self, average: Callable[[Array], Array]) -> Array:
        return mean_places(average, self.points) if self.on_globe else average(self.points)

    def nearest(self, new: Array) -> Array:
        """For each new point, the position of the nearest of ours."""
        if self.on_globe:
            return np.asarray(
                pairwise_distances_argmin(on_sphere(new, "X"), unit_vectors(self.points))
            )
        centre = self.points.mean(axis=0, dtype=np.float64)
        return np.asarray(pairwise_distances_argmin(new - centre, self.points - centre))

    def move(self, new: Array, mapped: Array) -> Array:
        """Move each new point as the nearest of ours moves to its row of `mapped`."""
        nearest = self.nearest(new)
        if self.on_globe:
            return moved_like(new, self.points[nearest], mapped[nearest])
        return np.asarray(mapped[nearest] + new - self.points[nearest])


def dense_points(value: Any, name: str) -> Points:
    if issparse((points := read_points(value, name)).values):
        raise ValueError(f"{name} is sparse, and its map would be dense; pass {name}.toarray()")
    return points


def domains(given: tuple[Points, Points], cloud: PointCloud) -> tuple[Domain, Domain]:
    """The two sides of a cloud that was made from these points."""
    (x, y), on_globe = given, cloud.metric == "haversine"
    swapped = on_globe and latitude_column(x) == 1
    shuffled = not np.array_equal(y.values, cloud.Y[:, ::-1] if swapped else cloud.Y)
    own = [x.columns] if x.columns else []
    namings = own, own + ([y.columns] if y.columns and not shuffled else [])
    source, target = (
        Domain(
            SIDES[k], points, given[k].labels, namings[k], on_globe, swapped, shuffled and k == 1
        )
        for k, points in enumerate((cloud.X, cloud.Y))
    )
    return source, target
