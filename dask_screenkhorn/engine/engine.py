"""Turning a pass into a graph: a task for each batch of regions, then a reduction by band."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from operator import getitem
from typing import Any, Protocol, TypeAlias

import numpy as np
from dask.task_spec import List, TaskRef

from ..arrays import Array
from ..costs.cost import Cost
from ..kernels.tiles import readonly
from .graph import Graph
from .layout import Band, Layout
from .passes import COLS, DIGEST, ROWS, Pass, Results, Side, Strip, Tiles, combine, fold, strips
from .runner import Runner

Region: TypeAlias = tuple[Band, Band]

# A few small results go straight to the driver, which saves a round of tasks.
DIRECT_TASKS, DIRECT_BYTES = 16, 2**26


class CostChangedError(ValueError):
    """The cost's entries are not those that a result or a checkpoint was made from."""


class RunsPasses(Protocol):
    """Anything that a solver can make passes over."""

    def run(self, work: Pass) -> tuple[Results, Results]: ...


class OneTile:
    """A small matrix in the driver's memory, such as a sample."""

    def __init__(self, tile: Array) -> None:
        self.tile = readonly(tile)

    def run(self, work: Pass) -> tuple[Results, Results]:
        n, m = self.tile.shape
        rows, cols = Side(0, np.arange(n), work.row_data), Side(0, np.arange(m), work.col_data)
        return work.method.kernel(self.tile, rows, cols)


class Batched:
    """Runs passes over regions, which a subclass groups into tasks and supplies readers for."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def _batches(self, graph: Graph) -> list[list[tuple[Region, Any, Tiles]]]:
        raise NotImplementedError

    def _strips(self, side: int, band: Band, data: tuple[Array, ...]) -> list[Strip]:
        return strips(band, data, ())

    def _reduce(self, work: Pass, width: int = 1) -> list[Results]:
        """The row results, the column results and the digest."""
        parts = self.runner.compute(partial(self._graph, work, width))
        merged = combine(work.method, parts)
        del parts
        return [
            work.method.join(side, [merged.pop(key) for key in sorted(merged) if key[0] == side])
            for side in (ROWS, COLS, DIGEST)
        ]

    def _graph(self, work: Pass, width: int) -> Graph:
        graph = Graph(work.name)
        batches = self._batches(graph)
        points = sum(len(band.index) for batch in batches for item in batch for band in item[0])
        direct = len(batches) <= DIRECT_TASKS and 8 * width * points <= DIRECT_BYTES
        shared: dict[tuple[int, int], Any] = {}
        sources: dict[tuple[int, int], dict[Any, TaskRef]] = defaultdict(dict)

        def share(side: int, band: Band) -> Any:
            if (key := (side, band.start)) not in shared:
                value = self._strips(side, band, (work.row_data, work.col_data)[side])
                shared[key] = value if direct else graph.share(value)
            return shared[key]

        for batch in batches:
            regions = (
                List(reader, tiles, share(ROWS, rows), share(COLS, cols))
                for (rows, cols), reader, tiles in batch
            )
            task = graph.add(fold, work.method, *regions)
            if direct:
                graph.output(task)
                continue
            for (rows, cols), _, tiles in batch:
                for key in ((ROWS, rows.start), (COLS, cols.start), (DIGEST, 0)):
                    needed = tiles.hashing if key[0] == DIGEST else work.method.fields(key[0])
                    if needed and task.key not in sources[key]:
                        sources[key][task.key] = graph.add(getitem, task, key, label="split")

        for key, parts in sources.items():
            merge = partial(work.method.merge, key[0])
            result = _tree(graph, merge, list(parts.values()), 8 if width < 16 else 2)
            graph.output(graph.add(_labelled, key, result, label="band"))
        return graph


def _tree(graph: Graph, merge: Callable[..., Any], parts: list[TaskRef], fan: int) -> TaskRef:
    while len(parts) > 1:
        groups = (parts[k : k + fan] for k in range(0, len(parts), fan))
        parts = [graph.add(merge, *g, label="merge") if len(g) > 1 else g[0] for g in groups]
    return parts[0]


def _labelled(key: tuple[int, int], results: Results) -> dict[tuple[int, int], Results]:
    return {key: results}


class Engine(Batched):
    """Passes over the chosen rows and columns of a cost.

    The first pass takes the cost's fingerprint, and compares it with `expected` if that is given.
    """

    def __init__(
        self, runner: Runner, cost: Cost, layout: Layout, expected: str | None = None
    ) -> None:
        super().__init__(runner)
        self.cost, self.layout, self.expected = cost, layout, expected
        self.shape = layout.rows[-1].place.stop, layout.cols[-1].place.stop
        self.passes = 0.0
        self.fingerprint: str | None = None
        if cost.source.identity:
            self.identify(0)

    def run(self, work: Pass, width: int = 1) -> tuple[Results, Results]:
        """Make a pass. `width` is about how many numbers it holds for each row or column."""
        rows, cols, digest = self._reduce(work, width)
        self.count_read(*(np.ones(size, bool) for size in self.shape))
        if self.fingerprint is None:
            self.identify(digest[0])
        return rows, cols

    def identify(self, digest: int) -> None:
        self.fingerprint = self.cost.fingerprint(digest)
        if self.expected not in (None, self.fingerprint):
            raise CostChangedError(
                "the cost has changed, or is another one: its fingerprint is not the one recorded. "
                "Give the original cost, or solve again"
            )

    def count_read(self, rows: Array, cols: Array) -> None:
        """Add to `passes` what was read to get some of the chosen rows and columns."""
        shares = []
        for axis, (bands, wanted) in enumerate(
            ((self.layout.rows, rows), (self.layout.cols, cols))
        ):
            if self.cost.source.edges is None:
                read = int(wanted.sum())
            else:
                edges = self.cost.source.edges[axis]
                read = sum(self._read(band, wanted[band.place], edges) for band in bands)
            shares.append(read / self.cost.shape[axis])
        self.passes += shares[0] * shares[1]

    def _read(self, band: Band, wanted: Array, edges: Array) -> int:
        """The length of the blocks from each tile's first wanted position to its last."""
        if self.layout.loads_regions:
            return int(band.span.stop - band.span.start) if wanted.any() else 0
        index = band.index[wanted]
        cuts = np.unique(np.r_[0, np.cumsum(wanted)][band.cuts])
        first = np.searchsorted(edges, index[cuts[:-1]], "right") - 1
        last = np.searchsorted(edges, index[cuts[1:] - 1], "right")
        return int((edges[last] - edges[first]).sum())

    def region(self, graph: Graph, rows: Band, cols: Band, hashing: bool) -> tuple[Any, Tiles]:
        """A region's reader, and how to make its tiles."""
        source = self.cost.source
        reader = source.reader(
            rows.span, cols.span, lambda name, value: graph.hold((id(source), name), value)
        )
        shape = rows.span.stop - rows.span.start, cols.span.stop - cols.span.start
        preload = shape if self.layout.loads_regions and not source.preloaded else None
        adjustments = tuple(adjustment.function for adjustment in self.cost.adjustments)
        return reader, Tiles(None, adjustments, preload, hashing)  # type: ignore[arg-type]

    def tile_strips(
        self, side: int, band: Band, data: tuple[Array, ...], whole: bool = False
    ) -> list[Strip]:
        extras = [(a.row_data, a.col_data)[side] for a in self.cost.adjustments]
        return strips(band, data, extras, whole=whole)

    def _strips(self, side: int, band: Band, data: tuple[Array, ...]) -> list[Strip]:
        return self.tile_strips(side, band, data, self.layout.streams and not self.cost.adjustments)

    def _batches(self, graph: Graph) -> list[list[tuple[Region, Any, Tiles]]]:
        graph.include(self.cost.source.graph())
        return [
            [((rows, cols), *self.region(graph, rows, cols, self.fingerprint is None))]
            for rows in self.layout.rows
            for cols in self.layout.cols
        ]
