"""Choosing the pairs that an unregularised plan is likely to use.

A pair's priority is β_j - C_ij + p_i + q_j, plus `heat` times an exponential number. The highest in
a line are a sample from the entropic plan at that temperature, in which ties fall at random.
"""

import numpy as np

from ..arrays import Array
from .deep import COST, OTHER, PRIORITY, exponential, replace_least
from .jit import compiled
from .masks import Runs
from .scalar import trailing_zeros, wide_vectors
from .tiles import BLOCK, Tile, cost_run


@compiled
def offer_arcs(
    tile: Tile, runs: Runs, scratch: Array, beta: Array, rows: tuple[Array, ...],
    cols: tuple[Array, ...], heat: float, best: Array,
) -> None:  # fmt: skip
    """Each side is (p or q, hashes, positions, heaps). `best` has each row's largest β_j - C_ij."""
    wide_vectors()
    (p, row_hash, row_place, row_heaps), (q, col_hash, col_place, col_heaps) = rows, cols
    bars, priorities, flags = np.empty(BLOCK), np.empty(BLOCK), np.zeros(BLOCK, np.uint8)
    words = flags.view(np.uint64)
    box = 0
    for run in range(runs.starts.size):
        while runs.first[box + 1] <= run:
            box += 1
        start, size = runs.starts[run], runs.stops[run] - runs.starts[run]
        betas, qs, hashes = beta[start:], q[start:], col_hash[start:]
        for j in range(-(-size // 8) * 8):
            bars[j], flags[j] = col_heaps[start + min(j, size - 1), PRIORITY, 0], 0
        for i in range(runs.rows[box], runs.rows[box + 1]):
            if p[i] == -np.inf:
                continue
            costs, own, seed = cost_run(tile, i, start, start + size, scratch), p[i], row_hash[i]
            bar, top = row_heaps[i, PRIORITY, 0], best[i, PRIORITY, 0]
            for j in range(costs.size):
                gain = betas[j] - costs[j]
                priorities[j] = priority = gain + own + qs[j] + heat * exponential(seed, hashes[j])
                flags[j] = (priority > min(bar, bars[j])) | (gain > top)
            for word in range(-(-size // 8)):
                marks = words[word]
                while marks:
                    j = 8 * word + trailing_zeros(marks) // 8
                    marks &= marks - np.uint64(1)
                    priority, cost, col = priorities[j], np.float64(costs[j]), start + j
                    if betas[j] - cost > top:
                        top = replace_least(best[i], betas[j] - cost, col_place[col], cost)
                    if priority > bar:
                        bar = replace_least(row_heaps[i], priority, col_place[col], cost)
                    if priority > bars[j]:
                        bars[j] = replace_least(col_heaps[col], priority, row_place[i], cost)


@compiled
def merge_heaps(into: Array, other: Array) -> None:
    """Leave in `into` each line's highest priorities of both."""
    for i in range(into.shape[0]):
        for k in range(other.shape[2]):
            if other[i, OTHER, k] >= 0 and other[i, PRIORITY, k] > into[i, PRIORITY, 0]:
                replace_least(
                    into[i], other[i, PRIORITY, k], int(other[i, OTHER, k]), other[i, COST, k]
                )


@compiled
def distinct_by_row(rows: Array, cols: Array, n: int, m: int) -> Array:
    """The index of the first arc of each pair, in the order of their rows."""
    ends, order = np.zeros(n + 1, np.int64), np.empty(rows.size, np.int64)
    for row in rows:
        ends[row + 1] += 1
    ends = ends.cumsum()
    for arc in range(rows.size):
        order[ends[rows[arc]]] = arc
        ends[rows[arc]] += 1
    seen, count, first = np.full(m, -1, np.int32), 0, 0
    for row in range(n):
        for arc in order[first : ends[row]]:
            order[count] = arc
            count += seen[cols[arc]] != row
            seen[cols[arc]] = row
        first = ends[row]
    return order[:count]


@compiled
def least_by_row(rows: Array, cols: Array, costs: Array, beta: Array, n: int) -> Array:
    out = np.full(n, np.inf)
    for arc in range(rows.size):
        value = costs[arc] - beta[np.uint32(cols[arc])]
        if value < out[np.uint32(rows[arc])]:
            out[np.uint32(rows[arc])] = value
    return out


@compiled
def reduced_costs(rows: Array, cols: Array, costs: Array, alpha: Array, beta: Array) -> Array:
    """C_ij - β_j - α_i for each arc. The sums are apart, so that the compiler keeps their order."""
    out = np.empty(rows.size)
    for arc in range(rows.size):
        out[arc] = costs[arc] - beta[np.uint32(cols[arc])]
    for arc in range(rows.size):
        out[arc] -= alpha[np.uint32(rows[arc])]
    return out
