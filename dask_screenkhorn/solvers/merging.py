"""A rough divergence between large clouds, from clouds in which neighbouring points are merged.

Under the squared distance, moving points to their centre of mass has no effect to first order. What
is left is bounded by the cost of that move, which is measured. So the groups are made smaller until
it is negligible beside the divergence and its gradient.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.ordering import LEAF, tree_order

FEWEST_GROUPS = 256  # on a side. With fewer, a solve is no quicker.


class Merged(NamedTuple):
    """A cloud of groups, and the cost of moving the points to the centres of theirs."""

    centres: Array
    weights: Array
    cost: float


def mergers(points: tuple[Array, Array], weights: tuple[Array, Array]) -> Iterator[list[Merged]]:
    """Both clouds in ever smaller groups, for as long as either is worth merging."""
    sides = [
        _sorted(own[mass > 0], mass[mass > 0]) for own, mass in zip(points, weights, strict=True)
    ]
    groups = FEWEST_GROUPS
    while max(len(own) for own, _ in sides) >= LEAF * groups:
        yield [_merged(*side, _run_length(len(side[0]), groups)) for side in sides]
        groups *= 2


def _run_length(points: int, groups: int) -> int:
    return 1 << ((points // groups).bit_length() - 1) if points >= LEAF * groups else 1


def _sorted(points: Array, weights: Array) -> tuple[Array, Array]:
    if (longest := _run_length(len(points), FEWEST_GROUPS)) == 1:
        return points, weights
    order = tree_order(points, longest)
    return points[order], weights[order]


def _merged(points: Array, weights: Array, length: int) -> Merged:
    """Merge each run of this many points."""
    starts, groups = np.arange(0, len(points), length), np.arange(len(points)) // length
    masses = np.add.reduceat(weights, starts)
    centres = np.add.reduceat(points * (weights / masses[groups])[:, None], starts)
    centres = centres.astype(points.dtype if points.dtype == np.float32 else np.float64)
    moves = np.subtract(points, centres[groups], dtype=np.float64)
    return Merged(centres, masses, float(weights @ np.einsum("ij,ij->i", moves, moves)))
