"""Awkward numbers, in both solvers and in what is done with their plans."""

import numpy as np
import ot
import pytest

import dask_screenkhorn as ds

from .. import reference
from ..reference import l1, problem
from ..support import SOLVERS, tiles


def awkward(kind):
    """24 × 18, so that with 6 × 6 tiles the trouble fills whole tiles."""
    a, b, M = problem(24, 18)
    match kind:
        case "zero weights":
            a[:6], a[9], b[6:12] = 0, 0, 0
            a, b = a / a.sum(), b / b.sum()
        case "tiny weights":
            a[:6], b[6:12] = 1e-200, 1e-40
            a, b = a / a.sum(), b / b.sum()
        case "counts":
            a, b = a * 1e9, b * 1e9
        case "negative costs":
            M -= 500
        case "huge offset":
            M += 1e5
        case "row outliers":
            M[:6] += 1e4
        case "column outliers":
            M[:, 6:12] += 1e4
        case "outliers together":
            M[:6] += 60
            M[:, :6] += 60
            M[:6, :6] -= 70
        case "ties":
            a, b, M = np.full(24, 1 / 24), np.full(18, 1 / 18), np.ones_like(M)
        case "forbidden tile":
            M[:6, :6] = M[10, 11] = np.inf
        case "nearly forbidden":
            M[:6, :6] = 1e30
        case "one row":
            a, M = np.ones(1), M[:1]
        case "one column":
            b, M = np.ones(1), M[:, :1]
    return a, b, M


KINDS = [
    "zero weights", "tiny weights", "counts", "negative costs", "huge offset", "row outliers",
    "column outliers", "outliers together", "ties", "forbidden tile", "nearly forbidden",
    "one row", "one column",
]  # fmt: skip


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("entries", "dtype"), [(10**6, np.float64), (36, np.float64), (36, np.float32)]
)
@pytest.mark.parametrize("solver", SOLVERS)
def test_awkward_numbers(solver, entries, dtype, kind):
    a, b, M = awkward(kind)
    M, mass, tol = M.astype(dtype), a.sum(), 1e-8 if dtype == np.float64 else 1e-6
    if solver == "sinkhorn":
        plan = reference.sinkhorn(a, b, M, 0.1)
    else:
        budgets = (max(1, np.count_nonzero(w) // 2) for w in (a, b))
        plan = reference.screenkhorn(a, b, M, 0.1, *budgets).plan
    x, y = np.arange(len(a), dtype=float), np.arange(len(b), dtype=float)
    close = {"atol": 100 * tol * mass, "rtol": 0}
    with tiles(entries):
        solution = SOLVERS[solver](a, b, M, 0.1, tol=tol)
        assert l1(solution.plan, plan) < 20 * tol * mass
        linear = (plan * np.where(plan > 0, M, 0)).sum()
        assert solution.value_linear == pytest.approx(linear, rel=100 * tol)
        assert np.isfinite([solution.value, solution.entropy]).all()
        np.testing.assert_allclose(solution.pull(y), plan @ y, **close)
        np.testing.assert_allclose(solution.push(x), x @ plan, **close)
        np.testing.assert_allclose(solution.top_k(1)[1][:, 0], plan.max(1), **close)
        assert (solution.to_sparse(0.9).sum(1) >= 0.9 * plan.sum(1) - close["atol"]).all()
        assert reference.marginal_error(solution.round().plan.compute(), a, b) < 1e-10
        lower, upper = solution.cost_bounds()
    least = float(M.min())
    exact = least + ot.emd2(a / mass, b / mass, np.minimum(M.astype(float) - least, 1e5))
    assert lower - 1e-9 * mass <= mass * exact <= upper + 1e-9 * mass


def test_totals_that_differ_by_rounding():
    a, b, M = problem(20, 15)
    assert ds.sinkhorn(a.astype(np.float32), b.round(7), M, 0.1, tol=1e-10).converged


def test_costs_of_weightless_points_are_never_used():
    a, b, M = awkward("zero weights")
    expected = reference.sinkhorn(a, b, M, 0.1)
    M[0], M[:, 7] = np.nan, np.inf
    assert l1(ds.sinkhorn(a, b, M, 0.1, tol=1e-9).plan, expected) < 1e-7


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("seed", range(4))
def test_potentials_that_must_travel_far(solver, seed):
    """An outlier's costs differ among themselves by a million times reg."""
    a, b, M = problem(11, 22, seed)
    rng = np.random.default_rng(seed)
    M[3] += 1e3 * rng.random(22)
    M[:, 5] += 50 * rng.random(11)
    solution = SOLVERS[solver](a, b, M, 0.001, tol=1e-6, max_iter=300)
    assert solution.converged


def infeasible():
    """The first third of the mass may only go to a sixth of it."""
    _, _, M = problem(24, 18)
    M[:8, 3:] = np.inf
    return M


@pytest.mark.parametrize("entries", [10**6, 36])
@pytest.mark.parametrize("method", ["screened", "classic", "screenkhorn"])
def test_infeasible_patterns_are_named(method, entries):
    options = {} if method == "screenkhorn" else {"method": method}
    with tiles(entries), pytest.warns(ds.ConvergenceWarning, match="infeasible.*0.167"):
        solution = SOLVERS.get(method, ds.sinkhorn)(None, None, infeasible(), 0.1, **options)
    assert not solution.converged
    assert solution.n_iter < 30
    assert np.isfinite(solution.plan.compute()).all()


def test_feasible_only_on_the_boundary():
    M = np.where(np.triu(np.ones((12, 12))), 1.0, np.inf)
    assert l1(ds.sinkhorn(None, None, M, 1.0, tol=1e-8).plan, np.eye(12) / 12) < 1e-6


def test_unbalanced_drops_points_that_can_go_nowhere():
    a, b, M = problem(24, 18)
    M[3] = M[:, 5] = np.inf
    plan = ds.sinkhorn(a, b, M, 0.1, unbalanced=1.0, tol=1e-10).plan.compute()
    a[3] = b[5] = 0
    assert l1(plan, reference.sinkhorn(a, b, M, 0.1, (1, 1))) < 1e-8
