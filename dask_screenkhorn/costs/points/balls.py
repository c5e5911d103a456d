"""Bounds on a cost between clustered points in many dimensions, where boxes bound nothing."""

import math
from functools import cached_property

import numpy as np

from ...arrays import Array
from ...kernels.boxes import tangents
from ...kernels.masks import TileMask
from ...runtime.layout import spans
from ..passes.bounds import Ceiling, Peaks
from .boxes import safe_factor
from .clouds import Cloud

LEAST_POINTS, LEAST_ENTRIES = 1024, 2**21
BALL, MOST_BALLS = 64, 256  # points in a ball, on average; balls on a side
TRIED = 8  # sampled points for each ball
# Sorting pays if the squared distances within balls are at most this share of those at large.
TIGHT = 0.25
# Clusters show as a fall by this factor in the seeds' squared distances, once each has a seed.
FALL, FEWEST_CLUSTERS = 1.8, 4
STRIP = 2**12  # points that are compared with the centres at once


def find_centres(cloud: Cloud, rows: Array, cols: Array) -> tuple[Array, Array] | None:
    """Centres for each side's balls, or None if those would be too large to skip anything."""
    shape = len(rows), len(cols)
    if callable(cloud.metric) or cloud.bands or min(shape) < LEAST_POINTS:
        return None
    if math.prod(shape) <= LEAST_ENTRIES:
        return None
    count = min(min(shape) // BALL, MOST_BALLS)
    first = _k_means(cloud.x, rows, count)
    second = None if first is None else _k_means(cloud.y, cols, count)
    return None if first is None or second is None else (first, second)


def _k_means(points: Array, chosen: Array, count: int) -> Array | None:
    """One step of k-means on a sample, from seeds that are each the farthest from those before."""
    picks = np.random.default_rng(0).choice(chosen, TRIED * count, replace=False)
    sample = points[picks] - points[picks].mean(axis=0, dtype=np.float64)
    norms = np.einsum("ij,ij->i", sample, sample)
    least, nearest = np.full(len(sample), np.inf), np.zeros(len(sample), int)
    reach = np.empty(count)
    for k in range(count):
        reach[k] = least[seed := int(least.argmax())]
        squares = norms + norms[seed] - 2 * (sample @ sample[seed])
        nearest[squares < least], least = k, np.minimum(least, squares)
    before = np.arange(FEWEST_CLUSTERS - 1, count)
    falls = reach[before] > FALL * reach[np.minimum(before + before // 4 + 1, count - 1)]
    if not (falls.any() and np.median(least) < TIGHT * 2 * np.median(norms)):
        return None
    return np.array([points[picks[nearest == k]].mean(0, np.float64) for k in np.unique(nearest)])


def ball_order(points: Array, centres: Array) -> tuple[Array, Array]:
    """An order in which the points nearest to each centre are a run, and those runs' boundaries."""
    centres = centres - (origin := centres.mean(axis=0))
    halves = np.einsum("ij,ij->i", centres, centres) / 2
    strips = (points[k : k + STRIP] - origin for k in range(0, len(points), STRIP))
    nearest = np.concatenate([(strip @ centres.T - halves).argmax(axis=1) for strip in strips])
    edges = np.unique(np.append(0, np.bincount(nearest).cumsum()))
    return np.argsort(nearest, kind="stable"), edges


class Balls(Peaks):
    """Bounds for a metric that is convex in x - y, and so lies above its tangent planes.

    In each cell, the cost is replaced by its tangent at the two balls' centres. That is a term for
    the row plus one for the column, so the cell's largest log P is bounded by two maxima. Passes
    then replace these bounds by the peaks that they see.
    """

    def __init__(self, cloud: Cloud, edges: tuple[Array, Array]) -> None:
        """The cloud's points are in `ball_order`."""
        super().__init__(edges)
        self.cloud = cloud

    def ceiling(
        self, f: Array, g: Array, reg: float, rough: tuple[Array, Array], cells: TileMask
    ) -> Ceiling | None:
        if self._known is None and np.isfinite(f).all() and np.isfinite(g).all():
            self._known = f, g, reg, self._tops(0, f, reg) + self._tops(1, g, reg).T
        return super().ceiling(f, g, reg, rough, cells)

    @cached_property
    def _centres(self) -> list[Array]:
        return [
            np.array([points[ball].mean(0, np.float64) for ball in spans(edges)])
            for points, edges in zip((self.cloud.x, self.cloud.y), self.edges, strict=True)
        ]

    def _tops(self, axis: int, potential: Array, reg: float) -> Array:
        """For each ball of a side and each of the other, the most that its points add to log P."""
        points, others, tops = (self.cloud.x, self.cloud.y)[axis], self._centres[1 - axis], []
        for ball, centre in zip(spans(self.edges[axis]), self._centres[axis], strict=True):
            value, gradient = tangents(centre - others, self.cloud.distance)
            costs = ((points[ball] - centre) @ gradient.T + value / 2) * safe_factor(self.cloud)
            tops.append((potential[ball, None] - costs / reg).max(axis=0))
        return np.array(tops)
