"""Values that tasks have made and that stay with the workers, even as those come and go."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from dask.task_spec import TaskRef

from .graph import Graph
from .memory import UNEVEN, MemoryBudget
from .runner import Runner


class Holdings:
    """Each value is made again if it is lost, and moved if its worker has more than its share.

    They are freed with this object.
    """

    def __init__(self, name: str, site: Hashable) -> None:
        self.name, self.site = name, site
        self.handles: dict[Any, Any] = {}

    def ensure(
        self,
        runner: Runner,
        budget: MemoryBudget,
        sizes: Mapping[Any, int],
        make: Callable[[Graph, list[Any]], list[TaskRef]],
    ) -> tuple[dict[Any, str | None], list[Any]]:
        """Have a value for each key of `sizes`. Returns their workers, and the keys just made."""
        homes = self._homes(runner)
        places = deal(sizes, budget, homes)
        missing = [key for key in sizes if key not in homes]
        moving = [key for key in sizes if homes.get(key, places[key]) != places[key]]
        if not (missing or moving):
            return dict(homes), []

        def build() -> Graph:
            graph, held = Graph(self.name), self._homes(runner)
            absent = [key for key in (*missing, *moving) if key not in held]
            tasks = dict(zip(absent, make(graph, absent), strict=True))
            for key in (*missing, *moving):
                graph.output(tasks.get(key) or graph.add(_same, self.handles[key]))
            return graph

        made = runner.keep(build, [places[key] for key in (*missing, *moving)])
        self.handles.update(zip((*missing, *moving), made, strict=True))
        return dict(zip(self.handles, runner.homes([*self.handles.values()]), strict=True)), missing

    def release(self) -> None:
        """Free them now, even if a traceback still refers to them."""
        for handle in self.handles.values():
            if hasattr(handle, "release"):
                handle.release()
        self.handles = {}

    def _homes(self, runner: Runner) -> dict[Any, str]:
        found = zip(self.handles, runner.homes(list(self.handles.values())), strict=True)
        homes = {key: home for key, home in found if home is not None}
        self.handles = {key: self.handles[key] for key in homes}
        return homes


def deal(
    sizes: Mapping[Any, int], budget: MemoryBudget, homes: Mapping[Any, str]
) -> dict[Any, str]:
    """A worker for each value, by their threads and as far as their memory allows.

    A value stays at its home unless that worker has clearly more than its share.
    """
    threads = {worker.address: worker.threads for worker in budget.resources.workers}
    if len(threads) == 1:
        return {key: homes.get(key, next(iter(threads))) for key in sizes}
    load, places = dict.fromkeys(threads, 0), {}
    share = UNEVEN * sum(sizes.values()) / budget.resources.threads

    def burden(address: str, size: int) -> tuple[float, float]:
        after = load[address] + size
        return max(after - budget.spare[address], 0), after / threads[address]

    for key, size in sizes.items():
        home = homes.get(key, "")
        if home in load and load[home] + size <= max(share * threads[home], size):
            places[key], load[home] = home, load[home] + size
    for key in sorted(sizes.keys() - places.keys(), key=lambda key: (-sizes[key], key)):
        home = min(load, key=lambda at: (burden(at, sizes[key]), at != homes.get(key)))
        places[key], load[home] = home, load[home] + sizes[key]
    return places


def _same(value: Any) -> Any:
    return value
