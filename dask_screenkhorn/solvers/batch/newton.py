"""Solving for a barycentre on a model of its plans, by Newton's method.

Given steps x_k for the rows' potentials, the best columns' potentials bring every plan to the
weighted geometric mean of their column sums. So the dual is a function of x alone, with no
constraint. Arrays here have a row for each histogram.

A debiased barycentre is that mean times the scaling of its own plan. The model takes that plan to
leave all mass in place, so the scaling grows as the mean does, and the barycentre as its square.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ...arrays import Array
from ...logs import log_sum
from ..sinkhorn.newton import LONGEST_REACH, REACH, TINY, conjugate_gradients
from ..sinkhorn.sketch import SketchModel

NEWTON_STEPS = 12  # on one model


class Plans(Protocol):
    """A model Q_k of each plan, with its columns scaled to sum to 1."""

    def down(self, x: Array) -> Array:
        """Q_kᵀ x_k for each k."""

    def up(self, y: Array) -> Array:
        """Q_k y_k for each k."""


class DensePlans:
    """The plans themselves, diag(exp(f_k)) K, on a kernel that the driver holds."""

    def __init__(self, K: Array, f: Array) -> None:
        self._K, self._u = K, np.exp(f - f.max(axis=1, keepdims=True))
        self._sums = self._u @ K

    def down(self, x: Array) -> Array:
        return np.asarray((self._u * x) @ self._K / self._sums)

    def up(self, y: Array) -> Array:
        return np.asarray(self._u * ((y / self._sums) @ self._K.T))


class SketchedPlans(NamedTuple):
    """A sketch of each plan."""

    models: Sequence[SketchModel]

    def down(self, x: Array) -> Array:
        def one(P: SketchModel, x: Array) -> Array:
            sums = P.S.trip(np.zeros(len(P.q)), x, P.p).back
            return np.asarray((P.q * sums + P.right * (P.left @ x)) / P.marginals[1])

        return np.array(list(map(one, self.models, x)))

    def up(self, y: Array) -> Array:
        def one(P: SketchModel, y: Array) -> Array:
            y, none = y / P.marginals[1], np.zeros(len(P.p))
            return np.asarray(P.p * P.S.trip(P.q * y, none, none).sums + P.left * (P.right @ y))

        return np.array(list(map(one, self.models, y)))


class Trial(NamedTuple):
    """A point of the model's dual."""

    x: Array
    u: Array  # exp(x)
    sums: Array  # the factor by which x has changed each column's sum
    v: Array  # the barycentre over `sums`
    rows: Array
    value: float


class BarycenterDual(NamedTuple):
    """The dual of the problem of giving the plans these row sums and equal column sums."""

    plans: Plans
    logs: Array  # of the barycentre at x = 0
    targets: Array
    shares: Array
    power: int = 1  # of the geometric mean, in the barycentre

    def at(self, x: Array) -> Trial:
        sums = self.plans.down(u := np.exp(x))
        logs = self.logs + self.power * self.shares @ np.log(sums)
        v = np.exp(logs - (total := log_sum(logs))) / sums
        value = total / self.power - float(self.shares @ (self.targets * x).sum(axis=1))
        return Trial(x, u, sums, v, u * self.plans.up(v) + TINY, value)

    def solve(self, radius: float, goal: float) -> Trial:
        """Take projected Newton steps within ±radius, each followed by one of Sinkhorn's."""

        def swept(x: Array) -> Trial:
            trial = self.at(np.clip(x, -radius, radius))
            return self.at(np.clip(trial.x + np.log(self.targets / trial.rows), -radius, radius))

        trial, reach = swept(np.zeros(self.targets.shape)), REACH
        for _ in range(NEWTON_STEPS):
            missing = self.targets - trial.rows
            free = np.where(missing > 0, trial.x < radius, trial.x > -radius)
            if (error := np.abs(missing * free).sum(axis=1).max()) <= goal:
                break
            step = self._direction(trial, free, reach, max(goal / 2, error * min(0.2, error**0.5)))
            for length in 0.25 ** np.arange(6):
                if (new := swept(trial.x + length * step)).value < trial.value + 1e-13:
                    break
            else:
                break
            trial = new
            reach = min(reach * 4, LONGEST_REACH) if length == 1 else max(reach * length, 1.0)
        return trial

    def _direction(self, trial: Trial, free: Array, reach: float, goal: float) -> Array:
        """A Newton direction, damped so that no potential moves by much more than `reach`."""
        missing, weights = self.targets - trial.rows, self.shares[:, None] * free
        diagonal = trial.rows * (1 + 1e-12) + np.abs(missing) / reach
        barycentre = trial.v[0] * trial.sums[0]

        def times(direction: Array) -> Array:
            direction = direction.reshape(free.shape)
            means = self.plans.down(trial.u * direction) / trial.sums
            common = self.shares @ means
            common += (self.power - 1) * (common - barycentre @ common)
            back = trial.u * self.plans.up(trial.v * (means - common))
            return np.ravel(weights * (diagonal * direction - back))

        scaling, step = np.ravel(free / (self.shares[:, None] * diagonal)), np.zeros(free.size)
        goal *= self.shares.min() * len(self.shares)
        conjugate_gradients(times, scaling.__mul__, step, np.ravel(weights * missing), goal)
        return step.reshape(free.shape)
