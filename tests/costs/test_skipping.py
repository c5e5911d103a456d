"""Cells that a bound shows to be negligible are left out, and the bound counts as error."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import dask_screenkhorn as ds
from dask_screenkhorn.kernels.masks import TileMask
from dask_screenkhorn.runtime.engine import Engine
from dask_screenkhorn.runtime.memory import Needs

from ..reference import marginal_error, plan_of
from ..support import counted, store, tiles

RNG = np.random.default_rng(0)
X, Y = RNG.random((1700, 2)), RNG.random((1500, 2)) ** 1.2
GLOBE = (179, 360)
METRICS = {"sqeuclidean": 5e-4, "euclidean": 4e-3, "cityblock": 4e-3, "haversine": 100.0}


def cloud_and_matrix(metric):
    if metric != "haversine":
        return ds.PointCloud(X, Y, metric), cdist(X, Y, metric)
    x, y = (X - 0.5) * GLOBE, (Y - 0.5) * GLOBE  # across the poles and the date line
    return ds.PointCloud(x, y, metric), 6371.0088 * haversine_distances(*map(np.radians, (x, y)))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("noise", [0, 30])
def test_a_ceiling_holds_at_any_potentials(metric, noise, monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.costs.points.boxes.MOST_BOXES", 8)
    (cloud, M), reg = cloud_and_matrix(metric), METRICS[metric]
    with cloud.subset(*cloud.positions, any_order=True).open(Needs()) as cost:
        rng, boxes, (rows, cols) = np.random.default_rng(1), cost.bounds, cost.positions
    f, g = (300 * np.sin(3 * p).sum(1) + rng.normal(0, noise, len(p)) for p in (X[rows], Y[cols]))
    cells, grids = TileMask.full(*boxes.edges), 0
    while cells:
        ceiling = boxes.ceiling(f, g, reg, (np.zeros(len(f)), np.zeros(len(g))), cells)
        rest = (f - ceiling.rows)[:, None] + (g - ceiling.cols) - M[np.ix_(rows, cols)] / reg
        for axis in (0, 1):
            rest = np.maximum.reduceat(rest, cells[axis][:-1], axis)
        assert (rest.ravel() <= ceiling.cells + 1e-6).all()
        cells, grids = boxes.finer(cells), grids + 1
    assert grids == 3


@pytest.mark.parametrize("metric", METRICS)
def test_the_error_of_a_skipping_solve_is_a_true_bound(metric):
    cloud, M = cloud_and_matrix(metric)
    a = np.random.default_rng(2).lognormal(size=len(X)) * (np.arange(len(X)) % 9 > 0)
    solution = ds.sinkhorn(a / a.sum(), None, cloud, METRICS[metric])
    plan = plan_of(solution, M)
    true = marginal_error(plan, solution.a, solution.b)
    assert true - 1e-10 <= solution.marginal_error <= min(true + 1e-5, 1e-4)
    assert solution.value_linear == pytest.approx((plan * M).sum(), rel=1e-5)
    assert np.diff([record["passes"] for record in solution.history])[-1] < 0.9


def test_operations_skip_and_lose_nothing(scheduler, monkeypatch):
    cloud, M = cloud_and_matrix("sqeuclidean")
    solution, entries, run = ds.sinkhorn(None, None, cloud, 2e-4), [], Engine.run
    plan = plan_of(solution, M)

    def noting(engine, work):
        before, results = engine.runner.entries, run(engine, work)
        entries.append(engine.runner.entries - before)
        return results

    monkeypatch.setattr(Engine, "run", noting)
    np.testing.assert_allclose(solution.pull(Y), plan @ Y, rtol=1e-5)
    np.testing.assert_allclose(solution.push(X), plan.T @ X, rtol=1e-5)
    np.testing.assert_array_equal(solution.top_k(3)[0], np.argsort(-plan, axis=1)[:, :3])
    np.testing.assert_array_equal(solution.top_k(3, 0)[0], np.argsort(-plan.T, axis=1)[:, :3])
    kept = solution.to_sparse(0.999).toarray()
    np.testing.assert_allclose(kept[kept > 0], plan[kept > 0], rtol=1e-5)
    assert (kept.sum(1) >= 0.99899 * plan.sum(1)).all()
    assert max(entries) < 0.7 * M.size
    # So many that they lie far beyond the cells that carry mass.
    scores = solution.potentials[1] - M / 2e-4
    np.testing.assert_array_equal(solution.top_k(300)[0], np.argsort(-scores, axis=1)[:, :300])


@pytest.mark.parametrize("far", [np.inf, 50.0])
def test_chunks_of_a_store_that_hold_nothing_are_read_once(far, tmp_path):
    M = np.random.default_rng(0).random((1536, 1536))
    M[np.abs(np.subtract.outer(*np.indices((1536,)).repeat(2, 0))) > 200] = far
    array, reads = counted(store(tmp_path / "m.zarr", M, (256, 256), compressors=None))
    with tiles(256 * 256):
        solution = ds.sinkhorn(None, None, array, 0.02, tol=1e-7)
        assert solution.passes == pytest.approx(len(reads) / 36)
        assert reads.count("c/0/5") <= 2 < reads.count("c/0/0")  # once more, for the sample
        plan = plan_of(solution, M)
        assert marginal_error(plan, solution.a, solution.b) <= solution.marginal_error + 1e-12
        reads.clear()
        np.testing.assert_allclose(solution.pull(np.arange(1536)), plan @ np.arange(1536))
    assert len(reads) == 16
