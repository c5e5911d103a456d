"""`gromov_wasserstein`, against POT and the definition."""

import numpy as np
import ot
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds

from ..reference import l1
from ..support import store, tiles

rng = np.random.default_rng(0)
X, Y = rng.random((30, 2)) ** 2 + 5, rng.random((24, 3)) ** 2
A, B, M = rng.dirichlet(np.full(30, 5)), rng.dirichlet(np.full(24, 5)), rng.random((30, 24))
C1, C2 = cdist(X, X, "sqeuclidean"), cdist(Y, Y, "sqeuclidean")


def energy(plan):
    return np.einsum("ikjl,ij,kl", (C1[:, :, None, None] - C2) ** 2, plan, plan)


@pytest.mark.parametrize("alpha", [1, 0.6])
@pytest.mark.parametrize("start", ["independent", "dense", "result"])
def test_it_agrees_with_pot_from_the_same_start(alpha, start):
    first = ds.emd(A, B, np.random.default_rng(1).random((30, 24)))
    G0 = np.outer(A, B) if start == "independent" else first.plan.toarray()
    expected = ot.gromov.entropic_fused_gromov_wasserstein(
        M,
        C1,
        C2,
        A,
        B,
        epsilon=0.03,
        alpha=alpha,
        G0=G0,
        tol=1e-11,
        stopThr=1e-13,
        numItermax=10**5,
    )
    found = ds.gromov_wasserstein(
        X, Y, 0.03, A, B, M=M if alpha < 1 else None, alpha=alpha, tol=1e-9,
        init=first if start == "result" else G0,
    )  # fmt: skip
    plan = found.plan.compute()
    assert l1(plan, expected) < 1e-6
    linear = alpha * energy(plan) + (1 - alpha) * (plan * M).sum()
    assert found.value_linear == pytest.approx(linear, rel=1e-9)
    assert found.value == pytest.approx(
        linear + 0.03 * (plan * np.log(plan / np.outer(A, B))).sum()
    )
    assert found.status.startswith("converged")
    assert "local" in found.status


def test_it_finds_a_cloud_again_in_more_dimensions(scheduler):
    rng = np.random.default_rng(0)
    x = (rng.random((1600, 2)) ** 2 * [2, 1]).astype(np.float32)
    order, turn = rng.permutation(1600), np.linalg.qr(rng.normal(size=(5, 2)))[0]
    found = ds.gromov_wasserstein(x, (x @ turn.T + 3)[order].astype(np.float32), 0.02, tol=1e-3)
    assert np.median(np.linalg.norm(found.pull(x[order], normalize=True) - x, axis=1)) < 0.03


@pytest.mark.parametrize("alpha", [1, 0.5])
def test_it_stops_resumes_and_is_saved(alpha, tmp_path):
    a, names = np.r_[0, A[1:]] / A[1:].sum(), [f"x{k}" for k in range(30)]
    cost = store(tmp_path / "M", M, (8, 8)) if alpha < 1 else None
    options = {"M": cost, "alpha": alpha, "tol": 1e-8}
    with tiles(200), pytest.warns(ds.ConvergenceWarning, match="max_iter.*local"):
        ds.gromov_wasserstein(
            X, Y, 0.03, a, B, max_iter=2, checkpoint=tmp_path / "state", **options
        )
    found = ds.gromov_wasserstein(
        pd.DataFrame(X, names), Y, 0.03, a, B, checkpoint=tmp_path / "state", **options
    )
    whole = ds.gromov_wasserstein(X[1:], Y, 0.03, a[1:], B, **options | {"M": cost and M[1:]})
    found.save(tmp_path / "r")
    loaded = ds.load(tmp_path / "r")
    assert l1(loaded.plan[1:], whole.plan) < 1e-5
    assert (loaded.value, loaded.labels[0].tolist()) == (found.value, names)
    for use in (loaded.cost_bounds, lambda: loaded.gradient("X"), lambda: loaded.transform(X)):
        with pytest.raises(ValueError, match="depends on the plan"):
            use()
    with pytest.raises(ValueError, match="another problem"):
        ds.gromov_wasserstein(2 * X, Y, 0.03, a, B, checkpoint=tmp_path / "state", **options)


def test_forbidden_pairs_that_allow_no_plan():
    forbidden = np.where(np.arange(30)[:, None] < 20, np.where(np.arange(24) < 3, M, np.inf), M)
    with pytest.warns(ds.ConvergenceWarning, match="infeasible"):
        assert not ds.gromov_wasserstein(X, Y, 0.1, M=forbidden, alpha=0.5).converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"M": M}, "go together"),
        ({"alpha": 0.5}, "go together"),
        ({"M": M, "alpha": 2}, "from 0 to 1"),
        ({"M": M.T, "alpha": 0.5}, "M has shape"),
        ({"init": M.T}, "init must be a plan of shape"),
        ({"init": -M}, "negative entry"),
        ({"metric": "geodesics"}, "metric"),
        ({"metric": "precomputed"}, "X must be a square matrix"),
        ({"unbalanced": 0}, "above 0"),
        ({"unbalanced": (0, 0)}, "nothing holds the other"),
        ({"unbalanced": (np.inf, -1)}, "above 0"),
        ({"unbalanced": (np.inf, 0), "mass": 0.5}, "cannot go with unbalanced"),
        ({"mass": 1.5}, "lighter side"),
        ({"a": B}, "a has shape"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        ds.gromov_wasserstein(X, Y, 0.1, **options)


@pytest.mark.parametrize("second", [np.arange(4) / 6, np.array([0, 0.1, 0.2, 0.5])])
@pytest.mark.parametrize("init", [None, np.ones((28, 28))])
def test_symmetry_does_not_hold_it_at_a_saddle(second, init):
    grid = np.stack(np.meshgrid(np.arange(7) / 6, second), axis=-1).reshape(-1, 2)
    found = ds.gromov_wasserstein(grid, grid, 0.002, init=init)
    best = ds.gromov_wasserstein(grid, grid, 0.002, init=np.eye(28))
    assert found.value == pytest.approx(best.value, rel=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("alpha", "reg"), [(0.5, 0.01), (0.5, 100), (0.01, 1), (1, 1)])
def test_its_value_is_right_where_clouds_of_pixels_match(alpha, reg, dtype):
    """The energy's second moments are 1e14, and it is below 1. Ten points occur twice."""
    rng = np.random.default_rng(0)
    x = (rng.random((90, 2)) * [6000, 4000]).astype(dtype)[np.arange(100) % 90]
    y = (x @ np.linalg.qr(rng.normal(size=(2, 2)))[0]).astype(np.float32).astype(dtype)
    a, cost = np.r_[0, np.ones(99) / 99], rng.random((100, 100)).astype(dtype)
    with tiles(3000):
        found = ds.gromov_wasserstein(x, y, reg, a, a, M=cost if alpha < 1 else None, alpha=alpha)
    i, j = np.nonzero(plan := found.plan.compute().astype(float))
    masses = plan[i, j]
    assert l1(plan.sum(1), a) + l1(plan.sum(0), a) < 1e-4
    apart = cdist(x[i], x[i], "sqeuclidean") - cdist(y[j], y[j], "sqeuclidean")
    linear = alpha * masses @ apart**2 @ masses + (1 - alpha) * masses @ cost[i, j]
    assert linear < 2
    assert found.value_linear == pytest.approx(linear, rel=1e-6)
    entropic = reg * masses @ np.log(masses / a[i] / a[j])
    assert found.value == pytest.approx(linear + entropic, rel=1e-6)


def test_its_value_includes_a_huge_cost_that_every_plan_pays():
    huge = M + 1e10 * (np.arange(24) == 3)
    found = ds.gromov_wasserstein(X, Y, 0.03, A, B, M=huge, alpha=0.5)
    plan = found.plan.compute()
    assert found.value_linear == pytest.approx((energy(plan) + (plan * huge).sum()) / 2, rel=1e-9)


@pytest.mark.parametrize(
    ("x", "y"),
    [(C1, C2), (X, C2), (csr_array(C1), Y), (cdist(X, X, "cosine"), Y), (C1[:3, :3], C2[:3, :3])],
)
def test_distances_are_not_taken_for_points(x, y):
    with pytest.raises(ValueError, match="matrix of distances.*column of zeros"):
        ds.gromov_wasserstein(x, y, 100.0)


def test_degrees_need_a_metric():
    places = pd.DataFrame(X, columns=["lon", "lat"])
    with pytest.raises(ValueError, match="Y has columns named as latitude.*metric='sqeuclidean'"):
        ds.gromov_wasserstein(Y, places, 0.1)
    found = ds.gromov_wasserstein(Y, places, 0.1, metric="sqeuclidean")
    assert found.value == pytest.approx(ds.gromov_wasserstein(Y, X, 0.1).value)


def test_pot_s_ways_of_calling_it_are_named():
    assert ds.gromov_wasserstein(np.c_[C2, np.zeros(24)], Y, 1000.0).converged
    with pytest.raises(TypeError, match=r"epsilon \(use reg\)"):
        ds.gromov_wasserstein(X, Y, epsilon=0.1)
