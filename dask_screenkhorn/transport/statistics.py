"""The largest, the mean, the median and the spread of a cost's finite entries."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..arrays import Array
from ..costs.boxes import Boxes
from ..costs.cost import Cost
from ..engine.memory import Needs
from ..engine.passes import WHOLE, Field, Pass, Results, Side, summed
from ..kernels.cover import Cover
from ..kernels.tiles import Tile, dense
from .operator import Operator, Passes
from .summing import check_entries

BINS = 2**14
RUNS, RUN = 4, 64  # of sampled lines, which lie together so that few blocks are read


def statistic(cost: Cost, name: str, progress: bool | None) -> tuple[float, float]:
    """One of `STATISTICS`, and the passes that it took."""
    needs = Needs(revisits=name == "median")
    with Operator(cost).open(needs, progress, reorder=name == "max") as passes:
        return STATISTICS[name](passes), passes.count


def _summarise(tile: Tile, rows: Side, cols: Side) -> Results:
    values = dense(tile)
    if not np.isfinite(whole := values.sum(dtype=np.float64)):
        check_entries(values, rows.index, cols.index)
        values = values[np.isfinite(values)]
        whole = values.sum(dtype=np.float64)
    least, most = values.min(initial=np.inf), values.max(initial=-np.inf)
    return {"least": least, "most": most, "sum": whole, "count": values.size}


def _summary(passes: Passes, cover: Cover | None = None) -> Results:
    fields = {"least": Field(WHOLE, min), "most": Field(WHOLE, max)}
    fields |= {"sum": summed(WHOLE), "count": summed(WHOLE)}
    return passes.run(Pass("scale", _summarise, fields, cover=cover))


def maximum(passes: Passes) -> float:
    """In one pass at most."""
    boxes = passes.bounds
    cover = Cover(*boxes.edges, boxes.may_hold_the_largest()) if isinstance(boxes, Boxes) else None
    return float(_summary(passes, cover)["most"])


def mean(passes: Passes) -> float:
    """In one pass."""
    found = _summary(passes)
    return float(found["sum"] / max(found["count"], 1))


def _count(edges: Array, tile: Tile, rows: Side, cols: Side) -> Results:
    values = np.sort(dense(tile), axis=None).astype(np.float64, copy=False)
    return {"below": np.searchsorted(values, edges, "right")}


def median(passes: Passes) -> float:
    """In four passes, to 1e-12 of the range: each narrows a bracket on the two middle entries."""
    found = _summary(passes)
    middle = np.array([[(found["count"] + 1) // 2], [found["count"] // 2 + 1]])
    low, high = np.full(2, float(found["least"])), np.full(2, float(found["most"]))
    for _ in range(3):
        edges = np.linspace(low, high, BINS + 1, axis=1)
        below = passes.run(Pass("scale", partial(_count, edges), {"below": summed(WHOLE)}))["below"]
        at = np.argmax(below >= middle, axis=1)
        low, high = edges[[0, 1], np.maximum(at - 1, 0)], edges[[0, 1], at]
    return float(high.mean())


STATISTICS: dict[str, Callable[[Passes], float]] = {"max": maximum, "mean": mean, "median": median}


def spread(costs: Array) -> float:
    """The range of the costs that a plan might use, less what potentials absorb at once."""
    with np.errstate(invalid="ignore", over="ignore"):
        reduced = costs - costs.min(axis=1, keepdims=True).astype(np.float64)
        reduced -= np.fmin.reduce(reduced, axis=0)
    if not (values := reduced[(reduced > 0) & (reduced < np.inf)]).size:
        return float(np.abs(costs[np.isfinite(costs)]).max(initial=0)) or 1.0
    low, high = np.quantile(values, [0.05, 0.99]).tolist()
    return float(min(high, 1e4 * low))


def sampled_spread(passes: Passes) -> float:
    """The same, from a few rows and columns."""
    return spread(passes.entries(*(np.arange(n) % -(-n // RUNS) < RUN for n in passes.shape)))
