"""`PointCloud`: a cost that is computed from points whenever a tile is needed."""

import math
from numbers import Real
from typing import Any

import dask.array as da

from ..arrays import Array
from ..costs.clouds import Cloud
from ..costs.cost import Cost
from ..costs.metrics import METRICS, Metric
from ..engine.current import current_runner
from ..engine.lazy import Chunks, chunk_shape, lazy_matrix
from ..engine.writing import check_target, write_matrix
from ..io.arrays import finite_array
from ..io.location import Location, Options, PathLike
from .statistics import STATISTICS, statistic


class PointCloud:
    """The cost M[i, j] = metric(X[i], Y[j]) / scale, never held whole.

    Parameters
    ----------
    X, Y
        Points as rows, shaped (n, d) and (m, d), or vectors of points on a line: NumPy, Dask or
        zarr arrays, or zarr paths. They are copied into the driver's memory.
    metric
        "sqeuclidean", "euclidean", "cosine", "cityblock", or "haversine", which takes latitude
        and longitude in degrees and gives kilometres. Or a function from two blocks of points to
        their distances, such as ``functools.partial(scipy.spatial.distance.cdist, metric=...)``.
    scale
        Divide the cost by a number, or by its "max", "mean" or "median". The first two take one
        pass to find and the last takes four, when the cost is first used.

    The cost is float32 if both sets of points are and the metric is not "haversine".
    """

    def __init__(
        self, X: Any, Y: Any, metric: Metric = "sqeuclidean", *, scale: float | str | None = None
    ) -> None:
        if not (callable(metric) or (isinstance(metric, str) and metric in METRICS)):
            raise ValueError(
                f"metric must be one of {', '.join(METRICS)} or a function, not {metric!r}. For "
                "another of SciPy's, pass functools.partial(cdist, metric=...)"
            )
        number = isinstance(scale, Real) and not isinstance(scale, bool) and 0 < scale < math.inf
        if not (scale is None or number or (isinstance(scale, str) and scale in STATISTICS)):
            raise ValueError(f"scale must be 'max', 'mean', 'median' or above 0, not {scale!r}")
        self.X, self.Y, self.metric, self.scale = _points(X, "X"), _points(Y, "Y"), metric, scale
        if self.X.shape[1] != self.Y.shape[1]:
            raise ValueError(
                f"X and Y must have the same number of columns, but their shapes are "
                f"{self.X.shape} and {self.Y.shape}"
            )
        self._source = Cloud(self.X, self.Y, metric)
        self.shape, self.dtype = self._source.shape, self._source.dtype
        self._divisor = None if isinstance(scale, str) else float(scale or 1)

    @property
    def divisor(self) -> float:
        """The number that distances are divided by."""
        self._measure(None)
        return float(self._divisor or 1)

    def to_dask(self, chunks: Chunks = None) -> da.Array:
        """The cost as a lazy Dask array."""
        return lazy_matrix(self._cost(), chunks=chunk_shape(chunks))

    def to_zarr(
        self,
        path: PathLike,
        *,
        chunks: Chunks = None,
        overwrite: bool = False,
        storage_options: Options = None,
        progress: bool | None = None,
    ) -> None:
        """Write the cost as a zarr array of uncompressed, checksummed chunks."""
        location, chunks = Location.of(path, storage_options), chunk_shape(chunks)
        check_target(location, self.shape, self.dtype, overwrite)
        self._measure(progress)
        with current_runner(progress) as runner:
            write_matrix(runner, self.to_dask(chunks), location, holds="cost")

    def _measure(self, progress: bool | None) -> float:
        """Find the divisor if it is not yet known, and return the passes that this took."""
        if self._divisor is not None:
            return 0.0
        value, passes = statistic(Cost(self._source), str(self.scale), progress)
        if not value >= 0:
            raise ValueError(f"cannot scale the cost by its {self.scale}, which is {value}")
        self._divisor = value or 1.0  # all points coincide
        return passes

    def _cost(self) -> Cost:
        recipe = {"X": self.X, "Y": self.Y, "metric": self.metric, "scale": self.divisor}
        source = self._source.divided(self.divisor)
        return Cost(source, recipe=None if callable(self.metric) else recipe)

    def __repr__(self) -> str:
        metric = getattr(self.metric, "__name__", self.metric)
        return (
            f"PointCloud({self.shape[0]} × {self.shape[1]}, {self.X.shape[1]} dimensions, "
            f"metric={metric!r}, scale={self.scale!r})"
        )


def _points(value: Any, name: str) -> Array:
    points = finite_array(value, name)
    if points.ndim not in (1, 2) or not points.size:
        raise ValueError(f"{name} must hold points as rows, but has shape {points.shape}")
    return points.reshape(len(points), -1).astype(points.dtype.newbyteorder("="), order="C")
