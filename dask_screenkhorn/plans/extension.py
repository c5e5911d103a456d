"""A plan's map at points that were not in its problem."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ..arrays import Array
from ..costs.points.coordinates import paired
from ..costs.points.metrics import POOLED, whitened, whitening
from ..costs.points.pointcloud import PointCloud
from ..costs.points.reading import PointSet, read_points
from ..io.kinds import is_a, is_frame, is_path
from ..io.labels import aligned
from ..io.limits import check_rows
from .averages import at_other_points
from .coupling import Coupling
from .mapping import averaged, features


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
    """`Solution.transform`. A DataFrame of points gives one with the same index."""
    given = points_of(coupling, "transform")
    picked = given["picked"] and (is_path(new) or is_frame(new))
    read = read_points(new, "X_new", given["columns"] if picked else None, given["obsm"])
    if (width := given["X"].shape[1]) > 1 and read.values.shape == (width, 1):
        raise ValueError(
            f"X_new must hold points as rows; give a single one the shape (1, {width})"
        )
    fitted = PointSet(given["X"], "the fitted X", given["columns"])
    values = aligned(values, coupling.problem.labels[1], "values", "target")
    columns = given["columns"] if values is None else getattr(values, "columns", None)
    points = paired(fitted, read, given["metric"])[1].values
    average = partial(extended, coupling, points, axis=0, progress=progress)
    out = averaged(average, as_dense(given["Y"]) if values is None else values, 0, given)
    if not is_a(new, "pandas", "DataFrame"):
        return out
    pd = sys.modules["pandas"]
    return pd.DataFrame(out, new.index, columns) if out.ndim == 2 else pd.Series(out, new.index)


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
