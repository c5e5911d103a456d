"""A plan's map at points that were not in its problem."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import issparse

from ..arrays import Array
from ..costs.points.clouds import Cloud
from ..costs.points.coordinates import paired
from ..costs.points.lazy import as_dask_or_numpy
from ..costs.points.metrics import POOLED, whitened, whitening
from ..costs.points.pointcloud import PointCloud
from ..costs.points.reading import PointSet, read_points
from ..io.arrays import finite_array
from ..io.kinds import is_a, is_frame, is_path, is_sparse
from ..io.labels import aligned
from ..io.limits import check_rows
from ..runtime.source import working_dtype
from . import blockwise
from .averages import at_other_points
from .coupling import Coupling
from .images import as_rows
from .mapping import averaged, features, in_kind, is_lazy, lazy_features

if TYPE_CHECKING:
    import dask.array as da


def points_of(coupling: Coupling, purpose: str) -> Mapping[str, Any]:
    """The points, metric and scale of the cost's `PointCloud`. `purpose` is for the refusal."""
    if not (points := coupling.tiles.points):
        raise ValueError(
            f"{purpose} needs a cost that is computed from points, and this one is a matrix. "
            "Solve with PointCloud(X, Y) as the cost"
        )
    if "X" not in points:
        raise ValueError(f"{purpose} needs a PointCloud as the cost, with no restriction")
    return points


def as_dense(points: Any) -> Array:
    check_rows("a dense copy of the points", points.shape, 8)
    return np.asarray(points.toarray() if issparse(points) else points, np.float64)


def transform(coupling: Coupling, new: Any, values: Any, progress: bool | None) -> Any:
    """`Solution.transform`. A DataFrame of points gives one with the same index.

    On a grid, so does an image of points, whose last axis holds their coordinates.
    """
    given = points_of(coupling, "transform")
    shape: tuple[int, ...] = getattr(new, "shape", ())
    if coupling.problem.shapes and len(shape) > 2:
        means = transform(
            coupling, finite_array(new, "X_new").reshape(-1, shape[-1]), values, progress
        )
        return in_kind(means.reshape(*shape[:-1], *means.shape[1:]), new)
    source, lazy = coupling.tiles.matrix.source, is_lazy(new) or is_lazy(values)
    # Blocks of points are compared directly, which an adjusted or a sparse cost does not allow.
    blocks = isinstance(source, Cloud) and not coupling.tiles.matrix.adjustments
    blocks = blocks and given["metric"] != "haversine"
    if blocks and is_lazy(new) and new.ndim == 2 and not is_sparse(new):
        new = new.copy().compute_chunk_sizes() if np.isnan(new.shape).any() else new
        read = PointSet(blockwise.checked_rows(new, "X_new"), "X_new")
    else:
        picked = given["picked"] and (is_path(new) or is_frame(new))
        read = read_points(new, "X_new", given["columns"] if picked else None, given["obsm"])
    if (width := given["X"].shape[1]) > 1 and read.values.shape == (width, 1):
        raise ValueError(
            f"X_new must hold points as rows; give a single one the shape (1, {width})"
        )
    fitted = PointSet(given["X"], "the fitted X", given["columns"])
    if values is not None:
        rows, channels = as_rows(values, coupling.problem, 1, "values")
        values = rows[:, 0] if channels == () else rows
    values = aligned(values, coupling.problem.labels[1], "values", "target")
    columns = given["columns"] if values is None else getattr(values, "columns", None)
    points = paired(fitted, read, given["metric"])[1].values
    if (cells := _cells_at(coupling, points)) is not None:
        out: Any = _at_cells(coupling, cells, given["Y"] if values is None else values, progress)
        out = in_kind(out, new, values)
    elif blocks and (lazy or source.bands) and not issparse(points):
        out = _blockwise(coupling, points, given["Y"] if values is None else values)
        out = out if lazy else out.compute()
    else:
        average = partial(extended, coupling, points, axis=0, progress=progress)
        out = averaged(average, as_dense(given["Y"]) if values is None else values, 0, given)
        out = in_kind(out, new, values)
    if not is_a(new, "pandas", "DataFrame"):
        return out
    pd = sys.modules["pandas"]
    return pd.DataFrame(out, new.index, columns) if out.ndim == 2 else pd.Series(out, new.index)


def _cells_at(coupling: Coupling, points: Any) -> Array | None:
    """On a grid, the cell that each point is the centre of, or None if one lies elsewhere."""
    grid = coupling.recipe or {}
    if not ("grid" in grid and coupling.cost.has_products and isinstance(points, np.ndarray)):
        return None
    places = points / np.array(grid["spacing"])
    nearest = np.clip(np.rint(places), 0, np.subtract(grid["grid"], 1))
    if not np.allclose(places, nearest, 4 * np.finfo(np.float64).eps, 0):
        return None
    return np.asarray(np.ravel_multi_index(tuple(nearest.astype(int).T), grid["grid"]))


def _at_cells(coupling: Coupling, cells: Array, values: Any, progress: bool | None) -> Array:
    """As `extended`, for a grid's own cells, whose sums go one axis at a time."""
    matrix, shape = features(coupling.problem, values, 0, "values")
    distinct, again = np.unique(cells, return_inverse=True)
    out = at_other_points(coupling, coupling.cost, distinct, matrix, 0, progress).values[again]
    return out.reshape(len(out), *shape)


def _blockwise(coupling: Coupling, new: Any, values: Any) -> "da.Array":
    """As `extended` for new sources, in a Dask array whose blocks each read a block of them."""
    import dask.array as da

    problem, cloud = coupling.problem, coupling.tiles.matrix.source
    assert isinstance(cloud, Cloud)
    values = as_dask_or_numpy(values)
    values = values if is_lazy(values) else da.from_array(finite_array(values, "values"))
    matrix = lazy_features(problem, values, 0, "values")
    cloud = cloud if working_dtype(new.dtype, "X_new") == np.float32 else cloud.in_float64()
    embed = partial(cloud.embedding.for_new_points, "X_new")
    points = blockwise.by_blocks(embed, da.asarray(new).rechunk({1: -1}), np.float64)
    potential = problem.spread(1, coupling.true_potentials[1], -np.inf)
    out = blockwise.means(cloud.compare, points, cloud.y, potential, problem.reg, matrix)
    return out[:, 0] if values.ndim == 1 else out


def extended(
    coupling: Coupling,
    new: Any,
    values: Any,
    axis: int,
    progress: bool | None,
    like: Array | None = None,
) -> Array:
    """The mean of the other side's `values` at new points of side `axis`, in one pass over those.

    Each new point gets the row of the plan that it would have had with a negligible weight. If the
    cost has adjustments for single points, such as class penalties, new point k gets those of the
    problem's point `like[k]`.
    """
    given, problem = points_of(coupling, "transform"), coupling.problem
    matrix, shape = features(problem, values, axis, "values")
    sides, metric = [given["X"], given["Y"]], given["metric"]
    sides[axis] = new
    if metric in POOLED:  # with the variances that the solve had
        centre, scaling = whitening(as_dense(given["X"]), as_dense(given["Y"]), metric)
        sides, metric = [whitened(as_dense(own), centre, scaling) for own in sides], "euclidean"
    cost = PointCloud(sides[0], sides[1], metric, scale=given["scale"]).prepared(problem.reg)
    for adjustment in coupling.tiles.matrix.adjustments:
        name = ("row_data", "col_data")[axis]
        data: Any = getattr(adjustment, name)
        cost = cost.adjusted(
            adjustment if data is None else replace(adjustment, **{name: data[like]})
        )
    out = at_other_points(
        coupling, cost, np.arange(cost.shape[axis]), matrix, axis, progress
    ).values
    return out.reshape(len(out), *shape)
