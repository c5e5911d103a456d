"""The Gromov-Wasserstein energy between squared distances, and its linear cost at a plan.

Squared distances within a cloud are A J Aᵀ, where A has the columns |x|², 1 and x. So all that
matters of a plan P is its marginals and Aᵀ P B (Scetbon, Peyré and Cuturi 2022).
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..costs.cost import Adjustment, Cost

POINTS = slice(2, None)  # among the columns of A
UNRELATED, NUDGE = 0.01, 0.05  # correlations


class Linear(NamedTuple):
    """The cost |u_i - v_j|² + share × M_ij."""

    u: Array
    v: Array
    share: float

    def on(self, M: Cost) -> Cost:
        return M.adjusted(
            Adjustment(f"linear {self.share}", partial(_blend, self.share), self.u, self.v)
        )

    @property
    def norms(self) -> tuple[Array, Array]:
        """|u_i|² and |v_j|²."""
        return np.square(self.u, dtype=float).sum(1), np.square(self.v, dtype=float).sum(1)

    def own_cost(self, rows: Array, cols: Array, pulled_v: Array) -> float:
        """Without M, of a plan with these marginals and this P v."""
        down, across = self.norms
        return float(rows @ down + cols @ across - 2 * (self.u * pulled_v).sum())


def _blend(share: float, tile: Array, u: Array, v: Array) -> Array:
    out = u @ (-2 * v).T
    out += (u * u).sum(axis=1)[:, None]
    out += (v * v).sum(axis=1)
    out += share * tile
    return np.asarray(out)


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
        """The principal axes that it has, longest first, as columns times their deviations."""
        variances, axes = np.linalg.eigh((self.points.T * weights) @ self.points)
        used = np.flatnonzero(variances > 1e-10 * variances[-1])[::-1]
        return np.asarray(axes[:, used] * np.sqrt(variances[used]))

    def times_j(self, matrix: Array) -> Array:
        """J times a matrix."""
        return np.vstack(
            [matrix[1], matrix[0] + 2 * self.mean_square * matrix[1], -2 * matrix[POINTS]]
        )

    def own_energy(self, marginal: Array) -> float:
        moments = self.times_j((self.A.T * marginal) @ self.A)
        return float((moments * moments.T).sum())


def energy(spaces: tuple[Space, Space], marginals: tuple[Array, Array], cross: Array) -> float:
    """Σ (|x_i - x_k|² - |y_j - y_l|²)² P_ij P_kl, for `cross` = Aᵀ P B."""
    first, second = spaces
    shared = (first.times_j(cross) * second.times_j(cross.T).T).sum()
    return max(
        first.own_energy(marginals[0]) + second.own_energy(marginals[1]) - 2 * float(shared), 0.0
    )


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
    """W with a little correlation along the axes that have none.

    A cloud's symmetry keeps that at 0 in every iteration, even where any would lower the energy.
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
