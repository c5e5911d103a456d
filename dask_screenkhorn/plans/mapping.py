"""Carrying vectors and features through a plan."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Array
from ..costs.passes.products import plan_tile
from ..costs.points.sphere import in_degrees, unit_vectors
from ..costs.tiled import TiledCost
from ..io.arrays import finite_array
from ..io.kinds import is_a
from ..kernels.pairs import PairTile
from ..kernels.tiles import Tile
from ..problem import Problem
from ..runtime.layout import block_edges
from ..runtime.memory import Needs
from ..runtime.passes import WHOLE, Pass, Results, Side, summed
from . import blockwise
from .coupling import Coupling, SparseCoupling

if TYPE_CHECKING:
    import dask.array as da


def features(
    problem: Problem, values: Any, axis: int, name: str | None = None
) -> tuple[Array, tuple[int, ...]]:
    """Check values that are to be carried to side `axis`, with a row for each opposite point.

    Returns them as a matrix, without the points of zero weight, and the shape of one row.
    """
    array = finite_array(values, name or "yx"[axis])
    _check_shape(problem, array.shape, axis, name)
    support = problem.support[1 - axis]
    matrix = array[:, None] if array.ndim == 1 else array
    return matrix[support], array.shape[1:]


def lazy_features(
    problem: Problem, values: "da.Array", axis: int, name: str | None = None
) -> "da.Array":
    """As `features`, but the matrix has all the points, and its entries are checked when read."""
    values = values.copy().compute_chunk_sizes() if np.isnan(values.shape).any() else values
    _check_shape(problem, values.shape, axis, name)
    return blockwise.checked_rows(values, name or "yx"[axis])


def _check_shape(problem: Problem, shape: tuple[int, ...], axis: int, name: str | None) -> None:
    if len(shape) not in (1, 2) or shape[0] != problem.shape[1 - axis]:
        raise ValueError(
            f"{name or 'yx'[axis]} must have one row for each of the {problem.shape[1 - axis]} "
            f"{('targets', 'sources')[axis]}, but has shape {shape}"
        )


def is_lazy(values: object) -> bool:
    return is_a(values, "dask.array", "Array")


def in_kind(out: Array, *given: object) -> Any:
    """A result that had to be computed at once, as a Dask array if an argument was one."""
    return sys.modules["dask.array"].asarray(out) if any(map(is_lazy, given)) else out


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
    return in_kind(out.reshape(len(out), *array.shape[1:]), values)


def carry(
    coupling: Coupling, values: Any, axis: int, normalize: bool, progress: bool | None
) -> Array:
    """Compute P y for axis 0 or Pᵀx for axis 1, divided by the marginal if `normalize`."""
    # The blocks of a lazy plan are dense, which would waste the structure of other kinds of cost.
    cost = coupling.cost
    if is_lazy(values) and isinstance(cost, TiledCost) and cost.size == math.prod(cost.shape):
        return carry_lazily(coupling, values, axis, normalize)
    matrix, shape = features(coupling.problem, values, axis)
    with coupling.cost.open(Needs(width=matrix.shape[1]), progress) as cost:
        out, sums = cost.apply(coupling.conditional(axis), matrix, axis)
    scale = 1 / np.where(sums > 0, sums, 1) if normalize else np.exp(coupling.log_marginals[axis])
    out *= scale[:, None]
    out = coupling.problem.spread(axis, out)
    return in_kind(out.reshape(len(out), *shape), values)


def carry_lazily(
    coupling: Coupling | SparseCoupling, values: "da.Array", axis: int, normalize: bool
) -> Any:
    """As `carry`, from one Dask array to another, and with no work until that is computed."""
    import dask.array as da

    problem = coupling.problem
    matrix = lazy_features(problem, values, axis)
    height = blockwise.block_height(matrix.shape[1])
    if isinstance(coupling, SparseCoupling):
        entries = csr_array((coupling.masses, coupling.arcs[:2]), problem.shape)
        plan = da.from_array(entries, height, name=False, asarray=False)
        scale = np.ones(problem.shape[axis])
    else:
        edges, conditional = block_edges(coupling.tiles.matrix.source), coupling.conditional(axis)
        rows, cols = (min(int(np.diff(own).max()), height) for own in edges)
        plan = replace(coupling, potentials=(conditional.f, conditional.g)).lazy((rows, cols))
        scale = coupling.marginal(axis)
    out = blockwise.product(plan.T if axis else plan, matrix, None if normalize else scale)
    return out[:, 0] if values.ndim == 1 else out


def between(coupling: Coupling, bins: tuple[Array, Array], progress: bool | None) -> Array:
    """The plan's mass between groups of points, given each point's group as a number from 0."""
    shape = (int(bins[0].max()) + 1, int(bins[1].max()) + 1)
    if coupling.cost.has_products:
        return _between_by_products(coupling, bins, shape, progress)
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


def _between_by_products(
    coupling: Coupling, bins: tuple[Array, Array], shape: tuple[int, int], progress: bool | None
) -> Array:
    """As `between`, with one product for each group of the side that has fewer."""
    axis, table = int(shape[0] < shape[1]), np.zeros(sorted(shape))
    own, other = (bins[k][coupling.problem.support[k]] for k in (axis, 1 - axis))
    f, g = coupling.potentials[axis], coupling.potentials[1 - axis]
    with coupling.cost.open(Needs(), progress) as cost:
        for group in np.unique(other):
            logs = cost.log_products(
                np.where(other == group, g, -np.inf), coupling.problem.reg, axis
            )
            table[group] = np.bincount(own, np.exp(f + logs), max(shape))
    return table if axis else table.T


def _bin(reg: float, shape: tuple[int, int], tile: Tile, rows: Side, cols: Side) -> Results:
    n, m = tile.shape
    down = csr_array((rows["mass"], (rows["group"], np.arange(n))), (shape[0], n))
    across = csr_array((np.ones(m), (np.arange(m), cols["group"])), (m, shape[1]))
    masses = down @ plan_tile(reg, tile, rows, cols, np.float64) @ across
    return {"masses": masses.toarray() if isinstance(tile, PairTile) else masses}
