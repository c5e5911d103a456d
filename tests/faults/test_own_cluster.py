"""The cluster that the command line starts for `--workers`."""

import os
import signal

import dask
from distributed import get_client

from dask_screenkhorn.cli.cluster import cluster

from ..support import eventually


def test_a_killed_worker_is_replaced_however_long_that_takes():
    given = {"workers": 1, "memory_limit": None, "scheduler": None, "scheduler_file": None}
    given["wait_for_workers"] = None
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}), cluster(given):
        client = get_client()
        ((address, pid),) = client.run(os.getpid).items()
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: set(client.nthreads()) - {address})
        assert len(client.cluster.workers) == 1  # one given up can still answer for a moment
        assert client.submit(os.getpid).result(timeout=30) != pid
