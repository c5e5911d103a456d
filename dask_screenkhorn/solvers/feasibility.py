"""Telling when forbidden pairs leave no plan at all."""

import numpy as np

from ..arrays import Array
from ..transport.problem import Problem


def check_reachable(problem: Problem, log_marginals: tuple[Array, Array]) -> None:
    """Name a point that must move its mass exactly and may move it nowhere."""
    for axis, log_sums in enumerate(log_marginals):
        if problem.is_exact(axis) and log_sums.min() == -np.inf:
            index = problem.support[axis][np.argmin(log_sums)]
            raise ValueError(
                f"{('row', 'column')[axis]} {index} of M has weight, but every pair that it could "
                "use is forbidden, so no plan is feasible. Allow a pair, or drop it or "
                "set its weight to 0"
            )


def deficit(problem: Problem, rank: Array, reach: Array) -> float:
    """The most by which the top-ranked rows outweigh all the columns that they may send to.

    As a share of the mass. Any positive value proves that no plan exists (Hall's condition). The
    potentials of such rows rise without end, which gives a ranking that finds them.
    """
    a, b = (np.minimum(weights, 2 * problem.mass) for weights in problem.weights)
    order = np.argsort(-np.concatenate([reach, rank]), kind="stable")  # columns first in a tie
    spare = a.sum() - problem.mass  # that sources with capacities may keep
    return float((np.cumsum(np.concatenate([-b, a])[order]).max() - spare) / problem.mass)
