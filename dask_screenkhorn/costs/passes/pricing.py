"""The pricing pass of `emd`, which finds the c-transform and candidate arcs for each point."""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...kernels.arcs import least_by_row, merge_heaps, offer_arcs, reduced_costs
from ...kernels.deep import COST, OTHER, PRIORITY
from ...kernels.hashing import position_hashes
from ...kernels.masks import TileMask, all_runs
from ...kernels.tiles import BLOCK, Tile, dense, plain, readonly, subtile
from ...runtime.engine import RunsPasses
from ...runtime.passes import COLS, ROWS, Field, Pass, Results, Side
from .bounds import Bounds
from .shifts import Shifts
from .skipping import sifted

SLOTS, FEW_SLOTS = 12, 4  # arcs for each point, and for each on a much longer side
LONGER = 8
REACH = 16.0  # temperatures: pairs whose reduced cost is higher are not looked at
SHIFTED_ROWS = 64  # of a block whose costs are shifted at once, which stays in cache
_EMPTY = np.array([[-np.inf], [-1.0], [0.0]])


class Arcs(NamedTuple):
    """Pairs of points, as three vectors of one length: costs[k] is C[rows[k], cols[k]]."""

    rows: Array
    cols: Array
    costs: Array

    @classmethod
    def joined(cls, *parts: "Arcs") -> "Arcs":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def pick(self, which: Array) -> "Arcs":
        return Arcs(self.rows[which], self.cols[which], self.costs[which])

    def transposed(self) -> "Arcs":
        return Arcs(self.cols, self.rows, self.costs)

    def least(self, beta: Array, size: int) -> Array:
        """Return min_j (C_ij - β_j) over each row's arcs, which is inf for a row that has none."""
        return least_by_row(*self, beta, size)

    def reduced(self, beta: Array, size: int) -> Array:
        """Return how far each arc's C_ij - β_j is above the least of its row."""
        return reduced_costs(*self, self.least(beta, size), beta)


class Search(NamedTuple):
    """The argument of `Cost.c_transform`.

    Here, and in the arcs that come back, the "rows" are the points of side `axis`. The minima are
    those of `shifts.subtracted_from(C_ij, i, j) - beta[j]`, while the arcs carry C_ij itself.

    A new kind of cost needs `axis`, `beta` and `shifts`, and leaves out the rows whose `alpha` is
    -inf. The other fields only guide which further arcs to offer, and may be ignored.
    """

    axis: int  # the side whose minima are wanted
    alpha: Array  # an estimate of each row's minimum; -inf leaves the row out
    beta: Array  # the columns' duals; -inf leaves the column out
    log_weights: tuple[Array, Array]  # heavier points are offered more often
    temperature: float  # pairs with a reduced cost above `REACH` times this may be skipped
    heat: float  # the size of the noise that varies which arcs are chosen
    seed: int
    shifts: Shifts  # the large parts of the duals, which are taken out of the costs exactly


def slots(shape: tuple[int, int]) -> tuple[int, int]:
    """Return how many arcs a pass picks for each point of the longer side, and of the shorter."""
    return FEW_SLOTS if max(shape) > LONGER * min(shape) else SLOTS, SLOTS


def width(shape: tuple[int, int]) -> int:
    """Return how many numbers a pricing pass holds for each point, for the memory plan."""
    return 3 * (slots(shape)[0] + 1)


def price(passes: RunsPasses, search: Search, bounds: Bounds | None) -> tuple[Array, Arcs]:
    """Return a lower bound on each row's min_j (C_ij - β_j), and the arcs that were chosen.

    The bound is the minimum itself, unless that is far above `search.alpha`. Bounds and duals are
    for the shifted costs, and the arcs have the costs themselves.
    """
    flipped, reach, shifts = search.axis == 1, REACH * search.temperature, search.shifts
    shape = len(search.alpha), len(search.beta)
    p, q = (search.heat * (logs - logs.mean()) for logs in search.log_weights)
    rows = {"p": search.alpha + p, "bar": p - reach, "place": np.arange(len(p))}
    cols = {"p": q, "bar": q - reach, "place": np.arange(len(q)), "beta": search.beta}
    rows["top"] = -search.alpha - reach if reach < np.inf else np.full(len(p), -np.inf)
    sides = {"best": ROWS, "rows": ROWS, "cols": COLS}
    fields = {name: Field(side, merged_heaps, _EMPTY) for name, side in sides.items()}
    if len(shifts.units):
        rows["shifts"], cols["shifts"] = shifts.rows[: len(p)], shifts.cols[: len(q)]
    visit = partial(_offer, slots(shape), search.heat, search.seed, shifts.units)
    tile_mask = _tile_mask(bounds, search) if reach < np.inf else None
    work = Pass("price", visit, fields, rows, cols, width(shape), tile_mask, streams=True)
    found = passes.run(work.transposed() if flipped else work)
    best = found["best"]
    least = np.where(best[:, OTHER, 0] >= 0, -best[:, PRIORITY, 0], np.inf)
    if reach < np.inf:  # half, so that rounding in the bounds on skipped cells cannot matter
        least = np.minimum(least, search.alpha + reach / 2)
    return least, Arcs.joined(
        arcs_in(best), arcs_in(found["rows"]), arcs_in(found["cols"]).transposed()
    )


def _tile_mask(bounds: Bounds | None, search: Search) -> TileMask | None:
    """Mark the cells that may hold a pair within `REACH`, allowing for rounding in large duals."""
    duals = search.shifts.added_to(search.alpha, search.beta)[:: -1 if search.axis else 1]
    f, g = (own * (1 + 1e-14 * np.sign(own)) / search.temperature for own in duals)
    rough = np.zeros(len(f)), np.zeros(len(g))
    skipped = bounds and sifted(
        bounds, f, g, search.temperature, rough, lambda cells, own, _: ~(own.tops(cells) < -REACH)
    )
    if not (skipped and (tile_mask := skipped.tile_mask).entries):
        return None
    return tile_mask.transposed() if search.axis else tile_mask


def _offer(
    sizes: tuple[int, int], heat: float, seed: int, units: Array, tile: Tile, rows: Side,
    cols: Side, tile_mask: TileMask | None = None,
) -> Results:  # fmt: skip
    down, across = (
        (own["p"].copy(), position_hashes(own["place"], 2 * seed + 3 + axis), own["place"].copy(),
         _heaps(own["bar"], sizes[axis]))
        for axis, own in enumerate((rows, cols))
    )  # fmt: skip
    best, beta = _heaps(rows["top"], 1), cols["beta"].copy()
    if len(units) and (rows["shifts"].any() or cols["shifts"].any()):
        shifts = Shifts(units, rows["shifts"], cols["shifts"])
        _offer_shifted(tile, shifts, beta, down, across, heat, best)
    else:
        runs = tile_mask.runs(joined=True) if tile_mask else all_runs(*tile.shape)
        offer_arcs(tile, runs, np.empty(BLOCK, tile.dtype), beta, down, across, heat, best)
    return {"best": best, "rows": down[-1], "cols": across[-1]}


def _offer_shifted(
    tile: Tile, shifts: Shifts, beta: Array, down: tuple[Array, ...], across: tuple[Array, ...],
    heat: float, best: Array,
) -> None:  # fmt: skip
    """`offer_arcs` on the shifted costs, block by block. The heaps get the costs themselves."""
    n, m = tile.shape
    for top, left in itertools.product(range(0, n, SHIFTED_ROWS), range(0, m, BLOCK)):
        i, j = slice(top, top + SHIFTED_ROWS), slice(left, left + BLOCK)
        rows, cols = tuple(own[i] for own in down), tuple(own[j] for own in across)
        costs, u, v = dense(subtile(tile, i, j)), shifts.rows[i].any(1), shifts.cols[j].any(1)
        block, (at, to) = (
            costs.astype(np.float64),
            np.ogrid[i.start : min(i.stop, n), j.start : min(j.stop, m)],
        )
        block[u] = shifts.subtracted_from(costs[u], at[u], to)
        block[np.ix_(~u, v)] = shifts.subtracted_from(costs[~u][:, v], at[~u], to[:, v])
        runs = all_runs(*block.shape)
        offer_arcs(readonly(block), runs, np.empty(BLOCK), beta[j], rows, cols, heat, best[i])
        for heaps, places, own in (
            (best[i], cols[2], costs), (rows[3], cols[2], costs), (cols[3], rows[2], costs.T)
        ):  # fmt: skip
            lines, slot = np.nonzero(heaps[:, OTHER] >= places[0])
            heaps[lines, COST, slot] = own[lines, places.searchsorted(heaps[lines, OTHER, slot])]


def _heaps(bars: Array, size: int) -> Array:
    heaps = np.empty((len(bars), 3, size))
    heaps[:, PRIORITY], heaps[:, OTHER], heaps[:, COST] = bars[:, None], -1, 0
    return heaps


def merged_heaps(x: Array, y: Array) -> Array:
    merge_heaps(out := x.copy(), plain(y))
    return out


def arcs_in(heaps: Array) -> Arcs:
    lines, slot = np.nonzero(heaps[:, OTHER] >= 0)
    others = heaps[lines, OTHER, slot].astype(np.int32)
    return Arcs(lines.astype(np.int32), others, heaps[lines, COST, slot])
