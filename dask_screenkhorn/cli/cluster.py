"""Where a command runs."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import click
import dask
from dask.system import CPU_COUNT

from .mending import Options

LOOPBACK = "127.0.0.1:0"  # Dask's dashboards would otherwise serve every interface


@contextmanager
def cluster(given: Options) -> Iterator[None]:
    """The Dask scheduler that the options ask for: local threads if they ask for none."""
    with ExitStack() as stack:
        address, path = given["scheduler"], given["scheduler_file"]
        if path and not os.path.exists(path):  # Dask would wait for it in silence
            click.echo(f"waiting for a scheduler to write {path}", err=True)
        if given["workers"]:
            # Dask would give a worker up for good if it is down 15 s after any of its deaths.
            stack.enter_context(dask.config.set({"distributed.deploy.lost-worker-timeout": "365d"}))
            from distributed import LocalCluster

            local = LocalCluster(
                n_workers=given["workers"], memory_limit=given["memory_limit"] or "auto",
                threads_per_worker=max(1, CPU_COUNT // given["workers"]), host="127.0.0.1",
                dashboard_address=LOOPBACK, worker_dashboard_address=LOOPBACK,
                silence_logs=logging.CRITICAL,
            )  # fmt: skip
            # A default client: one held in Dask's configuration would stop a dead worker's
            # restart, which pickles that configuration.
            stack.enter_context(stack.enter_context(local).get_client())
        elif address is not None or path:
            from distributed import Client

            from ..runtime.workers import await_workers

            # A default client that fails to connect stays in Dask's configuration.
            client = Client(address, scheduler_file=path, set_as_default=False)
            stack.enter_context(dask.config.set(scheduler=stack.enter_context(client)))
            if count := given["wait_for_workers"]:
                await_workers(client, count)
        yield
