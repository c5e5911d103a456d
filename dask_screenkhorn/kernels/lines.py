"""Sums of exp(h_j - w (x - j)²) along the lines of a grid, in the log domain.

Each sum is right to its own relative precision, however far the values of h range. The terms that
matter at x lie in a window of j, and both ends of that window move right as x does. Within a run of
neighbouring x, term j is its value at the run's centre times a power of one number for each x. So
the run shares its exponentials, and each sum is a polynomial with positive coefficients.
"""

import math

import numpy as np

from ..arrays import Array
from .jit import compiled, inner
from .scalar import LOG2E, exp2, larger, wide_vectors

DEPTH = 44.0  # nats below a sum's largest term, from which terms are left out
RANGE = 500.0  # nats that the powers in one polynomial may span
LONGEST_RUN, LONGEST_PIECE = 64, 1024
UNROLLED = 8


@inner
def _term(h: Array, j: int, x: float, w: float) -> float:
    return h[np.uint64(j)] - w * (x - j) * (x - j)  # type: ignore[no-any-return]


@inner
def _windows(h: Array, w: float, first: float, gap: float, ends: Array, tops: Array) -> None:
    """Fill `ends` with the first and the last j that matter at each x = first + gap × k.

    The largest terms are found by bisection, since their places are in the order of x.
    """
    count, last = len(tops), len(h) - 1
    stride = 1
    while 2 * stride <= count:
        stride *= 2
    while stride:
        for k in range(stride - 1, count, 2 * stride):
            low = ends[0, k - stride] if k >= stride else 0
            high = ends[0, k + stride] if k + stride < count else last
            x, top, place = first + gap * k, -np.inf, low
            for j in range(low, high + 1):
                term = _term(h, j, x, w)
                if term > top:
                    top, place = term, j
            ends[0, k], tops[k] = place, top
        stride //= 2
    right = last
    for k in range(count - 1, -1, -1):
        x, floor = first + gap * k, tops[k] - DEPTH
        while right > ends[0, k] and _term(h, right, x, w) < floor:
            right -= 1
        ends[1, k] = right
    left = 0
    for k in range(count):
        x, floor = first + gap * k, tops[k] - DEPTH
        while left < ends[0, k] and _term(h, left, x, w) < floor:
            left += 1
        ends[0, k] = left


@inner
def _horner(c: Array, count: int, z: Array, sums: Array) -> None:
    """Evaluate Σ_k c_k z^k at each z. `c` is padded with zeros to a multiple of UNROLLED."""
    for p in range(len(z)):
        sums[p] = 0.0
    for group in range((count - 1) // UNROLLED, -1, -1):
        own = c[group * UNROLLED :]
        c0, c1, c2, c3 = own[0], own[1], own[2], own[3]
        c4, c5, c6, c7 = own[4], own[5], own[6], own[7]
        for p in range(len(z)):
            y = z[p]
            upper = (((sums[p] * y + c7) * y + c6) * y + c5) * y + c4
            sums[p] = (((upper * y + c3) * y + c2) * y + c1) * y + c0


@compiled
def gaussian_sums(
    lines: Array, w: float, first: float, step: float, squares: bool, sums: Array, shifts: Array
) -> None:
    """Find Σ_j exp(lines[r, j] - w (x - j)²) at x = first + step × i, as sums × exp(shifts).

    With `squares`, each term is multiplied by (x - j)². The lines may hold -inf.
    """
    wide_vectors()
    n, run, reach = sums.shape[1], LONGEST_RUN, 2 * math.sqrt(DEPTH / w)
    while run > 1 and (w * step * run * (step * run + reach) > RANGE or run >= 2 * n):
        run //= 2
    piece = int(min(LONGEST_PIECE, 1 + RANGE / (w * step * (run - 1) + 1e-300)))
    runs = -(-n // run)
    away = (np.arange(run) - (run - 1) / 2) * step  # of each x from its run's centre
    z, own, moment = np.exp(2 * w * away), np.empty(run), np.empty(run)
    ends, tops = np.empty((2, runs + 1), np.int64), np.empty(runs + 1)
    c = np.empty(piece + UNROLLED)
    for r in range(len(lines)):
        h = lines[r]
        _windows(h, w, first, step * run, ends, tops)
        for k in range(runs):
            centre, size = first + step * (k * run + (run - 1) / 2), min(run, n - k * run)
            total, shift, empty = sums[r, k * run :], shifts[r, k * run :], True
            stop = ends[1, k + (run > 1)] + 1 if tops[k] > -np.inf else 0
            for start in range(ends[0, k], stop, piece):
                count, top, part = min(piece, stop - start), -np.inf, h[start:]
                for j in range(count):
                    c[j] = _term(part, j, centre - start, w)
                    top = larger(top, c[j])
                if top == -np.inf:
                    continue
                for j in range(count):
                    c[j] = exp2((c[j] - top) * LOG2E)
                for j in range(UNROLLED):
                    c[count + j] = 0.0
                _horner(c, count, z, own)
                if squares:  # (x - j)² is away² + 2 away (centre - j) + (centre - j)²
                    for p in range(run):
                        own[p] *= away[p] * away[p]
                    for power in range(2):
                        for j in range(count):
                            c[j] *= centre - start - j
                        _horner(c, count, z, moment)
                        for p in range(run):
                            own[p] += moment[p] * (1.0 if power else 2 * away[p])
                    for p in range(run):
                        own[p] = max(own[p], 0.0)
                lean = 2 * (start - centre)
                if empty:
                    for p in range(size):
                        total[p], shift[p] = own[p], top + w * away[p] * (lean - away[p])
                else:
                    for p in range(size):
                        if own[p] > 0:
                            new = top + w * away[p] * (lean - away[p]) + math.log(own[p])
                            old = shift[p] + math.log(total[p])
                            total[p], shift[p] = 1 + math.exp(-abs(new - old)), max(new, old)
                empty = False
            if empty:
                for p in range(size):
                    total[p], shift[p] = 0.0, 0.0
