"""Bounds on a cost between points, from boxes around the runs of points in a k-d tree's order."""

import copy
import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...kernels import boxes
from ...kernels.masks import TileMask
from ...kernels.ordering import tree_order
from ...kernels.series import speed_up
from ...kernels.tiles import ABSOLUTE, SQUARED, plain
from ...logs import middle
from ..passes.bounds import Bounds, Ceiling, Series
from .clouds import Cloud

MOST_DIMENSIONS = 6  # beyond this, boxes are too large to bound anything
LEAST_POINTS, LEAST_ENTRIES = 512, 2**21
LEAST_BOX, MOST_BOXES = 32, 2**8  # points in the smallest box; boxes on a side of the first grid
CELLS = 9  # for each point: the most that a finer grid may have to bound
# Series use the largest boxes whose corners typically lie within a cost of this many times reg from
# their centres. Such cells cover more entries than a sweep's would, by about the second factor.
SERIES_REACH, OVERHANG = 2.0, 1.3
LEAST_SERIES, LARGEST_SERIES, FEWEST_BOXES = 16, 2**13, 32  # points in one; the fewest on a side
# Series sum the distances before they are rounded to float32, which shows below this share.
SINGLE_SHARE = 1e-7
ROUNDING = 1e-5  # of a cost: more than float32 arithmetic can lose in computing one


def can_be_boxed(cloud: Cloud, shape: tuple[int, int]) -> bool:
    few_dimensions = cloud.weightless and cloud.x.shape[1] <= MOST_DIMENSIONS
    return few_dimensions and min(shape) >= LEAST_POINTS and math.prod(shape) > LEAST_ENTRIES


def box_order(points: Array) -> Array:
    """The order of a k-d tree, in which each box of any size is a run of points."""
    return tree_order(points, max(_largest_box(len(points)), _series_box(len(points))))


def _largest_box(count: int) -> int:
    return max(LEAST_BOX, 1 << ((count - 1) // MOST_BOXES).bit_length())


def _series_box(count: int) -> int:
    return min(1 << (count // FEWEST_BOXES).bit_length(), LARGEST_SERIES)


def _edges(count: int, size: int) -> Array:
    return np.append(np.arange(0, count, size), count)


def safe_factor(cloud: Cloud) -> float:
    """The metric's factor, lowered so that no rounded cost lies below the metric's tangents."""
    return cloud.factor * (1 - ROUNDING * (cloud.dtype == np.float32) - 1e-7)


class _SideBoxes(NamedTuple):
    """The bounding boxes of one side's runs of `size` points. `reach` is half of their widths."""

    points: Array
    size: int
    centres: Array
    reach: Array
    means: Array
    inverses: Array  # of each box's scatter, by which a plane is fitted

    @classmethod
    def of(cls, points: Array, size: int) -> "_SideBoxes":
        centres, reach, means, scatter = boxes.survey(points, size)
        ridge = 1e-6 * np.trace(scatter, axis1=1, axis2=2) + 1e-300
        inverses = np.linalg.inv(scatter + ridge[:, None, None] * np.eye(points.shape[1]))
        return cls(points, size, centres, reach, means, inverses)

    @property
    def typical(self) -> float:
        """The median squared distance from a box's centre to its corners."""
        return middle(np.square(self.reach).sum(axis=1))

    def flatten(self, values: Array, rough: Array) -> tuple[tuple[Array, Array, Array], Array]:
        """Fit a plane to the values in each box. Return the boxes with it, and the residuals."""
        slopes, residuals = boxes.flatten(
            self.points,
            self.size,
            self.centres,
            self.means,
            self.inverses,
            plain(values),
            plain(rough),
        )
        return (self.centres, self.reach, slopes), residuals


class Boxes(Bounds):
    """Bounds for a metric that is convex in x - y, and so lies above its tangent planes.

    In each cell, the cost is replaced by its tangent at the two boxes' centres, and each potential
    by a plane plus residuals. What is left is linear in each point, so its maximum over a box is
    known. The cells that may matter are split and bounded again, so the work follows their number.
    """

    def __init__(self, cloud: Cloud) -> None:
        """The cloud's points are in `box_order`."""
        self.cloud, (n, m) = cloud, cloud.shape
        self.edges = _edges(n, _largest_box(n)), _edges(m, _largest_box(m))
        self._least = LEAST_BOX, LEAST_BOX
        self._of_size = [cache(partial(_SideBoxes.of, plain(own))) for own in (cloud.x, cloud.y)]

    def ceiling(
        self, f: Array, g: Array, reg: float, rough: tuple[Array, Array], cells: TileMask
    ) -> Ceiling:
        rows, cols = self._sides(cells)
        (down, flat_f), (across, flat_g) = rows.flatten(f, rough[0]), cols.flatten(g, rough[1])
        distance, scale = self.cloud.distance, safe_factor(self.cloud) / reg
        return Ceiling(flat_f, flat_g, boxes.highest(down, across, *cells[2:], distance, scale))

    def finer(self, cells: TileMask) -> TileMask | None:
        (n, m), sizes = self.cloud.shape, [side.size for side in self._sides(cells)]
        for parts in (4, 2):
            tall, wide = (
                max(k // parts, min(k, least)) for k, least in zip(sizes, self._least, strict=True)
            )
            if (growth := sizes[0] // tall * (sizes[1] // wide)) > 1 and (
                growth * len(cells.down) <= CELLS * (n + m)
            ):
                return cells.split(_edges(n, tall), _edges(m, wide))
        return None

    def trend(self, axis: int, values: Array, size: int) -> Array:
        """The linear part of values on one side's points, in each box of this size."""
        return np.asarray(
            values - self._of_size[axis](size).flatten(values, np.zeros(len(values)))[1]
        )

    def for_series(self, reg: float, share: float) -> Series | None:
        cloud, dimensions = self.cloud, self.cloud.x.shape[1]
        if cloud.distance != SQUARED or dimensions > 3:
            return None
        if not share or (cloud.dtype == np.float32 and share < 0.99 * SINGLE_SHARE):
            return None
        sizes, reaches = [_series_box(count) for count in cloud.shape], [math.inf, math.inf]
        for axis, of_size in enumerate(self._of_size):
            while (reach := of_size(sizes[axis]).typical * cloud.factor / reg) > SERIES_REACH:
                if (size := sizes[axis] // 2) < LEAST_SERIES:
                    return None
                sizes[axis] = size
            reaches[axis] = reach
        # Most cells hold little of a line's mass, and so may be less accurate than the line.
        largest, allowed = 2 * math.sqrt(math.prod(reaches)), share**0.6
        gain = speed_up(sizes[0], sizes[1], dimensions, largest, allowed) / OVERHANG
        bounds, (rows, cols) = copy.copy(self), map(_edges, cloud.shape, sizes)
        bounds.edges = min(self.edges[0], rows, key=len), min(self.edges[1], cols, key=len)
        bounds._least = sizes[0], sizes[1]
        return Series((rows, cols), bounds, dimensions, gain)

    def may_hold_the_largest(self) -> TileMask:
        """List the cells that could hold the cost's largest entry."""
        cells, norm = TileMask.full(*self.edges), 1 if self.cloud.distance == ABSOLUTE else 2
        while True:
            (rows, cols), (i, j) = self._sides(cells), cells[2:]
            spans = np.abs(rows.centres[i] - cols.centres[j]) + rows.reach[i] + cols.reach[j]
            firsts = rows.points[cells.rows[i]] - cols.points[cells.cols[j]]
            reached = np.linalg.norm(firsts, norm, axis=1).max()
            cells = cells.picked(np.linalg.norm(spans, norm, axis=1) >= reached * (1 - ROUNDING))
            if cells.entries <= LEAST_ENTRIES or not (finer := self.finer(cells)):
                return cells
            cells = finer

    def _sides(self, cells: TileMask) -> tuple[_SideBoxes, _SideBoxes]:
        return self._of_size[0](int(cells.rows[1])), self._of_size[1](int(cells.cols[1]))
