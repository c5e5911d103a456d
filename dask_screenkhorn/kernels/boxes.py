"""Planes under a metric and through potentials, which bound a plan between two boxes of points."""

import math

import numpy as np

from ..arrays import Array
from .jit import compiled, inner
from .tiles import ABSOLUTE, ARC, ROOT


@compiled
def survey(points: Array, size: int) -> tuple[Array, Array, Array, Array]:
    """For each run of `size` points: its box's centre and half widths, its mean and scatter."""
    (n, d), count = points.shape, -(-len(points) // size)
    centres, reach, means = np.empty((count, d)), np.empty((count, d)), np.empty((count, d))
    scatter = np.zeros((count, d, d))
    for box in range(count):
        first, last = box * size, min(box * size + size, n)
        for k in range(d):
            low, high, total = np.inf, -np.inf, 0.0
            for i in range(first, last):
                low, high = min(low, points[i, k]), max(high, points[i, k])
                total += points[i, k]
            centres[box, k], reach[box, k] = (low + high) / 2, (high - low) / 2
            means[box, k] = total / (last - first)
        for i in range(first, last):
            for k in range(d):
                for q in range(d):
                    scatter[box, k, q] += (points[i, k] - means[box, k]) * (
                        points[i, q] - means[box, q]
                    )
    return centres, reach, means, scatter


@compiled
def flatten(
    points: Array, size: int, centres: Array, means: Array, inverses: Array, values: Array,
    rough: Array,
) -> tuple[Array, Array]:  # fmt: skip
    """Fit a plane to `values - rough` in each box. Return the slopes, and the values less them."""
    n, d = points.shape
    slopes, residuals = np.zeros(centres.shape), values.copy()
    for box in range(len(centres)):
        first, last = box * size, min(box * size + size, n)
        level = values[first] - rough[first] if abs(values[first]) < np.inf else 0.0
        for k in range(d):
            moment = 0.0
            for i in range(first, last):
                if abs(values[i]) < np.inf:
                    moment += (points[i, k] - means[box, k]) * (values[i] - rough[i] - level)
            for q in range(d):
                slopes[box, q] += inverses[box, q, k] * moment
        for k in range(d):
            for i in range(first, last):
                residuals[i] -= slopes[box, k] * (points[i, k] - centres[box, k])
    return slopes, residuals


@inner
def _tangent(gap: Array, distance: int, gradient: Array) -> float:
    """The metric's tangent plane at the difference x - y: its value, and its gradient in x."""
    total = 0.0
    if distance == ABSOLUTE:
        for k in range(gap.size):
            total, gradient[k] = total + abs(gap[k]), np.sign(gap[k])
        return total
    for k in range(gap.size):
        total += gap[k] * gap[k]
    value, slope = total, 2.0
    if distance == ROOT:
        value = math.sqrt(total)
        slope = 1 / max(value, 1e-300)
    elif distance == ARC:  # of a chord; its slope is infinite between opposite points
        length = math.sqrt(total)
        touch = min(length, 1.99)
        slope = 1 / math.sqrt(1 - touch * touch / 4)
        value = 2 * math.asin(touch / 2) + slope * (length - touch)
        slope /= max(length, 1e-300)
    for k in range(gap.size):
        gradient[k] = slope * gap[k]
    return value


@compiled
def tangents(gaps: Array, distance: int) -> tuple[Array, Array]:
    """The value and the gradient of the metric's tangent plane at each row of `gaps`."""
    values, gradients = np.empty(len(gaps)), np.empty(gaps.shape)
    for k in range(len(gaps)):
        values[k] = _tangent(gaps[k], distance, gradients[k])
    return values, gradients


@compiled
def highest(
    rows: tuple[Array, Array, Array], cols: tuple[Array, Array, Array], down: Array, across: Array,
    distance: int, scale: float,
) -> Array:  # fmt: skip
    """For each cell, the most that the two planes less `scale` times the metric can be.

    Each side has its boxes' centres and half widths, and the slopes of its planes.
    """
    d, out = rows[0].shape[1], np.empty(down.size)
    gap, gradient = np.empty(d), np.empty(d)
    for cell in range(down.size):
        i, j = down[cell], across[cell]
        for k in range(d):
            gap[k] = rows[0][i, k] - cols[0][j, k]
        top = -scale * _tangent(gap, distance, gradient)
        for k in range(d):
            top += abs(scale * gradient[k] - rows[2][i, k]) * rows[1][i, k]
            top += abs(scale * gradient[k] + cols[2][j, k]) * cols[1][j, k]
        out[cell] = top
    return out
