"""The pricing pass: each row's least reduced cost, and a few promising pairs for every point."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..engine.passes import COLS, ROWS, Field, Pass, Results, Side
from ..kernels.arcs import merge_heaps, offer_arcs
from ..kernels.cover import Cover
from ..kernels.hashing import position_hashes
from ..kernels.links import COST, OTHER, PRIORITY
from ..kernels.tiles import BLOCK, Tile, plain
from .operator import Passes
from .skipping import WORTHWHILE

SLOTS, FEW_SLOTS = 12, 4  # arcs for each point, and for each on a much longer side
LONGER = 8
REACH = 16.0  # temperatures: pairs whose reduced cost is higher are not looked at
_EMPTY = np.array([[-np.inf], [-1.0], [0.0]])


class Arcs(NamedTuple):
    """Some pairs, and their costs."""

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
        """Each row's least cost less β, which is inf if it has no arc."""
        out = np.full(size, np.inf)
        np.minimum.at(out, self.rows, self.costs - beta[self.cols])
        return out


class Search(NamedTuple):
    """What to look for. Here the rows are the longer side, whichever that is in the cost."""

    alpha: Array  # about each row's least cost less β; -inf leaves the row out
    beta: Array  # -inf leaves the column out
    log_weights: tuple[Array, Array]
    temperature: float  # sets how far to look; inf looks at every pair
    heat: float  # of the noise
    seed: int


def slots(shape: tuple[int, int]) -> tuple[int, int]:
    """Arcs for each point of the longer side, and of the other."""
    return FEW_SLOTS if max(shape) > LONGER * min(shape) else SLOTS, SLOTS


def width(shape: tuple[int, int]) -> int:
    """The numbers that a pricing pass holds for each point."""
    return 3 * (slots(shape)[0] + 1)


def price(passes: Passes, search: Search) -> tuple[Array, Arcs]:
    """A value for each row that none of its costs less β is below, and the arcs that were chosen.

    The value is the least itself, unless that is far above what `search` expects.
    """
    flipped, reach = passes.shape[1] > passes.shape[0], REACH * search.temperature
    p, q = (search.heat * (logs - logs.mean()) for logs in search.log_weights)
    rows = {"p": search.alpha + p, "bar": p - reach, "place": np.arange(len(p))}
    cols = {"p": q, "bar": q - reach, "place": np.arange(len(q)), "beta": search.beta}
    rows["top"] = -search.alpha - reach if reach < np.inf else np.full(len(p), -np.inf)
    sides = {"best": ROWS, "rows": ROWS, "cols": COLS}
    fields = {name: Field(side, _merged, _EMPTY) for name, side in sides.items()}
    visit = partial(_offer, slots(passes.shape), search.heat, search.seed)
    cover = _cover(passes, search, flipped) if reach < np.inf else None
    work = Pass("price", visit, fields, rows, cols, width(passes.shape), cover)
    found = passes.run(work.transposed() if flipped else work)
    best = found["best"]
    least = np.where(best[:, OTHER, 0] >= 0, -best[:, PRIORITY, 0], np.inf)
    if reach < np.inf:  # half, so that rounding in the bounds on skipped cells cannot matter
        least = np.minimum(least, search.alpha + reach / 2)
    return least, Arcs.joined(_arcs(best), _arcs(found["rows"]), _arcs(found["cols"]).transposed())


def _cover(passes: Passes, search: Search, flipped: bool) -> Cover | None:
    f, g = (
        own / search.temperature for own in (search.alpha, search.beta)[:: -1 if flipped else 1]
    )
    bounds, rough = passes.bounds, (np.zeros(len(f)), np.zeros(len(g)))
    if not (bounds and (ceiling := bounds.ceiling(f, g, search.temperature, rough))):
        return None
    down, across = (np.maximum.reduceat(ceiling[k], bounds.edges[k][:-1]) for k in (0, 1))
    cover = Cover(*bounds.edges, ~(ceiling.cells + down[:, None] + across < -REACH))
    if not 0 < cover.entries < (1 - WORTHWHILE) * len(f) * len(g):
        return None
    return cover.transposed() if flipped else cover


def _offer(
    sizes: tuple[int, int], heat: float, seed: int, tile: Tile, rows: Side, cols: Side
) -> Results:
    down, across = (
        (own["p"].copy(), position_hashes(own["place"], 2 * seed + 3 + axis), own["place"].copy(),
         _heaps(own["bar"], sizes[axis]))
        for axis, own in enumerate((rows, cols))
    )  # fmt: skip
    best = _heaps(rows["top"], 1)
    offer_arcs(tile, np.empty(BLOCK, tile.dtype), cols["beta"].copy(), down, across, heat, best)
    return {"best": best, "rows": down[-1], "cols": across[-1]}


def _heaps(bars: Array, size: int) -> Array:
    heaps = np.empty((len(bars), 3, size))
    heaps[:, PRIORITY], heaps[:, OTHER], heaps[:, COST] = bars[:, None], -1, 0
    return heaps


def _merged(x: Array, y: Array) -> Array:
    merge_heaps(out := x.copy(), plain(y))
    return out


def _arcs(heaps: Array) -> Arcs:
    lines, slot = np.nonzero(heaps[:, OTHER] >= 0)
    others = heaps[lines, OTHER, slot].astype(np.int32)
    return Arcs(lines.astype(np.int32), others, heaps[lines, COST, slot])
