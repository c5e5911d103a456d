"""`TiledCost` is the kind of cost that answers each question with a pass over its dense tiles."""

import copy
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from dask.task_spec import Task

from ..arrays import Array, Pick
from ..io.labels import UNLABELLED, Pair
from ..io.location import Location
from ..kernels.pairs import PairTile
from ..kernels.tiles import Tile
from ..runtime.arrays import Blockwise, lazy_matrix
from ..runtime.cache import TileCache
from ..runtime.engine import Engine, OneTile, RunsPasses
from ..runtime.fingerprints import Fingerprint
from ..runtime.memory import MemoryBudget, Needs, plan_memory
from ..runtime.passes import Pass, Results, Side, Vectors
from ..runtime.runner import Runner
from ..runtime.source import Adjustment, Hold, Matrix, Source
from .cost import Cost, Offsets, Room
from .passes.bounds import Bounds, Peaks
from .passes.marginals import Marginals, Request, sum_plan
from .passes.pricing import Arcs, Search, price
from .passes.products import Conditional, Product, product

if TYPE_CHECKING:
    import dask.array as da

LEAST_SKIPPING = 2**21  # entries; in a smaller matrix, skipping tiles saves too little


@dataclass
class _Known:
    """What passes have learnt of a cost. Copies of the cost share it, so a result reuses it."""

    fingerprint: Fingerprint
    revision: Hashable = None
    cache: TileCache | None = None
    bounds: Bounds | None = None


class TiledCost(Cost):
    """A cost whose entries come from a `Source`: an array, a store, or points and a metric.

    `matrix` always has the shape of the user's whole cost, and `positions` selects the part that
    takes part in a solve. `on` returns a copy with an engine, and only that copy can run passes.
    This class alone decides whether a tile is read, taken from the cache or skipped.
    """

    #: For a cost between points: `X`, `Y`, `metric`, `scale`, and the options that read them.
    points: Mapping[str, Any] | None = None
    _known: _Known | None = None
    _runner: Runner | None = None
    _needs: Needs
    _engine: Any = None  # an `Engine`, or whatever else runs this cost's passes

    def __init__(
        self, matrix: Matrix, recipe: Mapping[str, Any] | None = None, labels: Pair = UNLABELLED
    ) -> None:
        self.matrix, self.recipe, self.labels = matrix, recipe, labels
        self.shape, self.dtype = matrix.shape, matrix.dtype

    def marginals(self, request: Request) -> Marginals:
        return sum_plan(self._engine, request, self.bounds)

    def apply(self, plan: Conditional, values: Array, axis: int) -> Product:
        return product(self._engine, plan, values, axis, self.bounds)

    def c_transform(self, search: Search) -> tuple[Array, Arcs]:
        return price(self._engine, search, self.bounds)

    def entries(self, rows: Array, cols: Array) -> Array:
        return np.asarray(self._engine.entries(rows, cols))

    def fingerprint(self) -> str:
        known = self._knowledge().fingerprint
        return known.value or known.expected or str(self.verified().value)

    def subset(self, rows: Array, cols: Array, *, any_order: bool = False) -> "TiledCost":
        part = TiledCost(self.matrix, self.recipe, self.labels)
        part.shape, part.positions, part.points = (len(rows), len(cols)), (rows, cols), self.points
        return part

    def expect(self, fingerprint: str) -> None:
        self._known = _Known(Fingerprint(self.matrix, self.positions, fingerprint))

    def prepared(self, reg: float, runner: Runner | None = None) -> "TiledCost":
        return self

    def on(self, runner: Runner, needs: Needs) -> Self:
        known, (matrix, chosen) = self._refreshed(), self._tiles()
        engine = Engine(runner, matrix, chosen, needs, known.fingerprint, known.cache)
        if engine.cache or needs.revisits:
            known.cache = engine.cache
        known.bounds = known.bounds or self._new_bounds()
        opened = copy.copy(self)
        opened._runner, opened._needs, opened._engine = runner, needs, engine
        return opened

    def detached(self) -> Self:
        other = copy.copy(self)
        other._runner = other._engine = None
        return other

    def release(self) -> None:
        if self._known and self._known.cache:
            self._known.cache.release()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle the cost without its scheduler and its cached tiles."""
        state = vars(self) | {"_runner": None, "_engine": None}
        known = self._known and _Known(self._known.fingerprint)
        return object.__new__, (type(self),), state | {"_known": known}

    def __copy__(self) -> Self:
        """Keep the scheduler and the cache, which `__reduce_ex__` would drop from a copy too."""
        vars(other := object.__new__(type(self))).update(vars(self))
        return other

    @property
    def room(self) -> Room:
        budget = self._engine.budget
        return Room(budget.returned, budget.tile_limit, budget.widest, budget.resources.threads)

    @property
    def unsplit_axis(self) -> int | None:
        return self._engine.unsplit_axis  # type: ignore[no-any-return]

    def less(self, offsets: Offsets) -> "TiledCost | None":
        self.release()
        other = self.detached()
        other.offsets, other._known = offsets, _Known(self._knowledge().fingerprint)
        return other.on(self._runner, self._needs) if self._runner else other

    def reproducible(self) -> "TiledCost":
        if (source := self.matrix.source.reproducible()) is self.matrix.source:
            return self
        other = self.detached()
        other.matrix = replace(self.matrix, source=source)
        other._known = self._known and _Known(self._known.fingerprint)
        return other

    # The methods below are not part of `Cost`. Other kinds of cost get them through `tiled`.

    def run(self, work: Pass) -> Results:
        """Run a pass over the tiles, and return its merged results."""
        return self._engine.run(work)  # type: ignore[no-any-return]

    @property
    def bounds(self) -> Bounds | None:
        """Bounds on the cost in each cell of a grid, by which a pass can skip some cells."""
        return self._known.bounds if self._known else None

    def gathered(self, rows: Vectors, cols: Vectors, transform: Any) -> RunsPasses:
        """Copy the rows and columns marked "wanted" into dense tiles, to run many passes on.

        The copy lasts until the runner is closed.
        """
        return self._engine.gathered(rows, cols, transform)  # type: ignore[no-any-return]

    def through(self, passes: RunsPasses) -> "TiledCost":
        """Return this cost with its passes sent to `passes`. No tile is then skipped."""
        other = copy.copy(self)
        other._engine, other._needs = passes, replace(self._needs, revisits=False)
        other._known = _Known(self._knowledge().fingerprint)
        return other

    def adjusted(self, adjustment: Adjustment) -> "TiledCost":
        """Return the user's whole cost, with a function applied to each tile as it is read."""
        other = TiledCost(self.matrix.adjusted(adjustment), None, self.labels)
        other.points = self.points
        return other

    def unadjusted(self) -> "TiledCost":
        """Return the source's raw entries, which the fingerprint hashes, on the same runner."""
        assert self._runner
        raw = TiledCost(Matrix(self.matrix.source)).subset(*self.positions)
        return raw.on(self._runner, Needs(workdir=self._needs.workdir))

    def verified(self, progress: bool | None = None) -> Fingerprint:
        """Compute the fingerprint, or check the expected one. This takes at most one pass."""
        if not self._engine:
            with self.open(Needs(), progress) as opened:
                return opened.verified()
        if (fingerprint := self._knowledge().fingerprint).pending:
            self.run(Pass("verify", _nothing, {}))
        return fingerprint

    def lazy(self, function: Blockwise, rows: Vectors, cols: Vectors, **options: Any) -> "da.Array":
        """Map `function` over the blocks of the user's whole cost, as a lazy Dask array.

        Each block checks its entries against the fingerprint when it is computed.
        """
        fingerprint = self._knowledge().fingerprint
        if fingerprint.pending and not fingerprint.digests:
            fingerprint = self.verified()
        matrix = self._less_offsets()
        return lazy_matrix(matrix, function, rows, cols, fingerprint=fingerprint, **options)

    def at(self, rows: Array, cols: Array) -> Array:
        """Return the costs of the pairs (rows[k], cols[k]), which are positions in the user's."""
        return np.asarray(lazy_matrix(self.matrix).vindex[rows, cols].compute())

    def plan_memory(
        self, reg: float, support: tuple[Array, Array], runner: Runner, needs: Needs
    ) -> tuple[MemoryBudget, Location | None]:
        """Return a solve's memory plan and its work store's folder, without reading the cost."""
        return plan_memory(self.prepared(reg).matrix, support, runner, needs)

    def _tiles(self) -> tuple[Matrix, tuple[Array, Array]]:
        """Return the matrix that passes run over, and its rows and columns that take part."""
        return self._less_offsets(), self.positions

    def _new_bounds(self) -> Bounds | None:
        large = math.prod(self.shape) > LEAST_SKIPPING
        return Peaks.of(self.matrix.source, self.positions) if large else None

    def _less_offsets(self) -> Matrix:
        if not self.offsets:
            return self.matrix
        rows, cols = map(np.zeros, self.matrix.shape)
        rows[self.positions[0]], cols[self.positions[1]] = self.offsets
        return self.matrix.adjusted(Adjustment("offsets", _subtract, rows, cols))

    def _knowledge(self) -> _Known:
        self._known = self._known or _Known(Fingerprint(self.matrix, self.positions, None))
        return self._known

    def _refreshed(self) -> _Known:
        """Drop the cache and check the fingerprint again, if the source may have changed."""
        known, revision = self._knowledge(), self.matrix.source.revision()
        old = known.fingerprint
        if revision is None or revision != known.revision or old.pending:
            self.release()
            known.fingerprint = Fingerprint(self.matrix, old.chosen, old.value or old.expected)
            known.fingerprint.digests, known.revision = old.digests, revision
        return known


def _nothing(tile: Tile, rows: Side, cols: Side) -> Results:
    return {}


def _subtract(tile: Array | PairTile, rows: Array, cols: Array) -> Array | PairTile:
    if isinstance(tile, PairTile):
        return tile._replace(costs=tile.costs - (rows[tile.rows] + cols[tile.cols]))
    return np.asarray(tile - (rows[:, None] + cols))  # offsets that cancel must do so first


class SmallCost(TiledCost):
    """A cost that is a small array on the driver, such as a sample. It needs no scheduler."""

    def __init__(self, costs: Array) -> None:
        self.shape, self.dtype, self._engine = (
            (len(costs), costs.shape[1]),
            costs.dtype,
            OneTile(costs),
        )

    def less(self, offsets: Offsets) -> None:
        return None


def tiled(cost: Cost) -> TiledCost:
    """View any cost as a `TiledCost`, for uses of a plan that need a pass of their own."""
    if isinstance(cost, TiledCost):
        return cost
    if own := cost.as_tiles():
        return own
    whole = TiledCost(Matrix(_Entries(cost.parent or cost)), None, cost.labels)
    whole.shapes = cost.shapes
    part = whole.subset(*cost.positions)
    part.offsets = cost.offsets if cost.parent else None  # the parent's entries still hold them
    return part


def sorted_tiles(cost: Cost) -> tuple[TiledCost, tuple[Array, Array] | None]:
    """Like `tiled`, but with the points in the order that lets passes skip the most.

    If that is not the cost's own, this also returns which of the cost's rows, and which of its
    columns, each of the result's is.
    """
    own = None if isinstance(cost, TiledCost) else (cost.parent or cost).as_tiles()
    if own is None:
        return tiled(cost), None
    part = own.subset(*cost.positions, any_order=True)
    rows, cols = map(np.searchsorted, cost.positions, part.positions)
    return part, (rows, cols)


class _Entries(Source):
    """A source whose tiles each worker gets from `entries`, on its own copy of a cost."""

    def __init__(self, cost: Cost) -> None:
        self._cost, self.shape, self.dtype = cost, cost.shape, cost.dtype
        self.identity = cost.fingerprint()

    def reader(self, rows: slice, cols: slice, hold: Hold) -> Any:
        return Task(None, partial, _read_entries, hold("cost", self._cost), rows, cols)


def _read_entries(cost: Cost, down: slice, across: slice, rows: Pick, cols: Pick) -> Array:
    masks = [np.zeros(size, bool) for size in cost.shape]
    masks[0][down][rows] = masks[1][across][cols] = True
    return np.ascontiguousarray(cost.entries(*masks), cost.dtype)
