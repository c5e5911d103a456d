"""Products with a sparse matrix. Where it is held by rows, each thread takes a span of them."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import compiled
from .scalar import LOG2E, exp2, fused, wide_vectors

Span = tuple[int, int]


class Sparse(NamedTuple):
    """Compressed rows. Positions are unsigned, which spares numba a sign test per entry."""

    starts: Array
    cols: Array
    values: Array
    width: int


@compiled
def count_rows(entries: Array, counts: Array) -> None:
    for entry in entries:
        counts[entry["row"]] += np.uint64(1)


@compiled
def place(entries: Array, cursors: Array, S: Sparse) -> None:
    """Put (row, col, value) records at their rows' cursors, and advance those."""
    for entry in entries:
        k = cursors[entry["row"]]
        S.cols[k], S.values[k] = entry["col"], entry["value"]
        cursors[entry["row"]] = k + np.uint64(1)


@compiled
def there_and_back(
    S: Sparse, span: Span, weights: Array, power: float, sums: Array, u: Array, pairs: Array
) -> None:
    """Add S v to `sums`, make `u` of those, and add Sᵀu to the result, in one read of S.

    With a `power`, u is exp(weights) / sums**power. Without, it is weights × sums. `pairs` has v
    and the result by turns, so that reading the one fetches the other.
    """
    cols, values, one, two = S.cols, S.values, np.uint64(1), np.uint64(2)
    for i in range(span[0], span[1]):
        k, stop, even, odd = S.starts[i], S.starts[i + 1], sums[i], 0.0
        while k + one < stop:  # by hand, since the processor's own gathers are slower
            even = fused(np.float64(values[k]), pairs[two * cols[k]], even)
            odd = fused(np.float64(values[k + one]), pairs[two * cols[k + one]], odd)
            k += two
        sums[i] = total = even + odd + (values[k] * pairs[two * cols[k]] if k < stop else 0.0)
        u[i] = own = math.exp(weights[i] - power * math.log(total)) if power else weights[i] * total
        for k in range(S.starts[i], stop):
            pairs[two * cols[k] + one] += values[k] * own


@compiled
def squares(S: Sparse, span: Span, weights: Array, out: Array) -> None:
    """Add to `out` each column's weighted sum of squares."""
    for i in range(span[0], span[1]):
        weight = weights[i]
        for k in range(S.starts[i], S.starts[i + 1]):
            value = np.float64(S.values[k])
            out[S.cols[k]] += value * value * weight


@compiled
def census(
    S: Sparse, span: Span, row_rate: Array, col_rate: Array, rows: Array, out: Array
) -> None:
    """For each row and each column of a sketch: its entries, and those that were kept by chance."""
    for i in range(span[0], span[1]):
        lucky = 0.0
        for k in range(S.starts[i], S.starts[i + 1]):
            j = S.cols[k]
            chance = np.float64(S.values[k] * (row_rate[i] + col_rate[j]) < 1.001)
            lucky += chance
            out[j, 0] += 1
            out[j, 1] += chance
        rows[i, 0], rows[i, 1] = S.starts[i + 1] - S.starts[i], lucky


@compiled
def refill(
    S: Sparse, span: Span, logs: Array, slope: float, offsets: Array, y: Array, tops: Array
) -> None:
    """Set S to exp(slope × logs + offsets + y - tops), where `tops` makes each row's largest 1."""
    wide_vectors()
    cols, values = S.cols, S.values
    for i in range(span[0], span[1]):
        k, top = S.starts[i], -1e300
        while k < S.starts[i + 1]:
            exponent = fused(slope, logs[k], y[cols[k]]) + offsets[k]
            top = exponent if exponent > top else top
            k += np.uint64(1)
        tops[i] = top
        while k > S.starts[i]:
            k -= np.uint64(1)
            values[k] = (fused(slope, logs[k], y[cols[k]]) + offsets[k] - top) * LOG2E
    own = values[S.starts[span[0]] : S.starts[span[1]]]
    for q in range(own.size):
        own[q] = exp2(min(own[q], np.float32(1)))


@compiled
def multiply(entries: Array, x: Array, transposed: bool, squared: bool, out: Array) -> None:
    """For records in any order: add S x to `out`, or Sᵀx, or that with each entry `squared`."""
    for entry in entries:
        i, j, value = np.uint32(entry["row"]), np.uint32(entry["col"]), np.float64(entry["value"])
        if transposed:
            out[j] += (value * value if squared else value) * x[i]
        else:
            out[i] += value * x[j]


@compiled
def tally(entries: Array, row_rate: Array, col_rate: Array, rows: Array, cols: Array) -> None:
    """`census`, for records in any order."""
    for entry in entries:
        i, j = np.uint32(entry["row"]), np.uint32(entry["col"])
        chance = np.float64(entry["value"] * (row_rate[i] + col_rate[j]) < 1.001)
        rows[i, 0], rows[i, 1] = rows[i, 0] + 1, rows[i, 1] + chance
        cols[j, 0], cols[j, 1] = cols[j, 0] + 1, cols[j, 1] + chance
