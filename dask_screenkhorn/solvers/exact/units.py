"""Weights as whole numbers, so that the simplex adds and compares flows without rounding."""

import math
from typing import NamedTuple

import numpy as np

from ...arrays import Array


class Units(NamedTuple):
    """Supplies and demands with equal totals. Spare capacity goes to a last, dummy point."""

    supply: Array
    demand: Array
    quantum: float  # the mass of one unit
    allowance: int  # units that may stay unmoved, since rounding to whole numbers can strand them
    precision: float  # the share by which the weights' own type may have rounded them
    stretch: Array  # what `balanced` has multiplied each demand by
    groups: Array  # of the rows and then the columns; each group's totals are equal

    @classmethod
    def of(cls, a: Array, b: Array, capped: int | None, precision: float) -> "Units":
        """Choose a unit that divides every weight, or else one of about 2**-60 of the total."""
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
        allowance = 0 if exact else int(mass / quantum * 2.0**-46) + len(a) + len(b)
        stretch, groups = np.ones(len(sides[1])), np.zeros(sum(map(len, sides)), np.int64)
        return cls(
            sides[0], sides[1], quantum, allowance, 0 if exact else precision, stretch, groups
        )

    def surplus(self, cut: tuple[Array, Array]) -> float:
        """The mass by which some rows outweigh some columns."""
        return float(self.supply[cut[0]].sum() - self.demand[cut[1]].sum()) * self.quantum

    def balanced(self, cut: tuple[Array, Array], rows: Array, cols: Array) -> "Units | None":
        """Demands under which the cut has no surplus, if they are within the weights' precision.

        Each connected part of the arcs (rows, cols) that nearly balances is settled at the same
        time, since finding a cut for each would take a pass.
        """
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        n, sides = len(self.supply), 2 * self.groups + np.concatenate(cut)
        within = sides[rows] == sides[n + cols]
        links = np.ones(within.sum()), (rows[within], n + cols[within])
        parts = connected_components(coo_array(links, (len(sides),) * 2), directed=False)[1]
        alone = self._stretches(parts)[1][parts]
        groups = np.unique(np.where(alone, -1 - parts, sides), return_inverse=True)[1]
        stretches, close, lacking = self._stretches(groups)
        if not (close.all() and lacking.any()):
            return None
        # The largest demand of each group takes what the others' whole numbers leave.
        own, order = groups[n:], np.argsort(self.demand)
        extra = np.rint(self.demand * (stretches[own] - 1)).astype(np.int64)
        np.subtract.at(lacking, own, extra)
        largest = np.zeros(len(lacking), int)
        np.maximum.at(largest, own[order], np.arange(len(order)))
        np.add.at(extra, order[largest], lacking)
        stretch = self.stretch * stretches[own]
        return self._replace(demand=self.demand + extra, stretch=stretch, groups=groups)

    def _stretches(self, groups: Array) -> tuple[Array, Array, Array]:
        """For each group: supply over demand, whether precision explains it, and the difference."""
        n, (supply, demand) = len(self.supply), np.zeros((2, groups.max() + 1), np.int64)
        np.add.at(supply, groups[:n], self.supply)
        np.add.at(demand, groups[n:], self.demand)
        given = np.bincount(groups[n:], self.demand / self.stretch, len(demand))
        close, lacking = np.abs(supply - given) < self.precision * given, supply - demand
        return 1 + lacking / np.maximum(demand, 1), close | (lacking == 0), lacking


def _on_grid(weights: list[Array], grid: float, total: float, capped: int | None) -> bool:
    """Test whether every weight is a whole multiple of `grid`, with totals that still agree."""
    if not total < 2**44 * grid:
        return False
    counts = [np.rint(own / grid) for own in weights]
    whole = (np.allclose(k * grid, own, 2**-48, 0) for k, own in zip(counts, weights, strict=True))
    return all(whole) and (capped is not None or counts[0].sum() == counts[1].sum())
