"""The Gromov-Wasserstein energy between squared distances, and its linear cost at a plan.

The squared distances within a cloud are the matrix A J Aᵀ, where A has the columns |x|², 1 and x,
and J is small. B is the A of the second cloud. So the energy and its gradient can be had from the
product P B, without any n × n matrix (Scetbon, Peyré and Cuturi 2022).
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.cost import Offsets
from ...costs.linearised import Linear, blended, squared_distances
from ...costs.passes.products import Conditional, plan_tile
from ...costs.tiled import TiledCost
from ...kernels.tiles import Tile, dense
from ...runtime.passes import WHOLE, Pass, Results, Side, summed

POINTS = slice(2, None)  # the columns of A that hold the points
UNRELATED = 0.01  # a correlation below this may be 0 by symmetry alone
NUDGE = 0.05  # the correlation that is then tried


class Space(NamedTuple):
    """One cloud, as its A. Its points and their squared lengths are centred under its weights."""

    A: Array
    mean_square: float

    @classmethod
    def of(cls, points: Array, weights: Array) -> "Space":
        points = points - np.average(points, 0, weights)
        squares = (points * points).sum(axis=1)
        mean = float(np.average(squares, 0, weights))
        return cls(np.column_stack([squares - mean, np.ones(len(points)), points]), mean)

    @property
    def points(self) -> Array:
        return self.A[:, POINTS]

    def axes(self, weights: Array) -> Array:
        """The cloud's principal axes as columns, longest first, each as long as its deviation."""
        variances, axes = np.linalg.eigh((self.points.T * weights) @ self.points)
        used = np.flatnonzero(variances > 1e-10 * variances[-1])[::-1]
        return np.asarray(axes[:, used] * np.sqrt(variances[used]))

    def times_j(self, matrix: Array) -> Array:
        """J times a matrix."""
        return np.vstack(
            [matrix[1], matrix[0] + 2 * self.mean_square * matrix[1], -2 * matrix[POINTS]]
        )


def energy_terms(
    spaces: tuple[Space, Space], marginals: tuple[Array, Array], means: Array
) -> tuple[float, Array]:
    """A number E and a matrix T such that the energy is E + Σ P_ij |(means_i - B_j) T|².

    The energy is Σ (|x_i - x_k|² - |y_j - y_l|²)² P_ij P_kl, and row i of `means` is the mean of B
    under row i of P. E is the energy of sending each source to its mean, and the sum is what the
    spread about those means adds. Both are sums of squares. The usual expansion in second moments
    is not, and it cancels to nothing when the clouds match well.
    """
    (first, second), (rows, cols) = spaces, (np.sqrt(own)[:, None] for own in marginals)
    joint = np.linalg.qr(rows * np.column_stack([first.A, means]), "r")
    x, y = np.hsplit(joint, [first.A.shape[1]])
    mismatch = x @ first.times_j(x.T) - y @ second.times_j(y.T)
    spread = np.asarray(np.linalg.qr(np.vstack([y, cols * second.A]), "r"))
    return float(np.square(mismatch).sum()), second.times_j(spread.T)


def squared_distance_cost(
    tiles: TiledCost, plan: Conditional, masses: Array, u: Array, v: Array
) -> float:
    """Σ P_ij |u_i - v_j|² in one pass, where P is `plan` with its rows scaled to these masses."""
    rows = {"f": plan.f, "mass": masses, "u": u}
    work = Pass(
        "energy", partial(_pay_distances, plan.reg), {"cost": summed(WHOLE)}, rows,
        {"g": plan.g, "v": v}, u.shape[1], plan.visible(tiles.bounds, tiles.dtype),
    )  # fmt: skip
    return float(tiles.run(work).get("cost", 0.0))


def _pay_distances(reg: float, tile: Tile, rows: Side, cols: Side) -> Results:
    plan = plan_tile(reg, tile, rows, cols, np.float64)
    plan *= squared_distances(rows["u"], cols["v"])
    return {"cost": rows["mass"] @ plan.sum(axis=1)}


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


def gradient_factors(
    spaces: tuple[Space, Space], W: Array, mass: float, weight: float
) -> tuple[Array, Array]:
    """Matrices L and R such that `weight` times the energy's gradient is |(A L)_i - (B R)_j|².

    That is up to constants of the rows and of the columns, at a plan with Xᵀ P Y = W. The gradient
    is -16 x_iᵀ W y_j - 4 mass |x_i|² |y_j|².
    """
    left, values, right = np.linalg.svd(W, full_matrices=False)
    sizes = [float(space.A[:, 0].std()) or 1.0 for space in spaces]
    factors = []
    for axes, ratio in ((left, sizes[1] / sizes[0]), (right.T, sizes[0] / sizes[1])):
        factor = np.zeros((len(axes) + 2, len(values) + 1))
        factor[0, 0], factor[POINTS, 1:] = (
            np.sqrt(2 * weight * mass * ratio),
            axes * np.sqrt(8 * weight * values),
        )
        factors.append(factor)
    return factors[0], factors[1]


def nudged(spaces: tuple[Space, Space], weights: tuple[Array, Array], W: Array) -> Array:
    """W with a little correlation between those axes of the two clouds that have none.

    A cloud's symmetry keeps such a correlation at 0 in every iteration, even at a saddle point.
    """
    first, second = map(Space.axes, spaces, weights)
    if not (first.size and second.size):
        return W
    correlations = np.linalg.pinv(first) @ W @ np.linalg.pinv(second).T
    left, values, right = np.linalg.svd(correlations)
    if (related := int((values >= UNRELATED).sum())) == len(values):
        return W
    # Within what is left, the longest axes are paired.
    left, right = left[:, related:], right[related:].T
    left, right = (
        own @ np.linalg.svd(axes @ own)[2][: len(values) - related].T
        for own, axes in ((left, first), (right, second))
    )
    return np.asarray(W + NUDGE * (first @ left) @ (second @ right).T)
