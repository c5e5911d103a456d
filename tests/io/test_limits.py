"""What declares more than can be held is refused at once, with its sizes."""

import zipfile

import dask
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr

import dask_screenkhorn as ds
from dask_screenkhorn.cli.main import run
from dask_screenkhorn.io.arrays import as_array, finite_array
from dask_screenkhorn.io.files import FileReader

from ..support import store


@pytest.fixture(autouse=True)
def _small_driver(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"screenkhorn.memory-limit": "100MiB"}):
        yield


@pytest.mark.parametrize(
    ("shape", "layout", "message"),
    [
        (
            (10**5, 10**5),
            {"chunks": (1, 1)},
            "10,000,000,000 chunks, of 1 × 1 in 100,000 × 100,000",
        ),
        ((10**5, 10**5), {"chunks": (1, 1), "shards": (1000, 1000)}, "10,000,000,000 chunks"),
        ((2**40, 2), {"chunks": (1, 2)}, "limit is 10,000,000"),
        ((9, 9), {"chunks": (1, 1), "shards": (10**5, 10**5)}, "a shard of"),
        ((9, 9), {"chunks": (10**5, 10**5)}, "100,000 × 100,000, needs 74.51 GiB"),
    ],
)
def test_stores(capsys, shape, layout, message):
    zarr.create_array("m.zarr", shape=shape, dtype=float, **layout)
    for line in "solve m.zarr --reg 1 --out r.zarr", "info m.zarr":
        assert run(line.split()) == 2
        assert message in capsys.readouterr().err


def test_files_of_points_and_weights():
    zarr.create_array("w.zarr", shape=(10**9,), chunks=(10**6,), dtype=float)
    with open("w.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**9,)}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile("w.npz", "w") as archive:
        archive.write("w.npy")
    pd.DataFrame({"w": np.ones(10**6, bool)}).to_parquet("w.parquet")
    with open("w.csv", "wb") as file:
        file.truncate(10**9)
    for path in "w.zarr", "w.npy", "w.npz", "w.parquet", "w.csv":
        with pytest.raises(ValueError, match=rf"{path}, of .*1,000,000.* needs .* has 100.00 MiB"):
            FileReader(allow_missing=True).weights(path, None)


def test_objects():
    with h5py.File("m.h5", "w") as file:
        tall = file.create_dataset("tall", (2**33, 2), float, chunks=(2**20, 2))
        for points in tall, da.ones((2**33, 2), chunks=2**30), np.broadcast_to(1.0, (2**33, 2)):
            with pytest.raises(ValueError, match="X, of shape 8,589,934,592 × 2, needs"):
                finite_array(points, "X")
        with pytest.raises(ValueError, match="M, of shape 8,589,934,592 × 2, needs"):
            ds.open_cost(tall, missing_chunks="fill")
        fine = file.create_dataset("fine", (10**5, 10**5), float, chunks=(1, 1))
        with pytest.raises(ValueError, match="10,000,000,000 chunks"):
            ds.open_cost(fine, missing_chunks="fill")


def test_many_chunks_are_read_in_batches(monkeypatch):
    zarr.create_array("empty.zarr", shape=(3000, 3000), chunks=(1, 1), dtype=bool)
    monkeypatch.setattr("dask_screenkhorn.io.checked._BATCH", 2)
    with pytest.raises(ValueError, match=r"block \(0, 0\)"):  # and not after nine million requests
        as_array("empty.zarr", "X")
    values = np.arange(77).reshape(11, 7)
    matrix = ds.open_cost(store("m.zarr", values, (2, 3))).matrix.source.matrix
    assert matrix.read(slice(1, 10), slice(2, 7)).tolist() == values[1:10, 2:].tolist()
