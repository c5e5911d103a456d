"""Priority sampling of a plan's entries, at several temperatures (Duffield, Lund and Thorup 2007).

Entry (i, j) draws one exponential number E. At each slope τ its priority is τ log P_ij + E, and
each row and column keeps those of the highest priority. That needs no sums, and works at any scale.
"""

import numpy as np

from ..arrays import Array
from .jit import compiled, inner
from .scalar import LN2, draw, trailing_zeros, wide_vectors

# A point's links are the entries that it has drawn. They are indexed by slope, by one of these, and
# by slot. An empty slot is all -inf.
PRIORITY, OTHER, COST = range(3)
SLOPES = 3


@compiled
def offer(
    costs: Array, rows: tuple[Array, ...], cols: tuple[Array, ...], reg: float, slopes: Array,
    bars: Array, noise: Array, flags: Array, words: Array,
) -> None:  # fmt: skip
    """Each side is (potentials, hashes, positions, links). The last four are scratch."""
    wide_vectors()
    (f, row_hash, row_place, row_links), (g, col_hash, col_place, col_links) = rows, cols
    slope, size, (s0, s1, s2) = 1 / reg, g.size, (slopes[0], slopes[1], slopes[2])
    for j in range(size):
        for t in range(SLOPES):
            bars[t, j] = _least(col_links[j, t])
    for j in range(size, flags.size):
        flags[j] = 0
    for i in range(f.size):
        own, line, base, seed = row_links[i], costs[i], f[i], row_hash[i]
        b0, b1, b2 = _least(own[0]), _least(own[1]), _least(own[2])
        for j in range(size):
            noise[j] = extra = exponential(seed, col_hash[j])
            z = base + (g[j] - slope * line[j])
            flags[j] = (
                (s0 * z + extra > min(b0, bars[0, j]))
                | (s1 * z + extra > min(b1, bars[1, j]))
                | (s2 * z + extra > min(b2, bars[2, j]))
            )
        bars[0, -1], bars[1, -1], bars[2, -1] = b0, b1, b2
        for word in range(-(-size // 8)):
            marks = words[word]
            while marks:
                j = 8 * word + trailing_zeros(marks) // 8
                marks &= marks - np.uint64(1)
                z = base + (g[j] - slope * line[j])
                for t in range(SLOPES):
                    priority = slopes[t] * z + noise[j]
                    if priority > bars[t, -1]:
                        bars[t, -1] = replace_least(own[t], priority, col_place[j], line[j])
                    if priority > bars[t, j]:
                        links = col_links[j, t]
                        bars[t, j] = replace_least(links, priority, row_place[i], line[j])


@inner
def exponential(row_hash: int, col_hash: int) -> float:
    """An entry's exponential number. A float's bits are its logarithm, to within 0.06."""
    return (157.95 - np.float32(draw(row_hash, col_hash)).view(np.int32) * 2.0**-23) * LN2


@inner
def _least(links: Array) -> float:
    return links[PRIORITY, 0]


@inner
def replace_least(links: Array, priority: float, other: int, cost: float) -> float:
    """Put a link in place of the least, which a heap keeps first, and return the new least."""
    at, size = 0, links.shape[1]
    while 2 * at + 1 < size:
        left = 2 * at + 1
        child = left + int(links[PRIORITY, min(left + 1, size - 1)] < links[PRIORITY, left])
        if links[PRIORITY, child] >= priority:
            break
        for field in range(3):
            links[field, at] = links[field, child]
        at = child
    links[PRIORITY, at], links[OTHER, at], links[COST, at] = priority, other, cost
    return links[PRIORITY, 0]
