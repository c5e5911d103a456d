"""Clusters that start empty, grow, differ from worker to worker, and die."""

import logging
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import dask
import numpy as np
import pytest
import s3fs
from distributed import Client, Status
from distributed.system import MEMORY_LIMIT
from moto.server import ThreadedMotoServer

import dask_screenkhorn as ds
from dask_screenkhorn.runtime.workers import survey

from .. import reference
from ..support import eventually, processes, store

A, B, M = reference.problem(2200, 2000)
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]


def error(solution):
    return reference.marginal_error(reference.plan_of(solution, M), solution.a, solution.b)


@pytest.fixture
def empty():
    """A cluster with no workers yet. Those that it gets live in this process."""
    with (
        processes(0, processes=False, protocol="tcp", silence_logs=False) as client,
        dask.config.set(scheduler=client),
    ):
        yield client


@pytest.fixture
def spawn(tmp_path):
    """Start one of Dask's commands in a folder of its own, for as long as the test lasts."""
    with ExitStack() as stack:

        def start(*arguments):
            (folder := tmp_path / uuid.uuid4().hex).mkdir()
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
            process = stack.enter_context(subprocess.Popen(command, cwd=folder))
            stack.callback(process.kill)
            return process

        yield start


def test_an_adaptive_cluster_is_woken(empty):
    empty.cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
    assert ds.sinkhorn(None, None, M[:50, :50], 0.1).converged


def test_a_worker_that_joins_gets_work_and_tiles_and_a_place_in_the_plan(empty, tmp_path, caplog):
    caplog.set_level(logging.INFO, "dask_screenkhorn")
    empty.cluster.scale(1)

    def grow(record):
        if record["iteration"] == 1:
            empty.cluster.scale(2)
            empty.wait_for_workers(2)

    solution = ds.sinkhorn(A, B, store(tmp_path / "m.zarr", M, (550, 500)), 0.01, callback=grow)
    assert error(solution) <= 1e-4
    assert caplog.text.index("1 worker") < caplog.text.index("2 workers")
    for worker in empty.cluster.workers.values():
        assert any("sweep" in str(event) for event in worker.state.log)
        assert any(key[0].startswith("cache") for key in worker.data)


def test_a_paused_worker_is_named_and_waited_for(empty, caplog):
    empty.cluster.scale(1)
    empty.wait_for_workers(1)
    (worker,) = empty.cluster.workers.values()

    def resume():
        try:
            eventually(lambda: f"paused {worker.address}" in caplog.text)
        finally:
            worker.loop.add_callback(setattr, worker, "status", Status.running)

    worker.loop.add_callback(setattr, worker, "status", Status.paused)
    eventually(lambda: not empty.cluster.scheduler.running)
    with ThreadPoolExecutor() as pool:
        resumed = pool.submit(resume)
        assert ds.sinkhorn(None, None, M[:50, :50], 0.1).converged
        resumed.result()


def test_workers_are_surveyed_one_by_one(empty):
    for options in ({"nthreads": 1, "memory_limit": "9GB"}, {"nthreads": 3, "memory_limit": 0}):
        spec = empty.cluster.new_spec
        empty.cluster.worker_spec[str(options)] = spec | {"options": spec["options"] | options}
    empty.cluster.scale(2)
    empty.wait_for_workers(2)
    with dask.config.set({"screenkhorn.memory-limit": "1GB"}):  # the driver's, which is not theirs
        found = {(worker.threads, worker.limit) for worker in survey(empty).workers}
    assert found == {(1, 9 * 10**9), (3, MEMORY_LIMIT // 2)}


def test_a_scheduler_that_dies_while_we_wait_ends_the_solve(spawn, tmp_path, caplog):
    scheduler = spawn("scheduler", "--port", "0", "--scheduler-file", tmp_path / "s.json")
    client = Client(scheduler_file=tmp_path / "s.json", set_as_default=False, timeout=2)

    def kill():
        eventually(lambda: "waiting for a worker" in caplog.text)
        scheduler.kill()

    threading.Thread(target=kill).start()
    with client, dask.config.set(scheduler=client), pytest.raises(OSError, match="scheduler"):
        ds.sinkhorn(None, None, np.eye(3), 1.0)


def test_the_kubernetes_command_on_s3_with_no_folder_in_common(spawn, tmp_path, monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    options, meeting = {"endpoint_url": endpoint}, tmp_path / "s.json"
    try:
        s3fs.S3FileSystem(**options).mkdir(bucket := f"s3://{uuid.uuid4().hex}")
        points = ds.PointCloud(*np.random.default_rng(0).random((2, 300, 2)))
        points.to_zarr(f"{bucket}/cost.zarr", chunks=150, storage_options=options)
        spawn("scheduler", "--port", "0", "--scheduler-file", meeting)
        line = (
            f"-m dask_screenkhorn solve {bucket}/cost.zarr --reg=0.01 --method=sinkhorn --verbose "
            f"--scheduler-file={meeting} --wait-for-workers=2 --workdir={bucket}/work "
            f"--checkpoint={bucket}/state.zarr --out={bucket}/result.zarr"
        )
        with ThreadPoolExecutor() as pool:
            command = [sys.executable, *line.split()]
            driver = pool.submit(subprocess.run, command, capture_output=True, timeout=120)
            for _ in range(2):
                spawn("worker", "--scheduler-file", meeting, "--no-nanny", "--local-directory", ".")
        assert not driver.result().returncode, driver.result().stderr
        assert b"2 workers" in driver.result().stderr
        solution = ds.load(f"{bucket}/result.zarr", storage_options=options)
    finally:
        server.stop()
    plan = reference.plan_of(solution, points.to_dask().compute())
    assert reference.marginal_error(plan, solution.a, solution.b) <= 1e-4
