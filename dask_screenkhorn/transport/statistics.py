"""The largest, the mean and the median of a cost's finite entries."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..arrays import Array
from ..engine.engine import Engine
from ..engine.passes import Method, Pass, Results, Side, total
from ..kernels.tiles import Tile, dense
from .sums import check_entries

BINS = 2**14


def _summarise(tile: Tile, rows: Side, cols: Side) -> tuple[Results, Results]:
    values = dense(tile)
    if not np.isfinite(whole := values.sum(dtype=np.float64)):
        check_entries(values, rows.index, cols.index)
        values = values[np.isfinite(values)]
        whole = values.sum(dtype=np.float64)
    return (values.min(initial=np.inf), values.max(initial=-np.inf), whole, values.size), ()


def _summary(engine: Engine) -> Results:
    fields = (total(min), total(max), total(np.add), total(np.add))
    return engine.run(Pass("scale", Method(_summarise, fields)))[0]


def maximum(engine: Engine) -> float:
    """In one pass."""
    return float(_summary(engine)[1])


def mean(engine: Engine) -> float:
    """In one pass."""
    *_, whole, count = _summary(engine)
    return float(whole / max(count, 1))


def _count(edges: Array, tile: Tile, rows: Side, cols: Side) -> tuple[Results, Results]:
    values = np.sort(dense(tile), axis=None).astype(np.float64, copy=False)
    return (np.searchsorted(values, edges, "right"),), ()


def median(engine: Engine) -> float:
    """In four passes, to 1e-12 of the range: each narrows a bracket on the two middle entries."""
    least, most, _, count = _summary(engine)
    middle = np.array([[(count + 1) // 2], [count // 2 + 1]])
    low, high = np.full(2, float(least)), np.full(2, float(most))
    for _ in range(3):
        edges = np.linspace(low, high, BINS + 1, axis=1)
        (below,), _ = engine.run(Pass("scale", Method(partial(_count, edges), (total(np.add),))))
        at = np.argmax(below >= middle, axis=1)
        low, high = edges[[0, 1], np.maximum(at - 1, 0)], edges[[0, 1], at]
    return float(high.mean())


STATISTICS: dict[str, Callable[[Engine], float]] = {"max": maximum, "mean": mean, "median": median}
