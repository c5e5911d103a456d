"""The work that the pass for the marginals does on one tile."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from ...arrays import Array
from ...kernels.hashing import position_hashes
from ...kernels.masks import Runs, TileMask, all_runs
from ...kernels.pairs import PairTile
from ...kernels.scalar import LN2
from ...kernels.select import reach
from ...kernels.sweep import ENTRY, LIFT, NO_SAMPLING, STRIP, Sampling, sweep
from ...kernels.tiles import BLOCK, Tile, dense, plain, readonly, subtile, transposed
from ...logs import finite_or_zero, log_sum
from ...runtime.passes import Results, Side
from .deep_sketch import DeepRequest, draw, draw_listed

# A sweep may drop terms this far, in nats, below a tile's mass; a column sum this close to that
# level is no longer accurate.
DROPPED, MARGIN = -LIFT * LN2, 24.0
SMALL_PIECE = 2**15  # entries

# For each tile's rows, as (start, stop): the arrays of sketch entries, and those rows' quota.
Entries: TypeAlias = dict[tuple[int, int], tuple[list[Array], int]]


class Moments(NamedTuple):
    """The mass of a part of the plan, and its weighted means of C_ij and of log(P_ij / mass)."""

    log_mass: float
    mean_cost: float
    mean_log: float

    @classmethod
    def of(cls, log_masses: Array, costs: Array, logs: Array) -> "Moments":
        """Combine the moments of disjoint parts of the plan."""
        if not len(log_masses) or (whole := log_sum(log_masses)) == -np.inf:
            return cls(-np.inf, 0.0, 0.0)
        log_shares = np.maximum(log_masses - whole, -1e4)
        shares = np.exp(log_shares)
        total = shares.sum()  # not quite 1 if the logs are large
        return cls(
            whole, float(shares @ costs / total), float(shares @ (logs + log_shares) / total)
        )

    def merge(self, other: "Moments") -> "Moments":
        return self.of(*np.array([self, other]).T)


def merge_entries(x: Entries, y: Entries) -> Entries:
    """Merge two tiles' sketch entries, and drop those beyond their rows' quota.

    A poorer sketch slows a solve, but cannot change its answer.
    """
    merged = y | x
    for rows in x.keys() & y.keys():
        pieces, quota = x[rows]
        if sum(map(len, pieces)) < quota:
            merged[rows] = _joined(pieces + y[rows][0]), quota
    return merged


def disjoint_groups(entries: Entries) -> list[list[Array]]:
    """Group the arrays so that no two groups share a row, and threads can write them at once.

    Skipping crops tiles, so the rows of two tiles may overlap without being the same.
    """
    groups: list[list[Array]] = []
    reached = 0
    for start, stop in sorted(entries):
        if start >= reached:
            groups.append([])
        groups[-1] += entries.pop((start, stop))[0]
        reached = max(reached, stop)
    return groups


def _joined(pieces: list[Array]) -> list[Array]:
    """Concatenate small arrays, since the driver pays for each array that it receives."""
    if len(small := [piece for piece in pieces if len(piece) < SMALL_PIECE]) < 8:
        return pieces
    whole = np.concatenate([piece.view(np.uint8) for piece in small]).view(ENTRY)
    return [*(piece for piece in pieces if len(piece) >= SMALL_PIECE), whole]


def check_entries(tile: Array, rows: Array, cols: Array) -> None:
    """Raise `ValueError` for the first entry that is NaN or -inf, and name its position."""
    if (bad := ~(tile > -np.inf)).any():
        i, j = np.unravel_index(np.argmax(bad), bad.shape)
        what = "NaN" if np.isnan(tile[i, j]) else "-inf"
        raise ValueError(
            f"M[{rows[i]}, {cols[j]}] is {what} (row {rows[i]}, column {cols[j]}). A cost must be "
            "a number, or inf for a forbidden pair"
        )


@dataclass(frozen=True)
class SumTile:
    """Sums the plan on one tile by rows and by columns, and samples it if that is asked."""

    reg: float
    strength: float  # of the rows' Sinkhorn update, as in `Fit`; 0 leaves f as it is
    double: bool
    sketch: tuple[float, int] | None  # the `log_unit` and the `seed` of a `SketchRequest`
    deep: DeepRequest | None
    flipped: bool  # whether the tile comes from the transposed cost

    def __call__(
        self, tile: Tile, rows: Side, cols: Side, tile_mask: TileMask | None = None
    ) -> Results:
        if isinstance(tile, PairTile):
            return self._listed(tile, rows, cols)
        cells, given = "cell" in rows.vectors, tile_mask
        if cells:
            tile_mask = tile_mask or TileMask.full(
                _cell_edges(rows["cell"]), _cell_edges(cols["cell"])
            )
        runs = tile_mask.runs(joined=not cells) if tile_mask else all_runs(*tile.shape)
        base, g = rows["base"], cols["g"]
        swept = sweep(
            tile, runs, base, g, self.reg, self.strength, self._sampling(rows, cols), self.double
        )
        if np.isnan(swept.log_sums).any():
            self._refuse(tile, rows, cols, int(np.argmax(np.isnan(swept.log_sums))))
        f = base - self.strength * finite_or_zero(swept.log_sums)
        moments = Moments.of(f + swept.log_sums, swept.mean_cost, swept.mean_log)
        self.sum_faint_again(tile, tile_mask, f, cols, moments, swept.log_cols)

        results: Results = {"log sums": swept.log_sums, "log cols": swept.log_cols}
        results |= {"moments": moments, "forbids": bool(swept.forbids)}
        if self.sketch:
            results["entries"] = _sketch_entries(swept.entries, rows, cols)
        if self.deep:
            results |= draw(tile, given, rows, cols, f, self.reg, self.deep)
        if "rank" in rows.vectors:
            results["reach"] = np.full(len(g), -np.inf)
            reach(tile, np.empty(BLOCK, tile.dtype), plain(rows["rank"]), results["reach"])
        if cells:
            results["peaks"] = [(*_cells_of(runs, rows, cols), swept.peaks)]
        return results

    def _listed(self, tile: PairTile, rows: Side, cols: Side) -> Results:
        """The same on a list of pairs, in float64, and with every line summed at its own scale."""
        with np.errstate(over="ignore", invalid="ignore"):
            logs = cols["g"][tile.cols] - np.divide(tile.costs, self.reg, dtype=np.float64)
            log_sums = tile.log_sums(0, logs)
        if (bad := ~(log_sums < np.inf)).any():
            self._refuse(tile, rows, cols, int(np.argmax(bad)))
        f = rows["base"] - self.strength * finite_or_zero(log_sums)
        logs += f[tile.rows]
        results: Results = {"log sums": log_sums, "log cols": tile.log_sums(1, logs)}
        results["moments"] = Moments.of(logs, tile.costs, np.zeros(1))
        results["forbids"] = len(logs) < len(rows) * len(cols)
        if self.sketch:
            results["entries"] = _sketch_entries(
                _kept(tile, logs, rows, cols, *self.sketch), rows, cols
            )
        if self.deep:
            results |= draw_listed(tile, logs, rows, cols, self.deep)
        if "rank" in rows.vectors:
            results["reach"] = tile.maxima(1, rows["rank"][tile.rows])
        return results

    def sum_faint_again(
        self, tile: Tile, tile_mask: TileMask | None, f: Array, cols: Side, moments: Moments,
        log_cols: Array,
    ) -> None:  # fmt: skip
        """Sum each faint column that must be exact by itself, as a row of the transposed tile."""
        g, faint = cols["g"], cols["exact"] & (log_cols < moments.log_mass + DROPPED + MARGIN)
        if not faint.any() or moments.log_mass == -np.inf:
            return
        visited = tile_mask.columns() if tile_mask else np.arange(len(g))
        lost = visited[faint[visited]]
        for start in range(0, lost.size, step := max(1, 2**19 // len(f))):
            some = lost[start : start + step]
            again = readonly(transposed(readonly(subtile(tile, slice(None), some))))
            runs = all_runs(*again.shape)
            swept = sweep(again, runs, g[some], f, self.reg, 0.0, NO_SAMPLING, self.double)
            log_cols[some] = g[some] + swept.log_sums

    def _refuse(self, tile: Tile, rows: Side, cols: Side, i: int) -> None:
        line = dense(subtile(tile, slice(i, i + 1), slice(None)))
        if self.flipped:
            check_entries(line.T, cols.index, rows.index[i:])
        check_entries(line, rows.index[i:], cols.index)
        what = "column" if self.flipped else "row"
        raise ValueError(f"{what} {rows.index[i]} of M / reg overflows; rescale M or raise reg")

    def _sampling(self, rows: Side, cols: Side) -> Sampling:
        if not self.sketch:
            return NO_SAMPLING
        log_unit, seed = self.sketch
        room = min(len(rows) * len(cols), int(rows["quota"].sum())) + STRIP
        return Sampling(
            plain(rows["rate"]), plain(cols["rate"]),
            position_hashes(rows["place"], 2 * seed + 3),
            position_hashes(cols["place"], 2 * seed + 4), log_unit, np.empty(room, ENTRY),
        )  # fmt: skip


def _kept(tile: PairTile, logs: Array, rows: Side, cols: Side, log_unit: float, seed: int) -> Array:
    """The sketch's entries among listed pairs. Their chances are lowered to fit the quota."""
    values = np.exp(np.minimum(logs - log_unit, 40)).astype(np.float32)
    with np.errstate(over="ignore"):
        chances = values * (rows["rate"][tile.rows] + cols["rate"][tile.cols])
    np.minimum(chances, 1, out=chances)
    chances *= min(rows["quota"].sum() / (chances.sum() or 1), 1)
    random = np.random.default_rng([seed, rows.start, cols.start]).random(len(logs), np.float32)
    entries = np.empty(len(kept := np.flatnonzero(random + 2.0**-25 <= chances)), ENTRY)
    entries["row"], entries["col"] = tile.rows[kept], tile.cols[kept]
    entries["value"] = values[kept] / chances[kept]
    return entries


def _sketch_entries(entries: Array, rows: Side, cols: Side) -> Entries:
    entries["row"] += rows.start
    entries["col"] = cols["place"][entries["col"]]
    return {(rows.start, rows.start + len(rows)): ([entries], int(rows["quota"].sum()))}


def _cell_edges(cells: Array) -> Array:
    return np.concatenate([[0], np.flatnonzero(np.diff(cells)) + 1, [len(cells)]])


def _cells_of(runs: Runs, rows: Side, cols: Side) -> tuple[Array, Array]:
    return np.repeat(rows["cell"][runs.rows[:-1]], np.diff(runs.first)), cols["cell"][runs.starts]
