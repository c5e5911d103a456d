"""Small problems that stand for a large one: between groups of its points, and between samples."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.passes.summing import check_entries
from ..sinkhorn.sampling import stratified
from .dense import Small
from .energy import Energy
from .spaces import WHOLE, Space

GROUPS = 64, 256  # on a side, in the first and the second small problem
SLACK = 1.5  # a side with at most this many times those points is not grouped
AXES = 16  # along which points are grouped
ROUNDS, TRAINED = 5, 2**12  # of k-means; the points that it moves the centres by
MEMBERS = 4  # of each group, between which M is read
DEAREST = 1e3  # times M's typical spread: a dearer or forbidden pair counts as costing that


class Side(NamedTuple):
    """Groups of one side's points."""

    A: Array  # the mean over each group
    weights: Array
    shares: csr_array  # of each group, that each of the points whose M was read stands for


def small_problems(energy: Energy, M: Cost | None) -> tuple[list[Small], bool]:
    """Problems of rising size, and whether M was seen to forbid pairs. M is on the support."""
    support, weights = energy.problem.support, energy.problem.weights
    spaces = [Space(own.A[kept], own.J) for own, kept in zip(energy.spaces, support, strict=True)]
    whole = len(weights[0]) * len(weights[1]) <= WHOLE
    sides = [_levels(*own, whole) for own in zip(spaces, weights, strict=True)]
    costs, forbids = _sampled(M, sides[0][0], sides[1][0]) if M else (None, False)
    problems: list[Small] = []
    for rows, cols in zip(sides[0][1], sides[1][1], strict=True):
        shape = len(rows.A), len(cols.A)
        if problems and shape == tuple(map(len, problems[-1].weights)):
            continue
        between = None
        if costs is not None:
            between = ((1 - energy.alpha) * (cols.shares @ (rows.shares @ costs).T).T).astype(
                "f4", "C"
            )
        exact = shape == tuple(map(len, weights))
        problems.append(
            Small(energy, (rows.A, cols.A), (rows.weights, cols.weights), between, exact)
        )
    return problems if whole or M else problems[: len(GROUPS)], forbids


def _levels(space: Space, weights: Array, whole: bool) -> tuple[Array, list[Side]]:
    """The points whose M is read, and two groupings followed by those points themselves."""
    fine = _clusters(space, weights, GROUPS[1])
    sample, counts = (np.arange(len(weights)), weights) if whole else _members(fine, weights)
    means, masses = _averaging(fine, weights) @ space.A, np.bincount(fine, weights)
    if len(masses) == len(weights):
        coarse = _clusters(space, weights, GROUPS[0])
    else:
        coarse = _clusters(Space(means, space.J), masses, GROUPS[0])[fine]
    sides = [
        Side(
            _averaging(own, weights) @ space.A,
            np.bincount(own, weights),
            _averaging(own[sample], counts),
        )
        for own in (coarse, fine)
    ]
    return sample, [
        *sides,
        Side(space.A[sample], counts, _averaging(np.arange(len(sample)), counts)),
    ]


def _clusters(space: Space, weights: Array, count: int) -> Array:
    """Each point's group, by k-means.

    It starts from points that are chosen by their mean distance to the others. That does not depend
    on a cloud's order or position, so two copies of one cloud get the same groups.
    """
    if len(weights) <= SLACK * count:
        return np.arange(len(weights))
    points = space.A[:, 1 : 1 + AXES] * np.sqrt(np.abs(space.J.diagonal()[1 : 1 + AXES]))
    order = np.argsort(space.A @ space.J[0], kind="stable")
    picks, masses = stratified(weights[order], TRAINED, 0)
    some = points[order[picks]]
    centres = some[stratified(masses, count, 0)[0]]
    for _ in range(ROUNDS):
        centres = _averaging(_nearest(some, centres), masses) @ some
    return _nearest(points, centres)


def _nearest(points: Array, centres: Array) -> Array:
    """The nearest centre to each point, numbered among those that are nearest to any."""
    halves = np.square(centres).sum(axis=1) / 2
    blocks = np.array_split(points, -(-len(points) // 512))
    nearest = np.concatenate([(own @ centres.T - halves).argmax(axis=1) for own in blocks])
    return np.asarray(np.unique(nearest, return_inverse=True)[1])


def _averaging(groups: Array, weights: Array) -> csr_array:
    """The matrix that takes the weighted mean over each group."""
    shares = weights / np.bincount(groups, weights)[groups]
    return csr_array((shares, (groups, np.arange(len(groups)))))


def _members(groups: Array, weights: Array) -> tuple[Array, Array]:
    """A few points of each group, drawn by weight, and the mass that each stands for."""
    keys = np.log(np.random.default_rng(0).exponential(size=len(groups))) - np.log(weights)
    order, sizes = np.lexsort((keys, groups)), np.bincount(groups)
    places = np.arange(len(order)) - (sizes.cumsum() - sizes)[groups[order]]
    sample = np.sort(order[places < MEMBERS])
    return sample, (np.bincount(groups, weights) / np.minimum(sizes, MEMBERS))[groups[sample]]


def _sampled(M: Cost, rows: Array, cols: Array) -> tuple[Array, bool]:
    """M between two samples, less its least and with no huge entry; and whether it had an inf."""
    masks = (np.isin(np.arange(n), own) for n, own in zip(M.shape, (rows, cols), strict=True))
    costs = np.array(M.entries(*masks), np.float64)
    check_entries(costs, M.positions[0][rows], M.positions[1][cols])
    if not (allowed := costs < np.inf).any():
        return np.zeros(costs.shape), True
    costs -= costs.min()
    some = costs[allowed][:: 1 + int(allowed.sum()) // 2**14]
    typical = float(np.quantile(some, 0.9)) or float(some.max()) or 1.0
    np.minimum(costs, DEAREST * typical, out=costs, where=allowed)
    return np.where(allowed, costs, 2 * max(costs[allowed].max(), typical)), not allowed.all()
