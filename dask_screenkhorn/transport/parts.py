"""Operators on parts of another's support, for problems that were solved together."""

from functools import partial

import numpy as np

from ..arrays import Array
from ..costs.cost import Cost
from ..engine.passes import WHOLE, Pass, Results, Side, summed
from ..kernels.hashing import digest
from ..kernels.tiles import Tile, dense, subtile
from .operator import Operator, Passes


def operators_within(passes: Passes, supports: list[tuple[Array, Array]]) -> list[Operator]:
    """One for each support. Their fingerprints share a pass, if they need one."""
    whole, cost = passes.operator, passes.operator.cost
    parts = [k for k, own in enumerate(supports) if tuple(map(len, own)) != passes.shape]
    digests = [0] * len(parts)
    if parts and not cost.source.identity:
        work = Pass(
            "verify", partial(_digests, [supports[k] for k in parts]), {"own": summed(WHOLE)}
        )
        with passes.beside(whole.support, Cost(cost.source)) as raw:
            digests = raw.run(work)["own"].tolist()
    operators = [whole] * len(supports)
    for k, own in zip(parts, digests, strict=True):
        operators[k] = Operator(cost, supports[k], cost.fingerprint(own))
    return operators


def _digests(supports: list[tuple[Array, Array]], tile: Tile, rows: Side, cols: Side) -> Results:
    """They add up modulo 2**64, as these integers do."""
    found, values = np.zeros(len(supports), np.uint64), dense(tile)
    for k, (down, across) in enumerate(supports):
        i = np.flatnonzero(np.isin(rows.index, down))
        j = np.flatnonzero(np.isin(cols.index, across))
        row, col = int(down.searchsorted(rows.index[0])), int(across.searchsorted(cols.index[0]))
        found[k] = digest(dense(subtile(values, i, j)), row, col) % 2**64
    return {"own": found}
