"""Products and means under a plan as lazy Dask arrays, for values too large for the driver."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..costs.points.lazy import LazyPoints
from ..io.arrays import finite_array
from ..io.graphs import checked_graph
from ..kernels.tiles import dense
from ..logs import finite_or_zero
from ..runtime.engine import OneTile
from ..runtime.source import Reader
from .averages import averages

if TYPE_CHECKING:
    import dask.array as da

BLOCK_VALUES = 2**22  # in a block of values or of a result
SIDE = 2**11  # of a tile between new points and targets


def block_height(width: int) -> int:
    return max(BLOCK_VALUES // max(width, 1), 1)


def checked_rows(values: "da.Array", name: str) -> "da.Array":
    """The values as a matrix in blocks of whole rows, which refuse NaN when they are computed."""
    values = checked_graph(values, name).rechunk(dict.fromkeys(range(1, values.ndim), -1))
    values = by_blocks(partial(_finite, name), values, values.dtype)
    return values[:, None] if values.ndim == 1 else values


def by_blocks(function: Callable[[Array, int], Array], array: "da.Array", dtype: Any) -> "da.Array":
    """Apply a function to each block of rows and the number of its first row."""
    meta = np.empty((0,) * array.ndim, dtype)
    return array.map_blocks(_with_first, function=function, dtype=dtype, meta=meta)


def _with_first(block: Array, function: Callable[[Array, int], Array], block_info: Any) -> Array:
    return function(block, block_info[0]["array-location"][0][0])


def _finite(name: str, block: Array, first: int) -> Array:
    return finite_array(block, name, first)


def product(plan: "da.Array", matrix: "da.Array", scale: Array | None) -> "da.Array":
    """`plan @ matrix`, with each row times its `scale`, or for None divided by the plan's sum."""
    import dask.array as da

    matrix, width = matrix.rechunk((plan.chunks[1], -1)), matrix.shape[1]
    parts = da.blockwise(
        _multiply, "ijk", plan, "ij", matrix, "jk", adjust_chunks={"j": 1, "k": width + 1},
        meta=np.empty((0, 0, 0)),
    )  # fmt: skip
    total = parts.sum(axis=1)
    if scale is None:
        return total[:, 1:] / np.where(total[:, :1] > 0, total[:, :1], 1)
    return total[:, 1:] * da.from_array(scale[:, None], (plan.chunks[0], 1))


def _multiply(plan: Any, matrix: Array) -> Array:
    """A block's row sums, and then its product."""
    single = plan.dtype == matrix.dtype == np.float32
    values = np.empty((len(matrix), matrix.shape[1] + 1), np.float32 if single else np.float64)
    values[:, 0], values[:, 1:] = 1, matrix
    return np.asarray(plan @ values, np.float64)[:, None]


def means(
    compare: Callable[[Array, Array], Reader],
    points: "da.Array",
    others: Array | LazyPoints,
    potential: Array,
    reg: float,
    matrix: "da.Array",
) -> "da.Array":
    """The mean of `matrix` under each point's row of exp(potential - C/reg), as `averages` has it.

    `compare` gives the cost C from the embedded `points` and `others`.
    """
    import dask.array as da

    width = matrix.shape[1]
    side = min(SIDE, block_height(max(width, points.shape[1])))
    targets = others.to_dask() if isinstance(others, LazyPoints) else da.from_array(others, side)
    parts = da.blockwise(
        partial(_average, compare, reg), "ijk", points.rechunk((side, -1)), "id",
        targets.rechunk((side, -1)), "jd", da.from_array(potential, side), "j",
        matrix.rechunk((side, -1)), "jk", adjust_chunks={"j": 1, "k": width + 1},
        concatenate=True, meta=np.empty((0, 0, 0)),
    )  # fmt: skip
    total = da.reduction(parts, _mixed, _mixed, axis=1, dtype=np.float64, meta=np.empty((0, 0)))
    return total[:, 1:]


def _average(
    compare: Callable[[Array, Array], Reader],
    reg: float,
    x: Array,
    y: Array,
    potential: Array,
    matrix: Array,
) -> Array:
    if not (used := np.flatnonzero(potential > -np.inf)).size:
        return np.tile(np.r_[-np.inf, np.zeros(matrix.shape[1])], (len(x), 1, 1))
    tile = dense(compare(np.ascontiguousarray(x, y.dtype), y[used])(slice(None), slice(None)))
    found = averages(OneTile(tile), potential[used], reg, matrix[used], 0)
    return np.column_stack([found.log_sums, found.values])[:, None]


def _mixed(parts: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    """Join means that each come after the log of their total weight."""
    logs = np.logaddexp.reduce(parts[..., :1], axis[0], keepdims=True)
    shares = np.exp(parts[..., :1] - finite_or_zero(logs))
    joined = np.concatenate([logs, (shares * parts[..., 1:]).sum(axis, keepdims=True)], -1)
    return joined if keepdims else joined.squeeze(axis)
