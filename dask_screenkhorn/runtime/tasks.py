"""What one task does: read the tiles of some regions, visit each, and merge the results."""

import math
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from functools import cache
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from ..arrays import Array, Pick
from ..kernels.hashing import digests
from ..kernels.masks import TileMask
from ..kernels.pairs import PairTile
from ..kernels.tiles import Tile, dense, readonly, subtile
from .layout import Band, first, shifted, spans
from .passes import COLS, ROWS, Field, Pass
from .source import Block, Reader

# Results so far, by a field's name and the start of the band that they belong to.
Partial: TypeAlias = dict[tuple[str, int], Any]

LEAST_PART = 128  # rows that are taken together where a tile mask cuts a tile into parts
# A tile that takes no memory has this many entries or rows: few calls, yet Ctrl-C waits little.
STREAM_ENTRIES, STREAM_ROWS = 2**27, 2048
# Under a tile mask it is so many cells high, to repay the work on its columns, within so many rows.
STREAM_CELLS, MOST_STREAM_ROWS = 32, 2**14

READS = "reads"  # the name of a field that every pass is given: a list of each region's `Reads`


class Reads(NamedTuple):
    """How many entries of a region a task read or computed, and their digests if it took any."""

    entries: int
    digests: Counter[tuple[int, int]]


class Reading(NamedTuple):
    """How tiles are to be read: those of a whole pass, or of one region."""

    adjustments: tuple[Callable[[Any, Any, Any], Any], ...] = ()
    #: The reader is a tile cache's, which has only the chosen rows and columns.
    cached: bool = False
    #: All of the region is read at once.
    preload: bool = False
    #: Boundaries of the blocks that the source reads whole.
    edges: tuple[Array, Array] | None = None
    #: The fingerprint's grid, if digests are wanted. Every tile is then read in full.
    grid: tuple[Array, Array] | None = None
    #: Only the rows and columns that the vectors "wanted" mark are visited.
    masked: bool = False
    tile_mask: TileMask | None = None
    streams: bool = False  # see `Pass`
    narrows: bool = False  # tiles take no memory, even if they leave out columns

    def wants(self, rows: Band, cols: Band) -> bool:
        """Whether a pass that reads in this way has any use for a region."""
        if self.grid:
            return True
        if self.masked:
            return bool(rows.vectors["wanted"].any() and cols.vectors["wanted"].any())
        return not self.tile_mask or bool(self.tile_mask.within(rows.place, cols.place).entries)


class Tiles:
    """The adjusted tiles of one region. Positions count within its bands' chosen points."""

    def __init__(self, reader: Reader, how: Reading, rows: Band, cols: Band) -> None:
        self.reader, self.how, self.rows, self.cols = reader, how, rows, cols
        self._entries, self._digests = 0, Counter[tuple[int, int]]()

    @property
    def reads(self) -> Reads:
        return Reads(self._entries, self._digests)

    def walk(self, *cuts: Array) -> Iterator[tuple[Pick, Pick, Tile, dict[str, TileMask]]]:
        """The wanted part of each tile between these boundaries of the rows and of the columns.

        Gives its rows, its columns, its entries, and any further arguments for the visit.
        """
        how = self.how
        if how.narrows and how.tile_mask and not (how.grid or how.masked):
            yield from self._narrowed(how.tile_mask, math.prod(np.diff(own).max() for own in cuts))
            return
        for i, j in product(*map(spans, cuts)):
            tile_mask = how.tile_mask and how.tile_mask.within(i, j)
            if how.masked:
                masks = self.rows.vectors["wanted"][i], self.cols.vectors["wanted"][j]
                parts = [(masks[0].nonzero()[0], masks[1].nonzero()[0])]
                yield from self._parts(i, j, parts if masks[0].any() and masks[1].any() else [])
            elif tile_mask is None or tile_mask.is_full:
                yield i, j, self.load(i, j), {}
            elif not len(tile_mask.down):
                yield from self._parts(i, j, [])
            elif not how.streams:
                yield from self._parts(i, j, tile_mask.parts(LEAST_PART))
            else:
                yield i, j, self.load(i, j, tile_mask.entries), {"tile_mask": tile_mask}

    def load(self, i: Pick, j: Pick, visited: int | None = None) -> Tile:
        """One tile. If making it is free, only the `visited` entries count as read."""
        check_cancelled()
        how, rows, cols = self.how, self.rows, self.cols
        if how.preload and not self._entries:
            n, m = (band.span.stop - band.span.start for band in (rows, cols))
            self.reader, self._entries = Block(dense(self.reader(slice(0, n), slice(0, m)))), n * m
        down, across = rows.index[i], cols.index[j]
        picks = (i, j) if how.cached else (down - rows.span.start, across - cols.span.start)
        tile = readonly(self.reader(*map(_sliced, picks)))
        if isinstance(tile, PairTile):
            self._entries += len(tile.costs)
        elif not how.preload:
            n, m = map(_extent, (down, across), how.edges or (None, None))
            self._entries += n * m if visited is None or how.grid else visited
        if how.grid:
            corner = rows.start + first(i), cols.start + first(j)
            self._digests.update(digests(dense(tile), *corner, how.grid))
        for adjust, row, col in zip(how.adjustments, rows.extras, cols.extras, strict=False):
            data = None if row is None else row[i], None if col is None else col[j]
            if isinstance(tile, PairTile):
                tile = adjust(tile, *data)
            else:
                tile = readonly(np.ascontiguousarray(adjust(dense(tile), *data), tile.dtype))
        return tile

    def _narrowed(self, tile_mask: TileMask, most: int) -> Iterator[Any]:
        """Tiles of a few rows, and of only the columns that those want, wherever they lie.

        A visit that does not stream gets at most this many entries at once.
        """
        n, everything = len(self.rows.index), slice(0, len(self.cols.index))
        if not self.how.streams:
            for i, some in tile_mask.parts(LEAST_PART):
                for j in np.array_split(
                    some, min(-(-len(some) * (i.stop - i.start) // most), len(some))
                ):
                    yield i, j, self.load(i, j), {}
            return
        height = max(
            STREAM_ROWS, min(STREAM_CELLS * int(np.diff(tile_mask.rows).max()), MOST_STREAM_ROWS)
        )
        for i in spans(np.array([*range(0, n, height), n])):
            if entries := (own := tile_mask.within(i, everything)).entries:
                j = own.columns()
                yield i, j, self.load(i, j, entries), {"tile_mask": own.narrowed()}

    def _parts(self, i: slice, j: slice, parts: Iterable[tuple[Pick, Array]]) -> Iterator[Any]:
        whole = self.load(i, j) if self.how.grid else None
        for down, across in parts:
            at = shifted(down, i.start), across + j.start
            if whole is None:
                yield *at, self.load(*at), {}
            else:
                yield *at, readonly(subtile(whole, _sliced(down), _sliced(across))), {}


def _sliced(pick: Pick) -> Pick:
    """A slice in place of an unbroken run of rising positions, since that needs no copy."""
    if isinstance(pick, slice) or pick[-1] - pick[0] >= len(pick):
        return pick
    return slice(int(pick[0]), int(pick[-1]) + 1)


def _extent(index: Array, edges: Array | None) -> int:
    """How many rows, or columns, a source with these blocks reads in order to give some."""
    if edges is None:
        return len(index)
    return int(np.diff(edges) @ (np.diff(index.searchsorted(edges)) > 0))


def visit_regions(work: Pass, *regions: tuple[Reader, Reading, Band, Band]) -> Partial:
    """The body of a pass's task. `work` needs no vectors, since the bands bring their parts."""
    merged: Partial = {}
    with single_threaded_blas:
        for region in regions:
            merged = combine(work.fields, merged, _visit_region(work, Tiles(*region)))
    return merged


def _visit_region(work: Pass, tiles: Tiles) -> Partial:
    rows, cols, found = tiles.rows, tiles.cols, Partial()
    n, m, cuts = len(rows.index), len(cols.index), (rows.cuts, cols.cuts)
    if tiles.how.streams:
        height = max(STREAM_ENTRIES // m, STREAM_ROWS)
        cuts = np.array([*range(0, n, height), n]), np.array([0, m])
    starts, seen = (rows.start, cols.start, 0), (np.zeros(n, bool), np.zeros(m, bool))
    for i, j, tile, more in tiles.walk(*cuts):
        results = work.visit(tile, rows.side(i), cols.side(j), **more)
        del tile  # before the next one is read
        for name, value in results.items():
            side, merge, empty = work.fields[name]
            so_far = found.get(key := (name, starts[side]))
            if empty is None:
                found[key] = value if so_far is None else merge(so_far, value)
            elif so_far is None and len(value) == len(seen[side]):
                found[key] = value
            else:
                if so_far is None:
                    so_far = found[key] = blank(len(seen[side]), value, empty)
                at = (i, j)[side]
                so_far[at] = merge(so_far[at], value) if seen[side][at].any() else value
        seen[ROWS][i] = seen[COLS][j] = True
    return found | {(READS, 0): [tiles.reads]}


def blank(size: int, like: Array, empty: Any) -> Array:
    out = np.empty((size, *like.shape[1:]), like.dtype)
    out[...] = empty
    return out


def combine(fields: Mapping[str, Field], *parts: Partial) -> Partial:
    """Merge the results that belong to the same band."""
    merged: Partial = {}
    for part in parts:
        for key, value in part.items():
            merged[key] = fields[key[0]].merge(merged[key], value) if key in merged else value
    return merged


def join(pieces: Iterable[tuple[int, int, Array]], shape: tuple[int, int], dtype: Any) -> Array:
    """One array from pieces and their corners. It keeps no larger array alive, as a view might."""
    out = None
    for top, left, piece in pieces:
        if piece.shape == shape:
            out = np.require(piece, dtype, ["C", "O", "W"])
        else:
            out = np.empty(shape, dtype) if out is None else out
            out[top : top + len(piece), left : left + piece.shape[1]] = piece
        del piece  # before the next one is made
    return np.empty(shape, dtype) if out is None else out


_thread = threading.local()


def obey(stop: threading.Event) -> None:
    """Make this thread's tasks end once `stop` is set."""
    _thread.stop = stop


def check_cancelled() -> None:
    """End this task if it is no longer wanted, since Dask cannot stop one that has started."""
    if (stop := getattr(_thread, "stop", None)) and stop.is_set():
        raise CancelledError
    if worker := own_worker():
        task = worker.state.tasks.get(worker.get_current_task())
        if task and task.state == "cancelled":
            from distributed import Reschedule

            raise Reschedule  # no error, since the scheduler may yet want the task again


def own_worker() -> Any:
    """The cluster's worker whose task this thread is running, if it is running one."""
    get_worker = getattr(sys.modules.get("distributed"), "get_worker", None)
    try:
        return get_worker and get_worker()
    except ValueError:
        return None


class _SingleThreadedBlas:
    """Keeps BLAS to one thread while Dask supplies the parallelism, as only a nanny would.

    Many threads may be inside at once, and the last to leave restores the limit.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._controller = threading.Lock(), 0, cache(ThreadpoolController)

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = self._controller().limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


single_threaded_blas = _SingleThreadedBlas()
