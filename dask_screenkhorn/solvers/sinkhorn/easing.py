"""Problems that a proof of infeasibility does not end, since it only shows what to change."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from ...problem import Cut, Problem


def candidates(problem: Problem) -> Generator[Problem | None, Cut, None]:
    """Yield a problem to solve, and then another for each cut that shows the last to have no plan.

    None says that the user's own problem has none.
    """
    if problem.prices is not None and problem.unpriced.all():
        # As much as can move is no more than can pass any cut.
        (a, b), most = problem.weights, min(problem.a.sum(), problem.b.sum())
        while most > 0:
            sources, targets = yield replace(problem, prices=None, moved=float(most))
            most = a[~sources].sum() + b[~targets].sum()
        raise ValueError("every pair of points with weight is forbidden, so no mass can move")
    # Blocks whose totals differ only by the weights' precision are made to agree.
    (a, b), eased = problem.weights, problem
    groups = np.zeros(len(a) + len(b), np.int64)
    while True:
        sources, targets = yield eased
        groups = np.unique(2 * groups + np.append(sources, ~targets), return_inverse=True)[1]
        rows, cols = np.split(groups, [len(a)])
        supply, demand = (np.bincount(*side, groups.max() + 1) for side in ((rows, a), (cols, b)))
        if problem.capped is not None:
            supply = (np.minimum, np.maximum)[problem.capped](supply, demand)
        if problem.partial or (abs(supply - demand) > problem.precision * demand).any():
            yield None
        before, eased = (
            eased,
            replace(problem, b=problem.spread(1, b * supply[cols] / demand[cols])),
        )
        if np.array_equal(before.b, eased.b):
            yield None
