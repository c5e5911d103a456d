"""Partial transport as ordinary transport, between the same points and a few dummies.

A dummy target takes what the sources leave, at their prices. A dummy source fills what the targets
do not get, and sends the rest of its weight to a dummy target. A target with a minimum has a dummy
source of its own, which weighs only its capacity less that minimum.
"""

import math
from dataclasses import replace

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.padded import Padded
from ...costs.passes.pricing import Arcs, Search
from ...costs.passes.shifts import Shifts
from ...problem import Problem
from ..init import WarmStart
from ..job import Job
from .iteration import Certified
from .start import Guess, entropic_guess

EPS = float(np.finfo(np.float64).eps)
# A finite price stands in for an infinite one. It starts at this many times the cost of a point's
# cheaper pairs, and grows by the second factor until no more mass can move. A higher price needs
# fewer solves, and puts more rounding into the duals.
FIRST_PRICE, DEARER = 2.0**10, 2.0**5
DWARFING = 2.0**960  # beside multiples of this, any cost that can be added up is lost


def priced(problem: Problem, price: float) -> Problem:
    """The problem with this price in place of each that is inf."""
    if problem.prices is None:
        return problem
    return replace(problem, prices=np.where(problem.unpriced, price, problem.prices))


def padded(problem: Problem, cost: Cost) -> tuple[Problem, Cost]:
    """The balanced problem with dummies, and its cost. Any prices must be finite."""
    (n, m), (a, b) = cost.shape, (np.minimum(own, 2 * problem.mass) for own in problem.weights)
    least = problem.floors[1][problem.support[1]]
    targets = np.flatnonzero(b > least)
    owners = np.unique(np.where(least[targets] > 0, targets, m), return_inverse=True)[1]
    fillers = np.bincount(owners, (b - least)[targets]).astype(np.float64)
    # The first dummy target takes from the dummy sources, and the last from the real ones.
    takers = np.array([problem.mass - least.sum(), a.sum() - problem.mass])
    takers = takers[: 1 + (problem.moved is not None)]
    # One with nothing to take gets a source of its own, since its dual is needed.
    empty = np.flatnonzero(takers <= 2.0**-50 * problem.mass)
    takers[empty], outlets = a.max(), np.append(np.zeros(len(fillers), int), empty)
    fillers = np.append(fillers, takers[empty])
    sources = np.arange(0 if problem.is_constrained(0) else n)
    prices = 0.0 * sources if problem.prices is None else problem.prices[problem.support[0]]
    rows = np.concatenate([n + owners, n + np.arange(len(fillers)), sources])
    cols = np.concatenate([targets, m + outlets, np.full(len(sources), m + len(takers) - 1)])
    costs = np.append(np.zeros(len(rows) - len(sources)), prices)
    a, b = np.append(problem.spread(0, a), fillers), np.append(problem.spread(1, b), takers)
    points = (
        np.append(problem.support[0], np.arange(problem.shape[0], len(a))),
        np.append(problem.support[1], np.arange(problem.shape[1], len(b))),
    )
    balanced = Problem(a, b, 0.0, labels=problem.labels, precision=problem.precision, points=points)
    return balanced, Padded(cost, Arcs(rows.astype(np.int32), cols.astype(np.int32), costs), points)


def padded_guess(job: Job, init: WarmStart | None, shape: tuple[int, int]) -> Guess:
    """Duals for the dummies too, from the entropic form of the job's problem without minimums."""
    (alpha, beta), temperature = entropic_guess(job, init)
    dummies = np.zeros(shape[0] - len(alpha)), np.array([0.0, -alpha.max()])[: shape[1] - len(beta)]
    return (np.append(alpha, dummies[0]), np.append(beta, dummies[1])), temperature


def own_duals(problem: Problem, alpha: Array, beta: Array) -> tuple[Array, Array]:
    """The duals of the real points, counted from the first dummy target's, and rounded down."""
    (a, b), (n, m) = problem.weights, map(len, problem.support)
    zero = beta[m] if len(beta) > m else beta.max()  # as it is in a problem that needed no dummy
    alpha, beta = alpha[:n] + zero, beta[:m] - zero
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
    return math.ldexp(FIRST_PRICE, math.frexp(size)[1])


def is_maximal(problem: Problem, cost: Cost, solved: Certified) -> bool:
    """Whether the sources with a price of inf can move no more, which may take one pass.

    That is so if some of them outweigh the targets that they may reach by all that is left behind.
    Under a high enough price, those are the ones with the highest duals.
    """
    free, (a, b) = problem.unpriced[problem.support[0]], problem.weights
    (rows, cols, _), (n, m) = solved.plan.arcs, cost.shape
    alpha, sent = solved.duals.alpha[:n], np.bincount(rows, solved.plan.masses * (cols < m), n)[:n]
    moved, rounding = sent[free].sum(), 2.0**-45 * (a.sum() + np.minimum(b, 2 * a.sum()).sum())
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
