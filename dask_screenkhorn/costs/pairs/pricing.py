"""The pricing pass of `emd` on a list of pairs."""

from functools import partial

import numpy as np

from ...arrays import Array
from ...kernels.deep import PRIORITY
from ...kernels.pairs import PairTile
from ...runtime.engine import RunsPasses
from ...runtime.passes import COLS, ROWS, Field, Pass, Results, Side
from ..passes.pricing import REACH, Arcs, Search, arcs_in, merged_heaps
from ..passes.shifts import Shifts

# Arcs for each source and for each target. Every chunk sends its best for all the targets.
SLOTS = (12, 3)


def price(passes: RunsPasses, search: Search) -> tuple[Array, Arcs]:
    """Return each row's min_j (C_ij - β_j), and the arcs that were chosen, as `Search` asks."""
    rows, cols = (
        {
            "dual": duals, "bonus": search.heat * (logs - logs.mean()),
            "place": np.arange(len(duals)), "shifts": shifts[: len(duals)],
        }
        for duals, logs, shifts in zip(
            (search.alpha, search.beta), search.log_weights, search.shifts[1:], strict=True
        )
    )  # fmt: skip
    sides = {"best": ROWS, "rows": ROWS, "cols": COLS}
    fields = {name: Field(side, merged_heaps, -np.inf) for name, side in sides.items()}
    slots, reach = SLOTS[:: -1 if search.axis else 1], REACH * search.temperature
    visit = partial(_offer, slots, reach, search.heat, search.seed, search.shifts.units)
    work = Pass("price", visit, fields, rows, cols, 3 * SLOTS[1])
    found = passes.run(work.transposed() if search.axis else work)
    best, down, across = (arcs_in(found[name]) for name in sides)
    return -found["best"][:, PRIORITY, 0], Arcs.joined(best, down, across.transposed())


def _offer(
    slots: tuple[int, ...], reach: float, heat: float, seed: int, units: Array,
    tile: PairTile, rows: Side, cols: Side,
) -> Results:  # fmt: skip
    if not (wanted := rows["dual"] > -np.inf).all():
        tile = tile.where(wanted[tile.rows])
    shifts = Shifts(units, rows["shifts"], cols["shifts"])
    gains = cols["dual"][tile.cols] - shifts.subtracted_from(tile.costs, tile.rows, tile.cols)
    best = tile.best(0, gains, cols["place"], 1)
    gains += rows["dual"][tile.rows]
    tile, gains = tile.where(near := gains > -reach), gains[near]
    noise = np.random.default_rng([seed, rows.start, cols.start]).exponential(heat, len(gains))
    gains += rows["bonus"][tile.rows] + cols["bonus"][tile.cols] + noise
    return {
        "best": best,
        "rows": tile.best(0, gains, cols["place"], slots[0]),
        "cols": tile.best(1, gains, rows["place"], slots[1]),
    }
