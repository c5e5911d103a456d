import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.special import kl_div

import dask_screenkhorn as ds

from .. import reference

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 2)), RNG.normal(0.5, 2, size=(30, 2))
A, B, _ = reference.problem(40, 30)


def dense_divergence(distances, a, b, reg, rho=np.inf):
    def value(P, p, Q, q):
        M = distances(P, Q)
        plan = reference.sinkhorn(p, q, M, reg, (rho, rho))
        missed = kl_div(plan.sum(1), p).sum() + kl_div(plan.sum(0), q).sum()
        penalty = rho * missed if rho < np.inf else 0
        return (plan * M).sum() + reg * kl_div(plan, np.outer(p, q)).sum() + penalty

    bias = (value(X, a, X, a) + value(Y, b, Y, b)) / 2
    return value(X, a, Y, b) - bias + reg / 2 * (a.sum() - b.sum()) ** 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_small_shift_is_resolved(dtype, tmp_path):
    """Moving a cloud by δ gives a divergence of |δ|², at any reg."""
    x = np.random.default_rng(1).normal(size=(100, 2)).astype(dtype)
    found = ds.sinkhorn_divergence(x, x + dtype(1e-4), 0.02, checkpoint=tmp_path / "state")
    assert found == pytest.approx(2e-8, rel=0.01)


def test_a_little_mass_that_has_far_to_go_is_not_missed():
    a, b = np.array([0.5, 0.5]), np.array([0.5 + 1e-5, 0.5 - 1e-5])
    found = ds.sinkhorn_divergence([0.0, 30], [0.0, 30], 1.0, a, b)
    assert found == pytest.approx(1e-5 * (900 + np.log(2e-5) - 1), rel=0.01)


def test_what_cannot_be_resolved_warns_and_is_not_negative():
    with pytest.warns(ds.AccuracyWarning, match="below the resolution"):
        assert 0 <= ds.sinkhorn_divergence(X, X + 1e-10, 1.0) < 1e-12
    assert ds.sinkhorn_divergence(X, X[::-1], 1.0, A, A[::-1]) == 0


def test_a_metric_that_gives_no_divergence_is_refused():
    with pytest.raises(ValueError, match="not a positive definite"):
        ds.sinkhorn_divergence(X, Y, 1.0, metric=lambda x, y: -1 - cdist(x, y))


def test_forbidden_pairs_that_allow_no_plan_give_no_divergence():
    def near(x, y):
        return np.where(cdist(x, y) < 1, cdist(x, y), np.inf)

    with (
        pytest.raises(ValueError, match="X to Y is infeasible"),
        pytest.warns(ds.ConvergenceWarning),
    ):
        ds.sinkhorn_divergence([0.0, 0.1, 9], [0.0, 9, 9.1], 1.0, metric=near)


def test_unbalanced_and_scaled():
    largest = cdist(X, Y).max()
    expected = dense_divergence(lambda P, Q: cdist(P, Q) / largest, A, 2 * B, 0.1, 0.5)
    options = {"metric": "euclidean", "scale": "max", "tol": 1e-8}
    found = ds.sinkhorn_divergence(X, Y, 0.1, A, 2 * B, unbalanced=0.5, **options)
    assert found == pytest.approx(expected)
    with pytest.raises(ValueError, match="one number"):
        ds.sinkhorn_divergence(X, Y, 0.1, unbalanced=(1, 2))


@pytest.mark.parametrize("form", [np.array, csr_array])
def test_the_three_terms_share_their_variances(form):
    V = np.vstack([X, Y]).var(0, ddof=1)
    expected = dense_divergence(lambda P, Q: cdist(P, Q, "seuclidean", V=V), A, B, 0.5)
    found = ds.sinkhorn_divergence(form(X), form(Y), 0.5, A, B, metric="seuclidean", tol=1e-8)
    assert found == pytest.approx(expected)


def test_degrees_need_a_metric():
    x, y = (pd.DataFrame(own, columns=["lat", "lon"]) for own in (X, Y))
    with pytest.raises(ValueError, match="metric='haversine'.*metric='sqeuclidean'"):
        ds.sinkhorn_divergence(x, y, 1.0)
    found = ds.sinkhorn_divergence(x, y, 1.0, metric="sqeuclidean")
    assert found == pytest.approx(ds.sinkhorn_divergence(X, Y, 1.0))


def test_labels():
    x, y = pd.DataFrame(X, columns=["u", "v"]), pd.DataFrame(Y, columns=["u", "v"])
    found = ds.sinkhorn_divergence(x, y[["v", "u"]], 1.0, pd.Series(A)[::-1], B, metric="euclidean")
    assert found == pytest.approx(dense_divergence(cdist, A, B, 1.0), rel=1e-4)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("numItermax", "max_iter"), ("stopThr", "tol"), ("log", "history"), ("warmstart", "init")],
)
def test_pot_keywords_name_ours(theirs, ours):
    for function in (ds.sinkhorn, ds.screenkhorn, ds.sinkhorn_divergence):
        with pytest.raises(TypeError, match=f"POT's {theirs} .*{ours}"):
            function(X, Y, 1.0, **{theirs: 1})


def test_a_solver_warns_at_its_caller_in_spite_of_that_check():
    with pytest.warns((ds.ConvergenceWarning, ds.AccuracyWarning)) as caught:
        ds.screenkhorn(None, None, cdist(X, Y), 0.1, 20, 15, tol=1e-14, max_iter=1)
    assert [warning.filename for warning in caught] == [__file__] * 2
