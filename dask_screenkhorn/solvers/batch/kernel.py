"""The Gibbs kernel of a cost that has no tiles, as its products with many vectors."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.passes.marginals import Request


class CostKernel(NamedTuple):
    """exp(-C/reg), through the cost's own methods. Potentials have a row for each histogram."""

    cost: Cost
    reg: float

    def log_products(self, logs: Array, axis: int) -> Array:
        """For each point of side `axis`, the log of its products with the rows of exp(logs)."""
        if self.cost.has_products:
            return self.cost.log_products(logs, self.reg, axis)
        none = np.zeros(self.cost.shape[axis])
        if axis:
            return np.array(
                [self.cost.marginals(Request(f, none, self.reg)).log_cols for f in logs]
            )
        return np.array([self.cost.marginals(Request(none, g, self.reg)).log_rows for g in logs])
