"""A list of pairs as a `Source`: chunks of compressed rows, in memory or in zarr."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
from dask.task_spec import List, Task

from ...arrays import Array, Pick
from ...io.workstore import StoredTile, WorkStore
from ...kernels.pairs import PairTile
from ...kernels.tiles import Tile, dense
from ...runtime.source import Hold, Source, content_hash

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A task does some work for every column, so a chunk has two pairs for each, within these limits.
FEWEST_PAIRS, MOST_PAIRS = 2**18, 2**21


@dataclass(frozen=True)
class Chunk:
    """The pairs of some whole rows, sorted by row and then by column."""

    counts: Array  # of the pairs in each row
    cols: Array
    costs: Array

    def __iter__(self) -> Iterator[Array]:
        return iter((self.counts, self.cols, self.costs))

    def __sizeof__(self) -> int:
        return sum(part.nbytes for part in self)

    def read(self) -> "Chunk":
        return self

    def digest(self, top: int) -> int:
        """Hash the pairs, whose first row is `top`. A list's hash is the sum of its chunks'."""
        rows = np.arange(top, top + len(self.counts), dtype=np.uint64) << np.uint64(32)
        x: Array = np.repeat(rows, self.counts) | self.cols.astype(np.uint64)
        for word in (np.uint64(1), self.costs.view(f"u{self.costs.itemsize}"), np.uint64(1)):
            x += word
            x ^= x >> np.uint64(31)
            x *= np.uint64(0xBF58476D1CE4E5B9)
        return int(x.sum())

    def stored(self, store: WorkStore) -> "Chunk | StoredChunk":
        return StoredChunk(*map(store.put, self)) if len(self.cols) else self


@dataclass(frozen=True)
class StoredChunk:
    counts: StoredTile
    cols: StoredTile
    costs: StoredTile

    def read(self) -> Chunk:
        return Chunk(self.counts.read(), self.cols.read(), self.costs.read())


def chunk_edges(counts: Array, width: int) -> Array:
    """The boundaries of chunks, for rows that have these numbers of pairs."""
    size = min(max(2 * width, FEWEST_PAIRS), MOST_PAIRS)
    size = min(size, int(dask.config.get("screenkhorn.tile-entries", size)))
    ends = np.cumsum(counts, dtype=np.int64)
    return np.unique([0, *ends.searchsorted(np.arange(size, ends[-1], size), "right"), len(counts)])


class PairList(Source):
    """Chunks whose rows start at `edges`. Rows past the last chunk have no pairs."""

    listed: tuple[Array, Array] | None
    owner: object = None  # the stored chunks last as long as this does

    def __init__(
        self,
        chunks: Sequence[Chunk | StoredChunk],
        edges: Array,
        sizes: Sequence[int],
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        digest: int,
    ) -> None:
        self.chunks, self._edges, self.shape, self.dtype = chunks, edges, shape, dtype
        self.listed, self.identity = (edges, np.array(sizes)), content_hash(digest % 2**64)
        self.held_bytes = sum(a.nbytes for own in chunks if isinstance(own, Chunk) for a in own)
        self.stageable = bool(self.held_bytes)

    @classmethod
    def of(cls, matrix: "csr_array") -> "PairList":
        """Cut a matrix with sorted, finite entries into chunks, which share its memory."""
        counts, cols = np.diff(matrix.indptr), matrix.indices.astype(np.int32, copy=False)
        edges = chunk_edges(counts, matrix.shape[1])
        spans = zip(pairwise(edges), pairwise(matrix.indptr[edges]), strict=True)
        chunks = [Chunk(counts[i:j], cols[p:q], matrix.data[p:q]) for (i, j), (p, q) in spans]
        digest = sum(map(Chunk.digest, chunks, edges.tolist()))
        return cls(chunks, edges, np.diff(matrix.indptr[edges]), matrix.shape, matrix.dtype, digest)

    def reader(self, rows: slice, cols: slice, hold: Hold) -> Any:
        edges = self._edges
        needed = np.flatnonzero((edges[:-1] < rows.stop) & (edges[1:] > rows.start)).tolist()
        chunks = [hold(("chunk", k), self.chunks[k]) for k in needed]
        top, dtype = int(edges[needed[0]]) if needed else rows.start, self.dtype
        read = partial(_read, top, self.shape[1], dtype, bool(self.listed), rows, cols)
        return Task(None, partial, read, List(*chunks))

    def densified(self) -> "PairList":
        """The same entries in dense tiles, for work that has no form for pairs."""
        other = copy.copy(self)
        other.listed, other.stageable = None, False
        return other

    def staged(self, store: WorkStore) -> "PairList":
        other = copy.copy(self)
        other.chunks = [chunk.read().stored(store) for chunk in self.chunks]
        other.held_bytes, other.stageable = 0, False
        return other


def _read(
    top: int, width: int, dtype: np.dtype[Any], listed: bool, down: slice, across: slice,
    chunks: list[Chunk | StoredChunk], rows: Pick, cols: Pick,
) -> Tile:  # fmt: skip
    """Some rows and columns of the region `down` × `across`, from chunks that start at `top`."""
    nothing = Chunk(np.empty(0, np.int32), np.empty(0, np.intp), np.empty(0, dtype))
    counts, js, costs = map(
        np.concatenate, zip(nothing, *(own.read() for own in chunks), strict=True)
    )
    shape = max(len(counts), down.stop - top), width
    tile = PairTile(np.repeat(np.arange(len(counts)), counts), js, costs, shape)
    tile = tile.subtile(np.r_[down][rows] - top, np.r_[across][cols])
    return tile if listed else dense(tile)
