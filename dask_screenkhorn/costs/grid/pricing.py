"""The c-transform on a grid, which is the pricing step of `emd`.

The squared distance is a sum over the axes, so its minimum is one lower envelope for each axis.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ...arrays import Array
from ...kernels.envelopes import cheapest_near, lower_envelopes
from ...runtime.memory import Needs
from ...runtime.runner import in_threads, local_threads
from ..passes.pricing import REACH, Arcs, Search, slots, width
from ..passes.shifts import Shifts
from ..tiled import sorted_tiles
from .cells import Cells

if TYPE_CHECKING:
    from .grid import Grid

ROUNDING = 8 * float(np.finfo(np.float64).eps)  # of the terms of a minimum, which is lowered by it
SCATTERED = 0.5  # Points are scattered if fewer than this share lie next to another, on any axis.
BATCH = 2**15  # cells that a thread takes before Python can hear Ctrl-C


def c_transform(grid: "Grid", search: Search) -> tuple[Array, Arcs]:
    """Each row's least C_ij - β_j, and the cheapest arcs of the rows and of the columns.

    At a temperature of 0, each row gets only its best arc.
    """
    assert grid._runner
    rows, cols = grid.cells[:: -1 if search.axis else 1]
    if len(search.shifts.units) or (search.temperature and any(map(_is_scattered, (rows, cols)))):
        return _as_cloud(grid, search)
    grid._runner.entries += grid.size
    down, across = (_Box(own, grid.spacing) for own in (rows, cols))
    if not (reach := REACH * search.temperature):
        return down.cheapest(across, search.beta, search.alpha > -np.inf, 1, np.inf)
    counts = slots((rows.count, cols.count))
    least, found = down.cheapest(across, search.beta, search.alpha > -np.inf, counts[0], reach)
    alpha = np.where(least < np.inf, least, -np.inf)
    back = across.cheapest(down, alpha, search.beta > -np.inf, counts[1], reach)[1]
    return least, Arcs.joined(found, back.transposed())


class _Box:
    """The points of one side, in a box of three axes."""

    def __init__(self, cells: Cells, spacing: tuple[float, ...]) -> None:
        places = [size * axis.places for axis, size in zip(cells.axes, spacing, strict=True)]
        self.places = (np.zeros(1),) * (3 - len(places)) + tuple(places)
        self.shape, self._cells = tuple(map(len, self.places)), cells
        self.homes = cells.picked(np.arange(math.prod(self.shape)).reshape(cells.shape))
        at = np.unravel_index(self.homes, cells.shape)
        self.coordinates = [own[index] for own, index in zip(places, at, strict=True)]

    def boxed(self, values: Array, fill: float) -> Array:
        return self._cells.boxed(values, fill).reshape(self.shape)

    def cheapest(
        self, other: "_Box", duals: Array, wanted: Array, count: int, reach: float
    ) -> tuple[Array, Arcs]:
        """The c-transform of the other side's duals at the wanted points, and arcs near it."""
        values = other.boxed(-duals, np.inf)
        (least, best), rows = self._transform(other, values), np.flatnonzero(wanted)
        cells, found = self.homes[rows], np.full((len(rows), count), -1, np.int32)
        places = self.places + other.places
        _in_batches(
            lambda part: cheapest_near(cells[part], best, values, places, reach, found[part]),
            len(rows), BATCH,
        )  # fmt: skip
        tails = np.repeat(rows.astype(np.int32), np.count_nonzero(found >= 0, axis=1))
        heads = other.boxed(np.arange(len(duals), dtype=np.int32), -1).ravel()[found[found >= 0]]
        costs = np.zeros(len(tails))
        for x, y in zip(self.coordinates, other.coordinates, strict=True):
            costs += (x.take(tails) - y.take(heads)) ** 2
        least = np.where(wanted, least.ravel()[self.homes], np.inf)
        sizes = np.abs(least) + np.abs(values.ravel()[best.ravel()[self.homes]])
        return least - ROUNDING * np.where(least < np.inf, sizes, 0), Arcs(tails, heads, costs)

    def _transform(self, other: "_Box", values: Array) -> tuple[Array, Array]:
        """Each cell's least squared distance plus `values`, and the other box's cell with it."""
        best = np.arange(values.size, dtype=np.int32).reshape(values.shape)
        for source, target in zip(other.places[::-1], self.places[::-1], strict=True):
            if len(source) > 1 or len(target) > 1 or source[0] != target[0]:
                values, where = _envelopes(values, source, target)
                best = np.take_along_axis(best, where, 2)
            values, best = (np.ascontiguousarray(own.transpose(2, 0, 1)) for own in (values, best))
        return values, best


def _envelopes(values: Array, source: Array, target: Array) -> tuple[Array, Array]:
    """The lower envelopes along the last axis, and where each minimum is."""
    lines, shape = values.reshape(-1, len(source)), (*values.shape[:2], len(target))
    least, where = (np.empty((len(lines), len(target)), kind) for kind in (np.float64, np.int32))
    _in_batches(
        lambda part: lower_envelopes(lines[part], source, target, least[part], where[part]),
        len(lines), BATCH // len(target) + 1,
    )  # fmt: skip
    return least.reshape(shape), where.reshape(shape)


def _in_batches(function: Callable[[slice], None], size: int, batch: int) -> None:
    parts, threads = [slice(k, k + batch) for k in range(0, size, batch)], local_threads()
    for first in range(0, len(parts), threads):
        in_threads(function, parts[first : first + threads])


def _is_scattered(cells: Cells) -> bool:
    """Whether a search from cell to cell would find too few points."""
    if cells.mask is None:
        return False
    lines = (np.moveaxis(cells.mask, axis, 0) for axis in range(cells.mask.ndim))
    touching = (np.count_nonzero(own[1:] & own[:-1]) for own in lines if len(own) > 1)
    return bool(min(touching) < SCATTERED * cells.count)


def _as_cloud(grid: "Grid", search: Search) -> tuple[Array, Arcs]:
    """Price the cells as sorted points. Unlike envelopes, a pass can take shifts out exactly."""
    (tiles, order), shifts = sorted_tiles(grid), search.shifts
    assert grid._runner
    assert order
    rows, cols = (own.astype(np.int32) for own in order[:: -1 if search.axis else 1])
    search = search._replace(
        alpha=search.alpha[rows], beta=search.beta[cols],
        log_weights=(search.log_weights[0][rows], search.log_weights[1][cols]),
        shifts=Shifts(shifts.units, shifts.rows[rows], shifts.cols[cols]),
    )  # fmt: skip
    least, arcs = tiles.on(grid._runner, Needs(width=width(grid.shape))).c_transform(search)
    return least[np.argsort(rows)], Arcs(rows[arcs.rows], cols[arcs.cols], arcs.costs)
