"""Many runs at once of the iteration, on a problem small enough for the driver.

They only have to tell good optima from bad ones, so they work in float32, and each iteration takes
a few Sinkhorn sweeps from the last potentials.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ..anderson import AscentGuard
from .energy import Energy, Moments

MOST_SWEEPS, MEMORY = 30, 6  # in an iteration; earlier sweeps that Anderson's method mixes
ENOUGH = 5e-3  # the marginal error at which they end
FLOOR = -40.0  # nats: the least entry of a kernel or a scaling, so that no product is subnormal
ROUNDING = 1e-8  # the error that float32 adds for each nat of a potential
COOLING = 0.75  # of the temperature, in each iteration
# Sweeps move mass between distant clusters only at a higher reg. So potentials that are new, or
# that leave this error, are found by way of these multiples of it, once in so many iterations.
STUCK, REHEATS, PATIENCE = 1e-2, (125.0, 25.0, 5.0), 4
SLOWEST = 0.05  # the least share of a step that is taken while free marginals swing


class Runs(NamedTuple):
    """The state of each run, along the first axis."""

    cross: Array
    rows: Array
    cols: Array
    temperature: Array  # the reg that it has come down to
    value: Array  # the objective

    @property
    def moments(self) -> Moments:
        return Moments(self.cross, self.rows, self.cols)

    def pick(self, which: Array | slice) -> "Runs":
        return Runs(*(own[which] for own in self))

    @classmethod
    def at(cls, moments: Moments, temperature: float) -> "Runs":
        count = len(moments.cross)
        return cls(*moments, np.full(count, temperature), np.full(count, np.inf))

    @classmethod
    def joined(cls, parts: list["Runs"]) -> "Runs":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class _Plans(NamedTuple):
    moments: Moments
    f: Array  # log(P / abᵀ) is f + g less the cost, in nats
    g: Array
    dual: Array  # the linear problem's value, in nats
    errors: Array  # of the columns


@dataclass(frozen=True)
class Small:
    """The problem between a few points, or groups of points, of each side."""

    energy: Energy
    factors: tuple[Array, Array]  # their rows of A and of B
    weights: tuple[Array, Array]
    M: Array | None  # times its share
    whole: bool  # whether these are all the points

    @cached_property
    def profiles(self) -> tuple[Array, Array]:
        """A J and B K. The distance between two rows is that between their points' distances."""
        first, second = self.energy.spaces
        return self.factors[0] @ first.J, self.factors[1] @ second.J

    def moments_under(self, costs: Array, temperature: float) -> Moments:
        """The moments of the entropic plan for each of some costs."""
        logits, temperatures = costs / -temperature, np.full(len(costs), temperature)
        f, g = (np.zeros((len(costs), len(own))) for own in self.weights)
        return self._solve(logits.astype(np.float32), f, g, temperatures).moments

    def descend(self, runs: Runs, floor: float, iterations: int, tol: float) -> Runs:
        """Cool each run to `floor`, and iterate until its moments change by less than `tol`."""
        energy, count = self.energy, len(runs.value)
        runs, active = Runs(*map(np.array, runs)), np.arange(count)
        f, g = (np.zeros((count, len(own))) for own in self.weights)
        shares, errors, before = np.ones(count), np.ones(count), None
        for iteration in range(iterations):
            old = runs.pick(active)
            pace = (floor / old.temperature) ** (1 / max(iterations * 0.7 - iteration, 1))
            heat = np.maximum(old.temperature * np.minimum(pace, COOLING), floor)
            f, g = (own * (old.temperature / heat)[:, None] for own in (f, g))
            if not iteration % PATIENCE and (stuck := errors > STUCK).any():
                moments = old.pick(stuck).moments
                f[stuck], g[stuck] = self._reheated(moments, f[stuck], g[stuck], heat[stuck])
            logits, lacking = self._logits(old.moments, f, g, heat)
            plans = self._solve(logits, f, g, heat)
            step = Moments(*map(np.subtract, plans.moments, old.moments))
            residual = energy.flat(step)
            if before is not None and any(energy.free):  # Aitken's relaxation
                turn = residual - before
                ratio = -(before * turn).sum(1) / np.maximum(np.square(turn).sum(1), 1e-300)
                shares = np.clip(shares * np.where(ratio > 0, np.minimum(ratio, 2), 2), SLOWEST, 1)
            for own, change in zip(runs.moments, step, strict=True):
                own[active] += shares[:, None, None] * change
            runs.temperature[active] = heat
            runs.value[active] = (
                heat * plans.dual + lacking - energy.of(old.moments) + energy.of(step)
            )
            # The dual of an unfinished solve is too low, and must not win for that.
            unmoved = plans.errors**2 + np.maximum(plans.errors - STUCK, 0)
            runs.value[active] += energy.scale * unmoved
            going = np.linalg.norm(residual, axis=1) > tol * energy.size(plans.moments)
            going |= (heat > floor) | (iteration < 2) | (plans.errors > STUCK)
            active, f, g, shares, errors, before = (
                own[going] for own in (active, plans.f, plans.g, shares, plans.errors, residual)
            )
            if not active.size:
                break
        return runs

    def _reheated(self, moments: Moments, f: Array, g: Array, heat: Array) -> tuple[Array, Array]:
        """Better potentials for the cost at these moments, by ε-scaling."""
        for factor in REHEATS:
            f, g, hot = f / factor, g / factor, heat * factor
            plans = self._solve(self._logits(moments, f, g, hot)[0], f, g, hot)
            f, g = plans.f * factor, plans.g * factor
        return f, g

    def _logits(self, moments: Moments, f: Array, g: Array, heat: Array) -> tuple[Array, Array]:
        """f + g - cost / heat for the cost at each run's moments, and what its value then lacks.

        Between exact sides, terms of a row or a column change nothing. They are chosen so that the
        potentials would be 0 for Gaussian clouds, which leaves the sweeps little to do.
        """
        energy, (x, y), scale = self.energy, self.factors, 1 / heat[:, None]
        K = 4 * energy.alpha * energy.spaces[0].J @ moments.cross @ energy.spaces[1].J
        if any(energy.free):
            down, across = (energy.own_terms(self.factors[k], moments, k) for k in (0, 1))
            lacking = np.zeros(len(K))
        else:
            lacking = -energy.mass * K[:, 0, 0]
            K[:, 0], K[:, :, 0], slopes = 0, 0, moments.cross / (2 * energy.mass)
            down = (x @ (K @ slopes.mT) * x).sum(axis=2)
            across = (y @ (K.mT @ slopes) * y).sum(axis=2)
            lacking -= down @ self.weights[0] + across @ self.weights[1]
        left, down, across = x @ (K * scale[..., None]), down * scale, across * scale
        left = np.dstack([left, f - down, np.ones_like(f)]).astype(np.float32)
        right = np.empty((len(g), y.shape[1] + 2, len(y)), np.float32)
        right[:, :-2], right[:, -2], right[:, -1] = y.T, 1, g - across
        logits = left @ right
        if self.M is not None:
            for own, factor in zip(logits, scale[:, 0].tolist(), strict=True):
                own -= self.M * factor
        return logits, lacking

    def _solve(self, logits: Array, f: Array, g: Array, heat: Array) -> _Plans:
        """Sinkhorn's sweeps, from potentials that `logits` already holds. The rows end exact."""
        (a, b), (A, B), mass = self.weights, self.factors, self.energy.mass
        logits -= (down := logits.max(axis=2))[:, :, None]
        logits -= (across := logits.max(axis=1))[:, None]
        K = np.exp(np.maximum(logits, FLOOR, out=logits), out=logits)
        in_rows, in_cols, log_a, log_b = f - down, g - across, np.log(a), np.log(b)
        guard = AscentGuard(g, MEMORY)
        for sweep in range(MOST_SWEEPS + 1):
            v, unit = _scaling(g - in_cols + log_b)
            sums = (K @ v[..., None])[..., 0]
            log_rows = np.log(sums, dtype=float) + unit - in_rows
            f = self._fitted(log_rows, heat, 0)
            p, (u, unit) = np.exp(f + log_rows + log_a), _scaling(f - in_rows + log_a)
            log_cols = np.log((u[:, None] @ K)[:, 0], dtype=float) + unit - in_cols
            q, step = np.exp(np.minimum(g + log_cols + log_b, np.log(mass))), -g
            step += self._fitted(log_cols, heat, 1)
            if 0 < self.energy.problem.rho[1] < np.inf:  # the total is fixed, so a constant is idle
                step -= np.average(step, 1, q + 1e-300, keepdims=True)
            errors = (q * np.abs(np.expm1(np.minimum(step, 30)))).sum(axis=1) / mass
            dual = self._dual(f, g, p, heat)
            if errors.max() < ENOUGH or sweep == MOST_SWEEPS:
                break
            plain = g + step
            # Runs that have converged go on with the others, so residuals must not underflow.
            g = guard.next(plain, np.sqrt(q / mass) * step + 1e-9, dual)
            g = np.clip(g, plain + FLOOR, plain - FLOOR)
            if sweep == MOST_SWEEPS - 1:
                g = guard.safe
            g = np.minimum(g, 0) if self.energy.problem.moved else g
        # Entries that were raised to the floor may carry this much, and the plan has none of it.
        errors += (p * np.minimum(len(b) * np.exp(FLOOR) / sums, 1)).sum(axis=1) / mass
        if 0 < self.energy.problem.rho[1] < np.inf:  # any columns are allowed, so this is attained
            dual = self._of_rows(f, p, heat) + (g * q).sum(axis=1)
            dual += self.energy.problem.rho[1] / heat * (q * np.log(q / b + 1e-300)).sum(axis=1)
            errors += np.abs(q.sum(axis=1) / mass - 1)
        errors += ROUNDING * ((p * np.abs(f)).sum(axis=1) + (q * np.abs(g)).sum(axis=1)) / mass
        means = (K @ (v[..., None] * B.astype(np.float32))) / sums[..., None]
        sides = [
            (own.T * masses[:, None]) @ own if free else np.empty((len(K), *own.shape[1:] * 2))
            for own, masses, free in zip((A, B), (p, q), self.energy.free, strict=True)
        ]
        moments = self.energy.settled(Moments((A.T * p[:, None]) @ means, *sides))
        return _Plans(moments, f, g, dual, errors)

    def _of_rows(self, f: Array, p: Array, heat: Array) -> Array:
        """The rows' terms of the linear problem's value, in nats, once they have been fitted."""
        value, rho = (f * p).sum(axis=1), self.energy.problem.rho[0]
        if rho < np.inf:
            value += rho / heat * (p * np.log(p / self.weights[0] + 1e-300)).sum(axis=1)
        return np.asarray(value)

    def _dual(self, f: Array, g: Array, p: Array, heat: Array) -> Array:
        """A lower bound on that value."""
        b, second, mass = self.weights[1], self.energy.problem.rho[1], self.energy.mass
        dual = self._of_rows(f, p, heat)
        if second == np.inf:
            dual += g @ b
        elif second:
            logs = np.log(b / mass) - g * (heat[:, None] / second)
            top = logs.max(axis=1)
            dual -= second / heat * mass * (top + np.log(np.exp(logs - top[:, None]).sum(axis=1)))
        return np.asarray(dual)

    def _fitted(self, log_sums: Array, heat: Array, axis: int) -> Array:
        """One side's best potentials, given the logs of its lines' sums without them."""
        problem, own = self.energy.problem, self.weights[axis]
        if problem.moved:
            return np.minimum(-log_sums, 0 if axis else _levels(log_sums, own, problem.moved))
        if problem.rho[axis] == np.inf:
            return -log_sums
        potentials = -log_sums * (problem.rho[axis] / (problem.rho[axis] + heat[:, None]))
        if axis == 0:  # the plan keeps its total
            masses, unit = _scaling(potentials + log_sums + np.log(own))
            potentials -= unit + np.log(masses.sum(1, float, keepdims=True) / self.energy.mass)
        return np.asarray(potentials)


def _scaling(logs: Array) -> tuple[Array, Array]:
    """exp(logs) over its largest in each row, and the logs of those."""
    unit = logs.max(axis=1, keepdims=True)
    return np.exp(np.maximum(logs - unit, FLOOR), dtype=np.float32), unit


def _levels(log_sums: Array, limits: Array, total: float) -> Array:
    """For each row, the t at which Σ limits × min(exp(log_sums + t), 1) reaches `total`."""
    order = np.argsort(log_sums, axis=1)
    limits, logs = limits[order], np.take_along_axis(log_sums, order, 1)
    left = total - (limits.sum(axis=1, keepdims=True) - limits.cumsum(axis=1))
    rest = np.logaddexp.accumulate(logs + np.log(limits), axis=1)
    levels = np.where(left > 1e-13 * total, np.log(np.maximum(left, 1e-300)) - rest, -np.inf)
    return np.asarray(levels.max(axis=1, keepdims=True))
