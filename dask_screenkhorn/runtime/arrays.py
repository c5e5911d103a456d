"""A matrix as a lazy Dask array, and a Dask array written to zarr."""

import math
import uuid
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from ..arrays import Array, Pick
from ..io.drafts import MatrixDraft, check_replaceable
from ..io.labels import UNLABELLED, Pair, labels_as_json
from ..io.location import Location
from ..io.opening import open_own
from ..io.workstore import WorkStore
from ..kernels.hashing import digest
from ..kernels.pairs import PairTile
from ..kernels.tiles import Tile, dense, subtile
from .fingerprints import CostChangedError, Fingerprint
from .graph import Graph
from .layout import Band, block_edges, spans
from .passes import Side, Vectors
from .runner import Runner
from .source import Block, Hold, Matrix, Reader, Source
from .tasks import Reading, Tiles

if TYPE_CHECKING:
    import dask.array as da

Blockwise = Callable[[Tile, Side, Side], Array]
Chunks = int | tuple[int, int] | None


def lazy_matrix(
    matrix: Matrix,
    function: Blockwise | None = None,
    rows: Vectors | None = None,
    cols: Vectors | None = None,
    *,
    dtype: Any = None,
    chunks: Chunks = None,
    fingerprint: Fingerprint | None = None,
) -> "da.Array":
    """The matrix, or `function(tile, rows, cols)` of each of its blocks.

    With a `fingerprint` that holds digests, each block checks that it is unchanged.
    """
    import dask.array as da

    known = fingerprint if fingerprint and fingerprint.digests else None
    graph, name = Graph("matrix"), f"screenkhorn-matrix-{uuid.uuid4().hex}"
    edges = block_edges(matrix.source, None if known else chunk_shape(chunks))

    def bands(axis: int, vectors: Vectors) -> list[Band]:
        index, extras = np.arange(matrix.shape[axis]), matrix.extras(axis)
        vectors = {**vectors, "chosen": np.isin(index, known.chosen[axis])} if known else vectors
        return [
            Band(span, index[span], span.start, index[:0]).given(vectors, extras)
            for span in spans(edges[axis])
        ]

    how = Reading(matrix.functions)
    for (i, r), (j, c) in product(enumerate(bands(0, rows or {})), enumerate(bands(1, cols or {}))):
        check = known and (known.digests[i, j], known.grid[0][i], known.grid[1][j])
        region = graph.reader(matrix.source, r.span, c.span), how, graph.share(r), graph.share(c)
        graph.tasks[name, i, j] = Task((name, i, j), _block, function, check, *region)
    tasks = graph.tasks | {key: DataNode(key, value) for key, value in graph.data.items()}
    sizes = tuple(tuple(np.diff(own).tolist()) for own in edges)
    array = da.Array(tasks, name, sizes, meta=np.empty((0, 0), dtype or matrix.dtype))
    return array if chunks is None else array.rechunk(chunk_shape(chunks))


def _block(
    function: Blockwise | None,
    check: tuple[int, int, int] | None,
    reader: Reader,
    how: Reading,
    rows: Band,
    cols: Band,
) -> Array:
    """`check` is the digest of the block's chosen entries, and their corner among all chosen."""
    down, across = slice(0, len(rows.index)), slice(0, len(cols.index))
    raw = reader(down, across)
    raw = raw.dense() if isinstance(raw, PairTile) else raw
    if check:
        i, j = (np.flatnonzero(band.vectors["chosen"]) for band in (rows, cols))
        chosen = dense(raw if (len(i), len(j)) == raw.shape else subtile(raw, i, j))
        if (digest(chosen, *check[1:]) - check[0]) % 2**64:
            raise CostChangedError
    tile = Tiles(lambda *_: raw, how, rows, cols).load(down, across)
    return function(tile, rows.side(down), cols.side(across)) if function else np.array(dense(tile))


def chunk_shape(chunks: Any) -> tuple[int, int] | None:
    """Check a `chunks` argument."""
    if chunks is None:
        return None
    sides = np.asarray(chunks)
    if sides.shape not in ((), (2,)) or sides.dtype.kind not in "iu" or (sides < 1).any():
        raise ValueError(f"chunks must be a positive integer or a pair of them, not {chunks!r}")
    height, width = np.broadcast_to(sides, 2).tolist()
    return height, width


def check_target(location: Location, shape: tuple[int, ...], dtype: Any, overwrite: bool) -> None:
    """Refuse a place that is taken, or too small, before any work."""
    check_replaceable(location, overwrite)
    location.check_room(shape[0] * shape[1] * np.dtype(dtype).itemsize, "the matrix")


def write_matrix(
    runner: Runner,
    matrix: "da.Array",
    location: Location,
    inspect: Callable[[Array], Any] = len,
    *,
    overwrite: bool = True,
    labels: Pair = UNLABELLED,
    **details: Any,
) -> list[Any]:
    """Write a zarr array, one whole chunk a task, and return `inspect` of each chunk.

    It is marked complete last of all. An array that is there stays until the new one is whole.
    """
    matrix = matrix.rechunk(matrix.chunksize)
    chunks = tuple(map(int, matrix.chunksize))
    draft = MatrixDraft(
        location, matrix.shape, chunks, matrix.dtype, details, labels_as_json(labels), overwrite
    )

    def build() -> Graph:
        graph = Graph("write")
        graph.tasks.update(matrix.__dask_graph__())
        for position in np.ndindex(*matrix.numblocks):
            block = TaskRef((matrix.name, *position))
            graph.outputs.append(graph.add(_write_chunk, draft.chunks, position, block, inspect))
        return graph

    with draft:
        try:
            return runner.compute(build)
        except BaseException:
            runner.close()  # or a task still running would write after the removal
            raise


def _write_chunk(chunks: Any, position: tuple[int, int], block: Array, inspect: Any) -> Any:
    chunks.write(position, block)
    return inspect(block)


def stage(runner: Runner, source: Source, store: WorkStore) -> Source:
    """Copy a source from the driver's memory to the work store, without any worker's help."""
    if own := source.staged(store):
        return own
    location = store.location / f"cost-{len(runner.staged)}"
    write_matrix(runner.on_driver(), lazy_matrix(Matrix(source)), location, holds="cost")
    runner.entries += math.prod(source.shape)
    return _Staged(location)


class _Staged(Source):
    """A matrix in the work store, which each worker reads for itself."""

    def __init__(self, location: Location) -> None:
        self.array = array = open_own(location)
        (n, m), (height, width) = array.shape, array.chunks
        self.shape, self.dtype, self.expensive = (n, m), array.dtype, array.expensive
        self.edges = np.r_[0:n:height, n], np.r_[0:m:width, m]

    def reader(self, rows: slice, cols: slice, hold: Hold) -> Reader:
        return partial(self._read, rows, cols)

    def _read(self, down: slice, across: slice, rows: Pick, cols: Pick) -> Array:
        i, j = np.r_[down][rows], np.r_[across][cols]
        box = self.array.read(slice(int(i[0]), int(i[-1]) + 1), slice(int(j[0]), int(j[-1]) + 1))
        return box if box.shape == (len(i), len(j)) else Block(box)(i - i[0], j - j[0])
