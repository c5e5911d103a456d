"""A cost is a source of tiles, and the elementwise adjustments to make to each one."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from ..arrays import Array, Pick
from ..kernels.tiles import Tile

TILE = 2**22  # entries that a tile aims for: far above the overhead of a call, and within cache

# On a worker: the tile at some rows and columns, counted from the corner of a region.
Reader: TypeAlias = Callable[[Pick, Pick], Tile]

# On the driver: make data available to tasks under a name, and get a reference to it.
Hold: TypeAlias = Callable[[Hashable, Any], Any]


def working_dtype(dtype: Any, name: str = "M") -> np.dtype[Any]:
    """float32 for float32, and float64 for any other real type."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {dtype}")
    return np.dtype(np.float32 if (dtype.kind, dtype.itemsize) == ("f", 4) else np.float64)


def content_hash(*parts: object) -> str:
    """A short hash of arrays and of plain values."""
    digest = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(np.ascontiguousarray(part).data if is_array else repr(part).encode())
    return digest.hexdigest()[:32]


class Source(ABC):
    """Where a cost's entries come from."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]

    #: Boundaries of the blocks that are read whole, by axis; None if any entry can be had alone.
    edges: tuple[Array, Array] | None = None
    #: Whether all of a region is in memory before its task starts.
    preloaded = False
    #: Whether a tile of whole rows takes no memory of its own.
    weightless = False
    #: Bytes that lie in the driver's memory and must be sent to workers.
    held_bytes = 0
    #: Scratch bytes that a task needs for each row and column of its region.
    bytes_per_point = 0
    #: Whether making a tile takes so much longer than visiting it that it is worth keeping.
    dear = False
    #: A hash that fixes every entry, or None if only reading them can.
    identity: str | None = None

    @abstractmethod
    def reader(self, rows: slice, cols: slice, hold: Hold) -> Any:
        """A Dask task, or a plain value, that evaluates to a `Reader` of this region."""

    def revision(self) -> Hashable:
        """A value that changes when the entries do, without reading them; None if there is none."""
        return self.identity

    def reproducible(self) -> "Source":
        """The same source, at whatever price makes its entries the same for every tiling."""
        return self

    def graph(self) -> Mapping[Any, Any]:
        """The Dask tasks that readers depend on."""
        return {}


@dataclass(frozen=True)
class Adjustment:
    """`function(tile, row_data, col_data)` gives a new dense tile. `label` identifies it."""

    label: str
    function: Callable[[Array, Any, Any], Array]
    row_data: Array | None = None
    col_data: Array | None = None


@dataclass(frozen=True)
class Cost:
    """An n × m cost that is never held whole. `open_cost` returns one."""

    source: Source
    adjustments: tuple[Adjustment, ...] = ()
    #: What `load` needs to open this cost again, where that is possible: JSON, and arrays.
    recipe: Mapping[str, Any] | None = field(default=None, repr=False)
    #: If its source is computed from points: `X`, `Y`, `metric`, `scale`, and how to read more.
    points: Mapping[str, Any] | None = field(default=None, repr=False)

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    @property
    def dear(self) -> bool:
        return self.source.dear

    @property
    def functions(self) -> tuple[Callable[[Array, Any, Any], Array], ...]:
        return tuple(adjustment.function for adjustment in self.adjustments)

    def extras(self, axis: int) -> list[Array | None]:
        """What each adjustment knows about the rows, or the columns."""
        return [(own.row_data, own.col_data)[axis] for own in self.adjustments]

    def adjusted(self, adjustment: Adjustment) -> "Cost":
        return replace(self, adjustments=(*self.adjustments, adjustment), recipe=None)

    def fingerprint(self, digest: int) -> str:
        """Identify this cost, given the digest of its source's entries."""
        data = [(a.label, a.row_data, a.col_data) for a in self.adjustments]
        entries = self.source.identity or digest % 2**64
        return content_hash(self.shape, self.dtype.name, entries, *sum(data, ()))

    def __repr__(self) -> str:
        return f"Cost({self.shape[0]} × {self.shape[1]}, {self.dtype})"
