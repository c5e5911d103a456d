"""The pass that draws pairs from a plan."""

from functools import partial

import numpy as np

from ..arrays import Array
from ..engine.passes import ROWS, WHOLE, Field, Pass, Results, Side
from ..kernels.arrivals import arrivals
from ..kernels.tiles import Tile
from .operator import Passes
from .products import RESOLUTION, Conditional, plan_tile

DRAW_BYTES = 96  # on the driver


def draw_pairs(
    passes: Passes, plan: Conditional, masses: Array, k: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The rows and columns of k independent draws, given the masses of the plan's unit rows."""
    plan, shares = plan.within(passes), passes.inward(ROWS, masses / masses.sum())
    keys = [rng.integers(2**64, size=size, dtype=np.uint64) for size in passes.shape]
    rows = {"f": plan.f, "key": passes.inward(0, keys[0]), "name": passes.names(0)}
    cols = {"g": plan.g, "key": passes.inward(1, keys[1]), "name": passes.names(1)}
    # Fewer than k arrive with a chance below 1e-20.
    rows["rate"], skipped = (k + 10 * k**0.5 + 40) * shares, plan.skip(passes, RESOLUTION[8])
    fields = {"drawn": Field(WHOLE, list.__add__)}
    work = Pass(
        "sample", partial(_draw, plan.reg), fields, rows, cols, cover=skipped and skipped.cover
    )
    times, down, across = map(np.concatenate, zip(*passes.run(work)["drawn"], strict=True))
    first = np.argsort(times)[:k]
    return down[first], across[first]


def _draw(reg: float, tile: Tile, rows: Side, cols: Side) -> Results:
    shares = plan_tile(reg, tile, rows, cols, np.float64)
    times, i, j = arrivals(shares, rows["rate"].copy(), rows["key"].copy(), cols["key"].copy()).T
    return {"drawn": [(times.copy(), rows["name"][i.astype(int)], cols["name"][j.astype(int)])]}
