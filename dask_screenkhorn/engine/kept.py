"""Regions of a dear cost that are made once, and then read from memory."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Pick
from ..costs.cost import Reader
from ..kernels.tiles import Tile, dense, subtile
from .blas import single_threaded_blas
from .folding import Cutting
from .holdings import Holdings
from .layout import Band
from .tiles import Strip, sliced, spans


class Slab(NamedTuple):
    """The chosen entries of one region, and the digests of what they were made from."""

    values: Array
    digests: Counter[tuple[int, int]]


class Kept(Holdings):
    """Slabs, by the corners of their regions in the cost."""

    def __init__(self, site: Any) -> None:
        super().__init__("keep", site)
        self.regions: dict[tuple[int, int], tuple[Band, Band]] = {}
        self._edges = np.empty(0, int), np.empty(0, int)

    @property
    def breaks(self) -> tuple[Array, Array] | None:
        """Where a layout's regions must end, so that each lies within one slab or outside all."""
        return self._edges if self.regions else None

    def sizes(self, itemsize: int) -> dict[tuple[int, int], int]:
        return {key: itemsize * len(r.index) * len(c.index) for key, (r, c) in self.regions.items()}

    def choose(self, rows: list[Band], cols: list[Band], entries: int) -> None:
        """Take on more regions, while all that are kept have at most this many entries."""
        entries -= sum(self.sizes(1).values())
        new = [(r, c) for r in rows for c in cols if self.holding(r, c) is None]
        for r, c in new:
            if (size := len(r.index) * len(c.index)) <= entries:
                self.regions[r.span.start, c.span.start], entries = (r, c), entries - size
        down, across = (
            np.unique([end for bands in self.regions.values() for end in _ends(bands[axis])])
            for axis in (0, 1)
        )
        self._edges = down.astype(int), across.astype(int)

    def holding(self, rows: Band, cols: Band) -> tuple[int, int] | None:
        """The slab that a region lies in."""
        if (corner := (rows.span.start, cols.span.start)) in self.regions:
            return corner
        for key, (r, c) in self.regions.items():
            if r.span.start <= corner[0] < r.span.stop and c.span.start <= corner[1] < c.span.stop:
                return key
        return None

    def release(self) -> None:
        super().release()
        self.regions = {}


def _ends(band: Band) -> tuple[int, int]:
    return band.span.start, band.span.stop


def make_slab(reader: Reader, cutting: Cutting, rows: Strip, cols: Strip, dtype: Any) -> Slab:
    tiles, values = cutting.tiles.reading(reader), np.empty((len(rows.side), len(cols.side)), dtype)
    with single_threaded_blas:
        for i in spans(cutting.rows):
            for j in spans(cutting.cols):
                values[i, j] = dense(tiles.load(rows[i], cols[j]))
    return Slab(values, tiles.digests)


class SlabReader:
    """`rows` and `cols` are the slab's own, counted from the corner of the region to be read."""

    def __init__(self, slab: Slab, rows: Array, cols: Array) -> None:
        (self._values, self.digests), self._rows, self._cols = slab, rows, cols

    def __call__(self, rows: Pick, cols: Pick) -> Tile:
        return subtile(self._values, _among(self._rows, rows), _among(self._cols, cols))


def _among(index: Array, pick: Pick) -> Pick:
    if isinstance(pick, slice):
        return slice(*index.searchsorted((pick.start, pick.stop)).tolist())
    return sliced(index.searchsorted(pick))
