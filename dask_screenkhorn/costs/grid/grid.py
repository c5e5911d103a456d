"""`Grid`: the cost between the cells of an image or a volume."""

import copy
import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ...arrays import Array
from ...io.arguments import positive
from ...io.limits import driver_memory
from ...runtime.memory import LARGEST_SIDE
from ...runtime.source import Matrix
from ..passes.pricing import Arcs, Search
from ..tiled import TiledCost
from . import pricing
from .bridge import bridge
from .cells import Axis, Cells
from .cloud import CellCloud, CellCost
from .draws import draw_targets
from .memory import check_driver
from .separable import Separable

MOST_AXES = 3


class Grid(Separable):
    """The squared distance between the cells of a regular grid, such as the pixels of an image.

    Weights on it are arrays of its shape. A plan's rows and columns are the cells in C order.

    Parameters
    ----------
    shape
        The number of cells along each of one to three axes.
    spacing
        The distance between neighbouring cells: a number, or one for each axis.
    """

    shapes: tuple[tuple[int, ...], tuple[int, ...]]

    def __init__(self, shape: int | Sequence[int], spacing: float | Sequence[float] = 1.0) -> None:
        sizes = _checked_shape(shape)
        cells = Cells(tuple(map(Axis, sizes)))
        super().__init__((cells, cells), _checked_spacing(spacing, sizes))
        self.shapes, self.recipe = (sizes, sizes), {"grid": list(sizes), "spacing": [*self.spacing]}

    @property
    def largest_cost(self) -> float:
        """The squared distance between opposite corners."""
        sides = zip(self.shapes[0], self.spacing, strict=True)
        return sum(((size - 1) * step) ** 2 for size, step in sides)

    def c_transform(self, search: Search) -> tuple[Array, Arcs]:
        return pricing.c_transform(self, search)

    def fingerprint(self) -> str:
        return Matrix(CellCloud(self.shapes[0], self.spacing)).fingerprint(0)

    def subset(self, rows: Array, cols: Array, *, any_order: bool = False) -> "Grid":
        whole = self.parent or self
        assert isinstance(whole, Grid)
        part = copy.copy(self)
        part.parent, part.shape, part.positions = whole, (len(rows), len(cols)), (rows, cols)
        part.cells = whole.cells[0].subset(rows), whole.cells[1].subset(cols)
        return part

    def check_size(self) -> None:
        check_driver(self.shapes[0], 0, driver_memory())

    def draw(self, g: Array, reg: float, rows: Array, rng: np.random.Generator) -> Array:
        return draw_targets(self.cells, self.spacing, self._blocks, g, reg, rows, rng)

    def bridge(self, potentials: tuple[Array, Array], reg: float, t: float) -> Array | None:
        return bridge(self.cells, self.spacing, self._blocks, self.shapes[0], potentials, reg, t)

    def as_tiles(self) -> TiledCost:
        whole = CellCost(CellCloud(self.shapes[0], self.spacing), self.recipe)
        return whole.subset(*self.positions) if self.parent else whole

    def __repr__(self) -> str:
        spacing = self.spacing if len(set(self.spacing)) > 1 else self.spacing[0]
        return f"Grid({self.shapes[0]}, spacing={spacing})"


def _checked_shape(shape: Any) -> tuple[int, ...]:
    if getattr(shape, "ndim", 0) > 1:
        raise ValueError(f"Grid takes an image's shape, such as {shape.shape}, and not the image")
    sizes = tuple(shape) if np.iterable(shape) and not isinstance(shape, str) else (shape,)
    if not 1 <= len(sizes) <= MOST_AXES:
        raise ValueError(f"a Grid has one to three axes, but shape has {len(sizes)} entries")
    if not all(isinstance(n, Integral) and not isinstance(n, bool) and int(n) > 0 for n in sizes):
        raise ValueError(f"shape must be whole numbers above 0, not {shape!r}")
    if (cells := math.prod(map(int, sizes))) > LARGEST_SIDE:
        raise ValueError(f"the limit is {LARGEST_SIDE:,} cells, and this grid has {cells:,}")
    return tuple(map(int, sizes))


def _checked_spacing(spacing: Any, sizes: tuple[int, ...]) -> tuple[float, ...]:
    each = np.iterable(spacing) and not isinstance(spacing, str)
    given = tuple(spacing) if each else (spacing,) * len(sizes)
    if len(given) != len(sizes):
        raise ValueError(
            f"spacing must be a number, or one for each of the {len(sizes)} axes, not {spacing!r}"
        )
    steps = tuple(positive(step, "spacing") for step in given)
    if not all(1e-100 < step < 1e100 for step in steps):
        raise ValueError(f"spacing must be from 1e-100 to 1e100, not {spacing!r}")
    return steps
