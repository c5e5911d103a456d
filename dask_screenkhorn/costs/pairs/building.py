"""Sorting the pairs that tasks find into a list: on the driver, or in zarr if it is long."""

import tempfile
import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import dask
import numpy as np

from ...arrays import Array
from ...io.formats import write_array
from ...io.labels import UNLABELLED, Pair
from ...io.limits import driver_memory
from ...io.location import Location, PathLike
from ...io.opening import open_own
from ...io.workstore import WorkStore
from ...runtime.graph import Graph
from ...runtime.runner import Runner
from ...runtime.source import working_dtype
from ..passes.pricing import Arcs
from .chunks import Chunk, PairList, StoredChunk, chunk_edges

if TYPE_CHECKING:
    from scipy.sparse import csr_array

DRIVER_BYTES = 256  # of the driver's memory for each pair that it may hold; sorting takes a fifth
MARK, BLOCK = 2**8, 2**15  # pairs of a stored run: between its marks, and in a zarr chunk


class StoredRun(NamedTuple):
    """Pairs sorted by row, as a zarr array with the columns row, column and cost."""

    location: Location
    size: int
    marks: Array  # the row of every `MARK`-th pair
    bottom: int  # the last row

    def read(self, first: int = 0, last: int = 2**31) -> Arcs:
        """The pairs whose rows are from `first` to before `last`."""
        begin, end = (self.marks.searchsorted([first, last]) * MARK).tolist()
        span = slice(max(begin - MARK, 0), min(end, self.size))
        reached = end and first <= self.bottom
        table = open_own(self.location).read(span, slice(0, 3)) if reached else np.empty((0, 3))
        rows, cols, costs = table[(table[:, 0] >= first) & (table[:, 0] < last)].T
        return Arcs(rows.astype(np.int32), cols.astype(np.int32), costs)


Run: TypeAlias = Arcs | StoredRun


@dataclass(frozen=True)
class Collector:
    """Takes each task's pairs, and then sorts them all into chunks of whole rows."""

    store: WorkStore
    most: int  # pairs that the driver may hold

    @classmethod
    def within(cls, workdir: PathLike | None) -> "Collector":
        """The store is removed once neither this object nor a list from it is in use."""
        folder = workdir or dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        collector = cls(WorkStore(Location.of(folder)), driver_memory() // DRIVER_BYTES)
        weakref.finalize(collector, collector.store.remove)
        return collector

    def take(self, share: float, rows: Array, cols: Array, costs: Array) -> Run:
        """On a worker: keep the pairs if they are within their share of the driver's room."""
        if len(rows) <= share * self.most:
            return Arcs(rows.astype(np.int32), cols.astype(np.int32), costs)
        self.store.check_visible()
        order, location = np.argsort(rows), self.store.location / f"run-{uuid.uuid4().hex}"
        table = np.empty((len(order), 3))
        for column, values in zip(table.T, (rows, cols, costs), strict=True):
            column[:] = values[order]
        write_array(location, table, min(BLOCK, len(table)))
        return StoredRun(location, len(table), rows[order[::MARK]], int(rows.max()))

    def finish(
        self, runner: Runner, runs: list[Run], shape: tuple[int, int], dtype: Any, labels: Pair
    ) -> "csr_array | PairList":
        """The checked list: a matrix if the driver may hold it, and otherwise chunks in zarr."""
        if sum(len(run.rows) if isinstance(run, Arcs) else run.size for run in runs) <= self.most:
            rows, cols, costs = _joined([r if isinstance(r, Arcs) else r.read() for r in runs])
            runs.clear()
            return compressed(rows, cols, costs.astype(dtype, copy=False), shape, labels)
        runs[:] = [self.take(0, *run) if isinstance(run, Arcs) else run for run in runs]
        stored = [run for run in runs if isinstance(run, StoredRun)]
        marks = np.concatenate([run.marks for run in stored])
        edges = chunk_edges(MARK * np.bincount(marks, minlength=shape[0]), shape[1])

        def build() -> Graph:
            graph = Graph("sort pairs")
            given = graph.share(stored), graph.share(self.store), shape[1], dtype
            graph.outputs = [graph.add(_chunk, *given, *span) for span in pairwise(edges.tolist())]
            return graph

        try:
            chunks, sizes, digests = zip(*runner.compute(build), strict=True)
        except PairError as error:
            raise error.named(labels) from None
        for run in stored:
            run.location.discard()
        pairs = PairList(chunks, edges, sizes, shape, np.dtype(dtype), sum(digests))
        pairs.owner = self
        return pairs


def _joined(parts: Sequence[Arcs]) -> Arcs:
    none = np.empty(0, np.int32)
    return Arcs.joined(Arcs(none, none, np.empty(0, np.float32)), *parts)


def _chunk(
    runs: list[StoredRun], store: WorkStore, width: int, dtype: Any, first: int, last: int
) -> tuple[Chunk | StoredChunk, int, int]:
    """Sort and store the pairs of some rows. Also return their number and their hash."""
    rows, cols, costs = _joined([run.read(first, last) for run in runs])
    matrix = _sorted(rows, cols, costs.astype(dtype, copy=False), first, (last - first, width))
    chunk = Chunk(np.diff(matrix.indptr), matrix.indices.astype(np.int32), matrix.data)
    return chunk.stored(store), matrix.nnz, chunk.digest(first)


class PairError(ValueError):
    """A pair's row, its column and its fault. Only the driver has the labels to name it by."""

    def named(self, labels: Pair) -> ValueError:
        *ends, fault = self.args
        source, target = (
            own.index[[k]].tolist()[0] if own else k for own, k in zip(labels, ends, strict=True)
        )
        return ValueError(f"the pair of source {source!r} and target {target!r} {fault}")


def compressed(
    rows: Array, cols: Array, costs: Array, shape: tuple[int, int], labels: Pair = UNLABELLED
) -> "csr_array":
    """Check some pairs and sort them into a new matrix. Those that cost inf are left out."""
    try:
        return _sorted(rows, cols, costs, 0, shape)
    except PairError as error:
        raise error.named(labels) from None


def _sorted(
    rows: Array, cols: Array, costs: Array, top: int, shape: tuple[int, int]
) -> "csr_array":
    from scipy.sparse import csr_array

    costs = costs.astype(working_dtype(costs.dtype, "the cost"), copy=False)
    if (bad := ~(costs > -np.inf)).any():
        k = int(np.argmax(bad))
        fault = "has no cost" if np.isnan(costs[k]) else "costs -inf"
        raise PairError(int(rows[k]), int(cols[k]), f"{fault}. Give it a number, or leave it out")
    rows = rows - top if top else rows
    matrix = csr_array((costs, (rows, cols)), shape)
    if matrix.nnz < len(costs):  # SciPy has added up the repeats
        keys = np.sort(rows.astype(np.int64) * shape[1] + cols)
        row, col = divmod(int(keys[np.argmax(keys[1:] == keys[:-1])]), shape[1])
        raise PairError(top + row, col, "is listed more than once. Keep one cost for each pair")
    if not (allowed := costs < np.inf).all():
        return csr_array((costs[allowed], (rows[allowed], cols[allowed])), shape)
    return matrix
