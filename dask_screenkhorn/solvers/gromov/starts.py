"""Plans from which the search sets out. Each is given by a cost, in units of its own reg."""

from itertools import product

import numpy as np

from ...arrays import Array
from .dense import Small
from .spaces import Space

AXES = 32  # of each cloud, that are laid on the other's
SIGNED = 4  # the longest axes, all of whose reflections are tried
TURNS, RANDOM = 8, 16  # in the plane of the two longest axes; among all of them
SHIFTS = 64  # poses that are tried besides, where the clouds may overlap in part
QUANTILES = 16  # of a point's distances, by which it is compared with another
BLUR = 0.03  # of a cost's spread: the reg at which its plan is taken


def poses(small: Small, rng: np.random.Generator, *, many: bool) -> Array:
    """Costs that lay one cloud on the other: first by their principal axes, then turned about."""
    energy = small.energy
    x, y = (
        Space(A, space.J).coordinates(AXES)
        for A, space in zip(small.factors, energy.spaces, strict=True)
    )
    if not (k := min(x.shape[1], y.shape[1])):
        return np.empty((0, len(x), len(y)))
    skews = map(_skews, energy.spaces, (energy.problem.a, energy.problem.b))
    signs = np.where(np.multiply(*(own[:k] for own in skews)) < 0, -1.0, 1.0)
    x, y = x[:, :k], y[:, :k] * signs
    if not any(energy.free):  # whole clouds are matched, whatever their sizes
        x, y = (p / (_radius(p, w) or 1.0) for p, w in zip((x, y), small.weights, strict=True))
    turns = _turns(k, rng) if many else [np.eye(k)]
    laid = [x @ turn for turn in turns]
    if many and any(energy.free):
        for _ in range(SHIFTS):
            i, j = (rng.choice(len(own), p=own / own.sum()) for own in small.weights)
            laid.append((x - 0.7 * x[i]) @ turns[rng.integers(len(turns))] + 0.7 * y[j])
    return np.stack([_between(own, y) for own in laid])


def by_distances(small: Small) -> Array:
    """The cost that compares two points by the distribution of their distances (Mémoli 2011)."""
    marks, sides = (np.arange(QUANTILES) + 0.5) / QUANTILES, []
    for A, profiles, weights in zip(small.factors, small.profiles, small.weights, strict=True):
        step = -(-len(A) // 512)
        distances, weights = profiles @ A[::step].T, weights[::step]
        order = np.argsort(distances, axis=1)
        places = (weights[order].cumsum(axis=1)[..., None] < marks * weights.sum()).sum(axis=1)
        sides.append(np.take_along_axis(distances, np.take_along_axis(order, places, 1), 1))
    return _between(*sides)[None]


def _turns(k: int, rng: np.random.Generator) -> list[Array]:
    """Orthogonal matrices, of which the first is the identity."""
    signed = min(k, SIGNED)
    turns = [np.diag([*own, *[1.0] * (k - signed)]) for own in product((1, -1), repeat=signed)]
    if k == 1:
        return turns
    for angle, sign in product(2 * np.pi * (np.arange(TURNS) + 0.5) / TURNS, (1, -1)):
        turn, cos, sin = np.eye(k), np.cos(angle), np.sin(angle)
        turn[:2, :2] = [[cos, sign * sin], [-sin, sign * cos]]
        turns.append(turn)
    for _ in range(RANDOM * (k > 2)):
        left, _, right = np.linalg.svd(rng.normal(size=(signed, signed)))
        turns.append(np.eye(k))
        turns[-1][:signed, :signed] = left @ right
    return turns


def _skews(space: Space, weights: Array) -> Array:
    """The third moment along each axis, whose sign tells the axis's two ends apart."""
    points = space.A[:, space.axes[:AXES]]
    return np.asarray(weights @ (points * points * points))


def _radius(points: Array, weights: Array) -> float:
    return float(np.sqrt(np.average(np.square(points).sum(axis=1), weights=weights)))


def _between(x: Array, y: Array) -> Array:
    costs = np.square(x).sum(axis=1)[:, None] + np.square(y).sum(axis=1) - 2 * x @ y.T
    return np.asarray(costs / (BLUR * float(x.var(axis=0).sum() + y.var(axis=0).sum()) or 1.0))
