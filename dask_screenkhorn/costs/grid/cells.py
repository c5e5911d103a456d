"""One side of a cost on a grid: a box of cells, some of which take part."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...arrays import Array


class Axis(NamedTuple):
    """`size` places at first, first + step and so on, in units of the user's cells."""

    size: int
    first: float = 0.0
    step: float = 1.0

    @property
    def places(self) -> Array:
        return self.first + self.step * np.arange(self.size)


@dataclass(frozen=True)
class Cells:
    """A box, and a mask of the cells in it that are points. The points are in C order."""

    axes: tuple[Axis, ...]
    mask: Array | None = None  # None if they all are

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def count(self) -> int:
        return math.prod(self.shape) if self.mask is None else int(np.count_nonzero(self.mask))

    @classmethod
    def within(cls, axes: tuple[Axis, ...], mask: Array) -> "Cells":
        """The marked cells of a box, in the least box that holds them."""
        spans = []
        for k in range(mask.ndim):
            used = np.flatnonzero(mask.any(axis=tuple(set(range(mask.ndim)) - {k})))
            spans.append(slice(int(used[0]), int(used[-1]) + 1) if used.size else slice(0, 1))
        own = tuple(
            Axis(span.stop - span.start, axis.first + axis.step * span.start, axis.step)
            for axis, span in zip(axes, spans, strict=True)
        )
        mask = mask[tuple(spans)]
        return cls(own, None if mask.all() else mask.copy())

    def subset(self, points: Array) -> "Cells":
        """Keep these points, which are given as increasing indices."""
        if len(points) == self.count:
            return self
        kept = np.zeros(self.count, bool)
        kept[points] = True
        return Cells.within(self.axes, self.boxed(kept, False))

    def boxed(self, values: Array, fill: float) -> Array:
        """Put values, whose last axis runs over the points, in their cells. It may be a view."""
        if self.mask is None:
            return values.reshape(*values.shape[:-1], *self.shape)
        out = np.full((*values.shape[:-1], *self.shape), fill, values.dtype)
        for k in np.ndindex(values.shape[:-1]):
            out[k][self.mask] = values[k]
        return out

    def picked(self, box: Array) -> Array:
        """The inverse of `boxed`."""
        flat = box.reshape(*box.shape[: box.ndim - len(self.axes)], -1)
        return flat if self.mask is None else flat.compress(self.mask.ravel(), axis=-1)

    def places(self, which: Array) -> list[Array]:
        """Where the points that a mask marks lie on each axis, in units of the user's cells."""
        found = np.nonzero(self.boxed(which, False))
        return [axis.first + axis.step * own for axis, own in zip(self.axes, found, strict=True)]
