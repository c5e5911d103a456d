"""A matrix that is never held whole: a source of tiles, and adjustments to make to each tile."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self, TypeAlias

import numpy as np

from ..arrays import Array, Pick
from ..io.workstore import WorkStore
from ..kernels.tiles import Tile, dense, subtile

TILE = 2**22  # entries that a tile aims for: far above the overhead of a call, and within cache

# On a worker: gives the tile at some rows and columns, counted from the corner of a region.
Reader: TypeAlias = Callable[[Pick, Pick], Tile]

# On the driver: sends data to the workers once under a name, and gives tasks a reference to it.
Hold: TypeAlias = Callable[[Hashable, Any], Any]


def working_dtype(dtype: Any, name: str = "M") -> np.dtype[Any]:
    """float32 for float32, and float64 for any other real type."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {dtype}")
    return np.dtype(np.float32 if (dtype.kind, dtype.itemsize) == ("f", 4) else np.float64)


def content_hash(*parts: object) -> str:
    """A short hash of arrays and of plain values. An iterator stands for what it yields."""
    digest = hashlib.sha256()
    for part in chain(*(own if isinstance(own, Iterator) else [own] for own in parts)):
        is_array = isinstance(part, np.ndarray)
        digest.update(np.ascontiguousarray(part).data if is_array else repr(part).encode())
    return digest.hexdigest()[:32]


class Source(ABC):
    """Where a matrix's entries come from. Its attributes say how best to tile it."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]

    #: Boundaries of the blocks that are read whole, by axis; None if any entry can be had alone.
    edges: tuple[Array, Array] | None = None
    #: Set if a region's reader loads points, and so needs a task to itself. By axis, it has the
    #: boundaries of the blocks that points are loaded in, or None where they are in memory.
    bands: tuple[Array | None, Array | None] | None = None
    #: Whether all of a region is in memory before its task starts.
    preloaded = False
    #: Whether a tile of whole rows takes no memory of its own.
    weightless = False
    #: Whether columns can be left out of a tile without copying its entries.
    narrows = False
    #: Bytes that lie in the driver's memory and must be sent to workers.
    held_bytes = 0
    #: Whether those bytes can go through the work store if the workers have no room for them.
    stageable = False
    #: Whether those bytes are a mapped file, whose pages do not count as the driver's memory.
    mapped = False
    #: Scratch bytes that a task needs for each row and column of its region.
    bytes_per_point = 0
    #: Whether making a tile takes so much longer than visiting it that it is worth caching.
    expensive = False
    #: A hash that fixes every entry, or None if only reading them can.
    identity: str | None = None
    #: For a source whose tiles are lists of pairs: the boundaries of its chunks of whole rows, and
    #: the number of pairs in each chunk.
    listed: tuple[Array, Array] | None = None

    @property
    def size(self) -> int:
        """How many entries a pass over all of it visits."""
        return max(int(self.listed[1].sum()), 1) if self.listed else self.shape[0] * self.shape[1]

    @abstractmethod
    def reader(self, rows: slice, cols: slice, hold: Hold) -> Any:
        """A Dask task, or a plain value, that evaluates to a `Reader` of this region."""

    def alias(self) -> str | None:
        """The `identity` that the same entries have in another form. It may be slow to find."""
        return None

    def revision(self) -> Hashable:
        """A value that changes when the entries do, without reading them; None if there is none."""
        return self.identity

    def reproducible(self) -> "Source":
        """The same source, at whatever price makes its entries the same for every tiling."""
        return self

    def staged(self, store: WorkStore) -> "Source | None":
        """A copy in the work store, if this source has a form of its own for that."""
        return None

    def graph(self) -> Mapping[Any, Any]:
        """The Dask tasks that readers depend on."""
        return {}


@dataclass(frozen=True)
class Block:
    """A `Reader` of an array in memory. Its tiles have native byte order and the working dtype."""

    values: Array

    def __call__(self, rows: Pick, cols: Pick) -> Array:
        dtype = working_dtype(self.values.dtype)
        if self.values.dtype == dtype:
            return dense(subtile(self.values, rows, cols))
        return np.ascontiguousarray(self.values[rows][:, cols], dtype)


@dataclass(frozen=True)
class Adjustment:
    """`function(tile, row_data, col_data)` gives a new tile. `label` identifies it.

    The tile is dense, unless the source is a list of pairs.
    """

    label: str
    function: Callable[[Any, Any, Any], Any]
    row_data: Array | None = None
    col_data: Array | None = None


@dataclass(frozen=True)
class Matrix:
    """A source's entries, after each of some elementwise adjustments in turn."""

    source: Source
    adjustments: tuple[Adjustment, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    @property
    def functions(self) -> tuple[Callable[[Array, Any, Any], Array], ...]:
        return tuple(adjustment.function for adjustment in self.adjustments)

    def extras(self, axis: int) -> list[Array | None]:
        """Each adjustment's data for the rows (axis 0), or for the columns."""
        return [(own.row_data, own.col_data)[axis] for own in self.adjustments]

    def adjusted(self, adjustment: Adjustment) -> Self:
        return replace(self, adjustments=(*self.adjustments, adjustment))

    def fingerprint(self, digest: int, identity: str | None = None) -> str:
        """Identify this matrix, given the digest of its source's entries or another `identity`."""
        data = [(a.label, a.row_data, a.col_data) for a in self.adjustments]
        entries = identity or self.source.identity or digest % 2**64
        return content_hash(self.shape, self.dtype.name, entries, *sum(data, ()))
