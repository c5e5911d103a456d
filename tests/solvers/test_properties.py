"""What must not change a plan."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ..reference import l1, marginal_error, plan_of, problem
from ..support import SOLVERS, tiles


@pytest.mark.parametrize("solver", SOLVERS)
@given(
    n=st.integers(2, 40),
    m=st.integers(2, 40),
    seed=st.integers(0, 1000),
    reg=st.sampled_from([1, 0.1, 0.02]),
    chunks=st.tuples(st.integers(4, 20), st.integers(4, 20)),
    offset=st.floats(-1e3, 1e3),
    factor=st.floats(1e-6, 1e6),
)
def test_invariances(solver, n, m, seed, reg, chunks, offset, factor):
    def solve(*arguments):
        return SOLVERS[solver](*arguments, tol=1e-9).plan.compute()

    a, b, M = problem(n, m, seed)
    plan = solve(a, b, M, reg)
    p, q = (np.random.default_rng(seed).permutation(size) for size in (n, m))
    with tiles(chunks[0] * chunks[1]):
        assert l1(solve(a, b, da.from_array(M, chunks), reg), plan) < 1e-6
    assert l1(solve(a[p], b[q], M[p][:, q], reg), plan[p][:, q]) < 1e-6
    assert l1(solve(a, b, M + offset, reg), plan) < 1e-6
    assert l1(solve(a, b, M * factor, reg * factor), plan) < 1e-6
    assert l1(solve(b, a, M.T, reg), plan.T) < 1e-6


@pytest.mark.parametrize("solver", SOLVERS)
@given(
    n=st.integers(1, 200),
    m=st.integers(1, 200),
    seed=st.integers(0, 1000),
    reg=st.sampled_from([1, 0.05, 0.005, 0.0005]),
    dtype=st.sampled_from([np.float32, np.float64]),
    entries=st.sampled_from([4000, 10**6]),
)
def test_reported_error_is_the_true_one(solver, n, m, seed, reg, dtype, entries):
    a, b, M = problem(n, m, seed)
    M = M.astype(dtype)
    with tiles(entries):
        solution = SOLVERS[solver](a, b, M, reg, tol=1e-3)
    true = marginal_error(plan_of(solution, M), a, b)
    assert solution.marginal_error == pytest.approx(
        true, abs=1e-6 if dtype == np.float32 else 1e-11
    )
