"""The tile cache: dense copies of regions, made once, on the workers or in the work store."""

from bisect import bisect
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, product, starmap
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from dask.task_spec import Task

from ..arrays import Array, Pick
from ..io.workstore import StoredTile, WorkStore
from ..kernels.tiles import Tile, dense, subtile
from .graph import Graph, Region
from .layout import Band, first, shifted
from .memory import UNEVEN, MemoryBudget
from .passes import Side
from .runner import Runner
from .tasks import Reading, Reads, Tiles, join, single_threaded_blas

MEMORY_TILE = 2**21  # entries; a larger tile in memory gains nothing, and joining it costs a copy
LEAST_HEIGHT = 256  # rows that a selection's tile must have room for

Transform: TypeAlias = Callable[[Tile, Side, Side], Array]
Corner: TypeAlias = tuple[int, int]


class Slot(NamedTuple):
    """A region that is to be cached, and the boundaries of the tiles that its copy is to have."""

    rows: Band
    cols: Band
    cuts: tuple[list[int], list[int]]

    @property
    def entries(self) -> int:
        return self.cuts[0][-1] * self.cuts[1][-1]


class Copy(NamedTuple):
    """A cached region: its tiles by their corners, and what was read to make them."""

    tiles: dict[Corner, Array | StoredTile]
    cuts: tuple[list[int], list[int]]
    reads: Reads


@dataclass
class TileCache:
    """Copies that are made again if lost, and moved if their worker has more than its share.

    They are freed with this object. It holds either whole regions of an expensive matrix
    (`reserve`), or a scattered selection of rows and columns (`select`).
    """

    site: Hashable
    name: str = "cache"  # of its tasks
    store: WorkStore | None = None
    transform: Transform | None = None  # what is cached of each tile, if not the tile itself
    slots: dict[Corner, Slot] = field(default_factory=dict)  # by their corners in the matrix
    handles: dict[Corner, Any] = field(default_factory=dict)  # each a `Copy`, or a future of one
    homes: dict[Corner, str | None] = field(default_factory=dict)
    reads: dict[Corner, Reads] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.slots)

    def release(self) -> None:
        """Free the copies now, even if a traceback still refers to them."""
        for handle in self.handles.values():
            if hasattr(handle, "release"):
                handle.release()
        self.slots, self.handles, self.homes, self.reads = {}, {}, {}, {}

    @property
    def entries(self) -> int:
        return sum(slot.entries for slot in self.slots.values())

    @property
    def breaks(self) -> tuple[Array, Array]:
        """Where a layout's regions must end, so that each lies within one slot or outside all."""
        down, across = (
            np.unique([(band.span.start, band.span.stop) for band in bands])
            for bands in zip(*(slot[:2] for slot in self.slots.values()), strict=True)
        )
        return down, across

    def reserve(self, regions: Iterable[tuple[Band, Band]], entries: int) -> None:
        """Give each of these regions a slot of one tile, as long as all fit in so many entries."""
        entries -= self.entries
        for rows, cols in [bands for bands in regions if self._find(*bands) is None]:
            slot = Slot(rows, cols, ([0, len(rows.index)], [0, len(cols.index)]))
            if slot.entries <= entries:
                self.slots[rows.span.start, cols.span.start] = slot
                entries -= slot.entries

    def select(self, rows: list[Band], cols: list[Band], entries: int) -> list[list[Band]]:
        """Give every region a slot for its "wanted" points, in tiles of up to so many entries.

        Returns the bands of those points alone.
        """
        across = _selected(cols, entries // LEAST_HEIGHT)
        width = max(int(np.diff(band.cuts).max()) for band in across)
        down = _selected(rows, (entries if self.store else min(entries, MEMORY_TILE)) // width)
        for (i, r), (j, c) in product(enumerate(rows), enumerate(cols)):
            cuts = down[i].cuts.tolist(), across[j].cuts.tolist()
            self.slots[r.span.start, c.span.start] = Slot(r, c, cuts)
        return [[band for band in bands if len(band.index)] for bands in (down, across)]

    def region(self, how: Reading, rows: Band, cols: Band) -> Region | None:
        """How to read a region from its copy, if it has one. The cache must have been filled."""
        if (key := self._find(rows, cols)) is None:
            return None
        slot = self.slots[key]
        top = int(slot.rows.index.searchsorted(rows.span.start))
        left = int(slot.cols.index.searchsorted(cols.span.start))
        streams = how.streams and slot.cols.place == cols.place  # whole rows of a copy are a view
        how = Reading(cached=True, masked=how.masked, tile_mask=how.tile_mask, streams=streams)
        reader = Task(None, partial, _read, self.handles[key], (top, left))
        return Region.of(reader, how, rows, cols)._replace(home=self.homes[key])

    def fill(
        self,
        runner: Runner,
        budget: MemoryBudget,
        dtype: np.dtype[Any],
        read: Callable[[Graph, list[tuple[Band, Band]]], list[Region]],
    ) -> list[Reads]:
        """Make the copies that are missing, from the regions that `read` gives for their bands."""
        self._forget_lost(runner)
        sizes = {key: slot.entries * dtype.itemsize for key, slot in self.slots.items()}
        places: Any = dict.fromkeys(sizes) if self.store else _deal(sizes, budget, self.homes)
        due = [key for key in sizes if self.homes.get(key, "nowhere") != places[key]]
        if not due:
            return []
        new: list[Corner] = []  # the others that are due only move
        remote = not (self.store or budget.resources.in_driver)

        def build() -> Graph:
            self._forget_lost(runner)
            new[:] = [key for key in due if key not in self.handles]
            graph, copy = Graph(self.name), partial(_copy, self.transform, self.store, dtype)
            regions = read(graph, [self.slots[key][:2] for key in new])
            made = {
                key: graph.add(copy, self.slots[key].cuts, reader, how, *map(graph.share, bands))
                for key, (reader, how, *bands, _) in zip(new, regions, strict=True)
            }
            graph.outputs = [made.get(key) or graph.add(_same, self.handles[key]) for key in due]
            for task in made.values() if remote else ():
                graph.outputs.append(graph.add(attrgetter("reads"), task, label="reads"))
            return graph

        values = runner.compute(build, [places[key] for key in due] if remote else ())
        self.handles.update(zip(due, values, strict=False))
        reads = values[len(due) :] if remote else [self.handles[key].reads for key in new]
        self.reads.update(zip(new, reads, strict=True))
        self._locate(runner)
        return reads

    def _find(self, rows: Band, cols: Band) -> Corner | None:
        """The slot that a region lies within."""
        corner = rows.span.start, cols.span.start
        for key in [corner] if corner in self.slots else self.slots:
            if _inside(rows, self.slots[key].rows) and _inside(cols, self.slots[key].cols):
                return key
        return None

    def _locate(self, runner: Runner) -> None:
        handles = list(self.handles.values())
        homes = [None] * len(handles) if self.store else runner.homes(handles)
        self.homes = dict(zip(self.handles, homes, strict=True))

    def _forget_lost(self, runner: Runner) -> None:
        self._locate(runner)
        for key in [key for key, home in self.homes.items() if not (home or self.store)]:
            del self.handles[key], self.homes[key]


def _inside(band: Band, outer: Band) -> bool:
    return outer.span.start <= band.span.start and band.span.stop <= outer.span.stop


def _deal(
    sizes: Mapping[Corner, int], budget: MemoryBudget, homes: Mapping[Corner, Any]
) -> dict[Corner, str]:
    """A worker for each copy, by their threads and as far as their memory allows.

    A copy stays at its home unless that worker has clearly more than its share.
    """
    threads = {worker.address: worker.threads for worker in budget.resources.workers}
    if len(threads) == 1:
        return {key: homes.get(key, next(iter(threads))) for key in sizes}
    load, places = dict.fromkeys(threads, 0), {}
    share = UNEVEN * sum(sizes.values()) / budget.resources.threads

    def burden(address: str, size: int) -> tuple[float, float]:
        after = load[address] + size
        return max(after - budget.spare[address], 0), after / threads[address]

    for key, size in sizes.items():
        home = homes.get(key, "")
        if home in load and load[home] + size <= max(share * threads[home], size):
            places[key], load[home] = home, load[home] + size
    for key in sorted(sizes.keys() - places.keys(), key=lambda key: (-sizes[key], key)):
        home = min(load, key=lambda at: (burden(at, sizes[key]), at != homes.get(key)))
        places[key], load[home] = home, load[home] + sizes[key]
    return places


def _copy(
    transform: Transform | None, store: WorkStore | None, dtype: Any, cuts: Any, *region: Any
) -> Copy:
    """The task that makes a copy. Each new tile joins the wanted parts of some old ones."""
    tiles, made = Tiles(*region), {}
    rows, cols = tiles.rows, tiles.cols
    down, across = _wanted_before(rows), _wanted_before(cols)

    def piece(top: int, left: int, i: Pick, j: Pick, tile: Tile, _: Any) -> tuple[int, int, Array]:
        values = transform(tile, rows.side(i), cols.side(j)) if transform else dense(tile)
        return down[first(i)] - top, across[first(j)] - left, values

    with single_threaded_blas:
        groups = _groups(rows, down, cuts[0]), _groups(cols, across, cuts[1])
        for (top, height, old_rows), (left, width, old_cols) in product(*groups):
            pieces = starmap(partial(piece, top, left), tiles.walk(old_rows, old_cols))
            if (tile := join(pieces, (height, width), dtype)).size:
                made[top, left] = store.put(tile) if store else tile
    return Copy(made, cuts, tiles.reads)


def _wanted_before(band: Band) -> Array:
    """For each position in a band, and for its end, how many wanted points come before it."""
    return np.append(0, band.vectors.get("wanted", np.ones(len(band.index), bool)).cumsum())


def _groups(band: Band, before: Array, cuts: list[int]) -> list[tuple[int, int, Array]]:
    """For each new tile along a band: its start, its length and the old tiles' boundaries in it."""
    firsts = [*before[band.cuts].searchsorted(cuts[:-1]), len(band.cuts) - 1]
    runs = zip(pairwise(cuts), pairwise(firsts), strict=True)
    return [(start, stop - start, band.cuts[a : b + 1]) for (start, stop), (a, b) in runs]


def _selected(bands: list[Band], longest: int) -> list[Band]:
    """The bands' "wanted" points alone, with neighbouring tiles joined up to this many points."""
    found, start = [], 0
    for band in bands:
        cuts, index = [0], band.index[band.vectors["wanted"]]
        for end, following in pairwise(_wanted_before(band)[band.cuts].tolist()):
            if cuts[-1] < end < following and following - cuts[-1] > longest:
                cuts.append(end)
        found.append(Band(band.span, index, start, np.array([*cuts, len(index)])))
        start += len(index)
    return found


def _read(copy: Copy, at: Corner, rows: Pick, cols: Pick) -> Tile:
    """Reads a region whose corner lies `at` a place in a copy, within one tile at a time."""
    top = copy.cuts[0][bisect(copy.cuts[0], first(rows) + at[0]) - 1]
    left = copy.cuts[1][bisect(copy.cuts[1], first(cols) + at[1]) - 1]
    tile = copy.tiles[top, left]
    values = tile.read() if isinstance(tile, StoredTile) else tile
    return subtile(values, shifted(rows, at[0] - top), shifted(cols, at[1] - left))


def _same(value: Any) -> Any:
    return value
