"""Knowing that a cost is still the one that a result or a checkpoint was made from."""

from collections import Counter
from functools import cached_property

from ..arrays import Array
from ..costs.cost import Cost
from .layout import block_edges


class CostChangedError(ValueError):
    """The cost's entries are not those that a result or a checkpoint was made from."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "the cost has changed, or is another one: its fingerprint is not the one recorded. "
            "Give the original cost, or solve again"
        )


class Fingerprint:
    """A cost's fingerprint, once a pass has taken it. It must equal `expected`, if that is given.

    The digests are kept for each block of the cost's lazy form, which can so check itself.
    """

    def __init__(self, cost: Cost, chosen: tuple[Array, Array], expected: str | None) -> None:
        self._cost, self.chosen, self.expected = cost, chosen, expected
        self.value: str | None = None
        self.digests: Counter[tuple[int, int]] = Counter()
        if cost.source.identity:
            self.take(Counter())

    @property
    def pending(self) -> bool:
        return self.value is None

    @cached_property
    def grid(self) -> tuple[Array, Array]:
        """The blocks' boundaries, among the chosen rows and columns."""
        down, across = block_edges(self._cost.source)
        return self.chosen[0].searchsorted(down), self.chosen[1].searchsorted(across)

    def take(self, digests: Counter[tuple[int, int]]) -> None:
        value = self._cost.fingerprint(sum(digests.values()))
        if self.expected not in (None, value):
            raise CostChangedError
        self.value, self.digests = value, digests
