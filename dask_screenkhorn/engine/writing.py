"""Writing a Dask array to zarr so that no chunk is lost and no half-written store opens."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.task_spec import TaskRef

from ..arrays import Array
from ..io.drafts import Chunks, MatrixDraft, check_replaceable
from ..io.location import Location
from .graph import Graph
from .runner import Runner

if TYPE_CHECKING:
    import dask.array as da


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
    **details: Any,
) -> list[Any]:
    """Write a zarr array, one whole chunk a task, and return `inspect` of each chunk.

    It is marked complete last of all. An array that is there stays until the new one is whole.
    """
    matrix = matrix.rechunk(matrix.chunksize)
    chunks = tuple(map(int, matrix.chunksize))
    draft = MatrixDraft(location, matrix.shape, chunks, matrix.dtype, details, overwrite)
    tasks = dict(matrix.__dask_graph__())

    def build() -> Graph:
        graph = Graph("write")
        graph.include(tasks)
        for position in np.ndindex(*matrix.numblocks):
            block = TaskRef((matrix.name, *position))
            graph.output(graph.add(_write_chunk, draft.chunks, position, block, inspect))
        return graph

    with draft:
        try:
            return runner.compute(build)
        except BaseException:
            runner.close()  # or a task still running would write after the removal
            raise


def _write_chunk(
    chunks: Chunks, position: tuple[int, int], block: Array, inspect: Callable[[Array], Any]
) -> Any:
    chunks.write(position, block)
    return inspect(block)
