"""A scattered selection of rows and columns, gathered once into dense tiles."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from operator import getitem
from typing import Any, TypeAlias

import numpy as np
from dask.task_spec import Task

from ..arrays import Array
from ..costs.cost import Reader
from ..io.workstore import StoredTile, WorkStore
from ..kernels.tiles import Tile, dense, readonly, subtile
from .blas import single_threaded_blas
from .engine import Batched, Engine, Region
from .graph import Graph
from .layout import REGION, Band, balanced
from .passes import COLS, ROWS, Pass, Results, Side, Strip, Tiles
from .progress import Progress
from .runner import LocalRunner, Resources

Transform: TypeAlias = Callable[[Tile, Side, Side], Array]

KEPT_TILE = 2**21  # entries; larger tiles in memory gain nothing, and joining them costs a copy


@dataclass(frozen=True)
class _Part:
    """What one of the engine's bands gives to the selection."""

    source: Band
    band: Band  # its place in the selection, cut into the new tiles
    groups: list[list[Strip]]  # for each new tile, the old ones that make it up


class Gathered(Batched):
    """Dense tiles of some of an engine's rows and columns, on the workers or in a work store.

    Passes over them read nothing else. Tiles that a cluster loses are gathered again.
    """

    def __init__(
        self,
        engine: Engine,
        rows: tuple[Array, ...],
        cols: tuple[Array, ...],
        resources: Resources,
        tile_entries: int,
        transform: Transform | None = None,
        store: WorkStore | None = None,
    ) -> None:
        """`rows` and `cols` are each a mask, and then any vectors that `transform` needs."""
        super().__init__(engine.runner)
        self._engine, self._transform, self._store = engine, transform, store
        self._resources = resources
        across = _parts(engine, COLS, engine.layout.cols, cols, tile_entries // 256)
        width = max(int(np.diff(part.band.cuts).max()) for part in across)
        aim = tile_entries if store else min(tile_entries, KEPT_TILE)
        down = _parts(engine, ROWS, engine.layout.rows, rows, aim // width)

        # A resumed job makes no pass before this one, so this one must check the cost.
        checking = engine.expected is not None and engine.fingerprint is None
        self._regions = [(r, c) for r in down for c in across if checking or _size(r, c)]
        self._handles = self._gather(self._regions, checking)
        if checking:
            engine.identify(sum(self._pick(1)))
        engine.count_read(rows[0] | checking, cols[0] | checking)
        filled = [k for k, region in enumerate(self._regions) if _size(*region)]
        self._regions = [self._regions[k] for k in filled]
        self._handles = [self._handles[k] for k in filled]

    def run(self, work: Pass) -> tuple[Results, Results]:
        rows, cols, _ = self._reduce(work)
        return rows, cols

    def to_array(self) -> Array:
        """The whole selection, on the driver."""
        rows, cols = (part.band for part in self._regions[-1])
        out = np.empty((rows.place.stop, cols.place.stop), self._engine.cost.dtype)
        for (r, c), tiles in zip(self._regions, self._pick(0), strict=True):
            for (i, j), tile in tiles.items():
                out[r.band.place, c.band.place][i : i + len(tile), j : j + tile.shape[1]] = tile
        return out

    def _pick(self, item: int) -> list[Any]:
        if self._store:  # the handles are plain values on the driver
            return [handle[item] for handle in self._handles]

        def build() -> Graph:
            graph = Graph("fetch")
            self._homes()
            for handle in self._handles:
                graph.output(graph.add(getitem, handle, item))
            return graph

        return self.runner.compute(build)

    def _gather(self, regions: list[tuple[_Part, _Part]], checking: bool) -> list[Any]:
        def build() -> Graph:
            graph = Graph("gather")
            graph.include(self._engine.cost.source.graph())
            parts = {id(part): part for region in regions for part in region}
            shared = {key: graph.share(part.groups) for key, part in parts.items()}
            keep = partial(_keep, self._transform, self._store)
            for r, c in regions:
                reader, tiles = self._engine.region(graph, r.source, c.source, checking)
                graph.output(graph.add(keep, reader, tiles, shared[id(r)], shared[id(c)]))
            return graph

        self._checking = checking
        if self._store:
            return self.runner.compute(build)
        return self.runner.keep(build, [_size(*region) for region in regions])

    def _homes(self) -> list[Hashable]:
        """Where each region's tiles are, after gathering again those that were lost."""
        homes = self.runner.homes(self._handles)
        if lost := [k for k, home in enumerate(homes) if home is None]:
            again = self._gather([self._regions[k] for k in lost], self._checking)
            for k, handle in zip(lost, again, strict=True):
                self._handles[k] = handle
            self._engine.passes += len(lost) / len(homes)
            homes = self.runner.homes(self._handles)
        return homes

    def _batches(self, graph: Graph) -> list[list[tuple[Region, Any, Tiles]]]:
        """One task a thread, since a task costs as much as ten million entries."""
        sizes = [_size(*region) for region in self._regions]
        at_home: dict[Hashable, list[int]] = defaultdict(list)
        for k, home in enumerate([None] * len(sizes) if self._store else self._homes()):
            at_home[home].append(k)
        count = self._resources.threads if self._store else self._resources.threads_per_worker
        if self._store:
            count *= 1 + sum(sizes) // (4 * REGION * count)
        elif sum(sizes) < 2**21:
            count = 1

        def item(k: int) -> tuple[Region, Any, Tiles]:
            r, c = self._regions[k]
            return (r.band, c.band), Task(None, _reader, self._handles[k]), Tiles(None)  # type: ignore[arg-type]

        return [
            [item(members[k]) for k in batch]
            for members in at_home.values()
            for batch in balanced([sizes[k] for k in members], count)
        ]


def fetch_rows(engine: Engine, wanted: Array, resources: Resources, tile_entries: int) -> Array:
    """A few whole rows, on the driver. If it holds the matrix or the points, it asks no worker."""
    masks = (wanted,), (np.ones(engine.shape[1], bool),)
    if resources.in_driver or not engine.cost.source.held_bytes:
        return Gathered(engine, *masks, resources, tile_entries).to_array()
    with closing(LocalRunner(None, Progress(False))) as runner:
        local = Engine(runner, engine.cost, engine.layout)
        rows = Gathered(local, *masks, resources, tile_entries).to_array()
    engine.passes += local.passes
    return rows


def _size(rows: _Part, cols: _Part) -> int:
    return len(rows.band.index) * len(cols.band.index)


def _parts(
    engine: Engine, side: int, bands: list[Band], data: tuple[Array, ...], limit: int
) -> list[_Part]:
    """Group each band's tiles so that every group holds close to `limit` wanted positions."""
    parts, start = [], 0
    for band in bands:
        groups: list[list[Strip]] = [[]]
        counts = [0]
        for strip in engine.tile_strips(side, band, data):
            count = int(strip.side.data[0].sum())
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


def _keep(
    transform: Transform | None,
    store: WorkStore | None,
    reader: Reader,
    template: Tiles,
    row_groups: list[list[Strip]],
    col_groups: list[list[Strip]],
) -> tuple[dict[tuple[int, int], Array | StoredTile], int]:
    """A region's new tiles, by their corners, and the digest of the old ones."""
    tiles = replace(template, reader=reader)

    def piece(rows: Strip, cols: Strip) -> Array | None:
        i, j = np.flatnonzero(rows.side.data[0]), np.flatnonzero(cols.side.data[0])
        whole = tiles.load(rows, cols) if tiles.hashing else None
        if not (i.size and j.size):
            return None
        rows, cols = rows[i], cols[j]
        tile = tiles.load(rows, cols) if whole is None else readonly(subtile(whole, i, j))
        return transform(tile, rows.side, cols.side) if transform else dense(tile)

    kept: dict[tuple[int, int], Array | StoredTile] = {}
    top = 0
    with single_threaded_blas:
        for rows in row_groups:
            left = height = 0
            for cols in col_groups:
                grid = [[p for c in cols if (p := piece(r, c)) is not None] for r in rows]
                if grid := [line for line in grid if line]:
                    tile = _assemble(grid)
                    kept[top, left] = store.put(tile) if store else tile
                    height, left = len(tile), left + tile.shape[1]
            top += height
    return kept, tiles.digest


def _assemble(grid: list[list[Array]]) -> Array:
    # A lone piece may be a view that keeps a whole chunk or a mapped file alive.
    if len(grid) == len(grid[0]) == 1 and grid[0][0].flags.owndata:
        return grid[0][0]
    return np.ascontiguousarray(np.block(grid))


def _reader(kept: tuple[dict[tuple[int, int], Array | StoredTile], int]) -> Callable[..., Array]:
    def read(rows: slice, cols: slice) -> Array:
        tile = kept[0][rows.start, cols.start]
        return tile.read() if isinstance(tile, StoredTile) else tile

    return read
