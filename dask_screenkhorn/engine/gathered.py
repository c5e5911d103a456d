"""A scattered selection of rows and columns, gathered once into dense tiles."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from dask.task_spec import Task, TaskRef

from ..arrays import Array
from ..costs.cost import Reader
from ..io.workstore import StoredTile, WorkStore
from ..kernels.tiles import Tile, dense
from .blas import single_threaded_blas
from .engine import Engine
from .folding import Cutting, assemble
from .graph import Graph
from .holdings import Holdings
from .layout import Band, task_count
from .passes import COLS, ROWS, Pass, Results, Side, Vectors
from .reduction import Region, add_pass
from .tiles import Strip, Tiles, spans

Transform: TypeAlias = Callable[[Tile, Side, Side], Array]

MEMORY_TILE = 2**21  # entries; larger tiles in memory gain nothing, and joining them costs a copy
LEAST_HEIGHT = 256  # rows that a tile must have room for


@dataclass(frozen=True)
class _Part:
    """What one of the engine's bands gives to the selection."""

    source: Band
    band: Band  # its place in the selection, cut into the new tiles
    groups: list[list[Strip]]  # for each new tile, the old ones that make it up


class _Made(NamedTuple):
    """One region's new tiles, by their corners, and the account of the old ones."""

    tiles: dict[tuple[int, int], Array | StoredTile]
    entries: int
    digests: Counter[tuple[int, int]]


class Gathered:
    """Dense tiles of some of an engine's rows and columns, on the workers or in a work store.

    Passes over them read nothing else. Tiles that a cluster loses are gathered again.
    """

    whole = None

    def __init__(
        self,
        engine: Engine,
        rows: Vectors,
        cols: Vectors,
        transform: Transform | None = None,
        store: WorkStore | None = None,
    ) -> None:
        """`rows` and `cols` each have a mask, "wanted", and any vectors that `transform` needs."""
        self._engine, self._store, self.dtype = engine, store, engine.cost.dtype
        self._make = partial(_gather, transform, store)
        self.shape = int(rows["wanted"].sum()), int(cols["wanted"].sum())
        limit = engine.budget.tile_limit // 2
        across = _parts(engine, COLS, engine.layout.cols, cols, limit // LEAST_HEIGHT)
        width = max(int(np.diff(part.band.cuts).max()) for part in across)
        aim = limit if store else min(limit, MEMORY_TILE)
        down = _parts(engine, ROWS, engine.layout.rows, rows, aim // width)

        # A resumed job makes no pass before this one, and a small one may make none after it.
        checking = engine.fingerprint.expected is not None or self.shape == engine.shape
        checking &= engine.fingerprint.pending
        self._regions = dict(
            enumerate((r, c) for r in down for c in across if checking or _size(r, c))
        )
        self._holdings, self._checking = Holdings("gather", engine.runner.site), checking
        self._settle()
        if checking:
            digests: Counter[tuple[int, int]] = Counter()
            for part in self._pick("digests"):
                digests.update(part)
            engine.account(0, digests)
            self._checking = False
        engine.entries += sum(self._pick("entries"))

    def run(self, work: Pass) -> Results:
        self._engine.follow_workers()
        return assemble(
            work.fields, self.shape, self._engine.runner.compute(partial(self._graph, work))
        )

    def to_array(self) -> Array:
        """The whole selection, on the driver."""
        found = self._pick("tiles")
        if len(found) == 1 and len(found[0]) == 1:
            return np.require(found[0][0, 0], self.dtype, "W")
        out = np.empty(self.shape, self.dtype)
        for (r, c), tiles in zip(self._regions.values(), found, strict=True):
            for (i, j), tile in tiles.items():
                out[r.band.place, c.band.place][i : i + len(tile), j : j + tile.shape[1]] = tile
        return out

    def close(self) -> None:
        self._holdings.release()

    def _settle(self) -> dict[int, Any]:
        """Gather the regions that are not there, and say where each one is."""
        engine, handles = self._engine, self._holdings.handles
        if not self._store:
            item = engine.cost.dtype.itemsize
            sizes = {k: item * _size(*region) for k, region in self._regions.items()}
            homes, made = self._holdings.ensure(engine.runner, engine.budget, sizes, self._tasks)
            if handles:  # these had been lost
                engine.entries += sum(_source_size(*self._regions[k]) for k in made)
            return homes
        if not handles:  # the handles are plain values on the driver

            def build() -> Graph:
                graph = Graph("gather")
                for task in self._tasks(graph, list(self._regions)):
                    graph.output(task)
                return graph

            handles.update(zip(self._regions, engine.runner.compute(build), strict=True))
        return dict.fromkeys(self._regions)

    def _tasks(self, graph: Graph, keys: list[int]) -> list[TaskRef]:
        pairs = [self._regions[key] for key in keys]
        parts = {id(part): part for pair in pairs for part in pair}
        shared = {key: graph.share(part.groups) for key, part in parts.items()}
        bands = [(r.source, c.source) for r, c in pairs]
        regions = self._engine.regions(graph, bands, hashing=self._checking)
        return [
            graph.add(self._make, region.reader, region.cutting.tiles, shared[id(r)], shared[id(c)])
            for (r, c), region in zip(pairs, regions, strict=True)
        ]

    def _pick(self, name: str) -> list[Any]:
        if self._store or self._engine.budget.resources.in_driver:
            return [getattr(self._holdings.handles[key], name) for key in self._regions]

        def build() -> Graph:
            graph = Graph("fetch")
            self._settle()
            for key in self._regions:
                graph.output(graph.add(attrgetter(name), self._holdings.handles[key]))
            return graph

        return self._engine.runner.compute(build)

    def _graph(self, work: Pass) -> Graph:
        graph, homes = Graph(work.name), self._settle()
        regions = [
            Region(
                r.band, c.band, Task(None, _reader, self._holdings.handles[k]),
                Cutting(Tiles(), r.band.cuts, c.band.cuts), homes[k],
            )
            for k, (r, c) in self._regions.items()
            if _size(r, c)
        ]  # fmt: skip
        add_pass(
            graph, work, regions, self._tasks_at,
            lambda axis, band: Strip.of(band, (work.rows, work.cols)[axis]),
        )  # fmt: skip
        return graph

    def _tasks_at(self, home: Hashable) -> int:
        """One a thread from memory, where a task costs as much as ten million entries."""
        resources, entries = self._engine.budget.resources, self.shape[0] * self.shape[1]
        if home is None:
            return task_count(entries, resources.threads)
        threads = next((w.threads for w in resources.workers if w.address == home), 1)
        return threads if entries >= MEMORY_TILE else 1


def _size(rows: _Part, cols: _Part) -> int:
    return len(rows.band.index) * len(cols.band.index)


def _source_size(rows: _Part, cols: _Part) -> int:
    return len(rows.source.index) * len(cols.source.index)


def _parts(
    engine: Engine, axis: int, bands: list[Band], vectors: Vectors, limit: int
) -> list[_Part]:
    """Group each band's tiles so that every group holds close to `limit` wanted positions."""
    parts, start = [], 0
    for band in bands:
        groups: list[list[Strip]] = [[]]
        counts, whole = [0], engine.strip(axis, band, vectors)
        for strip in (whole[span] for span in spans(band.cuts)):
            count = int(strip.side["wanted"].sum())
            if counts[-1] and count and counts[-1] + count > limit:
                groups.append([])
                counts.append(0)
            groups[-1].append(strip)
            counts[-1] += count
        stop = start + sum(counts)
        cuts = np.array([0, *accumulate(counts)])
        parts.append(
            _Part(band, Band(slice(start, stop), np.arange(start, stop), start, cuts), groups)
        )
        start = stop
    return parts


def _gather(
    transform: Transform | None,
    store: WorkStore | None,
    reader: Reader,
    recipe: Tiles,
    row_groups: list[list[Strip]],
    col_groups: list[list[Strip]],
) -> _Made:
    tiles = recipe.reading(reader)

    def piece(rows: Strip, cols: Strip) -> Array | None:
        i, j = np.flatnonzero(rows.side["wanted"]), np.flatnonzero(cols.side["wanted"])
        load = tiles.parts(rows, cols)
        if not (i.size and j.size):
            return None
        return transform(load(i, j), rows[i].side, cols[j].side) if transform else dense(load(i, j))

    made: dict[tuple[int, int], Array | StoredTile] = {}
    top = 0
    with single_threaded_blas:
        for rows in row_groups:
            left = height = 0
            for cols in col_groups:
                grid = [[p for c in cols if (p := piece(r, c)) is not None] for r in rows]
                if grid := [line for line in grid if line]:
                    tile = _join(grid)
                    made[top, left] = store.put(tile) if store else tile
                    height, left = len(tile), left + tile.shape[1]
            top += height
    return _Made(made, tiles.entries, tiles.digests)


def _join(grid: list[list[Array]]) -> Array:
    # A lone piece may be a view that keeps a whole chunk or a mapped file alive.
    if len(grid) == len(grid[0]) == 1 and grid[0][0].flags.owndata:
        return grid[0][0]
    return np.ascontiguousarray(np.block(grid))


def _reader(made: _Made) -> Callable[..., Array]:
    def read(rows: slice, cols: slice) -> Array:
        tile = made.tiles[rows.start, cols.start]
        return tile.read() if isinstance(tile, StoredTile) else tile

    return read
