"""The c-transform on a grid, which is the pricing step of `emd`."""

from typing import TYPE_CHECKING

from ...arrays import Array
from ...runtime.memory import Needs
from ..passes.pricing import Arcs, Search, width

if TYPE_CHECKING:
    from .grid import Grid


def c_transform(grid: "Grid", search: Search) -> tuple[Array, Arcs]:
    """Price the cells as the points of a cloud."""
    assert grid._runner
    return grid.as_tiles().on(grid._runner, Needs(width=width(grid.shape))).c_transform(search)
