"""Debiased barycentres, and barycentres and batches on costs that have no tiles."""

import dask.array as da
import numpy as np
import ot
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import dask_screenkhorn as ds
from dask_screenkhorn.solvers.batch.debiasing import OwnPlan
from dask_screenkhorn.solvers.batch.nodes import NodeNewton

from .. import reference
from ..costs.test_new_kind import Circulant
from ..reference import l1
from ..support import store, tiles
from .test_batch import bumps, histograms, saved_potentials


def distances(shape, spacing=1.0):
    points = np.indices(shape).reshape(len(shape), -1).T * spacing
    return cdist(points, points, "sqeuclidean")


def images(shape, count=3, empty=0.0):
    return histograms(np.prod(shape), count, empty=empty).T.reshape(count, *shape)


def blobs(size, centres, radius):
    """Discs on an empty background."""
    y, x = np.indices((size, size))
    found = np.array([np.hypot(y - down, x - across) <= radius for down, across in centres])
    return found / found.sum(axis=(1, 2), keepdims=True)


def flat(stack):
    return np.reshape(stack, (len(stack), -1)).T


@pytest.fixture
def no_entries(monkeypatch):
    monkeypatch.delattr("dask_screenkhorn.runtime.engine.Engine.__init__")
    entries = ds.Grid.entries

    def some(self, rows, cols):
        assert rows.sum() * cols.sum() <= 2**16
        return entries(self, rows, cols)

    monkeypatch.setattr(ds.Grid, "entries", some)


def slope(A, M, reg, shares, b):
    """The debiased objective's gradient at b, in nats and up to a constant, from dense plans."""

    def potentials(a):
        logs = np.log(reference.sinkhorn(a, b, M, reg)) + M / reg
        return logs.mean(axis=1), logs.mean(axis=0)

    return shares @ [potentials(a)[1] for a in A.T] - sum(potentials(b)) / 2


@pytest.mark.parametrize(
    ("form", "symmetric"),
    [("matrix", True), ("matrix", False), ("tiles", False), ("new kind", False)],
)
def test_a_debiased_barycentre_is_stationary(form, symmetric, tmp_path):
    steps = np.arange(16)
    first = np.minimum(steps, 16 - steps) ** 2 * (1 + (steps < 8) * (not symmetric) / 2)
    M, A, shares = first[(steps - steps[:, None]) % 16], histograms(16, 3), np.array([2, 5, 3]) / 10
    A = (A + 0.1) / 2.6
    cost = {"matrix": M, "tiles": store(tmp_path / "M", M, (8, 8)), "new kind": Circulant(first)}
    with tiles(100 if form == "tiles" else 10**6):
        found = ds.barycenter(A, cost[form], 0.8, shares, debias=True, tol=1e-8)
    assert np.ptp(slope(A, M, 0.8, shares, found.weights)) < 1e-5
    assert l1(found.weights, ds.barycenter(A, M, 0.8, shares).weights) > 0.01


def test_the_debiased_barycentre_is_pot_s():
    A, shares = images((6, 6)), np.array([0.2, 0.5, 0.3])
    M, options = distances((6, 6), 0.2), {"stopThr": 1e-12, "numItermax": 10**5}
    expected = ot.bregman.barycenter_debiased(flat(A), M, 0.02, shares, **options)
    found = ds.barycenter(3 * flat(A), M, 0.02, shares, debias=True, tol=1e-9)
    assert l1(found.weights, 3 * expected) < 1e-6
    expected = ot.bregman.convolutional_barycenter2d_debiased(A, 0.02, shares, **options)
    found = ds.barycenter(A, ds.Grid((6, 6), 0.2), 0.02, shares, debias=True, tol=1e-9)
    assert l1(found.weights, expected) < 1e-6


@pytest.mark.parametrize("reg", [1e-2, 1e-3, 1e-4])
@pytest.mark.parametrize("form", ["matrix", "points", "grid"])
def test_two_bumps_have_a_debiased_barycentre_of_their_width(reg, form):
    x, A, M = bumps(100, [0.25, 0.75], 0.05)
    costs = {"matrix": M, "points": ds.PointCloud(x, x)}
    with tiles(2500 if form == "points" else 10**6):
        found = ds.barycenter(A, costs.get(form, ds.Grid(100, 1 / 99)), reg, debias=True)
    assert l1(found.weights, bumps(100, [0.5], 0.05)[1][:, 0]) < 2e-3
    assert form == "grid" or found.passes <= 25


def test_debiasing_cancels_a_price_on_each_point():
    x, A, M = bumps(60, [0.25, 0.75], 0.05)
    found = ds.barycenter(A, M + x + x[:, None], 3e-3, debias=True, tol=1e-6)
    assert l1(found.weights, bumps(60, [0.5], 0.05)[1][:, 0]) < 2e-3


def test_the_error_sees_a_point_that_lacks_its_mass():
    """Both marginals are met here, and yet the middle point should have more."""
    K, c = np.exp(-distances((3,))), np.array([1, 1e-30, 1])
    own = OwnPlan(np.log(c), np.zeros(3), np.log(K @ c), np.log(K @ c))
    logs = own.log_marginals[0]
    assert own.error(logs) < 1e-12
    assert own.error(logs - [0, 1, 0]) < 1e-12
    assert own.error(logs + [0, 1, 0]) > 0.1  # noqa: RUF005


@pytest.mark.parametrize("form", ["grid", "points"])
def test_a_debiased_barycentre_stops_and_resumes(form, scheduler, tmp_path):
    x, A, M = bumps(80, [0.3, 0.6])
    cost = ds.Grid(80, 1 / 79) if form == "grid" else ds.PointCloud(x, x)
    options = {"checkpoint": tmp_path / "s", "debias": True}
    with tiles(3200):
        with pytest.warns(ds.ConvergenceWarning, match="max_iter"):
            early = ds.barycenter(A, cost, 5e-3, max_iter=1, **options)
        found = ds.barycenter(A, cost, 5e-3, **options)
        again = ds.barycenter(A, cost, 5e-3, **options)
    assert found.history[:1] == early.history
    assert again.n_iter == found.n_iter + 1
    assert l1(found.weights, bumps(80, [0.45])[1][:, 0]) < 2e-3
    g = saved_potentials(tmp_path / "s")[:, :2].mean(axis=1)
    own = g + logsumexp(g - M / 5e-3, axis=1)
    assert l1(np.exp(own - logsumexp(own)), again.weights) <= again.marginal_error + 1e-9
    with pytest.raises(ValueError, match="another problem"):
        ds.barycenter(A, cost, 5e-3, checkpoint=tmp_path / "s")


@pytest.mark.parametrize(
    ("M", "debias", "message"),
    [
        (np.ones((3, 4)), True, "square"),
        (pd.DataFrame(np.ones((3, 3)), [*"xyz"], [*"zyx"]), True, "other labels"),
        (ds.PointCloud(np.arange(3.0), np.ones(3)), True, "X and Y differ"),
        (np.ones((3, 3)), "no", "True or False"),
    ],
)
def test_what_cannot_be_debiased(M, debias, message):
    with pytest.raises(ValueError, match=message):
        ds.barycenter(histograms(3, 2), M, 1, debias=debias)


@pytest.mark.parametrize(
    ("shape", "spacing", "reg"),
    [((30,), 1, 2), ((9, 7), (1, 2), 3), ((9, 7), (1, 2), 0.03), ((4, 3, 5), 0.5, 0.1)],
)
@pytest.mark.parametrize("empty", [0, 0.7])
def test_a_barycentre_on_a_grid_has_its_true_error(shape, spacing, reg, empty, tmp_path):
    A, M, shares = images(shape, 3, empty), distances(shape, spacing), np.array([0.2, 0.5, 0.3])
    grid, state = ds.Grid(shape, spacing), tmp_path / "s"
    found = ds.barycenter(list(A), grid, reg, shares, tol=1e-7, checkpoint=state)
    assert found.weights.shape == shape
    logs = (g := saved_potentials(state)).T[:, None] - M / reg
    plans = np.exp(logs - logsumexp(logs, axis=2, keepdims=True)) * flat(A).T[..., None]
    error = max(l1(own, found.weights.ravel()) for own in plans.sum(axis=1))
    assert error == pytest.approx(found.marginal_error, abs=1e-10)
    assert np.abs(g @ shares).max() < 1e-6


@pytest.mark.parametrize(
    ("shape", "spacing", "reg"), [((22, 20), 1, 9), ((22, 20), (1, 3), 2), ((8, 7, 9), 1, 9)]
)
@pytest.mark.parametrize("shares", [(0.2, 0.5, 0.3), (0.001, 0.009, 0.99)])
def test_newton_s_steps_between_nodes(shape, spacing, reg, shares):
    A = images(shape, 3, 0.3)
    A[0, : shape[0] // 2] = A[1, :, : shape[1] // 2] = 0
    A /= flat(A).sum(axis=0).reshape(-1, *(1 for _ in shape))
    found = ds.barycenter(A, ds.Grid(shape, spacing), reg, shares, tol=1e-8)
    expected = ds.barycenter(flat(A), distances(shape, spacing), reg, shares, tol=1e-9)
    assert l1(found.weights.ravel(), expected.weights) < 1e-7
    assert found.n_iter <= 15
    assert found.history[-1]["step"] == "newton"


def test_sweeps_take_over_from_a_failed_newton_step(monkeypatch):
    A, grid = images((9, 7)), ds.Grid((9, 7))
    expected = ds.barycenter(A, grid, 1, tol=1e-9)
    monkeypatch.setattr(
        NodeNewton, "answer", lambda _, point, reach: np.outer([9, -9, 0], range(63))
    )
    found = ds.barycenter(A, grid, 1, tol=1e-9)
    assert {own["step"] for own in found.history} == {"start", "sweeps"}
    assert l1(found.weights, expected.weights) < 1e-8


@pytest.mark.parametrize("form", ["grid", "matrix", "tiles"])
def test_an_image_is_its_own_debiased_barycentre(form):
    A = blobs(16, [(6, 7), (9, 9)], 4)
    cost, given = (ds.Grid((16, 16)), A) if form == "grid" else (distances((16, 16)), flat(A))
    with tiles(2**14 if form == "tiles" else 10**6):
        found = ds.barycenter(given, cost, 6, [1, 0], debias=True)
    assert l1(found.weights.ravel(), A[0].ravel()) < 2e-4


def test_the_barycentre_of_images_is_pot_s(no_entries):
    A = blobs(32, [(8, 8), (20, 24), (24, 9)], 5)
    expected = ot.bregman.convolutional_barycenter2d(A, 0.02, stopThr=1e-10)
    assert l1(ds.barycenter(A, ds.Grid((32, 32), 1 / 31), 0.02, tol=1e-8).weights, expected) < 1e-6


@pytest.mark.parametrize("debias", [False, True])
def test_discs_meet_half_way_where_the_kernel_underflows(debias, no_entries):
    A = blobs(48, [(8, 8), (38, 40), (23, 24)], 6)
    found = ds.barycenter(A[:2], ds.Grid((48, 48)), 0.25, debias=debias)
    assert l1(found.weights, A[2]) < (2e-3 if debias else 0.1)


def test_images_in_any_form(tmp_path, scheduler):
    A, grid = images((6, 5), 4, 0.3), ds.Grid((6, 5))
    expected = ds.barycenter(flat(A), distances((6, 5)), 2, tol=1e-9).weights.reshape(6, 5)
    path, one = store(tmp_path / "A", A, (1, 3, 5)), store(tmp_path / "a", A[3], (3, 5))
    mixed = (A[0].tolist(), da.from_array(A[1], 3), xr.DataArray(A[2]), zarr.open_array(one))
    forms = A, A.tolist(), flat(A), list(flat(A).T), da.from_array(A, 2), xr.DataArray(A), mixed
    for form in (*forms, path, zarr.open_array(path)):
        assert l1(ds.barycenter(form, grid, 2, tol=1e-9).weights, expected) < 1e-7
    with tiles(64):  # so that the products are made in blocks, by tasks
        assert l1(ds.barycenter(A, grid, 2, tol=1e-3).weights, expected) < 1e-2
    named = xr.DataArray(A, {"scan": [*"pqrs"]}, ("scan", "y", "x"))
    by_name = ds.barycenter(named, grid, 2, pd.Series({"s": 1, "r": 0, "q": 0, "p": 0}))
    for form in (A[3], A[3].tolist(), one):
        np.testing.assert_allclose(ds.barycenter(form, grid, 2).weights, by_name.weights)
    assert ds.pairwise(named, grid, 2).values.index.tolist() == [*"pqrs"]


def test_xarray_images_are_matched_by_their_coordinates():
    A, grid = images((5, 5), 2), ds.Grid((5, 5))
    named = xr.DataArray(A, {"y": np.arange(5.0)}, ("scan", "y", "x"))
    turned = named.transpose("scan", "x", "y").isel(y=slice(None, None, -1))
    found = ds.barycenter([named[0], turned[1]], grid, 2)
    np.testing.assert_array_equal(found.weights, ds.barycenter(A, grid, 2).weights)
    for B, expected in ((turned, A), (turned[1], A[[1, 1]])):
        np.testing.assert_allclose(
            [own.b for own in ds.sinkhorn_batch(named, B, grid, 2)], expected
        )


def test_a_store_may_leave_out_empty_chunks_but_lose_none(tmp_path):
    A, grid = 3 * blobs(8, [(1, 1), (6, 5)], 2), ds.Grid((8, 8))
    zarr.create_array(path := tmp_path / "A", data=A, chunks=(1, 4, 4))
    expected = ds.barycenter(A, grid, 2).weights
    for form in (path, zarr.open_array(path), da.from_zarr(path), list(da.from_zarr(path))):
        np.testing.assert_allclose(ds.barycenter(form, grid, 2).weights, expected)
    (path / "c/1/1/0").unlink()
    with pytest.raises(ValueError, match="empty background, or lost"):
        ds.sinkhorn_batch(path, path, grid, 2)


@pytest.mark.parametrize(
    ("shape", "A", "message"),
    [
        (4, np.ones((4, 4)), "its rows or its columns"),
        ((4, 5), np.ones((4, 5, 3)), "moveaxis"),
        ((4, 5), np.ones((3, 20)), "flattened images"),
        ((4, 5), np.ones((2, 4, 5, 3)), "colour"),
        ((4, 5), [np.ones((4, 5)), np.ones((5, 4))], r"A\[1\] has shape.*transposed"),
        ((4, 5), [np.ones((4, 5)), -np.ones((4, 5))], r"A\[1\]\[0, 0\] is -1"),
        ((4, 5), [np.ones((4, 5)), None], r"A\[1\] is None"),
        ((4, 5), [np.ones((4, 5)), np.zeros((4, 5))], "image 1 of A"),
        ((4, 5), [np.ones((4, 5)), np.full((4, 5), 2)], "Normalise each image"),
        ((4, 5), [], "no images"),
    ],
)
@pytest.mark.parametrize("call", [ds.barycenter, ds.pairwise])
def test_images_that_do_not_fit(shape, A, message, call):
    with pytest.raises(ValueError, match=message):
        call(A, ds.Grid(shape), 1)


@pytest.mark.parametrize("reg", [4, 0.5])
@pytest.mark.parametrize("empty", [0, 0.6])
def test_a_batch_of_images(reg, empty, no_entries, tmp_path):
    *A, b = images((9, 8), 3, empty)
    grid, M = ds.Grid((9, 8)), distances((9, 8))
    found = ds.sinkhorn_batch(A, b, grid, reg, tol=1e-8)
    for own, a in zip(found, A, strict=True):
        plan = reference.sinkhorn(a.ravel(), b.ravel(), M, reg)
        assert own.marginal_a.shape == (9, 8)
        assert l1(own.marginal_a, a) + l1(own.marginal_b, b) <= own.marginal_error + 1e-12
        assert own.value_linear == pytest.approx((plan * M).sum(), rel=1e-6)
    found[-1].save(tmp_path / "r")
    assert l1(ds.load(tmp_path / "r").pull(M[0]), plan @ M[0]) < 1e-4


def test_a_batch_of_shapes_takes_sinkhorn_s_steps_and_resumes(scheduler, tmp_path):
    *A, b = blobs(24, [(5, 5), (6, 17), (17, 7), (16, 16)], 4)
    grid, seen = ds.Grid((24, 24)), []

    def interrupt(record):
        seen.append(record["error"])
        if len(seen) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ds.sinkhorn_batch(A, b, grid, 1, checkpoint=tmp_path / "s", callback=interrupt, tol=1e-7)
    found = ds.sinkhorn_batch(A, b, grid, 1, checkpoint=tmp_path / "s", tol=1e-7)
    alone = ds.sinkhorn(A[2], b, grid, 1, tol=1e-7)
    assert [own.n_iter for own in found] == [1, 1, alone.n_iter]
    assert found[2].value_linear == pytest.approx(alone.value_linear)
    assert len({own.passes for own in found}) == 1
    with pytest.warns(ds.ConvergenceWarning, match="3 of 3"):
        ds.sinkhorn_batch(A, b, grid, 1, max_iter=1, tol=1e-7)


@pytest.mark.parametrize("reg", [None, 1.5])
def test_all_pairs_of_images(reg, monkeypatch):
    A = images((6, 5), 3, 0.4)
    expected = ds.pairwise(flat(A), distances((6, 5)), reg, tol=1e-9)
    for small in (2**21, 0):
        monkeypatch.setattr("dask_screenkhorn.solvers.batch.dense.SMALL", small)
        found = ds.pairwise(list(A), ds.Grid((6, 5)), reg, tol=1e-9)
        np.testing.assert_allclose(found.values, expected.values, atol=1e-6)
        np.testing.assert_array_equal(found.values, found.values.T)


@pytest.mark.parametrize("forbids", [False, True])
def test_a_new_kind_of_cost_is_asked_for_no_tiles(forbids, no_entries):
    first, A = np.random.default_rng(0).random(20), histograms(20, 3, empty=0.3)
    first[3:6] = np.inf if forbids else 1
    M = first[(np.arange(20) - np.arange(20)[:, None]) % 20]
    with np.errstate(invalid="ignore"):  # that kind's mean cost is NaN if a pair is forbidden
        found = ds.barycenter(A, Circulant(first), 0.2, tol=1e-9)
    assert l1(found.weights, ot.barycenter(A, M, 0.2, stopThr=1e-12)) < 1e-7
    if not forbids:
        for own in ds.sinkhorn_batch(A, None, Circulant(first), 0.2, tol=1e-9):
            assert l1(own.pull(np.eye(20)), reference.sinkhorn(own.a, own.b, M, 0.2)) < 1e-7
