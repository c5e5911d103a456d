"""Stores, clusters and settings that several test modules use."""

import logging
import time
from contextlib import contextmanager, nullcontext
from functools import partial

import dask
import zarr
from distributed import Client, LocalCluster
from zarr.storage import LocalStore

import dask_screenkhorn as ds

# With a budget, Screenkhorn stops at its screened plan, and so shares no step with Sinkhorn.
SOLVERS = {"screenkhorn": partial(ds.screenkhorn, nt_budget=0.5), "sinkhorn": ds.sinkhorn}


def tiles(entries):
    """Cut costs into tiles of at most this many entries."""
    return dask.config.set({"screenkhorn.tile-entries": entries})


def store(path, M, chunks, **options):
    """M as a zarr array with zarr's own defaults, but with every chunk written."""
    options = {"dtype": M.dtype, "config": {"write_empty_chunks": True}, **options}
    zarr.create_array(str(path), shape=M.shape, chunks=chunks, **options)[...] = M
    return str(path)


class CountingStore(LocalStore):
    """Lists the chunks that are read."""

    def __init__(self, root):
        super().__init__(root, read_only=True)
        self.reads = []

    async def get(self, key, prototype=None, byte_range=None):
        if key.startswith("c/"):
            self.reads.append(key)
        return await super().get(key, prototype, byte_range)


def counted(path):
    counter = CountingStore(path)
    return zarr.open_array(counter, mode="r"), counter.reads


@contextmanager
def processes(workers=2, **options):
    """A client, not yet the default one, on worker processes that listen on loopback alone."""
    loopback = "127.0.0.1:0"
    options = {
        "threads_per_worker": 1,
        "memory_limit": "2GB",
        "silence_logs": logging.CRITICAL,
    } | options
    # A worker in this process is charged with all that earlier tests have imported and left.
    shared = {f"distributed.worker.memory.{action}": False for action in ("spill", "pause")}
    with (
        nullcontext() if options.get("processes", True) else dask.config.set(shared),
        LocalCluster(
            n_workers=workers, host="127.0.0.1", dashboard_address=loopback,
            worker_dashboard_address=loopback, **options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):  # fmt: skip
        yield client


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
