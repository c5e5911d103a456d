"""A guess at the duals of a large square assignment, by an auction with falling steps (ε-scaling).

From poor duals, the last shortest paths each search the whole graph, and from these they are short.
Any β is a valid start for them, so the auction may stop early and cannot make a plan wrong.
"""

import numpy as np

from ...arrays import Array
from ...costs.passes.pricing import Arcs
from ...kernels.auction import bid, margins
from .units import Units

FEWEST = 2**12  # points a side, below which shortest paths are quick by themselves
PHASES, FACTOR = 6, 6.0  # each phase divides the step by this factor
LEFT, LEFT_SHARE = 32, 1e-4  # a phase ends when so few rows have no column, since the last are slow
MOST_BIDS = 40  # for each row in one phase; more suggest that no assignment exists
WIDEST = 1e3  # typical margins: the most that one bid may be, so that a huge cost leaves β small
SAMPLED_ROWS = 1000


def auction_pays(units: Units) -> bool:
    """Whether there are many points, each of one unit. Spare columns would keep too low a β."""
    sides = units.supply, units.demand
    return len(sides[0]) == len(sides[1]) >= FEWEST and all((own == 1).all() for own in sides)


def auctioned(arcs: Arcs, beta: Array) -> Array:
    """Improve β for these arcs, which are in the order of their rows."""
    n, everyone = len(beta), np.arange(len(beta), dtype=np.int32)
    graph = np.append(0, np.bincount(arcs.rows, minlength=n).cumsum()), arcs.cols, arcs.costs
    sample = margins(*graph, beta, everyone[:: n // SAMPLED_ROWS + 1].copy())
    if 2 * len(clear := sample[(sample > 0) & (sample < np.inf)]) < len(sample):
        return beta  # ties make paths short, and bids would break them
    typical = float(np.median(clear))
    for step in typical / FACTOR ** np.arange(PHASES):
        trial, owners, rows, bids = beta.copy(), np.full(n, -1, np.int32), everyone, 0
        while len(rows) > max(LEFT, LEFT_SHARE * n):
            if (bids := bids + len(rows)) > MOST_BIDS * n:
                return beta
            rows = bid(*graph, trial, owners, rows, step, WIDEST * typical)
        beta = trial
    return beta
