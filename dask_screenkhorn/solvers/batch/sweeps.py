"""Solving many problems at once on a large cost, where the kernel is smooth.

Each pass measures all their marginals by matrix products. Between passes, the step that mends them
is solved for on a sample of the rows and columns, and extended to all points (Nyström's method).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.passes.marginals import Marginals
from ...costs.passes.products import exponentials
from ...costs.tiled import TiledCost
from ...problem import Problem
from ..anderson import Anderson
from ..sinkhorn.iteration import SINGLE_FLOOR
from ..sinkhorn.sampling import stratified
from .dense import MEMORY, WIDEST, Dense, log_product, log_totals, marginals_of
from .products import sum_plans

SINGLE_TOL = 1e-5  # the least tol that float32 products serve
NEAR = 30.0  # within this many times tol, a pass may be the last, and so also finds the costs
# Sweeps go on while this many passes lower the error by this factor. Sketches take over.
PATIENCE, GAIN = 4, 3.0
SAMPLE, SAMPLE_SWEEPS = 512, 10  # its rows or columns, and the sweeps on it for one step
# The sample is too coarse to be trusted with the slowest modes, so each sweep on it loses a share
# of the step. It loses more in the first step, whose error is too large for a linear model.
DAMPING, FIRST_DAMPING = 0.06, 0.3
SAMPLE_BYTES = 24  # for each entry: as read, transposed, and in the kernel
LARGEST = 1e4  # nats: a potential that float64 still holds to 1e-12


class Swept(NamedTuple):
    """Where a pass has left each problem."""

    f: Array
    g: Array
    errors: Array
    solved: dict[int, Marginals]  # of those within tol


class SampledKernel(NamedTuple):
    """The Gibbs kernel from a sample of rows to all columns, and from a sample of columns back."""

    cost: TiledCost
    lines: tuple[Array, Array]
    counts: tuple[Array, Array]  # the points that each stands for
    down: Array  # exp(-C/reg) on the sampled rows, over its largest value
    across: Array  # the same on the sampled columns, transposed
    shifts: tuple[float, float]  # the logs of those two divisors
    square: Dense

    @classmethod
    def of(cls, cost: TiledCost, problem: Problem, tol: float) -> "SampledKernel | None":
        """Read the sample. Return None where the kernel is too peaked, or there is no room."""
        (n, m), reg = cost.shape, problem.reg
        size = min(SAMPLE, cost.room.returned // (SAMPLE_BYTES * (n + m)))
        if size < SAMPLE // 4 or (cost.dtype == np.float32 and tol < SINGLE_FLOOR):
            return None
        (rows, a), (cols, b) = (stratified(own, size, k) for k, own in enumerate(problem.weights))
        if not (down := _kernel(cost.entries(np.isin(np.arange(n), rows), np.ones(m, bool)), reg)):
            return None
        columns = cost.entries(np.ones(n, bool), np.isin(np.arange(m), cols))
        across, square = _kernel(columns.T.copy(), reg), Dense.of(columns[rows], reg)
        if not (across and square):
            return None
        counts = a / problem.weights[0][rows], b / problem.weights[1][cols]
        return cls(cost, (rows, cols), counts, down[0], across[0], (down[1], across[1]), square)

    def start(self, log_a: Array, log_b: Array) -> tuple[Array, Array]:
        """Solve each problem on the sample, and fit every point to the other side's sample."""
        a, b = (self._weighted(own, axis) for axis, own in enumerate((log_a, log_b)))
        found = self.square.solve(a - log_totals(a), b - log_totals(b), 0.03)[1]
        f, g = np.array([own.f for own in found]), np.array([own.g for own in found])
        return (
            log_a - log_product(g, self.across) - self.shifts[1],
            log_b - log_product(f, self.down) - self.shifts[0],
        )

    def sweeps(
        self, log_a: Array, log_b: Array, start: tuple[Array, Array] | None, tol: float
    ) -> Iterator[Swept]:
        """Yield after each pass, until all have reached `tol` or sweeps no longer pay."""
        log_mass = log_totals(log_a)
        log_a, log_b = log_a - log_mass, log_b - log_mass
        f, g = (start[0] - log_mass, start[1]) if start else self.start(log_a, log_b)
        a, b, reg = np.exp(log_a), np.exp(log_b), self.square.reg
        single = self.cost.dtype == np.float32 and tol >= SINGLE_TOL
        dtype: type[np.floating] = np.float32 if single else np.float64
        mixer, roots = Anderson((len(f), sum(self.cost.shape)), MEMORY), np.sqrt(np.c_[a, b])
        worst = [np.inf] * PATIENCE
        while max(np.abs(f).max(), np.abs(g).max()) < LARGEST:
            centre = (g - log_b).mean(
                axis=1, keepdims=True
            )  # brings the problems' potentials close
            f, g, near = f + centre, g - centre, worst[-1] < NEAR * tol
            sums = sum_plans(self.cost, f, g, reg, dtype, near)
            if not sums and dtype is np.float32:
                sums = sum_plans(self.cost, f, g, reg, dtype := np.float64, near)
            if not sums:
                return
            missed = np.abs(np.exp(sums.log_rows) - a), np.abs(np.exp(sums.log_cols) - b)
            errors = missed[0].sum(axis=1) + missed[1].sum(axis=1)
            done, solved = errors <= tol, {}
            if sums.costs is not None:
                lines = sums.log_rows + log_mass, sums.log_cols + log_mass
                means = sums.costs / np.exp(sums.log_rows).sum(axis=1)
                found = marginals_of(f + log_mass, g, *lines, means, reg)
                solved = {k: own for k, own in enumerate(found) if done[k]}
            yield Swept(f + log_mass, g, errors, solved)
            worst.append(min(float(errors.max()), worst[-1]))
            if len(solved) == len(f) or worst[-1] > worst[-1 - PATIENCE] / GAIN:
                return
            damping = FIRST_DAMPING if (first := len(worst) == PATIENCE + 1) else DAMPING
            step = self._step(f, g, log_a - sums.log_rows, log_b - sums.log_cols, damping)
            mixed = np.c_[f, g] + step if first else mixer.mix(np.c_[f, g] + step, roots * step)
            f, g = np.hsplit(np.where(done[:, None], np.c_[f, g], mixed), [f.shape[1]])

    def _step(self, f: Array, g: Array, down: Array, across: Array, damping: float) -> Array:
        """The steps x and y, side by side, that change the log marginals by `down` and `across`.

        To first order x + Ry = down and y + Sx = across, where R and S take means over a point's
        partners. Means over its partners in the sample stand in for them.
        """
        rows, cols = self.lines
        u, v = (self._weighted(own, axis) for axis, own in enumerate((f, g)))
        u, v = (np.exp(own - own.max(axis=1, keepdims=True)) for own in (u, v))
        to_cols, to_rows = self.down[:, cols], self.across[:, rows]
        of_cols, of_rows = u @ to_cols, v @ to_rows
        weights = v * of_cols / (v * of_cols).sum(axis=1, keepdims=True)
        y, mixer, roots = np.zeros(v.shape), Anderson(v.shape, MEMORY), np.sqrt(weights)
        for _ in range(SAMPLE_SWEEPS):
            x = down[:, rows] - (v * y) @ to_rows / of_rows
            image = across[:, cols] - (u * x) @ to_cols / of_cols
            # A constant can move between x and y, so y is given none.
            image -= (constant := (weights * image).sum(axis=1, keepdims=True))
            image *= 1 - damping
            y = mixer.mix(image, roots * (image - y))
        x = down[:, rows] - (v * y) @ to_rows / of_rows
        return np.hstack([
            down - (v * y) @ self.across / (v @ self.across),
            across - (u * x) @ self.down / (u @ self.down) - constant,
        ])  # fmt: skip

    def _weighted(self, logs: Array, axis: int) -> Array:
        """Logs at one side's sampled points, each of which stands for several."""
        return np.asarray(logs[:, self.lines[axis]] + np.log(self.counts[axis]))


def _kernel(costs: Array, reg: float) -> tuple[Array, float] | None:
    """exp(-costs/reg) over its largest value, and the log of that, unless it would underflow."""
    least = float(costs.min())
    if not float(costs.max()) - least < WIDEST * reg:
        return None
    return exponentials(
        costs, np.full(len(costs), least / reg), np.zeros(costs.shape[1]), reg, float
    ), -least / reg
