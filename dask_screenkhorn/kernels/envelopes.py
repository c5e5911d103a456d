"""The c-transform of the squared distance between two boxes of cells, and the pairs nearest to it.

Boxes have three axes, of which some may have one cell. A cell is known by its index in C order.
"""

import numpy as np

from ..arrays import Array
from .heaps import pop, push
from .jit import compiled, inner


@compiled
def lower_envelopes(
    values: Array, source: Array, target: Array, least: Array, where: Array
) -> None:
    """For each line of `values`, find min_j (target_i - source_j)² + values_j, and that j.

    The best j rises with i, so each i is searched only between the answers on either side of it.
    That takes no division, and so is right to the rounding of the sums whatever their size.
    """
    n, first = target.size, 1
    while 2 * first <= n:
        first *= 2
    for line in range(values.shape[0]):
        own, found, stride = values[line], where[line], first
        while stride:
            for i in range(stride - 1, n, 2 * stride):
                low = found[i - stride] if i >= stride else 0
                high = found[i + stride] if i + stride < n else source.size - 1
                best, lowest = np.uint32(low), np.inf
                for j in range(np.uint32(low), np.uint32(high + 1)):
                    value = (target[i] - source[j]) ** 2 + own[j]
                    best = np.uint32(j) if value < lowest else best
                    lowest = value if value < lowest else lowest
                least[line, i], found[i] = lowest, best
            stride //= 2


@compiled
def cheapest_near(
    cells: Array, best: Array, values: Array, places: tuple[Array, ...], reach: float, out: Array
) -> None:
    """For each of these cells, list the other box's cells of least squared distance plus `values`.

    `places` are the first box's along each axis, and then the other's. `best` has each one's best.
    The list grows outward from there, and from the best of the cell's neighbours, which may lie
    across a tear. It ends `reach` above the least, and the rest of `out` is left as it is.
    """
    x0, x1, x2, y0, y1, y2 = places
    flat, seen, room = values.ravel(), np.zeros(values.size, np.int32), 27 * (out.shape[1] + 1)
    keys, heap = np.empty(room), np.empty(room, np.int32)
    for row in range(cells.size):
        i0, i1, i2 = _unravelled(cells[row], x1.size, x2.size)
        size, bar = 0, np.inf
        for k0 in range(max(i0 - 1, 0), min(i0 + 2, x0.size)):
            for k1 in range(max(i1 - 1, 0), min(i1 + 2, x1.size)):
                for k2 in range(max(i2 - 1, 0), min(i2 + 2, x2.size)):
                    cell = best[k0, k1, k2]
                    if seen[cell] <= row:
                        j0, j1, j2 = _unravelled(cell, y1.size, y2.size)
                        key = flat[cell] + (x0[i0] - y0[j0]) ** 2 + (x1[i1] - y1[j1]) ** 2
                        push(keys, heap, size, key + (x2[i2] - y2[j2]) ** 2, cell)
                        seen[cell], size = row + 1, size + 1
        for slot in range(out.shape[1]):
            bar = bar if slot else keys[0] + reach
            if not size or keys[0] > bar or keys[0] == np.inf:
                break
            out[row, slot], size = heap[0], size - 1
            j0, j1, j2 = _unravelled(heap[0], y1.size, y2.size)
            pop(keys, heap, size)
            for k0 in range(max(j0 - 1, 0), min(j0 + 2, y0.size)):
                for k1 in range(max(j1 - 1, 0), min(j1 + 2, y1.size)):
                    part = (x0[i0] - y0[k0]) ** 2 + (x1[i1] - y1[k1]) ** 2
                    for k2 in range(max(j2 - 1, 0), min(j2 + 2, y2.size)):
                        at = np.uint32((k0 * y1.size + k1) * y2.size + k2)
                        key = part + (x2[i2] - y2[np.uint32(k2)]) ** 2 + flat[at]
                        if (seen[at] <= row) & (key <= bar):
                            push(keys, heap, size, key, int(at))
                            seen[at], size = row + 1, size + 1


@inner
def _unravelled(cell: int, second: int, third: int) -> tuple[int, int, int]:
    line = cell // third
    return line // second, line % second, cell % third
