"""A plan's largest entries: the best few of each point, or enough to keep most of its mass."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from dask.utils import format_bytes, parse_bytes
from scipy.sparse import csr_array

from ..arrays import Array
from ..costs.cost import Offsets
from ..costs.tiled import TiledCost
from ..io.arguments import count, positive
from ..io.limits import driver_memory
from ..runtime.memory import Needs
from .coupling import Coupling
from .largest import OCTAVES, Octaves, above, count_octaves, largest

ENTRY_BYTES = 16  # of the result; building it takes up to four times as much
RUNS, RUN = 4, 64  # samples of rows, and the rows in each, from which a size is estimated


class Size(NamedTuple):
    """The arguments of `to_sparse`: the share of each row to keep, or the number of its entries."""

    mass: float
    k: int | None
    limit: int  # bytes

    @classmethod
    def of(cls, mass: float | None, k: int | None, max_bytes: int | str | None) -> "Size":
        if mass is not None and k is not None:
            raise ValueError(
                "give mass, the share of each row to keep, or k, its entries; not both"
            )
        if positive(mass := 0.99 if mass is None else mass, "mass") > 1:
            raise ValueError(f"mass is a share of each row, at most 1, not {mass!r}")
        limit = driver_memory() // 8 if max_bytes is None else parse_bytes(max_bytes)
        return cls(mass, None if k is None else count(k, "k"), limit)

    def refusal(self, entries: float, shape: tuple[int, int], advice: str = "") -> ValueError:
        """The error for a result of this many entries, with the k that would fit."""
        wanted = f"{self.k:,} entries" if self.k else f"{self.mass:g}"
        k = (self.limit // ENTRY_BYTES - shape[1]) // shape[0]
        fits = [f"k={k}"] * (k > 0) + [advice] * bool(advice)
        return ValueError(
            f"keeping {wanted} of each row takes up to {int(entries):,} entries, "
            f"{format_bytes(int(ENTRY_BYTES * entries))}, and the limit is "
            f"{format_bytes(self.limit)}. "
            + (f"Pass {' or '.join(fits)}, which fits, or raise" if fits else "Raise")
            + " max_bytes"
        )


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
    indices, logs = _top_logs(coupling, k, axis, progress)
    return problem.spread(1 - axis, indices, -1), problem.spread(1 - axis, np.exp(logs))


def _top_logs(coupling: Coupling, k: int, axis: int, progress: bool | None) -> tuple[Array, Array]:
    """As `top_k`, for the points of the support, and with the logs of the weights."""
    with coupling.open(progress, 4 * k) as tiles:
        best = largest(tiles, coupling.conditional(1 - axis), k)
    return best.positions, coupling.potentials[1 - axis][:, None] - best.loss


def best_shares(coupling: Coupling, k: int, progress: bool | None, across: int = 1) -> csr_array:
    """Each row's k largest entries, and the `across` largest of each column, as shares of a row.

    With `across=1`, only a column that would be empty gets any. It takes at most two passes.
    """
    problem, (rows, cols) = coupling.problem, coupling.problem.support
    sums = problem.spread(0, coupling.log_marginals[0], np.inf)

    def entries(own: Array, k: int, axis: int) -> tuple[Array, Array, Array]:
        others, logs = _top_logs(coupling, k, axis, progress)
        found = (others >= 0) & (logs > -np.inf)
        i, j = (np.broadcast_to(own[:, None], found.shape)[found], others[found])[:: 2 * axis - 1]
        return i, j, np.exp(logs[found] - sums[i])

    def as_matrix(i: Array, j: Array, shares: Array) -> csr_array:
        return csr_array((shares, (i, j)), problem.shape)

    shares = as_matrix(*entries(rows, min(k, len(cols)), 1))
    shares.eliminate_zeros()
    wanted = (np.bincount(shares.indices, minlength=problem.shape[1]) == 0) | (across > 1)
    if not wanted[cols].any():
        return shares
    i, j, more = entries(cols, min(across, len(rows)), 0)
    return shares.maximum(as_matrix(i[wanted[j]], j[wanted[j]], more[wanted[j]]))


def sparse_shares(coupling: Coupling, size: Size, progress: bool | None) -> csr_array:
    """The entries that `to_sparse` keeps of an entropic plan, as shares of their rows."""
    shape = n, m = coupling.tiles.shape
    if size.k:
        if ENTRY_BYTES * (entries := min(n * size.k + m, n * m)) > size.limit:
            raise size.refusal(entries, shape)
        return best_shares(coupling, size.k, progress)
    plan = coupling.conditional(0)
    if ENTRY_BYTES * coupling.tiles.size > size.limit:
        _check_sample(coupling, size, progress)
    with coupling.open(progress, 2 * OCTAVES) as tiles:
        # Entries this small cannot add up to what a row may leave out.
        octaves = count_octaves(tiles, plan, 0.1 * (1 - size.mass) / m)
        last, counts = _needed(octaves, size.mass)
        if ENTRY_BYTES * counts.sum() > size.limit:
            raise size.refusal(counts.sum(), shape, _mass_that_fits(octaves, size, n))
        floors = np.where(last < OCTAVES - 1, 0.5 ** (last + 1.0) * (1 - 1e-12), 0)
        pieces = above(tiles, plan, floors)
    rows, cols, values = (np.concatenate(part) for part in zip(*pieces, strict=True))
    del pieces
    matrix = csr_array((values, (rows, cols)), coupling.problem.shape)
    del rows, cols, values
    return trimmed(matrix, size.mass)


def _needed(octaves: Octaves, mass: float) -> tuple[Array, Array]:
    """For each row, the last octave that it needs to hold `mass`, and its entries down to there."""
    last = np.minimum((octaves.shares < mass + 1e-9).sum(axis=1), OCTAVES - 1)
    return last, np.take_along_axis(octaves.counts, last[:, None], axis=1)[:, 0]


def _mass_that_fits(octaves: Octaves, size: Size, n: int) -> str:
    """A round share that fits with room to spare, since the rows may be only a sample."""
    for mass in (0.999, 0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1):
        needed = n * _needed(octaves, mass)[1].mean()
        if mass < size.mass and ENTRY_BYTES * needed < 0.8 * size.limit:
            return f"mass={mass}"
    return ""


def _check_sample(coupling: Coupling, size: Size, progress: bool | None) -> None:
    """Refuse a result that each of a few samples of rows shows to be too large."""
    shape = coupling.tiles.shape
    samples = [_count_rows(coupling, rows, progress) for rows in _sample_rows(coupling.tiles)]
    estimates = [shape[0] * _needed(own, size.mass)[1].mean() for own in samples]
    if ENTRY_BYTES * min(estimates, default=0) > size.limit:
        pooled = Octaves(*map(np.concatenate, zip(*samples, strict=True)))
        raise size.refusal(np.mean(estimates), shape, _mass_that_fits(pooled, size, shape[0]))


def _count_rows(coupling: Coupling, rows: Array, progress: bool | None) -> Octaves:
    """Count the entries of a few rows, in a pass over those alone."""
    tiles, plan, offsets = coupling.tiles, coupling.conditional(0), coupling.offsets
    rows, cols = rows[np.argsort(tiles.positions[0][rows])], np.argsort(tiles.positions[1])
    part = tiles.subset(tiles.positions[0][rows], tiles.positions[1][cols])
    if offsets:
        part = part.less(Offsets(offsets.rows[rows], offsets.cols[cols])) or part
    with part.open(Needs(width=2 * OCTAVES), progress) as opened:
        return count_octaves(opened, replace(plan, f=plan.f[rows], g=plan.g[cols]), 0)


def _sample_rows(tiles: TiledCost) -> list[Array]:
    """Sets of rows that cost a small part of a pass to read, or none if there are no such sets."""
    n, edges = tiles.shape[0], tiles.matrix.source.edges
    if n < 8 * RUNS * RUN:
        return []
    if edges is None:  # at random, since even steps could follow a pattern in the rows
        return np.split(np.random.default_rng(0).choice(n, RUNS * RUN, replace=False), RUNS)
    bands = np.unique(tiles.positions[0].searchsorted(edges[0]))  # each is read whole
    if (runs := min(RUNS, (len(bands) - 1) // 8)) < 2:
        return []
    firsts = ((np.arange(runs) + 0.5) * (len(bands) - 1) / runs).astype(int)
    return [np.arange(*bands[k : k + 2])[:RUN] for k in firsts]


def trimmed(shares: csr_array, mass: float) -> csr_array:
    """Drop, in place, the smallest entries of each row that it does not need to sum to `mass`."""
    for start, stop in pairwise(shares.indptr.tolist() if mass < 1 else ()):
        if stop - start > 1:
            row = shares.data[start:stop]
            order = np.argsort(-row, kind="stable")
            row[order[np.searchsorted(np.cumsum(row[order]), mass) + 1 :]] = 0
    shares.eliminate_zeros()
    return shares


def scaled_rows(shares: csr_array, scale: Array | None) -> csr_array:
    """Multiply each row by its `scale` in place, or for None make it sum to 1."""
    if scale is None:
        sums = shares.sum(axis=1)
        scale = 1 / np.where(sums > 0, sums, 1)
    shares.data *= np.repeat(scale, np.diff(shares.indptr))
    shares.eliminate_zeros()
    return shares
