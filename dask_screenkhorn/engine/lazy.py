"""Matrices made from a cost, as lazy Dask arrays."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, Task

from ..arrays import Array
from ..costs.cost import Cost, Reader
from ..kernels.tiles import Tile, dense
from .engine import Engine
from .graph import Graph
from .layout import square_layout
from .passes import COLS, ROWS, Side, Strip, Tiles

Blockwise = Callable[[Tile, Side, Side], Array]
Chunks = int | tuple[int, int] | None


def lazy_matrix(
    cost: Cost,
    function: Blockwise | None = None,
    row_data: tuple[Array, ...] = (),
    col_data: tuple[Array, ...] = (),
    *,
    dtype: Any = None,
    chunks: Chunks = None,
) -> da.Array:
    """The cost, or `function(tile, rows, cols)` of each of its tiles."""
    layout = square_layout(cost.source, chunk_shape(chunks))
    engine, graph = Engine(None, cost, layout), Graph("matrix")  # type: ignore[arg-type]
    graph.include(cost.source.graph())
    down, across = (
        [graph.share(engine.tile_strips(side, band, data, whole=True)[0]) for band in bands]
        for side, bands, data in ((ROWS, layout.rows, row_data), (COLS, layout.cols, col_data))
    )
    name = f"screenkhorn-matrix-{uuid.uuid4().hex}"
    for i, rows in enumerate(layout.rows):
        for j, cols in enumerate(layout.cols):
            region = engine.region(graph, rows, cols, hashing=False)
            key = (name, i, j)
            graph.tasks[key] = Task(key, _block, function, *region, down[i], across[j])
    tasks = graph.tasks | {key: DataNode(key, value) for key, value in graph.data.items()}
    sizes = [tuple(len(band.index) for band in bands) for bands in (layout.rows, layout.cols)]
    array = da.Array(tasks, name, tuple(sizes), meta=np.empty((0, 0), dtype or cost.dtype))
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


def _block(
    function: Blockwise | None, reader: Reader, template: Tiles, rows: Strip, cols: Strip
) -> Array:
    tile = replace(template, reader=reader).load(rows, cols)
    return function(tile, rows.side, cols.side) if function else np.array(dense(tile))
