"""A checksum over every entry of a cost that a user's function computes.

Such a cost cannot be hashed bit by bit, since its last bits may depend on the shapes of the blocks
or on the machine. So each row is summed with fixed random weights, and the sums are compared within
rounding. Saved results and checkpoints hold the checksum, which takes one pass.
"""

from functools import partial

import numpy as np

from ..arrays import Array
from ..kernels.tiles import Tile, dense
from ..runtime.fingerprints import CostChangedError
from ..runtime.passes import ROWS, Pass, Results, Side, summed
from .cost import Cost
from .points.metrics import METRICS
from .ranges import sampled_range
from .tiled import TiledCost

SLACK = 1e-5  # by which each entry may differ, relative to the greater of it and the unit
FORBIDDEN = 1000.0  # stands for the arcsinh of inf, and is above that of any float


def checksum(tiles: TiledCost, expected: Array | None = None) -> Array:
    """The cost's unit, and then each row's sum. Raises if they are not the `expected` ones."""
    unit, m = sampled_range(tiles) if expected is None else expected[0], tiles.shape[1]
    noise = np.sin(np.arange(1.0, m + 1) ** 2)
    weights = {"weight": noise + np.sign(noise)}  # of either sign, and never near 0
    work = Pass("checksum", partial(_row_sums, unit), {"sums": summed(ROWS)}, {}, weights)
    found = np.r_[unit, tiles.run(work)["sums"]]
    if expected is not None and not np.abs(found - expected).max() <= SLACK * m**0.5:
        raise CostChangedError
    return found


def _row_sums(unit: float, tile: Tile, rows: Side, cols: Side) -> Results:
    """The arcsinh keeps one huge cost from hiding the rest of its row."""
    with np.errstate(over="ignore"):
        scaled = np.divide(dense(tile), unit, dtype=np.float64)
    np.clip(np.arcsinh(scaled, out=scaled), -FORBIDDEN, FORBIDDEN, out=scaled)
    return {"sums": scaled @ cols["weight"]}


def known_by_sample(cost: Cost) -> bool:
    """Whether a function computes the cost, so that its fingerprint covers only nine entries."""
    metric = cost.points["metric"] if isinstance(cost, TiledCost) and cost.points else None
    return metric is not None and not (isinstance(metric, str) and metric in METRICS)
