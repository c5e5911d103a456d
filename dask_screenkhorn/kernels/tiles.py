"""The forms of a cost tile: a dense array, points whose distances are made on demand, or pairs."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import types
from numba.extending import overload

from ..arrays import Array, Pick
from .jit import INLINED, compiled, inner
from .pairs import PairTile
from .scalar import like, wide_vectors

SQUARED, ROOT, ABSOLUTE, ARC = range(4)

# Columns handled at a time, so that a kernel's scratch rows stay in the first-level cache.
BLOCK = 1024


class PointTile(NamedTuple):
    """A tile of `factor` times a distance. Points are columns, padded to 3k coordinates."""

    x: Array
    y: Array
    distance: int
    factor: float

    @property
    def shape(self) -> tuple[int, int]:
        return self.x.shape[1], self.y.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.x.dtype


Tile: TypeAlias = Array | PointTile | PairTile


def dense(tile: Tile) -> Array:
    """The tile's entries."""
    if isinstance(tile, PairTile):
        return tile.dense()
    if not isinstance(tile, PointTile):
        return tile
    out = np.empty(tile.shape, tile.dtype)
    _fill(tile, out)
    return out


def subtile(tile: Tile, rows: Pick, cols: Pick) -> Tile:
    """Some rows and columns of a tile, in C order. Copies only where it has to."""
    if isinstance(tile, PairTile):
        return tile.subtile(rows, cols)
    if isinstance(tile, PointTile):
        x, y = np.ascontiguousarray(tile.x[:, rows]), np.ascontiguousarray(tile.y[:, cols])
        return tile._replace(x=x, y=y)
    if isinstance(cols, slice):
        return np.ascontiguousarray(tile[rows, cols])
    rows = np.arange(tile.shape[0])[rows]
    return _take(tile, rows, cols) if tile.flags.c_contiguous else tile[np.ix_(rows, cols)]


def transposed(tile: Tile) -> Tile:
    """The tile with rows and columns exchanged."""
    if isinstance(tile, PairTile):
        return PairTile(tile.cols, tile.rows, tile.costs, tile.shape[::-1])
    return tile._replace(x=tile.y, y=tile.x) if isinstance(tile, PointTile) else _transpose(tile)


def plain(vector: Array) -> Array:
    """Vectors arrive read-only over a network, and numba would compile for those apart."""
    return np.require(vector, requirements=["C", "W", "A"])


def readonly(tile: Tile) -> Tile:
    """numba compiles apart for writable arrays; kernels are given the read-only kind alone."""
    if isinstance(tile, PairTile):
        return tile
    if isinstance(tile, PointTile):
        return tile._replace(x=readonly(tile.x), y=readonly(tile.y))  # type: ignore[arg-type]
    view = tile.view()
    view.flags.writeable = False
    return view


def cost_run(tile: Tile, i: int, start: int, stop: int, scratch: Array) -> Array:
    """Costs of row i from column start to stop. For use in kernels only."""
    raise NotImplementedError


@overload(cost_run, jit_options=INLINED, strict=False)
def _cost_run(tile: Any, i: Any, start: Any, stop: Any, scratch: Any) -> Any:
    if isinstance(tile, types.Array):
        return lambda tile, i, start, stop, scratch: tile[i, start:stop]

    def computed(tile: PointTile, i: int, start: int, stop: int, scratch: Array) -> Array:
        _distances(tile, i, start, scratch[: stop - start])
        return scratch[: stop - start]

    return computed


@inner
def _distances(tile: PointTile, i: int, start: int, out: Array) -> None:
    wide_vectors()
    factor, zero = like(out, tile.factor), like(out, 0)
    early = factor if tile.distance in (SQUARED, ABSOLUTE) else like(out, 1)
    for k in range(0, tile.x.shape[0], 3):
        x0, x1, x2 = tile.x[k, i], tile.x[k + 1, i], tile.x[k + 2, i]
        y0, y1, y2 = tile.y[k, start:], tile.y[k + 1, start:], tile.y[k + 2, start:]
        if tile.distance == ABSOLUTE:
            for j in range(out.size):
                term = abs(x0 - y0[j]) + abs(x1 - y1[j]) + abs(x2 - y2[j])
                out[j] = (out[j] if k else zero) + early * term
        else:
            for j in range(out.size):
                d0, d1, d2 = x0 - y0[j], x1 - y1[j], x2 - y2[j]
                out[j] = (out[j] if k else zero) + early * (d0 * d0 + d1 * d1 + d2 * d2)
    if tile.distance == ROOT:
        for j in range(out.size):
            out[j] = factor * np.sqrt(out[j])
    elif tile.distance == ARC:  # from the chord between two points of the unit sphere
        for j in range(out.size):
            out[j] = 2 * factor * math.asin(min(0.5 * math.sqrt(out[j]), 1.0))


@compiled
def _fill(tile: PointTile, out: Array) -> None:
    for start in range(0, out.shape[1], BLOCK):
        for i in range(out.shape[0]):
            _distances(tile, i, start, out[i, start : start + BLOCK])


@compiled
def finish_distances(
    products: Array, x: Array, y: Array, x_norms: Array, y_norms: Array, root: bool, factor: float
) -> None:
    """Turn inner products of centred points into distances, in place.

    |x|² + |y|² - 2x·y cancels for close pairs, so those are summed again from `x` and `y`.
    """
    two, close, scale = like(products, 2), like(products, 1 / 32), like(products, factor)
    for i in range(products.shape[0]):
        row, own, cancelled = products[i], x_norms[i], False
        for j in range(row.size):
            row[j] = (own + y_norms[j]) - two * row[j]
            cancelled |= row[j] < close * (own + y_norms[j])
        for j in range(row.size if cancelled else 0):
            if row[j] < close * (own + y_norms[j]):
                total = like(products, 0)
                for k in range(x.shape[1]):
                    total += (x[i, k] - y[j, k]) * (x[i, k] - y[j, k])
                row[j] = total
        if root or factor != 1:
            for j in range(row.size):
                row[j] = scale * (np.sqrt(row[j]) if root else row[j])


@compiled
def _take(tile: Array, rows: Array, cols: Array) -> Array:
    out = np.empty((rows.size, cols.size), tile.dtype)
    for i in range(rows.size):
        source = tile[rows[i]]
        for j in range(cols.size):
            out[i, j] = source[np.uint64(cols[j])]
    return out


@compiled
def _transpose(tile: Array) -> Array:
    out = np.empty((tile.shape[1], tile.shape[0]), tile.dtype)
    for first in range(0, tile.shape[0], 16):
        for j in range(tile.shape[1]):
            for i in range(first, min(first + 16, tile.shape[0])):
                out[j, i] = tile[i, j]
    return out
