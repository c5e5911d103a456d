"""`ListedCost` is the kind of cost whose passes visit only a list of the allowed pairs."""

import copy
import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ...arrays import Array
from ...io.labels import Labels, labels_of
from ...io.location import Location
from ...kernels.pairs import PairTile
from ...runtime.engine import RunsPasses
from ...runtime.memory import MemoryBudget, Needs
from ...runtime.passes import ROWS, Field, Pass, Results, Side, Vectors
from ...runtime.runner import Runner
from ...runtime.source import Adjustment, Matrix
from ..cost import Room
from ..passes.pricing import Arcs, Search
from ..tiled import TiledCost
from .chunks import PairList
from .pricing import price

SAMPLED_ROWS, SAMPLED_PAIRS = 512, 256  # the shape of a `sample`
FEW_ENTRIES = 2**16  # The driver may hold a dense cost this small, however few pairs it has.


class ListedCost(TiledCost):
    """A cost whose source is a `PairList`, so that each tile is a `PairTile`."""

    @property
    def pairs(self) -> PairList:
        assert isinstance(self.matrix.source, PairList)
        return self.matrix.source

    @property
    def size(self) -> int:
        return min(self.pairs.size, super().size)

    @property
    def room(self) -> Room:
        room = super().room
        return room._replace(entries=min(room.entries, max(self.size, FEW_ENTRIES)))

    def c_transform(self, search: Search) -> tuple[Array, Arcs]:
        return price(self._engine, search)

    def arcs(self) -> Arcs:
        return self._arcs_of(np.ones(self.shape[0], bool))

    def sample(self) -> Array:
        """The costs of some rows, moved to the left. A long row gives an even choice of its own."""
        n = self.shape[0]
        rows, _, costs = self._arcs_of(np.arange(n) % -(-n // SAMPLED_ROWS) == 0, SAMPLED_PAIRS)
        lines = np.unique(rows, return_inverse=True)[1]
        ranks = PairTile(lines, lines, costs, self.shape).ranks()
        return PairTile(
            lines, ranks, costs, (lines.max(initial=0) + 1, ranks.max(initial=0) + 1)
        ).dense()

    def at(self, rows: Array, cols: Array) -> Array:
        n, m = self.matrix.shape
        keys, order = np.unique(rows.astype(np.int64) * m + cols, return_inverse=True)
        work = Pass("gather", partial(_look_up, keys, m), {"found": Field(ROWS, operator.add)})
        out = np.full(len(keys), np.inf, self.dtype)
        with self.subset(np.arange(n), np.arange(m)).open(Needs()) as whole:
            for places, costs in whole.run(work)["found"]:
                out[places] = costs
        return out[order]

    def including(self, sources: object, targets: object) -> "ListedCost":
        rows, cols = map(_joined, self.labels, (sources, targets))
        if rows is self.labels[0] and cols is self.labels[1]:
            return self
        pairs, recipe = copy.copy(self.pairs), self.recipe
        pairs.shape = rows.size if rows else self.shape[0], cols.size if cols else self.shape[1]
        if recipe and "pairs" in recipe:
            (matrix := recipe["pairs"].copy()).resize(pairs.shape)
            recipe = {"pairs": matrix} if len(recipe) == 1 else None  # groups would not fit it
        return ListedCost(Matrix(pairs), recipe, (rows, cols))

    def subset(self, rows: Array, cols: Array, *, any_order: bool = False) -> "ListedCost":
        part = ListedCost(self.matrix, self.recipe, self.labels)
        part.shape, part.positions = (len(rows), len(cols)), (rows, cols)
        return part

    def on(self, runner: Runner, needs: Needs) -> Self:
        return super().on(runner, replace(needs, gathered=0))

    def plan_memory(
        self, reg: float, support: tuple[Array, Array], runner: Runner, needs: Needs
    ) -> tuple[MemoryBudget, Location | None]:
        return super().plan_memory(reg, support, runner, replace(needs, gathered=0))

    def gathered(self, rows: Vectors, cols: Vectors, transform: Any) -> RunsPasses:
        """Nothing is copied: each pass picks the wanted pairs from the list."""
        return _Wanted(self, rows, cols, transform, self.dtype)

    def adjusted(self, adjustment: Adjustment) -> TiledCost:
        return TiledCost(Matrix(self.pairs.densified(), (adjustment,)), None, self.labels)

    def __repr__(self) -> str:
        return f"Pairs({self.shape[0]} × {self.shape[1]}, {self.size:,} pairs, {self.dtype})"

    def _new_bounds(self) -> None:
        return None

    def _arcs_of(self, wanted: Array, most: int | None = None) -> Arcs:
        rows = {"wanted": wanted}
        work = Pass("gather", partial(_collect, most), {"arcs": Field(ROWS, operator.add)}, rows)
        return Arcs.joined(*self.run(work)["arcs"])


def _joined(own: Labels | None, weights: object) -> Labels | None:
    """A side's ids, and after them the further ones of weights that have all of those."""
    given = (
        weights
        if isinstance(weights, Labels)
        else own and own.levels and labels_of(weights, like=own)
    )
    if not (own and own.levels and given) or given.size <= own.size or len(given.levels) > 1:
        return own
    if not (given.index.is_unique and own.index.isin(given.index).all()):
        return own  # matching them then says what differs
    further = given.index[~given.index.isin(own.index)]
    return Labels.of_index(own.index.append(further).rename(own.names[0]))


def _look_up(keys: Array, width: int, tile: PairTile, rows: Side, cols: Side) -> Results:
    own = rows.index[tile.rows] * width + cols.index[tile.cols]
    wanted = np.isin(own, keys)
    return {"found": [(keys.searchsorted(own[wanted]), tile.costs[wanted])]}


def _collect(most: int | None, tile: PairTile, rows: Side, cols: Side) -> Results:
    tile = tile.where(rows["wanted"][tile.rows])
    if most:
        counts = np.bincount(tile.rows)
        tile = tile.where(tile.ranks() % -(-counts[tile.rows] // most) == 0)
    down, across = (
        (tile.rows + rows.start).astype(np.int32),
        (tile.cols + cols.start).astype(np.int32),
    )
    return {"arcs": [Arcs(down, across, tile.costs.astype(np.float64))]}


@dataclass(frozen=True)
class _Wanted:
    """Passes over the rows and columns of a list that the masks "wanted" mark."""

    cost: ListedCost
    rows: Vectors
    cols: Vectors
    transform: Any
    dtype: np.dtype[Any]
    unsplit_axis = None

    def run(self, work: Pass) -> Results:
        masks, sides = (self.rows["wanted"], self.cols["wanted"]), [{**self.rows}, {**self.cols}]
        for mask, side, vectors in zip(masks, sides, (work.rows, work.cols), strict=True):
            among = np.maximum(mask.cumsum() - 1, 0)
            side |= {f"own {name}": values[among] for name, values in vectors.items()}
        visit = partial(_visit_wanted, work.visit, self.transform)
        found = self.cost.run(replace(work, visit=visit, rows=sides[0], cols=sides[1]))
        return {
            name: found[name] if field.empty is None else found[name][masks[field.side]]
            for name, field in work.fields.items()
        }


def _visit_wanted(visit: Any, transform: Any, tile: PairTile, rows: Side, cols: Side) -> Results:
    tile = tile.where(rows["wanted"][tile.rows] & cols["wanted"][tile.cols])
    own = (
        replace(side, vectors={k[4:]: v for k, v in side.vectors.items() if k.startswith("own ")})
        for side in (rows, cols)
    )
    return Results(visit(transform(tile, rows, cols) if transform else tile, *own))
