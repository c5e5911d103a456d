"""The cost that one iteration of fused Gromov-Wasserstein solves on."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.tiles import finish_distances
from ..runtime.source import Adjustment
from .cost import Cost
from .tiled import tiled


class Linear(NamedTuple):
    """The cost |u_i - v_j|² + share × M_ij, which one iteration solves on."""

    u: Array
    v: Array
    share: float
    #: False only in stored results that lack the key. Their potentials fit `_blend_expanded`.
    precise: bool = False

    def on(self, M: Cost) -> Cost:
        blend = partial(blended if self.precise else _blend_expanded, self.share)
        return tiled(M).adjusted(Adjustment(f"linear {self.share}", blend, self.u, self.v))

    @property
    def norms(self) -> tuple[Array, Array]:
        """|u_i|² and |v_j|²."""
        return np.square(self.u, dtype=float).sum(1), np.square(self.v, dtype=float).sum(1)


def blended(share: float, tile: Array, u: Array, v: Array) -> Array:
    out = squared_distances(u, v)
    out += share * tile
    return out


def _blend_expanded(share: float, tile: Array, u: Array, v: Array) -> Array:
    return np.asarray(u @ (-2 * v).T + (u * u).sum(1)[:, None] + (v * v).sum(1) + share * tile)


def squared_distances(u: Array, v: Array) -> Array:
    """Close pairs keep their relative precision, however long their vectors are."""
    u, v = (np.array(own, np.float64, order="C") for own in (u, v))
    finish_distances(out := u @ v.T, u, v, (u * u).sum(1), (v * v).sum(1), False, 1.0)
    return np.asarray(out)
