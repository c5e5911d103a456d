"""`restrict`: any cost, with its dearer pairs and those between groups forbidden."""

import math
import operator
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from ...arrays import Array
from ...io.location import Location, PathLike
from ...kernels.pairs import PairTile
from ...kernels.tiles import Tile, dense
from ...runtime.memory import MemoryBudget, Needs
from ...runtime.passes import WHOLE, Field, Pass, Results, Side
from ...runtime.runner import Runner, current_runner
from ...runtime.source import Adjustment, Matrix, content_hash
from ..checksum import known_by_sample
from ..cost import Cost
from ..gibbs import Kernel
from ..opening import CostLike, as_cost
from ..points.clouds import Cloud
from ..tiled import TiledCost, tiled
from .building import Collector, Run
from .chunks import PairList
from .groups import combined, group_codes
from .listed import ListedCost
from .neighbours import neighbours

# A listed pair takes as long to visit as many entries of a tile. So the allowed pairs are listed
# if they are at most this many, or at most this share of all. Otherwise the tiles are masked.
FEW_PAIRS, SPARSE_SHARE = 2**24, 1 / 16
SAMPLE = 512  # points of each side from which the number of allowed pairs is estimated


def restrict(
    M: CostLike,
    *,
    max_cost: float | None = None,
    groups: Sequence[Any] | None = None,
    workdir: PathLike | None = None,
) -> Cost:
    """The cost `M`, with every pair forbidden that costs more than `max_cost` or joins two groups.

    `groups` is (source_groups, target_groups). Each is a vector, or a frame whose columns must all
    agree, and is matched to the points by label. On a `Grid` each may be an image of labels. The
    allowed pairs are found when the cost is first used. If they are few they are listed, as in
    `Pairs`, whose `workdir` this is.
    """
    if max_cost is None and groups is None:
        raise ValueError("restrict needs max_cost, groups or both")
    limit = math.inf if max_cost is None else max_cost
    if isinstance(limit, bool) or not isinstance(limit, Real) or not float(limit) > -math.inf:
        raise ValueError(f"max_cost must be a number, not {max_cost!r}")
    base, limit = as_cost(M), float(limit)
    n, m = base.shape
    codes = (np.zeros(n, int), np.zeros(m, int)) if groups is None else group_codes(groups, base)
    if not np.isin(*codes).any():
        raise ValueError(
            "no source is in the same group as any target. Check that both sides name their groups "
            "alike, and with one type"
        )
    if isinstance(base, Restricted):
        codes = combined([np.concatenate(codes), np.concatenate(base.groups)], n)
        base, limit, workdir = base.base, min(limit, base.max_cost), workdir or base.workdir
    return Restricted(base, limit, codes, workdir)


class Restricted(TiledCost):
    """A cost and a rule. Being `prepared` turns it into a list of pairs, or into masked tiles."""

    def __init__(
        self, base: Cost, max_cost: float, groups: tuple[Array, Array], workdir: PathLike | None
    ) -> None:
        self.base, self.max_cost, self.groups, self.workdir = base, max_cost, groups, workdir
        self.shape, self.dtype, self.labels = base.shape, base.dtype, base.labels
        self.shapes = base.shapes
        self._prepared: dict[float, TiledCost] = {}

    @property
    def matrix(self) -> Matrix:  # type: ignore[override]
        return self.prepared(0.0).matrix

    def prepared(self, reg: float, runner: Runner | None = None) -> TiledCost:
        reg = reg * isinstance(self.base, Kernel)  # no other cost depends on it
        if reg not in self._prepared:
            with nullcontext(runner) if runner else current_runner() as own:
                before, base = own.entries, tiled(self.base.prepared(reg, own))
                self._prepared = {reg: self._applied(base, own)}
                self._prepared[reg].shapes = self.shapes
                own.entries = before  # a solve counts its passes over what is left
        return self._prepared[reg]

    def subset(self, rows: Array, cols: Array, *, any_order: bool = False) -> TiledCost:
        return self.prepared(0.0).subset(rows, cols)

    def including(self, sources: object, targets: object) -> Cost:
        if not isinstance(self.base, ListedCost):
            return self
        return self.prepared(0.0).including(sources, targets)

    def check_padding(self) -> None:
        self.base.check_padding()

    def plan_memory(
        self, reg: float, support: tuple[Array, Array], runner: Runner, needs: Needs
    ) -> tuple[MemoryBudget, Location | None]:
        return self.prepared(reg, runner).plan_memory(reg, support, runner, needs)

    def __repr__(self) -> str:
        groups = len(np.union1d(*self.groups))
        return f"restrict({self.base!r}, max_cost={self.max_cost}, {groups:,} groups)"

    def _applied(self, base: TiledCost, runner: Runner) -> TiledCost:
        rule = {
            "max_cost": self.max_cost,
            "source_groups": self.groups[0],
            "target_groups": self.groups[1],
        }
        recipe = base.recipe and {**base.recipe, **rule}
        expected = 0 if isinstance(base, ListedCost) else self._expected(base, runner)
        if expected > max(FEW_PAIRS, SPARSE_SHARE * base.size):
            mask = Adjustment(
                f"at most {self.max_cost}", partial(_mask, self.max_cost), *self.groups
            )
            masked = base.adjusted(mask)
            masked.recipe, masked.points = recipe, base.points and {"metric": base.points["metric"]}
            return masked
        collector = Collector.within(self.workdir)
        runs = self._runs(base.reproducible(), runner, expected, collector)
        pairs = collector.finish(runner, runs, self.shape, base.dtype, self.labels)
        by_points = bool(base.points) and not known_by_sample(base)
        if not isinstance(pairs, PairList):
            pairs, recipe = PairList.of(pairs), recipe if by_points else {"pairs": pairs}
        if by_points:  # the last bits of a distance may depend on the machine
            pairs.identity = content_hash(base.fingerprint(), *rule.values())
        return ListedCost(Matrix(pairs), recipe, self.labels)

    def _expected(self, base: TiledCost, runner: Runner) -> float:
        """Estimate the number of allowed pairs, as if cost and group were independent."""
        number = max(int(own.max()) for own in self.groups) + 1
        down, across = (np.bincount(own, minlength=number) for own in self.groups)
        if (within := float(down @ across)) <= FEW_PAIRS or self.max_cost == math.inf:
            return within
        cost = base.on(runner, Needs())
        spread_out = (np.arange(size) % -(-size // SAMPLE) == 0 for size in self.shape)
        sample = cost.entries(*spread_out) if _cloud(base) else cost.sample()
        return within * float(np.mean(sample <= self.max_cost))

    def _runs(
        self, base: TiledCost, runner: Runner, expected: float, collector: Collector
    ) -> list[Run]:
        if cloud := _cloud(base):
            return neighbours(runner, cloud, self.max_cost, self.groups, expected, collector)
        visit = partial(_allowed, self.max_cost, collector, math.prod(self.shape))
        rows, cols = ({"group": own} for own in self.groups)
        work = Pass("find pairs", visit, {"runs": Field(WHOLE, operator.add)}, rows, cols)
        return list(base.on(runner, Needs()).run(work)["runs"])


def _cloud(cost: TiledCost) -> Cloud | None:
    """The cost's points, if they are on the driver and it is just their distances."""
    source = cost.matrix.source
    if cost.matrix.adjustments or not isinstance(source, Cloud):
        return None
    return source if all(isinstance(own, np.ndarray) for own in (source.x, source.y)) else None


def _mask(max_cost: float, tile: Array, rows: Array, cols: Array) -> Array:
    return np.where((tile > max_cost) | (rows[:, None] != cols), np.inf, tile)


def _allowed(
    max_cost: float, collector: Collector, area: int, tile: Tile, rows: Side, cols: Side
) -> Results:
    if isinstance(tile, PairTile):
        same = rows["group"][tile.rows] == cols["group"][tile.cols]
        i, j, costs, _ = tile.where(same & (tile.costs <= max_cost))
    else:
        masked = _mask(max_cost, dense(tile), rows["group"], cols["group"])
        i, j = np.nonzero(masked != np.inf)
        costs = masked[i, j]
    share = 4 * len(rows) * len(cols) / area  # the pairs need not be evenly spread
    return {"runs": [collector.take(share, rows.index[i], cols.index[j], costs)]}
