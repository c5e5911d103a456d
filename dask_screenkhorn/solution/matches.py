"""A plan's largest entries: the best few of each point, or enough to keep most of its mass."""

from functools import partial
from itertools import pairwise

import numpy as np
from dask.utils import format_bytes, parse_bytes
from scipy.sparse import csr_array

from ..arrays import Array
from ..engine.passes import SUM, Field, Method, Pass, Results, Side, total
from ..engine.runner import driver_memory
from ..io.arguments import count, positive
from ..kernels.select import MATCH, best_matches, octaves
from ..kernels.tiles import BLOCK, Tile
from .coupling import Coupling, plan_tile

OCTAVES = 48  # a row's entries below 2**-47 of its mass are counted together
ENTRY_BYTES = 16  # of the result; building it takes up to four times as much


def top_k(coupling: Coupling, k: int, axis: int, progress: bool | None) -> tuple[Array, Array]:
    """Indices and weights of the k largest entries along `axis`, in one pass."""
    if axis not in (0, 1, -1, -2):
        raise ValueError(f"axis must be 1 (each row's best columns) or 0, not {axis!r}")
    axis, problem = axis % 2, coupling.problem
    if (k := count(k, "k")) > (size := coupling.cost.shape[axis]):
        raise ValueError(f"k is {k}, but there are only {size} {('rows', 'columns')[axis]}")
    method = Method(partial(_best, problem.reg, k), (Field(partial(_best_of, k)),))
    work = Pass("top k", method, (), (coupling.potentials[axis],))
    with coupling.engine(progress, 4 * k) as engine:
        (best,) = engine.run(work if axis else work.transposed(), 4 * k)[1 - axis]
    weights = np.exp(coupling.potentials[1 - axis][:, None] - best["loss"])
    indices = np.ascontiguousarray(best["col"])
    return problem.spread(1 - axis, indices, -1), problem.spread(1 - axis, weights, 0.0)


def _best(reg: float, k: int, tile: Tile, rows: Side, cols: Side) -> tuple[Results, Results]:
    best = np.empty((tile.shape[0], k), MATCH)
    best["loss"], best["col"] = np.inf, -1
    best_matches(
        tile, np.empty(BLOCK, tile.dtype), cols.data[0].copy(), reg, cols.index.copy(), best
    )
    return (_best_of(k, best),), ()


def _best_of(k: int, *lists: Array) -> Array:
    both = np.concatenate(lists, axis=1)
    return np.take_along_axis(both, np.lexsort((both["col"], both["loss"]))[:, :k], axis=1)


def to_sparse(
    coupling: Coupling, mass: float, max_bytes: int | str | None, progress: bool | None
) -> csr_array:
    """The fewest entries of each row that hold `mass` of it. One pass counts, and one collects."""
    if positive(mass, "mass") > 1:
        raise ValueError(f"mass is a share of each row, at most 1, not {mass!r}")
    limit = driver_memory() // 8 if max_bytes is None else parse_bytes(max_bytes)
    reg, (f, g) = coupling.problem.reg, coupling.conditional(0)
    with coupling.engine(progress, 2 * OCTAVES) as engine:
        counting = Pass("count entries", Method(partial(_octaves, reg), (SUM,)), (f,), (g,))
        (table,), _ = engine.run(counting, 2 * OCTAVES)
        shares, counts = np.cumsum(table, axis=2).transpose(1, 0, 2)
        last = np.minimum((shares < mass + 1e-9).sum(axis=1), OCTAVES - 1)
        entries = int(np.take_along_axis(counts, last[:, None], axis=1).sum())
        if ENTRY_BYTES * entries > limit:
            raise ValueError(
                f"keeping {mass:g} of each row takes up to {entries:,} entries, "
                f"{format_bytes(ENTRY_BYTES * entries)}, and the limit is {format_bytes(limit)}. "
                "Lower mass, raise max_bytes, or use top_k"
            )
        floors = np.where(last < OCTAVES - 1, 0.5 ** (last + 1.0) * (1 - 1e-12), 0)
        method = Method(partial(_above, reg), (total(list.__add__),))
        (pieces,), _ = engine.run(Pass("collect entries", method, (f, floors), (g,)))
    rows, cols, values = (np.concatenate(part) for part in zip(*pieces, strict=True))
    del pieces
    matrix = csr_array((values, (rows, cols)), coupling.cost.shape)
    del rows, cols, values
    return _trim(matrix, mass, coupling.marginal(0))


def _octaves(reg: float, tile: Tile, rows: Side, cols: Side) -> tuple[Results, Results]:
    return (octaves(plan_tile(reg, tile, rows, cols, np.float64), OCTAVES),), ()


def _above(reg: float, tile: Tile, rows: Side, cols: Side) -> tuple[Results, Results]:
    shares = plan_tile(reg, tile, rows, cols, np.float64)
    i, j = np.nonzero(shares > rows.data[1][:, None])
    return ([(rows.index[i].astype(np.int32), cols.index[j].astype(np.int32), shares[i, j])],), ()


def _trim(shares: csr_array, mass: float, marginal: Array) -> csr_array:
    """Drop what each row does not need of its last octave, and turn shares into masses."""
    for i, (start, stop) in enumerate(pairwise(shares.indptr.tolist())):
        row = shares.data[start:stop]
        if mass < 1:
            order = np.argsort(-row, kind="stable")
            row[order[np.searchsorted(np.cumsum(row[order]), mass) + 1 :]] = 0
        row *= marginal[i]
    shares.eliminate_zeros()
    return shares
