"""A plan that is never built: two potentials and a cost."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from ..arrays import Array
from ..costs.cost import Cost
from ..engine.current import open_engine
from ..engine.engine import Engine
from ..engine.lazy import Chunks, lazy_matrix
from ..engine.passes import Method, Pass, Results, Side
from ..kernels.products import exponentiate
from ..kernels.tiles import BLOCK, Tile, dense
from ..transport.problem import Problem


@dataclass(frozen=True)
class Coupling:
    """P = exp(f + g - M/reg). Its vectors cover the points of positive weight alone."""

    problem: Problem
    source: Cost | str  # the cost, or why there is none
    fingerprint: str
    potentials: tuple[Array, Array]
    log_marginals: tuple[Array, Array]
    recipe: Mapping[str, Any] | None  # how `load` finds the cost again

    @property
    def cost(self) -> Cost:
        if isinstance(self.source, str):
            raise ValueError(f"this needs the cost, but {self.source}; pass it with load(path, M)")
        return self.source

    def engine(self, progress: bool | None, width: int = 1) -> AbstractContextManager[Engine]:
        """An engine that refuses a cost that has changed since the solve."""
        support, expected = self.problem.support, self.fingerprint
        return open_engine(self.cost, support, width=width, expected=expected, progress=progress)

    def reproducible(self) -> "Coupling":
        """The same plan, on a cost whose last bits do not depend on its tiling."""
        return replace(self, source=replace(self.cost, source=self.cost.source.reproducible()))

    def verify(self, progress: bool | None) -> None:
        """Check the cost's fingerprint, with a pass if nothing else can tell."""
        with self.engine(progress) as engine:
            if engine.fingerprint is None:
                engine.run(Pass("verify", Method(_nothing)))

    def conditional(self, axis: int) -> tuple[Array, Array]:
        """Potentials of P with each row (axis 0) or column (axis 1) scaled to sum to 1.

        Its entries cannot overflow, and they stay accurate where the marginal underflows.
        """
        potentials, log_marginal = list(self.potentials), self.log_marginals[axis]
        potentials[axis] = potentials[axis] - np.where(log_marginal > -np.inf, log_marginal, np.inf)
        return potentials[0], potentials[1]

    def marginal(self, axis: int) -> Array:
        return self.problem.spread(axis, np.exp(self.log_marginals[axis]), 0.0)

    def lazy(self, chunks: Chunks = None) -> da.Array:
        """P as a Dask array."""
        f, g = (self.problem.spread(axis, self.potentials[axis], -np.inf) for axis in (0, 1))
        return lazy_matrix(self.cost, partial(_block, self.problem.reg), (f,), (g,), chunks=chunks)


def plan_tile(reg: float, tile: Tile, rows: Side, cols: Side, dtype: Any = None) -> Array:
    """exp(f + g - tile/reg), where each side's first vector is its potential. At most about 1."""
    out = np.empty(tile.shape, dtype or tile.dtype)
    exponentiate(
        tile, np.empty(BLOCK, tile.dtype), rows.data[0].copy(), cols.data[0].copy(), reg, out
    )
    return out


def _nothing(*_: object) -> tuple[Results, Results]:
    return (), ()


def _block(reg: float, tile: Tile, rows: Side, cols: Side) -> Array:
    f, g = rows.data[0], cols.data[0]
    block = np.divide(dense(tile), -reg, dtype=np.float64)
    # A point of zero weight has no mass, whatever its costs are.
    block[f == -np.inf] = block[:, g == -np.inf] = 0
    block += g
    block += f[:, None]
    return np.exp(block, out=block).astype(tile.dtype, copy=False)
