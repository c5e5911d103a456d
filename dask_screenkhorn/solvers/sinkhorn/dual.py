"""The dual of entropic transport, balanced or with KL penalties, and the passes that measure it.

With softness λ = reg/ρ on each side (0 for an exact marginal), the optimum has
log P1 = log a - λ (f - log a), and likewise for the columns. The right-hand side is the *target*.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import exprel

from ...arrays import Array
from ...engine.engine import RunsPasses
from ...transport.problem import Problem
from ...transport.sums import Sums, faint, log_sum, middle, plan_sums
from ..feasibility import check_reachable
from .sampling import Sampler

NO_MASS = 800.0  # nats below its weight at which a point that can go nowhere is put


@dataclass(frozen=True)
class Iterate:
    """Potentials, and the sums that a pass found there."""

    problem: Problem  # its `reg` may be above the one asked for, on the way down to it
    sums: Sums

    @property
    def potentials(self) -> tuple[Array, Array]:
        return self.sums.f, self.sums.g

    @property
    def log_marginals(self) -> tuple[Array, Array]:
        return self.sums.log_rows, self.sums.log_cols

    @cached_property
    def log_targets(self) -> tuple[Array, Array]:
        return log_targets(self.problem, *self.potentials)

    @cached_property
    def log_unit(self) -> float:
        """The mass that errors are relative to."""
        return max(map(log_sum, self.log_targets))

    @cached_property
    def gradients(self) -> tuple[Array, Array]:
        """Marginals less their targets, as shares of the mass."""
        rows, cols = (
            np.exp(np.minimum(found - self.log_unit, 300)) - np.exp(wanted - self.log_unit)
            for found, wanted in zip(self.log_marginals, self.log_targets, strict=True)
        )
        return rows, cols

    @cached_property
    def error(self) -> float:
        """For a balanced problem, the marginal error."""
        return float(sum(np.abs(gradient).sum() for gradient in self.gradients))

    def sinkhorn_step(self, axis: int) -> Array:
        """The change to one potential that makes its side exact."""
        return (self.log_targets[axis] - self.log_marginals[axis]) / (
            1 + softness(self.problem)[axis]
        )

    def fitted(self, axis: int) -> tuple[Array, Array]:
        """The potentials after a Sinkhorn step on one side."""
        f, g = self.potentials
        return (f, g + self.sinkhorn_step(1)) if axis else (f + self.sinkhorn_step(0), g)

    def gain(self, axis: int) -> float:
        """How much that step would lower the dual, as a share of the mass."""
        step, soft = self.sinkhorn_step(axis), softness(self.problem)[axis]
        found = np.exp(np.minimum(self.log_marginals[axis] - self.log_unit, 300))
        after = np.exp(np.minimum(self.log_marginals[axis] + step - self.log_unit, 300))
        return float(
            (found - after).sum() + pull(self.log_targets[axis] - self.log_unit, soft, step)
        )

    def rise_to(self, other: "Iterate", noise: float) -> float:
        """How much higher the dual is at `other`, once the rows of both have been made exact."""
        steps = [new - old for new, old in zip(other.potentials, self.potentials, strict=True)]
        scale = np.exp(min(other.log_unit - self.log_unit, 300))
        masses = [np.exp(min(log_sum(x.sums.log_rows) - self.log_unit, 300)) for x in (self, other)]
        sides = list(zip(self.log_targets, softness(self.problem), steps, strict=True))
        rise = masses[1] - masses[0] - sum(pull(t - self.log_unit, s, d) for t, s, d in sides)
        # Near the optimum that difference is all rounding, but the gradients are still accurate.
        ends = zip(self.gradients, other.gradients, steps, strict=True)
        integral = sum((x + scale * y) @ step for x, y, step in ends) / 2
        rise = integral if abs(rise - integral) < noise else rise
        return float(rise + self.gain(0) - scale * other.gain(0))


def softness(problem: Problem) -> tuple[float, float]:
    return problem.reg / problem.rho[0], problem.reg / problem.rho[1]


def log_targets(problem: Problem, f: Array, g: Array) -> tuple[Array, Array]:
    (log_a, log_b), (first, second) = problem.log_weights, softness(problem)
    return log_a - first * (f - log_a), log_b - second * (g - log_b)


def pull(log_target: Array, soft: float, step: Array) -> float:
    """How much the dual's marginal term falls over a step: ⟨target, step⟩ if the side is exact."""
    if not soft:
        return float(np.exp(log_target) @ step)
    # target · (1 - exp(-λ step)) / λ, from whichever end of the step has the larger target
    larger = np.exp(np.minimum(log_target + np.maximum(-soft * step, 0), 300))
    return float(larger @ (step * exprel(-soft * np.abs(step))))


def recentred(problem: Problem, f: Array, g: Array) -> tuple[Array, Array]:
    """The best (f + t, g - t), which is the same plan. If t is free, it keeps g small."""
    if soft := sum(softness(problem)):
        rows, cols = map(log_sum, log_targets(problem, f, g))
        shift = (rows - cols) / soft
    else:
        shift = middle(g - problem.log_weights[1])
        shift *= abs(shift) > 100
    return f + shift, g - shift


class Meter:
    """Makes the passes of one solve, and tunes each from what the last one found."""

    def __init__(
        self, engine: RunsPasses, problem: Problem, whole_rows: bool, density: int
    ) -> None:
        self._engine, self.whole_rows = engine, whole_rows
        n, m = map(len, problem.support)
        self.sampler = Sampler((n, m), density) if density else None
        self._exact: Array | bool = True
        self.rank: Array | None = None  # if set, the next pass also tests feasibility with it

    def at(self, problem: Problem, f: Array, g: Array, *, sketch: bool = True) -> Iterate:
        """Measure at (f, g). Where tiles hold whole rows, the pass first makes the rows exact."""
        sampler = self.sampler if sketch else None
        request = sampler.request(log_targets(problem, f, g)) if sampler else None
        fit = 1 / (1 + softness(problem)[0]) if self.whole_rows else 0.0
        sums = plan_sums(
            self._engine, problem.log_weights[0] if fit else f, g, problem.reg,
            fit=fit, exact=self._exact, sketch=request, rank=self.rank,
        )  # fmt: skip
        check_reachable(problem, sums)
        sums = _park(problem, sums)
        self._exact = faint(sums.log_cols)
        if sampler and request and sums.sketch:
            sampler.learn(request, sums.sketch)
        f, g = recentred(problem, sums.f, sums.g)
        return Iterate(problem, replace(sums, f=f, g=g))


def _park(problem: Problem, sums: Sums) -> Sums:
    """Give a target of nothing to each point on a soft side that has no allowed pair."""
    if not sums.forbids:
        return sums
    potentials, marginals = [sums.f, sums.g], [sums.log_rows, sums.log_cols]
    for axis, (logs, soft) in enumerate(zip(problem.log_weights, softness(problem), strict=True)):
        if (stranded := marginals[axis] == -np.inf).any():
            potentials[axis] = np.where(stranded, logs + NO_MASS / soft, potentials[axis])
            marginals[axis] = np.where(stranded, logs - NO_MASS, marginals[axis])
    return replace(
        sums, f=potentials[0], g=potentials[1], log_rows=marginals[0], log_cols=marginals[1]
    )
