"""Finding out which workers a cluster has, and waiting until it has any."""

import logging
import socket
import time
from collections import Counter
from typing import Any

from distributed import Client
from distributed.comm import CommClosedError
from distributed.system import MEMORY_LIMIT

from ..io.limits import driver_memory
from .runner import Resources, Worker

log = logging.getLogger("dask_screenkhorn")


def await_workers(client: Client, count: int = 1) -> dict[str, int]:
    """The threads of each worker, once there are so many workers."""
    if len(workers := _threads(client)) >= count:
        return workers
    say_waiting(client, count - len(workers))
    bait = client.submit(int, pure=False)  # an adaptive cluster grows only when it has tasks
    try:
        while len(workers := _threads(client)) < count:
            time.sleep(0.2)
        return workers
    finally:
        bait.release()


def say_waiting(client: Client, missing: int = 1) -> bool:
    address = client.scheduler.address if client.scheduler else "the scheduler"
    what = "a worker" if missing == 1 else f"{missing} workers"
    log.warning("waiting for %s to join the Dask scheduler at %s", what, address)
    return True


def say_paused(client: Client, said: frozenset[str]) -> frozenset[str]:
    """The workers that Dask has paused. A pass may never end, so new ones are logged."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    paused = frozenset(address for address, own in workers.items() if own["status"] == "paused")
    if new := sorted(paused - said):
        log.warning(
            "Dask has paused %s for lack of memory, and the job may wait until it is freed. Give "
            "workers more, or restart them",
            ", ".join(new),
        )
    return paused | said


def _threads(client: Client) -> dict[str, int]:
    """Asks the scheduler itself, where `scheduler_info` would answer from its cache."""
    if client.status != "running" or client.scheduler is None:
        raise ConnectionError(f"the Dask scheduler is gone: its client is {client.status}")
    return dict(client.nthreads())


def survey(client: Client) -> Resources:
    """Workers that have no limit share the memory of their own host."""
    await_workers(client)
    found = client.run(_describe)
    if not found:
        raise CommClosedError("the last worker has left")
    neighbours = Counter(own["host"] for own in found.values())
    workers = tuple(
        Worker(
            address,
            own["threads"],
            own["limit"] or own["system"] // neighbours[own["host"]],
            own["used"],
        )
        for address, own in sorted(found.items())
    )
    return Resources(workers, driver_memory(), set(neighbours) == {socket.gethostname()})


def _describe(dask_worker: Any) -> dict[str, Any]:
    return {
        "host": socket.gethostname(),
        "threads": dask_worker.state.nthreads,
        "limit": dask_worker.memory_manager.memory_limit,
        "system": MEMORY_LIMIT,
        "used": dask_worker.state.nbytes,
    }
