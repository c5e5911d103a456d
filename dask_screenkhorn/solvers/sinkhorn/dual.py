"""The dual of entropic transport, balanced or with KL penalties.

The solver minimises it. In a balanced problem it is Σ P_ij - ⟨a, f⟩ - ⟨b, g⟩.

With softness λ = reg/ρ on each side (0 for an exact marginal), the optimum has
log P1 = log a - λ (f - log a), and likewise for the columns. The right-hand side is the *target*.

On a side of capacities f ≤ log a, and a point whose potential is at that bound may stay below its
target. A point's *slack* is how far its potential may still rise, and its *attainable* mass is what
it would carry after a Sinkhorn step.

In partial transport the sources have a bound too, which their prices set. Under a fixed mass that
price is one more variable, and a Sinkhorn step on the rows moves it until the total is right.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost, restored
from ...costs.passes.marginals import Marginals
from ...logs import capped_exp, log_sum, middle, water_level
from ...problem import BALANCED, Problem

Slacks: TypeAlias = tuple[Array | float, Array | float]
UNBOUNDED: Slacks = (np.inf, np.inf)
# Potentials may be shifted by this many nats, which float64 still holds to 1e-12.
LARGEST_SHIFT = 1e4


@dataclass(frozen=True)
class Iterate:
    """A point of the dual: the potentials (f, g), and the marginals of their plan."""

    problem: Problem  # its `reg` may be above the one asked for, on the way down to it
    marginals: Marginals
    cost: Cost  # that the pass was over, which may have offsets

    @property
    def potentials(self) -> tuple[Array, Array]:
        return self.marginals.f, self.marginals.g

    @property
    def true_potentials(self) -> tuple[Array, Array]:
        """The potentials for the user's own cost, with the offsets put back."""
        return restored(self.potentials, self.cost.offsets, self.problem.reg)

    @property
    def log_marginals(self) -> tuple[Array, Array]:
        return self.marginals.log_rows, self.marginals.log_cols

    @cached_property
    def log_targets(self) -> tuple[Array, Array]:
        return self.problem.log_targets(*self.potentials)

    @cached_property
    def log_unit(self) -> float:
        """The log of the total mass, which errors are relative to."""
        if self.problem.moved:
            return float(np.log(self.problem.moved))
        totals = map(log_sum, self.log_targets)
        return max(totals) if self.problem.capped is None else min(totals)

    @cached_property
    def slacks(self) -> Slacks:
        """How far each potential may rise before it meets the bound that a capacity sets."""
        problem, slacks = self.problem, list(UNBOUNDED)
        for axis in problem.limited:
            own = self.potentials[axis]
            slacks[axis] = np.maximum(problem.ceiling(axis, own) - own, 0)
        if problem.moved:
            slacks[0] = slacks[0] + water_level(
                self.log_marginals[0] + slacks[0], self.log_targets[0], problem.moved
            )
        return slacks[0], slacks[1]

    @cached_property
    def log_attainable(self) -> tuple[Array, Array]:
        """The log of each target, or of as much of it as the point's slack lets it reach."""
        attainable = list(self.log_targets)
        for axis in self.problem.limited:
            attainable[axis] = np.minimum(
                attainable[axis], self.log_marginals[axis] + self.slacks[axis]
            )
        return attainable[0], attainable[1]

    @cached_property
    def gradients(self) -> tuple[Array, Array]:
        """The dual's gradient is each marginal less its target, here as a share of the mass."""
        return self._less(self.log_targets)

    def _less(self, log_wanted: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, cols = (
            capped_exp(found - self.log_unit) - np.exp(wanted - self.log_unit)
            for found, wanted in zip(self.log_marginals, log_wanted, strict=True)
        )
        return rows, cols

    @cached_property
    def error(self) -> float:
        """The L1 norm of the projected gradient, plus the most that skipped entries can add to it.

        For a balanced problem that is the marginal error.
        """
        skipped = capped_exp(self.marginals.log_skipped - self.log_unit)
        misses = self.gradients if self.problem.capped is None else self._less(self.log_attainable)
        return float(sum(np.abs(miss).sum() for miss in misses) + 2 * skipped)

    @property
    def rounding(self) -> float:
        """The error that rounding the potentials to float64 can cause."""
        sides = zip(self.log_attainable, self.potentials, strict=True)
        size = sum(np.exp(target - self.log_unit) @ np.abs(values) for target, values in sides)
        return float(np.finfo(np.float64).eps * (4 + size))

    @property
    def unfitted_axis(self) -> int:
        """The side that the pass did not make exact; the columns if it made neither so."""
        return 1 - (self.marginals.fitted or 0)

    def without_sketch(self) -> "Iterate":
        """Copy the iterate with its cached values, but without the sketch, which is large."""
        _, light = self.error, copy.copy(self)
        vars(light)["marginals"] = replace(self.marginals, sketch=None, deep=None)
        return light

    def sinkhorn_step(self, axis: int) -> Array:
        """The change to one potential that makes its side exact."""
        needed = self.log_targets[axis] - self.log_marginals[axis]
        return np.minimum(needed / (1 + self.problem.softness[axis]), self.slacks[axis])

    def after_sinkhorn(self, axis: int) -> tuple[Array, Array]:
        """The potentials after a Sinkhorn step on one side."""
        f, g = self.potentials
        return (f, g + self.sinkhorn_step(1)) if axis else (f + self.sinkhorn_step(0), g)

    def refitted(self) -> "Iterate":
        """Make penalised rows exact again after `recentred`, which scales all their targets alike.

        That step only scales the plan, so it needs no pass.
        """
        found, step = self.marginals, middle(self.sinkhorn_step(0))
        scaled = replace(
            found, f=found.f + step, log_rows=found.log_rows + step, log_cols=found.log_cols + step
        )
        return replace(self, marginals=scaled)

    def gain(self, axis: int) -> float:
        """How much a Sinkhorn step on one side would lower the dual, as a share of the mass."""
        step, soft = self.sinkhorn_step(axis), self.problem.softness[axis]
        found = capped_exp(self.log_marginals[axis] - self.log_unit)
        after = capped_exp(self.log_marginals[axis] + step - self.log_unit)
        return float(
            (found - after).sum()
            + marginal_term(self.log_targets[axis] - self.log_unit, soft, step)
            - (0 if axis else self._price_term(self.potentials[0] + step))
        )

    def _price_term(self, f: Array) -> float:
        """Under a fixed mass, how much more the sources would pay at `f` for what they keep."""
        if not self.problem.moved:
            return 0.0
        logs, kept = (
            self.problem.log_weights[0],
            np.exp(log_sum(self.log_targets[0]) - self.log_unit) - 1,
        )
        return float(kept * ((f - logs).max() - (self.potentials[0] - logs).max()))

    def rise_to(self, other: "Iterate", noise: float) -> float:
        """How much higher the dual is at `other`, once one side of both has been made exact."""
        steps = [new - old for new, old in zip(other.potentials, self.potentials, strict=True)]
        scale = capped_exp(other.log_unit - self.log_unit)
        masses = [capped_exp(log_sum(x.marginals.log_rows) - self.log_unit) for x in (self, other)]
        sides = list(zip(self.log_targets, self.problem.softness, steps, strict=True))
        rise = (
            masses[1] - masses[0] - sum(marginal_term(t - self.log_unit, s, d) for t, s, d in sides)
        )
        # Near the optimum that difference is all rounding, but the gradients are still accurate.
        ends = zip(self.gradients, other.gradients, steps, strict=True)
        integral = sum((x + scale * y) @ step for x, y, step in ends) / 2
        rise = integral if abs(rise - integral) < noise else rise
        rise += self._price_term(other.potentials[0])
        return float(
            rise + self.gain(1 - self.unfitted_axis) - scale * other.gain(1 - self.unfitted_axis)
        )


def bounded(problem: Problem, f: Array, g: Array) -> tuple[Array, Array]:
    """The nearest potentials that the problem allows."""
    return np.minimum(f, problem.ceiling(0, f)), np.minimum(g, problem.ceiling(1, g))


def marginal_term(log_target: Array, soft: float, step: Array) -> float:
    """How much the dual's marginal term falls over a step: ⟨target, step⟩ if the side is exact."""
    if not soft:
        return float(np.exp(log_target) @ step)
    # target · (1 - exp(-λ step)) / λ, from whichever end of the step has the larger target
    larger = capped_exp(log_target + np.maximum(-soft * step, 0))
    return float(larger @ (np.sign(step) * np.expm1(-soft * np.abs(step)))) / -soft


def recentred(problem: Problem, f: Array, g: Array) -> tuple[Array, Array]:
    """Choose the best (f + t, g - t), all of which give one plan. A free t keeps g small."""
    if problem.rho != BALANCED:
        shift = problem.balancing_shift(f, g)
    elif (axis := problem.capped) is not None:
        if problem.prices is not None:  # the heavier side has the spare capacity
            axis = int(problem.b.sum() >= problem.a.sum())
        own = (f, g)[axis]
        shift = (1, -1)[axis] * float((problem.ceiling(axis, own) - own).min())
    else:
        shift = middle(g - problem.log_weights[1])
        shift *= abs(shift) > 100
    return f + shift, g - shift


def with_close_totals(problem: Problem) -> Problem:
    """A problem with the same plan, whose potentials are not needlessly huge.

    Under strong penalties, unequal totals put a huge t into f and -t into g, and the rounding of
    those swamps the plan. Scaling each side's weights by a constant takes t out of both.
    """
    first, second = (soft / (1 + soft) for soft in problem.softness)
    apart = float(np.log(problem.a.sum() / problem.b.sum()))
    if not first + second or abs(shift := apart / (first + second)) < LARGEST_SHIFT:
        return problem
    a, b = problem.a * np.exp(-first * shift), problem.b * np.exp(second * shift)
    return replace(problem, a=a, b=b)
