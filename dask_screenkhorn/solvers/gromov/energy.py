"""The Gromov-Wasserstein energy as a function of a plan's moments, and its linear cost there.

With distances A J Aᵀ and B K Bᵀ, the energy Σ (C_ik - D_jl)² P_ij P_kl depends on the plan only
through three small matrices. They are all the state that an iteration has.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...problem import Problem
from .spaces import Space

FAINT = 0.01  # a correlation below this share of the largest possible counts as having that share
THIN = 1e-4  # the least variance that a marginal is taken to have along an axis of its cloud
UNRELATED = 0.01  # a correlation below this may be 0 by symmetry alone
NUDGE, NUDGED_AXES = 0.05, 16  # the correlation that is then tried, and along how many axes
NEGLIGIBLE = 1e-15  # of the cost: what is dropped from it even where reg is smaller


class Moments(NamedTuple):
    """Of a plan P with marginals p and q. Any leading axes are separate plans."""

    cross: Array  # Aᵀ P B
    rows: Array  # Aᵀ diag(p) A
    cols: Array  # Bᵀ diag(q) B


class Vectors(NamedTuple):
    """The energy's gradient as |u_i - v_j|², up to a constant and to those of an exact side."""

    u: Array
    v: Array
    rank: int  # the columns that the two sides share
    constant: float  # that was left out


@dataclass(frozen=True)
class Energy:
    """α times the energy between two spaces, under a problem's constraints."""

    spaces: tuple[Space, Space]
    problem: Problem
    alpha: float

    @cached_property
    def free(self) -> tuple[bool, bool]:
        """Whether each side's marginal may differ from its weights."""
        return not self.problem.is_constrained(0), not self.problem.is_constrained(1)

    @property
    def has_free_mass(self) -> bool:
        return max(self.problem.rho) < np.inf

    @cached_property
    def mass(self) -> float:
        """The plan's total. If that is free, the iteration finds the plan's shape at this total."""
        problem, totals = self.problem, (self.problem.a.sum(), self.problem.b.sum())
        if self.has_free_mass:
            return float(np.sqrt(totals[0]) * np.sqrt(totals[1]))
        return problem.moved or float(totals[self.free[0]])

    @cached_property
    def scale(self) -> float:
        """About the range of the objective over all plans."""
        first, second = (float(np.linalg.norm(space.J[1:])) for space in self.spaces)
        return 4 * self.alpha * self.mass**2 * first * second

    def settled(self, moments: Moments) -> Moments:
        """Take out what the marginal error of an exact side has added."""
        cross, sides = moments.cross.copy(), [moments.rows, moments.cols]
        if not all(self.free):
            cross[..., 1:, 1:] -= cross[..., 1:, :1] * cross[..., :1, 1:] / self.mass
        for axis, lines in enumerate((cross, cross.mT)):
            if not self.free[axis]:
                lines[..., 1:, 0] = 0
                sides[axis] = np.broadcast_to(
                    self.mass * np.eye(lines.shape[-2]), sides[axis].shape
                )
        return Moments(cross, *sides)

    def moments(
        self, masses: tuple[Array, Array], points: tuple[Array, Array], means: Array
    ) -> Moments:
        """Of a plan among some points, given its marginals and the mean of B under each row."""
        (p, q), sides = (own * (self.mass / own.sum()) for own in masses), []
        for space, chosen, own, free in zip(self.spaces, points, (p, q), self.free, strict=True):
            sides.append((space.A[chosen].T * own) @ space.A[chosen] if free else space.J)
        return self.settled(Moments((self.spaces[0].A[points[0]].T * p) @ means, *sides))

    def independent(self) -> Moments:
        """Of the plan abᵀ."""
        rows, cols = (self.mass * np.eye(len(space.J)) for space in self.spaces)
        return Moments(rows[:, :1] * cols[0] / self.mass, rows, cols)

    def of(self, moments: Moments) -> Array:
        """α times the energy, by an expansion that can cancel."""
        J, K = (space.J for space in self.spaces)
        rows, cols = J @ moments.rows, K @ moments.cols
        total = (rows * rows.mT).sum((-1, -2)) + (cols * cols.mT).sum((-1, -2))
        crossed = (J @ moments.cross @ K * moments.cross).sum((-1, -2))
        return np.asarray(self.alpha * (total - 2 * crossed))

    @cached_property
    def units(self) -> Moments:
        """What each moment is multiplied by, so that all are on the scale of a distance."""
        x, y = (
            np.sqrt(own.sizes if any(self.free) else np.abs(np.append(0, own.J.diagonal()[1:])))
            for own in self.spaces
        )
        return Moments(np.outer(x, y), np.outer(x, x) * self.free[0], np.outer(y, y) * self.free[1])

    def size(self, moments: Moments) -> Array:
        """What a change of the moments is relative to. For squared distances it is ‖XᵀPY‖."""
        units = self.units.cross[1:, 1:]
        least = FAINT * self.mass * float(np.linalg.norm(units)) or 1.0
        return np.maximum(np.linalg.norm(units * moments.cross[..., 1:, 1:], axis=(-1, -2)), least)

    def flat(self, moments: Moments) -> Array:
        """The moments that can change, as a vector in which distances mean something."""
        parts = zip(moments, self.units, (True, *self.free), strict=True)
        scaled = [
            (own * unit).reshape(*own.shape[:-2], -1) for own, unit, varies in parts if varies
        ]
        return np.concatenate(scaled, axis=-1)

    def moved(self, moments: Moments, step: Array) -> Moments:
        """The moments after a step in the space of `flat`."""
        parts = []
        for own, unit, varies in zip(moments, self.units, (True, *self.free), strict=True):
            if varies:
                part, step = step[: unit.size].reshape(unit.shape), step[unit.size :]
                own = own + np.divide(part, unit, out=np.zeros(unit.shape), where=unit > 0)
            parts.append(own)
        return Moments(*parts)

    def gradient(self, moments: Moments, reg: float, tol: float, least_rank: int) -> Vectors:
        """The linear cost at a plan, less those of its terms that are negligible beside `tol`.

        It is 2α Σ P_kl (C_ik - D_jl)². The vectors are centred and balanced under the plan's own
        marginals, so that points which match well have nearly the same ones, and passes can skip
        the others. A free side gets one more column, which holds the term of its points alone.
        """
        first, second = self.spaces
        K = 2 * self.alpha * first.J @ moments.cross @ second.J
        (x, root_x), (y, root_y) = map(self._spread, moments[1:])
        left, values, right = np.linalg.svd(root_x @ K[1:, 1:] @ root_y, full_matrices=False)
        left, right = np.linalg.solve(root_x, left), np.linalg.solve(root_y, right.T)
        sizes = values * np.linalg.norm(left, axis=0) * np.linalg.norm(right, axis=0)
        tails, whole = np.sqrt(np.cumsum(sizes[::-1] ** 2)), float(np.linalg.norm(sizes))
        rank = max(int((tails > max(tol * min(reg, whole), NEGLIGIBLE * whole)).sum()), least_rank)
        scales, sides, constant = np.sqrt(values[:rank]), [], 2 * x @ K @ y * all(self.free)
        for axis, (space, mean, factor) in enumerate(((first, x, left), (second, y, right))):
            own = np.zeros((len(space.A), max(rank + sum(self.free), 1)))
            own[:, :rank] = (space.A[:, 1:] - mean[1:]) @ (factor[:, :rank] * scales)
            if self.free[axis]:
                terms = self.own_terms(space.A, moments, axis) - np.square(own).sum(axis=1)
                terms -= 2 * space.A @ (x @ K if axis else K @ y)
                constant += (least := terms[self.problem.support[axis]].min())
                own[:, rank + (axis and self.free[0])] = np.sqrt(np.maximum(terms - least, 0))
            sides.append(own)
        return Vectors(sides[0], sides[1], rank, float(constant))

    def own_terms(self, A: Array, moments: Moments, axis: int) -> Array:
        """2α Σ p_k C_ik² for points of one side, given their rows of its A."""
        rows = A @ self.spaces[axis].J
        return np.asarray(2 * self.alpha * (rows @ moments[1 + axis] * rows).sum(axis=-1))

    def _spread(self, gram: Array) -> tuple[Array, Array]:
        """The mean of a side's A under its marginal, and the root of its covariance."""
        mean = gram[0] / self.mass
        values, axes = np.linalg.eigh(gram[1:, 1:] / self.mass - np.outer(mean[1:], mean[1:]))
        return mean, axes * np.sqrt(np.maximum(values, THIN)) @ axes.T

    def nudged(self, moments: Moments) -> Moments:
        """Add a little correlation between those axes of the two clouds that have none.

        A cloud's symmetry keeps such a correlation at 0 in every iteration, even at a saddle point.
        """
        x, y = (space.axes[:NUDGED_AXES] for space in self.spaces)
        if not (x.size and y.size):
            return moments
        left, values, right = np.linalg.svd(moments.cross[np.ix_(x, y)] / self.mass)
        if (related := int((values >= UNRELATED).sum())) == len(values):
            return moments
        # Within what is left, the longest axes are paired.
        left, right = (
            own @ np.linalg.svd(space.J.diagonal()[axes, None] * own)[2][: len(values) - related].T
            for own, space, axes in zip(
                (left[:, related:], right[related:].T), self.spaces, (x, y), strict=True
            )
        )
        cross = moments.cross.copy()
        cross[np.ix_(x, y)] += NUDGE * self.mass * left @ right.T
        return moments._replace(cross=cross)
