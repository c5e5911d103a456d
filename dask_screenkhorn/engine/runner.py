"""What the engine asks of a Dask scheduler, and how local schedulers answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.local
import dask.threaded
import psutil
from dask.system import CPU_COUNT
from dask.task_spec import DataNode
from dask.utils import parse_bytes

from .graph import Graph
from .progress import Progress


@dataclass(frozen=True)
class Resources:
    """What there is to work with. Memory is that of the smallest worker."""

    workers: int
    threads_per_worker: int
    worker_bytes: int
    driver_bytes: int
    in_driver: bool = False  # the one worker is the driver's own process
    on_driver_host: bool = True

    @property
    def threads(self) -> int:
        return self.workers * self.threads_per_worker


def driver_memory() -> int:
    """Bytes that this process may grow to: the `screenkhorn.memory-limit` setting, if any."""
    if limit := dask.config.get("screenkhorn.memory-limit", None):
        return parse_bytes(limit)
    from distributed.system import MEMORY_LIMIT  # honours cgroups and rlimits

    return min(MEMORY_LIMIT, psutil.virtual_memory().available + psutil.Process().memory_info().rss)


class Runner(ABC):
    """Runs graphs. A graph is given as a function that builds it, so that it can be retried."""

    progress: Progress

    @abstractmethod
    def resources(self) -> Resources: ...

    @abstractmethod
    def compute(self, build: Callable[[], Graph]) -> list[Any]:
        """The values of the graph's outputs."""

    @abstractmethod
    def close(self) -> None:
        """Stop all tasks and free all data."""

    def keep(self, build: Callable[[], Graph], sizes: Sequence[int]) -> list[Any]:
        """Compute outputs that stay where they are. Tasks may take the handles as arguments."""
        return self.compute(build)

    def homes(self, handles: Sequence[Any]) -> list[Hashable]:
        """For each handle, the worker that has its value, or None if that is gone for good."""
        return ["driver"] * len(handles)

    def everywhere(self, check: Callable[[], None]) -> None:
        """Call a function once on each worker."""
        check()


class LocalRunner(Runner):
    """Dask's threaded scheduler, or whichever other local one the user has set."""

    def __init__(self, get: Callable[..., Any] | None, progress: Progress) -> None:
        self.progress, self._pool = progress, None
        self._threads = dask.config.get("num_workers", None) or CPU_COUNT
        self._get = self._get_one = get or dask.local.get_sync
        if get is dask.local.get_sync:
            self._threads = 1
        elif get in (None, dask.threaded.get):
            # A pool of our own can be waited for, so that nothing writes after a clean-up.
            self._pool = ThreadPoolExecutor(self._threads)
            self._get = partial(dask.threaded.get, pool=dask.config.get("pool", self._pool))
            self._get_one = dask.local.get_sync

    def resources(self) -> Resources:
        memory = driver_memory()
        return Resources(1, self._threads, memory, memory, in_driver=True)

    def compute(self, build: Callable[[], Graph]) -> list[Any]:
        graph = build()
        tasks = graph.tasks | {key: DataNode(key, value) for key, value in graph.data.items()}
        get = self._get if len(graph.work) > 1 else self._get_one
        if not self.progress.shown:
            return list(get(tasks, graph.outputs))
        waiting = set(graph.work)

        def finished(key: Any, *_: Any) -> None:
            waiting.discard(key)
            self.progress.advance(len(graph.work) - len(waiting))

        self.progress.begin(graph.name, len(graph.work))
        return list(get(tasks, graph.outputs, callbacks=[(None, None, None, finished, None)]))

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
