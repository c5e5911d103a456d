"""A transport problem: each side's weights and constraint."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array
from .costs.cost import Cost, Shapes
from .io.images import Axes
from .io.labels import SIDES, UNLABELLED, Pair, are_named
from .logs import log_sum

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
    shapes: Shapes | None = None  # of the user's weights, if they are images; `a` and `b` are flat
    axes: Axes | None = None  # of those images, if they came from xarray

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
        least = self.b * self.is_constrained(1) if self.minimum is None else self.minimum
        return self.a * self.is_constrained(0), least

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
        sides = zip(self.log_weights, self.softness, (f, g), strict=True)
        targets = [logs - soft * (own - logs) if soft else logs for logs, soft, own in sides]
        for axis in self.limited:  # more capacity than this would only add rounding
            targets[axis] = np.minimum(targets[axis], np.log(2 * self.mass))
        return targets[0], targets[1]

    def balancing_shift(self, f: Array, g: Array) -> float:
        """Under penalties, the t for which (f + t, g - t) is best. That is the same plan."""
        rows, cols = map(log_sum, self.log_targets(f, g)) if self.rho != BALANCED else (0, 0)
        return (rows - cols) / sum(self.softness) if abs(rows - cols) > 1e-14 else 0.0

    def is_constrained(self, axis: int) -> bool:
        """Whether that side's weights must be met."""
        return self.rho[axis] == math.inf and axis not in self.limited

    def with_weights(self, a: Array, b: Array) -> "Problem":
        """The same kind of problem between other points, all of which have the median price."""
        prices = None if self.prices is None else np.full(len(a), np.median(self.prices))
        return replace(self, a=a, b=b, labels=UNLABELLED, points=None, prices=prices, shapes=None)

    def missed(self, axis: int, marginal: Array) -> float:
        """The L1 distance of a marginal, over all of a side's points, from what is allowed."""
        excess = marginal - (self.a, self.b)[axis]
        if self.rho != BALANCED or (self.capped is None and not self.partial):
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

    def shaped(self, axis: int, values: Array) -> Array:
        """Values with a row for each of a side's points, in the shape of that side's weights."""
        return values.reshape(*self.shapes[axis], *values.shape[1:]) if self.shapes else values

    def check_reachable(self, log_marginals: tuple[Array, Array]) -> None:
        """Name a point that must move its mass exactly and may move it nowhere."""
        for axis, log_sums in enumerate(log_marginals):
            if self.is_constrained(axis) and log_sums.min() == -np.inf:
                raise StrandedError(
                    f"{('row', 'column')[axis]} {self.support[axis][log_sums == -np.inf].min()} of "
                    "M has weight, but every pair that it could use is forbidden, so no plan is "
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
