"""How a matrix is cut into regions, which are dealt to tasks, and each region into tiles."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from dask.sizeof import sizeof

from ..arrays import Array, Pick
from .passes import Side, Vectors
from .source import TILE, Source

TASKS_PER_THREAD = 4  # enough to even out slow workers, and to feed those that join
LEAST_TASK = 2**21  # entries that take about as long as scheduling a task does
LEAST_HEIGHT = 128  # rows needed to repay the work that a tile does once per column
# Fewer will do to keep rows of this length whole, since a pass then does the work of two.
LONG_ROW, FEWEST_ROWS = 2**13, 32
MOVABLE = 2**27  # bytes in a region that is sent to a worker, or cached on one
WIDEST_STREAM = 2**21  # columns beyond which a task of whole rows is too flat
PAIR_BYTES = 16  # a listed pair takes this much in each copy that a task makes of its tile
SHORT_SIDE = 512  # fewer points than this, against many, make a short side


@dataclass(frozen=True)
class Band:
    """One side of a region: a run of the matrix's rows or columns, and the chosen ones in it."""

    span: slice  # in the matrix
    index: Array  # the chosen ones, as positions in the matrix
    start: int  # how many were chosen before this band
    cuts: Array  # boundaries of its tiles, as positions in `index`
    vectors: Vectors = field(default_factory=dict)  # its part of a pass's vectors
    extras: tuple[Array | None, ...] = ()  # its part of each adjustment's data

    @property
    def place(self) -> slice:
        """Where the band lies in a vector over all that were chosen."""
        return slice(self.start, self.start + len(self.index))

    def given(self, vectors: Vectors, extras: Iterable[Array | None] = ()) -> "Band":
        """The same band, with its part of a pass's vectors and of the adjustments' data."""
        place = self.place
        own = tuple(None if extra is None else extra[self.index] for extra in extras)
        parts = {name: values[place] for name, values in vectors.items()}
        return Band(self.span, self.index, self.start, self.cuts, parts, own)

    def side(self, pick: Pick) -> Side:
        """What a visit is told about some of the band's chosen points."""
        vectors = {name: values[pick] for name, values in self.vectors.items()}
        return Side(self.start + first(pick), self.index[pick], vectors)


@sizeof.register(Band)
def _(band: Band) -> int:
    return int(sizeof([band.index, *band.vectors.values(), *band.extras]))


def first(pick: Pick) -> int:
    return int(pick.start if isinstance(pick, slice) else pick[0])


def shifted(pick: Pick, by: int) -> Pick:
    return slice(pick.start + by, pick.stop + by) if isinstance(pick, slice) else pick + by


def spans(cuts: Array) -> list[slice]:
    return [slice(*pair) for pair in pairwise(cuts.tolist())]


@dataclass(frozen=True)
class Layout:
    """The regions of a matrix: each band of rows by each band of columns."""

    rows: list[Band]
    cols: list[Band]
    tasks: int  # of a pass
    tile_entries: int  # the most in one tile
    block_entries: int  # the most read at once
    loads_regions: bool = False  # a task reads all of its region first
    weightless: bool = False  # a tile of whole rows takes no memory
    unsplit_axis: int | None = None  # 0 if a streaming pass sees whole rows, and 1 if whole columns

    @property
    def points(self) -> int:
        """The most rows and columns that a region has."""
        return sum(max(len(band.index) for band in bands) for bands in (self.rows, self.cols))


class Limits(NamedTuple):
    """What a layout must keep to, and what it should aim for."""

    threads: int
    tile: int  # entries
    side: int  # rows or columns of a region
    whole_lines: bool = False  # tiles that span a whole side are worth having
    cached: float = 0.0  # the share of the regions that will be cached
    breaks: tuple[Array, Array] | None = None  # where regions must end
    adjusted: bool = False  # every tile is made anew from the source's, and so takes memory


class _Blocks(NamedTuple):
    """A source's blocks along one axis: their boundaries, if it has any, and the longest one."""

    size: int
    edges: Array | None = None
    block: int = 1

    @property
    def number(self) -> int:
        return self.size if self.edges is None else len(self.edges) - 1

    def at_least(self, count: int) -> int:
        """The lines in a tile that should have this many, and must have a whole block."""
        return max(self.block, min(self.size, count))

    def grouped(self, longest: int, parts: int = 1, span: slice | None = None) -> Array:
        """Even boundaries of `parts` groups or more, each of one block or at most `longest`."""
        begin, end = (span.start, span.stop) if span else (0, self.size)
        if self.edges is not None:
            begin, end = self.edges.searchsorted((begin, end)).tolist()
        blocks = end - begin
        parts = min(blocks, max(parts, -(-blocks // max(1, longest // self.block))))
        chosen = begin + np.arange(parts + 1) * blocks // parts
        return chosen if self.edges is None else self.edges[chosen]


def _blocks_by_axis(source: Source, edges: Iterable[Array | None] | None = None) -> list[_Blocks]:
    return [
        _Blocks(size) if own is None else _Blocks(size, own, int(np.diff(own).max()))
        for size, own in zip(source.shape, edges or source.edges or (None, None), strict=True)
    ]


def lay_out(source: Source, chosen: tuple[Array, Array], limits: Limits) -> Layout:
    """Cut along the source's own blocks, so that a pass reads each of them once."""
    if source.listed:
        return _lay_out_list(source, source.listed, chosen, limits.side, limits.threads)
    (n, m), (down, across) = source.shape, _blocks_by_axis(source)
    tasks = task_count(n * m, limits.threads)
    regions = max(tasks, _movable_regions(source, limits))
    weightless = source.weightless and not limits.adjusted
    weightless &= tuple(map(len, chosen)) == source.shape
    aim = min(TILE, limits.tile, -(-n * m // regions))

    whole = _whole_axis(down, across, limits, tasks, weightless)
    if whole is None:
        tile, grid = _square_tile(down, across, aim), _square_grid(down, across, regions)
    elif whole == 0:
        tile, grid = _line_tile(down, across, aim, limits.tile), (regions, 1)
    else:
        tile, grid = _line_tile(across, down, aim, limits.tile)[::-1], (1, regions)

    loads = source.preloaded or down.block * across.block > limits.tile
    longest = [min(side, limits.side) if loads else limits.side for side in tile]
    if whole is not None:
        longest[1 - whole] = limits.side
    edges = list(map(_Blocks.grouped, _blocks_by_axis(source, source.bands), longest, grid))
    if limits.breaks:
        edges = [np.union1d(*pair) for pair in zip(edges, limits.breaks, strict=True)]
    region = [int(np.diff(own).max()) for own in edges]
    if loads:  # tiles are then cut from memory, wherever suits
        wide = min(region[1], limits.tile)
        tile, down, across = (limits.tile // wide, wide), _Blocks(n), _Blocks(m)
    rows, tall = _bands(edges[0], down, tile[0], chosen[0])
    cols, wide = _bands(edges[1], across, tile[1], chosen[1])
    layout = Layout(rows, cols, tasks, tall * wide, tall * wide, loads, weightless and whole == 0)
    if source.bands:
        layout = replace(layout, tasks=len(rows) * len(cols))
    if loads:
        layout = replace(layout, tasks=len(rows) * len(cols), block_entries=math.prod(region))
    return replace(layout, unsplit_axis=_whole_in(layout, whole, weightless or limits.cached == 1))


def _lay_out_list(
    source: Source,
    chunks: tuple[Array, Array],
    chosen: tuple[Array, Array],
    side: int,
    threads: int,
) -> Layout:
    """Each chunk of pairs is one tile, unless it has more rows or columns than a task can hold."""
    (down, across), largest = map(_Blocks, source.shape), int(chunks[1].max())
    rows, _ = _bands(np.union1d(chunks[0], down.grouped(side)), down, side, chosen[0])
    cols, _ = _bands(across.grouped(side), across, side, chosen[1])
    # A task that took several chunks from the workers' memory would copy them between workers.
    tasks = len(rows) * len(cols) if source.held_bytes else TASKS_PER_THREAD * threads
    entries = largest * PAIR_BYTES // source.dtype.itemsize
    return Layout(rows, cols, tasks, entries, entries, unsplit_axis=0 if len(cols) == 1 else None)


def task_count(entries: int, threads: int) -> int:
    """A few for each thread, but no more than repay the scheduler's time.

    k tasks take about entries/k to work through and k × LEAST_TASK to schedule, much of it at once.
    """
    worthwhile = max(2 * math.isqrt(entries // LEAST_TASK), min(entries // LEAST_TASK, 16))
    worthwhile = max(min(worthwhile, entries // LEAST_TASK), 1)
    tasks = min(TASKS_PER_THREAD * threads, worthwhile)
    return tasks if tasks < threads else threads * (tasks // threads)


def _movable_regions(source: Source, limits: Limits) -> int:
    """How many regions make each small enough to be sent to a worker, or cached on one."""
    entries = math.prod(source.shape)
    if source.held_bytes > entries:
        return source.held_bytes // MOVABLE
    if not limits.cached:
        return 0
    return max(
        entries * source.dtype.itemsize // MOVABLE,
        min(int(8 / limits.cached), 64) * (limits.cached < 1),
    )


def _whole_axis(
    down: _Blocks, across: _Blocks, limits: Limits, tasks: int, weightless: bool
) -> int | None:
    """0 if regions are to hold whole rows, 1 if whole columns, and None if neither."""

    def possible(lines: _Blocks, along: _Blocks, streams: bool) -> bool:
        least, fewest = lines.at_least(LEAST_HEIGHT), _fewest_whole(lines, along)
        return (
            along.size <= min(limits.side, limits.tile)
            and (fewest * along.size <= limits.tile or (streams and along.size <= WIDEST_STREAM))
            and lines.size // least >= min(tasks, limits.threads)
        )

    if not limits.whole_lines:
        return None
    flat = down.size < SHORT_SIDE and across.size > 16 * down.size
    if flat and down.size * across.size > LEAST_TASK and possible(across, down, False):
        return 1
    return 0 if possible(down, across, weightless or limits.cached == 1) else None


def _fewest_whole(lines: _Blocks, along: _Blocks) -> int:
    return lines.at_least(FEWEST_ROWS if along.size >= LONG_ROW else LEAST_HEIGHT)


def _whole_in(layout: Layout, axis: int | None, streams: bool) -> int | None:
    """`axis`, if the layout's tiles do hold whole rows (0) or whole columns (1), and else None."""
    if axis is None:
        return None
    along = (layout.cols, layout.rows)[axis]
    return axis if len(along) == 1 and (len(along[0].cuts) == 2 or (streams and not axis)) else None


def _line_tile(lines: _Blocks, along: _Blocks, aim: int, most: int) -> tuple[int, int]:
    """A tile's shape: whole rows, or whole columns, if enough of them fit in one."""
    if _fewest_whole(lines, along) * along.size > most:
        return _square_tile(lines, along, aim)
    height = max(aim // along.size, min(lines.at_least(LEAST_HEIGHT), most // along.size))
    return height, along.size


def _square_tile(down: _Blocks, across: _Blocks, aim: int) -> tuple[int, int]:
    wide = min(across.size, max(math.isqrt(aim), aim // down.size), aim // down.block)
    wide = max(wide, across.block)
    return max(down.block, aim // wide), wide


def _square_grid(down: _Blocks, across: _Blocks, regions: int) -> tuple[int, int]:
    columns = round(math.sqrt(regions * across.size / down.size))
    columns = max(min(max(columns, 1), regions, across.number), -(-regions // down.number))
    return -(-regions // columns), columns


def block_edges(source: Source, shape: tuple[int, int] | None = None) -> tuple[Array, Array]:
    """Boundaries of blocks of this shape, where the source's own blocks allow it."""
    n, m = source.shape
    if shape is None:
        side = 2 ** math.ceil(math.log2(math.sqrt(n * m / 2**15)))
        side = max(math.isqrt(TILE), min(2**13, side))
        shape = (max(side, side * side // m), max(side, side * side // n))
    if source.bands:  # a task then loads about one block of points
        blocks = _blocks_by_axis(source, source.bands)
        rows, cols = (
            min(k, b.block) if b.edges is not None else k
            for k, b in zip(shape, blocks, strict=True)
        )
        shape = rows, cols
    down, across = (
        np.append(np.arange(0, own.size, side), own.size)
        if own.edges is None
        else own.grouped(side)
        for own, side in zip(_blocks_by_axis(source), shape, strict=True)
    )
    return down, across


def _bands(regions: Array, axis: _Blocks, side: int, chosen: Array) -> tuple[list[Band], int]:
    """The bands that hold something chosen, and the longest side of a tile."""
    bands, longest = [], 0
    for begin, end in pairwise(regions.tolist()):
        tiles = axis.grouped(side, span=slice(begin, end))
        cuts = tiles if len(chosen) == axis.size else np.unique(chosen.searchsorted(tiles))
        longest = max(longest, int(np.diff(tiles).max()))
        if len(cuts) > 1:
            index = chosen[cuts[0] : cuts[-1]]
            bands.append(Band(slice(begin, end), index, int(cuts[0]), cuts - cuts[0]))
    return bands, longest
