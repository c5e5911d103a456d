"""Sources that are matrices: in the driver's memory, in a Dask array, or in storage."""

import mmap
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from dask.core import istask
from dask.task_spec import Alias, List, Task, TaskRef

from ..arrays import Array, Pick
from ..io.graphs import zarr_inputs
from ..io.revisions import store_revision
from ..runtime.source import Block, Hold, Source, working_dtype

if TYPE_CHECKING:
    import dask.array as da


class InMemory(Source):
    """A NumPy array. On a cluster, its regions are sent to the workers once."""

    stageable = True

    def __init__(self, values: Array) -> None:
        self.values, self.shape = values, (values.shape[0], values.shape[1])
        self.dtype, self.held_bytes = working_dtype(values.dtype), values.nbytes
        owner: Any = values
        while isinstance(owner, np.ndarray):
            owner = owner.base
        self.mapped = isinstance(owner, mmap.mmap)  # its pages are the system's to drop
        self.weightless = values.dtype == self.dtype and values.flags.c_contiguous

    def reader(self, rows: slice, cols: slice, hold: Hold) -> Any:
        name = (rows.start, rows.stop, cols.start, cols.stop)
        return Task(None, Block, hold(name, self.values[rows, cols]))


class Chunked(Source):
    """A Dask array. Its graph runs afresh in each pass, unless it has been persisted."""

    preloaded = True
    edges: tuple[Array, Array]

    def __init__(self, array: "da.Array") -> None:
        self.array, self.dtype = array, working_dtype(array.dtype)
        self.shape = (int(array.shape[0]), int(array.shape[1]))
        self._blocks = [np.cumsum([0, *sizes]) for sizes in array.chunks]
        self.edges = np.unique(self._blocks[0]), np.unique(self._blocks[1])  # a chunk may be empty

    def reader(self, rows: slice, cols: slice, hold: Hold) -> Any:
        down, across = (
            np.flatnonzero((edges[:-1] < span.stop) & (edges[1:] > span.start)).tolist()
            for edges, span in zip(self._blocks, (rows, cols), strict=True)
        )
        blocks = List(*(List(*(TaskRef((self.array.name, i, j)) for j in across)) for i in down))
        return Task(None, _assemble, blocks, rows, cols, self.dtype)

    def graph(self) -> Mapping[Any, Any]:
        return self._graph

    @cached_property
    def expensive(self) -> bool:  # type: ignore[override]
        """Whether any block has to be computed, and is not in memory already."""
        return any(istask(node) and not isinstance(node, Alias) for node in self._graph.values())

    def revision(self) -> Hashable:
        """The array's name, which for Dask fixes its values, and the revision of each store."""
        stores = [store_revision(array) for array in self._stores]
        return (self.array.name, *stores) if self.expensive and all(stores) else None

    @cached_property
    def _stores(self) -> list[Any]:
        return zarr_inputs(self.array)

    @cached_property
    def _graph(self) -> dict[Any, Any]:
        array = self.array
        return dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))


def _assemble(blocks: list[list[Any]], rows: slice, cols: slice, dtype: np.dtype[Any]) -> Block:
    if any(np.ma.is_masked(block) for row in blocks for block in row):
        raise ValueError("M has masked entries; fill them, with inf for a forbidden pair")
    single = len(blocks) == len(blocks[0]) == 1
    values = np.asarray(blocks[0][0] if single else np.block(blocks), dtype)
    if values.shape != (expected := (rows.stop - rows.start, cols.stop - cols.start)):
        raise ValueError(
            f"M's block at row {rows.start}, column {cols.start} has shape {values.shape}, but "
            f"its Dask array declares {expected}; give map_blocks the true chunks"
        )
    return Block(values)


class StoredMatrix(Protocol):
    """A small handle with which a worker reads boxes out of storage."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def expensive(self) -> bool: ...

    @property
    def zarr_array(self) -> Any: ...

    def read(self, *spans: slice) -> Array: ...


class Stored(Source):
    """A matrix that each worker reads for itself, in blocks of a given shape."""

    def __init__(self, matrix: StoredMatrix, block: tuple[int, ...]) -> None:
        self.matrix, self.block, self.dtype = matrix, block, working_dtype(matrix.dtype)
        self.shape = n, m = matrix.shape[0], matrix.shape[1]
        self.edges = (np.r_[0 : n : block[0], n], np.r_[0 : m : block[1], m])

    def reader(self, rows: slice, cols: slice, hold: Hold) -> Any:
        return _Window(self.matrix, rows.start, cols.start, self.block[1])

    @property
    def expensive(self) -> bool:  # type: ignore[override]
        return self.matrix.expensive

    def revision(self) -> Hashable:
        array = self.matrix.zarr_array
        return None if array is None else store_revision(array)


@dataclass(frozen=True)
class _Window:
    """Reads the tiles of the region of a stored matrix whose corner is at `top` and `left`."""

    matrix: StoredMatrix
    top: int
    left: int
    block_width: int

    def __call__(self, rows: Pick, cols: Pick) -> Array:
        if not isinstance(cols, slice):  # leave out the blocks that hold none of them
            gaps = np.flatnonzero(np.diff((cols + self.left) // self.block_width) > 1)
            if gaps.size:
                return np.hstack([self(rows, some) for some in np.split(cols, gaps + 1)])
        (down, rows), (across, cols) = _enclose(rows, self.top), _enclose(cols, self.left)
        return Block(self.matrix.read(down, across))(rows, cols)


def _enclose(pick: Pick, offset: int) -> tuple[slice, Pick]:
    """The shortest stored span that holds some rows or columns, and their places within it."""
    if isinstance(pick, slice):
        return slice(offset + pick.start, offset + pick.stop), slice(None)
    first, last = int(pick[0]), int(pick[-1])
    within = slice(None) if last - first + 1 == len(pick) else pick - first
    return slice(offset + first, offset + last + 1), within
