"""Solving the transport problem on a sparse model of the plan, by Newton's method.

The rows are always exact, or at the limit of their slack, so the dual is a function of the
columns' step y alone.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.passes.sketches import Sketch
from ...logs import CLAMP, capped_exp, log_sum, water_level
from ...problem import Problem
from .dual import UNBOUNDED, Slacks, marginal_term
from .multilevel import Multilevel

# Conjugate gradients take at most so many steps, and after the second count the multilevel
# preconditioner is worth building.
CG_STEPS, PLAIN_STEPS = 200, 14
REACH, LONGEST_REACH = 4.0, 1024.0  # nats that one step may move a column: at first, and ever
PINNED = (
    1e3  # The preconditioner treats a row at its bound as one with this softness, which pins it.
)
TINY = 1e-130  # This is added to sums that may be 0. Its square is still a normal float64.


class ScaledModel(NamedTuple):
    """A model of the plan with its columns scaled: diag(exp(shifts)) (S diag(v) + left rightᵀ)."""

    S: Sketch
    shifts: Array
    v: Array
    left: Array
    right: Array


@dataclass(frozen=True)
class ModelIterate:
    """A point of the model's dual: a step y for the columns, and the x that fits the rows."""

    model: ScaledModel
    x: Array
    y: Array
    u: Array  # exp(x + shifts)
    rows: Array
    cols: Array
    targets: Array  # of the columns
    value: float
    noise: float  # of the value
    at_bound: tuple[Array, Array]  # masks of the points with no slack that miss their targets

    @property
    def rank_one_mass(self) -> float:
        """The mass in the rank-one term."""
        return float((self.u @ self.model.left) * self.model.right.sum())

    @cached_property
    def error(self) -> float:
        return float(np.abs(self.cols - self.targets).sum(where=~self.at_bound[1]))


class SparseDual:
    """The dual of the transport problem on `model(y)`, a sparse stand-in for the plan.

    A `changing` model computes its entries afresh at each y. The dual counts as `ill_conditioned`
    once plain conjugate gradients have failed, and then it uses the multilevel preconditioner.
    With a `total` to move, the rows' slacks all change alike until the plan has that mass.
    """

    def __init__(
        self,
        model: Callable[[Array], ScaledModel],
        log_targets: tuple[Array, Array],
        soft: tuple[float, float],
        *,
        changing: bool = False,
        ill_conditioned: bool = False,
        slacks: Slacks = UNBOUNDED,
        total: float | None = None,
    ) -> None:
        self.model, self.log_targets, self.soft, self.slacks = model, log_targets, soft, slacks
        self.ill_conditioned, self._changing, self._total = ill_conditioned, changing, total
        self._levels: Multilevel | None = None

    def at(self, y: Array) -> ModelIterate:
        """Evaluate the dual at y, with one product by the model and one by its transpose."""
        (log_a, log_b), (first, second) = self.log_targets, self.soft
        y = np.minimum(y, self.slacks[1])
        model, power = self.model(y), 1 / (1 + first)
        weights = np.minimum(power * (log_a + first * model.shifts), CLAMP)
        trip = model.S.trip(model.v, added := model.left * model.right.sum() + TINY, weights, power)
        x = power * (log_a - model.shifts - np.log(trip.sums))
        slack, kept = self.slacks[0], 0.0
        if self._total:
            level = water_level(log_a - x + slack, log_a, self._total)
            slack, kept = slack + level, level * (np.exp(log_a).sum() - self._total)
        if (idle := x > slack).any():
            weights += np.minimum(slack - x, 0)
            x, trip = np.minimum(x, slack), model.S.trip(model.v, added, weights, power)
        rows, cols = trip.u * trip.sums, model.v * trip.back + model.right * (model.left @ trip.u)
        targets = capped_exp(log_b - second * y)
        value = rows.sum() - marginal_term(log_a, first, x) - marginal_term(log_b, second, y)
        value += kept
        owed = np.maximum(rows, idle * np.exp(log_a)) if idle.any() else rows
        noise = 1 + owed @ np.abs(x) + targets @ np.abs(y)
        noise = 1e-14 * noise + 1e-7 * self._changing  # whose entries are rounded afresh
        spare = (y >= self.slacks[1]) & (cols < targets)
        return ModelIterate(model, x, y, trip.u, rows, cols, targets, value, noise, (idle, spare))

    def sinkhorn(self, trial: ModelIterate) -> Array:
        """Return y after a Sinkhorn step on the model's columns."""
        wanted = self.log_targets[1] - self.soft[1] * trial.y
        step = (wanted - np.log(trial.cols + TINY**2)) / (1 + self.soft[1])
        return np.minimum(trial.y + step, self.slacks[1])

    def descend(
        self,
        trial: ModelIterate,
        goal: float,
        low: Array | float = -np.inf,
        high: Array | float = np.inf,
    ) -> Iterator[ModelIterate]:
        """Yield this point, and then projected Newton steps with a backtracking line search."""
        reach, high = REACH, np.minimum(high, self.slacks[1])
        while True:
            yield trial
            gradient = trial.cols - trial.targets
            free = np.where(gradient > 0, trial.y > low, trial.y < high)
            if (error := np.abs(gradient[free]).sum()) <= goal:
                break
            step = self._direction(
                trial, free, reach, max(0.7 * goal, error * min(0.2, error**0.5))
            )
            for length in 0.25 ** np.arange(6):
                new = self.at(np.clip(trial.y + length * step, low, high))
                if self._changing:  # steps are then long, and overshoot here and there
                    new = self.at(np.clip(self.sinkhorn(new), new.y - 5, new.y + 5))
                fall = trial.value - new.value
                if fall > trial.noise or (fall > -trial.noise and _descends(trial, new)):
                    break
            else:
                break
            trial = new
            reach = min(reach * 4, LONGEST_REACH) if length == 1 else max(reach * length, 1.0)

    def _direction(self, trial: ModelIterate, free: Array, reach: float, goal: float) -> Array:
        """A Newton direction on the free columns, by preconditioned conjugate gradients.

        The Hessian is a graph Laplacian, so adding |gradient|/reach to its diagonal keeps every
        component of the direction within `reach`.
        """
        (S, _, v, left, right), (first, second) = trial.model, self.soft
        residual = np.where(free, trial.targets - trial.cols, 0)
        weights, idle = (
            trial.u * (trial.u / (trial.rows * (1 + first) + TINY**2)),
            trial.at_bound[0],
        )
        shared = np.zeros(len(v))
        if self._total:  # the rows at their bound then move as one row
            trip = S.trip(v, left * right.sum(), weights * idle)
            shared = (v * trip.back + right * (left @ trip.u)) / np.sqrt(trial.rows @ idle + TINY)
        weights *= ~idle
        leak = 1e-12 * trial.cols + second * trial.targets + np.abs(residual) / reach + TINY**2
        diagonal = trial.cols + leak
        scaling = free / np.maximum(diagonal - v * v * S.squares(weights), leak + 1e-9 * trial.cols)

        def times(direction: Array) -> Array:
            trip = S.trip(v * direction, left * (right @ direction), weights)
            image = diagonal * direction - v * trip.back - right * (left @ trip.u)
            return free * (image - shared * (shared @ direction) if self._total else image)

        step = np.zeros(len(v))
        if not self.ill_conditioned:
            self.ill_conditioned = not conjugate_gradients(
                times, scaling.__mul__, step, residual, goal, PLAIN_STEPS
            )
        if self.ill_conditioned:
            if self._changing or not self._levels:
                self._levels = Multilevel(S.matrix, trial.u, v)
            levels, spread = self._levels, trial.u * left
            levels.ground(
                (first + PINNED * trial.at_bound[0]) * trial.rows + spread * right.sum(),
                leak + right * spread.sum() + ~free * trial.cols,
            )
            conjugate_gradients(
                times, lambda r: scaling * r + free * levels.correction(r), step, residual, goal
            )
        return step


def _descends(old: ModelIterate, new: ModelIterate) -> bool:
    """Whether the gradients say that the dual fell, where its own rounding hides that."""
    gradients = old.cols - old.targets + new.cols - new.targets
    return bool(gradients @ (new.y - old.y) < 0 or new.error < old.error)


def conjugate_gradients(
    times: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    step: Array,
    residual: Array,
    goal: float,
    most: int = CG_STEPS,
) -> bool:
    """Run conjugate gradients in place, and return whether more steps would be of no use."""
    direction = precondition(residual)
    size = residual @ direction
    for _ in range(most):
        image = times(direction)
        if not (curvature := direction @ image) > 0:
            return True
        step += size / curvature * direction
        residual -= size / curvature * image
        if np.abs(residual).sum() <= goal:
            return True
        size, before = residual @ (scaled := precondition(residual)), size
        direction = scaled + size / before * direction
    return False


def debiased_target(own: Array, found: Array, wanted: Array) -> Array:
    """The marginal to ask of a model that has `own` where the plan has `found`.

    The model is asked for the change that the plan needs, so its step is exactly zero at the
    optimum however noisy it is. Far from there, its present error says nothing.
    """
    relevance = np.minimum(2 * wanted / found, 1) ** 2
    return np.maximum(wanted + relevance * (own - found), wanted * np.minimum(own / found, 1) / 4)


def with_feasible_totals(log_a: Array, log_b: Array, problem: Problem) -> tuple[Array, Array]:
    """Scale the columns' targets so that the two totals allow a plan."""
    shift, capped = 0.0 if problem.partial else log_sum(log_a) - log_sum(log_b), problem.capped
    return log_a, log_b + (shift if capped is None else (min, max)[capped](shift, 0.0))
