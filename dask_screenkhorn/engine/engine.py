"""Passes over the chosen rows and columns of a cost, on whichever workers there are."""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from dask.task_spec import Task, TaskRef

from ..arrays import Array
from ..costs.clouds import Cloud
from ..costs.cost import Cost
from ..kernels.tiles import readonly
from .fingerprints import Fingerprint
from .folding import Cutting, assemble
from .graph import Graph
from .kept import Kept, SlabReader, make_slab
from .layout import Band, Layout, task_count
from .memory import MemoryBudget, Needs, budget_memory
from .passes import COLS, ROWS, Pass, Results, Side, Vectors
from .reduction import Region, add_pass
from .runner import Runner
from .tiles import Strip, Tiles

# A streaming tile has this many entries or rows, whichever is more: a short wait for Ctrl-C.
STREAM_ENTRIES, STREAM_ROWS = 2**27, 2048


class RunsPasses(Protocol):
    """Anything that passes can be made over."""

    @property
    def whole(self) -> int | None:
        """0 if a streaming pass sees whole rows, and 1 if whole columns."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def run(self, work: Pass) -> Results: ...


class OneTile:
    """A small matrix in the driver's memory, such as a sample."""

    whole = ROWS

    def __init__(self, tile: Array) -> None:
        self.tile, self.dtype = readonly(tile), tile.dtype

    def run(self, work: Pass) -> Results:
        n, m = self.tile.shape
        rows, cols = Side(0, np.arange(n), work.rows), Side(0, np.arange(m), work.cols)
        return work.visit(self.tile, rows, cols)


class Engine:
    """The first pass gives `fingerprint` the digests of the cost, unless it has what it needs."""

    def __init__(
        self,
        runner: Runner,
        cost: Cost,
        chosen: tuple[Array, Array],
        needs: Needs,
        fingerprint: Fingerprint,
        kept: Kept | None = None,
        budget: MemoryBudget | None = None,
    ) -> None:
        self.runner, self.cost, self.chosen, self.needs = runner, cost, chosen, needs
        self.fingerprint, self.shape = fingerprint, (len(chosen[0]), len(chosen[1]))
        self.kept = kept if kept and kept.site == runner.site else Kept(runner.site)
        self.entries = 0  # read or computed so far
        self._adopt(budget or self._divide_memory())

    @property
    def layout(self) -> Layout:
        return self.budget.layout

    @property
    def whole(self) -> int | None:
        return self.layout.whole

    def follow_workers(self) -> None:
        """Cut the cost anew if workers have come or gone. Call it between passes."""
        if self.runner.changed():
            self._adopt(self._divide_memory())

    def run(self, work: Pass) -> Results:
        parts = self.runner.compute(partial(self.graph, work))
        results = assemble(work.fields, self.shape, parts)
        self.account(results.pop("entries read"), results.pop("digests"))
        return results

    def account(self, entries: int, digests: Counter[tuple[int, int]]) -> None:
        self.entries += entries
        if self.fingerprint.pending:
            self.fingerprint.take(digests)

    def graph(self, work: Pass) -> Graph:
        graph, layout = Graph(work.name), self.layout
        bands = [(rows, cols) for rows in layout.rows for cols in layout.cols]
        regions = self.regions(graph, bands, self.fingerprint.pending, work)
        add_pass(
            graph, work, regions, partial(self.tasks_at, regions=regions),
            lambda axis, band: self.strip(axis, band, (work.rows, work.cols)[axis]),
        )  # fmt: skip
        return graph

    def tasks_at(self, home: Hashable, regions: list[Region]) -> int:
        """How many tasks share the regions with this home."""
        if home is None:
            return len(regions) if self.layout.loads_regions else self.layout.tasks
        resources = self.budget.resources
        threads = next((w.threads for w in resources.workers if w.address == home), 1)
        tasks = task_count(math.prod(self.shape), resources.threads)
        return -(-tasks * threads // resources.threads)

    def strip(self, axis: int, band: Band, vectors: Vectors) -> Strip:
        return Strip.of(band, vectors, self.cost.extras(axis))

    def regions(
        self, graph: Graph, bands: list[tuple[Band, Band]], hashing: bool, work: Pass | None = None
    ) -> list[Region]:
        """How to read these regions: from memory if they are kept, and not at all if unwanted."""
        homes, regions = self._keep(), []
        for rows, cols in bands:
            cover = work.cover.within(rows.place, cols.place) if work and work.cover else None
            if cover and not cover.wanted.any() and not hashing:
                continue
            if key := self.kept.holding(rows, cols):
                region = self._from_slab(key, rows, cols, hashing)._replace(home=homes[key])
                free = self.kept.regions[key][1].place == cols.place
            else:
                region = self._from_source(graph, rows, cols, hashing)
                free = self.layout.weightless
            narrows = not key and isinstance(self.cost.source, Cloud)
            cutting = replace(region.cutting, cover=cover, narrows=narrows)
            if free and work and work.streams:
                cutting = _streaming(cutting)
            regions.append(region._replace(cutting=cutting))
        return regions

    def _divide_memory(self) -> MemoryBudget:
        divide = partial(budget_memory, self.cost, self.chosen, self.runner.resources(), self.needs)
        budget = divide(self.kept.breaks)
        if sum(self.kept.sizes(self.cost.dtype.itemsize).values()) > sum(budget.spare.values()):
            self.kept.release()  # the workers that had room for them have left
            return divide()
        return budget

    def _adopt(self, budget: MemoryBudget) -> None:
        self.budget = budget
        if budget.kept:
            entries = budget.kept // self.cost.dtype.itemsize
            self.kept.choose(self.layout.rows, self.layout.cols, entries)

    def _from_source(self, graph: Graph, rows: Band, cols: Band, hashing: bool) -> Region:
        source = self.cost.source
        reader = graph.reader(source, rows.span, cols.span)
        shape = rows.span.stop - rows.span.start, cols.span.stop - cols.span.start
        tiles = Tiles(
            self.cost.functions,
            preload=shape if self.layout.loads_regions else None,
            edges=source.edges and (_within(source.edges[0], rows), _within(source.edges[1], cols)),
            hashing=self.fingerprint.grid if hashing else None,
        )
        return Region(rows, cols, reader, Cutting(tiles, rows.cuts, cols.cuts))

    def _from_slab(self, key: tuple[int, int], rows: Band, cols: Band, hashing: bool) -> Region:
        (down, across), handle = self.kept.regions[key], self.kept.handles[key]
        own = down.index - rows.span.start, across.index - cols.span.start
        # Of the regions within a slab, the first one hands in its digests.
        tiles = Tiles(digested=hashing and (rows.start, cols.start) == (down.start, across.start))
        reader = Task(None, SlabReader, handle, *own)
        return Region(rows, cols, reader, Cutting(tiles, rows.cuts, cols.cuts))

    def _keep(self) -> dict[tuple[int, int], Any]:
        """Make the slabs that are not there, and say where each one is.

        The pass that first reads a slab accounts for its entries, as if it had made them.
        """
        if not self.kept.regions:
            return {}

        def make(graph: Graph, keys: list[tuple[int, int]]) -> list[TaskRef]:
            tasks = []
            for rows, cols in (self.kept.regions[key] for key in keys):
                region = self._from_source(graph, rows, cols, not self.cost.source.identity)
                strips = self.strip(ROWS, rows, {}), self.strip(COLS, cols, {})
                tasks.append(
                    graph.add(make_slab, region.reader, region.cutting, *strips, self.cost.dtype)
                )
            return tasks

        sizes = self.kept.sizes(self.cost.dtype.itemsize)
        return self.kept.ensure(self.runner, self.budget, sizes, make)[0]


def _within(edges: Array, band: Band) -> Array:
    return edges[edges.searchsorted(band.span.start) : edges.searchsorted(band.span.stop, "right")]


def _streaming(cutting: Cutting) -> Cutting:
    n, m = int(cutting.rows[-1]), int(cutting.cols[-1])
    rows = np.append(np.arange(0, n, max(STREAM_ENTRIES // m, STREAM_ROWS)), n)
    return replace(cutting, rows=rows, cols=cutting.cols[[0, -1]], streams=True)
