"""Points as users hold them: named columns, files, sparse matrices and AnnData."""

import pickle
from functools import partial

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.metrics.pairwise import haversine_distances

import dask_screenkhorn as ds

from .. import reference
from ..reference import l1
from ..support import tiles

RNG = np.random.default_rng(0)
X, Y = np.sort(RNG.random((30, 3)), axis=0) * [1, 10, 80], RNG.random((20, 3)) * [1, 10, 80]
COST = cdist(X, Y, "sqeuclidean")
FX, FY = (pd.DataFrame(points, columns=list("uvw")) for points in (X, Y))
SX, SY = (RNG.normal(size=(n, 9)) * (RNG.random((n, 9)) < 0.6) for n in (30, 20))


def entries(*arguments, **options):
    with tiles(150):
        return ds.PointCloud(*arguments, **options).to_dask().compute()


def test_columns_are_paired_by_name():
    assert_allclose(entries(FX, FY[list("wuv")]), COST)
    assert_allclose(entries(FX, FY[list("vwu")].rename(columns=str.upper)), COST)
    assert_allclose(entries(FX, FY.set_axis(list("cba"), axis=1)), COST)
    assert_allclose(entries(pd.DataFrame(X), Y), COST)
    assert_allclose(entries(FX, FY.set_axis(list("uab"), axis=1)), COST)
    assert_allclose(entries(pd.DataFrame(X), pd.DataFrame(Y, columns=[1, 2, 3])), COST)
    for names in ("vab", "vuz", "abU"):
        with pytest.raises(ValueError, match=r"'[uv]' stands in different places"):
            ds.PointCloud(FX, FY.set_axis(list(names), axis=1))
    with pytest.raises(ValueError, match="share a name"):
        ds.PointCloud(FX[list("uuv")], FY[list("uvu")])
    with pytest.raises(ValueError, match="column 'town' of Y does not hold numbers"):
        ds.PointCloud(FX, FY.assign(town="Ely"))


@pytest.mark.parametrize(
    "names",
    [
        ("LAT", "LON"),
        ("Latitude (°N)", "Longitude (°E)"),
        ("pickup_lat", "pickup_lng"),
        ("decimalLatitude", "decimalLongitude"),
        ("INTPTLAT", "INTPTLONG"),
        ("lat2", "other"),
    ],
)
def test_haversine_obeys_names(names):
    x, y = (pd.DataFrame(points[:, 1:], columns=names) for points in (X, Y))
    km = 6371.0088 * haversine_distances(np.radians(x), np.radians(y))
    for left, right in ((-1, -1), (1, -1), (-1, 1)):
        assert_allclose(entries(x.iloc[:, ::left], y.iloc[:, ::right], "haversine"), km)
    assert_allclose(entries(x, Y[:, 1:], "haversine"), km)
    with pytest.raises(ValueError, match="Y does not say which"):
        ds.PointCloud(x.iloc[:, ::-1], Y[:, 1:], "haversine")


def test_haversine_names_that_cannot_be_obeyed():
    with pytest.raises(ValueError, match="are lat and end_lat"):
        ds.PointCloud(pd.DataFrame(X[:, 1:], columns=["lat", "end_lat"]), Y[:, 1:], "haversine")
    named = pd.DataFrame(X[:, 1:], columns=["lat", "lon"])
    km = 6371.0088 * haversine_distances(np.radians(named), np.radians(Y[:, 1:]))
    for east, north in (("x", "y"), ("POINT_X", "POINT_Y"), ("easting", "northing")):
        y = pd.DataFrame(Y[:, 1:], columns=[north, east])
        assert_allclose(entries(named, y, "haversine"), km)
        for sides in ((named, y[[east, north]]), (y[[east, north]], Y[:, 1:])):
            with pytest.raises(ValueError, match="the first of these is the longitude"):
                ds.PointCloud(*sides, "haversine")


@pytest.mark.parametrize(
    "names", [["lat", "lon"], ["Longitude", "Latitude"], ["pickup_lat", "height", "pickup_lng"]]
)
def test_degrees_have_no_default_metric(names):
    x, y = X[:, : len(names)], Y[:, : len(names)]
    named = pd.DataFrame(x, columns=names)
    for sides in ((named, y), (y, named)):
        with pytest.raises(ValueError, match=r"'haversine' for kilometres.*'sqeuclidean' for"):
            ds.PointCloud(*sides)
    assert_allclose(entries(named, y, "sqeuclidean"), cdist(x, y, "sqeuclidean"))


def test_other_names_keep_the_default_metric():
    for names in (["latency", "length", "plate"], ["short", "medium", "long"]):
        assert_allclose(entries(FX.set_axis(names, axis=1), Y), COST)
    genes = pd.DataFrame(np.eye(2, 200), columns=["LAT", "IGLON5", *map(str, range(198))])
    assert_allclose(entries(genes, genes), 2 - 2 * np.eye(2), atol=1e-12)


def test_degrees_pair_by_their_kind_under_any_metric():
    x = pd.DataFrame(X, columns=["lat", "lon", "z"])
    y = pd.DataFrame(Y, columns=["Latitude", "lng", "z"]).iloc[:, [1, 0, 2]]
    assert_allclose(entries(x, y, "sqeuclidean"), COST)
    with pytest.raises(ValueError, match="'lat' stands in different places"):
        ds.PointCloud(x, y.rename(columns={"z": "height"}), "sqeuclidean")


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_points_cannot_change_under_a_solution(form):
    y = form(Y)
    cloud = ds.PointCloud(X, y)
    solution = ds.sinkhorn(None, None, cloud, 500.0)
    y *= 1.5
    for each in (cloud, pickle.loads(pickle.dumps(cloud))):
        with pytest.raises(ValueError, match="read-only"):
            each.Y *= 1.5
    with pytest.raises(AttributeError):
        cloud.Y = y
    assert_allclose(solution.pull(Y), reference.plan_of(solution, COST) @ Y)


@pytest.mark.parametrize(
    "metric", ["seuclidean", "mahalanobis", "correlation", "chebyshev", "canberra", "braycurtis"]
)
def test_scipy_metrics_use_all_the_points(metric, tmp_path):
    assert_allclose(entries(X, Y, metric), cdist(X, Y, metric), atol=1e-13)
    solution = ds.sinkhorn(None, None, ds.PointCloud(X, Y, metric, scale="max"), 0.5)
    solution.save(tmp_path / "r")
    assert l1(ds.load(tmp_path / "r").plan, solution.plan) < 1e-12


@pytest.mark.parametrize(
    "metric",
    [
        partial(cdist, metric="seuclidean"),
        partial(cdist, metric="mahalanobis"),
        lambda x, y: 1000 + cdist(x, y) / cdist(x, y).max(),
        lambda x, y: cdist(x - x.mean(0), y - y.mean(0)),
        lambda x, y: cdist(x, y) + 100 * np.eye(len(x), len(y)),
    ],
)
def test_a_function_that_depends_on_its_block_is_refused(metric):
    with pytest.raises(ValueError, match="depends on the other points"):
        ds.PointCloud(X, Y, metric)


def test_functions_of_pairs_are_accepted():
    fixed = partial(cdist, metric="seuclidean", V=[1, 2, 3])
    assert_allclose(entries(X, Y, fixed), fixed(X, Y))
    assert_allclose(entries(X, X, pairwise_distances), cdist(X, X), atol=1e-5)


@pytest.mark.parametrize(
    ("points", "metric", "message"),
    [
        (X[:, [0, 0]], "mahalanobis", "linear combination"),
        (X * [1, 0, 1], "seuclidean", "column 1 is the same"),
        (np.ones((2, 3)), "correlation", r"X\[0\] is constant"),
        (sp.csr_array(X), "mahalanobis", "dense points"),
        (sp.csr_array([[1.0, 0], [0, 0]]), "cosine", r"X\[1\] is zero"),
        (sp.csr_array([[1.0, 0], [0, 0], [0, np.nan]]), "euclidean", r"X\[2, 1\] is NaN"),
    ],
)
def test_undefined_distances(points, metric, message):
    with pytest.raises(ValueError, match=message):
        ds.PointCloud(points, points, metric)


@pytest.mark.parametrize(
    "options", [{"scale": "max"}, {"scale": "mean"}, {"scale": "median"}, {"metric": "seuclidean"}]
)
def test_padding_that_counts_toward_a_statistic_is_refused(options):
    b = np.r_[np.full(19, 1 / 19), 0]
    with pytest.raises(ValueError, match="zero weight.*Drop those rows"):
        ds.sinkhorn(None, b, ds.PointCloud(X, Y, **options), 1.0)
    ds.sinkhorn(None, b, ds.PointCloud(X, Y, scale=1000), 1.0)


@pytest.mark.parametrize(
    "metric",
    ["sqeuclidean", "euclidean", "cosine", "cityblock", "seuclidean", "correlation", "chebyshev"],
)
def test_sparse_points(metric):
    expected = cdist(SX, SY, metric)
    assert_allclose(entries(sp.coo_matrix(SX), sp.csc_array(SY), metric), expected, atol=1e-12)
    single = entries(sp.csr_array(SX, dtype=np.float32), np.float32(SY), metric)
    assert_allclose(single, np.float32(expected), atol=1e-5, strict=True)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_sparse_points_lose_no_accuracy(metric):
    far, counts = np.c_[SX, np.full(30, 1e12)], RNG.integers(2, size=(9, 5), dtype=np.uint8) * 255
    for points in (far, counts, 0 * counts):
        assert_allclose(entries(*[sp.csr_array(points)] * 2, metric), cdist(points, points, metric))


def test_sparse_points_are_solved_and_saved_without_being_made_dense(tmp_path, scheduler):
    x, y = (  # a single row would take 8 TB
        sp.csr_array((p.data, p.indices.astype(int) * 10**11, p.indptr), (p.shape[0], 10**12))
        for p in map(sp.csr_array, (SX, SY))
    )
    solution = ds.sinkhorn(None, None, ds.PointCloud(x, y, scale="max"), 0.1, tol=1e-9)
    solution.save(tmp_path / "r")
    cost = cdist(SX, SY, "sqeuclidean")
    expected = reference.sinkhorn(solution.a, solution.b, cost / cost.max(), 0.1)
    assert l1(ds.load(tmp_path / "r").plan, expected) < 1e-7


def test_points_from_files(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "y.npz", points=Y, ids=np.arange(20))
    FX.assign(name="town").to_csv(tmp_path / "x.csv", index=False, sep=";", decimal=",")
    FY[list("wvu")].to_parquet(tmp_path / "y.parquet")
    assert_allclose(entries(tmp_path / "x.npy", str(tmp_path / "y.npz")), COST)
    assert_allclose(entries(FX, tmp_path / "y.parquet"), COST)
    assert_allclose(entries(tmp_path / "x.csv", FY.assign(n=1), columns=list("uvw")), COST)
    assert_allclose(entries(tmp_path / "x.csv", Y, columns=(list("uvw"), None)), COST)
    with pytest.raises(ValueError, match="Y is neither"):
        ds.PointCloud(FX, Y, columns=list("uvw"))


def test_anndata(tmp_path):
    genes = pd.DataFrame(index=list("abcdefghi"))
    early, late = (
        anndata.AnnData(
            sp.csr_matrix(counts), pd.DataFrame(index=[f"c{k}" for k in range(len(pca))]), genes,
            obsm={"X_pca": pca},
        )
        for counts, pca in ((SX, X), (SY, Y))
    )  # fmt: skip
    assert_allclose(entries(early, late[:, ::-1]), cdist(SX, SY, "sqeuclidean"))
    assert_allclose(entries(early[:9], late, obsm="X_pca"), COST[:9])
    with h5py.File(tmp_path / "early.h5", "w") as file:
        anndata.io.write_elem(file, "X", early.X)
        backed = anndata.AnnData(anndata.io.sparse_dataset(file["X"]), early.obs, genes)
        solution = ds.sinkhorn(None, None, ds.PointCloud(backed, late), 5.0)
    pulled = solution.pull(pd.Series(Y[:, 0], late.obs_names)[::-1])
    assert list(pulled.index) == list(early.obs_names)
    assert_allclose(pulled, reference.plan_of(solution, cdist(SX, SY, "sqeuclidean")) @ Y[:, 0])
    for call, message in [
        (lambda: ds.PointCloud(early, late, obsm="X_umap"), r"one of \['X_pca'\]"),
        (lambda: ds.PointCloud(X, Y, obsm="X_pca"), "neither X nor Y"),
        (lambda: ds.sinkhorn(None, None, early, 1.0), "pass PointCloud"),
        (lambda: solution.pull(late), "AnnData"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
