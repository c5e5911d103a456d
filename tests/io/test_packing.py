"""Packed values and missing ones read as xarray reads them, whatever holds them."""

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

import dask_screenkhorn as ds
from dask_screenkhorn.io.arrays import as_array
from dask_screenkhorn.io.files import FileReader

from ..support import store

M = np.arange(1.0, 13).reshape(4, 3)
PACKED = {"dtype": "int16", "scale_factor": 0.5, "add_offset": -3}
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def solve(cost):
    return ds.sinkhorn(None, None, cost, 5.0, tol=1e-6)


def write(path, values, encoding, zarr_format):
    data = xr.Dataset({"v": (("s", "t"), values)})
    data.to_zarr(path, encoding={"v": encoding}, zarr_format=zarr_format)
    return str(path / "v")


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"_FillValue": 0},
        {"_FillValue": -999.9, "dtype": "float32"},
        {"_FillValue": None, "missing_value": -999},
        {"_FillValue": 0, **PACKED},
    ],
)
def test_what_xarray_wrote_as_missing(tmp_path, encoding, zarr_format):
    gap = np.where(M == 8, np.nan, M)
    path = write(tmp_path, gap, encoding, zarr_format)
    raw = xr.open_zarr(tmp_path, mask_and_scale=False)["v"]
    for form in (path, raw, da.from_zarr(path), *[raw.data] * (raw.dtype.kind == "i")):
        np.testing.assert_array_equal(as_array(form, "X"), gap)
        with pytest.raises(ValueError, match=r"M\[2, 1\] is NaN"):
            solve(form)
    with pytest.raises(ValueError, match=r"v\[2, 1\] is NaN"):
        FileReader().read(path, None, (2,))


def test_zero_is_a_number_unless_it_is_xarrays_fill_value(tmp_path):
    values = (M - 1).astype(int)
    plain = store(tmp_path / "plain", values, (2, 2), zarr_format=2, fill_value=0)
    for path in plain, write(tmp_path / "x", values, {}, 2):
        assert as_array(path, "X").tolist() == values.tolist()
        assert solve(path).value == pytest.approx(solve(values).value)


@pytest.mark.parametrize(
    "marks",
    [
        {"missing_value": "-9999"},
        {"missing_value": [-9999, -1], "_FillValue": -2},
        {"_FillValue": "-9.999e3", "missing_value": "n/a"},
    ],
)
def test_packed_zarr_and_hdf5(tmp_path, marks):
    attributes = {"scale_factor": 0.5, "add_offset": -3, **marks}
    raw = (2 * M + 6).astype(">i2")
    array = zarr.open_array(store(tmp_path / "z", raw, (2, 2), attributes=attributes))
    with h5py.File(tmp_path / "h", "w") as file:
        dataset = file.create_dataset("v", data=raw)
        for name, value in attributes.items():  # netCDF writes text as bytes
            dataset.attrs[name] = np.bytes_(value) if isinstance(value, str) else value
        for form in array, dataset:
            assert as_array(form, "X").tolist() == M.tolist()
            assert solve(form).value == pytest.approx(solve(M).value)
            form[1, 2] = -9999
            with pytest.raises(ValueError, match=r"X\[1, 2\] is NaN"):
                ds.PointCloud(form, M)
            with pytest.raises(ValueError, match=r"M\[1, 2\] is NaN"):
                solve(form)


def test_an_attribute_that_is_no_number(tmp_path):
    with pytest.raises(ValueError, match="m.zarr has a scale_factor.*'half'"):
        ds.open_cost(store(tmp_path / "m.zarr", M, (2, 2), attributes={"scale_factor": "half"}))


@pytest.mark.parametrize(
    ("encoding", "zarr_format", "fingerprint"),
    [
        ({"_FillValue": -99, **PACKED}, 3, "3498a3f190eea4b4ba8e5e70781532a1"),
        ({"_FillValue": 0, **PACKED}, 2, "1fb2216fc14aa5f2b12b03d981befa4f"),
        ({"_FillValue": 0}, 2, "1743f07ffde9a83f75a602705acdc62b"),
        (
            {"_FillValue": -999.9, "dtype": "float32", "scale_factor": 0.1},
            3,
            "3f52d2af7c9bb185e337ffa02506d95c",
        ),
    ],
)
def test_fingerprints_are_those_of_the_first_release(tmp_path, encoding, zarr_format, fingerprint):
    solve(write(tmp_path / "m", M, encoding, zarr_format)).save(tmp_path / "result")
    assert fingerprint in (tmp_path / "result/zarr.json").read_text()


@pytest.mark.parametrize("inline", [False, True])
def test_a_dask_array_that_only_moves_values_is_unpacked(tmp_path, inline):
    raw, attributes = np.int16([[2, 4], [6, -9]]), {"scale_factor": 0.5, "missing_value": -9}
    meant = np.array([[1, 2], [3, np.nan]])
    stored = zarr.create_array(tmp_path / "m.zarr", data=raw, attributes=attributes)
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.create_dataset("m", data=raw).attrs.update(attributes)
        arrays = [da.from_array(source, 1, inline_array=inline) for source in (stored, file["m"])]
        for array in *arrays, da.from_zarr(stored, inline_array=inline):
            np.testing.assert_array_equal(as_array(array, "X"), meant)
            moved = da.concatenate([array.rechunk((1, 2)).T, array[[1, 0]][:1]])
            np.testing.assert_array_equal(as_array(moved, "X"), [*meant.T, meant[1]])
            for same in (
                array.swapaxes(0, 1).T, array.blocks[:, :], xr.DataArray(array), array.copy(),
                dask.optimize(array[::-1].T[:, ::-1].T)[0], da.stack([array[0], array[1]]),
                array.rechunk(-1).reshape(4).reshape(2, 2),
            ):  # fmt: skip
                np.testing.assert_array_equal(as_array(same, "X"), meant)
            edited = array.copy()
            edited[0, 0] = 0
            for changed in (
                array * 0.5, array * 2, array.astype(float), edited, xr.DataArray(array + 0),
                da.concatenate([array, raw]), da.concatenate([array, raw]).rechunk(-1),
            ):  # fmt: skip
                with pytest.raises(ValueError, match="X is computed from the raw.*with xarray"):
                    as_array(changed, "X")
            other = zarr.create_array({}, data=raw, attributes={"scale_factor": 2})
            with pytest.raises(ValueError, match="differ in scale_factor"):
                as_array(da.concatenate([array, da.from_zarr(other)]), "X")


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("encoding", [PACKED, {"dtype": "float32", "scale_factor": 0.5}])
def test_nothing_is_decoded_twice(tmp_path, scheduler, chunks, encoding):
    path, expected = write(tmp_path, M, {"_FillValue": -99, **encoding}, 3), solve(M).value
    raw = xr.open_zarr(tmp_path, mask_and_scale=False, chunks=chunks)["v"]
    decoded = xr.open_zarr(tmp_path, chunks=chunks)["v"]
    by_hand = (raw * 0.5 + raw.attrs.get("add_offset", 0)).assign_attrs(raw.attrs)
    named = da.from_zarr(path, name=f"cost in {tmp_path}")
    kernel = ds.Kernel(ds.gibbs_kernel(named, 5.0))
    for cost in raw, decoded, decoded + 0, by_hand.drop_attrs(), named, kernel:
        assert solve(cost).value == pytest.approx(expected, rel=1e-5)
    for unclear in by_hand, by_hand.compute(), by_hand.astype("int16"):
        for use in solve, lambda points: ds.PointCloud(points, M):
            with pytest.raises(ValueError, match="may or may not be decoded.*drop_attrs"):
                use(unclear)
