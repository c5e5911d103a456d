"""Every store on S3: a moto server on loopback, with dummy credentials."""

import json
import logging
import socket
import traceback
import uuid

import dask
import numpy as np
import pytest
import s3fs
import zarr
from botocore.exceptions import ClientError, EndpointConnectionError
from fsspec.asyn import sync_wrapper
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.io import outages
from dask_screenkhorn.io.atomic import swap
from dask_screenkhorn.io.location import Location

from .. import reference
from ..support import SOLVERS
from .writers import RIVALS, cloud, matrix_in, race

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


@pytest.fixture
def no_room(monkeypatch):
    """Tiles may take none of the workers' memory, so Screenkhorn needs its work store."""
    monkeypatch.setattr("dask_screenkhorn.runtime.memory.RESIDENT", 0)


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
@pytest.mark.usefixtures("no_room")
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
    url, points = f"{bucket}/cost.zarr", ds.PointCloud(X[:40], Y)
    with pytest.raises(FileExistsError):
        points.to_zarr(url, storage_options=options)
    points.to_zarr(url, overwrite=True, storage_options=options)
    stored = zarr.open_array(url, mode="r", storage_options=options)
    np.testing.assert_allclose(stored[...], M[:40], atol=1e-12)
    assert [name.split("/", 1)[1] for name in fs.find(bucket)] == [
        "cost.zarr/c.0.0",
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


@pytest.mark.usefixtures("no_room")
def test_a_deleted_work_store(bucket, fs, options):
    with pytest.raises(FileNotFoundError, match=f"cannot see {bucket}/work") as caught:
        ds.screenkhorn(
            None, None, M, REG, workdir=f"{bucket}/work", storage_options=options,
            callback=lambda _: fs.rm(f"{bucket}/work", recursive=True),
        )  # fmt: skip
    check_discreet(caught.value)


@pytest.mark.parametrize("argument", ["M", "workdir", "checkpoint"])
@pytest.mark.usefixtures("no_room")
def test_a_bucket_that_does_not_exist_is_named_before_any_pass(options, argument, monkeypatch):
    monkeypatch.delattr("dask_screenkhorn.runtime.engine.Engine.run")
    arguments = {"M": M, argument: "s3://absent/place"}
    with pytest.raises((ValueError, FileNotFoundError), match="s3://absent/place") as caught:
        ds.screenkhorn(None, None, reg=REG, storage_options=options, **arguments)
    check_discreet(caught.value)


@pytest.fixture
def empty(fs):
    fs.mkdir(url := f"s3://{uuid.uuid4().hex}")
    with dask.config.set(scheduler="sync"):  # each new thread would open a session of its own
        yield url


def objects(bucket, prefix=""):
    """What the server holds, by key."""
    keys = s3_backends[DEFAULT_ACCOUNT_ID]["aws"].get_bucket(bucket.removeprefix("s3://")).keys
    names = [name for name in list(keys) if name.startswith(prefix)]
    return {name.removeprefix(prefix): key.value for name in names if (key := keys.get(name))}


def test_a_path_is_no_pattern_and_no_chain(empty, fs, options):
    name = "c[1]*?::b"
    for other in ("c1xy::b", "c1xy", "c[1]*", "c[1]*?", f"{name}.old"):
        fs.pipe_file(f"{empty}/{other}/zarr.json", b"mine")
    others = objects(empty)
    for value in (1, 2):
        cloud(value).to_zarr(f"{empty}/{name}", overwrite=True, storage_options=options)
    assert matrix_in(objects(empty, f"{name}/")) == 2
    assert objects(empty).keys() - others.keys() == {f"{name}/c.0.0", f"{name}/zarr.json"}
    cost = ds.open_cost(f"{empty}/{name}", storage_options=options)
    assert cost.recipe["path"] == f"{empty}/{name}"  # by which a result finds it again
    Location.of(f"{empty}/{name}", options).remove()
    assert objects(empty) == others


@pytest.mark.parametrize("kind", RIVALS)
def test_a_folder_marker_is_an_empty_folder(empty, fs, options, kind):
    fs.call_s3("put_object", Bucket=empty.removeprefix("s3://"), Key="out/")
    write, read = RIVALS[kind]
    write(location := Location.of(f"{empty}/out", options), 1, False)
    assert read(location) == 1


@pytest.mark.usefixtures("no_room")
def test_a_refused_delete_is_a_warning(empty, fs, options):
    name = empty.removeprefix("s3://")
    rule = {"Effect": "Deny", "Principal": "*", "Action": "s3:DeleteObject"}
    policy = {"Statement": [{**rule, "Resource": f"arn:aws:s3:::{name}/*"}]}
    fs.call_s3("put_bucket_policy", Bucket=name, Policy=json.dumps(policy))
    with pytest.warns(UserWarning, match=f"could not remove {empty}/screenkhorn-work-") as caught:
        assert ds.screenkhorn(None, None, M, REG, workdir=empty, storage_options=options).converged
    assert objects(empty)
    check_discreet(*(warning.message for warning in caught))


@pytest.mark.parametrize("old", [None, b"old"])
def test_a_swap_loses_to_a_write_just_before_its_own(empty, fs, options, old, monkeypatch):
    location, put = Location.of(f"{empty}/head", options), s3fs.S3FileSystem._pipe_file
    if old:
        fs.pipe_file(location.url, old)

    async def late(self, path, *arguments, **keywords):
        await put(self, path, b"rival")
        return await put(self, path, *arguments, **keywords)

    system = location.filesystem()[0]
    monkeypatch.setattr(system, "pipe_file", sync_wrapper(late.__get__(system), system))
    assert not swap(location, old, b"ours")
    assert objects(empty) == {"head": b"rival"}


@pytest.mark.parametrize("kind", RIVALS)
def test_of_two_writers_one_wins_whole(empty, options, kind):
    location = Location.of(f"{empty}/out", options)
    (winner,) = race(kind, location, 2, overwrite=False)
    assert RIVALS[kind][1](location) == winner


def test_a_kill_at_any_request_leaves_the_old_matrix_or_the_new(empty, options, monkeypatch):
    cloud(1).to_zarr(f"{empty}/m", chunks=2, storage_options=options)
    call, found = s3fs.S3FileSystem._call_s3, []

    async def watch(*arguments, **keywords):
        found.append(objects(empty, "m/"))
        return await call(*arguments, **keywords)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", watch)
    cloud(2).to_zarr(f"{empty}/m", chunks=2, overwrite=True, storage_options=options)
    values = list(map(matrix_in, found))
    assert (set(values), sorted(values)) == ({1, 2}, values)


@pytest.fixture
def brief_pauses(monkeypatch):
    monkeypatch.setattr(outages, "LONGEST_PAUSE", 0)
    monkeypatch.setattr(outages, "_down_since", {})


def unavailable():
    answer = {"Error": {"Code": "ServiceUnavailable"}, "ResponseMetadata": {"HTTPStatusCode": 503}}
    return s3fs.errors.translate_boto_error(ClientError(answer, "any"))


@pytest.mark.usefixtures("no_room", "brief_pauses")
def test_a_solve_outlasts_an_outage_at_each_request(empty, options, monkeypatch):
    ds.PointCloud(X, Y).to_zarr(f"{empty}/cost.zarr", chunks=30, storage_options=options)
    cost = ds.open_cost(f"{empty}/cost.zarr", storage_options=options)
    call, seen = s3fs.S3FileSystem._call_s3, set()

    async def fail_once(self, method, *arguments, **keywords):
        if (request := (method, keywords.get("Key"), keywords.get("Prefix"))) not in seen:
            seen.add(request)
            raise unavailable() if len(seen) % 2 else EndpointConnectionError(endpoint_url="here")
        return await call(self, method, *arguments, **keywords)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", fail_once)
    places = {"workdir": f"{empty}/work", "checkpoint": f"{empty}/state"}
    solution = ds.screenkhorn(None, None, cost, REG, 40, 40, storage_options=options, **places)
    solution.save(f"{empty}/result", storage_options=options)
    assert any("tile-" in str(request) for request in seen)
    assert not objects(empty, "work/")
    loaded = ds.load(f"{empty}/result", cost, storage_options=options)
    expected = reference.screenkhorn(loaded.a, loaded.b, M, REG, 40, 40).plan
    assert reference.l1(reference.plan_of(loaded, M), expected) < 1e-3


@pytest.mark.usefixtures("brief_pauses")
def test_a_store_that_stays_down_is_named(options, monkeypatch, caplog):
    monkeypatch.setattr(outages, "PATIENCE", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = options | {"endpoint_url": "http://{}:{}".format(*closed.getsockname())}
        down["config_kwargs"] = {"retries": {"total_max_attempts": 1}}
        with pytest.raises(ConnectionError, match="s3://bucket/cost.zarr is out of reach"):
            ds.open_cost("s3://bucket/cost.zarr", storage_options=down)
        assert not caplog.messages  # a cost that never answered is not waited for
        with pytest.raises(ConnectionError, match="s3://bucket/out.* is out of reach") as caught:
            ds.sinkhorn(None, None, M, REG).save("s3://bucket/out", storage_options=down)
    assert ["s3://bucket is down" in text for text in caplog.messages] == [True]
    check_discreet(caught.value, *caplog.messages)


def test_a_kernel_that_fits_in_memory_stays_out_of_the_object_store(empty, options):
    work = []
    ds.screenkhorn(
        None, None, M, REG, workdir=empty, storage_options=options,
        callback=lambda _: work.append(objects(empty)),
    )  # fmt: skip
    assert work
    assert not any(work)
