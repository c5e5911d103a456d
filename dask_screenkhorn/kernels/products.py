"""Kernel tiles: making them, and multiplying by them."""

import numpy as np

from ..arrays import Array
from .jit import compiled
from .scalar import LOG2E, exp2, like, wide_vectors
from .tiles import BLOCK, Tile, cost_run

RUN = 4096  # terms summed in the vectors' precision before they are carried in float64
STRIP = 32  # the same, down a column


@compiled
def exponentiate(tile: Tile, scratch: Array, f: Array, g: Array, reg: float, out: Array) -> None:
    """Fill `out` with exp(f + g - C/reg). Tiny entries become 0, and huge ones are capped."""
    wide_vectors()
    g2, slope, cap = g * LOG2E, LOG2E / reg, np.finfo(out.dtype).maxexp - 2.0
    for i in range(f.size):
        f2 = f[i] * LOG2E
        for start in range(0, g.size, BLOCK):
            costs = cost_run(tile, i, start, min(start + BLOCK, g.size), scratch)
            gs, row = g2[start:], out[i, start:]
            for j in range(costs.size):
                row[j] = min(gs[j] - slope * costs[j] + f2, cap)
            for j in range(costs.size):
                row[j] = exp2(row[j])


@compiled
def both_products(K: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """K y and Kᵀx in one read of K, four rows at a time, in the precision of x and y."""
    n, m = K.shape
    rows, cols = np.zeros(n + 3), np.zeros(m)
    partial, zero = np.zeros(m, x.dtype), like(x, 0)
    for i in range(0, n, 4):
        i1, i2, i3 = min(i + 1, n - 1), min(i + 2, n - 1), min(i + 3, n - 1)
        x0, x1 = x[i], x[i1] if i + 1 < n else zero
        x2, x3 = x[i2] if i + 2 < n else zero, x[i3] if i + 3 < n else zero
        for start in range(0, m, RUN):
            s0 = s1 = s2 = s3 = zero
            for j in range(np.uint64(start), np.uint64(min(start + RUN, m))):
                k0, k1, k2, k3, yj = K[i, j], K[i1, j], K[i2, j], K[i3, j], y[j]
                s0, s1, s2, s3 = s0 + k0 * yj, s1 + k1 * yj, s2 + k2 * yj, s3 + k3 * yj
                partial[j] += k0 * x0 + k1 * x1 + k2 * x2 + k3 * x3
            rows[i] += s0
            rows[i + 1] += s1
            rows[i + 2] += s2
            rows[i + 3] += s3
        if (i + 4) % STRIP == 0 or i + 4 >= n:
            for j in range(m):
                cols[j] += partial[j]
                partial[j] = zero
    return rows[:n], cols
