"""An order of points in which every aligned run of 2**k of them is a small box."""

import numpy as np

from ..arrays import Array
from .jit import compiled, inner

LEAF = 8  # points that are left in any order


def tree_order(points: Array, box: int) -> Array:
    """The order of a k-d tree that is cut at multiples of `box` points, a power of two."""
    order = np.arange(len(points))
    _split(np.array(points, np.float64, order="C"), order, box, np.empty((128, 2), np.int64))
    return order


@compiled
def _split(points: Array, order: Array, box: int, stack: Array) -> None:
    stack[0, 0], stack[0, 1], depth = 0, order.size, 1
    while depth:
        depth -= 1
        first, last = stack[depth, 0], stack[depth, 1]
        if last - first <= LEAF:
            continue
        unit = box
        while unit >= last - first:
            unit //= 2
        middle = first + max((last - first + unit) // (2 * unit), 1) * unit
        _select(points, order, _widest(points, first, last), first, last - 1, middle)
        stack[depth, 1], stack[depth + 1, 0], stack[depth + 1, 1] = middle, middle, last
        depth += 2


@inner
def _widest(points: Array, first: int, last: int) -> int:
    widest, width = 0, -1.0
    for axis in range(points.shape[1]):
        low = high = points[first, axis]
        for i in range(first, last):
            low, high = min(low, points[i, axis]), max(high, points[i, axis])
        if high - low > width:
            widest, width = axis, high - low
    return widest


@inner
def _select(points: Array, order: Array, axis: int, low: int, high: int, place: int) -> None:
    """Hoare's selection: no point before `place` lies beyond any after it."""
    while low < high:
        pivot, i, j = points[low + (low * 7919 + high * 104729) % (high - low + 1), axis], low, high
        while i <= j:
            while points[i, axis] < pivot:
                i += 1
            while points[j, axis] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for k in range(points.shape[1]):
                    points[i, k], points[j, k] = points[j, k], points[i, k]
                i, j = i + 1, j - 1
        if j < place:
            low = i
        if place < i:
            high = j
