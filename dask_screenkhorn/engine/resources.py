"""What there is to work with."""

from dataclasses import dataclass
from typing import NamedTuple

import dask
import psutil
from dask.utils import parse_bytes

DRIVER = "driver"  # the address of the one worker that local threads make


class Worker(NamedTuple):
    address: str
    threads: int
    limit: int  # bytes
    used: int = 0  # bytes that other work holds there


@dataclass(frozen=True)
class Resources:
    workers: tuple[Worker, ...]
    driver_bytes: int
    on_driver_host: bool = True

    @property
    def in_driver(self) -> bool:
        return self.workers[0].address == DRIVER

    @property
    def threads(self) -> int:
        return sum(worker.threads for worker in self.workers)

    @property
    def smallest(self) -> Worker:
        return min(self.workers, key=lambda worker: worker.limit)


def driver_memory() -> int:
    """Bytes that this process may grow to: the `screenkhorn.memory-limit` setting, if any."""
    if limit := dask.config.get("screenkhorn.memory-limit", None):
        return parse_bytes(limit)
    return min(system_limit(), psutil.virtual_memory().available + resident_bytes())


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def system_limit() -> int:
    """The most that a process may have on this host, under cgroups and rlimits."""
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT)
