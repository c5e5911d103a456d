"""Weights as whole numbers, so that the simplex adds and compares flows without rounding."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array


class Units(NamedTuple):
    """Supplies and demands with equal totals. Spare capacity goes to a last, dummy point."""

    supply: Array
    demand: Array
    quantum: float  # the mass of one
    dust: int  # so many may have no way to go, from rounding alone

    @classmethod
    def of(cls, a: Array, b: Array, capped: int | None) -> "Units":
        mass = float((b if capped == 0 else a).sum())
        weights = [np.minimum(own, 2 * mass) for own in (a, b)]
        total = max(own.sum() for own in weights)
        grids = (1.0, float(min(a.min(), b.min())), mass / len(a) / len(b))
        exact = next((grid for grid in grids if _on_grid(weights, grid, total, capped)), None)
        quantum = exact or max(math.ldexp(1, math.frexp(total)[1] - 60), math.ulp(0))
        sides = [np.rint(own / quantum).astype(np.int64) for own in weights]
        axis = 1 if capped is None else capped
        spare = int(sides[axis].sum() - sides[1 - axis].sum())
        if capped is None or spare < 0:
            sides[axis][np.argmax(sides[axis])] -= spare
        if capped is not None:
            sides[1 - axis] = np.append(sides[1 - axis], max(spare, 0))
        dust = 0 if exact else int(mass / quantum * 2.0**-46) + len(a) + len(b)
        return cls(sides[0], sides[1], quantum, dust)


def _on_grid(weights: list[Array], grid: float, total: float, capped: int | None) -> bool:
    if not total < 2**44 * grid:
        return False
    counts = [np.rint(own / grid) for own in weights]
    whole = (np.allclose(k * grid, own, 2**-48, 0) for k, own in zip(counts, weights, strict=True))
    return all(whole) and (capped is not None or counts[0].sum() == counts[1].sum())
