"""Listing the pairs of a long table, in two reads: one for its ids, and one for its pairs."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from dask.task_spec import TaskRef

from ...arrays import Array
from ...io.frames import TableLike, frame_chunks
from ...io.kinds import format_of, is_a, is_path
from ...io.labels import Labels, Pair
from ...runtime.graph import Graph
from ...runtime.runner import current_runner
from .building import Collector, Run
from .chunks import PairList

if TYPE_CHECKING:
    from scipy.sparse import csr_array

FAN = 4  # chunks whose ids one task merges


class _Census(NamedTuple):
    """The distinct ids of each side in some rows of a table."""

    sources: Array
    targets: Array
    dtype: np.dtype[Any]
    size: int


def list_table(
    table: TableLike, columns: Sequence[Hashable], collector: Collector, progress: bool | None
) -> "tuple[csr_array | PairList, Pair]":
    """The pairs in the columns (source, target, cost), and each side's ids in sorted order."""
    import pandas as pd

    if len(set(columns)) < 3:
        raise ValueError(f"source, target and cost must be three columns, not {list(columns)}")
    chunks = frame_chunks(table, columns)

    def reading(name: str) -> tuple[Graph, list[TaskRef]]:
        graph = Graph(name)
        for layers in {id(chunk.dask): chunk.dask for chunk in chunks}.values():
            graph.tasks.update(layers)
        return graph, [TaskRef(chunk.key) for chunk in chunks]

    def count() -> Graph:
        graph, parts = reading("read ids")
        parts = [graph.add(_census, part) for part in parts]
        while len(parts) > 1:
            groups = (parts[k : k + FAN] for k in range(0, len(parts), FAN))
            parts = [graph.add(_merged, *group, label="merge") for group in groups]
        graph.outputs = parts
        return graph

    def collect() -> Graph:
        graph, parts = reading("read pairs")
        given = collector, float(found.size <= collector.most), *map(graph.share, ids)
        graph.outputs = [graph.add(_coded, part, *given) for part in parts]
        return graph

    remote = (
        format_of(table) == "parquet"
        if is_path(table)
        else is_a(table, "dask.dataframe", "DataFrame")
    )
    with current_runner(progress) as runner:
        reader = runner if remote else runner.on_driver()
        if not (chunks and (found := reader.compute(count)[0]).size):
            raise ValueError("the table has no rows, so it lists no pair")
        ids = [pd.factorize(own, sort=True)[1] for own in found[:2]]
        rows, cols = (Labels.of_index(pd.Index(ids[k], name=columns[k])) for k in (0, 1))
        shape, labels = (rows.size, cols.size), (rows, cols)
        return collector.finish(reader, reader.compute(collect), shape, found.dtype, labels), labels


def _census(chunk: tuple[Array, Array, Array]) -> _Census:
    import pandas as pd

    return _Census(pd.unique(chunk[0]), pd.unique(chunk[1]), chunk[2].dtype, len(chunk[2]))


def _merged(*parts: _Census) -> _Census:
    import pandas as pd

    # The columns of an empty chunk may have other types.
    sources, targets, dtypes, sizes = zip(*([p for p in parts if p.size] or parts), strict=True)
    down, across = (pd.unique(np.concatenate(own)) for own in (sources, targets))
    return _Census(down, across, np.result_type(*dtypes), sum(sizes))


def _coded(
    chunk: tuple[Array, Array, Array], collector: Collector, share: float, *ids: Array
) -> Run:
    import pandas as pd

    rows, cols = (pd.Index(ids[k]).get_indexer(chunk[k]) for k in (0, 1))
    if min(rows.min(initial=0), cols.min(initial=0)) < 0:
        raise ValueError("the table changed while it was read. Store it, and pass that copy")
    return collector.take(share, rows, cols, chunk[2])
