"""What the engine asks of a Dask scheduler, and how local schedulers answer."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dask
import dask.local
import dask.threaded
from dask.task_spec import DataNode

from ..io.limits import driver_memory
from .cancelling import obey
from .graph import Graph
from .memory import BASELINE
from .progress import Progress
from .resources import DRIVER, Resources, Worker, resident_bytes
from .threads import local_threads


class Runner(ABC):
    """Runs graphs. A graph is given as a function that builds it, so that it can be retried."""

    progress: Progress
    #: Names the place where kept results lie. They are of use only to a runner with the same one.
    site: Hashable = DRIVER

    @abstractmethod
    def resources(self) -> Resources: ...

    @abstractmethod
    def compute(self, build: Callable[[], Graph]) -> list[Any]:
        """The values of the graph's outputs."""

    @abstractmethod
    def close(self) -> None:
        """Stop all tasks, and free all data but what `keep` has handed out."""

    def changed(self) -> bool:
        """Whether workers have come or gone since `resources` was last called."""
        return False

    def keep(self, build: Callable[[], Graph], places: Sequence[str]) -> list[Any]:
        """Compute outputs that stay on these workers. Tasks may take the handles as arguments."""
        return self.compute(build)

    def homes(self, handles: Sequence[Any]) -> list[str | None]:
        """For each handle, the worker that has its value, or None if that is gone for good."""
        return [DRIVER] * len(handles)

    def everywhere(self, check: Callable[[], None]) -> None:
        """Call a function once on each worker."""
        check()


class LocalRunner(Runner):
    """Dask's threaded scheduler, or whichever other local one the user has set."""

    def __init__(
        self, get: Callable[..., Any] | None = None, progress: Progress | None = None
    ) -> None:
        self.progress, self._pool = progress or Progress(False), None
        self._threads, self._stop = local_threads(), threading.Event()
        self._get = self._get_one = get or dask.local.get_sync
        if get is dask.local.get_sync:
            self._threads = 1
        elif get in (None, dask.threaded.get):
            # A pool of our own can be waited for, so that nothing writes after a clean-up.
            self._pool = ThreadPoolExecutor(self._threads, "screenkhorn", obey, (self._stop,))
            self._get = partial(dask.threaded.get, pool=dask.config.get("pool", self._pool))
            self._get_one = dask.local.get_sync

    def resources(self) -> Resources:
        memory, used = driver_memory(), max(resident_bytes() - BASELINE, 0)
        return Resources((Worker(DRIVER, self._threads, memory, used),), memory)

    def compute(self, build: Callable[[], Graph]) -> list[Any]:
        graph = build()
        self.progress.begin(graph.name, len(graph.work))
        if len(graph.tasks) == 1 and self._get_one is dask.local.get_sync:
            return [graph.tasks[graph.outputs[0]](graph.data)]  # nothing to schedule
        tasks = graph.tasks | {key: DataNode(key, value) for key, value in graph.data.items()}
        get = self._get if len(graph.work) > 1 else self._get_one
        if not self.progress.shown:
            return list(get(tasks, graph.outputs))
        waiting = set(graph.work)

        def finished(key: Any, *_: Any) -> None:
            waiting.discard(key)
            self.progress.advance(len(graph.work) - len(waiting))

        return list(get(tasks, graph.outputs, callbacks=[(None, None, None, finished, None)]))

    def close(self) -> None:
        self._stop.set()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
