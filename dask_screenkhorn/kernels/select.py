"""Picking out the largest entries of each row."""

from typing import Any

import numpy as np

from ..arrays import Array
from .jit import compiled, inner
from .scalar import LOG2E, larger
from .tiles import BLOCK, Tile, cost_run

MATCH = np.dtype([("loss", np.float64), ("col", np.int64)])


@compiled
def best_matches(
    tile: Tile, scratch: Array, g: Array, reg: float, names: Array, out: Array
) -> None:
    """Leave in each row of `out`, as a heap, the least values of C/reg - g and their columns.

    `out` starts as (inf, -1). Ties go to the lower name.
    """
    slope = 1 / reg
    for start in range(0, g.size, BLOCK):
        for i in range(out.shape[0]):
            costs = cost_run(tile, i, start, min(start + BLOCK, g.size), scratch)
            gs, worst = g[start:], out[i, 0]["loss"]
            for j in range(costs.size):
                loss = slope * costs[j] - gs[j]
                if loss <= worst and _worse(out[i, 0], loss, names[start + j]):
                    worst = _replace_worst(out[i], loss, names[start + j])


@inner
def _replace_worst(heap: Array, loss: float, col: int) -> float:
    at = 0
    while 2 * at + 1 < heap.size:
        child = 2 * at + 1
        if child + 1 < heap.size and _worse(
            heap[child + 1], heap[child]["loss"], heap[child]["col"]
        ):
            child += 1
        if not _worse(heap[child], loss, col):
            break
        heap[at]["loss"], heap[at]["col"] = heap[child]["loss"], heap[child]["col"]
        at = child
    heap[at]["loss"], heap[at]["col"] = loss, col
    return heap[0]["loss"]


@inner
def _worse(match: Any, loss: float, col: int) -> bool:
    return match["loss"] > loss or (match["loss"] == loss and match["col"] > col)


@compiled
def c_transform(tile: Tile, scratch: Array, psi: Array, out: Array) -> None:
    """out_i = min_j (C_ij - psi_j); `out` starts as inf."""
    for start in range(0, psi.size, BLOCK):
        for i in range(out.size):
            costs = cost_run(tile, i, start, min(start + BLOCK, psi.size), scratch)
            values, top = psi[start:], -out[i]
            for j in range(costs.size):
                top = larger(top, values[j] - costs[j])
            out[i] = -top


@compiled
def reach(tile: Tile, scratch: Array, rank: Array, out: Array) -> None:
    """out_j = the highest rank of a row that may send to column j; `out` starts as -inf."""
    for i in range(rank.size):
        for start in range(0, out.size, BLOCK):
            costs = cost_run(tile, i, start, min(start + BLOCK, out.size), scratch)
            best, own = out[start:], rank[i]
            for j in range(costs.size):
                best[j] = own if (costs[j] < np.inf) & (own > best[j]) else best[j]


@compiled
def octaves(shares: Array, count: int) -> Array:
    """For each row, the sum and the number of its entries in (2**-(k+1), 2**-k], for each k.

    The first octave is open above and the last one below. Zeros are left out.
    """
    out = np.zeros((shares.shape[0], 2, count))
    for i in range(shares.shape[0]):
        for share in shares[i]:
            if share > 0:
                k = min(max(int(-np.log(share) * LOG2E), 0), count - 1)
                out[i, 0, k] += share
                out[i, 1, k] += 1
    return out
