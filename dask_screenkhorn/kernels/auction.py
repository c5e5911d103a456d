"""Bertsekas's auction for a square assignment, on arcs that are in the order of their rows."""

import numpy as np

from ..arrays import Array
from .jit import compiled, inner


@inner
def _two_best(starts: Array, cols: Array, costs: Array, beta: Array, row: int) -> tuple[int, float]:
    """A row's best column, or -1 if it has none, and by how much its second best is worse."""
    best, least, second = np.int32(-1), np.inf, np.inf
    for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
        reduced = costs[at] - beta[np.uint32(cols[at])]
        second = min(second, max(least, reduced))
        best = cols[at] if reduced < least else best
        least = min(least, reduced)
    return int(best), second - least


@compiled
def margins(starts: Array, cols: Array, costs: Array, beta: Array, rows: Array) -> Array:
    """By how much each of these rows prefers its best column to its second best."""
    found = np.empty(rows.size)
    for k in range(rows.size):
        found[k] = _two_best(starts, cols, costs, beta, rows[k])[1]
    return found


@compiled
def bid(
    starts: Array, cols: Array, costs: Array, beta: Array, owners: Array, rows: Array,
    step: float, widest: float,
) -> Array:  # fmt: skip
    """Let each row take its best column, and return the rows that so lose theirs.

    The column's β falls by the row's margin, up to `widest`, and by `step` more.
    """
    losers, count = np.empty_like(rows), 0
    for row in rows:
        col, margin = _two_best(starts, cols, costs, beta, row)
        if col >= 0:
            beta[col] -= min(margin, widest) + step
            losers[count], owners[col] = owners[col], row
            count += losers[count] >= 0
    return losers[:count]
