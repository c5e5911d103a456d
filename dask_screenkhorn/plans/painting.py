"""The image of a sparse plan on a grid, when its mass has gone part of the way.

A cell is a box of even density, and not a point. Along each axis, its pairs share out its width in
the order of their other ends. Each pair so has a box at both ends, and moves from the one to the
other. Where the map stretches, the boxes grow to fill the space. On a line this is exact.

Where the map stretches one way and squeezes another, a cell still has about one pair, and whole
boxes would move apart. They are blurred by as much as closes the gaps.
"""

import math
from functools import partial
from itertools import product

import numpy as np

from ..arrays import Array

PAIR_BYTES = 96  # of the driver's memory, for each pair and each axis
NOISE = 1e-12  # a smaller share of a box is rounding, and would put mass in an empty cell
# A stretch by s leaves gaps of about √s/2 cells. The blur is CLOSING × √s, but at most WIDEST.
CLOSING, WIDEST = 1.5, 13.0


class MovingBoxes:
    """The pairs of a plan between the cells of a grid, with the box that each has at either end."""

    def __init__(self, shape: tuple[int, ...], rows: Array, cols: Array, masses: Array) -> None:
        self.shape, self.ends, self.masses = shape, (rows, cols), masses
        starts, stops = (np.array(np.unravel_index(own, shape)) for own in self.ends)
        # For each end, axis and pair: the box's lower and upper edge. Cell k spans k to k + 1.
        self._edges = [
            np.array([_parts(cells, other, masses) + own for own, other in zip(*at, strict=True)])
            for cells, at in ((rows, (starts, stops)), (cols, (stops, starts)))
        ]
        moves = stops - starts
        self._rough = _roughness(shape, rows, moves)
        # A tear or an even growth pulls neighbours apart in only one direction of time.
        self._strain = np.minimum(*(_strain(shape, own, moves, masses) for own in self.ends))

    def image(self, t: float, masses: Array) -> Array:
        """The image at time t, if the pairs have these masses."""
        low, high = ((1 - t) * self._edges[0] + t * self._edges[1]).transpose(1, 0, 2)
        midway = 4 * t * (1 - t)  # the ends are not blurred
        gaps = np.minimum(CLOSING * np.sqrt(midway * self._strain), WIDEST)
        # The pairs of neighbouring cells fit together only roughly, which would show as speckle.
        blur = np.maximum(midway * self._rough, gaps)
        reaches, image = np.ceil((1 + gaps) / 2).astype(int), np.zeros(math.prod(self.shape))
        for reach in np.unique(reaches).tolist():
            some = reaches == reach
            parts = (own[:, some] for own in (low, high, blur))
            axes, weights = list(map(partial(_overlaps, reach), *parts, self.shape)), masses[some]
            for corner in product(*axes):
                cells, shares = zip(*corner, strict=True)
                at = np.ravel_multi_index(cells, self.shape)
                np.add.at(image, at, math.prod(shares, start=weights))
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


def _strain(shape: tuple[int, ...], cells: Array, moves: Array, masses: Array) -> Array:
    """For each pair: how far the mean moves of its cell and a neighbour differ, less one cell.

    A cell whose mass goes several ways fills that distance itself, in proportion.
    """
    from scipy.ndimage import maximum_filter

    totals, most = np.bincount(cells, masses, math.prod(shape)), np.ones(len(cells))
    for own in moves:
        means = np.bincount(cells, masses * own, len(totals)) / np.where(totals > 0, totals, 1)
        for signed in (means, -means):
            furthest = maximum_filter(np.where(totals > 0, signed, -np.inf).reshape(shape), 3)
            np.maximum(most, (furthest.ravel() - signed)[cells], out=most)
    alone = np.bincount(cells, np.square(masses / totals[cells]))[cells]
    return np.maximum(most * alone - 1, 0)


def _overlaps(
    reach: int, low: Array, high: Array, blur: Array, size: int
) -> list[tuple[Array, Array]]:
    """The cells that an interval may touch once a box has blurred it, and their shares.

    They lie within `reach` of its middle. The grid's edges reflect them.
    """
    cells = np.floor((low + high) / 2).astype(int) + np.arange(-reach, reach + 1)[:, None]
    short, long = np.maximum(np.sort([high - low, blur], axis=0), 1e-100)

    def ramp(x: Array) -> Array:
        return np.asarray(np.clip(x, 0, short) ** 2 / (2 * short) + np.maximum(x - short, 0))

    def below(edge: Array) -> Array:
        """The share of the blurred interval, which is a trapezium, that lies below an edge."""
        x = np.clip(edge - (low - blur / 2), 0, short + long)
        return np.asarray(np.clip((ramp(x) - ramp(x - long)) / long, 0, 1))

    shares = np.diff(below(cells[1:]), axis=0, prepend=0, append=1)
    shares[shares < NOISE] = 0
    cells %= 2 * size
    return list(zip(np.minimum(cells, 2 * size - 1 - cells), shares, strict=True))
