"""`PointCloud`: a cost that is computed from points whenever a tile is needed."""

import math
from numbers import Real
from typing import TYPE_CHECKING, Any

from scipy.sparse import csr_array, issparse

from ..costs.clouds import Cloud
from ..costs.coordinates import chosen_metric, paired
from ..costs.cost import Cost
from ..costs.metrics import POOLED, Metric, resolve
from ..costs.points import are_text, read_both
from ..costs.sparse import SparseCloud
from ..engine.current import current_runner
from ..engine.lazy import Chunks, chunk_shape, lazy_matrix
from ..io.location import Location, Options, PathLike
from ..kernels.tiles import readonly
from .statistics import STATISTICS, statistic

if TYPE_CHECKING:
    import dask.array as da


class PointCloud:
    """The cost M[i, j] = metric(X[i], Y[j]) / scale, never held whole.

    Parameters
    ----------
    X, Y
        Points as rows, shaped (n, d) and (m, d), or vectors of points on a line: arrays of any
        kind, `scipy.sparse` matrices, DataFrames, AnnData, or paths of zarr, `.npy`, `.npz`, CSV
        or Parquet files. They are copied into the driver's memory. Columns with the same names
        are paired by name, and the rows' labels stay with a solution.
    metric
        A name that `scipy.spatial.distance.cdist` knows, or "haversine", which takes latitude and
        longitude in degrees and gives kilometres. Or a function from two blocks of points to
        their distances, each of which must depend on its own pair alone. The default is
        "sqeuclidean", but columns named as latitude and longitude have no default.
    scale
        Divide the cost by a number, or by its "max", "mean" or "median". The first two take one
        pass to find and the last takes four, when the cost is first used.
    columns
        The columns to take from files and DataFrames: a list of names, or one for each side.
    obsm
        The key of the points in each AnnData's `obsm`. By default they are its `X`.

    The cost is float32 if both sets of points are and the metric is not "haversine".
    """

    def __init__(
        self,
        X: Any,
        Y: Any,
        metric: Metric | None = None,
        *,
        scale: float | str | None = None,
        columns: Any = None,
        obsm: str | None = None,
    ) -> None:
        number = isinstance(scale, Real) and not isinstance(scale, bool) and 0 < scale < math.inf
        if not (scale is None or number or (isinstance(scale, str) and scale in STATISTICS)):
            raise ValueError(f"scale must be 'max', 'mean', 'median' or above 0, not {scale!r}")
        x, y = paired(*read_both(X, Y, columns, obsm), metric)
        metric = chosen_metric(metric)
        self._x, self._y, self._labels = x.values, y.values, (x.labels, y.labels)
        self._metric, self._scale = metric, scale
        names = list(x.columns) if x.columns and are_text(x.columns) else None
        #: How to read more points like these: their columns' names, and whether those were picked.
        self._reading = {"columns": names, "picked": columns is not None, "obsm": obsm}
        source = SparseCloud if issparse(x.values) or issparse(y.values) else Cloud
        self._source = source(self._x, self._y, resolve(metric, self._x, self._y))
        self.shape, self.dtype = self._source.shape, self._source.dtype
        self._divisor = None if isinstance(scale, str) else float(scale or 1)

    # A solution shares these with its cloud, so a change would spoil it unnoticed.
    @property
    def X(self) -> Any:
        """The source points, read-only."""
        return _read_only(self._x)

    @property
    def Y(self) -> Any:
        """The target points, read-only, with their columns in the order of `X`'s."""
        return _read_only(self._y)

    @property
    def metric(self) -> Metric:
        return self._metric

    @property
    def scale(self) -> float | str | None:
        return self._scale

    @property
    def _statistic(self) -> str | None:
        """What makes each entry depend on all the points, if anything does."""
        if isinstance(self.scale, str):
            return f"scale={self.scale!r}"
        return f"the variances of {self.metric}" if self.metric in POOLED else None

    @property
    def divisor(self) -> float:
        """The number that distances are divided by."""
        self._measure(None)
        return float(self._divisor or 1)

    def to_dask(self, chunks: Chunks = None) -> "da.Array":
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
        from ..engine.writing import check_target, write_matrix

        location, chunks = Location.of(path, storage_options), chunk_shape(chunks)
        check_target(location, self.shape, self.dtype, overwrite)
        self._measure(progress)
        with current_runner(progress) as runner:
            write_matrix(runner, self.to_dask(chunks), location, overwrite=overwrite, holds="cost")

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
        recipe = {"X": self._x, "Y": self._y, "metric": self.metric, "scale": self.divisor}
        source, recipe = self._source.divided(self.divisor), recipe | self._reading
        return Cost(source, recipe=None if callable(self.metric) else recipe, points=recipe)

    def __repr__(self) -> str:
        metric = getattr(self.metric, "__name__", self.metric)
        return (
            f"PointCloud({self.shape[0]} × {self.shape[1]}, {self.X.shape[1]} dimensions, "
            f"metric={metric!r}, scale={self.scale!r})"
        )


def _read_only(points: Any) -> Any:
    if issparse(points):
        parts = map(readonly, (points.data, points.indices, points.indptr))
        return csr_array(tuple(parts), points.shape)
    return readonly(points)
