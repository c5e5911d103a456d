"""A start for point clouds of few dimensions, from a solve on the centres of small groups."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.boxes import Boxes
from ...costs.clouds import Cloud
from ...costs.cost import Cost
from ...engine.memory import Needs
from ...transport.operator import Operator, Passes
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
    coarse = Problem(rows.weights, cols.weights, problem.reg, problem.rho)
    inner = _open(passes, cloud.moved(rows.centres, cols.centres), needs_of(coarse, True))
    point = solve(inner, inner.reordered(coarse))
    passes.engine.entries += inner.engine.entries
    problem = problem.with_reg(point.problem.reg)
    f, g = (inner.outward(axis, own) for axis, own in enumerate(point.potentials))
    (log_a, log_b), soft = problem.log_weights, softness(problem)
    guess_f, guess_g = (
        log_a + (f - coarse.log_weights[0])[rows.of],
        log_b + (g - coarse.log_weights[1])[cols.of],
    )

    def fitted(points: Array, centres: Array, guess: Array, other: Array, axis: int) -> Array:
        """The potential that makes each point exact against the other side's centres."""
        own, logs = (
            _open(passes, cloud.moved(points, centres), Needs(whole_lines=True)),
            problem.log_weights[axis],
        )
        start, negligible = own.inward(0, guess), Negligible(own.inward(0, logs), None, ROUGH)
        none = np.zeros(len(points), bool), np.zeros(len(centres), bool)
        request = Request(
            start, own.inward(1, other), problem.reg, "refine", exact=none, negligible=negligible
        )
        log_sums = own.outward(0, measure(own, request).log_rows - start)
        passes.engine.entries += own.engine.entries
        return logs - log_sums / (1 + soft[axis])

    return (
        problem,
        fitted(cloud.x, cols.centres, guess_f, g, 0),
        fitted(cloud.y, rows.centres, guess_g, f, 1),
    )


def _open(passes: Passes, cloud: Cloud, needs: Needs) -> Passes:
    return Operator(Cost(cloud)).on(passes.engine.runner, needs)
