"""A grid's cells as a point cloud, for the uses of a plan that need its entries."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np

from ...arrays import Array
from ...io.labels import UNLABELLED
from ...runtime.source import Matrix, content_hash
from ..points.clouds import Cloud
from ..points.nearby import CloudCost, SortedCloud
from ..tiled import TiledCost

MANY_TILES = 2**24  # entries of a whole cost, from which a few of its cells are scattered over many


class CellCloud(Cloud):
    """All the cells of a grid, on both sides. Their coordinates are made when they are needed."""

    def __init__(self, shape: tuple[int, ...], spacing: tuple[float, ...]) -> None:
        self._grid = shape, spacing
        corner = np.zeros((1, len(shape)))
        super().__init__(corner, corner, "sqeuclidean")
        del self.x, self.y
        self.shape = (size := int(np.prod(shape))), size

    @cached_property
    def x(self) -> Array:  # type: ignore[override]
        shape, spacing = self._grid
        return np.multiply(np.indices(shape).reshape(len(shape), -1).T, spacing, order="C")

    @cached_property
    def y(self) -> Array:  # type: ignore[override]
        return self.x

    def _hash(self, by_digests: bool) -> str:
        return content_hash("grid", *self._grid, *self._divisors)


class CellCost(CloudCost):
    """The cost of a `CellCloud`. It has the grid's recipe, fingerprint and shapes."""

    def __init__(self, cloud: CellCloud, recipe: Mapping[str, Any] | None) -> None:
        points = {"X": cloud.x, "Y": cloud.y, "metric": "sqeuclidean", "scale": 1.0}
        super().__init__(
            cloud, points | {"columns": None, "picked": False, "obsm": None}, UNLABELLED
        )
        self.recipe, self.shapes = recipe, (cloud._grid[0], cloud._grid[0])

    def subset(self, rows: Array, cols: Array, *, any_order: bool = False) -> TiledCost:
        part = super().subset(rows, cols, any_order=any_order)
        if not any_order or isinstance(part, SortedCloud) or self.size <= MANY_TILES:
            return part
        return _FewCells(part)


class _FewCells(TiledCost):
    """A subset too small to be sorted, with tiles of its own in place of bits of the whole's."""

    def __init__(self, part: TiledCost) -> None:
        super().__init__(part.matrix, part.recipe, part.labels)
        self.points, self.shape, self.positions = part.points, part.shape, part.positions

    def _tiles(self) -> tuple[Matrix, tuple[Array, Array]]:
        if self.offsets:
            return super()._tiles()
        cloud, (rows, cols) = cast(Cloud, self.matrix.source), self.positions
        everything = np.arange(len(rows)), np.arange(len(cols))
        return Matrix(cloud.moved(cloud.x[rows], cloud.y[cols])), everything

    def _new_bounds(self) -> None:
        return None
