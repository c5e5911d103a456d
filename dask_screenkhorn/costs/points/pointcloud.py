"""`PointCloud`: a cost that is computed from points whenever a tile is needed."""

import math
from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array, issparse

from ...arrays import Array
from ...io.location import Location, Options, PathLike
from ...kernels.tiles import readonly
from ...runtime.arrays import Chunks, check_target, chunk_shape, lazy_matrix, write_matrix
from ...runtime.memory import MemoryBudget, Needs, plan_memory
from ...runtime.runner import Runner, current_runner
from ...runtime.source import Matrix
from ..tiled import TiledCost
from .clouds import Cloud
from .coordinates import chosen_metric, paired
from .lazy import LazyPoints
from .metrics import METRICS, POOLED, Metric, resolve
from .nearby import CloudCost
from .reading import PointsLike, are_text, read_both
from .scale import STATISTICS, statistic
from .sparse import SparseCloud

if TYPE_CHECKING:
    import dask.array as da


CHEAP_DIMENSIONS = 64


class PointCloud(TiledCost):
    """The cost M[i, j] = metric(X[i], Y[j]) / scale, never held whole.

    Parameters
    ----------
    X, Y
        Points as rows, shaped (n, d) and (m, d), or vectors of points on a line: arrays of any
        kind, `scipy.sparse` matrices, DataFrames, AnnData, or paths of zarr, `.npy`, `.npz`, CSV
        or Parquet files. Large points in many dimensions stay in their zarr store, Parquet files
        or Dask collection, where the workers read them. Others are copied into the driver's
        memory. Columns with the same names are paired by name, and the rows' labels stay with a
        solution.
    metric
        A name that `scipy.spatial.distance.cdist` knows, or "haversine", which takes latitude and
        longitude in degrees and gives kilometres. Or a function from two blocks of points to
        their distances, each of which must depend on its own pair alone. The default is
        "sqeuclidean", but columns named as latitude and longitude have no default.
    scale
        Divide the cost by a number, or by its "max", "mean" or "median". Each takes one pass to
        find, when the cost is first used.
    columns
        The columns to take from files and DataFrames: a list of names, or one for each side.
    obsm
        The key of the points in each AnnData's `obsm`. By default they are its `X`.

    The cost is float32 if both sets of points are and the metric is not "haversine".
    """

    def __init__(
        self,
        X: PointsLike,
        Y: PointsLike,
        metric: Metric | None = None,
        *,
        scale: float | str | None = None,
        columns: Sequence[Hashable | Sequence[Hashable]] | None = None,
        obsm: str | None = None,
    ) -> None:
        number = isinstance(scale, Real) and not isinstance(scale, bool) and 0 < scale < math.inf
        if not (scale is None or number or (isinstance(scale, str) and scale in STATISTICS)):
            raise ValueError(f"scale must be 'max', 'mean', 'median' or above 0, not {scale!r}")
        x, y = paired(*read_both(X, Y, columns, obsm), metric)
        metric = chosen_metric(metric)
        source = SparseCloud if issparse(x.values) or issparse(y.values) else Cloud
        self._x, self._y = (_ready(own.values, source is Cloud) for own in (x, y))
        self.labels = x.labels, y.labels
        self._metric, self._scale = metric, scale
        names = list(x.columns) if x.columns and are_text(x.columns) else None
        #: How to read more points like these: their columns' names, and whether those were picked.
        self._reading = {"columns": names, "picked": columns is not None, "obsm": obsm}
        self._source = source(self._x, self._y, resolve(metric, self._x, self._y))
        self.shape, self.dtype = self._source.shape, self._source.dtype
        self._divisor = None if isinstance(scale, str) else float(scale or 1)

    # A solution shares these with its cloud, so a change would spoil it unnoticed.
    @property
    def X(self) -> "Array | csr_array | da.Array":
        """The source points, read-only. They are a Dask array if they were not copied."""
        return _read_only(self._x)

    @property
    def Y(self) -> "Array | csr_array | da.Array":
        """The target points, read-only, with their columns in the order of `X`'s."""
        return _read_only(self._y)

    @property
    def metric(self) -> Metric:
        return self._metric

    @property
    def scale(self) -> float | str | None:
        return self._scale

    @property
    def divisor(self) -> float:
        """The number that distances are divided by."""
        self._measure()
        return float(self._divisor or 1)

    def to_dask(self, chunks: Chunks = None) -> "da.Array":
        """The cost as a lazy Dask array."""
        return lazy_matrix(self.matrix, chunks=chunk_shape(chunks))

    def to_zarr(
        self,
        path: PathLike,
        *,
        chunks: Chunks = None,
        overwrite: bool = False,
        storage_options: Options = None,
        progress: bool | None = None,
    ) -> None:
        """Write the cost and its labels as a zarr array of uncompressed, checksummed chunks."""
        location, chunks = Location.of(path, storage_options), chunk_shape(chunks)
        check_target(location, self.shape, self.dtype, overwrite)
        with current_runner(progress) as runner:
            self._measure(runner)
            write_matrix(
                runner,
                self.to_dask(chunks),
                location,
                overwrite=overwrite,
                labels=self.labels,
                holds="cost",
            )

    @property
    def matrix(self) -> Matrix:  # type: ignore[override]
        return self.prepared(0.0).matrix

    def prepared(self, reg: float, runner: Runner | None = None) -> TiledCost:
        self._measure(runner)
        points = {"X": self._x, "Y": self._y, "metric": self.metric, "scale": self.divisor}
        return CloudCost(self._source.divided(self.divisor), points | self._reading, self.labels)

    def subset(self, rows: Array, cols: Array, *, any_order: bool = False) -> TiledCost:
        return self.prepared(0.0).subset(rows, cols, any_order=any_order)

    def plan_memory(
        self, reg: float, support: tuple[Array, Array], runner: Runner, needs: Needs
    ) -> tuple[MemoryBudget, Location | None]:
        return plan_memory(Matrix(self._source), support, runner, needs)

    @property
    def is_cheap(self) -> bool:
        return str(self.metric) in METRICS and self._x.shape[1] <= CHEAP_DIMENSIONS

    def check_padding(self) -> None:
        if isinstance(self.scale, str):
            cause, mend = (
                f"scale={self.scale!r}",
                "pass a number as scale, such as this cloud's divisor",
            )
        elif self.metric in POOLED:
            cause = f"the variances of {self.metric}"
            mend = "standardise the points yourself, and use metric='euclidean'"
        else:
            return
        raise ValueError(
            f"points of zero weight would count toward {cause}, and so change the cost and the "
            f"plan of the others. Drop those rows, or {mend}"
        )

    def _measure(self, runner: Runner | None = None) -> None:
        """Find the divisor, if it is not yet known."""
        if self._divisor is not None:
            return
        with nullcontext(runner) if runner else current_runner() as own:
            value = statistic(TiledCost(Matrix(self._source)), str(self.scale), own)
        if not value >= 0:
            raise ValueError(f"cannot scale the cost by its {self.scale}, which is {value}")
        self._divisor = value or 1.0  # all points coincide

    def __repr__(self) -> str:
        metric = getattr(self.metric, "__name__", self.metric)
        return (
            f"PointCloud({self.shape[0]} × {self.shape[1]}, {self._x.shape[1]} dimensions, "
            f"metric={metric!r}, scale={self.scale!r})"
        )


def _ready(points: Any, may_stay: bool) -> Any:
    if not isinstance(points, LazyPoints):
        return points
    return points.surveyed() if may_stay else np.asarray(points)


def _read_only(points: Any) -> Any:
    if isinstance(points, LazyPoints):
        return points.to_dask()
    if issparse(points):
        parts = map(readonly, (points.data, points.indices, points.indptr))
        return csr_array(tuple(parts), points.shape)
    return readonly(points)
