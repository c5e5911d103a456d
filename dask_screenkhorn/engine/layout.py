"""How a cost is cut into regions, one for each task, and each region into tiles."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..arrays import Array
from ..costs.cost import TILE, Source

REGION = 2**27  # entries in a task: about a second, so that a lost worker or Ctrl-C costs little
LEAST_REGION = 2**20  # below this, scheduling a task costs more than running it
MANY_REGIONS, MOST_REGIONS = 2**11, 2**14  # past the first, more are made only to feed threads
LEAST_HEIGHT = 128  # rows needed to repay the work that a tile does once per column
WIDEST_STREAM = 2**19  # columns beyond which a task of whole rows is too flat


@dataclass(frozen=True)
class Band:
    """A run of rows, or of columns, and the chosen ones within it."""

    span: slice  # in the cost
    index: Array  # the chosen ones, as positions in the cost
    start: int  # how many were chosen before this band
    cuts: Array  # boundaries of its tiles, as positions in `index`

    @property
    def place(self) -> slice:
        """Where the band lies in a vector over all that were chosen."""
        return slice(self.start, self.start + len(self.index))


@dataclass(frozen=True)
class Layout:
    """A region is a row band by a column band."""

    rows: list[Band]
    cols: list[Band]
    tile_entries: int  # the most in one tile
    block_entries: int  # the most read at once
    loads_regions: bool  # a task reads all of its region first
    streams: bool  # tiles take no memory, so a region can be handled as one

    @property
    def whole_rows(self) -> bool:
        """Whether every tile spans all the columns."""
        return len(self.cols) == 1 and len(self.cols[0].cuts) == 2


def plan_layout(
    source: Source,
    chosen: tuple[Array, Array],
    threads: int,
    tile_limit: int,
    side_limit: int,
    prefer_whole_rows: bool,
) -> Layout:
    """Cut along the source's own blocks, so that a pass reads each of them once."""
    n, m = source.shape
    down, across = source.edges or (np.arange(n + 1), np.arange(m + 1))
    height, width = int(np.diff(down).max()), int(np.diff(across).max())
    weightless = source.weightless and tuple(map(len, chosen)) == source.shape

    tasks = max(min(4 * threads, n * m // LEAST_REGION), min(n * m // REGION, MANY_REGIONS), 1)
    if source.held_bytes > n * m:  # a matrix travels to workers region by region
        tasks = max(tasks, source.held_bytes // 2**27)
    tasks = min(tasks if tasks < threads else threads * -(-tasks // threads), MOST_REGIONS)

    least = max(height, min(n, LEAST_HEIGHT))
    whole = (
        prefer_whole_rows
        and m <= min(side_limit, tile_limit)
        and (least * m <= tile_limit or (weightless and m <= WIDEST_STREAM))
        and n // least >= min(tasks, threads)
    )
    aim = min(TILE, tile_limit, -(-n * m // tasks))
    if whole:
        tile = (min(max(aim // m, least), tile_limit // m), m)
        grid = (min(tasks, n // least), 1)
    else:
        wide = max(width, min(m, max(math.isqrt(aim), aim // n), aim // height))
        tile = (max(height, aim // wide), wide)
        columns = min(max(1, round(math.sqrt(tasks * m / n))), tasks, len(across) - 1)
        columns = max(columns, -(-tasks // (len(down) - 1)))
        grid = (-(-tasks // columns), columns)

    loads = source.preloaded or height * width > tile_limit
    if loads:
        regions = _group(down, min(tile[0], side_limit)), _group(across, min(tile[1], side_limit))
        block = math.prod(int(np.diff(edges).max()) for edges in regions)
        wide = min(int(np.diff(regions[1]).max()), tile_limit)
        tile, down, across = (tile_limit // wide, wide), np.arange(n + 1), np.arange(m + 1)
    else:
        regions = _group(down, side_limit, grid[0]), _group(across, side_limit, grid[1])
    rows, tall = _bands(regions[0], down, tile[0], chosen[0])
    cols, wide = _bands(regions[1], across, tile[1], chosen[1])
    return Layout(
        rows, cols, tall * wide, block if loads else tall * wide, loads, whole and weightless
    )


def square_layout(source: Source, shape: tuple[int, int] | None) -> Layout:
    """Regions of one tile each, of this shape where the source's own blocks allow it."""
    n, m = source.shape
    if shape is None:
        side = max(
            math.isqrt(TILE), min(2**13, 2 ** math.ceil(math.log2(math.sqrt(n * m / 2**15))))
        )
        shape = (max(side, side * side // m), max(side, side * side // n))
    if source.edges:
        down, across = map(_group, source.edges, shape)
    else:
        down, across = np.r_[0 : n : shape[0], n], np.r_[0 : m : shape[1], m]
    rows, tall = _bands(down, down, n, np.arange(n))
    cols, wide = _bands(across, across, m, np.arange(m))
    return Layout(rows, cols, tall * wide, tall * wide, False, False)


def _group(edges: Array, size: int, parts: int = 1) -> Array:
    """Every so many of `edges`, evenly: `parts` groups or more, of one block or at most `size`."""
    blocks = len(edges) - 1
    most = max(1, size // int(np.diff(edges).max()))
    parts = min(blocks, max(parts, -(-blocks // most)))
    return edges[np.arange(parts + 1) * blocks // parts]


def _bands(regions: Array, edges: Array, side: int, chosen: Array) -> tuple[list[Band], int]:
    """The bands that hold something chosen, and the longest side of a tile."""
    bands, longest = [], 0
    for begin, end in pairwise(regions.tolist()):
        first, last = np.searchsorted(edges, (begin, end))
        tiles = _group(edges[first : last + 1], side)
        cuts = np.unique(np.searchsorted(chosen, tiles))
        longest = max(longest, int(np.diff(tiles).max()))
        if len(cuts) > 1:
            index = chosen[cuts[0] : cuts[-1]]
            bands.append(Band(slice(begin, end), index, int(cuts[0]), cuts - cuts[0]))
    return bands, longest


def balanced(sizes: Sequence[int], count: int) -> list[list[int]]:
    """Deal items, by position, into at most `count` groups of nearly equal total size."""
    groups: list[tuple[int, int, list[int]]] = [(0, k, []) for k in range(min(count, len(sizes)))]
    for item in sorted(range(len(sizes)), key=lambda k: -sizes[k]):
        load, k, items = groups[0]
        heapq.heapreplace(groups, (load + sizes[item], k, [*items, item]))
    return [sorted(items) for _, _, items in sorted(groups, key=lambda group: group[1]) if items]
