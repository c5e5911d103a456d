"""`gromov_wasserstein` under each kind of distance within a cloud, against dense matrices."""

import dask.array as da
import numpy as np
import ot
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

import dask_screenkhorn as ds

from ..reference import l1
from ..support import counted, store
from .test_gromov import A, B, X, Y

D1, D2 = cdist(X, X), cdist(Y, Y)


def energy(C, D, P):
    p, q = P.sum(1), P.sum(0)
    return p @ C**2 @ p + q @ D**2 @ q - 2 * (C @ P @ D * P).sum()


def paths(points):
    return shortest_path(kneighbors_graph(points, 15, mode="distance"), directed=False)


def roll(n, seed):
    """Points on a tapering strip, and the same strip rolled up in three dimensions."""
    s, t = np.random.default_rng(seed).random((2, n))
    s = s**2
    angles = np.sqrt(9 + 80 * s)
    flat = np.c_[4 * s, t * (0.3 + s)]
    return flat, np.c_[angles * np.cos(angles) / 10, angles * np.sin(angles) / 10, flat[:, 1]]


@pytest.fixture
def landmarks(monkeypatch):
    """Distances among a few hundred points are then read from some of their rows alone."""
    monkeypatch.setattr("dask_screenkhorn.solvers.gromov.spaces.WHOLE", 0)
    monkeypatch.setattr("dask_screenkhorn.solvers.gromov.spaces.MOST_RANK", 32)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "geodesic", cdist])
def test_small_clouds_agree_with_pot(metric):
    x, named = X - 5.2, {cdist: "euclidean"}.get(metric, metric)
    C, D = (paths(p) if metric == "geodesic" else cdist(p, p, named) for p in (x, Y))
    found = ds.gromov_wasserstein(x, Y, 0.05, A, B, metric=metric, tol=1e-9)
    options = {"epsilon": 0.05, "G0": (plan := found.plan.compute()), "max_iter": 3}
    assert l1(plan, ot.gromov.entropic_gromov_wasserstein(C, D, A, B, **options)) < 1e-5
    assert found.value_linear == pytest.approx(energy(C, D, plan), rel=1e-8)
    assert found.distance_error == found.energy_error == 0


@pytest.mark.parametrize("form", ["array", "frame", "dask", "zarr", "cloud"])
def test_precomputed_distances_may_have_any_form(form, tmp_path):
    def given(points, name):
        C, ids = cdist(points, points), [f"{name}{k}" for k in range(len(points))]
        return {
            "array": lambda: C,
            "frame": lambda: pd.DataFrame(C, ids, ids),
            "dask": lambda: da.from_array(C, 7),
            "zarr": lambda: store(tmp_path / name, C, (8, 8)),
            "cloud": lambda: ds.PointCloud(points, points, "euclidean"),
        }[form]()

    a, options = np.r_[0, A[1:]] / A[1:].sum(), {"b": B, "tol": 1e-8}
    found = ds.gromov_wasserstein(
        given(X, "x"), given(Y, "y"), 0.02, a, metric="precomputed", **options
    )
    expected = ds.gromov_wasserstein(X[1:], Y, 0.02, a[1:], metric="euclidean", **options)
    assert l1(np.asarray(found.plan)[1:], expected.plan) < 1e-6
    assert form != "frame" or found.labels[1][3] == "y3"


@pytest.mark.parametrize("options", [{}, {"mass": 0.8}])
def test_approximate_distances_report_their_error(options, landmarks, tmp_path):
    flat, rolled = roll(400, 0)[0], roll(380, 1)[1]
    found = ds.gromov_wasserstein(flat, rolled, 0.02, metric="geodesic", tol=1e-3, **options)
    true = energy(paths(flat), paths(rolled), found.plan.compute())
    assert 1e-3 < found.distance_error < 0.02
    assert 0 < abs(found.value_linear - true) <= found.energy_error < true
    found.save(tmp_path / "r")
    loaded = ds.load(tmp_path / "r")
    assert loaded.distance_error == found.distance_error
    assert loaded.energy_error == found.energy_error
    assert l1(loaded.plan, found.plan) < 1e-9
    if not options:
        along = found.pull(roll(380, 1)[0], normalize=True)[:, 0]
        assert np.median(np.abs(along - flat[:, 0])) < 0.4  # and 2 if it ran backwards


def test_the_reported_error_is_that_of_the_whole_matrix(landmarks):
    from dask_screenkhorn.solvers.gromov.spaces import Space

    C = cdist(*[np.random.default_rng(0).random((600, 4))] * 2)
    space = Space.of_rows(lambda rows: C[rows], np.ones(600))
    true = np.linalg.norm(C - space.A @ space.J @ space.A.T) / np.linalg.norm(C)
    assert space.error == pytest.approx(true, rel=0.15)


def test_a_store_is_read_twice(landmarks, scheduler, tmp_path):
    flat = roll(600, 0)[0]
    C, order = cdist(flat, flat).astype(np.float32), np.random.default_rng(0).permutation(600)
    first, reads = counted(store(tmp_path / "C", C, (200, 200)))
    second = store(tmp_path / "D", C[np.ix_(order, order)], (300, 300))
    found = ds.gromov_wasserstein(first, second, 0.01, metric="precomputed", tol=1e-3)
    assert len(reads) <= 2 * 9
    assert np.median(np.abs(found.pull(flat[order], normalize=True) - flat)) < 0.03


def test_geodesics_cross_gaps_and_pass_through_duplicates():
    """Each part is a stretch of one line, so the geodesic distance is the plain one."""
    line = np.r_[np.arange(20), 100 + np.arange(30), 300 + np.arange(18), np.zeros(25)] / 300
    x, y = line[:, None] * [0.6, 0.8], line[::-1, None]
    found = ds.gromov_wasserstein(x, y, 0.002, metric="geodesic", tol=1e-7)
    expected = ds.gromov_wasserstein(x, y, 0.002, metric="euclidean", tol=1e-7)
    assert l1(found.plan, expected.plan) < 1e-5


def test_a_graph_of_the_user_s_own():
    graphs = [kneighbors_graph(p, 5, mode="distance") for p in (X, Y)]
    found = ds.gromov_wasserstein(*graphs, 0.02, metric="geodesic")
    C, D = (shortest_path(own, directed=False) for own in graphs)
    assert found.value_linear == pytest.approx(energy(C, D, found.plan.compute()), rel=1e-6)


@pytest.mark.parametrize("n", [1, 2, 5])
@pytest.mark.parametrize("metric", [None, "euclidean", "geodesic"])
def test_a_cloud_may_be_a_single_place(n, metric):
    found = ds.gromov_wasserstein(np.ones((n, 3)), Y, 0.1, b=B, metric=metric)
    assert l1(found.plan, np.outer(np.full(n, 1 / n), B)) < 1e-6


@pytest.mark.parametrize(
    ("x", "metric", "message"),
    [
        (np.triu(D1), "precomputed", "within X must be symmetric"),
        (np.where(D1 > 1, np.inf, D1), "precomputed", "must be finite"),
        (np.where(D1 > 1, np.nan, D1), "precomputed", "nan"),
        (csr_array(D1 * (D1 < 0.05)), "geodesic", "graph in .* parts"),
        (csr_array(-D1), "geodesic", "negative length"),
        (csr_array(D1), "precomputed", "X must hold every distance.*geodesic"),
        (ds.PointCloud(X, X), None, "X is a PointCloud, not points.*precomputed"),
        (D1, "geodesic", "looks like a matrix of distances"),
    ],
)
def test_bad_distances(x, metric, message):
    with pytest.raises(ValueError, match=message):
        ds.gromov_wasserstein(x, D2 if metric == "precomputed" else Y, 0.1, metric=metric)


def test_a_checkpoint_knows_its_metric(tmp_path):
    options = {"metric": "geodesic", "tol": 1e-9, "checkpoint": tmp_path / "state"}
    with pytest.warns(ds.ConvergenceWarning, match="max_iter"):
        ds.gromov_wasserstein(X, Y, 0.02, max_iter=1, **options)
    found = ds.gromov_wasserstein(X, Y, 0.02, **options)
    whole = ds.gromov_wasserstein(X, Y, 0.02, metric="geodesic", tol=1e-9)
    assert l1(found.plan, whole.plan) < 1e-6
    with pytest.raises(ValueError, match="another problem"):
        ds.gromov_wasserstein(X, Y, 0.02, **options | {"metric": "euclidean"})
