"""Small problems whose answers can be worked out on paper."""

import numpy as np
import pytest

import dask_screenkhorn as ds

from .support import tiles

INF, HALVES = np.inf, [0.5, 0.5]
STAY = 1 / (2 + 2 * np.exp(-2))  # of a 2 × 2 plan at reg 0.5, with a cost of 1 for moving

PLANS = {
    "two points": (HALVES, HALVES, [[0, 1], [1, 0]], [[STAY, 0.5 - STAY], [0.5 - STAY, STAY]]),
    "an offset": (HALVES, HALVES, [[-9, -8], [6, 5]], [[STAY, 0.5 - STAY], [0.5 - STAY, STAY]]),
    "one source": ([3], [1, 2], [[7, 900]], [[1, 2]]),
    "a cost that is a sum": ([1, 3], [2, 2], [[1, 3], [5, 7]], [[0.5, 0.5], [1.5, 1.5]]),
    "a forbidden pair": ([1, 3], [2, 2], [[9, INF], [0, 9]], [[1, 0], [1, 2]]),
    "a point of no weight": ([0, 2], [1, 1], [[0, 0], [4, 1]], [[0, 0], [1, 1]]),
}
ERRORS = {
    r"1\.0.*2\.0.*unbalanced": (HALVES, [1, 1], [[0, 1], [1, 0]]),
    r"a\[1\]": ([2, -1], HALVES, [[0, 1], [1, 0]]),
    r"M\[0, 1\] is NaN": (HALVES, HALVES, [[0, np.nan], [1, 0]]),
    "row 0": (HALVES, HALVES, [[INF, INF], [1, 0]]),
    r"\(1,\).*\(2,\).*\(2, 1\).*transposed": ([1], HALVES, [[0], [1]]),
}

pytestmark = pytest.mark.parametrize("entries", [10**6, 1])


@pytest.mark.parametrize("name", PLANS)
def test_plans(name, entries):
    a, b, M, plan = map(np.array, PLANS[name])
    with tiles(entries):
        solution = ds.sinkhorn(a, b, M, 0.5, tol=1e-9)
    np.testing.assert_allclose(solution.plan.compute(), plan, atol=1e-8, rtol=0)
    assert solution.value_linear == pytest.approx(plan[plan > 0] @ M[plan > 0], abs=1e-6)


@pytest.mark.parametrize("message", ERRORS)
def test_errors(message, entries):
    with tiles(entries), pytest.raises(ValueError, match=message):
        ds.sinkhorn(*map(np.array, ERRORS[message]), 0.5)
