"""The image of a sparse plan on a grid, when its mass has gone part of the way.

A cell is a box of even density, and not a point. Along each axis, its pairs share out its width in
the order of their other ends. Each pair so has a box at both ends, and moves from the one to the
other. Where the map stretches, the boxes grow to fill the space. On a line this is exact.
"""

import math
from itertools import product

import numpy as np

from ..arrays import Array

PAIR_BYTES = 96  # of the driver's memory, for each pair and each axis
NOISE = 1e-12  # a smaller share of a box is rounding, and would put mass in an empty cell


class Boxes:
    """The pairs of a plan between the cells of a grid, with the box that each has at either end."""

    def __init__(self, shape: tuple[int, ...], rows: Array, cols: Array, masses: Array) -> None:
        self.shape, self.ends, self.masses = shape, (rows, cols), masses
        starts, stops = (np.array(np.unravel_index(own, shape)) for own in self.ends)
        # For each end, axis and pair: the box's lower and upper edge. Cell k spans k to k + 1.
        self._edges = [
            np.array([_parts(cells, other, masses) + own for own, other in zip(*at, strict=True)])
            for cells, at in ((rows, (starts, stops)), (cols, (stops, starts)))
        ]
        self._rough = _roughness(shape, rows, stops - starts)

    def image(self, t: float, masses: Array) -> Array:
        """The image at time t, if the pairs have these masses."""
        low, high = ((1 - t) * self._edges[0] + t * self._edges[1]).transpose(1, 0, 2)
        # The pairs of neighbouring cells fit together only roughly, which would show as speckle.
        blur = 4 * t * (1 - t) * self._rough
        axes = list(map(_overlaps, low, high, blur, self.shape))
        image = np.zeros(math.prod(self.shape))
        for corner in product(*axes):
            cells, shares = zip(*corner, strict=True)
            at = np.ravel_multi_index(cells, self.shape)
            image += np.bincount(at, math.prod(shares, start=masses), len(image))
        return image.reshape(self.shape)


def _parts(cells: Array, others: Array, masses: Array) -> Array:
    """The part of its cell's width that each pair gets, along with those that end level with it."""
    keys, group = np.unique(
        cells.astype(np.int64) * (others.max() + 1) + others, return_inverse=True
    )
    shares = np.bincount(group, masses / np.bincount(cells, masses)[cells])
    owners, upper = keys // (others.max() + 1), np.cumsum(shares)
    upper -= (upper - shares)[owners.searchsorted(owners)]
    return np.clip([upper - shares, upper], 0, 1)[:, group]


def _roughness(shape: tuple[int, ...], rows: Array, moves: Array) -> Array:
    """For each axis and pair: by how much, up to one cell, its move differs from those around it.

    It is 0 for a plain shift, which so stays sharp.
    """
    from scipy.ndimage import maximum_filter

    rough = np.zeros(moves.shape)
    for own, out in zip(moves, rough, strict=True):
        for signed in (own, -own):
            furthest = np.full(math.prod(shape), -np.inf)
            np.maximum.at(furthest, rows, signed.astype(np.float64))
            np.maximum(
                out, maximum_filter(furthest.reshape(shape), 3).ravel()[rows] - signed, out=out
            )
    return np.minimum(rough, 1)


def _overlaps(low: Array, high: Array, blur: Array, size: int) -> list[tuple[Array, Array]]:
    """The three cells that an interval may touch once a box has blurred it, and their shares."""
    first = np.floor((low + high) / 2) - 1
    short, long = np.maximum(np.sort([high - low, blur], axis=0), 1e-100)

    def ramp(x: Array) -> Array:
        return np.asarray(np.clip(x, 0, short) ** 2 / (2 * short) + np.maximum(x - short, 0))

    def below(edge: Array) -> Array:
        """The share of the blurred interval, which is a trapezium, that lies below an edge."""
        x = np.clip(edge - (low - blur / 2), 0, short + long)
        return np.asarray(np.clip((ramp(x) - ramp(x - long)) / long, 0, 1))

    left, right = below(first + 1), 1 - below(first + 2)
    left, right = (np.where(own > NOISE, own, 0) for own in (left, right))
    shares = left, np.maximum(1 - left - right, 0), right
    return [(np.clip(first + k, 0, size - 1).astype(int), shares[k]) for k in range(3)]
