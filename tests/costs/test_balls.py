"""Skipping between clusters in many dimensions, against dense references."""

import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.costs.points import balls, nearby
from dask_screenkhorn.kernels.masks import TileMask
from dask_screenkhorn.runtime.memory import Needs

from ..reference import marginal_error, plan_of


def clusters(n, m, dimensions=50, count=8, spread=0.2):
    rng = np.random.default_rng(n)
    centres = rng.normal(size=(count, dimensions))
    return [
        centres[rng.integers(count, size=k)] + spread * rng.normal(size=(k, dimensions))
        for k in (n, m)
    ]


@pytest.fixture
def _small(monkeypatch):
    for name, value in {"LEAST_POINTS": 128, "LEAST_ENTRIES": 0, "BALL": 16}.items():
        monkeypatch.setattr(balls, name, value)
    monkeypatch.setattr(nearby, "FEWEST_GROUPS", 32)


def test_a_solve_visits_under_two_passes_worth():
    X, Y = (own.astype(np.float32) for own in clusters(4000, 4000, count=25))
    M = cdist(X, Y, "sqeuclidean")
    found = ds.sinkhorn(None, None, ds.PointCloud(X, Y), 0.002 * M.max())
    assert found.passes < 2
    assert marginal_error(plan_of(found, M), found.a, found.b) < 1.02e-4


@pytest.mark.usefixtures("_small")
@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cityblock", "cosine"])
def test_the_bounds_hold_for_any_potentials(metric):
    X, Y = clusters(400, 300)
    part = ds.PointCloud(X, Y, metric).subset(np.arange(400), np.arange(300), any_order=True)
    M, rng = cdist(X, Y, metric)[np.ix_(*part.positions)], np.random.default_rng(0)
    f, g, reg = rng.normal(size=400), rng.normal(size=300), M.max() / 500
    with part.open(Needs()) as tiles:
        rows, cols, cells = tiles.bounds.ceiling(
            f, g, reg, (f, g), every := TileMask.full(*tiles.bounds.edges)
        )
        cells = cells.reshape(len(every.rows) - 1, -1)
        slack = rows[:, None] + cols + cells[np.ix_(*tiles.bounds.cell_of)]
    slack -= f[:, None] + g - M / reg
    assert slack.min() >= 0
    assert np.median(slack) < np.median(M / reg) / 3


@pytest.mark.usefixtures("_small")
@pytest.mark.parametrize(("dimensions", "reg"), [(10, 1e-4), (50, 2e-3), (50, 0.3)])
def test_plans_and_their_uses(dimensions, reg, tmp_path, scheduler):
    X, Y = clusters(500, 400, dimensions, spread=0.1)
    M, a = cdist(X, Y, "sqeuclidean"), np.random.default_rng(0).lognormal(size=500)
    a[::9] = 0
    found = ds.sinkhorn(a / a.sum(), None, ds.PointCloud(X, Y), reg * M.max())
    assert isinstance(found._coupling.cost.bounds, balls.Balls)
    plan = plan_of(found, M)
    assert marginal_error(plan, found.a, found.b) <= found.marginal_error + 1e-10 < 1.01e-4
    found.save(tmp_path / "r")
    loaded = ds.load(tmp_path / "r")
    np.testing.assert_allclose(loaded.push(X), plan.T @ X, atol=1e-8)
    np.testing.assert_array_equal(loaded.top_k(1)[0][a > 0, 0], plan.argmax(axis=1)[a > 0])
    np.testing.assert_array_equal(loaded.sample(50, 0), found.sample(50, 0))


@pytest.mark.usefixtures("_small")
def test_exact_plans(monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.solvers.exact.start.ALL_PAIRS", 0)
    X, Y = clusters(500, 400)
    found = ds.emd(None, None, ds.PointCloud(X, Y))
    assert found.value == pytest.approx(ot.emd2(found.a, found.b, cdist(X, Y, "sqeuclidean")), 1e-9)


@pytest.mark.parametrize("dimensions", [7, 50])
def test_points_without_clusters_are_not_sorted(dimensions):
    rng, everything = np.random.default_rng(0), np.arange(8000)
    shape = 8000, dimensions
    for X in (
        rng.random(shape),
        rng.standard_t(2, shape),
        rng.normal(size=shape) / np.arange(1, dimensions + 1),
    ):
        part = ds.PointCloud(X, X).subset(everything, everything, any_order=True)
        np.testing.assert_array_equal(part.positions[0], everything)
