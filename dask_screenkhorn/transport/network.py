"""Unregularised transport on a pool of arcs, which passes add to (column generation)."""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import Array
from .arcs import Arcs, Search, price, slots
from .flows import EPS, cheapest_flow
from .logs import middle
from .operator import Passes
from .problem import Problem
from .units import Units

COOLING, COLDEST = 8.0, 1e-9  # of the noise from one pass to the next, and its least share
STRIDE = 32.0  # temperatures that the duals are expected to move by
POOL = 3  # the arcs of so many passes may be held
ARC_BYTES = 160  # on the driver, while the simplex runs

T = TypeVar("T")


class Duals(NamedTuple):
    """α_i + β_j ≤ C_ij on every pair, so no plan costs less than `value`."""

    alpha: Array
    beta: Array
    value: float
    size: float  # of the terms of that sum


class Plan(NamedTuple):
    arcs: Arcs
    masses: Array
    deficit: float  # the share of the mass that is proved to have no way to go; it is then empty

    @property
    def cost(self) -> float:
        return math.inf if self.deficit else math.fsum(self.masses * self.arcs.costs)

    def gap(self, duals: Duals) -> float:
        """The distance of the bounds, over the cost or, if that is nothing, the duals' size."""
        size = float(self.masses @ np.abs(self.arcs.costs)) or duals.size or 1.0
        return math.inf if self.deficit else abs(self.cost - duals.value) / size


def driver_bytes(shape: tuple[int, int]) -> int:
    rows, cols = slots(shape)
    return ARC_BYTES * (max(shape) * rows + min(shape) * cols)


class Network:
    """The problem is in the order of the passes. `guess` is about its duals, to a `temperature`.

    Inside, the rows are the longer side, and spare capacity goes to a dummy point at no cost.
    """

    def __init__(
        self, passes: Passes, problem: Problem, guess: tuple[Array, Array], temperature: float
    ) -> None:
        self._passes, self._flipped = passes, passes.shape[1] > passes.shape[0]
        self._weights, self._logs = self._turned(problem.weights), self._turned(problem.log_weights)
        self._capped = None if problem.capped is None else problem.capped ^ self._flipped
        self._units, self._mass = Units.of(*self._weights, self._capped), problem.mass
        self._shape = n, m = self._turned(passes.shape)
        self.temperature, self._heat, self._seed = temperature, temperature, 0
        self._alpha, self._beta = self._turned(guess)
        if self._capped == 0:
            self._beta = np.append(self._beta, 0.0)
        elif self._capped == 1:
            self._beta = np.minimum(self._beta, 0.0)
        size = 0 if self._capped is None else self._shape[self._capped]
        dummy = np.full(size, (m, n)[self._capped or 0], np.int32)
        spare = Arcs(np.arange(size, dtype=np.int32), dummy, np.zeros(size))
        self._pool = spare.transposed() if self._capped else spare
        self._pruned_at = math.inf
        self.cheaper = False  # whether the last pass found an arc below all that its row had

    @property
    def guess(self) -> tuple[Array, Array]:
        return self._turned((self._alpha, self._beta[: self._shape[1]]))

    @property
    def arcs(self) -> Arcs:
        return self._outward(self._pool.pick(self._real))

    def include(self, arcs: Arcs) -> None:
        """Add arcs that are known already."""
        self._add(self._outward(arcs))
        self._follow(self._beta)

    def price(self) -> Duals:
        """Make the duals feasible in one pass, which also brings new arcs."""
        alpha, beta = self._search(), self._beta[: self._shape[1]]
        alpha -= EPS * np.abs(alpha)  # so that α + β, once rounded, is still within the cost
        alpha = np.minimum(alpha, 0) if self._capped == 0 else alpha
        terms = np.concatenate([self._weights[0] * alpha, self._weights[1] * beta])
        return Duals(*self._turned((alpha, beta)), math.fsum(terms), float(np.abs(terms).sum()))

    def solve(self, *, afresh: bool = False) -> Plan:
        """The cheapest plan on the pool. While that allows none, passes look for arcs that do.

        `afresh` forgets the duals, for the smallest ones that will do.
        """
        heat, effort = self.temperature, 1.0
        if afresh:
            self._follow(np.zeros_like(self._beta))
        while True:
            flow = cheapest_flow(self._pool, self._units, self._beta, STRIDE * heat, int(effort))
            if flow.amounts is not None:
                return self._adopt(flow.amounts, flow.beta)
            if not flow.cut:  # better arcs are likely to be of more use than more of them
                self._follow(flow.beta)
                self._search()
                effort *= 1.5
            elif not self._cross(flow.cut, heat := 4 * heat):
                (supply, demand, quantum, _), nothing = self._units, np.zeros(0, int)
                short = supply[flow.cut[0]].sum() - demand[flow.cut[1]].sum()
                return Plan(self._pool.pick(nothing), np.zeros(0), short * quantum / self._mass)

    def _adopt(self, amounts: Array, beta: Array) -> Plan:
        used = (amounts > 0) & self._real
        plan = Plan(self._outward(self._pool.pick(used)), amounts[used] * self._units.quantum, 0.0)
        self._follow(self._normalised(amounts > 0, beta))
        self._prune(amounts > 0, plan.cost)
        return plan

    def _turned(self, pair: tuple[T, T]) -> tuple[T, T]:
        return (pair[1], pair[0]) if self._flipped else pair

    def _outward(self, arcs: Arcs) -> Arcs:
        return arcs.transposed() if self._flipped else arcs

    @property
    def _real(self) -> Array:
        return (self._pool.rows < self._shape[0]) & (self._pool.cols < self._shape[1])

    def _add(self, arcs: Arcs) -> Arcs:
        """Put arcs in the pool, which stays in order, and return those that were not there."""
        known, both = len(self._pool.rows), Arcs.joined(self._pool, arcs)
        keys = both.rows.astype(np.int64) * (self._shape[1] + 1) + both.cols
        firsts = np.unique(keys, return_index=True)[1]
        self._pool, self._seed = both.pick(firsts), self._seed + 1
        return both.pick(firsts[firsts >= known])

    def _follow(self, beta: Array) -> None:
        least = self._pool.least(beta, len(self._units.supply))[: self._shape[0]]
        self._alpha, self._beta = np.where(least < np.inf, least, self._alpha), beta

    def _search(self) -> Array:
        beta = self._beta[: self._shape[1]]
        search = Search(self._alpha, beta, self._logs, self.temperature, self._heat, self._seed)
        alpha, arcs = price(self._passes, search)
        new = self._add(arcs)
        self.cheaper = bool((new.costs - beta[new.cols] < self._alpha[new.rows]).any())
        self._heat = max(self._heat / COOLING, COLDEST * self.temperature)
        return alpha

    def _cross(self, cut: tuple[Array, Array], heat: float) -> bool:
        """Add arcs from the cut's rows to other columns. If there are none, no plan exists."""
        n, m = self._shape
        alpha = np.where(cut[0][:n], self._alpha, -np.inf)
        beta = np.where(cut[1], -np.inf, self._beta)[:m]
        search = Search(alpha, beta, self._logs, math.inf, min(heat, 1e300), self._seed)
        return len(self._add(price(self._passes, search)[1]).rows) > 0

    def _normalised(self, used: Array, beta: Array) -> Array:
        """β such that the dummy's dual is 0, and so is that of each point with capacity left."""
        pool = self._pool
        if self._capped is None:
            return beta - middle(beta)
        idle = used & ~self._real
        beta = beta - (beta.max() if self._capped else beta[-1])
        if self._capped:
            beta[pool.cols[idle]] = 0
        elif short := -pool.least(beta, self._shape[0])[pool.rows[idle]].min(initial=0):
            beta[:-1] -= 2 * short + 2 * EPS * np.abs(beta[:-1])
        return np.asarray(beta)

    def _prune(self, used: Array, cost: float) -> None:
        """Drop the dearest arcs of too large a pool. It could cycle unless the cost has fallen."""
        pool, limit = self._pool, POOL * driver_bytes(self._shape) // ARC_BYTES
        if len(pool.rows) > limit * (POOL - 1) // POOL and cost < self._pruned_at:
            reduced = pool.costs - self._beta[pool.cols] - np.append(self._alpha, 0)[pool.rows]
            reduced[used | ~self._real] = -np.inf
            bar = np.partition(reduced, limit // 2)[limit // 2]
            self._pool, self._pruned_at = pool.pick(reduced <= bar), cost
