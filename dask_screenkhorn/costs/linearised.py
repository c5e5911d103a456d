"""The cost that one iteration of Gromov-Wasserstein solves on."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.tiles import finish_distances
from ..runtime.source import Adjustment
from .cost import Cost
from .points.clouds import Cloud
from .points.pointcloud import PointCloud
from .tiled import tiled


class Linear(NamedTuple):
    """The cost |u_i - v_j|² + share × M_ij, which one iteration solves on."""

    u: Array
    v: Array
    share: float
    #: False only in stored results that lack the key. Their potentials fit `_blend_expanded`.
    precise: bool = False
    #: Whether M is a squared distance whose points are joined to u and v, which makes one cloud.
    folded: bool = False

    def on(self, M: Cost) -> Cost:
        if self.folded and (points := self.points_of(M)):
            dtype = np.result_type(self.u, M.dtype)
            u, v = (np.hstack(own, dtype=dtype) for own in zip(self[:2], points, strict=True))
            cloud = PointCloud(u, v).prepared(0.0)
            cloud.labels = M.labels
            return cloud
        blend = partial(blended if self.precise else _blend_expanded, self.share)
        return tiled(M).adjusted(Adjustment(f"linear {self.share}", blend, self.u, self.v))

    def points_of(self, M: Cost) -> tuple[Array, Array] | None:
        """Points between which share × M is the squared distance, if M is such a cloud."""
        matrix = tiled(M).matrix
        cloud = matrix.source
        if matrix.adjustments or not (isinstance(cloud, Cloud) and cloud.metric == "sqeuclidean"):
            return None
        if not (isinstance(cloud.x, np.ndarray) and isinstance(cloud.y, np.ndarray)):
            return None
        scale = float(self.share * cloud.factor) ** 0.5
        return (cloud.x - cloud.centre) * scale, (cloud.y - cloud.centre) * scale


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
