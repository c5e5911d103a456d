"""The work that products on a grid have taken, against that of a solve on the cells as points.

Products are far quicker while the kernel spans several cells with weight. Where it does not, as at
a tiny reg or between scattered pixels, the plan is nearly sparse, and a sketch of it serves better.
The unit of work is the time that a product spends on one cell.
"""

import math

from .cells import Cells

CALL = 2_000  # for any product, however small
FEWEST_PRODUCTS = 40  # that a solve by products takes
# A solve on tiles takes the first for itself, the second for each point, and the third for each
# entry that its passes cannot skip.
SOLVE, POINT, ENTRY = 3e6, 600.0, 0.4
DEPTH, MARGIN = 25.0, 24  # such entries lie within so many reg of the plan, plus so many cells
# In units of the least squared spacing: the reg of a stage from which products make slow progress,
# and the final reg from which stages are too many to be worth beginning.
SHARP, NEARLY_EXACT = 0.15, 1e-3


class Effort:
    """A count that a cost shares with those between its nodes."""

    def __init__(self, cells: tuple[Cells, Cells], spacing: tuple[float, ...]) -> None:
        self._cells, self._spacing = cells, spacing
        self._spent = FEWEST_PRODUCTS * _box(cells)

    def add(self, cells: tuple[Cells, Cells], products: int) -> None:
        self._spent += products * _box(cells) + CALL

    def share(self, reg: float, stage: float) -> float:
        """The work so far and the least still to come, over that of a solve on tiles."""
        sizes = map(max, self._cells[0].shape, self._cells[1].shape)
        steps = [step for size, step in zip(sizes, self._spacing, strict=True) if size > 1]
        if min(stage / SHARP, reg / NEARLY_EXACT) < min(steps, default=0) ** 2:
            return math.inf
        (n, m), reach = (own.count for own in self._cells), 2 * math.sqrt(DEPTH * reg)
        seen = max(
            math.prod(
                min((reach / step + MARGIN) / size, 1)
                for size, step in zip(own.shape, self._spacing, strict=True)
            )
            for own in self._cells
        )
        return self._spent / (SOLVE + POINT * (n + m) + ENTRY * n * m * seen)


def _box(cells: tuple[Cells, Cells]) -> int:
    return math.prod(map(max, cells[0].shape, cells[1].shape))
