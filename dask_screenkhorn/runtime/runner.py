"""Running graphs on the current Dask scheduler: what any runner offers, and the local one."""

import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import dask
import dask.local
import dask.threaded
import psutil
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.task_spec import DataNode

from ..io.limits import driver_memory
from ..io.workstore import WorkStore
from .graph import Graph
from .source import Source
from .tasks import check_cancelled, obey, own_worker, single_threaded_blas

T = TypeVar("T")

DRIVER = "driver"  # the address of the one worker that local threads make
BASELINE = 320 * 2**20  # bytes of a Python process with Dask, zarr, SciPy and compiled code
_mapped = ContextVar("mapped", default=False)  # true within a task of `Runner.map`


class Worker(NamedTuple):
    address: str
    threads: int
    limit: int  # bytes
    used: int = 0  # bytes that other work holds there


class Resources(NamedTuple):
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

    def threads_at(self, address: str) -> int:
        return next((worker.threads for worker in self.workers if worker.address == address), 1)


class Progress:
    """A bar on standard error. Unless asked for, it shows only on long work that someone sees."""

    def __init__(self, wanted: bool | None) -> None:
        if wanted not in (None, True, False):
            raise ValueError(f"progress must be True, False or None, not {wanted!r}")
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.shown = watched if wanted is None else wanted
        if self.shown:
            from tqdm import tqdm

            layout = "{desc}: {n_fmt}/{total_fmt} tasks |{bar}| {elapsed}{postfix}"
            delay = 0 if wanted else 1
            self._bar = tqdm(
                desc="starting", total=1, bar_format=layout, delay=delay, leave=False, miniters=0
            )

    def advance(self, graph: Graph, finished: int) -> None:
        if self.shown:
            self._bar.set_description_str(graph.name, refresh=False)
            self._bar.total = len(graph.work)
            self._bar.update(finished - self._bar.n)

    def note(self, text: str) -> None:
        if self.shown:
            self._bar.set_postfix_str(text, refresh=False)

    def close(self) -> None:
        if self.shown:
            self._bar.close()


class Runner(ABC):
    """Runs the graphs of one call of the user's, and cleans up after them when it is closed."""

    #: Names the scheduler. Cached tiles are of use only to a runner with the same one.
    site: Hashable = DRIVER

    def __init__(self, progress: Progress | None) -> None:
        self.progress = progress or Progress(False)
        self.cleanup = ExitStack()  # unwound on closing, once all tasks have stopped
        self.store: WorkStore | None = None
        self.staged: dict[Source, Source] = {}  # the work store's copies of arrays in memory
        self._entries = [0]  # in a list, which `on_driver` shares
        self._driver: Runner | None = None

    @property
    def entries(self) -> int:
        """How many entries the engines on this runner have read or computed."""
        return self._entries[0]

    @entries.setter
    def entries(self, count: int) -> None:
        self._entries[0] = count

    def on_driver(self) -> "Runner":
        """A runner of the driver's own threads, which shares `entries` and closes with this one."""
        if self.site == DRIVER:
            return self
        if self._driver is None:
            self._driver = self.cleanup.enter_context(closing(LocalRunner()))
            self._driver._entries = self._entries
        return self._driver

    def map(
        self, name: str, function: Callable[[Any, Any], T], shared: object, items: Sequence[Any]
    ) -> list[T]:
        """`function(shared, item)` for each item, as a task that makes any passes by itself."""

        def build() -> Graph:
            data = (graph := Graph(name)).share(shared)
            graph.outputs = [graph.add(_alone, function, data, item) for item in items]
            return graph

        return self.compute(build)

    def close(self) -> None:
        with self.cleanup:
            self._stop_tasks()

    @abstractmethod
    def resources(self) -> Resources: ...

    @abstractmethod
    def compute(self, build: Callable[[], Graph], places: Sequence[str] = ()) -> list[Any]:
        """The values of a graph's outputs. The graph is built again if a worker is lost.

        The first outputs stay on the workers in `places`, and handles to them are returned.
        """

    @abstractmethod
    def _stop_tasks(self) -> None: ...

    def changed(self) -> bool:
        """Whether workers have come or gone since `resources` was last called."""
        return False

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
        super().__init__(progress)
        self._threads, self._stop = local_threads(), threading.Event()
        self._get = self._get_one = get or dask.local.get_sync
        self._pool = None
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

    def compute(self, build: Callable[[], Graph], places: Sequence[str] = ()) -> list[Any]:
        graph = build()
        outputs, waiting = [task.key for task in graph.outputs], set(graph.work)
        self.progress.advance(graph, 0)
        if len(graph.tasks) == 1 and outputs and self._get_one is dask.local.get_sync:
            return [graph.tasks[outputs[0]](graph.data)]  # nothing to schedule
        tasks = graph.tasks | {key: DataNode(key, value) for key, value in graph.data.items()}
        get = self._get if len(graph.work) > 1 else self._get_one

        def finished(key: Any, *_: Any) -> None:
            waiting.discard(key)
            self.progress.advance(graph, len(graph.work) - len(waiting))

        watch = {"callbacks": [(None, None, None, finished, None)]} if self.progress.shown else {}
        return list(get(tasks, outputs, **watch))

    def _stop_tasks(self) -> None:
        self._stop.set()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


@contextmanager
def current_runner(progress: bool | None = None) -> Iterator[Runner]:
    """The active `Client`, else local threads. Leaving the context stops every task."""
    with ExitStack() as stack:
        bar = stack.enter_context(closing(Progress(progress)))
        stack.enter_context(single_threaded_blas)
        get = dask.local.get_sync if _mapped.get() else get_scheduler()
        distributed = sys.modules.get("distributed")
        client = getattr(get, "__self__", None)
        if not (distributed and isinstance(client, distributed.Client)):
            yield stack.enter_context(closing(LocalRunner(get, bar)))
            return
        from .cluster import ClusterRunner

        if own_worker():  # this is a task, and passes will need its thread
            client = stack.enter_context(distributed.worker_client())
        yield stack.enter_context(closing(ClusterRunner(client, bar)))


def _alone(function: Callable[[Any, Any], T], shared: object, item: object) -> T:
    check_cancelled()
    token = _mapped.set(True)
    try:
        return function(shared, item)
    finally:
        _mapped.reset(token)


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def local_threads() -> int:
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def in_threads(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`function` of each item, on the driver's cores, for work too brief to be made a graph."""
    others = [_pool(os.getpid()).submit(function, item) for item in items[1:]]
    return [function(items[0]), *(future.result() for future in others)]


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork leaves the threads behind."""
    return ThreadPoolExecutor(CPU_COUNT, "screenkhorn-driver")
