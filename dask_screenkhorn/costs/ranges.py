"""How widely a cost's entries range, which sets the reg that a solve can start from."""

import numpy as np

from ..arrays import Array
from .cost import Cost

MOST_VALUES = 2**17  # from which quantiles are taken


def cost_range(costs: Array) -> float:
    """Estimate the range of the costs that a plan might use, once row and column minima are out."""
    with np.errstate(invalid="ignore", over="ignore"):
        reduced = costs - costs.min(axis=1, keepdims=True).astype(np.float64)
        reduced -= np.fmin.reduce(reduced, axis=0)
    if not (values := reduced[(reduced > 0) & (reduced < np.inf)]).size:
        return float(np.abs(costs[np.isfinite(costs)]).max(initial=0)) or 1.0
    low, high = np.quantile(values[:: values.size // MOST_VALUES + 1], [0.05, 0.99]).tolist()
    return float(min(high, 1e4 * low))


def sampled_range(cost: Cost) -> float:
    """Estimate `cost_range` from the cost's own sample."""
    return cost_range(cost.sample())
