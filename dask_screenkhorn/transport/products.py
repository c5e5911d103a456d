"""Carrying vectors and features through a plan."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..engine.engine import RunsPasses
from ..engine.passes import COLS, ROWS, WHOLE, Field, Pass, Results, Side, summed
from ..kernels.products import both_products, exponentiate
from ..kernels.select import c_transform
from ..kernels.tiles import BLOCK, Tile, readonly
from .logs import finite_or_zero
from .operator import Passes
from .skipping import Negligible, Skipped

# By bytes in a cost: the share of a line that may be skipped, as it would be lost to rounding.
RESOLUTION = {4: 2.0**-24, 8: 2.0**-53}


@dataclass(frozen=True)
class Conditional:
    """A plan whose lines along `axis` each sum to about 1, so that no entry overflows."""

    f: Array
    g: Array
    reg: float
    axis: int

    def within(self, passes: Passes) -> "Conditional":
        return Conditional(passes.inward(0, self.f), passes.inward(1, self.g), self.reg, self.axis)

    def skip(self, passes: Passes, share: float, floors: Array | None = None) -> Skipped | None:
        """Each line may lose this share of 1, or of exp(floors)."""
        floors = np.zeros(passes.shape[self.axis]) if floors is None else floors
        allowed = Negligible(floors, None, share)
        return passes.skip(self.f, self.g, self.reg, allowed.transposed() if self.axis else allowed)


def plan_tile(reg: float, tile: Tile, rows: Side, cols: Side, dtype: Any = None) -> Array:
    """exp(f + g - tile/reg), from the sides' vectors of those names. At most about 1."""
    return exponentials(tile, rows["f"], cols["g"], reg, dtype or tile.dtype)


def exponentials(tile: Tile, f: Array, g: Array, reg: float, dtype: Any) -> Array:
    out = np.empty(tile.shape, dtype)
    exponentiate(readonly(tile), np.empty(BLOCK, tile.dtype), f.copy(), g.copy(), reg, out)
    return out


class Product(NamedTuple):
    values: Array
    sums: Array  # of the plan's lines, as this pass made them


def product(passes: Passes, plan: Conditional, matrix: Array, axis: int, skip: bool) -> Product:
    """The plan times `matrix`, or for axis 1 its transpose times that."""
    plan, matrix = plan.within(passes), passes.inward(1 - axis, matrix)
    skipped = plan.skip(passes, RESOLUTION[passes.dtype.itemsize]) if skip else None
    dtype = np.float32 if passes.dtype == matrix.dtype == np.float32 else np.float64
    vectors = {"f": plan.f}, {"g": plan.g}
    vectors[1 - axis]["values"] = matrix
    fields = dict.fromkeys(Product._fields, summed(axis))
    work = Pass(
        ("pull", "push")[axis], partial(_product, plan.reg, axis, dtype), fields, *vectors,
        width=matrix.shape[1], cover=skipped and skipped.cover,
    )  # fmt: skip
    found, size = passes.run(work), passes.shape[axis]
    if not found:  # no line has any mass
        return Product(np.zeros((size, matrix.shape[1])), np.zeros(size))
    return Product(*(passes.outward(axis, found[name]) for name in Product._fields))


def _product(reg: float, axis: int, dtype: Any, tile: Tile, rows: Side, cols: Side) -> Results:
    plan = plan_tile(reg, tile, rows, cols, dtype)
    plan, values = plan.T if axis else plan, (cols, rows)[axis]["values"].astype(dtype, copy=False)
    found = {"values": plan @ values, "sums": plan @ np.ones(len(values), dtype)}
    return {name: own.astype(np.float64, copy=False) for name, own in found.items()}


class Averages(NamedTuple):
    values: Array
    log_sums: Array


def averages(passes: Passes, potential: Array, reg: float, matrix: Array, axis: int) -> Averages:
    """The mean of `matrix` under each line of exp(potential - C/reg), whose sum is not known.

    The potential and the matrix are the other side's. A line with no allowed pair gets zeros.
    """
    empty = np.r_[-np.inf, np.zeros(matrix.shape[1])]
    fields, cols = {"means": Field(ROWS, _mixed, empty)}, {"g": potential, "values": matrix}
    work = Pass("average", partial(_average, reg), fields, {}, cols, len(empty))
    found = passes.run(work.transposed() if axis else work)["means"]
    return Averages(np.ascontiguousarray(found[:, 1:]), found[:, 0].copy())


def _average(reg: float, tile: Tile, rows: Side, cols: Side) -> Results:
    least = np.full(tile.shape[0], np.inf)
    c_transform(tile, np.empty(BLOCK, tile.dtype), reg * cols["g"], least)
    weights = exponentials(tile, f := finite_or_zero(least / reg), cols["g"], reg, np.float64)
    sums = weights.sum(axis=1, keepdims=True)
    means = weights @ cols["values"] / np.where(sums > 0, sums, 1)
    with np.errstate(divide="ignore"):
        return {"means": np.column_stack([np.log(sums[:, 0]) - f, means])}


def _mixed(x: Array, y: Array) -> Array:
    logs = np.logaddexp(x[:, :1], y[:, :1])
    share = np.exp(y[:, :1] - finite_or_zero(logs))
    return np.column_stack([logs, (1 - share) * x[:, 1:] + share * y[:, 1:]])


def both_ways(tiles: RunsPasses, x: Array, y: Array) -> tuple[Array, Array]:
    """K y and Kᵀx, for tiles that hold a Gibbs kernel K."""
    fields = {"rows": summed(ROWS), "cols": summed(COLS)}
    found = tiles.run(Pass("dual", _both_ways, fields, {"x": x}, {"y": y}))
    return found["rows"], found["cols"]


def _both_ways(tile: Any, rows: Side, cols: Side) -> Results:
    by_row, by_col = both_products(tile, rows["x"].copy(), cols["y"].copy())
    return {"rows": by_row, "cols": by_col}


def between_groups(
    passes: Passes,
    plan: Conditional,
    masses: Array,
    groups: tuple[Array, Array],
    shape: tuple[int, int],
) -> Array:
    """The mass between groups of points, given the rows' masses and each point's group from 0."""
    plan = plan.within(passes)
    skipped = plan.skip(passes, RESOLUTION[passes.dtype.itemsize])
    rows = {
        "f": plan.f,
        "group": passes.inward(ROWS, groups[0]),
        "mass": passes.inward(ROWS, masses),
    }
    cols = {"g": plan.g, "group": passes.inward(COLS, groups[1])}
    visit, fields = partial(_bin, plan.reg, shape), {"masses": summed(WHOLE)}
    work = Pass("coarsen", visit, fields, rows, cols, cover=skipped and skipped.cover)
    return np.asarray(passes.run(work).get("masses", np.zeros(shape)))


def _bin(reg: float, shape: tuple[int, int], tile: Tile, rows: Side, cols: Side) -> Results:
    from scipy.sparse import csr_array

    n, m = tile.shape
    down = csr_array((rows["mass"], (rows["group"], np.arange(n))), (shape[0], n))
    across = csr_array((np.ones(m), (np.arange(m), cols["group"])), (m, shape[1]))
    return {"masses": down @ plan_tile(reg, tile, rows, cols, np.float64) @ across}
