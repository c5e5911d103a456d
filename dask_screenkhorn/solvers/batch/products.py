"""The marginals of many plans on one cost, from one exponential of each entry.

With φ and γ the largest of the problems' potentials at each point, plan k is diag(u_k) K diag(v_k)
for K = exp(φ + γ - C/reg), and no u or v is above 1. All the marginals are two matrix products.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.passes.products import exponentials
from ...costs.tiled import TiledCost
from ...kernels.scalar import CUTOFF
from ...kernels.tiles import Tile, dense, subtile
from ...runtime.passes import COLS, ROWS, WHOLE, Pass, Results, Side, summed

BLOCK = 2**18  # entries of K that are made at a time, so that they stay in the processor's cache
TRUSTED = 1e-9  # the share of the faintest row or column that underflow may change


class Sums(NamedTuple):
    """Each array has a row for each plan."""

    log_rows: Array
    log_cols: Array
    costs: Array | None  # ⟨P, C⟩, if that was asked for


def sum_plans(
    cost: TiledCost, f: Array, g: Array, reg: float, dtype: type[np.floating], with_costs: bool
) -> Sums | None:
    """Sum the plans exp(f[k] + g[k] - C/reg), each of mass about 1, in one pass.

    Return None unless it is proved that underflow and overflow in `dtype` have changed no sum.
    """
    least, tops = 2 ** CUTOFF[np.dtype(dtype).itemsize], (f.max(axis=0), g.max(axis=0))
    rows, cols = (
        {"top": top, "scalings": np.maximum(np.exp(own - top), least).T.astype(dtype, order="C")}
        for own, top in zip((f, g), tops, strict=True)
    )
    fields = {"rows": summed(ROWS), "cols": summed(COLS)}
    fields |= {"costs": summed(WHOLE)} if with_costs else {}
    visit = partial(_visit, reg, with_costs)
    found = cost.run(Pass("sweep", visit, fields, rows, cols, width=2 * len(f)))
    Kv, Ku, costs = found["rows"].T, found["cols"].T, found.get("costs")
    # Each v is 1 in some problem, so no entry of K exceeds the largest of Kv. A term of a sum is
    # changed only if K, a scaling or their product is below `least`.
    lost = 2 * least * max(cost.shape) * float(np.max(Kv, initial=1.0))
    if not (lost < TRUSTED * np.minimum(Kv.min(), Ku.min()) and Kv.max() < least**-0.5):
        return None
    if costs is not None and not np.isfinite(costs).all():
        return None
    return Sums(f - tops[0] + np.log(Kv), g - tops[1] + np.log(Ku), costs)


def _visit(reg: float, with_costs: bool, tile: Tile, rows: Side, cols: Side) -> Results:
    u, v = rows["scalings"], cols["scalings"]
    Kv, Ku, costs = np.zeros(u.shape), np.zeros(v.shape), np.zeros(u.shape[1])
    height = max(BLOCK // len(cols), 128)
    with np.errstate(over="ignore", invalid="ignore"):  # the caller sees it in the sums
        for start in range(0, len(rows), height):
            some = slice(start, start + height)
            block = dense(subtile(tile, some, slice(None)))
            K = exponentials(block, rows["top"][some], cols["top"], reg, u.dtype)
            Kv[some] = K @ v
            Ku += K.T @ u[some]
            if with_costs:
                K *= np.minimum(block, np.finfo(K.dtype).max)  # a forbidden pair adds nothing
                costs += (u[some] * (K @ v)).sum(axis=0, dtype=np.float64)
    return {"rows": Kv, "cols": Ku} | ({"costs": costs} if with_costs else {})
