"""Products with a sparse sketch, held by rows."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import kernel


class Sparse(NamedTuple):
    """Compressed rows. Positions are unsigned, which spares numba a sign test per entry."""

    starts: Array
    cols: Array
    values: Array
    width: int


def compress(groups: list[list[Array]], n: int, m: int, flipped: bool = False) -> Sparse:
    """Sort (row, col, value) records into rows, emptying `groups` to free them as it goes."""
    pieces = [piece for group in groups for piece in group]
    for group in groups:
        group.clear()
    for piece in pieces if flipped else ():
        piece["row"], piece["col"] = piece["col"].copy(), piece["row"].copy()
    starts = np.zeros(n + 1, np.uint64)
    for piece in pieces:
        _count(piece, starts[1:])
    np.cumsum(starts, out=starts)
    size, cursors = int(starts[-1]), starts.copy()
    matrix = Sparse(starts, np.empty(size, np.uint32), np.empty(size, np.float32), m)
    while pieces:
        _place(pieces.pop(), cursors, matrix)
    return matrix


@kernel
def _count(entries: Array, counts: Array) -> None:
    for entry in entries:
        counts[entry["row"]] += np.uint64(1)


@kernel
def _place(entries: Array, cursors: Array, S: Sparse) -> None:
    for entry in entries:
        k = cursors[entry["row"]]
        S.cols[k], S.values[k] = entry["col"], entry["value"]
        cursors[entry["row"]] = k + np.uint64(1)


@kernel
def dot(S: Sparse, y: Array) -> Array:
    """S y."""
    out = np.empty(S.starts.size - 1)
    for i in range(out.size):
        total = 0.0
        for k in range(S.starts[i], S.starts[i + 1]):
            total += S.values[k] * y[S.cols[k]]
        out[i] = total
    return out


@kernel
def transposed_dot(S: Sparse, x: Array, squared: bool) -> Array:
    """Sᵀx, or the same with S's entries squared."""
    out = np.zeros(S.width)
    for i in range(x.size):
        weight = x[i]
        for k in range(S.starts[i], S.starts[i + 1]):
            value = np.float64(S.values[k])
            out[S.cols[k]] += (value * value if squared else value) * weight
    return out


@kernel
def gram(S: Sparse, y: Array, offsets: Array, weights: Array) -> tuple[Array, Array]:
    """x = weights ⊙ (S y + offsets) and Sᵀx, in one read of S."""
    x, out = np.empty(weights.size), np.zeros(S.width)
    for i in range(x.size):
        total = offsets[i]
        for k in range(S.starts[i], S.starts[i + 1]):
            total += S.values[k] * y[S.cols[k]]
        x[i] = total = total * weights[i]
        for k in range(S.starts[i], S.starts[i + 1]):
            out[S.cols[k]] += S.values[k] * total
    return x, out


@kernel
def census(S: Sparse, row_rate: Array, col_rate: Array) -> tuple[Array, Array]:
    """For each row and each column of a sketch: its entries, and those that were kept by chance."""
    rows, cols = np.zeros((row_rate.size, 2)), np.zeros((col_rate.size, 2))
    for i in range(row_rate.size):
        lucky = 0.0
        for k in range(S.starts[i], S.starts[i + 1]):
            j = S.cols[k]
            chance = np.float64(S.values[k] * (row_rate[i] + col_rate[j]) < 1.001)
            lucky += chance
            cols[j, 0] += 1
            cols[j, 1] += chance
        rows[i, 0], rows[i, 1] = S.starts[i + 1] - S.starts[i], lucky
    return rows, cols
