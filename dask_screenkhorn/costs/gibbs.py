"""The Gibbs kernel exp(-M/reg): making one from a cost, and taking one in place of a cost."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array
from ..io.arguments import positive
from ..io.kinds import MatrixLike
from ..io.location import Location, Options, PathLike
from ..kernels.tiles import Tile, dense
from ..runtime.arrays import Chunks, check_target, chunk_shape, lazy_matrix, write_matrix
from ..runtime.passes import Side
from ..runtime.runner import Runner, current_runner
from ..runtime.source import Adjustment
from .opening import CostLike, as_cost, open_matrix
from .passes.summing import check_entries
from .tiled import TiledCost, tiled

if TYPE_CHECKING:
    import dask.array as da


class Kernel(TiledCost):
    """A kernel matrix in place of a cost: M = -reg * log K, so a zero forbids a pair.

    `K` and the options are as for `open_cost`. Prefer the cost where you have it: a kernel
    underflows to zero beyond M/reg = 87 in float32 and 708 in float64.
    """

    def __init__(
        self,
        K: MatrixLike,
        *,
        component: str | None = None,
        storage_options: Options = None,
        missing_chunks: str = "error",
    ) -> None:
        self._kernel, details = open_matrix(K, component, storage_options, missing_chunks)
        if details.get("holds") == "cost":
            raise ValueError("this store holds a cost, not a kernel; pass it without Kernel")
        self.reg: float | None = details.get("reg")
        default = self.prepared(0.0)
        super().__init__(default.matrix, default.recipe, default.labels)

    def prepared(self, reg: float, runner: Runner | None = None) -> TiledCost:
        reg = reg or self.reg or 1.0  # an unregularised plan is the same in any unit of cost
        if self.reg is not None and not math.isclose(reg, self.reg, rel_tol=1e-9):
            raise ValueError(
                f"this kernel was made with reg={self.reg}, and its plan is the one for that "
                f"value, not for reg={reg}; pass reg={self.reg} or solve from the cost"
            )
        kernel, (n, m) = self._kernel, self._kernel.shape
        adjustment = Adjustment(f"kernel {reg}", partial(_to_cost, reg), np.arange(n), np.arange(m))
        recipe = kernel.recipe and {**kernel.recipe, "kernel": True}
        return TiledCost(kernel.matrix.adjusted(adjustment), recipe, kernel.labels)

    def __repr__(self) -> str:
        return f"Kernel({self.shape[0]} × {self.shape[1]}, {self.dtype})"


def _to_cost(reg: float, K: Array, rows: Array, cols: Array) -> Array:
    if not (K.min() >= 0 and K.max() < np.inf):
        i, j = np.argwhere(~((K >= 0) & (np.inf > K)))[0]
        raise ValueError(
            f"K[{rows[i]}, {cols[j]}] is {K[i, j]}; a kernel is finite and not negative"
        )
    with np.errstate(divide="ignore"):
        return -reg * np.log(K)


def gibbs_kernel(
    M: CostLike,
    reg: float,
    store: PathLike | None = None,
    *,
    chunks: Chunks = None,
    overwrite: bool = False,
    storage_options: Options = None,
    progress: bool | None = None,
) -> "da.Array":
    """K = exp(-M/reg) as a chunked Dask array: lazy, or written to zarr at `store` and read back.

    The solvers do not need it, since they exponentiate faster than a stored kernel can be read.
    A block in which a finite cost underflows raises `ValueError`, since a zero forbids its pair.
    `storage_options` are those of `store`, which also keeps the labels of `M`.
    """
    reg, chunks = positive(reg, "reg"), chunk_shape(chunks)
    if store is None and (overwrite or storage_options or progress):
        raise ValueError("overwrite, storage_options and progress apply only with a store")
    with current_runner(progress) as runner:
        cost = tiled(as_cost(M).prepared(reg, runner))
    K = lazy_matrix(cost.matrix, partial(_exponentiate, reg), chunks=chunks)
    if store is None:
        return K
    location = Location.of(store, storage_options)
    check_target(location, cost.shape, cost.dtype, overwrite)
    with current_runner(progress) as runner:
        write_matrix(
            runner, K, location, overwrite=overwrite, labels=cost.labels, holds="kernel", reg=reg
        )
    return lazy_matrix(
        open_matrix(store, options=storage_options)[0].matrix, chunks=chunk_shape(K.chunksize)
    )


def _exponentiate(reg: float, tile: Tile, rows: Side, cols: Side) -> Array:
    costs = dense(tile)
    check_entries(costs, rows.index, cols.index)
    limits = np.finfo(costs.dtype)
    if (least := costs.min()) < -reg * np.log(limits.max):
        raise ValueError(f"exp(-M/reg) overflows where M is {least}; add a constant to M")
    K = np.exp(np.divide(costs, -reg, dtype=np.float64)).astype(costs.dtype, copy=False)
    if K.min() < limits.tiny and (lost := costs[(limits.tiny > K) & (costs < np.inf)]).size:
        raise ValueError(
            f"exp(-M/reg) underflows in {costs.dtype} where M is {lost.max():.6g}, and a zero in a "
            "kernel forbids its pair. Solve from the cost itself, or raise reg until M/reg is "
            f"below {-np.log(limits.tiny):.0f}, or give inf to the pairs that you mean to forbid"
        )
    return np.asarray(K)
