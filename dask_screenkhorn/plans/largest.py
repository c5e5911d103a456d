"""Passes for a plan's largest entries: the best few of each line, or all above a floor."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..costs.passes.bounds import Bounds, Ceiling
from ..costs.passes.products import Conditional, plan_tile
from ..costs.passes.skipping import WORTHWHILE, Skipped, sifted
from ..costs.points.boxes import Boxes
from ..costs.tiled import TiledCost
from ..kernels.masks import TileMask
from ..kernels.pairs import PairTile
from ..kernels.select import MATCH, best_matches, octaves
from ..kernels.tiles import BLOCK, Tile
from ..runtime.passes import ROWS, WHOLE, Field, Pass, Results, Side, summed

OCTAVES = 48  # a row's entries below 2**-47 of its mass are counted together
FIRST_GUESS = 1e-4  # of an even share of a line: entries below it are seldom among its largest
FEWEST_CELLS = 6  # of each band of lines, in a first guess between points
MARGIN = 0.01  # nats: more than rounding can take from the bound on an entry


class Matches(NamedTuple):
    """Each line's largest entries: their positions in the user's cost, and their `loss`.

    For a row, the loss is C_ij/reg - g_j, so that P_ij = exp(f_i - loss).
    """

    positions: Array
    loss: Array


def largest(tiles: TiledCost, plan: Conditional, k: int) -> Matches:
    """The k largest entries of each of the plan's lines. Ties go to the lower position.

    It searches the likely cells, and then any others that could beat the k-th entry that it found.
    """
    axis, bounds = plan.axis, tiles.bounds
    own, other = (plan.g, plan.f) if axis else (plan.f, plan.g)

    def search(tile_mask: TileMask | None) -> Array:
        fields = {"best": Field(ROWS, partial(_best_of, k), (np.inf, -1))}
        cols = {"g": other, "position": tiles.positions[1 - axis]}
        tile_mask = tile_mask and (tile_mask.transposed() if axis else tile_mask)
        work = Pass("top k", partial(_best, plan.reg, k), fields, {}, cols, 4 * k, tile_mask)
        return np.asarray(tiles.run(work.transposed() if axis else work)["best"])

    guess = _first_guess(bounds, plan, k) if np.isfinite(own).any() else None
    best = search(guess and guess.tile_mask)
    for skipped, _ in reversed(guess.grids if guess else ()):
        assert bounds
        with np.errstate(invalid="ignore"):
            cells = _reaching(bounds, plan, own - best["loss"][:, -1], skipped)
        if cells.entries:
            best = _best_of(k, _once_each(best, search(cells)))
    return Matches(np.ascontiguousarray(best["col"]), best["loss"])


def _first_guess(bounds: Bounds | None, plan: Conditional, k: int) -> Skipped | None:
    """The cells that are likely to hold each line's k largest entries."""
    if not isinstance(bounds, Boxes):
        return plan.skip(bounds, FIRST_GUESS / k)

    def highest(cells: TileMask, ceiling: Ceiling, finest: bool) -> Array:
        """Each band's few highest cells. However wide a plan is, its largest entries lie close."""
        bands, width = cells[2 + plan.axis], int(cells[1 - plan.axis][1])
        order, ranks = np.lexsort((-ceiling.tops(cells), bands)), np.empty(len(bands), int)
        ranks[order] = np.arange(len(bands)) - bands[order].searchsorted(bands[order])
        return ranks < FEWEST_CELLS + 2 * k // width

    return sifted(bounds, plan.f, plan.g, plan.reg, _smooth(plan), highest)


def _smooth(plan: Conditional) -> tuple[Array, Array]:
    """No part of the potentials is set aside as rough."""
    return np.zeros(len(plan.f)), np.zeros(len(plan.g))


def _reaching(bounds: Bounds, plan: Conditional, log_floors: Array, cells: TileMask) -> TileMask:
    """The parts of these cells in which an entry may reach the floor of its line."""
    axis = plan.axis
    while cells.entries and (
        ceiling := bounds.ceiling(plan.f, plan.g, plan.reg, _smooth(plan), cells)
    ):
        with np.errstate(invalid="ignore"):
            headroom = np.where(ceiling[axis] > -np.inf, log_floors - ceiling[axis], np.inf)
        least = np.minimum.reduceat(headroom, cells[axis][:-1])[cells[2 + axis]]
        others = np.maximum.reduceat(ceiling[1 - axis], cells[1 - axis][:-1])[cells[3 - axis]]
        peaks = ceiling.cells + others
        cells = cells.picked(~(peaks < least - MARGIN) & (peaks != -np.inf))
        if not (finer := cells.entries and bounds.finer(cells)):
            break
        cells = finer
    return cells


def _best(reg: float, k: int, tile: Tile, rows: Side, cols: Side) -> Results:
    best = np.empty((tile.shape[0], k), MATCH)
    best["loss"], best["col"] = np.inf, -1
    if isinstance(tile, PairTile):
        loss = np.divide(tile.costs, reg, dtype=np.float64) - cols["g"][tile.cols]
        ranks = tile.ranks(loss, positions := cols["position"][tile.cols])
        kept = (ranks < k) & (loss < np.inf)
        at = tile.rows[kept], ranks[kept]
        best["loss"][at], best["col"][at] = loss[kept], positions[kept]
        return {"best": best}
    best_matches(
        tile, np.empty(BLOCK, tile.dtype), cols["g"].copy(), reg, cols["position"].copy(), best
    )
    return {"best": _best_of(k, best)}


def _best_of(k: int, *lists: Array) -> Array:
    both = np.concatenate(lists, axis=1)
    return np.take_along_axis(both, np.lexsort((both["col"], both["loss"]))[:, :k], axis=1)


def _once_each(*lists: Array) -> Array:
    """Join lists of matches, less repeats: a pass may visit more than its mask asks for."""
    both = np.concatenate(lists, axis=1)
    both = np.take_along_axis(both, np.lexsort((both["loss"], both["col"])), axis=1)
    both[:, 1:][both["col"][:, 1:] == both["col"][:, :-1]] = np.inf, -1
    return both


class Octaves(NamedTuple):
    """For each row and each k, its entries above 2**-(k+1): their sum and their number."""

    shares: Array
    counts: Array


def count_octaves(tiles: TiledCost, plan: Conditional, least: float) -> Octaves:
    """Make a histogram of each row's entries by powers of 2. Those below `least` may be missed."""
    skipped = plan.skip(tiles.bounds, least) if least else None
    work = Pass(
        "count entries", partial(_octaves, plan.reg), {"table": summed(ROWS)}, {"f": plan.f},
        {"g": plan.g}, 2 * OCTAVES, skipped and skipped.tile_mask,
    )  # fmt: skip
    table = tiles.run(work).get("table", np.zeros((len(plan.f), 2, OCTAVES)))
    return Octaves(*np.cumsum(table, axis=2).transpose(1, 0, 2))


def _octaves(reg: float, tile: Tile, rows: Side, cols: Side) -> Results:
    shares = plan_tile(reg, tile, rows, cols, np.float64)
    if not isinstance(tile, PairTile):
        return {"table": octaves(shares, OCTAVES)}
    table, tile = np.zeros((len(rows), 2, OCTAVES)), tile._replace(costs=shares.data)
    lines, _, shares, _ = tile.where(shares.data > 0)
    octave = np.clip(-np.log2(shares), 0, OCTAVES - 1).astype(int)
    np.add.at(table[:, 0], (lines, octave), shares)
    np.add.at(table[:, 1], (lines, octave), 1)
    return {"table": table}


def above(tiles: TiledCost, plan: Conditional, floors: Array) -> list[tuple[Array, Array, Array]]:
    """Rows, columns and values of the entries above their row's floor, in pieces."""
    tile_mask = None
    if bounds := tiles.bounds:
        with np.errstate(divide="ignore"):
            cells = _reaching(bounds, plan, np.log(floors), TileMask.full(*bounds.edges))
        tile_mask = cells if cells.entries < (1 - WORTHWHILE) * len(plan.f) * len(plan.g) else None
    rows = {"f": plan.f, "floor": floors, "position": tiles.positions[0].astype(np.int32)}
    cols = {"g": plan.g, "position": tiles.positions[1].astype(np.int32)}
    visit, fields = partial(_above, plan.reg), {"pieces": Field(WHOLE, list.__add__)}
    work = Pass("collect entries", visit, fields, rows, cols, tile_mask=tile_mask)
    nothing = np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0)
    return list(tiles.run(work).get("pieces", [nothing]))


def _above(reg: float, tile: Tile, rows: Side, cols: Side) -> Results:
    shares = plan_tile(reg, tile, rows, cols, np.float64)
    if isinstance(tile, PairTile):
        kept = shares.data > rows["floor"][tile.rows]
        i, j, values = tile.rows[kept], tile.cols[kept], shares.data[kept]
    else:
        i, j = np.nonzero(shares > rows["floor"][:, None])
        values = shares[i, j]
    return {"pieces": [(rows["position"][i], cols["position"][j], values)]}
