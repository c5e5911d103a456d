"""A coarser grid, whose nodes share each cell's weight in proportion to their nearness."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ...arrays import Array
from .cells import Axis, Cells

FEWEST_CELLS = 64  # a box with no more than this is not pooled
DENSE = 2**14  # entries up to which a dense matrix interpolates faster than a sparse one


def node_gap(cells: Cells, spacing: tuple[float, ...], width: float, fewest: int) -> float | None:
    """The distance between nodes: √width, or less to leave `fewest`, but two cells at least."""
    axes = zip(cells.axes, spacing, strict=True)
    long = sorted((axis.step * size, axis.size - 1) for axis, size in axes if axis.size > 3)
    if not long or math.prod(cells.shape) <= FEWEST_CELLS:
        return None
    gap, least = math.sqrt(width), 2 * long[0][0]
    gap = min(gap, max(step * count for step, count in long))
    while gap > least and math.prod(a.size for a in _nodes(cells, spacing, gap)) < fewest:
        gap /= 1.1
    return max(gap, least)


def _nodes(cells: Cells, spacing: tuple[float, ...], gap: float) -> tuple[Axis, ...]:
    """On each axis, nodes at most `gap` apart that reach from the first cell to the last."""
    found = []
    for axis, size in zip(cells.axes, spacing, strict=True):
        length = axis.step * (axis.size - 1)
        gaps = max(math.ceil(length * size / gap - 1e-9), 1)
        found.append(Axis(gaps + 1, axis.first, length / gaps) if gaps + 1 < axis.size else axis)
    return tuple(found)


class Pool:
    """Linear interpolation between one side's points and the nodes around them."""

    def __init__(self, cells: Cells, spacing: tuple[float, ...], gap: float) -> None:
        self._cells, axes = cells, _nodes(cells, spacing, gap)
        self._sizes = [(own.size, node.size) for own, node in zip(cells.axes, axes, strict=True)]
        self.nodes = Cells(axes)
        if cells.mask is not None and not (used := self.pool(np.ones(cells.count)) > 0).all():
            self.nodes = Cells(axes, used.reshape(self.nodes.shape))

    def pool(self, values: Array) -> Array:
        """Share each point's value among its nodes, which keeps the total and the centre."""
        box = self._cells.boxed(values, 0)
        for cells, nodes in self._sizes:  # each takes the first axis, and puts its result last
            box = (_shares(cells, nodes)[1] @ box.reshape(cells, -1)).T
        return self.nodes.picked(box.reshape(self.nodes.shape))

    def spread(self, values: Array) -> Array:
        """Interpolate the nodes' values at the points."""
        box = self.nodes.boxed(values, 0)
        for cells, nodes in reversed(self._sizes):
            box = _shares(cells, nodes)[0] @ box.reshape(-1, nodes).T
        return self._cells.picked(box.reshape(self._cells.shape))


@lru_cache(maxsize=128)
def _shares(cells: int, nodes: int) -> tuple[Any, Any]:
    """The matrix that interpolates from nodes to cells along an axis, and its transpose."""
    left, rest = np.divmod(np.arange(cells) * (nodes - 1), max(cells - 1, 1))
    share = rest / max(cells - 1, 1)
    ends = np.column_stack([left, np.minimum(left + 1, nodes - 1)]).ravel()
    values = np.column_stack([1 - share, share]).ravel()
    matrix = csr_array((values, ends, 2 * np.arange(cells + 1)), (cells, nodes))
    if cells * nodes <= DENSE:
        return matrix.toarray(), matrix.T.toarray()
    return matrix, matrix.T.tocsr()
