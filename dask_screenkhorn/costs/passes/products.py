"""The pass that multiplies a plan by a matrix of values, for `push` and `pull`."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...arrays import Array
from ...kernels.masks import TileMask
from ...kernels.pairs import PairTile
from ...kernels.products import exponentiate
from ...kernels.tiles import BLOCK, Tile, readonly
from ...runtime.engine import RunsPasses
from ...runtime.passes import Pass, Results, Side, summed
from .bounds import Bounds
from .skipping import Negligible, Skipped, skippable

# By bytes in a cost: the share of a line that may be skipped, as it would be lost to rounding.
RESOLUTION = {4: 2.0**-24, 8: 2.0**-53}


@dataclass(frozen=True)
class Conditional:
    """The plan exp(f_i + g_j - C_ij / reg), scaled so that no entry overflows.

    Its rows (axis 0) or its columns (axis 1) each sum to about 1. The scaling is already in `f` and
    `g`, so a new kind of cost may ignore `axis` and the methods, which serve to skip tiles.
    """

    f: Array
    g: Array
    reg: float
    axis: int

    def skip(
        self, bounds: Bounds | None, share: float, floors: Array | None = None
    ) -> Skipped | None:
        """Choose cells to skip, so that a line loses at most `share` of 1, or of exp(floors)."""
        floors = np.zeros(len((self.f, self.g)[self.axis])) if floors is None else floors
        allowed = Negligible(floors, None, share)
        return skippable(
            bounds, self.f, self.g, self.reg, allowed.transposed() if self.axis else allowed
        )

    def visible(self, bounds: Bounds | None, dtype: np.dtype[Any]) -> TileMask | None:
        """Mark the cells whose entries are large enough to change a sum in this precision."""
        skipped = self.skip(bounds, RESOLUTION[dtype.itemsize])
        return skipped and skipped.tile_mask


def plan_tile(
    reg: float, tile: Tile, rows: Side, cols: Side, dtype: DTypeLike | None = None
) -> Any:
    """Return the plan on a tile, from the potentials `rows["f"]` and `cols["g"]`.

    On a list of pairs it is a SciPy COO matrix, whose entries are in the list's order.
    """
    if isinstance(tile, PairTile):
        logs = cols["g"][tile.cols] - np.divide(tile.costs, reg, dtype=np.float64)
        return tile.matrix(np.exp(logs + rows["f"][tile.rows]))
    return exponentials(tile, rows["f"], cols["g"], reg, dtype or tile.dtype)


def exponentials(tile: Tile, f: Array, g: Array, reg: float, dtype: DTypeLike) -> Array:
    out = np.empty(tile.shape, dtype)
    exponentiate(readonly(tile), np.empty(BLOCK, tile.dtype), f.copy(), g.copy(), reg, out)
    return out


class Product(NamedTuple):
    """The answer of `Cost.apply`."""

    values: Array  # P @ values, or Pᵀ @ values
    sums: Array  # P1, or Pᵀ1, from the same entries, so that the ratio is a true mean


def product(
    passes: RunsPasses, plan: Conditional, matrix: Array, axis: int, bounds: Bounds | None = None
) -> Product:
    """Compute P @ matrix for axis 0, or Pᵀ @ matrix for axis 1, in one pass."""
    dtype = np.float32 if passes.dtype == matrix.dtype == np.float32 else np.float64
    vectors = {"f": plan.f}, {"g": plan.g}
    vectors[1 - axis]["values"] = matrix
    fields = dict.fromkeys(Product._fields, summed(axis))
    work = Pass(
        ("pull", "push")[axis], partial(_product, plan.reg, axis, dtype), fields, *vectors,
        width=matrix.shape[1], tile_mask=plan.visible(bounds, passes.dtype),
    )  # fmt: skip
    found, size = passes.run(work), len((plan.f, plan.g)[axis])
    if not found:  # no line has any mass
        return Product(np.zeros((size, matrix.shape[1])), np.zeros(size))
    return Product(**found)


def _product(
    reg: float, axis: int, dtype: DTypeLike, tile: Tile, rows: Side, cols: Side
) -> Results:
    plan = plan_tile(reg, tile, rows, cols, dtype)
    plan, values = plan.T if axis else plan, (cols, rows)[axis]["values"].astype(dtype, copy=False)
    found = {"values": plan @ values, "sums": plan @ np.ones(len(values), dtype)}
    return {name: own.astype(np.float64, copy=False) for name, own in found.items()}
