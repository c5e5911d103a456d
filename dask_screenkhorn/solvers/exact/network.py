"""Unregularised transport by column generation.

The driver holds a few candidate arcs. Shortest paths or the simplex find the cheapest plan on them,
and its duals. A pricing pass then compares those duals with every pair, which gives a lower bound
on the optimum and new candidates.
"""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.passes.pricing import Arcs, Search, slots
from ...costs.passes.shifts import Shifts
from ...kernels.arcs import distinct_by_row
from ...logs import middle
from ...problem import Cut, Problem
from .flows import EPS, cheapest_flow
from .paths import is_assignment, shortest_paths
from .region import Spread
from .units import Units

# Pricing adds noise to the reduced costs, to vary the arcs it finds. It starts at this share of the
# temperature. Each pass divides it by the second figure, down to the third figure's share.
FIRST_NOISE, COOLING, COLDEST = 0.25, 8.0, 1e-9
VAST = 2**28  # entries; a larger cost is searched for a way out of a cut nearby first
STRIDE = 32.0  # The duals are expected to move by this many times the noise.
DENSE = 64  # with more arcs for each point, the simplex is faster than shortest paths
PASSES_HELD = 3  # the arcs of so many passes may be candidates at once
ARC_BYTES = 160  # on the driver, while the simplex runs
LEVEL = 1e4  # costs that are further apart than this factor are of different magnitudes
MOST_SHIFTS = 64  # in one solve; each gains some 40 of the 2,100 bits that costs can span

T = TypeVar("T")


class Duals(NamedTuple):
    """A feasible dual solution: α_i + β_j ≤ C_ij on every pair, so no plan costs below `value`."""

    alpha: Array
    beta: Array
    value: float
    size: float  # of the terms of that sum
    #: The same duals before rounding: shifts, and the α and β of the shifted costs.
    unrounded: tuple[Shifts, Array, Array]
    units: Units  # the weights that `value` is for


class Primal(NamedTuple):
    """A primal solution: the cheapest plan on the candidate arcs."""

    arcs: Arcs
    masses: Array
    #: The arcs and masses as the `Network` has them, with those of the dummy point.
    flow: tuple[Arcs, Array]
    #: The size of a cheap pair's cost. It is the mean cost, unless expensive pairs swamp that.
    small_scale: float = 1.0
    deficit: float = 0.0  # the share of the mass that provably cannot move; the plan is then empty
    cut: Cut | None = None  # the proof of that

    @property
    def cost(self) -> float:
        return math.inf if self.deficit else math.fsum(self.masses * self.arcs.costs)

    def gap(self, duals: Duals) -> float:
        """The duality gap, relative to the cost or, if that is 0, to the size of the duals."""
        size = float(self.masses @ np.abs(self.arcs.costs)) or duals.size or 1.0
        return math.inf if self.deficit else abs(self.cost - duals.value) / size

    def fine_gap(self, duals: Duals) -> float:
        """The duality gap, relative to the plan's cost if all its pairs were of the small scale.

        It is summed from reduced costs, in which the expensive pairs cancel.
        """
        ((rows, cols, costs), masses), (shifts, alpha, beta) = self.flow, duals.unrounded
        reduced = shifts.subtracted_from(costs, rows, cols) - beta[cols] - alpha[rows]
        return math.inf if self.deficit else masses / self.masses.sum() @ reduced / self.small_scale


def driver_bytes(shape: tuple[int, int]) -> int:
    """The memory that the arcs of one pricing pass take on the driver."""
    rows, cols = slots(shape)
    return ARC_BYTES * (max(shape) * rows + min(shape) * cols)


class Network:
    """The restricted problem of column generation: candidate arcs, and duals optimal on them.

    `guess` is the problem's duals to within about `temperature`.

    Inside, the rows are the longer side, spare capacity goes to a last, dummy point at no cost, and
    the duals are those of the shifted costs.
    """

    def __init__(
        self, cost: Cost, problem: Problem, guess: tuple[Array, Array], temperature: float
    ) -> None:
        self._cost, self._flipped = cost, cost.shape[1] > cost.shape[0]
        self._weights, self._logs = self._turned(problem.weights), self._turned(problem.log_weights)
        self._capped = None if problem.capped is None else problem.capped ^ self._flipped
        self._units = Units.of(*self._weights, self._capped, problem.precision)
        self._shape = n, m = self._turned(cost.shape)
        self._mass, self._shifts = problem.mass, Shifts.none(n + 1, m + 1)
        self.temperature, self._resolution, self._noise = (
            temperature,
            temperature,
            FIRST_NOISE * temperature,
        )
        self._alpha, self._beta = self._turned(guess)
        if self._capped == 0:
            self._beta = np.append(self._beta, 0.0)
        elif self._capped == 1:
            self._beta = np.minimum(self._beta, 0.0)
        size = 0 if self._capped is None else self._shape[self._capped]
        dummy = np.full(size, (m, n)[self._capped or 0], np.int32)
        spare = Arcs(np.arange(size, dtype=np.int32), dummy, np.zeros(size))
        self._candidates = self._spare = spare.transposed() if self._capped else spare
        self._amounts = np.zeros(size, np.int64)  # the last optimal flow, on each candidate
        self._complete = False  # whether every allowed pair is a candidate
        self._seed, self._pruned_at = 0, np.array([math.inf])
        self.spread: Spread | None = None  # how to run the simplex on the workers
        self.cheaper = False  # whether the last pass found an arc below all that its row had

    @property
    def guess(self) -> tuple[Array, Array]:
        return self._turned(self._shifts.added_to(self._alpha, self._beta[: self._shape[1]]))

    @property
    def arcs(self) -> Arcs:
        return self._as_given(self._candidates.pick(self._real(self._candidates)))

    def include(self, arcs: Arcs, *, complete: bool = False) -> None:
        """Add arcs that are known already. If they are all the allowed pairs, no pass is made."""
        self._complete = complete
        arcs = self._as_given(arcs)
        if complete and not len(self._amounts) and (arcs.rows[:-1] <= arcs.rows[1:]).all():
            self._candidates, self._amounts = arcs, np.zeros(len(arcs.rows), np.int64)
        else:
            self._add(arcs)
        self._follow(self._beta)

    def price(self) -> Duals:
        """Make the duals feasible in one pass, which also brings new arcs."""
        alpha, beta = self._search(), self._beta[: self._shape[1]]
        alpha -= EPS * np.abs(alpha)  # so that α + β, once rounded, is still within the cost
        alpha = np.minimum(alpha, self._ceilings) if self._capped == 0 else alpha
        duals = self._rounded_down(alpha, beta) if len(self._shifts.units) else (alpha, beta)
        return self._valued(duals, (self._shifts, np.append(alpha, 0), np.append(beta, 0)))

    def revalued(self, duals: Duals) -> Duals:
        """Earlier duals, with their value for the weights as `solve` has since balanced them."""
        if duals.units is self._units:
            return duals
        return self._valued(self._turned((duals.alpha, duals.beta)), duals.unrounded)

    def _valued(self, duals: tuple[Array, Array], unrounded: tuple[Shifts, Array, Array]) -> Duals:
        """Add the dual objective to feasible duals."""
        weights = self._weights[0], self._weights[1] * self._units.stretch[: self._shape[1]]
        terms = np.concatenate(weights) * np.concatenate(duals)
        value, size = math.fsum(terms), float(np.abs(terms).sum())
        return Duals(*self._turned(duals), value, size, unrounded, self._units)

    def solve(self, *, afresh: bool = False, small_scale: float = math.inf) -> Primal:
        """Find the cheapest plan on the candidates. While they allow none, passes add more.

        `afresh` forgets the duals, for the smallest ones that will do. Duals far above
        `small_scale` are moved into the shifts, so that costs of that size are resolved.
        """
        if afresh:
            self._shifts = Shifts.none(self._shape[0] + 1, self._shape[1] + 1)
            self._follow(np.zeros_like(self._beta))
        self._resolution = min(self._resolution, small_scale / STRIDE)
        self._noise = min(self._noise, self._resolution)
        noise, effort, shifts = self._resolution, 1.0, 0
        limit = STRIDE**2 * noise if self._complete else 0.0  # which started from no duals
        while True:
            arcs, limit = self._shifted(self._candidates), max(limit, STRIDE * noise)
            if is_assignment(self._units) and len(arcs.rows) <= DENSE * sum(self._shape):
                flow = shortest_paths(arcs, self._units, self._beta, self._amounts)
            else:
                flow = cheapest_flow(
                    arcs, self._units, self._beta, self._amounts, limit, int(effort), self.spread
                )
            if flow.amounts is not None:
                self._amounts, used, shifts = flow.amounts, np.flatnonzero(flow.amounts), shifts + 1
                self._follow(self._normalised(used, flow.beta))
                if shifts > MOST_SHIFTS or not self._shift(small_scale):
                    return self._adopt(used)
                limit = 4 * float(self._reduced()[used].max())  # what rounding had hidden
            elif not flow.cut:  # better arcs are likely to be of more use than more of them
                self._follow(flow.beta)
                self._shift(small_scale)
                self._search()
                effort *= 1.5
            elif not self._complete and self._cross(flow.cut, 4 * noise):
                noise *= 4
            elif units := self._units.balanced(flow.cut, arcs.rows, arcs.cols):
                self._units = units
            else:
                empty = self._candidates.pick(np.zeros(0, int)), np.zeros(0)
                cut = self._turned((flow.cut[0][: self._shape[0]], ~flow.cut[1][: self._shape[1]]))
                return Primal(*empty, empty, 1.0, self._units.surplus(flow.cut) / self._mass, cut)

    def _adopt(self, used: Array) -> Primal:
        """Turn an optimal flow into a plan, and prune the candidates that it does not need."""
        flow = self._candidates.pick(used), self._amounts[used] * self._units.quantum
        real = self._real(flow[0])
        arcs, moved = flow[0].pick(real), flow[1][real]
        plan = Primal(self._as_given(arcs), moved, flow, self._small_cost(arcs.costs, moved))
        self._prune(used, moved * arcs.costs)
        return plan

    def _small_cost(self, costs: Array, masses: Array) -> float:
        """A plan's mean cost, unless its cheapest pairs, or the costs' spread, are far below it."""
        rewards = self._candidates.costs[self._candidates.costs < 0]
        sizes = np.sort(np.abs(np.concatenate([costs[costs > 0], rewards])))
        if not len(sizes):
            return LEVEL * self.temperature
        lowest = sizes[: len(sizes) // 100 + 1]
        # A lower magnitude counts however few its pairs are.
        low = lowest[np.argmax(np.append(lowest[1:] / LEVEL > lowest[:-1], True))]
        mean = float(masses / masses.sum() @ np.abs(costs)) or math.inf
        return min(mean, LEVEL / 10 * float(low), LEVEL * self.temperature)

    def _turned(self, pair: tuple[T, T]) -> tuple[T, T]:
        """Swap a pair between the user's order of the sides and ours, if those differ."""
        return (pair[1], pair[0]) if self._flipped else pair

    def _as_given(self, arcs: Arcs) -> Arcs:
        return arcs.transposed() if self._flipped else arcs

    def _real(self, arcs: Arcs) -> Array:
        """Which arcs are not the dummy's."""
        return (arcs.rows < self._shape[0]) & (arcs.cols < self._shape[1])

    @property
    def _ceilings(self) -> Array:
        """The duals of the side with capacities are at most these, which are 0 but for shifts."""
        return self._shifted(self._spare).costs

    def _shifted(self, arcs: Arcs) -> Arcs:
        return arcs._replace(costs=self._shifts.subtracted_from(arcs.costs, arcs.rows, arcs.cols))

    def _reduced(self) -> Array:
        """Return the reduced cost C_ij - α_i - β_j of each candidate."""
        rows, cols, costs = self._shifted(self._candidates)
        return np.asarray(costs - self._beta[cols] - np.append(self._alpha, 0)[rows])

    def _shift(self, small_scale: float) -> bool:
        """Move the duals into the shifts if they dwarf `small_scale`, and say if they did."""
        n, m = self._shape
        if max(np.abs(self._alpha).max(), np.abs(self._beta).max()) / STRIDE <= small_scale:
            return False
        padded = np.append(self._alpha, 0), np.append(self._beta[:m], 0)
        self._shifts, alpha, beta = self._shifts.absorbing(*padded, small_scale)
        self._alpha = alpha[:n]
        self._follow(np.append(beta[:m], self._beta[m:]))
        return True

    def _rounded_down(self, alpha: Array, beta: Array) -> tuple[Array, Array]:
        """Feasible duals of the cost itself. A point with capacity left keeps its dual of 0."""
        duals = [own - 4 * EPS * np.abs(own) for own in self._shifts.added_to(alpha, beta)]
        duals[self._capped == 0] -= 4 * EPS * (np.abs(alpha).max() + np.abs(beta).max())
        if self._capped is not None:
            duals[self._capped] = np.minimum(duals[self._capped], 0)
        return duals[0], duals[1]

    def _add(self, arcs: Arcs) -> Array:
        """Add to the candidates, which stay in the order of their rows, and mark the new ones."""
        known, both = len(self._candidates.rows), Arcs.joined(self._candidates, arcs)
        firsts = distinct_by_row(both.rows, both.cols, self._shape[0] + 1, self._shape[1] + 1)
        self._candidates, self._seed, new = both.pick(firsts), self._seed + 1, firsts >= known
        amounts, self._amounts = self._amounts, np.zeros(len(firsts), np.int64)
        self._amounts[~new] = amounts[firsts[~new]]
        return new

    def _follow(self, beta: Array) -> None:
        """Take this β, and the α that is tight with it on the candidates."""
        self._alpha, self._beta = self._tight(beta), beta

    def _tight(self, beta: Array) -> Array:
        least = self._shifted(self._candidates).least(beta, self._shape[0] + 1)[:-1]
        return np.where(least < np.inf, least, self._alpha)

    def _search(self) -> Array:
        """Make a pricing pass, add the arcs that it finds, and return the c-transform of β."""
        beta = self._beta[: self._shape[1]]
        if self._complete:
            return self._tight(np.append(beta, -np.inf))  # which leaves out a dummy column
        temperature = max(self._noise, self._resolution / STRIDE)
        alpha, arcs = self._c_transform(self._alpha, beta, temperature, self._noise)
        added = self._add(arcs)
        new = self._shifted(self._candidates.pick(added))
        self.cheaper = bool((new.costs - beta[new.cols] < self._alpha[new.rows]).any())
        self._noise = max(self._noise / COOLING, COLDEST * self._resolution)
        return alpha

    def _cross(self, cut: tuple[Array, Array], noise: float) -> bool:
        """Add arcs from the cut's rows to other columns, and say if there were any."""
        n, m = self._shape
        alpha = np.where(cut[0][:n], self._alpha, -np.inf)
        beta = np.where(cut[1], -np.inf, self._beta)[:m]
        noise = min(noise, 1e300)
        temperatures = (noise, math.inf) if self._cost.size > VAST else (math.inf,)
        found = (self._c_transform(alpha, beta, own, noise)[1] for own in temperatures)
        return any(self._add(arcs).any() for arcs in found)

    def _c_transform(
        self, alpha: Array, beta: Array, temperature: float, noise: float
    ) -> tuple[Array, Arcs]:
        axis = int(self._flipped)
        search = Search(axis, alpha, beta, self._logs, temperature, noise, self._seed, self._shifts)
        return self._cost.c_transform(search)

    def _normalised(self, used: Array, beta: Array) -> Array:
        """β such that the dummy's dual is 0, and so is that of each point with capacity left."""
        if self._capped is None:
            return beta - middle(beta)
        flow, ceilings = self._candidates.pick(used), self._ceilings
        idle = flow[self._capped][~self._real(flow)]
        beta = beta - ((beta - ceilings).max() if self._capped else beta[-1])
        if self._capped:
            beta[idle] = ceilings[idle]
        else:
            alpha = self._shifted(self._candidates).least(beta, self._shape[0])
            if short := (ceilings - alpha)[idle].max(initial=0):
                beta[:-1] -= 2 * short + 2 * EPS * np.abs(beta[:-1])
        return np.asarray(beta)

    def _prune(self, used: Array, paid: Array) -> None:
        """Drop the worst of too many candidates. That could cycle unless the cost has fallen."""
        limit = PASSES_HELD * driver_bytes(self._shape) // ARC_BYTES
        if (
            not self._complete
            and len(self._amounts) > limit * (PASSES_HELD - 1) // PASSES_HELD
            and math.fsum(np.append(paid, -self._pruned_at)) < 0
        ):
            reduced = np.where(self._real(self._candidates), self._reduced(), -np.inf)
            reduced[used] = -np.inf
            kept = reduced <= np.partition(reduced, limit // 2)[limit // 2]
            self._candidates, self._amounts = self._candidates.pick(kept), self._amounts[kept]
            self._pruned_at = paid
