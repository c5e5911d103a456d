"""Points that are sorted so that neighbours in space are neighbours in the cost."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, cast

import numpy as np

from ...arrays import Array
from ...io.labels import Pair
from ...logs import middle
from ...runtime.memory import Needs
from ...runtime.runner import Runner
from ...runtime.source import Matrix, Source
from ..cost import Coarse, Cost, Offsets
from ..tiled import TiledCost
from .balls import Balls, ball_order, find_centres
from .boxes import Boxes, box_order, can_be_boxed
from .clouds import Cloud

GROUP, FEWEST_GROUPS = 16, 128  # points that one centre stands for; centres on a side
# A group is halved if its squared size is this many times the median, and it is among this share of
# the widest.
WIDE, SPLIT = 6.0, 0.2
TREND = 256  # points whose groups show the slope of a function
QUICK = 2.5  # times the speed of a sweep, from which series are worth doing without a sketch
NEAR = 2**27  # entries that the driver sums in the time that a cluster takes to answer


class CloudCost(TiledCost):
    """The distances of a `PointCloud` whose divisor is known."""

    def __init__(self, source: Source, points: Mapping[str, Any], labels: Pair) -> None:
        super().__init__(Matrix(source), None if callable(points["metric"]) else points, labels)
        self.points = points

    def subset(self, rows: Array, cols: Array, *, any_order: bool = False) -> TiledCost:
        return in_best_order(super().subset(rows, cols), any_order)


class SortedCloud(CloudCost):
    """A subset of a cloud in which neighbours are runs, so that passes can skip distant cells.

    Given each side's `centres`, it is sorted into balls around them, and else into boxes.
    """

    def __init__(self, cost: TiledCost, centres: tuple[Array, Array] | None = None) -> None:
        TiledCost.__init__(self, cost.matrix, cost.recipe, cost.labels)
        self.points, self.shape, (rows, cols) = cost.points, cost.shape, cost.positions
        points = self._cloud.x[rows], self._cloud.y[cols]
        if centres:
            orders, self._balls = zip(*map(ball_order, points, centres), strict=True)
        else:
            orders, self._balls = tuple(map(box_order, points)), ()
        self.positions = rows[orders[0]], cols[orders[1]]

    def less(self, offsets: Offsets) -> None:
        """Decline the offsets, since the bounds are on the metric itself."""

    def coarse(self, weights: tuple[Array, Array]) -> Coarse:
        assert self._runner
        return _Centres(self._new_bounds(), weights, self._runner)

    @property
    def _cloud(self) -> Cloud:
        return cast(Cloud, self.matrix.source)

    def _new_bounds(self) -> Boxes | Balls:
        known = self._knowledge()
        if not isinstance(known.bounds, Boxes | Balls):
            rows, cols = self.positions
            cloud = self._cloud.moved(self._cloud.x[rows], self._cloud.y[cols])
            cloud.expensive = bool(self._balls) and self._cloud.expensive
            known.bounds = Balls(cloud, self._balls) if self._balls else Boxes(cloud)
        return known.bounds

    def _tiles(self) -> tuple[Matrix, tuple[Array, Array]]:
        everything = np.arange(self.shape[0]), np.arange(self.shape[1])
        return Matrix(self._new_bounds().cloud), everything


def in_best_order(part: TiledCost, wanted: bool = True, balls: bool = True) -> TiledCost:
    """Sort a subset of a cloud, if that is wanted and would let passes skip cells."""
    cloud = part.matrix.source
    if not (wanted and isinstance(cloud, Cloud)) or part.matrix.adjustments:
        return part
    if can_be_boxed(cloud, part.shape):
        return SortedCloud(part)
    centres = balls and find_centres(cloud, *part.positions)
    return SortedCloud(part, centres) if centres else part


class _Centres(Coarse):
    """Each group is a run of sorted points within one cell, and stands at their centre of mass."""

    def __init__(self, cells: Boxes | Balls, weights: tuple[Array, Array], runner: Runner) -> None:
        self._cloud, self._runner, self.separate = cells.cloud, runner, isinstance(cells, Balls)
        sides = map(_grouped, (cells.cloud.x, cells.cloud.y), weights, cells.edges)
        self._centres, self.weights, self.groups = zip(*sides, strict=True)
        self._cells = cells

    def interpolated(self, axis: int, values: Array) -> Array:
        own = super().interpolated(axis, values)
        if isinstance(self._cells, Boxes):
            groups, trend = self.groups[axis], self._cells.trend(axis, own, TREND)
            own += trend - (np.bincount(groups, trend) / np.bincount(groups))[groups]
        return own

    def sums_quickly(self, reg: float, share: float) -> bool:
        series = self._cells.for_series(reg, share)
        return series is not None and series.gain > QUICK

    def between_groups(self, needs: Needs) -> Cost:
        return self._between(self._centres[0], self._centres[1], needs)

    def to_groups(self, axis: int, needs: Needs) -> Cost:
        return self._between((self._cloud.x, self._cloud.y)[axis], self._centres[1 - axis], needs)

    def _between(self, x: Array, y: Array, needs: Needs) -> Cost:
        cost = in_best_order(TiledCost(Matrix(self._cloud.moved(x, y))), balls=False)
        small = math.prod(cost.shape) <= NEAR
        return cost.on(self._runner.on_driver() if small else self._runner, needs)


def _grouped(points: Array, weights: Array, edges: Array) -> tuple[Array, Array, Array]:
    """Return the groups' centres and weights, and each point's group.

    Where points are sparse, a run of them is far wider than others, and its centre stands badly for
    it. Such runs are halved, down to single points if need be.
    """
    size = min(GROUP, 1 << ((len(points) // FEWEST_GROUPS).bit_length() - 1))
    starts = np.concatenate([np.arange(*cell, size) for cell in pairwise(edges.tolist())])
    widest = WIDE * middle(spreads := _spreads(points, starts))
    for _ in range(size.bit_length() - 1):
        if not len(wide := np.flatnonzero(spreads > max(widest, np.quantile(spreads, 1 - SPLIT)))):
            break
        halves = starts[wide] + np.diff(starts, append=len(points))[wide] // 2
        spreads = _spreads(points, starts := np.insert(starts, wide + 1, halves))
    groups = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(points)))
    masses = np.add.reduceat(weights, starts)
    return np.add.reduceat(points * (weights / masses[groups])[:, None], starts), masses, groups


def _spreads(points: Array, starts: Array) -> Array:
    """The squared diagonal of the box around each run."""
    widths = np.maximum.reduceat(points, starts) - np.minimum.reduceat(points, starts)
    return np.asarray(np.square(widths, dtype=np.float64).sum(axis=1))
