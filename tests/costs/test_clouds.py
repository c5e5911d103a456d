from functools import partial

import dask.array as da
import numpy as np
import pytest
import zarr
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import dask_screenkhorn as ds

from .. import reference
from ..reference import l1, marginal_error, plan_of
from ..support import store, tiles

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(45, 3)), RNG.normal(size=(35, 3))
COST = cdist(X, Y, "sqeuclidean")


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cosine", "cityblock", "chebyshev"])
@pytest.mark.parametrize("dimensions", [2, 7, 40])
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_metrics(metric, dimensions, dtype, rtol):
    x, y = (np.random.default_rng(n).normal(size=(n, dimensions)).astype(dtype) for n in (60, 1100))
    cloud = ds.PointCloud(x, y, partial(cdist, metric=metric) if metric == "chebyshev" else metric)
    expected = cdist(x, y, metric)
    assert cloud.to_dask().dtype == dtype
    np.testing.assert_allclose(cloud.to_dask((25, 1050)), expected, rtol=rtol, atol=rtol / 100)
    solution = ds.sinkhorn(None, None, cloud, expected.max() / 20)
    assert marginal_error(plan_of(solution, expected), solution.a, solution.b) < 1.05e-4


def test_haversine_is_in_kilometres():
    places = np.c_[RNG.uniform(-90, 90, 40), RNG.uniform(-180, 180, 40)]
    expected = 6371.0088 * haversine_distances(np.radians(places))
    np.testing.assert_allclose(
        ds.PointCloud(places, places, "haversine").to_dask(), expected, atol=1e-6
    )
    with pytest.raises(ValueError, match="latitude"):
        ds.PointCloud(places[:, ::-1], places, "haversine")


@pytest.mark.parametrize("dimensions", [3, 40])
@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
def test_no_accuracy_is_lost(dimensions, metric):
    far = (RNG.normal(size=(50, dimensions)) + 1e5 * (np.arange(50) % 2)[:, None]).astype(
        np.float32
    )
    np.testing.assert_allclose(
        ds.PointCloud(far, far, metric).to_dask(), cdist(far, far, metric), rtol=1e-5
    )
    small = RNG.integers(-128, 128, (50, dimensions))
    for points in (small.astype(np.int8), (small + 128).astype(np.uint8), small + 2**60):
        found = ds.PointCloud(points, points, metric).to_dask()
        np.testing.assert_allclose(found, cdist(small, small, metric), rtol=1e-12)


@pytest.mark.parametrize(
    ("scale", "divisor", "passes"),
    [("max", COST.max(), 1), ("mean", COST.mean(), 1), ("median", np.median(COST), 1), (7, 7, 0)],
)
def test_scale(scale, divisor, passes):
    cloud = ds.PointCloud(X, Y, scale=scale)
    first, second = (ds.screenkhorn(None, None, cloud, 1.0) for _ in range(2))
    assert first.passes - second.passes == pytest.approx(passes)
    np.testing.assert_allclose(cloud.to_dask(), COST / divisor, rtol=1e-10)


def test_a_metric_whose_last_bits_depend_on_the_block(tmp_path):
    def metric(x, y):
        return cdist(x, y) * (1 + 1e-15 * len(x))

    ds.sinkhorn(None, None, ds.PointCloud(X, Y, metric), 1.0).save(tmp_path / "r")
    with tiles(100):
        loaded = ds.load(tmp_path / "r", ds.PointCloud(X, Y, metric))
        np.testing.assert_allclose(loaded.pull(np.ones(35)), loaded.marginal_a)
    with pytest.raises(ValueError, match="fingerprint"):
        ds.load(tmp_path / "r", ds.PointCloud(X, Y, partial(cdist, metric="chebyshev")))


def capped(limit):
    return lambda x, y: np.minimum(cdist(x, y), limit)


def apart_at_the_corner():
    """Points whose first sources and last targets are equal, as is then any distance there."""
    x, y = X.copy(), Y.copy()
    x[:3] = y[-3:] = 0
    return x, y


@pytest.mark.parametrize("form", [np.array, csr_array])
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (capped(1), capped(0.1)),
        (capped(1), capped(1.001)),
        (cdist, lambda x, y: np.where(cdist(x, y) < 1, cdist(x, y), np.inf)),
        (lambda x, y: 1e4 * cdist(x, y), cdist),
        ("chebyshev", "minkowski"),
    ],
)
def test_load_refuses_another_metric_function(right, wrong, form, tmp_path):
    x, y = map(form, apart_at_the_corner())
    b = np.r_[0, np.ones(34)]
    found = ds.sinkhorn(None, b, ds.PointCloud(x, y, right), 0.5, unbalanced=(np.inf, 1e3))
    found.save(tmp_path / "first")
    ds.load(tmp_path / "first").save(tmp_path / "r")  # with no checksum, as in earlier releases
    loaded = ds.load(tmp_path / "r", ds.PointCloud(x, y, right))
    np.testing.assert_allclose(loaded.pull(np.ones(35)), found.marginal_a)
    for verify in (True, False):
        with pytest.raises(ValueError, match="cost has changed, or is another"):
            ds.load(tmp_path / "r", ds.PointCloud(x, y, wrong), verify=verify)


@pytest.mark.parametrize("solver", ["sinkhorn", "screenkhorn", "emd"])
def test_one_entry_tells_two_functions_apart(solver, tmp_path, scheduler):
    """It is the largest, which no plan uses."""
    largest = cdist(X, Y).max()
    rest = {"sinkhorn": (0.1,), "screenkhorn": (0.1, 20, 20), "emd": ()}[solver]

    def solve(cloud):
        return getattr(ds, solver)(None, None, cloud, *rest, checkpoint=tmp_path / "state")

    right, wrong = (ds.PointCloud(X, Y, capped(share * largest)) for share in (1, 0.999))
    (found := solve(right)).save(tmp_path / "r")
    with tiles(300):
        assert ds.load(tmp_path / "r", right).value == found.value
        assert solve(right).history[:1] == found.history[:1]
    with pytest.raises(ValueError, match="cost has changed, or is another"):
        ds.load(tmp_path / "r", wrong)
    with pytest.raises(ValueError, match="belongs to another problem"):
        solve(wrong)


def test_load_allows_for_a_function_s_rounding_in_float32(tmp_path):
    def metric(x, y):
        return cdist(x, y).astype(np.float32) * np.float32(1 + 2e-7 * (len(x) == 45))

    cloud = ds.PointCloud(X.astype(np.float32), Y.astype(np.float32), metric)
    (found := ds.sinkhorn(None, None, cloud, 0.002)).save(tmp_path / "r")
    with tiles(100):
        assert ds.load(tmp_path / "r", cloud).value == found.value


def test_points_from_dask_and_zarr(tmp_path):
    path = store(tmp_path / "y.zarr", Y, (10, 3))
    np.testing.assert_allclose(ds.PointCloud(da.from_array(X, 10), path).to_dask(), COST)
    (tmp_path / "y.zarr/c/1/0").unlink()
    with pytest.raises(ValueError, match="missing"):
        ds.PointCloud(X, zarr.open_array(path, mode="r"))


def test_refusals():
    for arguments, options, message in [
        ((X, Y[:, :2]), {}, "same number of columns"),
        ((X, np.where(Y[4, 1] == Y, np.nan, Y)), {}, r"Y\[4, 1\] is NaN"),
        ((X[:0], Y), {}, "shape"),
        ((X, Y, "manhattan"), {}, "cityblock"),
        ((X * 0, Y, "cosine"), {}, r"X\[0\] is zero"),
        ((X, Y), {"scale": 0}, "scale"),
        ((X, Y, lambda x, y: 1.0), {}, "metric returned shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            ds.PointCloud(*arguments, **options).to_dask().compute()


def test_to_zarr(tmp_path, scheduler):
    path = tmp_path / "m.zarr"
    ds.PointCloud(X, X).to_zarr(path)
    with pytest.raises(FileExistsError):
        ds.PointCloud(X, Y).to_zarr(path)
    with pytest.raises(ValueError, match="metric returned"):
        ds.PointCloud(X, Y, lambda x, y: cdist(x[:16], y)).to_zarr(path, overwrite=True)
    assert zarr.open_array(path, mode="r").shape == (45, 45)
    ds.PointCloud(X, Y).to_zarr(path, chunks=(16, 10), overwrite=True)
    array = zarr.open_array(path, mode="r+")
    assert (array.chunks, [item.name for item in tmp_path.iterdir()]) == ((16, 10), ["m.zarr"])
    np.testing.assert_allclose(array[...], COST)
    array.attrs["dask_screenkhorn"] = {**array.attrs["dask_screenkhorn"], "complete": False}
    with pytest.raises(ValueError, match="incomplete"):
        ds.open_cost(path)


def test_gibbs_kernel(tmp_path, scheduler):
    ragged = da.from_array(COST, ((20, 5, 20), 35))
    np.testing.assert_allclose(ds.gibbs_kernel(ragged, 2.0), np.exp(-COST / 2))
    K = ds.gibbs_kernel(ragged, 2.0, tmp_path / "k.zarr", chunks=16)
    np.testing.assert_allclose(K, np.exp(-COST / 2))
    a, b = np.full(45, 1 / 45), np.full(35, 1 / 35)
    expected = reference.screenkhorn(a, b, COST, 2.0, 22, 17).plan
    for kernel in (K, tmp_path / "k.zarr"):
        solution = ds.screenkhorn(a, b, ds.Kernel(kernel), 2.0, 22, 17, tol=1e-9)
        assert l1(solution.plan, expected) < 1e-7
        assert solution.value_linear == pytest.approx((expected * COST).sum())


@pytest.mark.parametrize(("dtype", "reg"), [(np.float32, 0.1), (np.float64, 0.01)])
def test_a_kernel_forbids_only_the_pairs_that_its_cost_does(dtype, reg, tmp_path):
    cost, path = COST.astype(dtype), tmp_path / "k.zarr"
    near = np.where(cost < 5, cost, np.inf)
    ds.gibbs_kernel(near, reg, path)
    for store_at, options in ((None, {}), (path, {"overwrite": True})):
        with pytest.raises(ValueError, match="underflows.*raise reg"):
            ds.gibbs_kernel(cost, reg, store_at, **options).compute()
    np.testing.assert_allclose(zarr.open_array(path, mode="r")[...], np.exp(-near / reg), 1e-5)


def test_kernels_are_not_misread(tmp_path):
    ds.gibbs_kernel(COST, 0.5, tmp_path / "k.zarr")
    for cost, message in [
        (tmp_path / "k.zarr", "holds a kernel"),
        (ds.Kernel(tmp_path / "k.zarr"), "made with reg=0.5"),
        (ds.Kernel(-COST), r"K\[0, 0\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            ds.sinkhorn(None, None, cost, 1.0)
