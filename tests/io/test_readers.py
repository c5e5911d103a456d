"""What the engine may ask of a stored input, and what an input in memory does not import."""

import subprocess
import sys

import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

import dask_screenkhorn as ds
from dask_screenkhorn.io.arrays import as_array
from dask_screenkhorn.io.graphs import zarr_inputs

M = np.arange(1.0, 25).reshape(6, 4)


def reader(matrix):
    return ds.open_cost(matrix).matrix.source.matrix


def paths(array):
    lazy = ds.open_cost(array).matrix.source.array
    return sorted(str(found.store_path).rstrip("/>)")[-1] for found in zarr_inputs(lazy))


@pytest.mark.parametrize("inline", [False, True])
def test_the_zarr_arrays_behind_an_array(tmp_path, inline):
    group = tmp_path / "g.zarr"
    dataset = xr.Dataset({"a": (("i", "j"), M), "b": (("i", "j"), M)}).chunk(i=3)
    dataset.to_zarr(group, consolidated=False)
    a, b = (da.from_zarr(group / name, inline_array=inline) for name in "ab")
    lazy = xr.open_dataset(group, engine="zarr", consolidated=False, chunks={}, inline_array=inline)
    on_disk = xr.open_zarr(group, consolidated=False, chunks=None)["a"]
    single = a, a[1:].T, lazy.a, lazy.a.data, on_disk
    for form in single:
        assert paths(form) == ["a"]
    assert paths(a * b + a) == paths(lazy.a - lazy.b) == ["a", "b"]
    assert paths(da.from_array(M) + 1) == []
    (group / "a/c/1/0").unlink()
    for form in a, 2 * a, lazy.a, on_disk:
        with pytest.raises(ValueError, match=r"block \(1, 0\).*missing"):
            as_array(form, "X")


@pytest.mark.parametrize(
    ("layout", "expensive"),
    [
        ({}, True),
        ({"shards": (6, 4)}, True),
        ({"zarr_format": 2}, True),
        ({"compressors": None}, False),
        ({"compressors": None, "zarr_format": 2}, False),
        ({"compressors": None, "shards": (6, 4)}, False),
        ({"compressors": zarr.codecs.Crc32cCodec()}, False),
        ({"compressors": None, "attributes": {"scale_factor": 2}}, True),
    ],
)
def test_which_zarr_arrays_are_expensive(tmp_path, layout, expensive):
    for place in tmp_path / "m.zarr", {}:
        matrix = reader(zarr.create_array(place, data=M, chunks=(3, 2), **layout))
        assert matrix.expensive is expensive
        assert matrix.zarr_array[...].tolist() == M.tolist()


def test_a_remote_store_is_expensive(tmp_path):
    zarr.create_array(url := f"memory://{tmp_path.name}", data=M, compressors=None)
    assert reader(url).expensive


def test_which_files_are_expensive(tmp_path):
    np.save(tmp_path / "m.npy", M)
    assert (reader(tmp_path / "m.npy").expensive, reader(tmp_path / "m.npy").zarr_array) == (
        False,
        None,
    )
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.create_dataset("plain", data=M, fletcher32=True)
        file.create_dataset("gzip", data=M, compression="gzip")
        file.create_dataset("packed", data=M).attrs["scale_factor"] = 2
        for name in "plain", "gzip":
            layout = h5py.VirtualLayout(M.shape, float)
            layout[:] = h5py.VirtualSource(file[name])
            file.create_virtual_dataset(f"virtual {name}", layout)
        assert [name for name in file if reader(file[name]).expensive] == [
            "gzip", "packed", "virtual gzip",
        ]  # fmt: skip
        assert reader(file["gzip"]).zarr_array is None


def test_arrays_in_memory_import_no_library_for_storage():
    code = """
import sys, types
import numpy as np
# These layers alone, whatever the package itself imports.
package = sys.modules["dask_screenkhorn"] = types.ModuleType("dask_screenkhorn")
package.__path__ = sys.argv[1:]
from dask_screenkhorn.costs.gibbs import Kernel
from dask_screenkhorn.io import arrays, drafts, files, records, workstore
assert Kernel(np.ones((2, 3))).shape == arrays.finite_array([[1, 2, 3]] * 2, "X").shape
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code, *ds.__path__], text=True).split()
    heavy = {"zarr", "fsspec", "xarray", "pandas", "pyarrow", "h5py", "dask.array", "scipy.sparse"}
    assert "dask_screenkhorn.io.tables" in loaded
    assert not heavy & set(loaded)
