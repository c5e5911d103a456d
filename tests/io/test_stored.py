"""Every way of storing a cost reads as the same numbers, or fails by name."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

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

from .. import reference
from ..reference import l1
from ..support import SOLVERS, store, tiles

M = np.random.default_rng(0).integers(1, 40, (22, 18)).astype(float)
PLAN = reference.sinkhorn(np.full(22, 1 / 22), np.full(18, 1 / 18), M, 5.0)
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

ENCODINGS = {
    "default": {},
    "raw": {"compressors": None},
    "checksummed": {"compressors": Crc32cCodec()},
    "gzip": {"compressors": GzipCodec()},
    "blosc": {"compressors": BloscCodec()},
    "format 2": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    "sharded": {"shards": (16, 12)},
}
LAYOUTS = {
    **ENCODINGS,
    "fortran 2": {"zarr_format": 2, "order": "F"},
    "fortran 3": {"filters": [TransposeCodec(order=(1, 0))]},
    "big-endian 2": {"zarr_format": 2, "dtype": ">f8"},
    "big-endian 3": {"serializer": BytesCodec(endian="big"), "compressors": Crc32cCodec()},
    **{
        name: {"dtype": name, "compressors": Crc32cCodec()}
        for name in ("uint8", "int64", "float16")
    },
}


def check(cost):
    with tiles(100):
        assert l1(ds.sinkhorn(None, None, cost, 5.0, tol=1e-9).plan, PLAN) < 1e-7


@pytest.mark.parametrize("name", LAYOUTS)
def test_zarr_layouts(tmp_path, name):
    check(store(tmp_path / "m.zarr", M, (8, 6), **LAYOUTS[name]))


def test_files_and_objects(tmp_path, scheduler, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the workers stay where they were
    check(zarr.open_array(store("m.zarr", M, (8, 6)), mode="r"))
    check(f"file://{tmp_path}/m.zarr")
    check(shutil.make_archive("m.zarr", "zip", "m.zarr"))
    check(zarr.create_array({}, data=M, chunks=(8, 6)))
    for values in (M, np.asfortranarray(M), M.astype(">i2")):
        np.save("m.npy", values)
        check(Path("m.npy"))
        check(values)
    with h5py.File("m.h5", "w") as file:
        check(file.create_dataset("plain", data=M))
        check(file.create_dataset("chunked", data=M, chunks=(5, 5), compression="gzip"))
    check(xr.DataArray(M).chunk(7))
    check(da.from_array(M, ((3, 0, 19), (17, 1))))


@pytest.mark.parametrize("chunks", [(1, 1), (22, 18), (11, 18), (22, 1)])
def test_tiny_and_huge_chunks(tmp_path, chunks):
    path = store(tmp_path / "m.zarr", M, chunks, compressors=Crc32cCodec())
    check(path)
    with tiles(30):
        assert ds.screenkhorn(None, None, path, 5.0, 0.5, 0.5).passes <= 3


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_groups_are_unpacked(tmp_path, zarr_format):
    data = xr.Dataset({"cost": (("s", "t"), M)}, {"s": np.arange(22)})
    packing = {"cost": {"dtype": "int16", "scale_factor": 0.5, "add_offset": 3, "_FillValue": -99}}
    data.to_zarr(tmp_path / "g.zarr", encoding=packing, zarr_format=zarr_format)
    check(tmp_path / "g.zarr")
    check(xr.open_zarr(tmp_path / "g.zarr", mask_and_scale=False)["cost"])
    data.where(data.s != 4).to_zarr(
        tmp_path / "gap.zarr", encoding=packing, zarr_format=zarr_format
    )
    with pytest.raises(ValueError, match=r"M\[4, 0\] is NaN"):
        check(tmp_path / "gap.zarr")


def test_groups_with_several_matrices(tmp_path):
    group = zarr.create_group(tmp_path / "g.zarr")
    group.create_array("obsp/cost", data=M)
    group.create_group("X", attributes={"encoding-type": "csr_matrix"})  # as anndata writes it
    with pytest.raises(ValueError, match="X, obsp/cost"):
        check(tmp_path / "g.zarr")
    with pytest.raises(ValueError, match="sparse"):
        ds.open_cost(group, component="X")
    with pytest.raises(ValueError, match="no 'typo'"):
        ds.open_cost(group, component="typo")
    check(ds.open_cost(tmp_path / "g.zarr", component="obsp/cost"))
    check(tmp_path / "g.zarr/obsp/cost")


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize("damage", ["missing", "empty", "truncated"])
def test_damaged_chunks_are_named(tmp_path, name, damage):
    path = store(tmp_path / "m.zarr", M, (8, 6), **ENCODINGS[name])
    chunk = Path(path, "1.1" if name == "format 2" else "c/1/1")
    chunk.write_bytes(chunk.read_bytes()[: -5 if damage == "truncated" else 0])
    if damage == "missing":
        chunk.unlink()
    message = r"block \(1, 1\)" + (".*missing_chunks='fill'" if damage == "missing" else "")
    for solve in SOLVERS.values():
        with pytest.raises(ValueError, match=message):
            solve(None, None, path, 5.0)
    if damage != "missing":
        with pytest.raises(ValueError, match=message):
            check(ds.open_cost(path, missing_chunks="fill"))


def test_a_flipped_bit_in_our_own_store(tmp_path, scheduler):
    ds.PointCloud(M, M).to_zarr(tmp_path / "m.zarr", chunks=8)
    chunk = tmp_path / "m.zarr/c/2/0"
    chunk.write_bytes(bytes([chunk.read_bytes()[0] ^ 1]) + chunk.read_bytes()[1:])
    with pytest.raises(ValueError, match=r"block \(2, 0\).*checksum"):
        check(tmp_path / "m.zarr")


@pytest.mark.parametrize("layout", ["plain", "sharded", "index first", "dask", "xarray", "hdf5"])
def test_unwritten_chunks_need_the_opt_out(tmp_path, layout):
    values, path = M.copy(), str(tmp_path / "m")
    values[8:16, :6] = 0
    options = {"config": {"write_empty_chunks": False}, "dimension_names": ["s", "t"]}
    if layout == "index first":
        codec = ShardingCodec(chunk_shape=(8, 6), index_location="start")
        cost = store(path, values, (16, 12), serializer=codec, compressors=None, **options)
    elif layout == "hdf5":
        cost = h5py.File(path, "w").create_dataset("m", M.shape, float, chunks=(8, 6))
        cost[:8], cost[16:], cost[8:16, 6:] = M[:8], M[16:], M[8:16, 6:]
    else:
        cost = store(
            path,
            values,
            (8, 6),
            name="m",
            shards=(16, 12) if layout == "sharded" else None,
            **options,
        )
    if layout == "dask":
        cost = da.from_zarr(path, "m") + 0
    elif layout == "xarray":
        cost = xr.open_zarr(path, consolidated=False)["m"]
    with pytest.raises(ValueError, match="missing_chunks='fill'"):
        ds.sinkhorn(None, None, cost, 5.0)
    found = ds.sinkhorn(None, None, ds.open_cost(cost, missing_chunks="fill"), 5.0, tol=1e-11)
    assert l1(found.plan, ds.sinkhorn(None, None, values, 5.0, tol=1e-11).plan) < 1e-9


class NoListings(SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(404)

    def log_message(self, *_):
        pass


@pytest.fixture
def served(tmp_path):
    """The URL of `tmp_path`, on a server that lists no folder and serves no range of bytes."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(NoListings, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_http_server_with_no_listings(tmp_path, served):
    store(tmp_path / "m.zarr", M, (8, 6))
    xr.Dataset({"cost": (("s", "t"), M)}, {"s": np.arange(22) + 5}).to_zarr(tmp_path / "g.zarr")
    for name in "m.zarr", "g.zarr", "g.zarr/cost":
        check(f"{served}/{name}")
    check(da.from_zarr(f"{served}/m.zarr"))
    assert ds.sinkhorn(None, None, f"{served}/g.zarr/cost", 5.0).labels[0][0] == 5
    (tmp_path / "m.zarr/c/1/1").unlink()
    assert ds.open_cost(f"{served}/m.zarr").matrix.source.matrix.missing() == [(1, 1)]
    with pytest.raises(ValueError, match=r"block \(1, 1\).*missing"):
        check(f"{served}/m.zarr")
    with pytest.raises(FileNotFoundError, match="typo does not exist"):
        check(f"{served}/typo")
    store(tmp_path / "shards.zarr", M, (8, 6), shards=(16, 12))
    with pytest.raises(ValueError, match="ignores requests for a range"):
        check(f"{served}/shards.zarr")
    with pytest.raises(ValueError, match="leave simplecache:: out of the URL"):
        check(f"simplecache::{served}/g.zarr")


def test_wrong_paths(tmp_path):
    for name in ("typo.zarr", "deep/typo", "typo.npy"):
        with pytest.raises(FileNotFoundError, match="typo"):
            check(tmp_path / name)
    assert not list(tmp_path.iterdir())
    np.save(tmp_path / "cut.npy", M)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-8])
    (tmp_path / "notes.txt").write_text("1,2")
    for path, message in (
        ("cut.npy", "truncated"),
        ("notes.txt", "not a zarr"),
        ("", "not a zarr"),
    ):
        with pytest.raises(ValueError, match=message):
            check(tmp_path / path)


@pytest.mark.parametrize("missing_chunks", ["error", "fill"])
def test_a_store_that_workers_cannot_see(tmp_path, scheduler, missing_chunks):
    cost = ds.open_cost(store(tmp_path / "m.zarr", M, (8, 6)), missing_chunks=missing_chunks)
    (tmp_path / "m.zarr").rename(tmp_path / "moved")
    with pytest.raises(FileNotFoundError, match="cannot see"):
        check(cost)


def test_a_rewritten_store_is_read_afresh(tmp_path, scheduler):
    old = ds.sinkhorn(None, None, store(tmp_path / "m.zarr", M[::-1], (8, 6)), 5.0)
    assert l1(old.plan, PLAN) > 0.1
    check(store(tmp_path / "m.zarr", M, (8, 6), overwrite=True))
