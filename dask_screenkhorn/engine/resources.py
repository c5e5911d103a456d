"""What there is to work with."""

from dataclasses import dataclass
from typing import NamedTuple

import psutil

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


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)
