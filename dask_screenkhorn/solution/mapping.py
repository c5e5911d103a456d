"""Carrying vectors and features through a plan."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Array
from ..engine.passes import SUM, Method, Pass, Results, Side, total
from ..io.arrays import finite_array
from ..kernels.tiles import Tile
from .coupling import Coupling, plan_tile


def features(coupling: Coupling, values: Any, axis: int) -> tuple[Array, tuple[int, ...]]:
    """Values that go to side `axis`, as a matrix on the other side's support, and their shape."""
    name, size = (("y", len(coupling.problem.b)), ("x", len(coupling.problem.a)))[axis]
    array = finite_array(values, name)
    if array.ndim not in (1, 2) or len(array) != size:
        raise ValueError(
            f"{name} must have one row for each of the {size} {('targets', 'sources')[axis]}, but "
            f"has shape {array.shape}"
        )
    support = coupling.problem.support[1 - axis]
    matrix = array[:, None] if array.ndim == 1 else array
    return matrix if len(support) == size else matrix[support], array.shape[1:]


def product(
    coupling: Coupling,
    potentials: tuple[Array, Array],
    matrix: Array,
    axis: int,
    progress: bool | None,
) -> Array:
    """The plan with these potentials times `matrix`, or for axis 1 its transpose times that."""
    single = coupling.cost.dtype == matrix.dtype == np.float32
    kernel = partial(_product, coupling.problem.reg, axis, np.float32 if single else np.float64)
    f, g = potentials
    if axis == 0:
        work = Pass("pull", Method(kernel, row_fields=(SUM,)), (f,), (g, matrix))
    else:
        work = Pass("push", Method(kernel, col_fields=(SUM,)), (f, matrix), (g,))
    with coupling.engine(progress, matrix.shape[1]) as engine:
        return np.require(engine.run(work, matrix.shape[1])[axis][0], requirements="W")


def carry(
    coupling: Coupling, values: Any, axis: int, normalize: bool, progress: bool | None
) -> Array:
    """P y for axis 0 and Pᵀx for axis 1, over the marginal if `normalize`."""
    matrix, shape = features(coupling, values, axis)
    out = product(coupling, coupling.conditional(axis), matrix, axis, progress)
    if not normalize:
        out *= np.exp(coupling.log_marginals[axis])[:, None]
    out = coupling.problem.spread(axis, out, 0.0)
    return out.reshape(len(out), *shape)


def _product(
    reg: float, axis: int, dtype: Any, tile: Tile, rows: Side, cols: Side
) -> tuple[Results, Results]:
    plan = plan_tile(reg, tile, rows, cols, dtype)
    if axis == 0:
        return ((plan @ cols.data[1].astype(dtype, copy=False)).astype(np.float64, copy=False),), ()
    return (), ((plan.T @ rows.data[1].astype(dtype, copy=False)).astype(np.float64, copy=False),)


def coarsen(coupling: Coupling, bins: tuple[Array, Array], progress: bool | None) -> Array:
    """The plan's mass between groups of points, given each point's group as a number from 0."""
    shape = (int(bins[0].max()) + 1, int(bins[1].max()) + 1)
    (f, g), (rows, cols) = coupling.conditional(0), coupling.problem.support
    method = Method(partial(_bin, coupling.problem.reg, shape), (total(np.add),))
    row_data = (f, bins[0][rows], np.exp(coupling.log_marginals[0]))
    with coupling.engine(progress) as engine:
        return np.asarray(engine.run(Pass("coarsen", method, row_data, (g, bins[1][cols])))[0][0])


def _bin(
    reg: float, shape: tuple[int, int], tile: Tile, rows: Side, cols: Side
) -> tuple[Results, Results]:
    n, m = tile.shape
    down = csr_array((rows.data[2], (rows.data[1], np.arange(n))), (shape[0], n))
    across = csr_array((np.ones(m), (np.arange(m), cols.data[1])), (m, shape[1]))
    return (down @ plan_tile(reg, tile, rows, cols, np.float64) @ across,), ()
