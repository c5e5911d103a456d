"""Matrices made from a cost, as lazy Dask arrays."""

import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from dask.task_spec import DataNode, Task

from ..arrays import Array
from ..costs.cost import Cost, Reader
from ..kernels.hashing import digest
from ..kernels.tiles import Tile, dense, subtile
from .fingerprints import CostChangedError, Fingerprint
from .graph import Graph
from .layout import Band, block_edges
from .passes import Side, Vectors
from .tiles import Strip, Tiles, spans

if TYPE_CHECKING:
    import dask.array as da

Blockwise = Callable[[Tile, Side, Side], Array]
Chunks = int | tuple[int, int] | None


class _Check(NamedTuple):
    """What a block's chosen entries hashed to, and where the first lies among all chosen."""

    digest: int
    row: int
    col: int


def lazy_matrix(
    cost: Cost,
    function: Blockwise | None = None,
    rows: Vectors | None = None,
    cols: Vectors | None = None,
    *,
    dtype: Any = None,
    chunks: Chunks = None,
    fingerprint: Fingerprint | None = None,
) -> "da.Array":
    """The cost, or `function(tile, rows, cols)` of each of its blocks.

    With a `fingerprint` that holds digests, each block checks that it is unchanged.
    """
    import dask.array as da

    checked = fingerprint if fingerprint and fingerprint.digests else None
    graph, name = Graph("matrix"), f"screenkhorn-matrix-{uuid.uuid4().hex}"
    edges = block_edges(cost.source, None if checked else chunk_shape(chunks))
    sides = [dict(rows or {}), dict(cols or {})]
    for axis, vectors in enumerate(sides if checked else ()):
        vectors["chosen"] = np.isin(np.arange(cost.shape[axis]), checked.chosen[axis])  # type: ignore[union-attr]
    down, across = (
        [
            (span, graph.share(Strip.of(_band(span), sides[axis], cost.extras(axis))))
            for span in spans(edges[axis])
        ]
        for axis in (0, 1)
    )
    for i, (row_span, row_strip) in enumerate(down):
        for j, (col_span, col_strip) in enumerate(across):
            reader, key = graph.reader(cost.source, row_span, col_span), (name, i, j)
            check = checked and _Check(
                checked.digests[i, j], checked.grid[0][i], checked.grid[1][j]
            )
            arguments = function, reader, Tiles(cost.functions), row_strip, col_strip, check
            graph.tasks[key] = Task(key, _block, *arguments)
    tasks = graph.tasks | {key: DataNode(key, value) for key, value in graph.data.items()}
    sizes = tuple(tuple(np.diff(own).tolist()) for own in edges)
    array = da.Array(tasks, name, sizes, meta=np.empty((0, 0), dtype or cost.dtype))
    return array if chunks is None else array.rechunk(chunk_shape(chunks))


def chunk_shape(chunks: Any) -> tuple[int, int] | None:
    """Check a `chunks` argument."""
    if chunks is None:
        return None
    sides = np.asarray(chunks)
    if sides.shape not in ((), (2,)) or sides.dtype.kind not in "iu" or (sides < 1).any():
        raise ValueError(f"chunks must be a positive integer or a pair of them, not {chunks!r}")
    height, width = np.broadcast_to(sides, 2).tolist()
    return height, width


def _band(span: slice) -> Band:
    index = np.arange(span.start, span.stop)
    return Band(span, index, span.start, np.array([0, len(index)]))


def _block(
    function: Blockwise | None,
    reader: Reader,
    recipe: Tiles,
    rows: Strip,
    cols: Strip,
    check: _Check | None,
) -> Array:
    raw = reader(rows.pick, cols.pick)
    if check:
        i, j = (np.flatnonzero(strip.side["chosen"]) for strip in (rows, cols))
        chosen = dense(raw if (len(i), len(j)) == raw.shape else subtile(raw, i, j))
        if (digest(chosen, check.row, check.col) - check.digest) % 2**64:
            raise CostChangedError
    tile = recipe.reading(lambda *_: raw).load(rows, cols)
    return function(tile, rows.side, cols.side) if function else np.array(dense(tile))
