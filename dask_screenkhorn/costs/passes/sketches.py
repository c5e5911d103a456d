"""A sketch of a plan, held on the driver, and its products with vectors on all the cores."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...kernels import sparse
from ...kernels.sparse import Span, Sparse
from ...runtime.runner import in_threads, local_threads

LEAST_SHARE = 2**17  # entries that repay waking a thread


class Trip(NamedTuple):
    """The two products of `Sketch.trip`: S v, and then Sᵀu for a u that is made from it."""

    sums: Array  # S v, and what was added to it
    u: Array
    back: Array  # Sᵀu


class Sketch:
    """A random sparse matrix S whose expectation is the plan, in compressed rows."""

    def __init__(self, matrix: Sparse) -> None:
        self.matrix, self.size = matrix, len(matrix.values)
        self.shape = len(matrix.starts) - 1, matrix.width
        # Each thread sums into columns of its own, which must stay few beside its entries.
        threads = max(min(local_threads(), self.size // max(LEAST_SHARE, 2 * matrix.width)), 1)
        marks = np.arange(threads, dtype=np.uint64) * np.uint64(self.size // threads)
        self._spans = list(pairwise([*matrix.starts.searchsorted(marks).tolist(), self.shape[0]]))

    @classmethod
    def of(cls, groups: list[list[Array]], n: int, m: int, flipped: bool = False) -> "Sketch":
        """Build a sketch from groups of (row, col, value) records that have no row in common.

        The groups are emptied on the way, to free their memory.
        """
        pieces = [piece for group in groups for piece in group]
        size, threads = sum(map(len, pieces)), local_threads()
        if flipped:
            for piece in pieces:
                piece["row"], piece["col"] = piece["col"].copy(), piece["row"].copy()
        threads = 1 if flipped or size < 2 * LEAST_SHARE else threads
        shares = [[p for group in groups[k::threads] for p in group] for k in range(threads)]
        for group in (*groups, pieces):
            group.clear()
        starts = np.zeros(n + 1, np.uint64)
        in_threads(lambda share: [sparse.count_rows(piece, starts[1:]) for piece in share], shares)
        cursors = np.cumsum(starts, out=starts).copy()
        matrix = Sparse(starts, np.empty(size, np.uint32), np.empty(size, np.float32), m)

        def place(share: list[Array]) -> None:
            while share:
                sparse.place(share.pop(), cursors, matrix)

        in_threads(place, shares)
        return cls(matrix)

    def trip(self, v: Array, added: Array, weights: Array, power: float = 0.0) -> Trip:
        """Compute sums = S v + added, a vector u from the sums, and Sᵀu, in one read of S.

        With a `power`, u is exp(weights) / sums**power, which is a Sinkhorn update. Without one, u
        is weights × sums, as a product with the Hessian needs.
        """
        S, sums, u = self.matrix, added.copy(), np.empty(len(added))

        def own(span: Span) -> Array:
            pairs = np.zeros(2 * len(v))
            pairs[::2] = v
            sparse.there_and_back(S, span, weights, power, sums, u, pairs)
            return pairs[1::2]

        back = sum(in_threads(own, self._spans), np.zeros(len(v)))
        return Trip(sums, u, back)

    def squares(self, weights: Array) -> Array:
        """Return Σ_i weights_i S_ij² for each column."""
        return self._by_column(lambda span, out: sparse.squares(self.matrix, span, weights, out))

    def census(self, row_rate: Array, col_rate: Array) -> tuple[Array, Array]:
        """Count each row's and each column's entries, and those of them kept by chance."""
        S, rows = self.matrix, np.empty((self.shape[0], 2))
        return rows, self._by_column(
            lambda span, out: sparse.census(S, span, row_rate, col_rate, rows, out), 2
        )

    def refilled(
        self, logs: Array, slope: float, offsets: Array, y: Array
    ) -> tuple["Sketch", Array]:
        """Return a sketch with this pattern and the values exp(slope × logs + offsets + y).

        Each row is divided by its largest value, and the logs of those are returned too.
        """
        S, tops = (
            self.matrix._replace(values=np.empty(self.size, np.float32)),
            np.empty(self.shape[0]),
        )
        in_threads(lambda span: sparse.refill(S, span, logs, slope, offsets, y, tops), self._spans)
        return Sketch(S), tops

    def _by_column(self, add: Callable[[Span, Array], None], *shape: int) -> Array:
        def own(span: Span) -> Array:
            add(span, out := np.zeros((self.shape[1], *shape)))
            return out

        total, *others = in_threads(own, self._spans)
        for other in others:
            total += other
        return total
