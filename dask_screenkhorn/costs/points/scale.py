"""The largest, the mean and the median of a cost's finite entries."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...arrays import Array
from ...kernels.masks import TileMask
from ...kernels.tiles import Tile, dense
from ...runtime.memory import Needs
from ...runtime.passes import WHOLE, Field, Pass, Results, Side, summed
from ...runtime.runner import Runner
from ..passes.summing import check_entries
from ..tiled import TiledCost
from .boxes import Boxes
from .nearby import in_best_order

BINS = 2**14


def statistic(cost: TiledCost, name: str, runner: Runner) -> float:
    """Compute one of `STATISTICS` over all the finite entries of a cost."""
    cost = in_best_order(cost, name == "max").on(runner, Needs(revisits=name == "median"))
    try:
        return STATISTICS[name](cost)
    finally:
        cost.release()


def _summarise(tile: Tile, rows: Side, cols: Side) -> Results:
    values = dense(tile)
    if not np.isfinite(whole := values.sum(dtype=np.float64)):
        check_entries(values, rows.index, cols.index)
        values = values[np.isfinite(values)]
        whole = values.sum(dtype=np.float64)
    least, most = values.min(initial=np.inf), values.max(initial=-np.inf)
    return {"least": least, "most": most, "sum": whole, "count": values.size}


def _summary(tiles: TiledCost, tile_mask: TileMask | None = None) -> Results:
    fields = {"least": Field(WHOLE, min), "most": Field(WHOLE, max)}
    fields |= {"sum": summed(WHOLE), "count": summed(WHOLE)}
    return tiles.run(Pass("scale", _summarise, fields, tile_mask=tile_mask))


def maximum(tiles: TiledCost) -> float:
    """Find the largest entry in one pass, which skips the cells that cannot hold it."""
    boxes = tiles.bounds
    tile_mask = (
        TileMask(*boxes.edges, boxes.may_hold_the_largest()) if isinstance(boxes, Boxes) else None
    )
    return float(_summary(tiles, tile_mask)["most"])


def mean(tiles: TiledCost) -> float:
    """Find the mean entry in one pass."""
    found = _summary(tiles)
    return float(found["sum"] / max(found["count"], 1))


def _count(edges: Array, tile: Tile, rows: Side, cols: Side) -> Results:
    values = np.sort(dense(tile), axis=None).astype(np.float64, copy=False)
    return {"below": np.searchsorted(values, edges, "right")}


def median(tiles: TiledCost) -> float:
    """Find the median to 1e-12 of the range, in four passes.

    The first finds the range, and each later one narrows a bracket on the two middle entries.
    """
    found = _summary(tiles)
    middle = np.array([[(found["count"] + 1) // 2], [found["count"] // 2 + 1]])
    low, high = np.full(2, float(found["least"])), np.full(2, float(found["most"]))
    for _ in range(3):
        edges = np.linspace(low, high, BINS + 1, axis=1)
        below = tiles.run(Pass("scale", partial(_count, edges), {"below": summed(WHOLE)}))["below"]
        at = np.argmax(below >= middle, axis=1)
        low, high = edges[[0, 1], np.maximum(at - 1, 0)], edges[[0, 1], at]
    return float(high.mean())


STATISTICS: dict[str, Callable[[TiledCost], float]] = {
    "max": maximum,
    "mean": mean,
    "median": median,
}
