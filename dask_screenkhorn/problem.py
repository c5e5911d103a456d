"""A transport problem: each side's weights and constraint, checked before any work."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array
from .costs.cost import Cost
from .io.arguments import positive
from .io.arrays import as_array, finite_array
from .io.labels import SIDES, UNLABELLED, Labels, Pair, aligned_vector, are_named, labels_of
from .logs import log_sum
from .runtime.memory import check_size

# Totals that differ by less than this share are taken to differ by rounding.
MASS_TOLERANCE = 1e-5
# How far rounding may move normalised weights of each type. float32 allows for a few operations.
PRECISIONS = {"float32": 2.0**-21, "float16": 2.0**-10, "bfloat16": 2.0**-7}
BALANCED = (math.inf, math.inf)

#: A vector of any array type, a pandas Series or a path. None is uniform weights that total 1.
Weights: TypeAlias = ArrayLike | None
#: The KL penalty ρ on both marginals, or one for each with `inf` for an exact side.
Penalties: TypeAlias = float | tuple[float, float] | None
#: The side whose weights are capacities.
AtMost: TypeAlias = Literal["source", "target"] | None
#: One number for all the points of a side, or a vector like `Weights` with one for each.
PerPoint: TypeAlias = ArrayLike | None
#: Masks of some sources and some targets on the support, between which every pair is forbidden.
Cut: TypeAlias = tuple[Array, Array]
NAMED = 5  # the points that a message lists


class StrandedError(ValueError):
    """A point that must move its mass has no allowed pair."""


@dataclass(frozen=True)
class Problem:
    """Weights and parameters. Points of zero weight take no part in a solve."""

    a: Array
    b: Array
    reg: float
    rho: tuple[float, float] = BALANCED
    labels: Pair = UNLABELLED
    capped: int | None = None  # the side whose weights are upper limits, and total more
    precision: float = 0.0  # the share by which the weights' types can set equal totals apart
    points: tuple[Array, Array] | None = None  # the support, if a cost has chosen its order
    # In partial transport the targets are capped, and one of the first two lets sources keep mass.
    prices: Array | None = None  # of each unit that a source keeps
    moved: float | None = None  # the total to move
    minimum: Array | None = None  # that each target must get

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.a), len(self.b)

    @cached_property
    def mass(self) -> float:
        """The total that is to be moved or, under prices, paid for."""
        return self.moved or float((self.b if self.capped == 0 else self.a).sum())

    @property
    def partial(self) -> dict[str, Any]:
        """The arguments of partial transport that were given, by name."""
        given = {"unmatched": self.prices, "mass": self.moved, "minimum": self.minimum}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def unpriced(self) -> Array:
        """Which sources have no finite price."""
        return np.ones(len(self.a), bool) if self.prices is None else self.prices == np.inf

    @property
    def floors(self) -> tuple[Array, Array]:
        """The least that each source must send, and each target get."""
        least = self.b * self.is_exact(1) if self.minimum is None else self.minimum
        return self.a * self.is_exact(0), least

    @property
    def limited(self) -> tuple[int, ...]:
        """The sides whose weights are upper limits."""
        keeps = self.prices is not None or self.moved is not None
        return (0, 1) if keeps else () if self.capped is None else (self.capped,)

    def ceiling(self, axis: int, potential: Array) -> Array:
        """The bound on a side's potential, at which a point may stay below its weight.

        Under a fixed mass the sources share one price, which is the highest that any of them has.
        """
        logs = self.log_weights[axis]
        if axis == 0 and self.prices is not None:
            return logs + (self.prices[self.support[0]] / self.reg - 1)
        if axis == 0 and self.moved:
            return logs + float((potential - logs).max())
        return logs if axis == self.capped else logs + np.inf

    def complete(self) -> "Problem | None":
        """The problem that this one is if forbidden pairs let its lighter side move in full."""
        if self.prices is None or self.minimum is not None or not self.unpriced.all():
            return None
        totals = self.a.sum(), self.b.sum()
        capped = None if math.isclose(*totals, rel_tol=2**-48) else int(totals[1] > totals[0])
        return replace(self, prices=None, capped=capped, precision=0.0)

    def left(self, sent: Array) -> Array:
        """The mass that stays at each source, given the first marginal. Rounding is left out."""
        return np.where(self.a - sent > 2.0**-44 * self.a, self.a - sent, 0.0)

    def paid(self, sent: Array) -> float:
        """What the finite prices add to the cost of a plan with this first marginal."""
        priced = ~self.unpriced
        return 0.0 if self.prices is None else float(self.prices[priced] @ self.left(sent)[priced])

    @cached_property
    def support(self) -> tuple[Array, Array]:
        """The points of positive weight. A solver's vectors have one value for each of them."""
        return self.points or (np.flatnonzero(self.a), np.flatnonzero(self.b))

    def on(self, cost: Cost) -> "Problem":
        """This problem on a subset of its cost, which has the support as its rows and columns."""
        return replace(self, points=cost.positions)

    @cached_property
    def weights(self) -> tuple[Array, Array]:
        """The weights of the points in the support, in its order."""
        return self.a[self.support[0]], self.b[self.support[1]]

    @cached_property
    def log_weights(self) -> tuple[Array, Array]:
        return np.log(self.weights[0]), np.log(self.weights[1])

    def rescaled(self, f: Array, g: Array, reg: float) -> tuple[Array, Array]:
        """Convert potentials for another `reg` to ours, keeping their value in units of cost."""
        (log_a, log_b), ratio = self.log_weights, reg / self.reg
        return log_a + ratio * (f - log_a), log_b + ratio * (g - log_b)

    @property
    def softness(self) -> tuple[float, float]:
        """λ = reg/ρ for each side, which is 0 where the marginal has no penalty."""
        return self.reg / self.rho[0], self.reg / self.rho[1]

    def log_targets(self, f: Array, g: Array) -> tuple[Array, Array]:
        """The marginals that the optimum would have at these potentials: log a - λ (f - log a)."""
        (log_a, log_b), (first, second) = self.log_weights, self.softness
        targets = [log_a - first * (f - log_a), log_b - second * (g - log_b)]
        for axis in self.limited:  # more capacity than this would only add rounding
            targets[axis] = np.minimum(targets[axis], np.log(2 * self.mass))
        return targets[0], targets[1]

    def balancing_shift(self, f: Array, g: Array) -> float:
        """Under penalties, the t for which (f + t, g - t) is best. That is the same plan."""
        rows, cols = map(log_sum, self.log_targets(f, g)) if self.rho != BALANCED else (0, 0)
        return (rows - cols) / sum(self.softness) if abs(rows - cols) > 1e-14 else 0.0

    def is_exact(self, axis: int) -> bool:
        """Whether that side's weights must be met."""
        return self.rho[axis] == math.inf and axis not in self.limited

    def with_weights(self, a: Array, b: Array) -> "Problem":
        """The same kind of problem between other points, all of which have the median price."""
        prices = None if self.prices is None else np.full(len(a), np.median(self.prices))
        return replace(self, a=a, b=b, labels=UNLABELLED, points=None, prices=prices)

    def missed(self, axis: int, marginal: Array) -> float:
        """The L1 distance of a marginal, over all of a side's points, from what is allowed."""
        excess = marginal - (self.a, self.b)[axis]
        if self.rho != BALANCED:
            return float(np.abs(excess).sum())
        total = abs(marginal.sum() - self.moved) if self.moved and not axis else 0.0
        return float(np.maximum(np.maximum(excess, self.floors[axis] - marginal), 0).sum() + total)

    def with_reg(self, reg: float) -> "Problem":
        return self if reg == self.reg else replace(self, reg=reg)

    def spread(self, axis: int, values: Array, fill: float = 0) -> Array:
        """Values on one side's support, placed among all of that side's points."""
        out = np.full((self.shape[axis], *values.shape[1:]), fill, values.dtype)
        out[self.support[axis]] = values
        return out

    def check_reachable(self, log_marginals: tuple[Array, Array]) -> None:
        """Name a point that must move its mass exactly and may move it nowhere."""
        for axis, log_sums in enumerate(log_marginals):
            if self.is_exact(axis) and log_sums.min() == -np.inf:
                raise StrandedError(
                    f"{('row', 'column')[axis]} {self.support[axis][log_sums == -np.inf].min()} of M "
                    "has weight, but every pair that it could use is forbidden, so no plan is "
                    f"feasible. Allow a pair for {self._named(axis, log_sums == -np.inf)}, set the "
                    "weight to 0, or use unmatched= to leave mass behind"
                )

    def cut(self, rank: Array, reach: Array, among: Array | bool = True) -> Cut:
        """The top-ranked sources that most outweigh their targets, and the targets beyond those.

        `reach` is the highest rank among the sources that may send to each target.
        """
        a, b = (np.minimum(weights, 2 * self.mass) for weights in self.weights)
        order = np.argsort(-np.concatenate([reach, rank]), kind="stable")  # columns first in a tie
        count = np.argmax(np.append(0, np.cumsum(np.concatenate([-b, a * among])[order])))
        top = np.argsort(order) < count
        return top[len(b) :] & among, ~top[: len(b)]

    def blockers(self, cut: Cut) -> str:
        """Name the points on one side of a cut that need more than the other side can give them."""
        floors = [own[support] for own, support in zip(self.floors, self.support, strict=True)]
        short = [floors[k][cut[k]].sum() > self.weights[1 - k][~cut[1 - k]].sum() for k in (0, 1)]
        stuck = [cut[k] & (floors[k] > 0) if short[k] else cut[k] for k in (0, 1)]
        axis = min((0, 1), key=lambda k: (not short[k], not stuck[k].any(), stuck[k].sum()))
        return f"too few {SIDES[1 - axis]}s are allowed for {self._named(axis, stuck[axis])}"

    def _named(self, axis: int, mask: Array) -> str:
        """The first few of some points on the support, by label if they have any."""
        points, labels = np.sort(self.support[axis][mask]), self.labels[axis]
        shown = labels.index[points[:NAMED]] if labels and are_named(labels) else points[:NAMED]
        more = f" and {len(points) - NAMED:,} more" * (len(points) > NAMED)
        return (
            f"{SIDES[axis]}{'s' * (len(points) > 1)} {', '.join(map(repr, shown.tolist()))}{more}"
        )

    def deficit(self, rank: Array, reach: Array) -> float:
        """The most by which the top-ranked rows outweigh all the columns that they may send to.

        `reach` is the highest rank among the rows that may send to each column. The result is a
        share of the mass, and any positive value proves that no plan exists (Hall's condition).
        """
        a, b = (np.minimum(weights, 2 * self.mass) for weights in self.weights)
        sources, targets = self.cut(rank, reach)
        return float(1 - (a[~sources].sum() + b[~targets].sum()) / self.mass)


def make_problem(
    a: Weights,
    b: Weights,
    M: Cost,
    reg: float,
    unbalanced: Penalties = None,
    at_most: AtMost = None,
    **partial: PerPoint,
) -> Problem:
    """Check the arguments that define a problem. `b` is scaled to `a`'s total if that is close."""
    if isinstance(reg, int | float) and reg == 0:
        raise ValueError(f"reg must be a finite number above 0, not {reg!r}; for none, use emd")
    return _checked(a, b, M, positive(reg, "reg"), _penalties(unbalanced), at_most, partial)


def make_exact_problem(
    a: Weights, b: Weights, M: Cost, at_most: AtMost = None, **partial: PerPoint
) -> Problem:
    """Check the arguments of a problem with no regularisation, whose `reg` is 0."""
    return _checked(a, b, M, 0.0, BALANCED, at_most, partial)


def _checked(
    a: Weights,
    b: Weights,
    M: Cost,
    reg: float,
    rho: tuple[float, float],
    at_most: AtMost,
    partial: dict[str, PerPoint],
) -> Problem:
    """Align the weights with the cost, check them and their totals, and make the problem."""
    if not (at_most is None or (isinstance(at_most, str) and at_most in SIDES)):
        raise ValueError(f"at_most must be 'source' or 'target', not {at_most!r}")
    if at_most and rho != BALANCED:
        raise ValueError("at_most cannot go with unbalanced, which lets any weight be exceeded")
    if partial := {name: value for name, value in partial.items() if value is not None}:
        _check_combination(set(partial), rho, at_most)
    shape, capped = M.shape, 1 if partial else SIDES.index(at_most) if at_most else None
    check_size(shape)
    rows, cols = M.labels
    a, b = aligned_vector(a, rows, "a", "source"), aligned_vector(b, cols, "b", "target")
    labels = _best_labels(rows, a), _best_labels(cols, b)
    uniform = capped is not None and (a, b)[1 - capped] is None
    (a, of_a), (b, of_b) = _weights(a, "a", shape[0]), _weights(b, "b", shape[1])
    if (len(a), len(b)) != shape:
        hint = "; M looks transposed" if (len(b), len(a)) == shape else ""
        raise ValueError(f"a has shape {a.shape} and b {b.shape}, but M has shape {shape}{hint}")
    if capped is not None and uniform and "mass" not in partial and not ((a, b)[capped] % 1).any():
        raise ValueError(
            f"the {SIDES[1 - capped]}s have no weights, so together they weigh 1, and a capacity "
            "of 1 or more limits nothing. To count them, give each a weight of 1, or use assign"
        )
    if rho == BALANCED and not partial.keys() & {"unmatched", "mass"}:
        b, capped = _matching_totals(a, b, capped, not reg, of_a + of_b)
    if not (a.all() and b.all()):
        M.check_padding()
    problem = Problem(a, b, reg, rho, labels, capped, of_a + of_b)
    return _with_partial(problem, **partial) if partial else problem


def _check_combination(given: set[str], rho: tuple[float, float], at_most: AtMost) -> None:
    """Refuse arguments of partial transport that contradict each other or the rest."""
    name = min(given)
    if rho != BALANCED:
        raise ValueError(f"{name} cannot go with unbalanced, which lets any weight be exceeded")
    if given >= {"mass", "unmatched"}:
        raise ValueError("mass fixes how much moves, and unmatched lets a price decide; give one")
    if at_most and name == "mass":
        raise ValueError("mass makes both sides' weights upper limits, so leave at_most out")
    if at_most == "source":
        raise ValueError(
            f"{name} makes the targets' weights capacities, but at_most='source' fills every "
            "target. Leave at_most out"
        )


def _with_partial(
    problem: Problem, unmatched: PerPoint = None, mass: Any = None, minimum: PerPoint = None
) -> Problem:
    """Check the arguments of partial transport, and add them to the problem."""
    prices, least = _per_point(unmatched, "unmatched", problem, 0), None
    most, rounding = min(problem.a.sum(), problem.b.sum()), 1 + max(problem.precision, 2**-46)
    if mass is not None and (mass := positive(mass, "mass")) > most * rounding:
        raise ValueError(f"mass is {mass:.9g}, but the lighter side's weights sum to {most:.9g}")
    problem = replace(problem, capped=1, prices=prices, moved=mass and float(min(mass, most)))
    if (least := _per_point(minimum, "minimum", problem, 1)) is None:
        return problem
    if (bad := np.flatnonzero((least < 0) | (least > problem.b * rounding))).size:
        raise ValueError(
            f"minimum[{bad[0]}] is {least[bad[0]]:.9g}, but must be from 0 to that target's "
            f"capacity of {problem.b[bad[0]]:.9g}"
        )
    if (total := least.sum()) > problem.mass * rounding:
        raise ValueError(
            f"the minimums sum to {total:.9g}, but there is only {problem.mass:.9g} to move"
        )
    least = np.minimum(least * (problem.mass / max(total, problem.mass)), problem.b)
    return replace(problem, minimum=least)


def _per_point(value: PerPoint, name: str, problem: Problem, axis: int) -> Array | None:
    """Read a number, or a vector that is matched by label, as a value for each point of a side."""
    if value is None:
        return None
    size, side = problem.shape[axis], SIDES[axis]
    values = as_array(aligned_vector(value, problem.labels[axis], name, side), name)
    if values.shape not in ((), (size,)):
        raise ValueError(
            f"{name} must be a number, or one for each of the {size} {side}s, but has shape "
            f"{values.shape}"
        )
    if isinstance(value, bool | np.bool_) or not (values > -np.inf).all():
        raise ValueError(f"{name} must be numbers, and not NaN, -inf, True or False")
    return np.full(size, values, np.float64)


def precision_of(weights: Array, given: object) -> float:
    """The share of a total by which the weights' type may have rounded it. Counts are exact.

    `weights` is what was read from the user's `given`, which turns bfloat16 into float32.
    """
    if not (weights % 1).any():
        return 0.0
    name = "bfloat16" if "bfloat16" in str(getattr(given, "dtype", "")) else weights.dtype.name
    # Below 2**-14, float16 rounds to a fixed step, and no longer to a share of the value.
    steps = 2.0**-25 * np.count_nonzero(weights[weights < 2.0**-14]) if name == "float16" else 0.0
    return PRECISIONS.get(name, 0.0) + steps / float(weights.sum(dtype=np.float64))


def _matching_totals(
    a: Array, b: Array, capped: int | None, exact: bool, precision: float
) -> tuple[Array, int | None]:
    """Check that the totals allow a plan, and return `b` and the side that has spare capacity.

    Totals that differ only by rounding are made equal by scaling `b`.
    """
    totals = float(a.sum()), float(b.sum())
    if capped is not None and totals[capped] > totals[1 - capped] * (1 + 2**-48):
        return b, capped
    counts = (exact or capped is not None) and not ((a % 1).any() or (b % 1).any())
    if math.isclose(*totals, rel_tol=2**-48 if counts else max(MASS_TOLERANCE, precision)):
        return b * (totals[0] / totals[1]), None
    if capped is not None:
        raise ValueError(
            f"the {SIDES[capped]}s' capacities sum to {totals[capped]:.12g}, less than the "
            f"{totals[1 - capped]:.12g} that the {SIDES[1 - capped]}s' weights sum to. Add "
            f"capacity, or use at_most={SIDES[1 - capped]!r} or unmatched=inf to move only as "
            "much as fits"
        )
    side = SIDES[totals[1] > totals[0]]
    raise ValueError(
        f"a sums to {totals[0]:.9} and b to {totals[1]:.9}, but transport needs equal totals. If "
        f"the {side}s' weights are capacities, use at_most={side!r}. If only their shares matter, "
        "normalise them (--normalize), or use sinkhorn with unbalanced="
    )


def labelled(problem: Problem, a: Weights, b: Weights) -> Problem:
    """The problem with the labels of these weights, where it has none that say more."""
    rows, cols = map(_best_labels, problem.labels, (a, b))
    return replace(problem, labels=(rows, cols))


def _best_labels(of_cost: Labels | None, weights: Weights) -> Labels | None:
    """The cost's labels, or the weights' if they say more. The weights have been aligned."""
    if weights is None or type(weights) is np.ndarray or are_named(of_cost):
        return of_cost
    own = labels_of(weights)
    return own if own and own.size else of_cost


def _penalties(unbalanced: Any) -> tuple[float, float]:
    """Read `unbalanced` as a penalty ρ for each side."""
    if unbalanced is None:
        return BALANCED
    pair = tuple(unbalanced) if np.ndim(unbalanced) == 1 else (unbalanced, unbalanced)
    if len(pair) != 2:
        raise ValueError(f"unbalanced must be a number or a pair of numbers, not {unbalanced!r}")
    first, second = (positive(rho, "unbalanced", finite=False) for rho in pair)
    return first, second


def _weights(value: Weights, name: str, size: int) -> tuple[Array, float]:
    """The weights in float64, and their precision."""
    read = np.empty(0) if value is None else finite_array(value, name)
    weights = read.astype(np.float64)
    if weights.ndim != 1:
        hint = "; for several histograms, use sinkhorn_batch" * (weights.shape[1:] > (1,))
        raise ValueError(f"{name} must be a vector, but has shape {weights.shape}{hint}")
    if not weights.size:  # POT spells uniform weights as []
        return np.full(size, 1 / size), 0.0
    if (weights < 0).any():
        at = int(np.argmax(weights < 0))
        raise ValueError(f"{name}[{at}] is {weights[at]}; a weight cannot be negative")
    if not 0 < weights.sum() < np.inf:
        raise ValueError(f"{name} sums to {weights.sum()}; its total must be finite and above 0")
    return weights, precision_of(read, value)
