"""The Gibbs kernel of a cost, as a Dask array and in zarr."""

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..costs.opening import open_matrix
from ..engine.current import current_runner
from ..engine.lazy import Chunks, chunk_shape, lazy_matrix
from ..engine.passes import Side
from ..engine.writing import check_target, write_matrix
from ..errors import AccuracyWarning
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
    Writing warns with `AccuracyWarning` if entries underflow, which would forbid those pairs.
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
        counts = write_matrix(
            runner, K, location, _count_tiny, overwrite=overwrite, holds="kernel", reg=reg
        )
    if tiny := sum(counts):
        warnings.warn(
            f"{tiny:,} entries of the kernel are zero or have underflowed in {cost.dtype}, and a "
            "zero forbids its pair. Unless their costs are inf, solve from the cost or raise reg",
            AccuracyWarning,
            stacklevel=2,
        )
    return lazy_matrix(
        open_matrix(store, options=storage_options)[0], chunks=chunk_shape(K.chunksize)
    )


def _exponentiate(reg: float, tile: Tile, rows: Side, cols: Side) -> Array:
    costs = dense(tile)
    check_entries(costs, rows.index, cols.index)
    if (least := costs.min()) < -reg * np.log(np.finfo(costs.dtype).max):
        raise ValueError(f"exp(-M/reg) overflows where M is {least}; add a constant to M")
    return np.exp(np.divide(costs, -reg, dtype=np.float64)).astype(costs.dtype, copy=False)


def _count_tiny(block: Array) -> int:
    return int(np.count_nonzero(block < np.finfo(block.dtype).tiny))
