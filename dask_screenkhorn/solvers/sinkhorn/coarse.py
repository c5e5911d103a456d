"""A start for point clouds of few dimensions, from a solve on the centres of small groups."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.boxes import Boxes
from ...engine.memory import Needs
from ...transport.operator import Passes
from ...transport.problem import Problem
from ...transport.skipping import Negligible
from ...transport.sums import Request, measure
from .dual import Iterate, softness
from .sampling import needs_of

GROUP, FEWEST = 16, 128  # points that a centre stands for, and centres
ROUGH = 1e-3  # of its mass, what a point may lose to skipping in an interpolation

Solve = Callable[[Passes, Problem], Iterate]


class _Groups(NamedTuple):
    """Runs of points that are in the order of a tree."""

    centres: Array
    weights: Array
    of: Array  # each point's group

    @classmethod
    def among(cls, points: Array, weights: Array) -> "_Groups":
        size = min(GROUP, 1 << ((len(points) // FEWEST).bit_length() - 1))
        starts = np.arange(0, len(points), size)
        masses, of = np.add.reduceat(weights, starts), np.arange(len(points)) // size
        return cls(np.add.reduceat(points * (weights / masses[of])[:, None], starts), masses, of)


def from_coarse(
    passes: Passes, boxes: Boxes, problem: Problem, solve: Solve
) -> tuple[Problem, Array, Array]:
    """The problem at a reg to start from, and potentials for it. `solve` gives a rough solution."""
    cloud = boxes.cloud
    rows, cols = map(_Groups.among, (cloud.x, cloud.y), problem.weights)
    coarse = problem.with_weights(rows.weights, cols.weights)
    with passes.aside(cloud.moved(rows.centres, cols.centres), needs_of(coarse, True)) as inner:
        point = solve(inner, inner.reordered(coarse))
    problem = problem.with_reg(point.problem.reg)
    f, g = (inner.outward(axis, own) for axis, own in enumerate(point.potentials))

    def fitted(axis: int, points: Array, own: _Groups, other: _Groups) -> Array:
        """The potential that makes each point exact against the other side's centres."""
        logs, theirs = problem.log_weights[axis], (g, f)[axis]
        guess = logs + ((f, g)[axis] - coarse.log_weights[axis])[own.of]
        none = np.zeros(len(points), bool), np.zeros(len(theirs), bool)
        with passes.aside(cloud.moved(points, other.centres), Needs(whole_lines=True)) as mixed:
            guess, theirs = mixed.inward(0, guess), mixed.inward(1, theirs)
            allowed = Negligible(mixed.inward(0, logs), None, ROUGH)
            request = Request(guess, theirs, problem.reg, "refine", exact=none, negligible=allowed)
            log_sums = mixed.outward(0, measure(mixed, request).log_rows - guess)
        return logs - log_sums / (1 + softness(problem)[axis])

    return problem, fitted(0, cloud.x, rows, cols), fitted(1, cloud.y, cols, rows)
