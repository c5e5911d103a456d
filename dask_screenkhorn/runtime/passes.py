"""The one primitive: visit the tiles of a matrix, and merge what each visit finds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..arrays import Array
from ..kernels.masks import TileMask
from ..kernels.tiles import Tile, readonly, transposed

ROWS, COLS, WHOLE = range(3)

Vectors: TypeAlias = Mapping[str, Array]
Results: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Side:
    """What a visit is told about its tile's rows, or its columns."""

    start: int  # position of the first among all that were chosen
    index: Array  # positions in the matrix
    vectors: Vectors  # their part of the pass's vectors

    def __getitem__(self, name: str) -> Array:
        return self.vectors[name]

    def __len__(self) -> int:
        return len(self.index)


class Field(NamedTuple):
    """One result of a pass, and how two tiles' values of it merge.

    With `empty`, it is a vector along `side`, and has that value where no tile was visited.
    Without, it is one merged object, and `side` only chooses whether its parts merge first by band
    of rows, by band of columns, or in any order.
    """

    side: int
    merge: Callable[[Any, Any], Any]
    empty: Any = None


def summed(side: int) -> Field:
    return Field(side, np.add, None if side == WHOLE else 0)


@dataclass(frozen=True)
class Pass:
    """`visit(tile, rows, cols)` returns a value for each field, by name."""

    name: str
    visit: Callable[..., Results]
    fields: Mapping[str, Field]
    rows: Vectors = field(default_factory=dict)
    cols: Vectors = field(default_factory=dict)
    #: About how many numbers it holds for each row or column.
    width: int = 1
    #: The cells to visit, if not all.
    tile_mask: TileMask | None = None
    #: The visit makes nothing of a tile's size. It is then given larger tiles where those take no
    #: memory, with their own part of the tile mask as `tile_mask=`.
    streams: bool = False

    def transposed(self) -> "Pass":
        """The same work on the transposed matrix, with rows and columns exchanged throughout."""
        opposite = {ROWS: COLS, COLS: ROWS, WHOLE: WHOLE}
        return replace(
            self, visit=partial(_on_transpose, self.visit), rows=self.cols, cols=self.rows,
            fields={k: own._replace(side=opposite[own.side]) for k, own in self.fields.items()},
            tile_mask=self.tile_mask and self.tile_mask.transposed(), streams=False,
        )  # fmt: skip


def _on_transpose(visit: Callable[..., Results], tile: Tile, rows: Side, cols: Side) -> Results:
    return visit(readonly(transposed(tile)), cols, rows)
