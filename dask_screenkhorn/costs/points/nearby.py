"""Points in few dimensions, sorted so that neighbours in space are neighbours in the cost."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...arrays import Array
from ...io.labels import Pair
from ...runtime.memory import Needs
from ...runtime.runner import Runner
from ...runtime.source import Matrix, Source
from ..cost import Coarse, Cost, Offsets
from ..tiled import TiledCost
from .boxes import Boxes, box_order, can_be_boxed
from .clouds import Cloud

GROUP, FEWEST_GROUPS = 16, 128  # points that one centre stands for; centres on a side
NEAR = 2**27  # entries that the driver sums in the time that a cluster takes to answer


class CloudCost(TiledCost):
    """The distances of a `PointCloud` whose divisor is known."""

    def __init__(self, source: Source, points: Mapping[str, Any], labels: Pair) -> None:
        super().__init__(Matrix(source), None if callable(points["metric"]) else points, labels)
        self.points = points

    def subset(self, rows: Array, cols: Array, *, any_order: bool = False) -> TiledCost:
        return in_best_order(super().subset(rows, cols), any_order)


class SortedCloud(CloudCost):
    """A subset of a cloud in the order of a k-d tree, so that passes can skip distant cells."""

    def __init__(self, cost: TiledCost, cloud: Cloud, rows: Array, cols: Array) -> None:
        TiledCost.__init__(self, cost.matrix, cost.recipe, cost.labels)
        self.points, self.shape, self._cloud = cost.points, (len(rows), len(cols)), cloud
        self.positions = rows[box_order(cloud.x[rows])], cols[box_order(cloud.y[cols])]

    def less(self, offsets: Offsets) -> None:
        """Decline the offsets, since the boxes bound the metric itself."""

    def coarse(self, weights: tuple[Array, Array]) -> Coarse:
        assert self._runner
        return _Centres(self._boxes.cloud, weights, self._runner)

    @property
    def _boxes(self) -> Boxes:
        known = self._knowledge()
        if not isinstance(known.bounds, Boxes):
            rows, cols = self.positions
            known.bounds = Boxes(self._cloud.moved(self._cloud.x[rows], self._cloud.y[cols]))
        return known.bounds

    def _new_bounds(self) -> Boxes:
        return self._boxes

    def _tiles(self) -> tuple[Matrix, tuple[Array, Array]]:
        return Matrix(self._boxes.cloud), (np.arange(self.shape[0]), np.arange(self.shape[1]))


def in_best_order(part: TiledCost, wanted: bool = True) -> TiledCost:
    """Sort a subset of a cloud, if that is wanted and would let passes skip cells."""
    source = part.matrix.source
    plain = wanted and not part.matrix.adjustments
    if plain and isinstance(source, Cloud) and can_be_boxed(source, part.shape):
        return SortedCloud(part, source, *part.positions)
    return part


class _Centres(Coarse):
    """Each group is a run of sorted points, and stands at their centre of mass."""

    def __init__(self, cloud: Cloud, weights: tuple[Array, Array], runner: Runner) -> None:
        self._cloud, self._runner = cloud, runner
        sides = [_grouped(*side) for side in zip((cloud.x, cloud.y), weights, strict=True)]
        self._centres, self.weights, self.groups = zip(*sides, strict=True)

    def between_groups(self, needs: Needs) -> Cost:
        return self._between(self._centres[0], self._centres[1], needs)

    def to_groups(self, axis: int, needs: Needs) -> Cost:
        return self._between((self._cloud.x, self._cloud.y)[axis], self._centres[1 - axis], needs)

    def _between(self, x: Array, y: Array, needs: Needs) -> Cost:
        cost = in_best_order(TiledCost(Matrix(self._cloud.moved(x, y))))
        small = math.prod(cost.shape) <= NEAR
        return cost.on(self._runner.on_driver() if small else self._runner, needs)


def _grouped(points: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the groups' centres and weights, and each point's group."""
    size = min(GROUP, 1 << ((len(points) // FEWEST_GROUPS).bit_length() - 1))
    starts, groups = np.arange(0, len(points), size), np.arange(len(points)) // size
    masses = np.add.reduceat(weights, starts)
    return np.add.reduceat(points * (weights / masses[groups])[:, None], starts), masses, groups
