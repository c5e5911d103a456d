"""What zarr and HDF5 would fill in silence is an error that names its place."""

import pickle
from pathlib import Path

import dask
import dask.array as da
import h5py
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import (
    BloscCodec,
    BytesCodec,
    Crc32cCodec,
    GzipCodec,
    ShardingCodec,
    TransposeCodec,
)

import dask_screenkhorn as ds
from dask_screenkhorn.io.arrays import as_array
from dask_screenkhorn.io.hdf5 import Hdf5Array
from dask_screenkhorn.io.opening import open_array

from ..support import store

M = np.random.default_rng(0).integers(1, 40, (11, 8)).astype(float)
pytestmark = pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed`")

FLIP, BIG = TransposeCodec(order=(1, 0)), BytesCodec(endian="big")
PLAIN = ShardingCodec(chunk_shape=(2, 3))
SHARDS = {  # of 8 × 6, with some of their chunks wholly beyond the array's edge
    "plain": {"serializer": PLAIN},
    "transposed": {"filters": [FLIP], "serializer": ShardingCodec(chunk_shape=(2, 2))},
    "nested and transposed": {
        "serializer": ShardingCodec(
            chunk_shape=(4, 6), codecs=[FLIP, ShardingCodec(chunk_shape=(3, 2))]
        )
    },
    "checksummed": {"serializer": PLAIN, "compressors": Crc32cCodec()},
    "compressed": {"serializer": PLAIN, "compressors": [GzipCodec(), Crc32cCodec()]},
    "nested": {"serializer": ShardingCodec(chunk_shape=(4, 6), codecs=[PLAIN])},
    "nested and checksummed": {
        "serializer": ShardingCodec(chunk_shape=(4, 6), codecs=[PLAIN, Crc32cCodec()])
    },
    "big-endian index first": {
        "serializer": ShardingCodec(chunk_shape=(2, 3), index_codecs=[BIG], index_location="start")
    },
    "no checksum": {"serializer": ShardingCodec(chunk_shape=(2, 3), index_codecs=[BytesCodec()])},
}


def sharded(path, values, name):
    options = {"compressors": None, "config": {"write_empty_chunks": False}, **SHARDS[name]}
    return store(path, values, (8, 6), dimension_names=["s", "t"], **options)


@pytest.mark.parametrize("name", SHARDS)
def test_holes_and_cuts_in_shards(tmp_path, name):
    holed = M.copy()
    holed[10:, 2:6] = 0
    whole, path = sharded(tmp_path / "whole", M, name), sharded(tmp_path / "holed", holed, name)
    for opener in str, da.from_zarr:
        assert as_array(opener(whole), "X").tolist() == M.tolist()
        with pytest.raises(ValueError, match=r"c/1/0\): a chunk within it is missing"):
            as_array(opener(path), "X")
    assert open_array(path, allow_missing=True).read_all().tolist() == holed.tolist()
    shard = Path(whole, "c/0/1")
    shard.write_bytes(shard.read_bytes()[:-5])
    with pytest.raises(ValueError, match="chunk c/0/1"):
        open_array(whole, allow_missing=True).read_all()
    with pytest.raises(ValueError, match="chunk c/0/1"):
        ds.open_cost(da.from_zarr(whole), missing_chunks="fill").matrix.source.array.compute()


@pytest.mark.parametrize("index", ["start", "end"])
def test_a_shard_cut_at_any_byte_is_never_misread(tmp_path, index):
    codec = ShardingCodec(
        chunk_shape=(6, 4), codecs=[BytesCodec(), BloscCodec()], index_codecs=[BytesCodec()],
        index_location=index,
    )  # fmt: skip
    path = store(tmp_path, M, (12, 8), serializer=codec, compressors=None)
    whole, matrix = (tmp_path / "c/0/0").read_bytes(), ds.open_cost(path).matrix.source.matrix
    for size in range(0, len(whole), 3):
        (tmp_path / "c/0/0").write_bytes(whole[:size])
        for rows in 2, 11:
            with pytest.raises(ValueError, match="chunk c/0/0"):
                matrix.read(slice(0, rows), slice(0, 8))


LAZY = {
    "optimized": lambda path: dask.optimize(da.from_zarr(path).T * 2)[0].T / 2,
    "inline": lambda path: dask.optimize(da.from_zarr(path, inline_array=True) + 0)[0],
    "xarray": lambda path: dask.optimize(xr.open_zarr(path.parent, consolidated=False).m + 0)[0],
    "delayed": lambda path: da.from_delayed(
        dask.delayed(np.asarray)(zarr.open_array(path)), M.shape, float
    ),
}


@pytest.mark.parametrize("form", LAZY)
def test_a_lost_chunk_is_found_in_any_graph(tmp_path, scheduler, form):
    zarr.create_group(tmp_path)
    store(path := tmp_path / "m", M, (8, 6), dimension_names=["s", "t"])
    cost, expected = ds.open_cost(LAZY[form](path)), ds.sinkhorn(None, None, M, 5.0).value
    assert ds.sinkhorn(None, None, cost, 5.0).value == pytest.approx(expected)
    (path / "c/1/0").unlink()
    with pytest.raises(ValueError, match=r"block \(1, 0\).*missing"):
        ds.sinkhorn(None, None, cost, 5.0)


def test_relative_paths_mean_the_files_that_were_opened(tmp_path, client, monkeypatch):
    expected, files = ds.sinkhorn(None, None, M, 5.0).value, []
    for name, values in ("meant", M), ("other", 2 * M):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        with h5py.File("m.h5", "w") as file:
            file["m"] = values
        files.append(h5py.File("m.h5"))
    for cost in files[0]["m"], da.from_array(files[0]["m"], 6):
        assert ds.sinkhorn(None, None, cost, 5.0).value == pytest.approx(expected)
    lazy = da.from_array(zarr.open_array(store("m.zarr", M, (8, 6))))
    assert ds.sinkhorn(None, None, lazy, 5.0).value == pytest.approx(expected)
    Path("m.h5").replace(tmp_path / "meant/m.h5")
    with pytest.raises(FileNotFoundError, match="cannot tell which file m.h5:/m is"):
        ds.sinkhorn(None, None, files[0]["m"], 5.0)


def test_a_hole_stops_a_solve(tmp_path):
    holed = M.copy()
    holed[2:4, :3] = 0
    path = sharded(tmp_path / "g/m", holed, "nested")
    (tmp_path / "g/zarr.json").write_text('{"zarr_format": 3, "node_type": "group"}')
    for cost in path, xr.open_zarr(tmp_path / "g", consolidated=False)["m"]:
        with pytest.raises(ValueError, match="chunk c/0/0"):
            ds.sinkhorn(None, None, cost, 5.0)


@pytest.mark.parametrize("after", [None, numcodecs.Shuffle(1)])
def test_blosc_as_a_filter(tmp_path, after):
    filters = [numcodecs.Delta("<f8"), numcodecs.Blosc()]
    path = store(tmp_path, M, (8, 6), zarr_format=2, filters=filters, compressors=after)
    assert as_array(path, "X").tolist() == M.tolist()
    (tmp_path / "1.0").write_bytes((tmp_path / "1.0").read_bytes()[:-5])
    for form in [path] if after else [path, da.from_zarr(path)]:
        with pytest.raises(ValueError, match=r"chunk 1.0\): it is truncated"):
            ds.sinkhorn(None, None, form, 5.0)


def virtual(path, sources):
    """M, with a third of its rows from each of these files."""
    layout = h5py.VirtualLayout(M.shape, float)
    for k, source in enumerate(sources):
        layout[k::3] = h5py.VirtualSource(source, f"part{k}", M[k::3].shape)
    file = h5py.File(path, "w")
    return file.create_virtual_dataset("m", layout)


def test_a_virtual_dataset(tmp_path, scheduler, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the workers stay where they were
    Path("data").mkdir()
    dataset = virtual("data/m.h5", ["beside.h5", "here.h5", "."])
    with dataset.file as file, h5py.File("here.h5", "w") as still_open:
        with h5py.File("data/beside.h5", "w") as beside:
            beside["part0"] = M[::3]
        still_open["part1"], file["part2"] = M[1::3], M[2::3]
        expected = ds.sinkhorn(None, None, M, 5.0).value
        assert ds.sinkhorn(None, None, dataset, 5.0).value == pytest.approx(expected)
        copy = pickle.loads(pickle.dumps(Hdf5Array(dataset, False)))
        assert copy.read(slice(0, 11), slice(0, 8)).tolist() == M.tolist()
        Path("data/beside.h5").unlink()
        with pytest.raises(FileNotFoundError, match="cannot see .*beside.h5"):
            copy.read(slice(0, 11), slice(0, 8))


@pytest.mark.parametrize("lost", ["file", "dataset", "chunk"])
def test_a_virtual_dataset_with_a_lost_source(tmp_path, lost):
    if lost != "file":
        with h5py.File(tmp_path / "part.h5", "w") as file:
            name = "part0" if lost == "chunk" else "other"
            file.create_dataset(name, (4, 8), float, chunks=(2, 8))[:2] = 1
    dataset = virtual(tmp_path / "m.h5", [str(tmp_path / "part.h5")])
    with dataset.file:
        for use in ds.open_cost, lambda points: ds.PointCloud(points, M):
            with pytest.raises(ValueError, match="part.h5:/?part0.*is missing"):
                use(dataset)
        assert ds.open_cost(dataset, missing_chunks="fill").shape == M.shape


@pytest.mark.parametrize("gap", [None, "unmapped", "unwritten"])
def test_a_virtual_dataset_with_a_gap(tmp_path, gap):
    values = np.where(np.eye(11, 8), 0, M)  # 0 is the fill value, and a true cost too
    with h5py.File(tmp_path / "m.h5", "w") as file:
        part = file.create_dataset("part", (12, 8), float, chunks=(2, 8))
        part[: 8 if gap == "unwritten" else 11] = values[: 8 if gap == "unwritten" else 11]
        layout, source = h5py.VirtualLayout(M.shape, float), h5py.VirtualSource(part)
        for rows in slice(0, 7), slice(3, 10 if gap == "unmapped" else 11):
            layout[rows] = source[rows]
        dataset = file.create_virtual_dataset("m", layout)
        if gap:
            with pytest.raises(ValueError, match="m.h5:/m reads as the fill value.*missing_chunks"):
                as_array(dataset, "X")
        else:
            assert as_array(dataset, "X").tolist() == values.tolist()
