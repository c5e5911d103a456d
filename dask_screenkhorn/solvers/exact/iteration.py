"""The exact solver: the simplex on the candidate arcs and a pricing pass, in turn."""

import math
from typing import NamedTuple

from ...plans.report import Status
from ..loop import Iteration, Saved, Solver
from .network import Duals, Network, Primal

MOST_IDLE_PASSES = 3  # in a row that find no better arc; the gap is then put down to rounding


class Certified(NamedTuple):
    """A plan, and the duals that bound how far it is from the optimum."""

    plan: Primal
    duals: Duals
    error: float  # what `tol` applies to


class ColumnGeneration(Solver[Certified]):
    """The exact solver. It keeps the best duals, so its last iteration is also its best."""

    reg = 0.0

    def __init__(self, network: Network, tol: float) -> None:
        self.network, self._tol = network, tol
        self._best: list[Duals] = []  # first the highest bound, and last the least `fine_gap`
        self._small_scale, self._restarted, self._idle = math.inf, False, 0

    def init(self) -> Iteration[Certified]:
        self._best = [self.network.price()]
        return self._simplex()

    def step(self, last: Iteration[Certified]) -> Iteration[Certified]:
        """Price every pair. Unless that proves the plan optimal, solve with the arcs it found."""
        plan, best = last.state.plan, [self.network.price(), *self._best]
        self._best = [max(best, key=lambda duals: duals.value), min(best, key=plan.fine_gap)]
        self._idle = 0 if self.network.cheaper else self._idle + 1
        priced = self._iteration("price", plan)
        if priced.error <= self._tol or self._idle > MOST_IDLE_PASSES:
            return priced
        # With no better arc to be had, the gap is rounding, of which smaller duals have less.
        settled = plan.gap(self._best[0]) <= self._tol
        if settled or (self._idle and self._restarted):  # the total is right: now the cheap pairs
            self._small_scale = min(self._small_scale, plan.small_scale)
        afresh = bool(self._idle) and not (settled or self._restarted)
        self._restarted |= afresh
        return self._simplex(afresh)

    def terminate(self, last: Iteration[Certified]) -> Status | None:
        if last.state.plan.deficit:
            return Status.INFEASIBLE
        return Status.PRECISION if last.step == "price" and last.error > self._tol else None

    def checkpoint(self, last: Iteration[Certified]) -> Saved:
        (alpha, beta), temperature = self.network.guess, self.network.temperature
        state: Saved = {"alpha": alpha, "beta": beta, "temperature": temperature, "reg": 0.0}
        return state | self.network.arcs._asdict()

    def _simplex(self, afresh: bool = False) -> Iteration[Certified]:
        plan = self.network.solve(afresh=afresh, small_scale=self._small_scale)
        self._best = [self.network.revalued(duals) for duals in self._best]
        return self._iteration("simplex", plan)

    def _iteration(self, name: str, plan: Primal) -> Iteration[Certified]:
        """Pair a plan with the duals that certify it best, and measure the gap between them."""
        duals, finest = self._best[0], self._best[-1]
        if not (error := plan.gap(duals)) > self._tol:
            duals = finest if plan.gap(finest) <= self._tol else duals
            error = max(plan.gap(duals), plan.fine_gap(finest))
        return Iteration(name, Certified(plan, duals, error), min(error, 1e300), 0.0)
