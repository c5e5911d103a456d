"""Carrying vectors and features through a plan."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..costs.passes.products import plan_tile
from ..costs.points.sphere import in_degrees, unit_vectors
from ..io.arrays import finite_array
from ..kernels.pairs import PairTile
from ..kernels.tiles import Tile
from ..problem import Problem
from ..runtime.memory import Needs
from ..runtime.passes import WHOLE, Pass, Results, Side, summed
from .coupling import Coupling


def features(
    problem: Problem, values: Any, axis: int, name: str | None = None
) -> tuple[Array, tuple[int, ...]]:
    """Check values that are to be carried to side `axis`, with a row for each opposite point.

    Returns them as a matrix, without the points of zero weight, and the shape of one row.
    """
    name, size = name or "yx"[axis], len((problem.b, problem.a)[axis])
    array = finite_array(values, name)
    if array.ndim not in (1, 2) or len(array) != size:
        raise ValueError(
            f"{name} must have one row for each of the {size} {('targets', 'sources')[axis]}, but "
            f"has shape {array.shape}"
        )
    support = problem.support[1 - axis]
    matrix = array[:, None] if array.ndim == 1 else array
    return matrix[support], array.shape[1:]


def averaged(
    average: Callable[[Any], Array], values: Any, axis: int, recipe: Mapping[str, Any] | None
) -> Array:
    """`average(values)`, for weighted means that go to side `axis` of the cost with this recipe.

    Columns that hold the other side's own places under haversine are averaged on the sphere, since
    the plain mean of 179° east and 179° west is on the far side of the globe.
    """
    if not (recipe and recipe.get("metric") == "haversine"):
        return average(values)
    places, array = recipe["YX"[axis]], finite_array(values, "yx"[axis])
    if array.ndim not in (1, 2) or len(array) != len(places):
        return average(values)  # which refuses them
    matrix = array.reshape(len(array), -1)
    latitudes, longitudes = (np.isclose(matrix, own[:, None], 1e-6, 0).all(0) for own in places.T)
    if not longitudes.any():
        return average(values)
    means = average(np.column_stack([matrix, unit_vectors(places)]))
    out, centres = means[:, :-3].copy(), in_degrees(means[:, -3:], places)
    out[:, latitudes], out[:, longitudes] = centres[:, :1], centres[:, 1:]
    return out.reshape(len(out), *array.shape[1:])


def carry(
    coupling: Coupling, values: Any, axis: int, normalize: bool, progress: bool | None
) -> Array:
    """Compute P y for axis 0 or Pᵀx for axis 1, divided by the marginal if `normalize`."""
    matrix, shape = features(coupling.problem, values, axis)
    with coupling.cost.open(Needs(width=matrix.shape[1]), progress) as cost:
        out, sums = cost.apply(coupling.conditional(axis), matrix, axis)
    scale = 1 / np.where(sums > 0, sums, 1) if normalize else np.exp(coupling.log_marginals[axis])
    out *= scale[:, None]
    out = coupling.problem.spread(axis, out)
    return out.reshape(len(out), *shape)


def between(coupling: Coupling, bins: tuple[Array, Array], progress: bool | None) -> Array:
    """The plan's mass between groups of points, given each point's group as a number from 0."""
    shape = (int(bins[0].max()) + 1, int(bins[1].max()) + 1)
    (rows, cols), masses = coupling.problem.support, np.exp(coupling.log_marginals[0])
    plan, visit = coupling.conditional(0), partial(_bin, coupling.problem.reg, shape)
    by_row = {"f": plan.f, "group": bins[0][rows], "mass": masses}
    by_col = {"g": plan.g, "group": bins[1][cols]}
    with coupling.open(progress) as tiles:
        tile_mask = plan.visible(tiles.bounds, tiles.dtype)
        found = tiles.run(
            Pass("coarsen", visit, {"masses": summed(WHOLE)}, by_row, by_col, 1, tile_mask)
        )
    return np.asarray(found.get("masses", np.zeros(shape)))


def _bin(reg: float, shape: tuple[int, int], tile: Tile, rows: Side, cols: Side) -> Results:
    from scipy.sparse import csr_array

    n, m = tile.shape
    down = csr_array((rows["mass"], (rows["group"], np.arange(n))), (shape[0], n))
    across = csr_array((np.ones(m), (np.arange(m), cols["group"])), (m, shape[1]))
    masses = down @ plan_tile(reg, tile, rows, cols, np.float64) @ across
    return {"masses": masses.toarray() if isinstance(tile, PairTile) else masses}
