"""The distances within one cloud, as a symmetric factor A J Aᵀ with few columns.

The energy and its gradient then need no n × n matrix (Scetbon, Peyré and Cuturi 2022).
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ...arrays import Array
from ...io.limits import driver_memory
from ..sinkhorn.sampling import stratified

#: Gives the distances from some points, as increasing indices, to all the points.
Rows: TypeAlias = Callable[[Array], Array]

EXACT = 512  # a cloud of at most this many points gets a factor of full rank
WHOLE = 2**21  # entries: the driver reads all of so small a matrix
ENOUGH = 2e-3  # the relative error at which a factor stops growing
PLATEAU = 0.9  # it also stops if twice the rank leaves this share of the error
FIRST_RANK, MOST_RANK = 16, 256
LANDMARKS = 2  # for each column of the factor. With fewer, the fit of J is unstable
CHECKED = 96  # rows on which an error is measured
COPIES = 32  # the driver's memory must be this many times the landmarks' rows


@dataclass(frozen=True)
class Space:
    """A cloud whose distances are A J Aᵀ.

    A's columns are orthonormal under the shares of the weights, and the first is all ones. The
    others are principal axes, by falling importance, so J is diagonal but for its first row and
    column.
    """

    A: Array
    J: Array
    error: float = 0.0  # the root mean square of what A J Aᵀ misses, over that of the distances
    rows: Rows | None = None  # the true distances, if the factor is not exact
    kept: Array | slice = field(default_factory=lambda: slice(None))  # the points that `rows` knows
    projection: Array | None = None  # for squared distances: the centred points are A times this

    @classmethod
    def of_points(cls, points: Array, weights: Array) -> "Space":
        """Squared Euclidean distances, which have an exact factor."""
        columns, mean_square = moment_columns(points, weights)
        J = np.diag(np.full(columns.shape[1], -2.0))
        J[:2, :2] = [[0, 1], [1, 2 * mean_square]]
        A = _orthonormal(np.delete(columns, 1, axis=1), weights)
        shares = weights / weights.sum()
        coefficients = (A.T * shares) @ columns
        space = cls._turned(A, coefficients @ J @ coefficients.T)
        return replace(space, projection=(space.A.T * shares) @ columns[:, 2:])

    @classmethod
    def of_rows(cls, rows: Rows, weights: Array, at_once: bool = False) -> "Space":
        """Any symmetric distances. The rank doubles until rows that it has not seen fit well.

        Where a few rows cost as much as many, as in a store, all it may need are read `at_once`.
        """
        n, shares = len(weights), weights / weights.sum()
        if n * n <= WHOLE:
            return cls._of_matrix(rows(np.arange(n)), shares, rows)
        most = min(MOST_RANK, max(driver_memory() // (COPIES * LANDMARKS * 8 * n), FIRST_RANK))
        # Rows are drawn by weight, but a light point must not be left out for that alone.
        rng, chances = np.random.default_rng(0), (shares + 1 / n) / 2
        order, rank = rng.choice(n, LANDMARKS * most, replace=False, p=chances), FIRST_RANK
        checked, counts = stratified(shares, CHECKED, 0)
        read = _read_ahead(rows, np.union1d(order, checked)) if at_once else rows
        order, unseen = order[~np.isin(order, checked)], read(checked)
        size = float(np.sqrt(counts @ np.square(unseen) @ shares)) or 1.0
        marks, known, error = order[:0], np.empty((0, n)), np.inf
        while True:
            new = np.sort(order[len(marks) : LANDMARKS * rank])
            marks, known = np.append(marks, new), np.vstack([known, read(new)])
            space = cls._of_landmarks(marks, known, shares, rank)
            error, before = space._missed(checked, unseen, counts, shares) / size, error
            if error <= ENOUGH or error > PLATEAU * before or 2 * rank > most:
                return replace(space, error=error, rows=rows)
            rank *= 2

    @classmethod
    def _of_matrix(cls, C: Array, shares: Array, rows: Rows) -> "Space":
        n, root = len(shares), np.sqrt(shares)
        means = C @ shares
        centred = C - means[:, None] - means + means @ shares
        values, vectors = np.linalg.eigh(root[:, None] * centred * root)
        order = np.argsort(-np.abs(values))
        size = float(np.sqrt(shares @ np.square(C) @ shares)) or 1.0
        tails = np.sqrt(np.cumsum(values[order[::-1]] ** 2))[::-1] / size
        rank = int((tails > 1e-13).sum())
        if n > EXACT and rank > MOST_RANK // 4:
            rank = int(np.clip((tails > ENOUGH / 2).sum(), FIRST_RANK, MOST_RANK))
        A = _orthonormal(np.column_stack([vectors[:, order[:rank]] / root[:, None], means]), shares)
        space = cls._turned(A, (A.T * shares) @ C @ (A.T * shares).T)
        error = space._missed(np.arange(n), C, shares, shares) / size
        return replace(space, error=error, rows=rows) if error > 1e-11 else space

    @classmethod
    def _of_landmarks(cls, marks: Array, known: Array, shares: Array, rank: int) -> "Space":
        """A spans most of the landmarks' rows, and J fits those rows by least squares."""
        centred = known - (known @ shares)[:, None]
        vectors = np.linalg.eigh((centred * shares) @ centred.T)[1][:, ::-1]
        A = _orthonormal(centred.T @ vectors[:, :rank], shares)
        # The fit is J A[marks]ᵀ = Aᵀ known for a symmetric J, which is a Lyapunov equation.
        values, turn = np.linalg.eigh(A[marks].T @ A[marks])
        fitted = turn.T @ (A[marks].T @ ((known * shares) @ A)) @ turn
        sums = np.maximum(values[:, None] + values, 1e-9 * values[-1])
        return cls._turned(A, turn @ ((fitted + fitted.T) / sums) @ turn.T)

    @classmethod
    def _turned(cls, A: Array, J: Array) -> "Space":
        """Turn all of A's columns but the first into principal axes."""
        J, turn = (J + J.T) / 2, np.eye(len(J))
        turn[1:, 1:] = np.linalg.eigh(J[1:, 1:])[1]
        sizes = np.linalg.norm(J @ turn, axis=0)
        turn = turn[:, np.append(0, 1 + np.argsort(-sizes[1:], kind="stable"))]
        return cls(A @ turn, turn.T @ J @ turn)

    def _missed(self, points: Array, true: Array, counts: Array, masses: Array) -> float:
        A = self.A[self.kept]
        missed = true - A[points] @ self.J @ A.T
        return float(np.sqrt(counts @ np.square(missed, out=missed) @ masses))

    def missed(self, marginal: Array) -> float:
        """The norm of what the factor misses under a plan's marginal, measured on fresh rows."""
        if not (self.rows and marginal.sum() > 0):
            return 0.0
        n = len(marginal := marginal[self.kept])
        points, counts = stratified(marginal, n if n * n <= WHOLE else CHECKED, 1)
        return self._missed(points, self.rows(points), counts, marginal)

    def truncated(self, rank: int) -> "Space":
        return Space(self.A[:, :rank], self.J[:rank, :rank])

    @cached_property
    def sizes(self) -> Array:
        """How much each of A's columns adds to the distances."""
        return np.asarray(np.linalg.norm(self.J, axis=0))

    @cached_property
    def axes(self) -> Array:
        """The columns of A that are directions in space, as in classical scaling, longest first."""
        values = -np.diagonal(self.J)[1:]
        order = np.argsort(-values, kind="stable")
        return 1 + order[values[order] > 1e-10 * self.sizes.max()]

    def coordinates(self, count: int) -> Array:
        """The points along their first axes. For squared distances that is an isometry."""
        axes = self.axes[:count]
        return np.asarray(self.A[:, axes] * np.sqrt(-np.diagonal(self.J)[axes] / 2))


def _read_ahead(rows: Rows, points: Array) -> Rows:
    values = rows(points)
    return lambda some: values[points.searchsorted(some)]


def moment_columns(points: Array, weights: Array) -> tuple[Array, float]:
    """The columns |x|², 1 and x, of which the first and last are centred; and the mean of |x|²."""
    points = points - np.average(points, 0, weights)
    squares = (points * points).sum(axis=1)
    mean = float(np.average(squares, 0, weights))
    return np.column_stack([squares - mean, np.ones(len(points)), points]), mean


def _orthonormal(columns: Array, weights: Array) -> Array:
    """A column of ones, and an orthonormal basis for what these columns add to it.

    The basis is a product with the columns, so points that coincide keep equal rows.
    """
    shares = weights / weights.sum()
    columns = columns - shares @ columns
    norms = np.sqrt(shares @ np.square(columns))
    columns = columns / np.where(norms > 0, norms, 1)
    for least in (1e-12, 0.5):  # the second round mends the rounding of the first
        if not columns.size:
            break
        triangle = np.linalg.qr(np.sqrt(shares)[:, None] * columns, "r")
        _, values, turn = np.linalg.svd(triangle, full_matrices=False)
        columns = columns @ (turn[values > least].T / values[values > least])
        columns -= shares @ columns
    return np.column_stack([np.ones(len(shares)), columns])
