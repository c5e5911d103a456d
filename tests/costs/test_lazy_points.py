"""Points that stay in their store, forced on small ones, against copies and dense references."""

import shutil

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.spatial.distance import cdist
from scipy.special import softmax

import dask_screenkhorn as ds
from dask_screenkhorn.cli.main import run
from dask_screenkhorn.costs.points import leaving, scale

from ..reference import marginal_error, plan_of
from ..support import counted, store, tiles

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(150, 14)) + 3, RNG.normal(size=(90, 14)) + 3
COST, NAMES = cdist(X, Y, "sqeuclidean"), [f"c{k}" for k in range(14)]


@pytest.fixture(autouse=True)
def _nothing_is_copied(monkeypatch):
    monkeypatch.setattr(leaving, "COPIED_BYTES", 0)
    monkeypatch.setattr(leaving, "BLOCK_BYTES", 40 * 14 * 8)
    monkeypatch.setattr("dask_screenkhorn.plans.blockwise.BLOCK_VALUES", 50 * 14)


def kept(form, points, path):
    frame = pd.DataFrame(points, columns=NAMES)
    if form == "parquet":
        frame.set_axis(frame.index * 2 + 0.5).to_parquet(path := f"{path}.pq", row_group_size=33)
        return path
    if form == "frame":
        return dd.from_pandas(frame, npartitions=3)
    path = store(path, points, (20, 5))
    return {"zarr": path, "dask": da.from_zarr(path), "computed": 2 * da.from_zarr(path) / 2}[form]


def lazy_cloud(*arguments, **options):
    cloud = ds.PointCloud(*arguments, **options)
    assert isinstance(cloud.X, da.Array)
    return cloud


@pytest.mark.parametrize("form", ["zarr", "dask", "parquet", "frame"])
def test_solving_saving_and_loading(form, tmp_path, scheduler):
    cloud = lazy_cloud(kept(form, X, tmp_path / "x"), kept(form, Y, tmp_path / "y"))
    a = np.r_[0, np.full(149, 1 / 149)]
    with tiles(2000):
        found = ds.sinkhorn(a, None, cloud, 3.0)
    plan = plan_of(found, COST)
    assert marginal_error(plan, found.a, found.b) < 1.01e-4
    found.save(tmp_path / "r")
    assert "cost_X" not in zarr.open_group(tmp_path / "r", mode="r")
    loaded = ds.load(tmp_path / "r", cloud if form == "frame" else None)
    np.testing.assert_allclose(loaded.pull(Y), plan @ Y)


@pytest.mark.parametrize(
    "metric",
    ["euclidean", "cosine", "correlation", "cityblock", "seuclidean", "mahalanobis", "chebyshev"],
)
def test_metrics(metric, tmp_path):
    cloud = lazy_cloud(da.from_array(X, (35, 6)), Y, metric, scale="median")
    expected = cdist(X, Y, metric)
    np.testing.assert_allclose(cloud.to_dask(), expected / np.median(expected), rtol=1e-9)
    found = ds.sinkhorn(None, None, cloud, 0.2)
    plan = plan_of(found, expected / np.median(expected))
    mapped = found.transform(da.from_array(X, 70))
    np.testing.assert_allclose(mapped, plan @ Y / plan.sum(1, keepdims=True), rtol=1e-8)


def test_types_and_column_order(tmp_path):
    small = RNG.integers(-100, 100, (100, 14))
    expected = cdist(small, small[:50], "sqeuclidean")
    for points in (small.astype(np.int8), small + 2**60, small.astype(">f4")):
        cloud = lazy_cloud(da.from_array(points, 30), points[:50])
        np.testing.assert_allclose(cloud.to_dask(), expected, rtol=1e-5)
    found = ds.sinkhorn(None, None, lazy_cloud(da.from_array(small), small[:50]), 1e4)
    weights = softmax(found.potentials[1] - cdist(small - 50, small[:50], "sqeuclidean") / 1e4, 1)
    np.testing.assert_allclose(found.transform(small - 50), weights @ small[:50], atol=1e-9)

    pd.DataFrame(Y, columns=NAMES)[NAMES[::-1]].to_parquet(tmp_path / "y.parquet")
    cloud = lazy_cloud(kept("parquet", X, tmp_path / "x"), tmp_path / "y.parquet")
    (found := ds.sinkhorn(None, None, cloud, 3.0)).save(tmp_path / "r")
    np.testing.assert_allclose(ds.load(tmp_path / "r").plan, plan_of(found, COST))


def test_a_copy_and_its_store_are_the_same_cost(tmp_path):
    clouds = ds.PointCloud(X, Y, scale=2), lazy_cloud(kept("zarr", X, tmp_path / "x"), Y, scale=2)
    for k, cloud in enumerate(clouds):
        found = ds.sinkhorn(None, None, cloud, 1.0, checkpoint=tmp_path / "state")
        found.save(tmp_path / f"r{k}")
        np.testing.assert_allclose(ds.load(tmp_path / f"r{k}", clouds[1 - k]).plan, found.plan)
        with pytest.raises(ValueError, match="cost has changed"):
            ds.load(tmp_path / f"r{k}", lazy_cloud(da.from_array(X[::-1]), Y, scale=2))


@pytest.mark.parametrize("form", ["zarr", "dask"])
def test_a_changed_or_lost_store(form, tmp_path):
    cloud = lazy_cloud(kept(form, X, tmp_path / "x"), Y)
    (found := ds.sinkhorn(None, None, cloud, 3.0)).save(tmp_path / "r")
    ds.emd(None, None, cloud).save(tmp_path / "exact")
    zarr.open_array(tmp_path / "x")[149, 13] += 1e-9
    for use in (lambda: found.pull(Y), found.plan.compute, lambda: ds.load(tmp_path / "r")):
        with pytest.raises(ValueError, match="cost has changed"):
            use()
    assert ds.load(tmp_path / "exact").converged
    shutil.rmtree(tmp_path / "x")
    with pytest.raises(ValueError, match="points cannot be opened"):
        ds.load(tmp_path / "r").pull(Y)


def test_a_dask_array_that_changes_its_store_is_not_saved_as_that_store(tmp_path):
    cloud = lazy_cloud(da.from_zarr(store(tmp_path / "x", X, (20, 14))) + 1, Y)
    ds.sinkhorn(None, None, cloud, 3.0).save(tmp_path / "r")
    with pytest.raises(ValueError, match=r"load\(path, M\)"):
        ds.load(tmp_path / "r").pull(Y)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("zarr", r"x\[131, 7\] is NaN"),
        ("frame", r"X\[131, 7\] is NaN"),
        ("parquet", "'c7', row 132"),
    ],
)
def test_a_bad_point_is_named(form, message, tmp_path):
    bad = X.copy()
    bad[131, 7] = np.nan
    with pytest.raises(ValueError, match=message):
        ds.PointCloud(kept(form, bad, tmp_path / "x"), Y)
    bad[131] = 0
    with pytest.raises(ValueError, match=r"X\[131\] is zero"):
        ds.PointCloud(kept(form, bad, tmp_path / "zero"), Y, "cosine")


def test_the_driver_reads_no_point(tmp_path, client):
    array, reads = counted(store(tmp_path / "x", X, (20, 14)))
    found = ds.sinkhorn(None, None, lazy_cloud(array, Y, "seuclidean", scale="max"), 0.1)
    found.push(da.from_array(X)).compute()
    assert not reads


@pytest.mark.parametrize("solver", ["sinkhorn", "emd"])
@pytest.mark.parametrize("normalize", [False, True])
def test_pull_and_push_are_lazy(solver, normalize, tmp_path):
    array, reads = counted(store(tmp_path / "x", X, (20, 14)))
    a, reg = np.r_[0, np.full(149, 1 / 149)], (3.0,) * (solver == "sinkhorn")
    found = getattr(ds, solver)(a, None, lazy_cloud(array, Y), *reg)
    plan = plan_of(found, COST) if reg else found.plan.toarray()
    reads.clear()
    lazy = (
        found.pull(da.from_array(Y, 40), normalize),
        found.push(da.from_zarr(array)[:, 0], normalize),
    )
    assert not reads
    sums = [np.maximum(plan.sum(k), 1e-300) if normalize else np.ones(1) for k in (1, 0)]
    np.testing.assert_allclose(lazy[0].compute(), plan @ Y / sums[0][:, None])
    np.testing.assert_allclose(lazy[1].compute(), X[:, 0] @ plan / sums[1])
    with pytest.raises(ValueError, match=r"y\[77, 2\] is NaN"):
        found.pull(da.from_array(np.where(Y[77, 2] == Y, np.nan, Y), 40)).compute()
    with pytest.raises(ValueError, match="one row for each of the 90 targets"):
        found.pull(da.from_array(X))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transform_is_lazy(dtype, tmp_path, scheduler):
    x, y, b = X.astype(dtype), Y.astype(dtype), np.r_[np.zeros(60), np.full(30, 1 / 30)]
    found = ds.sinkhorn(None, b, ds.PointCloud(x, da.from_array(y, 25)), 3.0)
    array, reads = counted(store(tmp_path / "new", X + 0.1, (20, 14)))
    mapped = found.transform(da.from_zarr(array)), found.transform(X + 0.1, da.from_array(y[:, 0]))
    assert not reads
    expected = softmax(found.potentials[1] - cdist(X + 0.1, y, "sqeuclidean") / 3, 1) @ y
    np.testing.assert_allclose(mapped[0].compute(), expected)
    np.testing.assert_allclose(mapped[1].compute(), expected[:, 0])


def test_labels_stay(tmp_path):
    frame = pd.DataFrame(X, pd.Index([f"cell {k}" for k in range(150)], name="id"), NAMES)
    frame.assign(note="text").to_parquet(tmp_path / "x.parquet", row_group_size=40)
    xr.DataArray(frame, dims=("id", "gene"), name="x").to_zarr(
        tmp_path / "x", consolidated=False, zarr_format=2
    )
    y = pd.DataFrame(Y, columns=NAMES)[NAMES[::-1]]
    for x in (tmp_path / "x.parquet", dd.from_pandas(frame, 3, sort=False), tmp_path / "x"):
        cloud = lazy_cloud(x, y, columns=None if str(x).endswith("/x") else (NAMES, None))
        np.testing.assert_allclose(cloud.to_dask(), COST)
        assert list(ds.emd(None, None, cloud).labels[0]) == list(frame.index)


@pytest.mark.parametrize("listed", [True, False])
def test_a_restriction(listed, tmp_path, monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.costs.pairs.restriction.FEW_PAIRS", 2**24 * listed)
    cost = ds.restrict(lazy_cloud(kept("zarr", X, tmp_path / "x"), Y), max_cost=40)
    found = ds.sinkhorn(None, None, cost, 3.0)
    plan = plan_of(found, np.where(COST > 40, np.inf, COST))
    assert marginal_error(plan, found.a, found.b) < 1.01e-4
    found.save(tmp_path / "r")
    np.testing.assert_allclose(ds.load(tmp_path / "r").pull(da.from_array(Y)).compute(), plan @ Y)


def test_gradients_and_the_divergence():
    x = da.from_array(X, 50)
    lazy, copied = (ds.sinkhorn(None, None, ds.PointCloud(p, Y), 3.0, tol=1e-9) for p in (x, X))
    np.testing.assert_allclose(lazy.gradient("X"), copied.gradient("X"), atol=1e-8)
    values = [ds.sinkhorn_divergence(p, Y, 3.0, metric="seuclidean") for p in (x, X)]
    assert values[0] == pytest.approx(values[1], 1e-3)


def test_the_median_from_some_of_the_points(monkeypatch):
    monkeypatch.setattr(scale, "NO_SAMPLE", 0)
    monkeypatch.setattr(scale, "SAMPLED", 8)
    monkeypatch.setattr(scale, "LAZY_VALUES", 100 * 14)
    cloud = lazy_cloud(da.from_array(X), Y, scale="median")
    assert cloud.divisor == pytest.approx(np.median(COST), 1e-11)


def test_the_command_line(tmp_path):
    x, y, out = kept("zarr", X, tmp_path / "x"), kept("zarr", Y, tmp_path / "y"), tmp_path / "r"
    assert run(["solve", "--source", x, "--target", y, "--reg", "3", "--out", str(out)]) == 0
    assert "cost_X" not in zarr.open_group(out, mode="r")
    found = ds.load(out)
    assert marginal_error(plan_of(found, COST), found.a, found.b) < 1.01e-4
