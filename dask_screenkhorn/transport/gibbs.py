"""The Gibbs kernel of a cost, as a Dask array and in zarr."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..costs.opening import open_matrix
from ..engine.current import current_runner
from ..engine.lazy import Chunks, chunk_shape, lazy_matrix
from ..engine.passes import Side
from ..engine.writing import check_target, write_matrix
from ..io.arguments import positive
from ..io.location import Location, Options, PathLike
from ..kernels.tiles import Tile, dense
from .forms import as_cost
from .summing import check_entries

if TYPE_CHECKING:
    import dask.array as da


def gibbs_kernel(
    M: Any,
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
    `storage_options` are those of `store`.
    """
    reg, chunks = positive(reg, "reg"), chunk_shape(chunks)
    if store is None and (overwrite or storage_options or progress):
        raise ValueError("overwrite, storage_options and progress apply only with a store")
    cost, _ = as_cost(M, reg, progress)
    K = lazy_matrix(cost, partial(_exponentiate, reg), chunks=chunks)
    if store is None:
        return K
    location = Location.of(store, storage_options)
    check_target(location, cost.shape, cost.dtype, overwrite)
    with current_runner(progress) as runner:
        write_matrix(runner, K, location, overwrite=overwrite, holds="kernel", reg=reg)
    return lazy_matrix(
        open_matrix(store, options=storage_options)[0], chunks=chunk_shape(K.chunksize)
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
