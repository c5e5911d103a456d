"""Sums by series, and steps that groups correct, against dense references."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import dask_screenkhorn as ds
from dask_screenkhorn.costs.passes.marginals import Request
from dask_screenkhorn.costs.passes.skipping import Negligible
from dask_screenkhorn.kernels import series
from dask_screenkhorn.runtime.memory import Needs

from ..reference import marginal_error, plan_of


@pytest.fixture
def cells(monkeypatch):
    """For each cell that a pass in this process offers to the series, whether they summed it."""
    done, run = [], series.sum_cells

    def counted(*args):
        done.extend((found := run(*args)).done)
        return found

    monkeypatch.setattr(series, "sum_cells", counted)
    monkeypatch.setattr("dask_screenkhorn.costs.points.boxes.FEWEST_BOXES", 8)
    return done


def points(dimensions, seed=0, dtype=np.float64):
    """Clouds that are far apart and far from the origin, with some outliers."""
    rng = np.random.default_rng(seed)
    X, Y = rng.random((2500, dimensions)), rng.random((2100, dimensions)) ** 1.3 + 0.7
    X[:3] += 4
    return (X + 100).astype(dtype), (Y + 100).astype(dtype)


def steps_of(solution):
    return [record["step"] for record in solution.history]


@pytest.mark.parametrize(("dimensions", "reg"), [(1, 2e-3), (2, 0.03), (2, 1.0), (3, 1.0)])
@pytest.mark.parametrize("share", [1e-2, 1e-6, 1e-11])
def test_the_error_of_a_pass_is_within_its_bound(cells, dimensions, reg, share):
    (X, Y), rng = points(dimensions), np.random.default_rng(1)
    whole = (
        ds.PointCloud(X, Y)
        .prepared(reg)
        .subset(np.arange(len(X)), np.arange(len(Y)), any_order=True)
    )
    M = cdist(X[whole.positions[0]], Y[whole.positions[1]], "sqeuclidean")
    f, g = np.zeros(len(X)), np.zeros(len(Y))
    for _ in range(3):
        f = -logsumexp(g - M / reg, axis=1)
        g = -logsumexp(f[:, None] - M / reg, axis=0)
    f, g = f + 3 * rng.normal(size=len(f)), g - 500 * (rng.random(len(g)) < 0.002)
    logs = f[:, None] + g - M / reg
    rows, cols = logsumexp(logs, axis=1), logsumexp(logs, axis=0)
    request = Request(
        f, g, reg, exact=(rows < np.inf, cols < np.inf), negligible=Negligible(rows, cols, share)
    )
    with whole.open(Needs(whole_lines=True), None) as cost:
        found = cost.marginals(request)

    assert 0 < np.mean(cells) < 1
    mass, bound = np.exp(rows).sum(), np.exp(found.log_skipped)
    assert bound < 10 * share * mass
    for own, true in ((found.log_rows, rows), (found.log_cols, cols)):
        assert np.abs(np.exp(own) - np.exp(true)).sum() <= bound + 1e-11 * mass
        np.testing.assert_allclose(own, true, rtol=0, atol=10 * share + 1e-9)
    Q = np.exp(logs) / mass
    assert found.mean_cost == pytest.approx((Q * M).sum(), rel=share + 1e-11)
    assert found.mean_log == pytest.approx((Q * (logs - np.log(mass))).sum(), abs=10 * share + 1e-9)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("unbalanced", [None, 2.0, (np.inf, 0.5)])
def test_groups_correct_the_steps(cells, dimensions, unbalanced):
    (X, Y), rng = points(dimensions), np.random.default_rng(2)
    a = rng.lognormal(size=len(X)) * (rng.random(len(X)) > 0.1)
    cloud, M, reg = ds.PointCloud(X, Y), cdist(X, Y, "sqeuclidean"), 0.1 * dimensions**2
    solution = ds.sinkhorn(a / a.sum(), None, cloud, reg, unbalanced=unbalanced, tol=1e-8)
    expected = ds.sinkhorn(a / a.sum(), None, M, reg, unbalanced=unbalanced, tol=1e-10)
    assert any(cells)
    assert solution.converged
    assert set(steps_of(solution)) == {"start", "groups"}
    assert len(solution.history) < 9
    assert np.abs(plan_of(solution, M) - plan_of(expected, M)).sum() < 1e-7
    assert solution.value == pytest.approx(expected.value, rel=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_series_run_on_a_cluster(client, dtype):
    rng = np.random.default_rng(3)
    X, Y = rng.random((4200, 2)).astype(dtype), rng.random((4300, 2)).astype(dtype) ** 2
    solution = ds.sinkhorn(None, None, ds.PointCloud(X, Y), 0.05)
    plan = plan_of(solution, cdist(X, Y, "sqeuclidean"))
    assert "groups" in steps_of(solution)
    assert marginal_error(plan, solution.a, solution.b) <= solution.marginal_error + 1e-6 < 1.01e-4


def test_a_tight_float32_solve_sums_the_rounded_distances(cells):
    solution = ds.sinkhorn(None, None, ds.PointCloud(*points(2, dtype=np.float32)), 0.2, tol=1e-6)
    assert solution.converged
    assert "groups" not in steps_of(solution)


def test_sketches_take_over_where_groups_gain_little(monkeypatch):
    for name, value in {"MANY_POINTS": 0, "PARTNERS": 0.1}.items():
        monkeypatch.setattr(f"dask_screenkhorn.solvers.sinkhorn.groups.{name}", value)
    X, Y = points(2)
    solution = ds.sinkhorn(None, None, ds.PointCloud(X[3:], Y), 5e-4)
    steps, plan = steps_of(solution), plan_of(solution, cdist(X[3:], Y, "sqeuclidean"))
    assert steps.index("groups") < steps.index("sketch")
    assert marginal_error(plan, solution.a, solution.b) <= solution.marginal_error + 1e-10 < 1.01e-4
