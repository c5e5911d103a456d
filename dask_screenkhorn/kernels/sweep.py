"""One read of a tile gives the marginals of P = exp(f + g - C/reg), its cost, and a sketch.

Exponents are shifted by their maximum before they are rounded to the tile's precision, so a
float32 cost loses nothing to a small `reg` or to a large offset. Rows go in strips and columns in
runs, which keeps the work in cache however wide the tile is.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import compiled, inner
from .masks import Runs
from .scalar import LN2, LOG2E, draw, exp2, fused, larger, like, trailing_zeros, wide_vectors
from .tiles import BLOCK, Tile, cost_run

STRIP = 8

# Row weights are multiplied by 2**LIFT, so that their products with exponentials stay normal.
LIFT = 100.0
# In float32, whole numbers up to a few times this are exact, and so are the exponents made of them.
SINGLE_RANGE = 2.0**21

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


_RATES, _HASHES = np.empty(0, np.float32), np.empty(0, np.uint32)
NO_SAMPLING = Sampling(_RATES, _RATES, _HASHES, _HASHES, 0.0, np.empty(0, ENTRY))


class Swept(NamedTuple):
    """With L_i = log Σ_j exp(g_j - C_ij/reg)."""

    log_sums: Array  # L
    mean_cost: Array  # of each row, under P
    mean_log: Array  # of g - C/reg - L, likewise
    log_cols: Array  # these omit terms below 2**CUTOFF of their strip's largest
    peaks: Array  # for each run, a bound on log P
    forbids: bool  # whether a cost was infinite
    entries: Array


class _Exponent(NamedTuple):
    """g - C/reg in powers of two. Each factor is the sum of two numbers of the tile's precision."""

    g_whole: Array
    g_rest: Array
    slope: Array
    reach: float  # the largest shift at which it is exact


class _Work(NamedTuple):
    strip: Array  # exponentials, each over the largest of its run
    costs: Array
    sums: Array  # of a strip's columns, and the same weighted by the rows' rates
    stats: Array  # by row and run: the shift, and sums of e, e × cost and e × exponent
    weights: Array  # of a strip's rows, and the same times their rates
    levels: Array  # log2 of the factors from `strip` to P, less the shifts
    flags: Array
    words: Array  # the flags, eight at a time


def sweep(
    tile: Tile,
    runs: Runs,
    base: Array,
    g: Array,
    reg: float,
    fit: float,
    sampling: Sampling,
    double: bool = False,
) -> Swept:
    """Sum P over some runs of a tile, with f = base - fit * L.

    It works in float64 if the tile is that, if `double`, or if float32 could not be exact.
    """
    # A huge negative cost can cancel a huge potential, which float32 would first have rounded.
    double = double or bool(
        isinstance(tile, np.ndarray) and np.ptp(g) > SINGLE_RANGE and tile.min() < 0
    )
    (n, m), dtype = tile.shape, np.dtype(np.float64) if double else tile.dtype
    centre = float(g.max()) if dtype == np.float32 else 0.0
    ends = np.append(0, np.cumsum(runs.stops - runs.starts))[runs.first]
    width, count = int(np.diff(ends).max()), int(np.diff(runs.first).max())
    work = _Work(
        np.empty((STRIP, width + 16), dtype), np.empty(BLOCK, tile.dtype),
        np.empty((2, BLOCK), dtype), np.empty((STRIP, count, 4)), np.empty((2, STRIP), dtype),
        np.empty(STRIP), flags := np.empty(BLOCK, np.uint8), flags.view(np.uint64),
    )  # fmt: skip
    by_row, cols, peaks = np.zeros((3, n)), np.zeros(m), np.full(len(runs.starts), -np.inf)
    kept, shift, forbids = -1, 0.0, False
    if exponent := _split(g - centre, reg, dtype):
        levels = (base + (1 - fit) * centre) * LOG2E
        kept, shift, forbids = _sweep(
            tile, runs, levels, exponent, fit, sampling, work, by_row, cols, peaks
        )
    if kept < 0:
        return sweep(tile, runs, base, g, reg, fit, sampling, double=True)
    with np.errstate(divide="ignore"):
        log_cols = np.log(cols) + (shift - LIFT) * LN2
    # NumPy copies bytes many times faster than it copies records.
    entries = sampling.out[:kept].view(np.uint8).copy().view(ENTRY)
    return Swept(by_row[0] + centre, by_row[1], by_row[2], log_cols, peaks * LN2, forbids, entries)


def _split(g: Array, reg: float, dtype: np.dtype) -> _Exponent | None:
    """None if float32 cannot hold the slope."""
    g, slope = g * LOG2E, LOG2E / reg
    if dtype == np.float64:
        return _Exponent(g, g, np.array([slope, 0.0]), np.inf)
    if not 2.0**-60 < slope < 2.0**60:
        return None
    whole = np.rint(g := np.maximum(g, -1e30))
    most = np.nextafter(np.float32(slope), np.float32(0))  # so that the rest is above 0, for inf
    slopes = np.array([most, slope - float(most)], dtype)
    return _Exponent(whole.astype(dtype), (g - whole).astype(dtype), slopes, SINGLE_RANGE)


@compiled
def _sweep(
    tile: Tile, runs: Runs, base: Array, exponent: _Exponent, fit: float, sampling: Sampling,
    work: _Work, by_row: Array, cols: Array, peaks: Array,
) -> tuple[int, float, bool]:  # fmt: skip
    """The entries kept, or -1 if a row is out of reach; the unit of `cols`; and `forbids`."""
    wide_vectors()
    zero = runs.first[0]  # for a literal 0, numba would compile each inner loop a second time
    kept, shift, forbids = zero, -np.inf, False
    for box in range(runs.rows.size - 1):
        begin, count = runs.first[box], runs.first[box + 1] - runs.first[box]
        for first in range(runs.rows[box], runs.rows[box + 1], STRIP):
            height, at = min(STRIP, runs.rows[box + 1] - first), zero
            for run in range(count):
                start, stop = runs.starts[begin + run], runs.stops[begin + run]
                for k in range(height):
                    costs = cost_run(tile, first + k, start, stop, work.costs)
                    out, stats = work.strip[k, at:], work.stats[k, run]
                    forbids |= _exponentiate(costs, exponent, start, work.sums[0], out, stats)
                at += stop - start

            for k in range(height):
                top = _close_row(work.stats[k], count, by_row, first + k)
                if top > -np.inf and abs(top) > exponent.reach - 256:
                    return -1, shift, forbids
                log_sum = by_row[0, first + k]
                work.levels[k] = (
                    base[first + k] - fit * log_sum * LOG2E if log_sum > -np.inf else -np.inf
                )

            at = zero
            for run in range(count):
                start, stop = runs.starts[begin + run], runs.stops[begin + run]
                top = -np.inf
                for k in range(height):
                    top = larger(top, work.levels[k] + work.stats[k, run, 0])
                    bound = work.levels[k] + larger(work.stats[k, run, 0], -exponent.reach) + 2
                    if work.stats[k, run, 0] > -np.inf:
                        peaks[begin + run] = larger(peaks[begin + run], bound)
                if top > shift + 200:
                    shrink, shift = exp2(shift - top), top
                    for j in range(cols.size):
                        cols[j] *= shrink
                if top > -np.inf:
                    rate = _weigh(work, run, height, top, sampling, first)
                    _add_strip(work, at, height, exp2(top - shift), cols[start:stop])
                    if sampling.out.size:
                        kept = _sample(
                            work, at, height, top, rate, first, start, stop, sampling, kept
                        )
                at += stop - start
    return kept, shift, forbids


@inner
def _exponentiate(
    costs: Array, exponent: _Exponent, start: int, powers: Array, out: Array, stats: Array
) -> bool:
    """As one loop, this would not fit the 16 vector registers of a processor without AVX-512."""
    wide_vectors()
    whole, rest = exponent.g_whole[start:], exponent.g_rest[start:]
    slope, slope_rest, zero = -exponent.slope[0], -exponent.slope[1], like(out, 0)
    top = dearest = like(out, -np.inf)
    for j in range(costs.size):
        top = larger(top, fused(slope, like(out, costs[j]), whole[j]))
        dearest = larger(dearest, like(out, costs[j]))
    single = out.itemsize == 4
    shift = zero if top <= -exponent.reach else like(out, np.rint(top)) if single else top
    total = linear = logs = zero
    for j in range(costs.size):
        cost = like(out, costs[j])
        if single:
            powers[j] = fused(slope, cost, whole[j] - shift) + fused(slope_rest, cost, rest[j])
        else:
            powers[j] = fused(slope, cost, whole[j]) - shift
    for j in range(costs.size):
        out[j] = exp2(powers[j])
    for j in range(costs.size):
        cost, power, value = like(out, costs[j]), powers[j], out[j]
        total += value
        linear += value * (cost if value > zero else zero)
        logs += value * (power if value > zero else zero)
    stats[0], stats[1], stats[2], stats[3] = shift, total, linear, logs
    if top <= -exponent.reach:  # forbidden, or too faint for float32 to say how faint
        allowed = False
        for j in range(costs.size):
            allowed |= costs[j] < np.inf
        stats[0] = -1e30 if allowed and single else -np.inf
    return dearest == np.inf


@inner
def _close_row(stats: Array, count: int, by_row: Array, i: int) -> float:
    top = -np.inf
    total = linear = logs = 0.0
    for run in range(count):
        top = larger(top, stats[run, 0])
    for run in range(count):
        drop = larger(stats[run, 0] - top, -1e4) if top > -np.inf else 0.0
        weight = exp2(drop)
        total += weight * stats[run, 1]
        linear += weight * stats[run, 2]
        logs += weight * (stats[run, 3] + drop * stats[run, 1])
    log_total = math.log(total)
    by_row[0, i] = top * LN2 + log_total
    if total > 0:
        by_row[1, i], by_row[2, i] = linear / total, logs / total * LN2 - log_total
    return top


@inner
def _weigh(work: _Work, run: int, height: int, top: float, sampling: Sampling, first: int) -> float:
    """Set a strip's weights in units of 2**(top - LIFT), and return the unit of its rates."""
    rate = 1e-300
    for k in range(height if sampling.out.size else 0):
        rate = larger(rate, np.float64(sampling.row_rate[first + k]))
    least = 1.0 if work.weights.itemsize == 4 else 0.0
    for k in range(STRIP):
        weight = rated = 0.0
        if k < height:
            weight = exp2(work.levels[k] + work.stats[k, run, 0] - top) * 2.0**LIFT
            rated = weight * sampling.row_rate[first + k] / rate if sampling.out.size else 0.0
        work.weights[0, k] = weight if weight >= least else 0.0
        work.weights[1, k] = rated if rated >= least else 0.0
    return rate


@inner
def _add_strip(work: _Work, at: int, height: int, factor: float, cols: Array) -> None:
    wide_vectors()
    strip, w, sums, rated, offset = (
        work.strip,
        work.weights,
        work.sums[0],
        work.sums[1],
        np.uint64(at),
    )
    for k in range(height, STRIP):
        for j in range(np.uint64(cols.size)):
            strip[k, offset + j] = 0
    plain = (w[0, 0], w[0, 1], w[0, 2], w[0, 3], w[0, 4], w[0, 5], w[0, 6], w[0, 7])
    by_rate = (w[1, 0], w[1, 1], w[1, 2], w[1, 3], w[1, 4], w[1, 5], w[1, 6], w[1, 7])
    for j in range(np.uint64(cols.size)):
        total = other = like(w, 0)
        for k in range(STRIP):
            total += plain[k] * strip[k, offset + j]
            other += by_rate[k] * strip[k, offset + j]
        sums[j], rated[j] = total, other
    for j in range(cols.size):
        cols[j] += factor * sums[j]


@inner
def _sample(
    work: _Work, at: int, height: int, top: float, rate: float, first: int, start: int, stop: int,
    sampling: Sampling, kept: int,
) -> int:  # fmt: skip
    """One draw serves a strip's column: an entry is kept where the sum of p passes it."""
    wide_vectors()
    unit = exp2(min(top - sampling.log_unit * LOG2E, 30.0) - LIFT)
    rates, hashes, own = (
        sampling.col_rate[start:],
        sampling.col_hash[start:],
        sampling.row_hash[first],
    )
    sums, rated, flags, size = work.sums[0], work.sums[1], work.flags, stop - start
    for j in range(size):
        expected = (np.float64(sums[j]) * rates[j] + rated[j] * rate) * (unit * 2.0**31)
        flags[j] = expected > draw(own, hashes[j])
    count = -(-size // 8)
    for j in range(size, 8 * count):
        flags[j] = 0
    for word in range(count):
        bits = work.words[word]
        while bits and kept + STRIP <= sampling.out.size:
            j = 8 * word + trailing_zeros(bits) // 8
            bits &= bits - np.uint64(1)
            left = draw(own, hashes[j]) * 2.0**-31
            for k in range(height):
                value = unit * work.weights[0, k] * work.strip[k, at + j]
                both = sampling.row_rate[first + k] + rates[j]
                left -= min(value * both, 1.0)
                if left < 0:
                    entry = sampling.out[kept]
                    entry["row"], entry["col"] = first + k, start + j
                    entry["value"] = larger(value, 1.0 / both)
                    kept, left = kept + 1, left + 1
    return kept
