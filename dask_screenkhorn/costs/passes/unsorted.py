"""A sketch that stays in the pieces that square tiles gave it.

With very many columns, a row's entries are far apart, and each one misses the cache. A piece
touches only its own tiles' parts of the vectors, and needs no sorting.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ...arrays import Array
from ...kernels import sparse
from ...kernels.sparse import Sparse
from ...runtime.runner import in_threads, local_threads
from .sketches import Sketch, Trip

WIDE = 2**18  # columns from which this is quicker than compressed rows


class Unsorted(Sketch):
    """A sketch kept as groups of (row, col, value) records that have no row in common."""

    def __init__(self, groups: list[list[Array]], n: int, m: int) -> None:
        self._groups = [[np.require(piece, requirements="W") for piece in own] for own in groups]
        self.shape, self.size = (n, m), sum(len(piece) for own in groups for piece in own)
        self._threads = max(min(local_threads(), self.size // (2 * m)), 1)

    @cached_property
    def matrix(self) -> Sparse:  # type: ignore[override]
        return Sketch.of([list(own) for own in self._groups], *self.shape).matrix

    def trip(self, v: Array, added: Array, weights: Array, power: float = 0.0) -> Trip:
        sums = added.copy()
        self._each(lambda piece, _: sparse.multiply(piece, v, False, False, sums))
        u = np.exp(weights - power * np.log(sums)) if power else weights * sums
        return Trip(sums, u, self._back(u, squared=False))

    def squares(self, weights: Array) -> Array:
        return self._back(weights, squared=True)

    def census(self, row_rate: Array, col_rate: Array) -> tuple[Array, Array]:
        rows, rates = np.zeros((self.shape[0], 2)), (row_rate, col_rate)
        cols = self._each(
            lambda piece, out: sparse.tally(piece, *rates, rows, out), self.shape[1], 2
        )
        return rows, cols

    def _back(self, u: Array, squared: bool) -> Array:
        return self._each(
            lambda piece, out: sparse.multiply(piece, u, True, squared, out), self.shape[1]
        )

    def _each(self, add: Callable[[Array, Array], Any], *shape: int) -> Array:
        """Threads share the vectors of the rows, and each sums into an array of its own."""

        def own(turn: int) -> Array:
            out = np.zeros(shape)
            for group in self._groups[turn :: self._threads]:
                for piece in group:
                    add(piece, out)
            return out

        total, *others = in_threads(own, range(self._threads))
        for other in others:
            total += other
        return total
