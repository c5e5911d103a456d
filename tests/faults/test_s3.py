"""Every store on S3: a moto server on loopback, with dummy credentials."""

import logging
import traceback
import uuid

import numpy as np
import pytest
import s3fs
import zarr
from moto.server import ThreadedMotoServer
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds

from .. import reference
from ..support import SOLVERS

KEY, SECRET = "dummy-key-for-tests", "dummy-secret-for-tests"
X, Y = np.random.default_rng(0).random((2, 60, 2))
M, REG = cdist(X, Y, "sqeuclidean"), 0.2


@pytest.fixture(scope="module")
def options():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    yield {"key": KEY, "secret": SECRET, "endpoint_url": endpoint}
    server.stop()


@pytest.fixture
def fs(options):
    return s3fs.S3FileSystem(**options, use_listings_cache=False)


@pytest.fixture
def bucket(fs, options, caplog):
    """A bucket that holds cost.zarr. Neither it nor the log may end up with a credential."""
    caplog.set_level(logging.INFO)
    fs.mkdir(url := f"s3://{uuid.uuid4().hex}")
    ds.PointCloud(X, Y).to_zarr(f"{url}/cost.zarr", chunks=30, storage_options=options)
    yield url
    check_discreet(*(record.getMessage() for record in caplog.get_records("call")))
    check_discreet(*map(fs.cat_file, fs.find(url) if fs.exists(url) else []))


def check_discreet(*things):
    for thing in things:
        text = "".join(traceback.format_exception(thing)) if isinstance(thing, Exception) else thing
        assert KEY not in str(text)
        assert SECRET not in str(text)


def stop(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("scheduler", "solver"),
    [("cluster", "screenkhorn"), ("threads", "sinkhorn")],
    indirect=["scheduler"],
)
def test_cost_workdir_checkpoint_and_result(scheduler, bucket, fs, options, solver):
    work = []

    def solve(callback):
        return SOLVERS[solver](
            None, None, f"{bucket}/cost.zarr", REG, tol=1e-3, workdir=f"{bucket}/work",
            checkpoint=f"{bucket}/state", storage_options=options, callback=callback,
        )  # fmt: skip

    with pytest.raises(KeyboardInterrupt):
        solve(lambda record: stop(work.extend(fs.find(f"{bucket}/work"))))
    steps = []
    solution = solve(steps.append)
    assert steps[0]["iteration"] == 2
    assert any("tile-" in name for name in work) == (solver == "screenkhorn")
    assert not fs.find(f"{bucket}/work")

    solution.save(f"{bucket}/result", storage_options=options)
    with pytest.raises(FileExistsError):
        solution.save(f"{bucket}/result", storage_options=options)
    loaded = ds.load(f"{bucket}/result", storage_options=options)
    expected = reference.plan_of(SOLVERS[solver](None, None, M, REG, tol=1e-8), M)
    assert reference.l1(loaded.pull(np.eye(60)), expected) < 1e-2
    check_discreet(loaded, loaded.summary(), loaded.history, loaded._repr_html_())


def test_to_zarr_replaces_only_when_asked(client, bucket, fs, options):
    url, cloud = f"{bucket}/cost.zarr", ds.PointCloud(X[:40], Y)
    with pytest.raises(FileExistsError):
        cloud.to_zarr(url, storage_options=options)
    cloud.to_zarr(url, overwrite=True, storage_options=options)
    stored = zarr.open_array(url, mode="r", storage_options=options)
    np.testing.assert_allclose(stored[...], M[:40], atol=1e-12)
    assert [name.split("/", 1)[1] for name in fs.find(bucket)] == [
        "cost.zarr/c/0/0",
        "cost.zarr/zarr.json",
    ]


@pytest.mark.parametrize(
    ("lost", "message"), [("/cost.zarr/c/1/0", r"block \(1, 0\).*missing"), ("", "cannot see")]
)
def test_a_deleted_chunk_or_bucket(client, bucket, fs, options, lost, message):
    cost = ds.open_cost(f"{bucket}/cost.zarr", storage_options=options)
    fs.rm(bucket + lost, recursive=True)
    with pytest.raises((ValueError, FileNotFoundError), match=message) as caught:
        ds.sinkhorn(None, None, cost, REG)
    check_discreet(caught.value, cost)


def test_a_deleted_work_store(bucket, fs, options):
    with pytest.raises(FileNotFoundError, match=f"cannot see {bucket}/work") as caught:
        ds.screenkhorn(
            None, None, M, REG, workdir=f"{bucket}/work", storage_options=options,
            callback=lambda _: fs.rm(f"{bucket}/work", recursive=True),
        )  # fmt: skip
    check_discreet(caught.value)


@pytest.mark.parametrize("argument", ["M", "workdir", "checkpoint"])
def test_a_bucket_that_does_not_exist_is_named_before_any_pass(options, argument, monkeypatch):
    monkeypatch.delattr("dask_screenkhorn.engine.engine.Engine.run")
    arguments = {"M": M, argument: "s3://absent/place"}
    with pytest.raises((ValueError, FileNotFoundError), match="s3://absent/place") as caught:
        ds.screenkhorn(None, None, reg=REG, storage_options=options, **arguments)
    check_discreet(caught.value)
