"""Bounds on a cost between points, from boxes around the runs of points in a k-d tree's order."""

import math
from functools import cached_property

import numpy as np

from ...arrays import Array
from ...kernels.ordering import tree_order
from ...kernels.tiles import ABSOLUTE, ARC, ROOT, SQUARED
from ..passes.bounds import Bounds, Ceiling
from .clouds import Cloud

MOST_DIMENSIONS = 6  # beyond this, boxes are too large to bound anything
LEAST_POINTS, LEAST_ENTRIES = 512, 2**21
LEAST_BOX, MOST_BOXES = 32, 2**11
ROUNDING = 1e-5  # of a cost: more than float32 arithmetic can lose in computing one


def can_be_boxed(cloud: Cloud, shape: tuple[int, int]) -> bool:
    few_dimensions = cloud.weightless and cloud.x.shape[1] <= MOST_DIMENSIONS
    return few_dimensions and min(shape) >= LEAST_POINTS and math.prod(shape) > LEAST_ENTRIES


def box_order(points: Array) -> Array:
    """The order of a k-d tree, in which each box is a run of points."""
    return tree_order(points, _box_size(len(points)))


def _box_size(count: int) -> int:
    size = max(2 ** round(math.log2(count**0.5 / 3)), LEAST_BOX)
    return int(max(size, 1 << ((count - 1) // MOST_BOXES).bit_length()))


class _SideBoxes:
    """The bounding boxes of one side's points. `reach` is half of each box's width."""

    def __init__(self, points: Array) -> None:
        self.points, self.size = points, _box_size(len(points))
        self.edges = np.append(np.arange(0, len(points), self.size), len(points))
        boxed = self._by_box(self.points.astype(np.float64))
        low, high = boxed.min(axis=1), boxed.max(axis=1)
        self.centres, self.reach = (low + high) / 2, (high - low) / 2
        self._offsets = boxed - self.centres[:, None]

    def _by_box(self, values: Array) -> Array:
        """Reshape values to one row for each box. The last box is padded with its last point."""
        padded = values[np.minimum(np.arange((len(self.edges) - 1) * self.size), len(values) - 1)]
        return padded.reshape(-1, self.size, *values.shape[1:])

    @cached_property
    def _fitting(self) -> Array:
        """The matrices that map each box's values to the slope of their least-squares plane."""
        centred = self._offsets - self._offsets.mean(axis=1, keepdims=True)
        moments = centred.transpose(0, 2, 1) @ centred
        ridge = 1e-6 * np.trace(moments, axis1=1, axis2=2) + 1e-300
        moments += ridge[:, None, None] * np.eye(moments.shape[1])
        return np.linalg.solve(moments, centred.transpose(0, 2, 1))

    def flatten(self, values: Array, rough: Array) -> tuple[Array, Array]:
        """Fit a plane to the values in each box, and return its slope and the residuals."""
        smooth = self._by_box(np.where(np.isfinite(values), values, 0) - rough)
        slopes = (self._fitting @ (smooth - smooth[:, :1])[..., None])[..., 0]
        return slopes, values - (self._offsets @ slopes[..., None]).ravel()[: len(values)]


class Boxes(Bounds):
    """Bounds for a metric that is convex in x - y, and so lies above its tangent planes.

    In each cell, the cost is replaced by its tangent at the two boxes' centres, and each potential
    by a plane plus residuals. What is left is linear in each point, so its maximum over a box is
    known.
    """

    def __init__(self, cloud: Cloud) -> None:
        """The cloud's points are in `box_order`."""
        self._sides = rows, cols = _SideBoxes(cloud.x), _SideBoxes(cloud.y)
        self.cloud, self.edges = cloud, (rows.edges, cols.edges)

    def _gaps(self) -> Array:
        rows, cols = self._sides
        return np.asarray(rows.centres.T[:, :, None] - cols.centres.T[:, None])

    @cached_property
    def _tangents(self) -> tuple[Array, Array]:
        return tangents(self.cloud, self._gaps())

    def ceiling(self, f: Array, g: Array, reg: float, rough: tuple[Array, Array]) -> Ceiling:
        (rows, cols), (value, gradient) = self._sides, self._tangents
        (down, flat_f), (across, flat_g) = rows.flatten(f, rough[0]), cols.flatten(g, rough[1])
        cells, term = -value, np.empty_like(value)
        for k, along in enumerate(gradient):
            np.abs(np.subtract(along, reg * down[:, k, None], out=term), out=term)
            cells += np.multiply(term, rows.reach[:, k, None], out=term)
            np.abs(np.add(along, reg * across[:, k], out=term), out=term)
            cells += np.multiply(term, cols.reach[:, k], out=term)
        return Ceiling(flat_f, flat_g, np.divide(cells, reg, out=cells))

    def may_hold_the_largest(self) -> Array:
        """Mark the cells that could hold the cost's largest entry."""
        (rows, cols), norm = self._sides, 1 if self.cloud.distance == ABSOLUTE else 2
        spans = np.abs(self._gaps()) + rows.reach.T[:, :, None] + cols.reach.T[:, None]
        firsts = (
            rows.points[rows.edges[:-1]].T[:, :, None] - cols.points[cols.edges[:-1]].T[:, None]
        )
        reached = np.linalg.norm(firsts, norm, axis=0).max()
        return np.asarray(np.linalg.norm(spans, norm, axis=0) >= reached * (1 - ROUNDING))


def tangents(cloud: Cloud, gaps: Array) -> tuple[Array, Array]:
    """The cost and its gradient in x at differences x - y, whose first axis is the coordinate."""
    kind = cloud.distance
    if kind == ABSOLUTE:
        value, gradient = np.abs(gaps).sum(axis=0), np.sign(gaps)
    else:
        length = np.sqrt((gaps * gaps).sum(axis=0))
        touch = np.minimum(length, 1.99) if kind == ARC else length
        slope = {SQUARED: 2 * touch, ROOT: 1.0}.get(kind)
        slope = 1 / np.sqrt(1 - touch**2 / 4) if slope is None else slope
        value = _profile(kind, touch) + slope * (length - touch)
        gradient = gaps * (slope / np.maximum(length, 1e-300))
    factor = cloud.factor * (1 - ROUNDING * (cloud.dtype == np.float32) - 1e-7)
    return factor * value, factor * gradient


def _profile(kind: int, length: Array) -> Array:
    """A metric as a function of the straight distance."""
    return length**2 if kind == SQUARED else length if kind == ROOT else 2 * np.arcsin(length / 2)
