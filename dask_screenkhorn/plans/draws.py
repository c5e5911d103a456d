"""Drawing pairs from a plan."""

from functools import partial

import numpy as np

from ..arrays import Array
from ..costs.passes.products import RESOLUTION, Conditional, plan_tile
from ..costs.tiled import TiledCost
from ..kernels.arrivals import arrivals
from ..kernels.pairs import PairTile
from ..kernels.tiles import Tile
from ..runtime.memory import Needs
from ..runtime.passes import WHOLE, Field, Pass, Results, Side
from .coupling import Coupling

DRAW_BYTES = 96  # of the driver's memory for each draw


def draw(
    coupling: Coupling, k: int, rng: np.random.Generator, progress: bool | None
) -> tuple[Array, Array]:
    """Draw k independent pairs: by the cost's own means if it has any, and else in one pass."""
    masses = np.exp(coupling.log_marginals[0] - coupling.log_marginals[0].max())
    if not coupling.cost.has_products:
        with coupling.reproducible().open(progress) as tiles:
            return _in_a_pass(tiles, coupling.conditional(0), masses, k, rng)
    rows = rng.choice(len(masses), k, p=masses / masses.sum())
    with coupling.cost.open(Needs(), progress) as cost:
        cols = cost.draw(coupling.potentials[1], coupling.problem.reg, rows, rng)
    return cost.positions[0][rows], cost.positions[1][cols]


def _in_a_pass(
    tiles: TiledCost, plan: Conditional, masses: Array, k: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw k independent pairs from a plan whose rows sum to 1 and have these masses.

    Each entry is a Poisson process with a rate in proportion to its mass, and the first k arrivals
    are the draws. The arrivals are hashed from the points' keys, so the tiling does not affect
    them.
    """
    shares = masses / masses.sum()
    keys = [  # by rising position, so that a seed gives the same pairs in any order of the points
        rng.integers(2**64, size=len(own), dtype=np.uint64)[own.argsort().argsort()]
        for own in tiles.positions
    ]
    rows = {"f": plan.f, "key": keys[0], "position": tiles.positions[0]}
    cols = {"g": plan.g, "key": keys[1], "position": tiles.positions[1]}
    # Fewer than k arrive with a chance below 1e-20.
    rows["rate"], skipped = (k + 10 * k**0.5 + 40) * shares, plan.skip(tiles.bounds, RESOLUTION[8])
    fields = {"drawn": Field(WHOLE, list.__add__)}
    work = Pass(
        "sample",
        partial(_draw, plan.reg),
        fields,
        rows,
        cols,
        tile_mask=skipped and skipped.tile_mask,
    )
    times, down, across = map(np.concatenate, zip(*tiles.run(work)["drawn"], strict=True))
    first = np.argsort(times)[:k]
    return down[first], across[first]


def _draw(reg: float, tile: Tile, rows: Side, cols: Side) -> Results:
    shares = plan_tile(reg, tile, rows, cols, np.float64)
    if isinstance(tile, PairTile):  # as a matrix of one column, with a row for each pair
        keys = rows["key"][tile.rows] + cols["key"][tile.cols], np.zeros(1, np.uint64)
        found = arrivals(shares.data.reshape(-1, 1), rows["rate"][tile.rows], *keys)
        i, j = (side[found[:, 1].astype(int)] for side in (tile.rows, tile.cols))
    else:
        found = arrivals(shares, rows["rate"].copy(), rows["key"].copy(), cols["key"].copy())
        i, j = found[:, 1:].T.astype(int)
    return {"drawn": [(found[:, 0].copy(), rows["position"][i], cols["position"][j])]}
