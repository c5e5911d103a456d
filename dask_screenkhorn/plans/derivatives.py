"""Σ_j P_ij ∇c(x_i, y_j) for every source, and likewise for every target, in one pass."""

from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..costs.passes.products import Conditional, plan_tile
from ..costs.points.slopes import Slope
from ..costs.tiled import TiledCost
from ..kernels.tiles import ARC, SQUARED, Tile, dense
from ..runtime.passes import COLS, ROWS, Pass, Results, Side, summed

SCRATCH = 2**17  # numbers in a block of pairs' gradients


def point_gradients(
    tiles: TiledCost,
    plan: Conditional,
    masses: Array,
    points: tuple[Array, Array],
    distance: int | Slope,
    factor: float,
) -> tuple[Array, Array]:
    """The gradients in the sources and in the targets, for `plan` with rows of these masses.

    The cost is `factor` times a metric. `distance` is one of the compiled kinds of distance, or
    else the metric's gradient function.
    """
    x, y = points
    if isinstance(distance, int):
        x, y = (own - points[0].mean(axis=0) for own in (x, y))
    visit: Any = _straight if isinstance(distance, int) else _any_slope
    mass = masses / masses.max()
    fields = {"x": summed(ROWS), "y": summed(COLS)}
    work = Pass(
        "gradient", partial(visit, plan.reg, distance, factor), fields,
        {"f": plan.f, "x": x, "mass": mass}, {"g": plan.g, "y": y}, 2 * x.shape[1],
        plan.visible(tiles.bounds, tiles.dtype),
    )  # fmt: skip
    found, scale = tiles.run(work), factor * masses.max()
    return scale * found["x"], scale * found["y"]


def _straight(
    reg: float, distance: int, factor: float, tile: Tile, rows: Side, cols: Side
) -> Results:
    """Sum the gradients by two matrix products, for a metric whose gradient is along x - y."""
    if distance == SQUARED:
        weights, scale = plan_tile(reg, tile, rows, cols), 2.0
    else:  # close pairs cancel in the products, which float64 can afford
        lengths = np.divide(tile := dense(tile), factor, dtype=np.float64)
        lengths = np.sin(lengths, out=lengths) if distance == ARC else lengths
        lengths[lengths <= 0] = np.inf
        weights, scale = np.divide(plan_tile(reg, tile, rows, cols), lengths, out=lengths), 1.0
    x, y, mass = rows["x"], cols["y"], rows["mass"][:, None]
    pulled = weights @ np.column_stack([y, np.ones(len(y))]).astype(weights.dtype)
    pushed = weights.T @ np.column_stack([mass * x, mass]).astype(weights.dtype)
    return {
        "x": scale * mass * (x * pulled[:, -1:] - pulled[:, :-1]),
        "y": scale * (y * pushed[:, -1:] - pushed[:, :-1]),
    }


def _any_slope(reg: float, slope: Slope, _: float, tile: Tile, rows: Side, cols: Side) -> Results:
    """Sum the gradients pair by pair, for any other metric, in blocks of `SCRATCH` numbers."""
    plan, x, y = plan_tile(reg, tile, rows, cols, np.float64), rows["x"], cols["y"]
    plan *= rows["mass"][:, None]
    down, across = np.zeros(x.shape), np.zeros(y.shape)
    side = int((SCRATCH / x.shape[1]) ** 0.5) + 1
    for i in (slice(start, start + side) for start in range(0, len(x), side)):
        for j in (slice(start, start + side) for start in range(0, len(y), side)):
            down[i] += np.einsum("ij,ijk->ik", plan[i, j], slope(x[i, None], y[None, j]))
            across[j] += np.einsum("ij,ijk->jk", plan[i, j], slope(y[None, j], x[i, None]))
    return {"x": down, "y": across}
