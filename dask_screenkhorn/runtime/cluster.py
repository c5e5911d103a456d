"""Running graphs on a `distributed` cluster whose workers may come and go."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import dask
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.sizeof import sizeof
from dask.task_spec import DataNode, TaskRef
from distributed import Client, Future, KilledWorker, LocalCluster
from distributed.comm import CommClosedError

from .graph import Graph
from .runner import Progress, Resources, Runner
from .workers import await_workers, say_paused, say_waiting, survey

log = logging.getLogger("dask_screenkhorn")
T = TypeVar("T")

INLINE_BYTES = 2**20  # smaller data travels in the graph, from which the scheduler can rebuild it
SCATTER_BYTES = 2**27  # sent at a time, since the driver and the scheduler each copy what is sent
ATTEMPTS = 6

# The scheduler recomputes what a dead worker held, but cancels all that came from scattered data.
_LOST = (CancelledError, KilledWorker, CommClosedError)


class ClusterRunner(Runner):
    """Sends large data ahead of each graph, and starts the graph again if that data is lost."""

    def __init__(self, client: Client, progress: Progress) -> None:
        super().__init__(progress)
        self.client, self.site = client, client.id
        self._known: set[str] = set()  # the workers that `resources` last found
        self._held: dict[int, dict[Hashable, Future[Any]]] = {}  # scattered data, by its source
        self._pinned: set[str] = set()  # the workers that cached tiles were dealt to
        self._unfinished: set[str] = set()  # key prefixes of graphs that may still be running

    def resources(self) -> Resources:
        found = self._retry(partial(survey, self.client))
        self._known = {worker.address for worker in found.workers}
        return found

    def changed(self) -> bool:
        return self._known != set(await_workers(self.client))

    def compute(self, build: Callable[[], Graph], places: Sequence[str] = ()) -> list[Any]:
        # Results skip the scheduler where we know that the workers can be reached.
        direct = True if isinstance(self.client.cluster, LocalCluster) else None

        def attempt() -> list[Any]:
            with self._submitted(build(), places) as futures:
                staying, returning = futures[: len(places)], futures[len(places) :]
                for future in staying:  # `distributed.wait` knows only the default client
                    if future.exception() or future.status != "finished":
                        future.result()
                values = self.client.gather(returning, direct=direct)
                return [*(Future(future.key, self.client) for future in staying), *values]

        return self._retry(attempt)

    def homes(self, handles: Sequence[Any]) -> list[str | None]:
        live = [h for h in handles if h.status == "finished"]
        for lost in set(handles) - set(live):
            lost.release()  # or the scheduler might rebuild it beside its replacement
        holders = self.client.who_has(live) if live else {}  # it raises on a cancelled future
        found = {h.key: min(holders.get(h.key) or ["unknown"]) for h in live}
        return [found.get(h.key) for h in handles]

    def everywhere(self, check: Callable[[], None]) -> None:
        self._retry(lambda: self.client.run(check))

    def _stop_tasks(self) -> None:
        for futures in list(self._held.values()):
            while futures:
                futures.popitem()[1].release()
        # A task that has started cannot be stopped, and it may be writing to the work store.
        deadline = time.monotonic() + 30
        while self._unfinished and self.client.status == "running" and time.monotonic() < deadline:
            with suppress(OSError):
                busy = self.client.run(_is_busy, self._unfinished, on_error="ignore")
                if not any(busy.values()):
                    return
            time.sleep(0.05)

    def _retry(self, attempt: Callable[[], T]) -> T:
        for number in range(1, ATTEMPTS):
            try:
                return attempt()
            except _LOST as error:
                if self.client.status != "running":
                    raise
                log.warning("lost a worker (%s); repeating the step", type(error).__name__)
                time.sleep(0.1 * 2**number)  # for the scheduler and the client to learn of it
                await_workers(self.client)
        return attempt()

    @contextmanager
    def _submitted(self, graph: Graph, places: Sequence[str]) -> Iterator[list[Future[Any]]]:
        """Futures for the graph's outputs. Leaving the context lets go of all it started."""
        owned: list[Future[Any]] = []
        names, outputs = {key[0] for key in graph.work}, [task.key for task in graph.outputs]
        self._unfinished |= names
        try:
            watched = graph.work if self.progress.shown else []
            marks = [graph.add(_nothing, TaskRef(key), label="done").key for key in watched]
            wishes = self._pin(dict(zip(outputs, places, strict=False))) if places else {}
            tasks = _layered(graph.tasks | self._send(graph, owned), wishes)
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**40}):
                started = self.client.get(tasks, [*outputs, *marks], sync=False)
            owned += started
            with self._watching(graph, owned, started[len(outputs) :]):
                yield started[: len(outputs)]
            self._unfinished -= names
        finally:
            for future in owned:
                future.release()

    def _send(self, graph: Graph, owned: list[Future[Any]]) -> dict[Any, Any]:
        """Graph nodes for the data, after scattering what is large and not yet on a worker."""
        names, source = graph.lasting, id(graph.source)
        if names and source not in self._held:  # once it has gone, another source may get its id
            weakref.finalize(graph.source, self._held.pop, source, None)
        held = self._held.setdefault(source, {}) if names else {}
        nodes: dict[Any, Any] = {}
        batches: list[list[Any]] = [[]]
        size = 0
        for key, value in graph.data.items():
            if (sent := held.get(names.get(key))) and sent.status == "finished":
                nodes[key] = sent
            elif (own := sizeof(value)) < INLINE_BYTES:
                nodes[key] = DataNode(key, value)
            else:
                if (size := size + own) > SCATTER_BYTES:
                    batches.append([])
                    size = own
                batches[-1].append(key)
        for keys in filter(None, batches):
            await_workers(self.client)
            try:
                futures = self.client.scatter([graph.data[key] for key in keys], hash=False)
            except OSError as error:  # its worker has gone, or the last one has
                raise CommClosedError(f"cannot send data to a worker: {error}") from error
            for key, future in zip(keys, futures, strict=True):
                nodes[key] = future
                if key in names:
                    held[names[key]] = future
                else:
                    owned.append(future)
        return nodes

    def _pin(self, places: dict[Any, str]) -> dict[Any, list[str]]:
        """Those of the places that are still there."""
        present = await_workers(self.client)
        wishes = {key: [place] for key, place in places.items() if place in present}
        self._pinned = {place for (place,) in wishes.values()}
        return wishes

    @contextmanager
    def _watching(
        self, graph: Graph, owned: list[Future[Any]], marks: list[Future[Any]]
    ) -> Iterator[None]:
        """While the driver waits, show progress, and say so if workers have gone or paused."""
        stop = threading.Event()

        def watch() -> None:
            said, paused, ticks = False, frozenset[str](), 0
            while not stop.wait(0.2):
                self.progress.advance(graph, sum(mark.done() for mark in marks))
                if (ticks := ticks + 1) % 5 == 0:
                    with suppress(OSError, RuntimeError, AttributeError):  # the client is closing
                        workers = self.client.nthreads()
                        said = not workers and (said or say_waiting(self.client))
                        paused = paused if ticks % 25 else say_paused(self.client, paused)
                        # A task that was pinned, even loosely, and then found no worker at all is
                        # never given to a new one. Cancelling makes the step start again.
                        if workers and self._pinned and self._pinned.isdisjoint(workers):
                            self._pinned = set()
                            self.client.cancel(owned)

        self.progress.advance(graph, 0)
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            stop.set()


def _layered(tasks: dict[Any, Any], wishes: dict[Any, list[str]]) -> Any:
    """The graph, with loose wishes for where some tasks are to run.

    Given a plain dict, Dask would hash all of it, data included.
    """
    notes = {"workers": lambda key: wishes.get(key, []), "allow_other_workers": True}
    layer = MaterializedLayer(tasks, annotations=notes if wishes else None)
    return HighLevelGraph({"tasks": layer}, {"tasks": set()})


def _nothing(_: Any) -> None:
    return None


def _is_busy(names: set[str], dask_worker: Any) -> bool:
    state = dask_worker.state  # a task that is ready may start before its cancellation arrives
    keys = [task.key for task in (*state.executing, *state.ready)]
    return any(isinstance(key, tuple) and key[0] in names for key in keys)
