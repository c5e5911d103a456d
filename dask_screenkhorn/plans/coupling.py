"""What a result holds: two potentials and a cost, or the entries of a sparse plan."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..costs.cost import Cost, Offsets, restored
from ..costs.linearised import Linear
from ..costs.passes.pricing import Arcs
from ..costs.passes.products import Conditional
from ..costs.tiled import TiledCost, sorted_tiles, tiled
from ..kernels.tiles import Tile, dense
from ..problem import Problem
from ..runtime.arrays import Chunks
from ..runtime.memory import Needs
from ..runtime.passes import Side

if TYPE_CHECKING:
    import dask.array as da


@dataclass(frozen=True)
class SolvedProblem(ABC):
    """A problem, and the cost that it was solved on."""

    problem: Problem
    source: Cost | str  # the cost on the problem's support, or why there is none
    fingerprint: str
    recipe: Mapping[str, Any] | None  # how `load` finds the cost again

    @property
    def cost(self) -> Cost:
        if isinstance(self.source, str):
            raise ValueError(f"this needs the cost, but {self.source}; pass it with load(path, M)")
        return self.source

    @property
    def tiles(self) -> TiledCost:
        return tiled(self.cost)

    @abstractmethod
    def marginal(self, axis: int) -> Array:
        """Return one marginal of the plan, including the points of zero weight."""

    def sent(self) -> Array:
        """The mass that each source moves, from which follows what it keeps."""
        return self.marginal(0)


@dataclass(frozen=True)
class Coupling(SolvedProblem):
    """An entropic plan P = exp(f + g - M/reg). Its vectors cover the points of positive weight."""

    potentials: tuple[Array, Array]
    log_marginals: tuple[Array, Array]
    offsets: Offsets | None = None  # the potentials are for the cost less these constants
    linear: Linear | None = None  # fused Gromov-Wasserstein's cost, built on that of `recipe`

    @property
    def true_potentials(self) -> tuple[Array, Array]:
        """The potentials for the user's own cost. They are rounded if it has huge entries."""
        return restored(self.potentials, self.offsets, self.problem.reg)

    def open(self, progress: bool | None, width: int = 1) -> AbstractContextManager[TiledCost]:
        """Bind the cost's tiles to the scheduler, for passes that hold `width` numbers a point."""
        return self.tiles.open(Needs(width=width), progress)

    def for_tiles(self) -> "Coupling":
        """The same plan, with its points in the order that lets a pass over tiles skip the most."""
        tiles, order = sorted_tiles(self.cost)
        if order is None:
            return self
        (f, g), (down, across), (rows, cols) = self.potentials, self.log_marginals, order
        return replace(
            self, problem=self.problem.on(tiles), source=tiles, potentials=(f[rows], g[cols]),
            log_marginals=(down[rows], across[cols]),
        )  # fmt: skip

    def reproducible(self) -> "Coupling":
        """The same plan, on a cost whose last bits do not depend on its tiling."""
        return replace(self, source=self.cost.reproducible())

    def conditional(self, axis: int) -> Conditional:
        """P with each row (axis 0) or column (axis 1) scaled to sum to 1.

        Its entries cannot overflow, and they stay accurate where the marginal underflows.
        """
        potentials, log_marginal = list(self.potentials), self.log_marginals[axis]
        potentials[axis] = potentials[axis] - np.where(log_marginal > -np.inf, log_marginal, np.inf)
        return Conditional(potentials[0], potentials[1], self.problem.reg, axis)

    def marginal(self, axis: int) -> Array:
        return self.problem.spread(axis, np.exp(self.log_marginals[axis]))

    def sent(self) -> Array:
        """A source below its price keeps nothing, or a high price would magnify the error."""
        problem, f = self.problem, self.potentials[0]
        if problem.unpriced.all():
            return self.marginal(0)
        logs = self.log_marginals[0] + np.maximum(problem.ceiling(0, f) - f, 0)
        return problem.spread(0, np.exp(np.minimum(logs, problem.log_weights[0])))

    def lazy(self, chunks: Chunks = None) -> "da.Array":
        """P as a Dask array."""
        f, g = (self.problem.spread(axis, self.potentials[axis], -np.inf) for axis in (0, 1))
        return self.tiles.lazy(partial(_block, self.problem.reg), {"f": f}, {"g": g}, chunks=chunks)


def _block(reg: float, tile: Tile, rows: Side, cols: Side) -> Array:
    f, g = rows["f"], cols["g"]
    block = np.divide(dense(tile), -reg, dtype=np.float64)
    # A point of zero weight has no mass, whatever its costs are.
    block[f == -np.inf] = block[:, g == -np.inf] = 0
    block += g
    block += f[:, None]
    return np.exp(block, out=block).astype(tile.dtype, copy=False)


@dataclass(frozen=True)
class SparseCoupling(SolvedProblem):
    """A plan given by its entries, sorted by row and then column. Indices cover all the points."""

    arcs: Arcs
    masses: Array
    duals: tuple[Array, Array]
    lower: float
    gap: float
    temperature: float  # the reg of the entropic start, at which a similar problem can start

    def marginal(self, axis: int) -> Array:
        size = len((self.problem.a, self.problem.b)[axis])
        return np.bincount(self.arcs[axis], self.masses, size).astype(np.float64)
