"""The pass that every solver lives on: the sums of P = exp(f + g - C/reg), in the log domain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..engine.engine import RunsPasses
from ..engine.passes import Field, Method, Pass, Results, Side, total
from ..kernels import sweep as kernels
from ..kernels.hashing import position_hashes
from ..kernels.scalar import LN2
from ..kernels.select import reach
from ..kernels.sparse import Sparse, compress
from ..kernels.tiles import BLOCK, Tile, dense, readonly, subtile, transposed

# The kernel may drop terms this far, in nats, below a tile's mass; a column sum this close to
# that level is no longer accurate.
DROPPED, MARGIN = -kernels.LIFT * LN2, 24.0

_RATES, _HASHES = np.empty(0, np.float32), np.empty(0, np.uint32)
_NO_SAMPLING = kernels.Sampling(_RATES, _RATES, _HASHES, _HASHES, 0.0, np.empty(0, kernels.ENTRY))


class SketchRequest(NamedTuple):
    """Keep entry (i, j) with probability min(1, P_ij (row_rate_i + col_rate_j) / exp(log_unit))."""

    row_rate: Array
    col_rate: Array
    quota: Array  # each row's part of the most entries that may come back
    log_unit: float
    seed: int


@dataclass(frozen=True)
class Sums:
    """The marginals of P, and what each row contributes to its cost and its entropy."""

    f: Array
    g: Array
    log_rows: Array
    log_cols: Array
    mean_cost: Array  # of each row, under P
    mean_log: Array  # of P_ij over the row's sum, under P
    forbids: bool  # whether some cost is infinite
    sketch: Sparse | None = None
    reach: Array | None = None  # the highest rank among the rows that may send to each column


def plan_sums(
    engine: RunsPasses,
    f: Array,
    g: Array,
    reg: float,
    *,
    name: str = "sweep",
    fit: float = 0.0,
    exact: Array | bool = True,
    sketch: SketchRequest | None = None,
    rank: Array | None = None,
    double: bool = False,
) -> Sums:
    """Sum P by rows and by columns, in one pass.

    With `fit`, which needs tiles of whole rows, f first becomes f - fit * log Σ_j exp(g_j - C/reg).
    Columns with a tiny share of the mass cost more to sum; those not marked `exact` get an upper
    bound instead. `double` exponentiates a float32 cost in float64.
    """
    kernel = _Kernel(reg, fit, double, rank is not None, sketch and (sketch.log_unit, sketch.seed))
    rows: tuple[Array, ...] = (f, f if rank is None else rank)
    cols: tuple[Array, ...] = (g, np.broadcast_to(exact, g.shape).copy())
    if sketch:
        rows += (sketch.row_rate.astype(np.float32), sketch.quota)
        cols += (sketch.col_rate.astype(np.float32),)
    row_fields = (Field(_merge_rows), total(bool.__or__), Field(_merge_entries, _join_entries))
    col_fields = (Field(np.logaddexp), Field(np.maximum))[: 1 + (rank is not None)]
    work = Pass(name, Method(kernel, row_fields, col_fields), rows, cols)
    (by_row, forbids, entries), (log_cols, *reached) = engine.run(work)

    log_sums, mean_cost, mean_log = np.ascontiguousarray(by_row.T)
    if fit:
        f = f - fit * np.where(np.isfinite(log_sums), log_sums, 0)
    log_rows = f + log_sums
    log_cols = np.maximum(log_cols, np.where(cols[1], -np.inf, log_sum(log_rows) + DROPPED))
    matrix = compress(entries.pieces, len(f), len(g)) if sketch else None
    return Sums(f, g, log_rows, log_cols, mean_cost, mean_log, forbids, matrix, *reached)


def faint(log_cols: Array) -> Array:
    """The columns that should be marked `exact` when their sums are about these."""
    return np.asarray(log_cols < log_sum(log_cols) + DROPPED + MARGIN + 5)


def log_sum(logs: Array) -> float:
    """log Σ exp. SciPy's takes longer than a whole pass over a small problem."""
    top = float(logs.max())
    return top + float(np.log(np.exp(logs - top).sum())) if np.isfinite(top) else top


def middle(values: Array) -> float:
    """A median, without the overhead of NumPy's."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def check_entries(tile: Array, rows: Array, cols: Array) -> None:
    """Name the first entry that is no cost."""
    if (bad := ~(tile > -np.inf)).any():
        i, j = np.unravel_index(np.argmax(bad), bad.shape)
        what = "NaN" if np.isnan(tile[i, j]) else "-inf"
        raise ValueError(
            f"M[{rows[i]}, {cols[j]}] is {what} (row {rows[i]}, column {cols[j]}). A cost must be "
            "a number, or inf for a forbidden pair"
        )


class _Entries(NamedTuple):
    pieces: list[Array]
    quota: int


@dataclass(frozen=True)
class _Kernel:
    reg: float
    fit: float
    double: bool
    ranks: bool
    sketch: tuple[float, int] | None

    def __call__(self, tile: Tile, rows: Side, cols: Side) -> tuple[Results, Results]:
        if self.double and tile.dtype != np.float64:
            tile = readonly(dense(tile).astype(np.float64))
        (f, rank), (g, exact) = rows.data[:2], cols.data[:2]
        sampling = self._sampling(rows, cols)
        *by_row, log_cols, forbids, kept = self._sweep(tile, f, g, self.fit, sampling)
        if np.isnan(log_sums := by_row[0]).any():
            i = int(np.argmax(np.isnan(log_sums)))
            check_entries(
                dense(subtile(tile, slice(i, i + 1), slice(None))), rows.index[i:], cols.index
            )
            raise ValueError(f"row {rows.index[i]} of M / reg overflows; rescale M or raise reg")

        f = f - self.fit * np.where(np.isfinite(log_sums), log_sums, 0)
        lost = np.flatnonzero(exact & (log_cols < log_sum(f + log_sums) + DROPPED + MARGIN))
        for start in range(0, lost.size, step := max(1, 2**19 // len(f))):
            some = lost[start : start + step]
            again = readonly(transposed(readonly(subtile(tile, slice(None), some))))
            log_cols[some] = g[some] + self._sweep(again, g[some], f, 0.0, _NO_SAMPLING)[0]

        by_col = [log_cols]
        if self.ranks:
            by_col.append(np.full(len(g), -np.inf))
            reach(tile, np.empty(BLOCK, tile.dtype), _plain(rank), by_col[1])
        # NumPy copies bytes many times faster than it copies records.
        entries = sampling.out[:kept].view(np.uint8).copy().view(kernels.ENTRY)
        entries["row"] += rows.start
        entries["col"] += cols.start
        quota = int(rows.data[3].sum()) if self.sketch else 0
        found = _Entries([entries] if kept else [], quota)
        return (np.column_stack(by_row), bool(forbids), found), tuple(by_col)

    def _sweep(
        self, tile: Tile, f: Array, g: Array, fit: float, sampling: kernels.Sampling
    ) -> Results:
        scratch = np.zeros((kernels.STRIP, len(g)), tile.dtype)
        return kernels.sweep(tile, scratch, _plain(f), _plain(g), self.reg, fit, sampling)

    def _sampling(self, rows: Side, cols: Side) -> kernels.Sampling:
        if not self.sketch:
            return _NO_SAMPLING
        log_unit, seed = self.sketch
        n, m = len(rows.index), len(cols.index)
        return kernels.Sampling(
            _plain(rows.data[2]),
            _plain(cols.data[2]),
            position_hashes(rows.start, rows.start + n, 2 * seed + 3),
            position_hashes(cols.start, cols.start + m, 2 * seed + 4),
            log_unit,
            np.empty(min(n * m, int(rows.data[3].sum()) + 1), kernels.ENTRY),
        )


def _plain(vector: Array) -> Array:
    """Vectors arrive read-only over a network, and numba would compile for those apart."""
    return np.require(vector, requirements=["C", "W", "A"])


def _merge_rows(x: Array, y: Array) -> Array:
    """Columns are the log of a sum, and two means under the distribution that it normalises."""
    out = np.zeros_like(x)
    out[:, 0] = np.logaddexp(x[:, 0], y[:, 0])
    whole = np.where(np.isfinite(out[:, 0]), out[:, 0], 0)
    for part in (x, y):
        log_share = np.maximum(part[:, 0] - whole, -1e4)
        share = np.exp(log_share)
        out[:, 1] += share * part[:, 1]
        out[:, 2] += share * (part[:, 2] + log_share)
    return out


def _merge_entries(x: _Entries, y: _Entries) -> _Entries:
    """Past the quota, entries are dropped: a poorer sketch slows a solve but cannot spoil it."""
    fits = sum(map(len, x.pieces)) < x.quota
    return _Entries(x.pieces + y.pieces if fits else x.pieces, x.quota)


def _join_entries(parts: Sequence[_Entries]) -> _Entries:
    pieces = [piece for part in parts for piece in part.pieces]
    return _Entries(pieces, sum(part.quota for part in parts))
