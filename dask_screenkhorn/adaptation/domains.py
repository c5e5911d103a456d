"""The points that an estimator was fitted on, and how new ones move with them."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.metrics import pairwise_distances_argmin

from ..arrays import Array
from ..costs.points.coordinates import latitude_column, order_by_name, reordered
from ..costs.points.metrics import on_sphere
from ..costs.points.pointcloud import PointCloud
from ..costs.points.reading import PointSet, are_text, read_points
from ..costs.points.sphere import mean_places, moved_like
from ..io.labels import Labels


class Domain(NamedTuple):
    """One side's points. Both sides take and give columns in the order of the `Xs` of `fit`."""

    side: str
    points: Array  # with their columns as the cost has them
    labels: Labels | None
    headers: list[Sequence[Hashable]]  # the column names by which new points can be paired
    on_globe: bool
    longitude_first: bool
    shuffled: bool  # `fit` saw this side's columns in another order than those of `Xs`

    @classmethod
    def of(cls, x: PointSet, y: PointSet, cloud: PointCloud) -> tuple["Domain", "Domain"]:
        """The two sides of a cloud that was made from these points."""
        on_globe = cloud.metric == "haversine"
        swapped = on_globe and latitude_column(x) == 1
        X, Y = np.asarray(cloud.X), np.asarray(cloud.Y)
        source = cls("source", X, x.labels, [x.columns or ()], on_globe, swapped, False)
        shuffled = not np.array_equal(y.values, source.as_given(Y))
        headers = source.headers if shuffled else [*source.headers, y.columns or ()]
        return source, cls("target", Y, y.labels, headers, on_globe, swapped, shuffled)

    def read(self, value: ArrayLike | None, estimator: str) -> Array:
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
        for header in filter(None, self.headers):
            if order := order_by_name(new, header):
                return self.as_given(reordered(new, order).values)
        if are_text(new.columns) and (expected := [h for h in self.headers if h and are_text(h)]):
            raise ValueError(
                f"The feature names should match those that were passed during fit: {name} has "
                f"{new.columns}, and fit saw {expected[0]}"
            )
        if self.shuffled:
            raise ValueError(f"fit saw Xs and Xt with columns in two orders; name those of {name}")
        return self.as_given(new.values)

    def as_given(self, points: Array) -> Array:
        """Turn the cost's order of columns into the user's, or back."""
        return points[:, ::-1] if self.longitude_first else points

    def averaged(self, average: Callable[[Array], Array]) -> Array:
        return mean_places(average, self.points) if self.on_globe else average(self.points)

    def nearest(self, new: Array) -> Array:
        """For each new point, the position of the nearest fitted one."""
        centre = self.points.mean(axis=0, dtype=np.float64)
        both = (on_sphere(p, "X") if self.on_globe else p - centre for p in (new, self.points))
        return np.asarray(pairwise_distances_argmin(*both))

    def move(self, new: Array, mapped: Array) -> Array:
        """Move each new point as the nearest fitted one moves to its row of `mapped`."""
        start, end = self.points[nearest := self.nearest(new)], mapped[nearest]
        return moved_like(new, start, end) if self.on_globe else end + new - start


def dense_points(value: ArrayLike, name: str) -> PointSet:
    if issparse((points := read_points(value, name)).values):
        raise ValueError(f"{name} is sparse, and its map would be dense; pass {name}.toarray()")
    return points
