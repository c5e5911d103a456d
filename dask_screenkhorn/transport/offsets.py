"""Constants taken out of a cost's rows and columns, which leaves the plan as it is.

A row whose costs are all 1e18 has a potential of that size, and float64 then loses everything that
is added to it. With the constant out of both, what is left can be resolved.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..costs.cost import Adjustment, Cost


class Offsets(NamedTuple):
    """In the cost's units, for the points of a support."""

    rows: Array
    cols: Array

    def taken_from(self, cost: Cost, support: tuple[Array, Array]) -> Cost:
        rows, cols = np.zeros(cost.shape[0]), np.zeros(cost.shape[1])
        rows[support[0]], cols[support[1]] = self
        return cost.adjusted(Adjustment("offsets", _subtract, rows, cols))

    def paid(self, rows: Array, cols: Array) -> float:
        """What they add to the cost of a plan with these marginals."""
        return float(self.rows @ rows + self.cols @ cols)


def _subtract(tile: Array, rows: Array, cols: Array) -> Array:
    return np.asarray(tile - (rows[:, None] + cols))  # offsets that cancel must do so first


def restored(
    potentials: tuple[Array, Array], offsets: Offsets | None, reg: float
) -> tuple[Array, Array]:
    """Potentials for the cost itself, as nearly as float64 can hold them."""
    (f, g), (rows, cols) = potentials, offsets or (0.0, 0.0)
    return f + rows / reg, g + cols / reg
