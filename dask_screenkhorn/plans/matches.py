"""A plan's largest entries: the best few of each point, or enough to keep most of its mass."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from dask.utils import format_bytes, parse_bytes

from ..arrays import Array
from ..io.arguments import count, positive
from ..io.limits import driver_memory
from .coupling import Coupling
from .largest import OCTAVES, above, count_octaves, largest

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ENTRY_BYTES = 16  # of the result; building it takes up to four times as much


def checked_k(k: int, axis: int, shape: tuple[int, int]) -> tuple[int, int]:
    """The arguments of `top_k`, with the axis as 0 or 1."""
    if axis not in (0, 1, -1, -2):
        raise ValueError(f"axis must be 1 (each row's best columns) or 0, not {axis!r}")
    if (k := count(k, "k")) > (size := shape[axis]):
        raise ValueError(f"k is {k}, but there are only {size} {('rows', 'columns')[axis]}")
    return k, axis % 2


def top_k(coupling: Coupling, k: int, axis: int, progress: bool | None) -> tuple[Array, Array]:
    """Indices and weights of the k largest entries along `axis`, in one pass."""
    (k, axis), problem = checked_k(k, axis, coupling.problem.shape), coupling.problem
    with coupling.open(progress, 4 * k) as tiles:
        best = largest(tiles, coupling.conditional(1 - axis), k)
    weights = np.exp(coupling.potentials[1 - axis][:, None] - best.loss)
    return problem.spread(1 - axis, best.positions, -1), problem.spread(1 - axis, weights)


def to_sparse(
    coupling: Coupling, mass: float, max_bytes: int | str | None, progress: bool | None
) -> "csr_array":
    """The fewest entries of each row that hold `mass` of it. One pass counts, and one collects."""
    from scipy.sparse import csr_array

    if positive(mass, "mass") > 1:
        raise ValueError(f"mass is a share of each row, at most 1, not {mass!r}")
    limit = driver_memory() // 8 if max_bytes is None else parse_bytes(max_bytes)
    plan = coupling.conditional(0)
    with coupling.open(progress, 2 * OCTAVES) as tiles:
        # Entries this small cannot add up to what a row may leave out.
        shares, counts = count_octaves(tiles, plan, 0.1 * (1 - mass) / tiles.shape[1])
        last = np.minimum((shares < mass + 1e-9).sum(axis=1), OCTAVES - 1)
        entries = int(np.take_along_axis(counts, last[:, None], axis=1).sum())
        if ENTRY_BYTES * entries > limit:
            raise ValueError(
                f"keeping {mass:g} of each row takes up to {entries:,} entries, "
                f"{format_bytes(ENTRY_BYTES * entries)}, and the limit is {format_bytes(limit)}. "
                "Lower mass, raise max_bytes, or use top_k"
            )
        floors = np.where(last < OCTAVES - 1, 0.5 ** (last + 1.0) * (1 - 1e-12), 0)
        pieces = above(tiles, plan, floors)
    rows, cols, values = (np.concatenate(part) for part in zip(*pieces, strict=True))
    del pieces
    matrix = csr_array((values, (rows, cols)), coupling.problem.shape)
    del rows, cols, values
    return _trim(matrix, mass, coupling.marginal(0))


def _trim(shares: "csr_array", mass: float, marginal: Array) -> "csr_array":
    """Drop what each row does not need of its last octave, and turn shares into masses."""
    for i, (start, stop) in enumerate(pairwise(shares.indptr.tolist())):
        row = shares.data[start:stop]
        if mass < 1:
            order = np.argsort(-row, kind="stable")
            row[order[np.searchsorted(np.cumsum(row[order]), mass) + 1 :]] = 0
        row *= marginal[i]
    shares.eliminate_zeros()
    return shares
