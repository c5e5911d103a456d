"""`sinkhorn(at_most=)`, and bounds where pairs are forbidden."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import xlogy

import dask_screenkhorn as ds

from ..reference import capped_sinkhorn, l1, linear_program, plan_of, problem
from ..support import store, tiles


@pytest.mark.parametrize("method", ["screened", "classic"])
@pytest.mark.parametrize("spare", [1.01, 1.5, 1e9])
@pytest.mark.parametrize("at_most", ["source", "target"])
def test_the_plan_is_the_reference_s(at_most, spare, method):
    a, b, M = problem(150, 120)
    b, M[:, 5] = spare * b, np.inf  # a target that none can reach is no obstacle
    b[5] /= 10
    expected = capped_sinkhorn(a, np.delete(b, 5), np.delete(M, 5, axis=1), 0.02)
    expected = np.insert(expected, 5, 0, axis=1)
    if at_most == "source":
        a, b, M, expected = b, a, M.T, expected.T
    found = ds.sinkhorn(a, b, M, 0.02, at_most=at_most, method=method, tol=1e-9)
    assert l1(plan_of(found, M), expected) < 1e-7
    assert found.marginal_error < 1e-9
    used = expected > 0
    entropy = xlogy(expected, expected / np.outer(a, b)).sum()
    assert found.value == pytest.approx(expected[used] @ M[used] + 0.02 * entropy, rel=1e-6)


@pytest.mark.parametrize("at_most", ["source", "target"])
@pytest.mark.parametrize("form", ["store", "cloud"])
def test_a_small_reg_takes_few_passes(at_most, form, scheduler, tmp_path):
    X, Y = np.random.default_rng(0).random((2, 1500, 2))
    M, weights = cdist(X, Y + 0.2, "sqeuclidean"), [np.ones(1500), np.ones(1500)]
    weights[k := int(at_most == "target")] *= 1.2
    cost = ds.PointCloud(X, Y + 0.2) if form == "cloud" else store(tmp_path / "M", M, (500, 500))
    found = ds.sinkhorn(*weights, cost, 1e-3, at_most=at_most, tol=1e-7)
    plan = plan_of(found, M)
    slack, rooms = 1.2 - plan.sum(1 - k), np.log(1.2) - found.potentials[k]
    assert l1(plan.sum(k), 1) < 1e-6 * 1500
    assert min(slack.min(), rooms.min()) > -1e-5
    assert np.minimum(slack, rooms).max() < 1e-4
    assert found.passes < 20


@pytest.mark.parametrize("at_most", [None, "source", "target"])
@pytest.mark.parametrize("forbidden", [0, 0.8])
def test_bounds_are_finite_and_true(at_most, forbidden):
    a, b, M = problem(90, 70, uneven=False)
    a, b = a * (1 + (at_most == "source")), b * (1 + (at_most == "target"))
    M[np.random.default_rng(0).random(M.shape) < forbidden] = np.inf
    with tiles(1000):
        found = ds.sinkhorn(a, b, M, 0.003, at_most=at_most)
        lower, upper = found.cost_bounds()
    best = linear_program(a, b, M, at_most)
    assert 0.9 * best < lower <= best <= upper < best + found.reg
    rounded = found.round()
    plan = rounded.plan.compute()
    assert plan.sum() == pytest.approx(1, rel=1e-12)
    assert max((plan.sum(1) - a).max(), (plan.sum(0) - b).max()) < 1e-14
    assert np.allclose(rounded.push(np.ones(90), normalize=True), 1)


@pytest.mark.parametrize("at_most", ["source", "target"])
def test_too_little_capacity_within_reach_is_infeasible(at_most):
    M, weights = problem(60, 60)[2], [np.ones(60), np.full(60, 2.0)]
    M[:30, 10:] = np.inf
    M, weights = (M, weights) if at_most == "target" else (M.T, weights[::-1])
    with pytest.warns(ds.ConvergenceWarning, match="infeasible"):
        found = ds.sinkhorn(*weights, M, 0.05, at_most=at_most)
    assert found.cost_bounds()[1] == np.inf


def test_totals_that_allow_no_plan_are_named():
    M = np.ones((2, 2))
    with pytest.raises(ValueError, match=r"capacities sum to 1\.5, less than the 2 "):
        ds.sinkhorn([1, 1], [1, 0.5], M, 1, at_most="target")
    with pytest.raises(ValueError, match="at_most='source'.*--normalize"):
        ds.sinkhorn([1, 1], [1, 0.5], M, 1)
    with pytest.raises(ValueError, match="cannot go with unbalanced"):
        ds.sinkhorn([1, 1], [1, 2], M, 1, at_most="target", unbalanced=1)
