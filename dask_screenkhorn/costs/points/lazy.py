"""Points that stay in a store or a Dask array, and that the workers read in blocks of rows."""

import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
from dask.task_spec import List, Task

from ...arrays import Array, Pick
from ...io.arrays import finite_array
from ...io.limits import check_rows
from ...kernels.hashing import digest
from ...runtime.fingerprints import CostChangedError

if TYPE_CHECKING:
    import dask.array as da

#: Maps a block of points, given the number of its first row.
BlockMap = Callable[[Array, int], Array]


@dataclass(frozen=True, eq=False)
class LazyPoints:
    """A matrix of points, of which the driver holds only a task and a digest for each block.

    Indexing it by rows reads those rows, and gives a NumPy array.
    """

    name: str
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    edges: Array  # the boundaries of the blocks
    blocks: Sequence[Any]  # for each, a Dask task that reads it, or a reference into `graph`
    #: Gives a value that changes when the points do, without reading them, or else None.
    revision: Callable[[], Hashable]
    #: The path and the options by which these points may be opened again.
    place: Mapping[str, Any] | None = None
    graph: Mapping[Any, Any] = field(default_factory=dict)
    order: list[int] | None = None  # of the columns, if it is not the stored one
    digests: Sequence[int] | None = None  # once these are known, every read is checked
    mean: Array | None = None
    embed: BlockMap | None = None  # applied to each block after that check

    def surveyed(self) -> "LazyPoints":
        """The same points with their digests and mean, from one read that refuses NaN and inf."""
        if self.digests:
            return self
        blocks = zip(self.to_dask().to_delayed()[:, 0], self.edges.tolist(), strict=False)
        shapes, digests, sums = zip(
            *dask.compute(*(dask.delayed(_survey)(*b) for b in blocks)), strict=True
        )
        if list(shapes) != [(height, self.shape[1]) for height in np.diff(self.edges)]:
            raise ValueError(
                f"the blocks of {self.name} do not have the shapes that its Dask array declares; "
                "give map_blocks the true chunks"
            )
        return replace(self, digests=digests, mean=np.sum(sums, axis=0) / len(self))

    def reordered(self, order: Sequence[int]) -> "LazyPoints":
        stored = self.order or range(self.shape[1])
        return replace(self, order=[stored[k] for k in order], digests=None)

    def mapped(self, embed: BlockMap, dtype: np.dtype[Any]) -> "LazyPoints":
        return replace(self, embed=embed, dtype=dtype, mean=None, place=None)

    def task(self, rows: slice, embed: Any = None) -> Task:
        """A task that gives a run of rows. `embed` may be a reference to the workers' copy."""
        first, last = self.edges.searchsorted([rows.start + 1, rows.stop]).tolist()
        parts = (
            Task(
                None, _read, self.blocks[k], self.name, int(self.edges[k]), self.order,
                self.digests and self.digests[k], embed or self.embed, rows,
            )
            for k in range(first - 1, last)
        )  # fmt: skip
        return Task(None, _joined, List(*parts), self.dtype)

    def to_dask(self) -> "da.Array":
        import dask.array as da

        name, tasks, edges = f"points-{uuid.uuid4().hex}", dict(self.graph), self.edges.tolist()
        for k in range(len(self.blocks)):
            task = self.task(slice(edges[k], edges[k + 1]))
            tasks[name, k, 0] = Task((name, k, 0), task.func, *task.args)
        chunks = tuple(np.diff(edges).tolist()), self.shape[1:]
        return da.Array(tasks, name, chunks, meta=np.empty((0, 0), self.dtype))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, pick: Pick) -> Array:
        rows, back = np.unique(np.arange(len(self))[pick], return_inverse=True)
        check_rows(self.name, (len(back), self.shape[1]), self.dtype.itemsize)
        return np.asarray(self.to_dask()[rows].compute()[back])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        check_rows(self.name, self.shape, self.dtype.itemsize)
        return np.asarray(self.to_dask().compute(), dtype)

    def each_block(self) -> Iterator[Array]:
        """Bring the blocks to the driver one by one."""
        return (block.compute() for block in self.to_dask().to_delayed()[:, 0])


def as_dask_or_numpy(points: Any) -> Any:
    return points.to_dask() if isinstance(points, LazyPoints) else points


def digest_of(points: Array | LazyPoints, first: int = 0) -> int:
    """A hash of points that start at row `first`, which does not depend on how they are cut."""
    if isinstance(points, LazyPoints):
        return sum(points.surveyed().digests or ()) % 2**64
    words = np.ascontiguousarray(points, None if points.itemsize in (4, 8) else np.float32)
    return digest(words, first, 0) % 2**64


def _survey(block: Array, first: int) -> tuple[tuple[int, ...], int, Array]:
    return block.shape, digest_of(block, first), block.sum(axis=0, dtype=np.float64)


def _read(
    block: Any,
    name: str,
    first: int,
    order: list[int] | None,
    expected: int | None,
    embed: BlockMap | None,
    rows: slice,
) -> Array:
    """The part of a block that lies in `rows`, once the whole block is checked.

    The survey, which has no `expected` digest, takes whole blocks.
    """
    if expected is None:
        block = finite_array(block, name, first)
    block = np.asarray(block, block.dtype.newbyteorder("="))
    block = block if order is None else block[:, order]
    if expected is not None and expected != digest_of(block, first):
        raise CostChangedError
    start = max(rows.start, first)
    block = block if expected is None else block[start - first : rows.stop - first]
    return embed(block, start) if embed else block


def _joined(parts: list[Array], dtype: np.dtype[Any]) -> Array:
    return np.ascontiguousarray(np.concatenate(parts) if parts[1:] else parts[0], dtype)
