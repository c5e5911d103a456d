"""A Dask graph under construction."""

import uuid
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

from dask.task_spec import Task, TaskRef

from ..costs.cost import Source

Key: TypeAlias = tuple[str, int]


class Graph:
    """Tasks and the data that they need, under keys that no other graph has had.

    A reused key would let a scheduler answer with an earlier result.
    """

    def __init__(self, name: str) -> None:
        self.name, self._token = name, uuid.uuid4().hex
        self.tasks: dict[Any, Any] = {}
        self.data: dict[Key, Any] = {}
        self.lasting: dict[Hashable, Key] = {}  # data that later graphs will need again
        self.work: list[Key] = []  # the tasks that progress is measured in
        self.outputs: list[Key] = []
        self._sources: set[int] = set()

    def include(self, tasks: Mapping[Any, Any]) -> None:
        self.tasks.update(tasks)

    def add(self, function: Callable[..., Any], *args: Any, label: str | None = None) -> TaskRef:
        """Add a task: a main one, or with a `label` a small one that shuffles results."""
        key = self._key(label or self.name)
        self.tasks[key] = Task(key, function, *args)
        if label is None:
            self.work.append(key)
        return TaskRef(key)

    def share(self, value: Any) -> TaskRef:
        """Data for this graph alone, sent once however many tasks use it."""
        self.data[key := self._key("data")] = value
        return TaskRef(key)

    def hold(self, name: Hashable, value: Any) -> TaskRef:
        """Data that is the same whenever it has this name, and so can stay on the workers."""
        if name not in self.lasting:
            self.lasting[name] = self.share(value).key  # type: ignore[assignment]
        return TaskRef(self.lasting[name])

    def reader(self, source: Source, rows: slice, cols: slice) -> Any:
        """A task that gives the `Reader` of a region, with all that it depends on."""
        if id(source) not in self._sources:
            self._sources.add(id(source))
            self.include(source.graph())
        return source.reader(rows, cols, lambda name, value: self.hold((id(source), name), value))

    def output(self, task: TaskRef) -> None:
        self.outputs.append(task.key)  # type: ignore[arg-type]

    def _key(self, label: str) -> Key:
        return f"{label.replace(' ', '_')}-{self._token}", len(self.tasks) + len(self.data)
