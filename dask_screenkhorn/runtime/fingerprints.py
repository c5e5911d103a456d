"""Knowing that a cost is still the one that a result or a checkpoint was made from."""

from collections import Counter
from functools import cached_property

from ..arrays import Array
from .layout import block_edges
from .source import Matrix


class CostChangedError(ValueError):
    """The cost's entries are not those that a result or a checkpoint was made from."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "the cost has changed, or is another one: its fingerprint is not the one recorded. "
            "Give the original cost, or solve again"
        )


class Fingerprint:
    """A hash of a matrix's chosen entries, which the first pass takes as it reads them.

    It must equal `expected`, if that is given. It is the sum of one digest for each block of the
    matrix's Dask array, so that each block can check itself when it is computed.
    """

    def __init__(self, matrix: Matrix, chosen: tuple[Array, Array], expected: str | None) -> None:
        self._matrix, self.chosen, self.expected = matrix, chosen, expected
        self.value: str | None = None
        self.digests: Counter[tuple[int, int]] = Counter()
        if matrix.source.identity:
            self.take(Counter())

    @property
    def pending(self) -> bool:
        return self.value is None

    @cached_property
    def grid(self) -> tuple[Array, Array]:
        """The blocks' boundaries, among the chosen rows and columns."""
        down, across = block_edges(self._matrix.source)
        return self.chosen[0].searchsorted(down), self.chosen[1].searchsorted(across)

    def take(self, digests: Counter[tuple[int, int]]) -> None:
        value = self._matrix.fingerprint(sum(digests.values()))
        if self.expected not in (None, value):
            value = self._matrix.fingerprint(sum(digests.values()), self._matrix.source.alias())
            if value != self.expected:
                raise CostChangedError
        self.value, self.digests = value, digests
