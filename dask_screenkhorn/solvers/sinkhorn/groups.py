"""The problem between groups of points, which gives a solve its start, and can correct its steps.

Sinkhorn's step mends the part of the error that varies over less than the kernel's width. If the
kernel spans many groups, they stand well for the points in the rest, which is smooth. They are
given the points' error as their own, and the points follow their answer to it. That is the full
approximation scheme of multigrid. It needs no sketch of the points' plan, and so little memory.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from ...arrays import Array
from ...costs.cost import Coarse
from ...costs.passes.marginals import Request
from ...costs.passes.skipping import Negligible
from ...logs import capped_exp, log_sum
from ...problem import BALANCED, Problem
from ...runtime.memory import Needs
from .dual import Iterate

ROUGH = 1e-3  # Skipping may lose this share of a point's mass while it is fitted to the groups.
FORCING = 0.02  # The groups' problem is solved to this share of the points' error.
PARTNERS = 20.0  # groups that each must spread its mass over, if they are to correct steps
MANY_POINTS = 2**19  # From so many, any sketch takes much memory and time.
# Sketches take over after a step that divides the error by less than this. It is keyed by whether a
# sketch is dear: too thin for lack of memory, or much slower to draw than a pass without one.
LEAST_GAIN = {False: 3.0, True: 1.3}

#: Solves a problem between the groups to an error, from some potentials.
Solve: TypeAlias = Callable[[Problem, float, tuple[Array, Array]], Iterate]


class Groups:
    """The groups of a problem's points, with the iterate that their own problem has reached."""

    least_gain: float  # see `LEAST_GAIN`

    def __init__(self, coarse: Coarse, problem: Problem, solved: Iterate, solve: Solve) -> None:
        self.problem, self._coarse = problem.with_reg(solved.problem.reg), coarse
        self._solved, self._solve = solved, solve
        self._to_groups = partial(coarse.to_groups, needs=Needs(whole_lines=True))
        #: The potentials that fit each point to the other side's groups.
        self.fitted = self._fit(0, self._guess(0)), self._fit(1, self._guess(1))

    def to_correct(self, sketch_is_dear: bool) -> "Groups | None":
        """These groups, if they can correct the points' steps and that is better than a sketch.

        The kernel must span many groups, and no potential may have a bound to keep to.
        """
        found, many = self._solved.marginals, sum(self.problem.shape) >= MANY_POINTS
        if self.problem.limited or self._coarse.separate or not (sketch_is_dear or many):
            return None
        self.least_gain = LEAST_GAIN[sketch_is_dear]
        shares = found.log_rows - log_sum(found.log_rows), found.log_cols - log_sum(found.log_cols)
        # A typical group's entropy over its partners is the plan's less that of a marginal.
        entropy = min(np.exp(own) @ own for own in shares) - found.mean_log
        return self if entropy > np.log(PARTNERS) else None

    def step(self, point: Iterate) -> tuple[Array, Array]:
        """The potentials after Sinkhorn's step on both sides, and each side's answer to it."""
        solved, steps = self._solved, [point.sinkhorn_step(axis) for axis in (0, 1)]
        a, b = (self._weights(point, steps[axis], axis) for axis in (0, 1))
        if solved.problem.rho == BALANCED:
            b *= a.sum() / b.sum()
        problem = solved.problem.with_weights(a, b).on(solved.cost)
        self._solved = self._solve(problem, FORCING * point.error, solved.potentials)
        for axis, step in enumerate(steps):
            step += point.potentials[axis] - self.fitted[axis]
        self.fitted = self._fit(0, self.fitted[0]), self._fit(1, self.fitted[1])
        return steps[0] + self.fitted[0], steps[1] + self.fitted[1]

    def _weights(self, point: Iterate, step: Array, axis: int) -> Array:
        """Weights under which each group needs the mean of its points' steps."""
        solved, groups = self._solved, self._coarse.groups[axis]
        weights = self.problem.weights[axis]
        mean = np.bincount(groups, weights * step) / self._coarse.weights[axis]
        logs = solved.problem.log_weights[axis] - solved.sinkhorn_step(axis)
        return capped_exp(solved.problem.spread(axis, logs) + mean)

    def _guess(self, axis: int) -> Array:
        """Each point's potential, from those of its own side's groups."""
        grouped = self._solved.problem
        own = grouped.spread(axis, self._solved.potentials[axis] - grouped.log_weights[axis])
        return np.asarray(self.problem.log_weights[axis] + self._coarse.interpolated(axis, own))

    def _fit(self, axis: int, guess: Array) -> Array:
        """Take Sinkhorn's step against the other side's groups. The guess guides the skipping."""
        solved, logs, cost = self._solved, self.problem.log_weights[axis], self._to_groups(axis)
        other = solved.problem.spread(1 - axis, solved.potentials[1 - axis])
        (rows, cols), log_sums = cost.positions, np.empty(len(logs))
        request = Request(
            guess[rows], other[cols], self.problem.reg, "refine",
            exact=(np.zeros(len(rows), bool), np.zeros(len(cols), bool)),
            negligible=Negligible(logs[rows], None, ROUGH),
        )  # fmt: skip
        log_sums[rows] = cost.marginals(request).log_rows - request.f
        return logs - log_sums / (1 + self.problem.softness[axis])
