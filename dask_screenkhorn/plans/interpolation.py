"""Displacement interpolation: where a plan's mass is when it has gone a share t of the way."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..costs.points.metrics import OF_DIFFERENCES
from ..costs.points.sphere import in_degrees, unit_vectors
from ..io.arrays import as_array
from ..io.limits import check_memory
from ..runtime.memory import Needs
from .coupling import Coupling, SolvedProblem, SparseCoupling
from .extension import as_dense
from .mapping import carry
from .matches import best_shares
from .painting import PAIR_BYTES, MovingBoxes

NEAREST = (8, 16, 32)  # by a grid's axes: the pairs of each cell that stand for a narrow plan
# A pair with less than this share of both its cells is left out of an image. In an exact plan, it
# is left over from rounding.
FAINT, DUST = 1e-4, 1e-9


class Interpolant(NamedTuple):
    """Points on their way from the sources to the targets, as rows, and the mass of each."""

    points: Array
    weights: Array


def interpolate(coupling: SolvedProblem, t: Any, progress: bool | None) -> Array | Interpolant:
    """`Result.interpolate`, for a plan that has mass."""
    times = as_array(t, "t").astype(np.float64)
    if times.ndim > 1 or not (times.size and ((times >= 0) & (times <= 1)).all()):
        raise ValueError(f"t must be a number from 0 to 1, or a list of them, not {t!r}")
    frames = times.ravel().tolist()
    if shapes := coupling.problem.shapes:
        check_memory(8 * times.size * coupling.problem.shape[0], f"a stack of {times.size} images")
        image = _images(coupling, shapes[0], progress)
        return np.reshape([image(time) for time in frames], times.shape + shapes[0])
    place, weights = _places(coupling, progress)
    points = np.array([place(time) for time in frames])
    return Interpolant(points if times.ndim else points[0], weights)


def _images(
    coupling: SolvedProblem, shape: tuple[int, ...], progress: bool | None
) -> Callable[[float], Array]:
    marginals = coupling.marginal(0), coupling.marginal(1)

    @cache
    def boxes() -> MovingBoxes:
        return MovingBoxes(shape, *_pairs(coupling, len(shape), progress))

    def image(t: float) -> Array:
        if t in (0, 1):
            return marginals[int(t)].reshape(shape)
        if isinstance(coupling, Coupling):
            with coupling.cost.open(Needs(), progress) as cost:
                shares = cost.bridge(coupling.potentials, coupling.problem.reg, t)
            if shares is not None:
                return np.asarray(marginals[0].sum() * shares)
        # The pairs may be only part of the plan, so they are scaled to each marginal in turn.
        masses, scales = boxes().masses, []
        for cells, marginal in zip(boxes().ends, marginals, strict=True):
            scales.append(marginal[cells] / np.bincount(cells, masses)[cells])
        return boxes().image(t, masses * ((1 - t) * scales[0] + t * scales[1]))

    return image


def _pairs(coupling: SolvedProblem, axes: int, progress: bool | None) -> tuple[Array, Array, Array]:
    """The rows, columns and masses of an exact plan, or the largest of an entropic one."""
    if isinstance(coupling, SparseCoupling):
        return _without_faint(*coupling.arcs[:2], coupling.masses, DUST)
    assert isinstance(coupling, Coupling)
    k = NEAREST[axes - 1]
    check_memory(axes * PAIR_BYTES * k * max(coupling.cost.shape), "the image of this narrow plan")
    found = best_shares(coupling.for_tiles(), k, progress, across=k).tocoo()
    masses = found.data * coupling.marginal(0)[found.row]
    return _without_faint(found.row, found.col, masses, FAINT)


def _without_faint(
    rows: Array, cols: Array, masses: Array, share: float
) -> tuple[Array, Array, Array]:
    least = np.minimum(np.bincount(rows, masses)[rows], np.bincount(cols, masses)[cols])
    kept = masses > share * least
    return rows[kept], cols[kept], masses[kept]


def _places(
    coupling: SolvedProblem, progress: bool | None
) -> tuple[Callable[[float], Array], Array]:
    """The points as a function of time, and their weights."""
    given = coupling.recipe or {}
    if isinstance(given.get("X"), dict) or isinstance(given.get("Y"), dict):
        given = coupling.cost.recipe or {}  # points in a store, which `load` may not have opened
    if (metric := given.get("metric")) not in (*OF_DIFFERENCES, "haversine"):
        raise ValueError(
            "interpolate needs a Grid, or a PointCloud whose shortest paths are known: one with "
            f"the metric {', '.join(OF_DIFFERENCES)} or haversine"
        )
    X, Y, on_sphere = as_dense(given["X"]), as_dense(given["Y"]), metric == "haversine"
    starts, ends = (unit_vectors(X), unit_vectors(Y)) if on_sphere else (X, Y)
    if isinstance(coupling, SparseCoupling):
        weights, (rows, cols, _) = coupling.masses.copy(), coupling.arcs
        starts, ends = starts[rows], ends[cols]
    else:
        assert isinstance(coupling, Coupling)
        weights = coupling.marginal(0)
        ends = np.where(weights[:, None] > 0, carry(coupling, ends, 0, True, progress), starts)
    if not on_sphere:
        return lambda t: (1 - t) * starts + t * ends, weights
    angles, ways, both = *_great_circles(starts, ends), np.concatenate([X, Y])
    return lambda t: in_degrees(
        np.cos(t * angles) * starts + np.sin(t * angles) * ways, both
    ), weights


def _great_circles(starts: Array, ends: Array) -> tuple[Array, Array]:
    """The angle from each unit vector to an end of any length, and the direction to set out in."""
    along = np.sum(starts * ends, axis=1, keepdims=True)
    ways = ends - along * starts
    across = np.linalg.norm(ways, axis=1, keepdims=True)
    # Every way to the opposite point is as short as any other.
    any_way = np.cross(starts, np.eye(3)[np.abs(starts).argmin(axis=1)])
    ways = np.where(across > 1e-12, ways, any_way)
    return np.arctan2(across, along), ways / np.linalg.norm(ways, axis=1, keepdims=True)
