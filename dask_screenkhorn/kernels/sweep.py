"""One read of a tile gives the marginals of P = exp(f + g - C/reg), its cost, and a sketch.

Exponents are formed in float64 and shifted by their maximum before they are rounded to the
tile's precision, so a float32 cost loses nothing to a small `reg` or to a large offset. Rows go
in strips and columns in blocks, which keeps the work in cache however wide the tile is.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import inner, kernel
from .scalar import LN2, LOG2E, draw, exp2, larger, like, trailing_zeros, wide_vectors
from .tiles import BLOCK, Tile, cost_run

STRIP = 8

# Row weights are multiplied by 2**LIFT, so that their products with exponentials stay normal.
LIFT = 100.0

ENTRY = np.dtype([("row", np.int32), ("col", np.int32), ("value", np.float32)])


class Sampling(NamedTuple):
    """Entry (i, j) is kept with probability p = min(1, P_ij (row_rate_i + col_rate_j)).

    It is recorded as P_ij / p in `out`, until that is full. P is in units of exp(log_unit).
    """

    row_rate: Array
    col_rate: Array
    row_hash: Array
    col_hash: Array
    log_unit: float
    out: Array


@kernel
def sweep(
    tile: Tile, scratch: Array, base: Array, g: Array, reg: float, fit: float, sampling: Sampling
) -> tuple[Array, Array, Array, Array, bool, int]:
    """Sum P over a tile, with f = base - fit * L and L_i = log Σ_j exp(g_j - C_ij/reg).

    `scratch` is STRIP zeroed rows of the tile's width and precision. Returns L; each row's mean
    of C and of g - C/reg - L under P; the logs of the column sums, which omit terms below
    2**CUTOFF of the tile's largest; whether a cost was infinite; and the count of entries kept.
    """
    wide_vectors()
    n, m = base.size, g.size
    blocks = -(-m // BLOCK)
    log_rows, mean_cost, mean_log = np.empty(n), np.zeros(n), np.zeros(n)
    cols, col_shift = np.zeros(m), np.full(blocks, -np.inf)
    stats = np.empty((STRIP, blocks, 4))  # a block's shift and its three sums
    levels = np.empty((blocks, STRIP))  # log2 of the factor from `scratch` to P
    weights = np.empty(STRIP, scratch.dtype)
    costs, shifted = np.empty(BLOCK, scratch.dtype), np.empty(BLOCK, scratch.dtype)
    exponents = np.empty(BLOCK)
    flags = np.empty(BLOCK, np.uint8)
    words = flags.view(np.uint64)
    g2, slope = g * LOG2E, LOG2E / reg
    forbidden, kept = False, 0

    for first in range(0, n, STRIP):
        height = min(STRIP, n - first)
        for block in range(blocks):
            start, stop = block * BLOCK, min(m, (block + 1) * BLOCK)
            for k in range(height):
                run = cost_run(tile, first + k, start, stop, costs)
                forbidden |= _exponentiate(
                    run, g2[start:], slope, exponents, shifted, scratch[k, start:], stats[k, block]
                )

        levels[:] = -np.inf
        for k in range(height):
            i = first + k
            log_rows[i], mean_cost[i], mean_log[i] = _close_row(stats[k])
            if log_rows[i] > -np.inf:
                for block in range(blocks):
                    levels[block, k] = (base[i] - fit * log_rows[i]) * LOG2E + stats[k, block, 0]

        for block in range(blocks):
            start, stop = block * BLOCK, min(m, (block + 1) * BLOCK)
            col_shift[block] = _add_strip(
                scratch, start, levels[block], weights, cols[start:stop], col_shift[block]
            )
            for k in range(height if sampling.out.size else 0):
                values, level = scratch[k, start:stop], levels[block, k]
                kept = _sample(values, level, first + k, start, sampling, flags, words, kept)

    for j in range(m):
        cols[j] = math.log(cols[j]) + (col_shift[j // BLOCK] - LIFT) * LN2
    return log_rows, mean_cost, mean_log, cols, forbidden, kept


@inner
def _exponentiate(
    costs: Array, g: Array, slope: float, exponents: Array, shifted: Array, out: Array, stats: Array
) -> bool:
    wide_vectors()
    top = -np.inf
    for j in range(costs.size):
        exponents[j] = g[j] - slope * costs[j]
        top = larger(top, exponents[j])
    shift = top if top > -np.inf else 0.0
    # Three short loops beat one long one: that would run out of registers, and its vectors would
    # be as short as float64 ones.
    for j in range(costs.size):
        shifted[j] = exponents[j] - shift
    for j in range(costs.size):
        out[j] = exp2(shifted[j])
    total = linear = logs = like(out, 0)
    for j in range(costs.size):
        total += out[j]
        linear += out[j] * costs[j]
        logs += out[j] * shifted[j]
    stats[0], stats[1], stats[2], stats[3] = top, total, linear, logs
    if abs(linear + logs) < np.inf:  # not isfinite, whose x - x the compiler would fold away
        return False
    # 0 * inf: sum again without the pairs that carry no mass.
    wide_linear = wide_logs = 0.0
    for j in range(costs.size):
        wide_linear += np.float64(out[j]) * costs[j] if out[j] > 0 else 0.0
        wide_logs += out[j] * (exponents[j] - shift) if out[j] > 0 else 0.0
    stats[2], stats[3] = wide_linear, wide_logs
    return True


@inner
def _close_row(stats: Array) -> tuple[float, float, float]:
    top = -np.inf
    for block in range(stats.shape[0]):
        if math.isnan(stats[block, 1]):
            return np.nan, 0.0, 0.0
        top = max(top, stats[block, 0])
    if top == -np.inf:
        return top, 0.0, 0.0
    total = linear = logs = 0.0
    for block in range(stats.shape[0]):
        drop = max(stats[block, 0] - top, -1e4)
        weight = exp2(drop)
        total += weight * stats[block, 1]
        linear += weight * stats[block, 2]
        logs += weight * (stats[block, 3] + drop * stats[block, 1])
    log_total = math.log(total)
    return top * LN2 + log_total, linear / total, logs / total * LN2 - log_total


@inner
def _add_strip(
    strip: Array, start: int, levels: Array, w: Array, cols: Array, shift: float
) -> float:
    """Add a strip's rows to column sums held in units of 2**(shift - LIFT); return the shift."""
    wide_vectors()
    top = -np.inf
    for k in range(STRIP):
        top = max(top, levels[k])
    if top == -np.inf:
        return shift
    if top > shift:
        shrink, shift = exp2(shift - top), top
        for j in range(cols.size):
            cols[j] *= shrink
    for k in range(STRIP):
        w[k] = exp2(levels[k] - top) * 2.0**LIFT
        w[k] = w[k] if w[k] >= 1 or w.itemsize == 8 else 0
    factor, offset = exp2(top - shift), np.uint64(start)
    for j in range(np.uint64(cols.size)):
        total = like(w, 0)
        for k in range(STRIP):
            total += w[k] * strip[k, offset + j]
        cols[j] += factor * total
    return shift


@inner
def _sample(
    values: Array,
    level: float,
    i: int,
    start: int,
    sampling: Sampling,
    flags: Array,
    words: Array,
    kept: int,
) -> int:
    wide_vectors()
    weight = exp2(min(level - sampling.log_unit * LOG2E, 30.0))
    if weight < 2.0**-LIFT:
        return kept
    rates, hashes = sampling.col_rate[start:], sampling.col_hash[start:]
    own_rate, own_hash = sampling.row_rate[i], sampling.row_hash[i]
    scale = np.float32(weight * 2.0**31)
    for j in range(values.size):
        flags[j] = np.float32(values[j]) * (own_rate + rates[j]) * scale > draw(own_hash, hashes[j])
    count = -(-values.size // 8)
    for j in range(values.size, 8 * count):
        flags[j] = 0
    for word in range(count):
        bits = words[word]
        while bits and kept < sampling.out.size:
            j = 8 * word + trailing_zeros(bits) // 8
            bits &= bits - np.uint64(1)
            entry = sampling.out[kept]
            entry["row"], entry["col"] = i, start + j
            entry["value"] = max(weight * values[j], 1 / (own_rate + rates[j]))
            kept += 1
    return kept
