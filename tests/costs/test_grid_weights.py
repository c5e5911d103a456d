"""The forms in which images may be given, and the errors for those that do not fit."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import dask_screenkhorn as ds

from .test_grid import dense

A = np.zeros((8, 8), np.uint8)
A[:3, 1:4], A[1, 6] = 200, 255
B, GRID = np.roll(A, (4, 1), (0, 1)), ds.Grid((8, 8), (1.0, 2.0))
PLACES = {"y": 0.1 * np.arange(8), "x": 100 + 0.2 * np.arange(8)}


def labelled(values):
    return xr.DataArray(values, PLACES, ("y", "x"))


def stored(values, path):
    """zarr leaves out the chunks that are empty."""
    array = zarr.create_array(path, shape=values.shape, dtype=values.dtype, chunks=(2, 2))
    array[:] = values
    return array


def through_xarray(values, path):
    labelled(values).chunk(2).to_dataset(name="image").to_zarr(path, consolidated=False)
    return xr.open_zarr(path, consolidated=False).image


FORMS = {
    "uint8": lambda values, _: values,
    "float32": lambda values, _: np.asfortranarray(values, np.float32),
    "lists": lambda values, _: values.tolist(),
    "flat": lambda values, _: values.ravel(),
    "dask": lambda values, _: da.from_array(values, 3),
    "xarray": lambda values, _: labelled(values),
    "zarr": stored,
    "path": lambda values, path: (stored(values, path), path)[1],
    "dask of zarr": lambda values, path: da.from_zarr(stored(values, path)),
    "xarray of zarr": through_xarray,
}


@pytest.fixture(scope="module")
def value():
    return ds.sinkhorn(1.0 * A.ravel(), 1.0 * B.ravel(), dense((8, 8), (1, 2)), 3.0, tol=1e-9).value


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_plan(form, value, tmp_path):
    a, b = FORMS[form](A, tmp_path / "a"), FORMS[form](B, tmp_path / "b")
    found = ds.sinkhorn(a, b, GRID, 3.0, tol=1e-9)
    assert found.value == pytest.approx(value, rel=1e-7)
    np.testing.assert_allclose(found.marginal_b, B, rtol=1e-6)


def test_a_missing_chunk_is_empty_only_if_the_total_says_so(tmp_path):
    a, normalised = stored(A, tmp_path / "a"), stored(A / A.sum(), tmp_path / "shares")
    assert ds.sinkhorn(normalised, B, GRID, 3.0, unbalanced=9.0).converged
    (tmp_path / "a/c/0/0").unlink()
    for lost in (a, da.from_zarr(a)):
        with pytest.raises(ValueError, match=r"it is missing. It may be empty .* np.asarray\(a\)"):
            ds.sinkhorn(lost, B, GRID, 3.0, unbalanced=9.0)
    with pytest.raises(ValueError, match=r"np.asarray\(unmatched\)"):
        ds.sinkhorn(A, B, GRID, 3.0, unmatched=a)


def test_xarray_images_are_matched_by_dimension_and_coordinate(value):
    a, b = labelled(A), labelled(B)
    single = b.assign_coords(x=b.x.astype(np.float32))
    for other in (
        b.T,
        b[::-1],
        b.T[::-1].chunk(3),
        single,
        b.rename(x="i", y="j"),
        b.drop_vars("x"),
    ):
        found = ds.sinkhorn(a, other, GRID, 3.0, tol=1e-9)
        assert found.value == pytest.approx(value, rel=1e-7)
    prices = labelled(np.arange(64.0).reshape(8, 8))
    first, second = (ds.sinkhorn(a, b, GRID, 3.0, unmatched=own) for own in (prices.T, prices.data))
    assert first.value == second.value
    with pytest.raises(ValueError, match="different coordinates along 'x'"):
        ds.sinkhorn(a, b.assign_coords(x=b.x + 0.2), GRID, 3.0)
    with pytest.raises(ValueError, match="the same names"):
        ds.sinkhorn(a, b.rename(y="z").T, GRID, 3.0)


@pytest.mark.parametrize(
    ("a", "message"),
    [
        (
            np.ones((5, 4)),
            r"a has shape \(5, 4\), but the grid has shape \(4, 5\); it looks transp",
        ),
        (np.ones((4, 5, 3)), "a colour image"),
        (np.ones((2, 4, 5)), "sinkhorn_batch"),
        (np.ones((1, 4, 5)), "axes of length 1"),
        (np.ones(19), r"a has shape \(19,\)"),
        (np.zeros((4, 5)), "a sums to 0"),
        (1 - 2 * np.eye(4, 5, 2), r"a\[0, 2\] is -1.0"),
        (np.where(np.eye(4, 5, 1), np.nan, 1), r"a\[0, 1\] is NaN"),
        (np.ones((4, 5), np.uint8), "normalise them"),
        (xr.Dataset({"ink": (("y", "x"), np.ones((4, 5)))}), r"pass one of \['ink'\]"),
    ],
)
def test_an_image_that_does_not_fit(a, message):
    with pytest.raises(ValueError, match=message):
        ds.sinkhorn(a, None, ds.Grid((4, 5)), 1.0)


@pytest.mark.parametrize("form", ["uint8", "dask", "xarray", "zarr"])
@pytest.mark.parametrize("shape", [(4, 5), (20, 20), (2, 2, 5)])
def test_an_image_with_another_cost_is_pointed_to_grid(form, shape, tmp_path):
    image = np.ones(shape, np.uint8)
    image = xr.DataArray(image) if form == "xarray" else image
    if form == "zarr":
        image = zarr.create_array(tmp_path / "a", data=image)
    for cost in (dense((4, 5)), ds.PointCloud(np.arange(20.0), np.arange(20.0))):
        with pytest.raises(ValueError, match=r"for an image, use Grid\(\("):
            ds.sinkhorn(da.asarray(image) if form == "dask" else image, None, cost, 1.0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((),), "one to three axes"),
        (((2, 2, 2, 2),), "one to three axes"),
        (((4, 0),), "whole numbers above 0"),
        (((4, 2.5),), "whole numbers above 0"),
        ((True,), "whole numbers above 0"),
        (("44",), "whole numbers above 0"),
        ((np.ones((3, 3)),), "and not the image"),
        (((10**6,) * 3,), "the limit is"),
        (((4, 4), (1, 2, 3)), "one for each of the 2 axes"),
        (((4, 4), 0), "spacing must be"),
        (((4, 4), (1, -1)), "spacing must be"),
        (((4, 4), np.nan), "spacing must be"),
        (((4, 4), 1e200), "spacing must be"),
        (((4, 4), None), "spacing must be"),
    ],
)
def test_a_bad_grid(arguments, message):
    with pytest.raises(ValueError, match=message):
        ds.Grid(*arguments)


def test_a_grid_in_the_wrong_place():
    with pytest.raises(ValueError, match=r"b is a cost, and not weights. solve takes \(M, a, b\)"):
        ds.solve(A, B, GRID, 1.0)
    with pytest.raises(ValueError, match="is a cost already"):
        ds.open_cost(GRID)
    with pytest.raises(ValueError, match=r"write Grid\(\(8, 8\)\)"):
        ds.sinkhorn(A, B, ds.Grid(8, 8), 1.0)


def test_no_worker_joins_the_blocks_of_a_large_image(client, value, monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.io.arrays.JOINED", 10)
    monkeypatch.delattr("dask.base.DaskMethodsMixin.compute")
    found = ds.sinkhorn(da.from_array(A, 3), labelled(B).chunk(5), GRID, 3.0, tol=1e-9)
    assert found.value == pytest.approx(value, rel=1e-7)
