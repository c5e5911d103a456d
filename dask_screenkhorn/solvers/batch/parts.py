"""Taking a batch apart: each problem's own subset of the cost, and its plan on that."""

from dataclasses import replace
from functools import partial

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost, Offsets
from ...costs.passes.marginals import Marginals
from ...costs.tiled import TiledCost
from ...kernels.hashing import digest
from ...kernels.tiles import Tile, dense, subtile
from ...logs import log_sum
from ...runtime.passes import WHOLE, Pass, Results, Side, summed


def own_costs(whole: TiledCost, A: Array, B: Array) -> list[Cost]:
    """The cost between the points that each pair of histograms has weight on.

    Their fingerprints share one pass, if they need any.
    """
    supports = [(np.flatnonzero(a), np.flatnonzero(b)) for a, b in zip(A, B, strict=True)]
    smaller = [k for k, own in enumerate(supports) if tuple(map(len, own)) != whole.shape]
    digests = [0] * len(smaller)
    if smaller and not whole.matrix.source.identity:
        visit = partial(_digests, [supports[k] for k in smaller])
        digests = (
            whole.unadjusted().run(Pass("verify", visit, {"own": summed(WHOLE)}))["own"].tolist()
        )
    costs: list[Cost] = [whole] * len(supports)
    for k, own in zip(smaller, digests, strict=True):
        costs[k] = whole.subset(*supports[k], any_order=True)
        costs[k].expect(whole.matrix.fingerprint(own))
    return costs


def _digests(supports: list[tuple[Array, Array]], tile: Tile, rows: Side, cols: Side) -> Results:
    """Hash each problem's part of a tile. The tiles' hashes add up modulo 2**64."""
    found, values = np.zeros(len(supports), np.uint64), dense(tile)
    for k, (down, across) in enumerate(supports):
        i = np.flatnonzero(np.isin(rows.index, down))
        j = np.flatnonzero(np.isin(cols.index, across))
        row, col = int(down.searchsorted(rows.index[0])), int(across.searchsorted(cols.index[0]))
        found[k] = digest(dense(subtile(values, i, j)), row, col) % 2**64
    return {"own": found}


def restricted(
    whole: Cost, part: Cost, found: Marginals, offsets: Offsets | None
) -> tuple[Cost, Marginals]:
    """A plan on the whole cost, without the points that stood in for none.

    Their mass counts as skipped.
    """
    if part is not whole:
        rows, cols = map(_places, whole.positions, part.positions)
        dropped = np.delete(found.log_rows, rows), np.delete(found.log_cols, cols)
        found = replace(
            found, f=found.f[rows], g=found.g[cols], log_rows=found.log_rows[rows],
            log_cols=found.log_cols[cols], log_skipped=log_sum(np.r_[found.log_skipped, *dropped]),
        )  # fmt: skip
        offsets = offsets and Offsets(offsets.rows[rows], offsets.cols[cols])
    return (offsets and part.detached().less(offsets)) or part, found


def _places(among: Array, wanted: Array) -> Array:
    """Find the index in `among` of each wanted position."""
    places = np.empty(among.max() + 1, int)
    places[among] = np.arange(len(among))
    return places[wanted]
