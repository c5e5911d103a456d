"""A plan's energy and what it pays for M, summed so that nothing cancels."""

from functools import partial

import numpy as np

from ...arrays import Array
from ...costs.cost import Offsets
from ...costs.linearised import Linear, blended, squared_distances
from ...costs.passes.products import Conditional, plan_tile
from ...costs.tiled import TiledCost
from ...kernels.tiles import Tile, dense
from ...runtime.passes import WHOLE, Pass, Results, Side, summed
from .spaces import Space


def energy_terms(
    spaces: tuple[Space, Space], marginals: tuple[Array, Array], means: Array
) -> tuple[float, Array]:
    """A number E and a matrix T such that the energy is E + Σ P_ij |(means_i - B_j) T|².

    B is the second cloud's A, and row i of `means` is the mean of B under row i of P. E is the
    energy of sending each source to its mean, and the sum is what the spread about those means
    adds. Both are sums of squares. The usual expansion in second moments is not, and it cancels to
    nothing when the clouds match well.
    """
    (first, second), (rows, cols) = spaces, (np.sqrt(own)[:, None] for own in marginals)
    joint = np.linalg.qr(rows * np.column_stack([first.A, means]), "r")
    x, y = np.hsplit(joint, [first.A.shape[1]])
    mismatch = x @ first.J @ x.T - y @ second.J @ y.T
    spread = np.asarray(np.linalg.qr(np.vstack([y, cols * second.A]), "r"))
    return float(np.square(mismatch).sum()), second.J @ spread.T


def squared_distance_cost(
    tiles: TiledCost, plan: Conditional, masses: Array, pairs: list[tuple[Array, Array]]
) -> list[float]:
    """Σ P_ij |u_i - v_j|² for each pair (u, v), in one pass.

    P is `plan` with its rows scaled to these masses.
    """
    rows = {"f": plan.f, "mass": masses} | {f"u{k}": u for k, (u, _) in enumerate(pairs)}
    cols = {"g": plan.g} | {f"v{k}": v for k, (_, v) in enumerate(pairs)}
    fields = {str(k): summed(WHOLE) for k in range(len(pairs))}
    work = Pass(
        "energy", partial(_pay_distances, plan.reg, len(pairs)), fields, rows, cols,
        sum(u.shape[1] for u, _ in pairs), plan.visible(tiles.bounds, tiles.dtype),
    )  # fmt: skip
    found = tiles.run(work)
    return [float(found.get(name, 0.0)) for name in fields]


def _pay_distances(reg: float, count: int, tile: Tile, rows: Side, cols: Side) -> Results:
    plan, paid = plan_tile(reg, tile, rows, cols, np.float64), {}
    for k in range(count):
        distances = squared_distances(rows[f"u{k}"], cols[f"v{k}"])
        paid[str(k)] = rows["mass"] @ np.einsum("ij,ij->i", plan, distances)
    return paid


def direct_cost(
    tiles: TiledCost, plan: Conditional, masses: Array, linear: Linear, offsets: Offsets | None
) -> float:
    """⟨P, M⟩ in one pass over M itself, for a plan on the `linear` cost less its `offsets`.

    M can be far smaller than the rest of that cost, and so cannot be had by a subtraction.
    """
    down, across = offsets or map(np.zeros, tiles.shape)
    rows = {"f": plan.f, "mass": masses, "u": linear.u[tiles.positions[0]], "offset": down}
    cols = {"g": plan.g, "v": linear.v[tiles.positions[1]], "offset": across}
    visit, fields = partial(_pay_direct, plan.reg, linear.share), {"cost": summed(WHOLE)}
    return float(tiles.run(Pass("energy", visit, fields, rows, cols, linear.u.shape[1]))["cost"])


def _pay_direct(reg: float, share: float, tile: Tile, rows: Side, cols: Side) -> Results:
    M = dense(tile)
    cost = blended(share, M, rows["u"], cols["v"]).astype(M.dtype, copy=False)
    cost -= rows["offset"][:, None] + cols["offset"]
    plan = plan_tile(reg, cost, rows, cols, np.float64)
    np.multiply(plan, M, out=plan, where=plan > 0)
    return {"cost": rows["mass"] @ plan.sum(axis=1)}
