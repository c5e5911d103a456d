"""Carrying vectors and features through a plan."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ...kernels.masks import TileMask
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
    """A plan whose lines along `axis` each sum to about 1, so that no entry overflows."""

    f: Array
    g: Array
    reg: float
    axis: int

    def skip(
        self, bounds: Bounds | None, share: float, floors: Array | None = None
    ) -> Skipped | None:
        """Each line may lose this share of 1, or of exp(floors)."""
        floors = np.zeros(len((self.f, self.g)[self.axis])) if floors is None else floors
        allowed = Negligible(floors, None, share)
        return skippable(
            bounds, self.f, self.g, self.reg, allowed.transposed() if self.axis else allowed
        )

    def visible(self, bounds: Bounds | None, dtype: np.dtype[Any]) -> TileMask | None:
        """The cells whose entries a sum in this precision would not lose."""
        skipped = self.skip(bounds, RESOLUTION[dtype.itemsize])
        return skipped and skipped.tile_mask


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


def product(
    passes: RunsPasses, plan: Conditional, matrix: Array, axis: int, bounds: Bounds | None = None
) -> Product:
    """The plan times `matrix`, or for axis 1 its transpose times that."""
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


def _product(reg: float, axis: int, dtype: Any, tile: Tile, rows: Side, cols: Side) -> Results:
    plan = plan_tile(reg, tile, rows, cols, dtype)
    plan, values = plan.T if axis else plan, (cols, rows)[axis]["values"].astype(dtype, copy=False)
    found = {"values": plan @ values, "sums": plan @ np.ones(len(values), dtype)}
    return {name: own.astype(np.float64, copy=False) for name, own in found.items()}
