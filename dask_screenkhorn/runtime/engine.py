"""Passes over the chosen rows and columns of a matrix, on whichever workers there are."""

import math
import operator
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, Protocol

import numpy as np

from ..arrays import Array
from ..io.workstore import WorkStore
from ..kernels.tiles import Tile, dense, readonly
from .arrays import stage
from .cache import MEMORY_TILE, TileCache, Transform
from .fingerprints import Fingerprint
from .graph import Graph, Region, add_pass, assemble
from .layout import Band, task_count
from .memory import MemoryBudget, Needs, budget_memory, find_workdir
from .passes import COLS, ROWS, Field, Pass, Results, Side, Vectors
from .runner import Runner
from .source import Matrix
from .tasks import READS, Reading, Reads, join

CACHED_SHARE = 0.3  # a pass that visits less of the cost than this does not fill the tile cache


class RunsPasses(Protocol):
    """Anything that passes can be made over."""

    @property
    def unsplit_axis(self) -> int | None:
        """0 if a streaming pass sees whole rows, and 1 if whole columns."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def run(self, work: Pass) -> Results: ...


class OneTile:
    """A small matrix in the driver's memory, such as a sample."""

    unsplit_axis = ROWS

    def __init__(self, tile: Array) -> None:
        self.tile, self.dtype = readonly(tile), tile.dtype

    def run(self, work: Pass) -> Results:
        n, m = self.tile.shape
        rows, cols = Side(0, np.arange(n), work.rows), Side(0, np.arange(m), work.cols)
        return work.visit(self.tile, rows, cols)


class Engine:
    """Runs passes over a matrix's `chosen` rows and columns, within a budget for what it `needs`.

    The first pass takes the `fingerprint`, if that is pending. `cache` is that of an earlier
    engine over the same entries, and is trusted: release it if the source may have changed.
    """

    def __init__(
        self,
        runner: Runner,
        matrix: Matrix,
        chosen: tuple[Array, Array],
        needs: Needs,
        fingerprint: Fingerprint,
        cache: TileCache | None = None,
    ) -> None:
        self.runner, self.chosen, self.needs, self.fingerprint = runner, chosen, needs, fingerprint
        self.shape, self.dtype = (len(chosen[0]), len(chosen[1])), matrix.dtype
        self.cache = TileCache(runner.site) if cache is None or cache.site != runner.site else cache
        self._all: OneTile | None = None  # all of a small matrix, once that has been asked for
        source = matrix.source
        staged = source.stageable and runner.staged.get(source)
        self.matrix = Matrix(staged or source, matrix.adjustments)
        self._plan()
        if self.budget.staged and not (needs.iterates or needs.workdir):
            self.runner = runner.on_driver()  # a pass there is quicker than making a copy
            self._plan()
        elif (store := self._work_store()) and self.budget.staged:
            runner.staged[source] = stage(runner, source, store)
            self.matrix = Matrix(runner.staged[source], matrix.adjustments)
            self._plan()

    @property
    def unsplit_axis(self) -> int | None:
        """0 if the next streaming pass will see whole rows, and 1 if whole columns."""
        self.follow_workers()
        return self.budget.layout.unsplit_axis

    def follow_workers(self) -> None:
        """Plan anew if workers have come or gone. It may be called only between passes."""
        if self.runner.changed():
            self._plan()

    def run(self, work: Pass) -> Results:
        if self._all and not work.tile_mask:
            self.runner.entries += math.prod(self.shape)
            return self._all.run(work)
        return self._run(work, self.fingerprint.pending)

    def entries(self, rows: Array, cols: Array) -> Array:
        """The entries at two masks, on the driver. Later passes may read them: change none."""
        in_driver = self.budget.resources.in_driver
        source = self.matrix.source
        if source.held_bytes and not (in_driver or self.cache.slots or source.bands):
            needs = replace(self.needs, revisits=False, gathered=0, workdir=None)
            runner = self.runner.on_driver()  # which has the source, and need ask no worker
            local = Engine(runner, self.matrix, self.chosen, needs, self.fingerprint)
            return local.entries(rows, cols)
        shape = int(rows.sum()), int(cols.sum())
        down, across = ({"wanted": mask, "at": mask.cumsum() - 1} for mask in (rows, cols))
        work = Pass("gather", _piece, {"pieces": Field(ROWS, operator.add)}, down, across)
        found = self._run(work, self._must_hash(shape), masked=shape != self.shape)
        values = join(found.get("pieces", ()), shape, self.dtype)
        small = values.size <= MEMORY_TILE and not self.matrix.source.listed
        if shape == self.shape and in_driver and small:
            self._all = OneTile(values)
        return values

    def gathered(self, rows: Vectors, cols: Vectors, transform: Transform | None) -> "Selection":
        """Cache `transform` of the rows and columns that the masks "wanted" mark, in one pass."""
        store = self._work_store() if self.budget.gathered_in_store else None
        cache = TileCache(self.runner.site, "gather", store, transform)
        self.runner.cleanup.callback(cache.release)
        sides = self._bands(ROWS, rows), self._bands(COLS, cols)
        selection = Selection(self, cache, *cache.select(*sides, self.budget.tile_limit // 2))
        if not (hashing := self._must_hash(selection.shape)):
            cache.slots = {key: slot for key, slot in cache.slots.items() if slot.entries}
        self.gather_into(cache, hashing)
        return selection

    def gather_into(self, cache: TileCache, hashing: bool = False) -> None:
        """Make the copies that a selection's cache lacks."""
        how = Reading(grid=self.fingerprint.grid if hashing else None, masked=True)
        read = partial(self._regions, how)
        self._record(cache.fill(self.runner, self.budget, self.dtype, read), hashing)

    def _run(self, work: Pass, hashing: bool, masked: bool = False) -> Results:
        grid = self.fingerprint.grid if hashing else None
        how = Reading(grid=grid, masked=masked, tile_mask=work.tile_mask, streams=work.streams)

        def build() -> Graph:
            bands = product(self._bands(ROWS, work.rows), self._bands(COLS, work.cols))
            graph, wanted = Graph(work.name), [pair for pair in bands if how.wants(*pair)]
            return add_pass(graph, work, self._regions(how, graph, wanted), self._tasks_at)

        results = assemble(work, self.shape, self.runner.compute(build))
        self._record(results.pop(READS), hashing)
        return results

    def _regions(self, how: Reading, graph: Graph, pairs: list[tuple[Band, Band]]) -> list[Region]:
        """How to read these regions: from the cache if they are in it, and else from the source."""
        sparse = how.tile_mask and how.tile_mask.entries < CACHED_SHARE * math.prod(self.shape)
        if not self.cache.slots or (sparse and not self.cache.handles):
            return self._from_source(how, graph, pairs)
        grid = None if self.matrix.source.identity else self.fingerprint.grid
        read = partial(self._from_source, Reading(grid=grid))
        self.cache.fill(self.runner, self.budget, self.dtype, read)
        return [
            self.cache.region(how, *pair) or self._from_source(how, graph, [pair])[0]
            for pair in pairs
        ]

    def _from_source(
        self, how: Reading, graph: Graph, pairs: list[tuple[Band, Band]]
    ) -> list[Region]:
        source, layout = self.matrix.source, self.budget.layout
        narrows = source.narrows and source.weightless and not self.matrix.adjustments
        streams = how.streams and (layout.weightless or bool(narrows and how.tile_mask))
        how = how._replace(
            adjustments=self.matrix.functions, preload=layout.loads_regions, edges=source.edges,
            streams=streams, narrows=narrows,
        )  # fmt: skip
        return [Region.of(graph.reader(source, r.span, c.span), how, r, c) for r, c in pairs]

    def _record(self, reads: list[Reads], hashing: bool) -> None:
        """Count what a pass has read. Cached regions were hashed when they were copied."""
        self.runner.entries += sum(own.entries for own in reads)
        if hashing:
            digests: Counter[tuple[int, int]] = Counter()
            for own in (*reads, *self.cache.reads.values()):
                digests.update(own.digests)
            self.fingerprint.take(digests)

    def _must_hash(self, shape: tuple[int, int]) -> bool:
        """Whether a selection takes the fingerprint: if that is free, or there is one to check."""
        fingerprint = self.fingerprint
        return fingerprint.pending and (shape == self.shape or fingerprint.expected is not None)

    def _bands(self, axis: int, vectors: Vectors) -> list[Band]:
        layout, extras = self.budget.layout, self.matrix.extras(axis)
        return [band.given(vectors, extras) for band in (layout.rows, layout.cols)[axis]]

    def _tasks_at(self, home: str | None) -> int:
        if home is None:
            return self.budget.layout.tasks
        threads = self.budget.resources.threads
        tasks = task_count(math.prod(self.shape), threads)
        return -(-tasks * self.budget.resources.threads_at(home) // threads)

    def _plan(self) -> None:
        cache, item = self.cache, self.dtype.itemsize
        plan = partial(budget_memory, self.matrix, self.chosen, self.runner.resources(), self.needs)
        self.budget: MemoryBudget = plan(cache.breaks if cache.slots else None)
        if cache.slots and cache.entries * item > sum(self.budget.spare.values()):
            cache.release()  # the workers that had room for it have left
            self.budget = plan()
        if self.budget.kept:
            regions = product(self._bands(ROWS, {}), self._bands(COLS, {}))
            cache.reserve(regions, self.budget.kept // item)

    def _work_store(self) -> WorkStore | None:
        """The runner's work store, which is made once a budget needs it."""
        runner = self.runner
        if not runner.store and (workdir := find_workdir(self.budget, self.needs.workdir)):
            runner.store = WorkStore(workdir)
            runner.cleanup.callback(runner.store.remove)
            runner.everywhere(runner.store.check_visible)
        return runner.store


class Selection:
    """Passes over some of an engine's rows and columns, which read only their own tile cache."""

    unsplit_axis = None

    def __init__(self, engine: Engine, cache: TileCache, rows: list[Band], cols: list[Band]):
        self._engine, self._cache, self.dtype = engine, cache, engine.dtype
        self._rows, self._cols = rows, cols
        self.shape = rows[-1].place.stop, cols[-1].place.stop

    def run(self, work: Pass) -> Results:
        self._engine.follow_workers()

        def build() -> Graph:
            self._engine.gather_into(self._cache)
            rows = [band.given(work.rows) for band in self._rows]
            cols = [band.given(work.cols) for band in self._cols]
            found = (self._cache.region(Reading(), *pair) for pair in product(rows, cols))
            return add_pass(Graph(work.name), work, list(filter(None, found)), self._tasks_at)

        results = assemble(work, self.shape, self._engine.runner.compute(build))
        del results[READS]
        return results

    def _tasks_at(self, home: str | None) -> int:
        """One a thread from memory, where a task costs as much as ten million entries."""
        resources, entries = self._engine.budget.resources, math.prod(self.shape)
        if home is None:
            return task_count(entries, resources.threads)
        return resources.threads_at(home) if entries >= MEMORY_TILE else 1


def _piece(tile: Tile, rows: Side, cols: Side) -> Results:
    return {"pieces": [(rows["at"][0], cols["at"][0], np.require(dense(tile), requirements="O"))]}
