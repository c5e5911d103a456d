"""Questions about what plans and potentials cost, answered in float64 and over every pair."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..engine.passes import COLS, ROWS, WHOLE, Field, Pass, Results, Side, summed
from ..kernels import select
from ..kernels.tiles import BLOCK, Tile, dense, subtile
from .operator import Passes
from .products import Conditional, plan_tile


class Scaled(NamedTuple):
    """The marginals and the cost of diag(x) P diag(y)."""

    rows: Array
    cols: Array
    cost: float


def scaled_sums(passes: Passes, plan: Conditional, x: Array, y: Array) -> Scaled:
    fields = {"rows": summed(ROWS), "cols": summed(COLS), "cost": summed(WHOLE)}
    vectors = {"f": plan.f, "scale": x}, {"g": plan.g, "scale": y}
    return Scaled(**passes.run(Pass("round", partial(_scaled, plan.reg), fields, *vectors)))


def _scaled(reg: float, tile: Tile, rows: Side, cols: Side) -> Results:
    x, y, plan = rows["scale"], cols["scale"], plan_tile(reg, tile, rows, cols, np.float64)
    results = {"rows": x * (plan @ y), "cols": y * (x @ plan)}
    np.multiply(plan, dense(tile), out=plan, where=plan > 0)
    return results | {"cost": float(x @ (plan @ y))}


def rank_one_cost(passes: Passes, left: Array, right: Array) -> float:
    """leftᵀ C right, which is inf if it puts mass on a forbidden pair."""
    work = Pass("round", _bilinear, {"cost": summed(WHOLE)}, {"mass": left}, {"mass": right})
    return float(passes.run(work)["cost"])


def _bilinear(tile: Tile, rows: Side, cols: Side) -> Results:
    i, j = np.flatnonzero(rows["mass"]), np.flatnonzero(cols["mass"])
    costs = dense(subtile(tile, i, j))
    forbidden = costs.max(initial=0) == np.inf
    return {"cost": np.inf if forbidden else rows["mass"][i] @ costs @ cols["mass"][j]}


def c_transform(passes: Passes, potential: Array, axis: int) -> Array:
    """For each line along `axis`, the least of its costs less the other side's potential."""
    fields = {"least": Field(ROWS, np.minimum, np.inf)}
    work = Pass("c-transform", _least, fields, {}, {"potential": potential})
    return np.asarray(passes.run(work.transposed() if axis else work)["least"])


def _least(tile: Tile, rows: Side, cols: Side) -> Results:
    out = np.full(tile.shape[0], np.inf)
    select.c_transform(tile, np.empty(BLOCK, tile.dtype), cols["potential"].copy(), out)
    return {"least": out}
