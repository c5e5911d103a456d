"""Writing a Dask array to zarr so that no chunk is lost and no half-written store opens."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.task_spec import TaskRef

from ..arrays import Array
from ..errors import OutputExistsError
from ..io.checked import unseen
from ..io.formats import STAMP, create_array, stamp
from ..io.location import Location
from ..io.opening import open_node
from .graph import Graph
from .runner import Runner


def check_target(location: Location, shape: tuple[int, ...], dtype: Any, overwrite: bool) -> None:
    """Refuse a place that is taken, or too small, before any work."""
    if location.names():
        try:
            node = open_node(location)
        except ValueError:
            node = None
        if not isinstance(node, zarr.Array) or (
            location.is_local and location.url.endswith(".zip")
        ):
            raise OutputExistsError(
                f"{location} exists and is not a zarr array; choose another path"
            )
        unfinished = dict(node.attrs).get(STAMP, {}).get("complete") is False  # type: ignore[union-attr]
        if not (overwrite or unfinished):
            raise OutputExistsError(
                f"{location} exists; replace it with overwrite=True or --overwrite"
            )
    location.check_room(shape[0] * shape[1] * np.dtype(dtype).itemsize, "the matrix")


def write_matrix(
    runner: Runner,
    matrix: da.Array,
    location: Location,
    inspect: Callable[[Array], Any] = len,
    **details: Any,
) -> list[Any]:
    """Write a zarr array, one whole chunk a task, and return `inspect` of each chunk.

    It is marked complete last of all. An array that is there stays until the new one is whole.
    """
    matrix = matrix.rechunk(matrix.chunksize)
    replacing = bool(location.names())
    draft = replace(location, url=f"{location.url}.{uuid.uuid4().hex[:8]}.partial")
    target = draft if replacing else location
    tasks = dict(matrix.__dask_graph__())

    def build() -> Graph:
        graph = Graph("write")
        graph.include(tasks)
        for position in np.ndindex(*matrix.numblocks):
            block = TaskRef((matrix.name, *position))
            graph.output(graph.add(_write_chunk, array, target, position, block, inspect))
        return graph

    try:
        unfinished = stamp("matrix", complete=False, **details)
        chunks = tuple(map(int, matrix.chunksize))
        array = create_array(target, matrix.shape, chunks, matrix.dtype, unfinished)
        found = runner.compute(build)
        array.update_attributes(stamp("matrix", complete=True, **details))
    except BaseException:
        runner.close()  # or a task still running would write after the removal
        target.remove()
        raise
    if replacing:
        location.take_over(draft)
    return found


def _write_chunk(
    array: zarr.Array[Any],
    location: Location,
    position: tuple[int, int],
    block: Array,
    inspect: Callable[[Array], Any],
) -> Any:
    if not (location / "zarr.json").exists():
        raise unseen(location)
    with location.discreetly():
        array.blocks[position] = block
    return inspect(block)
