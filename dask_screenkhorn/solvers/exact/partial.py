"""Partial transport as ordinary transport, between the same points and a few dummies.

A dummy target takes what the sources leave, at their prices. A dummy source fills what the targets
do not get, and sends the rest of its weight to a dummy target. A target with a minimum has a dummy
source of its own, which weighs only its capacity less that minimum.
"""

import math

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.padded import Padded
from ...costs.passes.pricing import Arcs, Search
from ...costs.passes.shifts import Shifts
from ...problem import Problem

EPS = float(np.finfo(np.float64).eps)
# A finite price stands in for an infinite one. It starts at this many times the cost of a point's
# cheaper pairs, and grows by the same factor until no more mass can move.
DEARER = 2.0**10
DWARFING = 2.0**960  # beside multiples of this, any cost that can be added up is lost


def padded(problem: Problem, cost: Cost, price: float) -> tuple[Problem, Cost]:
    """The balanced problem with dummies, and its cost. `price` stands in for a price of inf."""
    (n, m), (a, b) = cost.shape, (np.minimum(own, 2 * problem.mass) for own in problem.weights)
    least = problem.floors[1][problem.support[1]]
    targets = np.flatnonzero(b > least)
    owners = np.unique(np.where(least[targets] > 0, targets, -1), return_inverse=True)[1]
    fillers = np.bincount(owners, (b - least)[targets]).astype(np.float64)
    # The first dummy target takes from the dummy sources, and the last from the real ones.
    takers = np.array([problem.mass - least.sum(), a.sum() - problem.mass])
    takers = takers[: 1 + (problem.moved is not None)]
    prices = np.full(n, np.inf if problem.moved is None else 0.0)
    if problem.prices is not None:
        prices = np.where(problem.prices < np.inf, problem.prices, price)[problem.support[0]]
    sources = np.flatnonzero(prices < np.inf)
    rows = np.concatenate([n + owners, n + np.arange(len(fillers)), sources])
    cols = np.concatenate([targets, np.full(len(fillers), m), 0 * sources + m + len(takers) - 1])
    costs = np.append(np.zeros(len(rows) - len(sources)), prices[sources])
    # A weight of 0 would drop a dummy, whose dual is needed. This one rounds to no units at all.
    weights = (a, fillers), (b, np.maximum(takers, 2.0**-70 * problem.mass))
    full, points = [], []
    for axis, (own, dummies) in enumerate(weights):
        full.append(np.append(problem.spread(axis, own), dummies))
        points.append(
            np.append(problem.support[axis], problem.shape[axis] + np.arange(len(dummies)))
        )
    order = points[0], points[1]
    balanced = Problem(
        full[0], full[1], 0.0, labels=problem.labels, precision=problem.precision, points=order
    )
    return balanced, Padded(cost, Arcs(rows.astype(np.int32), cols.astype(np.int32), costs), order)


def own_duals(problem: Problem, alpha: Array, beta: Array) -> tuple[Array, Array]:
    """The duals of the real points, counted from the first dummy target's, and rounded down."""
    (a, b), (n, m) = problem.weights, map(len, problem.support)
    alpha, beta = alpha[:n] + beta[m], beta[:m] - beta[m]
    alpha, beta = alpha - 2 * EPS * np.abs(alpha), beta - 2 * EPS * np.abs(beta)
    # A limit too large to be reached would multiply any rounding that is left in its dual.
    if (vast := a > 2 * problem.mass).any():
        beta, alpha[vast] = beta - (alpha.max() - alpha[vast].min()), alpha.max()
    if (vast := (b > 2 * problem.mass) & (beta < 0)).any():
        alpha, beta[vast] = alpha + beta[vast].min(), 0
    return alpha, beta


def dual_value(problem: Problem, duals: tuple[Array, Array], sent: Array) -> float:
    """The dual objective. The sources with no finite price move as much as they do in `sent`."""
    (alpha, beta), a, free = duals, problem.a, problem.unpriced & (problem.a > 0)
    level = alpha[free].max() if free.any() else 0.0
    terms = a * (alpha - level * free), np.where(beta < 0, problem.b, problem.floors[1]) * beta
    return math.fsum(np.concatenate([*terms, level * sent[free]]))


def first_price(problem: Problem, cost: Cost) -> float:
    """A price far above the finite ones and the cheaper pairs' costs, from one pass."""
    sizes = np.abs(_search(problem, cost, np.zeros(cost.shape[0]))[1].costs)
    if problem.prices is not None:
        sizes = np.append(sizes, np.abs(problem.prices[problem.prices < np.inf]))
    size = np.quantile(sizes[sizes > 0], 0.9) if sizes.any() else 1.0
    return math.ldexp(DEARER, math.frexp(size)[1])


def is_maximal(problem: Problem, cost: Cost, alpha: Array, sent: Array) -> bool:
    """Whether the sources with a price of inf can move no more, which may take one pass.

    That is so if some of them outweigh the targets that they may reach by all that is left behind.
    Under a high enough price, those are the ones with the highest duals.
    """
    free, (a, b) = problem.unpriced[problem.support[0]], problem.weights
    moved, rounding = sent[free].sum(), 2.0**-44 * min(a[free].sum(), b.sum())
    if moved >= min(a[free].sum(), b.sum()) - rounding:
        return True
    rank = np.where(free, np.argsort(np.argsort(alpha)) + 1, -np.inf)
    reach = np.rint(_search(problem, cost, rank * DWARFING)[0] / -DWARFING)
    sources, targets = problem.cut(rank, reach, free)
    return bool(moved >= a[free & ~sources].sum() + b[~targets].sum() - rounding)


def _search(problem: Problem, cost: Cost, alpha: Array) -> tuple[Array, Arcs]:
    """Each target's least C_ij - α_i over all the sources, and its cheaper pairs."""
    (n, m), logs = cost.shape, problem.log_weights[::-1]
    return cost.c_transform(Search(1, np.zeros(m), alpha, logs, np.inf, 0.0, 0, Shifts.none(m, n)))
