"""A plan that is never built: two potentials and a cost."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..costs.cost import Cost
from ..engine.lazy import Blockwise, Chunks, lazy_matrix
from ..engine.memory import Needs
from ..engine.passes import Side, Vectors
from ..kernels.tiles import Tile, dense
from ..transport.offsets import Offsets
from ..transport.operator import Operator, Passes
from ..transport.problem import Problem
from ..transport.products import Conditional
from ..transport.quadratic import Linear

if TYPE_CHECKING:
    import dask.array as da


@dataclass(frozen=True)
class Posed(ABC):
    """A problem, and the cost that it was solved on."""

    problem: Problem
    source: Operator | str  # over the cost, or why there is none
    fingerprint: str
    recipe: Mapping[str, Any] | None  # how `load` finds the cost again

    @property
    def operator(self) -> Operator:
        if isinstance(self.source, str):
            raise ValueError(f"this needs the cost, but {self.source}; pass it with load(path, M)")
        return self.source

    @property
    def cost(self) -> Cost:
        return self.operator.cost

    def verify(self, progress: bool | None) -> None:
        self.operator.verify(progress)

    @abstractmethod
    def marginal(self, axis: int) -> Array:
        """Of the plan, for all the points of a side."""


@dataclass(frozen=True)
class Coupling(Posed):
    """P = exp(f + g - M/reg). Its vectors cover the points of positive weight alone."""

    potentials: tuple[Array, Array]
    log_marginals: tuple[Array, Array]
    offsets: Offsets | None = None  # if any, the potentials are for the cost less these
    linear: Linear | None = None  # if any, the cost is this, on the one that `recipe` describes

    def passes(
        self, progress: bool | None, width: int = 1, *, reorder: bool = True
    ) -> AbstractContextManager[Passes]:
        """Passes that refuse a cost that has changed since the solve."""
        return self.operator.open(Needs(width=width), progress, reorder=reorder)

    def reproducible(self) -> "Coupling":
        """The same plan, on a cost whose last bits do not depend on its tiling."""
        if (source := self.cost.source.reproducible()) is self.cost.source:
            return self
        cost = replace(self.cost, source=source)
        operator = Operator(cost, self.problem.support, self.fingerprint, self.offsets)
        return replace(self, source=operator)

    def paid(self, rows: Array, cols: Array) -> float:
        """What passes leave out of the cost of a plan with these marginals."""
        return self.offsets.paid(rows, cols) if self.offsets else 0.0

    def conditional(self, axis: int) -> Conditional:
        """P with each row (axis 0) or column (axis 1) scaled to sum to 1.

        Its entries cannot overflow, and they stay accurate where the marginal underflows.
        """
        potentials, log_marginal = list(self.potentials), self.log_marginals[axis]
        potentials[axis] = potentials[axis] - np.where(log_marginal > -np.inf, log_marginal, np.inf)
        return Conditional(potentials[0], potentials[1], self.problem.reg, axis)

    def marginal(self, axis: int) -> Array:
        return self.problem.spread(axis, np.exp(self.log_marginals[axis]), 0.0)

    def lazy(self, chunks: Chunks = None) -> "da.Array":
        """P as a Dask array."""
        f, g = (self.problem.spread(axis, self.potentials[axis], -np.inf) for axis in (0, 1))
        return self.blockwise(partial(_block, self.problem.reg), {"f": f}, {"g": g}, chunks=chunks)

    def blockwise(
        self, function: Blockwise, rows: Vectors, cols: Vectors, **options: Any
    ) -> "da.Array":
        """A Dask array made from the cost, each of whose blocks checks that it is unchanged."""
        fingerprint, cost = self.operator.digests(), self.operator.reduced(self.cost)
        return lazy_matrix(cost, function, rows, cols, fingerprint=fingerprint, **options)


def _block(reg: float, tile: Tile, rows: Side, cols: Side) -> Array:
    f, g = rows["f"], cols["g"]
    block = np.divide(dense(tile), -reg, dtype=np.float64)
    # A point of zero weight has no mass, whatever its costs are.
    block[f == -np.inf] = block[:, g == -np.inf] = 0
    block += g
    block += f[:, None]
    return np.exp(block, out=block).astype(tile.dtype, copy=False)
