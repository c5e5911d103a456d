"""Every use of a plan on a `Grid`, against the dense plan."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist
from scipy.stats import chisquare

import dask_screenkhorn as ds
from dask_screenkhorn import plot
from dask_screenkhorn.cli.main import run
from dask_screenkhorn.costs.tiled import TiledCost

from ..reference import plan_of
from ..support import store


class Case:
    def __init__(self, shape, spacing):
        rng = np.random.default_rng(0)
        images = rng.random((2, *shape)) * (rng.random((2, *shape)) > 0.2)
        images[0, 0] = 0
        self.a, self.b = (own / own.sum() for own in images)
        self.cells = np.indices(shape).reshape(len(shape), -1).T * spacing
        self.shape, self.grid = shape, ds.Grid(shape, spacing)
        self.M = cdist(self.cells, self.cells, "sqeuclidean")

    def both(self, reg, **options):
        """The solutions on the grid and on its matrix."""
        options |= {"tol": 1e-10} if reg else {}
        return (
            ds.solve(self.grid, self.a, self.b, reg, **options),
            ds.solve(self.M, self.a.ravel(), self.b.ravel(), reg, **options),
        )


CASES = {"line": Case((9,), 1.0), "image": Case((5, 7), (1, 0.5)), "volume": Case((3, 4, 2), 0.7)}
IMAGE = CASES["image"]


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def close(found, expected, shape=None, atol=1e-8):
    expected = expected if shape is None else np.reshape(expected, shape)
    np.testing.assert_allclose(found, expected, atol=atol, strict=True)


@pytest.mark.parametrize("options", [{}, {"unbalanced": 2.0}, {"unmatched": 1.0}])
def test_results_have_the_grids_shape_after_loading_too(case, options, tmp_path):
    found, dense = case.both(0.8, **options)
    found.save(tmp_path / "result")
    for result in (found, ds.load(tmp_path / "result")):
        for name in ("a", "b", "marginal_a", "marginal_b", "unmatched"):
            close(getattr(result, name), getattr(dense, name), case.shape)
        for side in "ab" * ("unmatched" not in options):
            close(result.gradient(side), dense.gradient(side), case.shape, 1e-6)
        close(result.plan.compute(), plan_of(dense, case.M))
        assert result.marginal_error == pytest.approx(dense.marginal_error, abs=1e-8)
    with pytest.raises(ValueError, match="fingerprint"):
        ds.load(tmp_path / "result", ds.Grid(case.shape, 3.0))


@pytest.mark.parametrize("kind", ["entropic", "exact", "rounded", "chain"])
def test_images_give_images(kind, tmp_path):
    IMAGE.both(None if kind == "exact" else 0.8)[0].save(tmp_path / "result")
    result = ds.load(tmp_path / "result")
    result = result.round() if kind == "rounded" else result
    P = result.plan.toarray() if kind == "exact" else result.plan.compute()
    if kind == "chain":
        result, P = ds.chain([result]), P / np.maximum(P.sum(axis=1, keepdims=True), 1e-300)
    colours = np.random.default_rng(1).normal(size=(5, 7, 3))
    pushed = (P.T @ colours.reshape(35, 3)).reshape(5, 7, 3)
    close(result.push(colours), pushed)
    close(result.push(colours.reshape(35, 3)), pushed, (35, 3))
    close(result.push(colours[..., 0].tolist()), pushed[..., 0])
    close(np.asarray(result.push(da.from_array(colours, 2))), pushed)
    close(result.push(store(tmp_path / "x.zarr", colours, (2, 2, 3))), pushed)
    named = xr.DataArray(colours, {"y": np.arange(5) * 2.0}, ("y", "x", "band"))
    xr.testing.assert_allclose(result.push(named), named.copy(data=pushed))
    means = P @ colours.reshape(35, 3) / np.maximum(P.sum(axis=1, keepdims=True), 1e-300)
    close(result.pull(colours, normalize=True), means, (5, 7, 3))
    with pytest.raises(ValueError, match=r"grid's shape \(5, 7\)"):
        result.push(colours.T)


def test_the_other_uses_agree_with_the_matrix(case, tmp_path):
    found, dense = case.both(0.8)
    close(found.top_k(2)[1], dense.top_k(2)[1])
    close(found.to_sparse(1.0).toarray(), plan_of(dense, case.M))
    close(found.cost_bounds(), dense.cost_bounds(), atol=1e-6)
    found.save_plan(tmp_path / "plan.zarr")
    close(da.from_zarr(str(tmp_path / "plan.zarr")).compute(), plan_of(dense, case.M))
    close(
        found.transform(case.cells[:3] + 0.1, case.b),
        ds.sinkhorn(dense.a, dense.b, ds.PointCloud(case.cells, case.cells), 0.8, tol=1e-10)
        .transform(case.cells[:3] + 0.1, case.b.ravel()),
    )  # fmt: skip
    assert plot.marginals(found)[0].lines
    close(*(plot.plan(own, pixels=4).images[0].get_array().data for own in (found, dense)))
    plot.plt.close("all")


def test_sums_and_draws_visit_no_entries(case, monkeypatch):
    found = ds.sinkhorn(case.a, case.b, case.grid, 0.8, tol=0.05)
    P, (n, _) = plan_of(found, case.M), found.shape
    monkeypatch.setattr(TiledCost, "on", None)
    few, many = np.arange(n) % 2, np.arange(n) % 3
    for rows, cols in ((few, many), (many, few)):
        table = found.transitions(rows.reshape(case.shape), cols, None).to_numpy()
        close(table, np.eye(rows.max() + 1)[rows].T @ P @ np.eye(cols.max() + 1)[cols])
    rows, cols = found.sample(50_000, seed=0)
    counts, expected = np.bincount(rows * n + cols, minlength=n * n), 50_000 * P.ravel() / P.sum()
    assert not counts[expected == 0].any()
    bins = np.where(expected > 10, np.cumsum(expected > 10), 0)
    assert chisquare(np.bincount(bins, counts), np.bincount(bins, expected)).pvalue > 1e-3
    rounded = found.round()
    x, weights = case.cells, np.exp(found.potentials[1] - case.M / 0.8)
    close(found.transform(x[::-2]), (weights @ x / weights.sum(axis=1, keepdims=True))[::-2])
    close(found.gradient("X"), 2 * (P.sum(axis=1)[:, None] * x - P @ x))
    close(found.gradient("Y"), 2 * (P.sum(axis=0)[:, None] * x - P.T @ x))
    assert found.gradient("a").shape == case.shape
    close(rounded.push(np.ones(case.shape)), case.b, atol=1e-13)
    monkeypatch.undo()
    close(rounded.plan.sum(axis=1).compute(), case.a.ravel(), atol=1e-13)
    assert rounded.value_linear == pytest.approx((rounded.plan.compute() * case.M).sum(), 1e-12)


@pytest.mark.parametrize("reg", [2.0, 200.0])
def test_the_largest_entries_of_a_large_grid_are_found_nearby(reg, monkeypatch):
    case, visited, run = Case((48, 50), 1.0), [], TiledCost.run

    def counting(cost, work):
        visited.append(work.tile_mask.entries / cost.size if work.tile_mask else 1)
        return run(cost, work)

    found = ds.sinkhorn(case.a, case.b, case.grid, reg, tol=1e-2)
    P = plan_of(found, case.M)
    monkeypatch.setattr(TiledCost, "run", counting)
    indices, weights = found.top_k(3, axis=0)
    assert sum(visited) < 0.6
    close(weights, -np.sort(-P.T, axis=1)[:, :3], atol=0)
    close(np.take_along_axis(P.T, indices, 1) * (indices >= 0), weights, atol=0)
    kept = found.to_sparse(0.5).toarray()
    close(kept[kept > 0], P[kept > 0], atol=0)
    assert (kept.sum(axis=1) >= 0.5 * P.sum(axis=1)).all()


@pytest.mark.parametrize("reg", [None, 0.8])
def test_xarray_images_are_matched_to_the_weights_after_loading_too(reg, tmp_path):
    case, places = Case((4, 4), 1.0), {"lat": [10.0, 20, 30, 40], "lon": [1, 2, 3, 4]}
    a, b = (xr.DataArray(own, places, list(places)) for own in (case.a, case.b))
    turned = b.T.isel(lat=slice(None, None, -1))
    ds.solve(case.grid, a, turned, reg).save(tmp_path / "result")
    result = ds.load(tmp_path / "result")
    expected = b.copy(data=result.pull(case.b))
    xr.testing.assert_allclose(result.pull(turned), expected.T)
    bands = turned.expand_dims(band=["red", "green"])
    xr.testing.assert_allclose(result.pull(bands).sel(band="green", drop=True), expected.T)
    tables = (result.transitions(case.a > 0.05, own > 0.05) for own in (turned, case.b))
    close(*(own.to_numpy() for own in tables))
    with pytest.raises(ValueError, match="different coordinates along 'lon'"):
        result.pull(b.assign_coords(lon=[5, 6, 7, 8]))
    there, back = (
        ds.chain([result, ds.sinkhorn(own, a, case.grid, 0.8, tol=1e-9)]) for own in (b, turned)
    )
    xr.testing.assert_allclose(back.push(a).sortby("lat"), there.push(a), atol=1e-7)
    xr.testing.assert_allclose(back.pull(b), there.pull(b), atol=1e-7)


def test_points_may_be_an_image(tmp_path):
    (found, _), places = IMAGE.both(0.8), IMAGE.cells.reshape(5, 7, 2)
    close(found.transform(places), found.transform(IMAGE.cells), places.shape)
    angles = (found.rigid_motion(own, own).angle for own in (places, IMAGE.cells))
    close(*angles)
    found.save(path := tmp_path / "result")
    assert run(["export", str(path), "--barycentric", "--out", str(tmp_path / "map.npy")]) == 0
    used = IMAGE.a.ravel() > 0
    close(np.load(tmp_path / "map.npy")[used], found.transform(IMAGE.cells)[used])


def test_a_chain_needs_grids_of_one_shape():
    plans = [ds.emd(None, None, ds.Grid(shape)) for shape in ((2, 3), (3, 2))]
    with pytest.raises(ValueError, match="their grids have the shapes"):
        ds.chain(plans)
