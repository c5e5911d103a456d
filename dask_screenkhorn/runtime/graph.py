"""A pass as a Dask graph: a few tasks for each thread, and a tree that merges their results."""

import operator
import uuid
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import List, Task, TaskRef

from ..arrays import Array
from .layout import Band
from .passes import COLS, ROWS, WHOLE, Field, Pass, Results
from .source import Source
from .tasks import READS, Partial, Reading, blank, combine, visit_regions

# A few small results go straight to the driver, which saves a round of tasks.
DIRECT_TASKS, DIRECT_BYTES = 16, 2**26
FAN, WIDE_FAN, WIDE = 8, 2, 16  # results that a task merges, and fewer from this width on

READS_FIELD = {READS: Field(WHOLE, operator.add)}


class Graph:
    """Dask tasks and the data that they need, under keys that no other graph has had.

    A reused key would let a scheduler answer with an earlier result.
    """

    def __init__(self, name: str) -> None:
        self.name, self._token = name, uuid.uuid4().hex
        self.tasks: dict[Any, Any] = {}
        self.data: dict[Any, Any] = {}
        self.lasting: dict[Any, Hashable] = {}  # the source's names for its own data
        self.work: list[Any] = []  # keys of the tasks that progress is measured in
        self.outputs: list[TaskRef] = []
        self._shared: dict[Hashable, TaskRef] = {}
        self.source: Source | None = None  # what its readers read

    def add(self, function: Callable[..., Any], *args: Any, label: str | None = None) -> TaskRef:
        """Add a task: a main one, or with a `label` a small one that only handles results."""
        key = self._key(label or self.name)
        self.tasks[key] = Task(key, function, *args)
        if label is None:
            self.work.append(key)
        return TaskRef(key)

    def share(self, value: Any, name: Hashable = None) -> TaskRef:
        """Data that is sent once, however many tasks use it. With a `name`, it stays there."""
        if (known := name or id(value)) not in self._shared:
            self.data[key := self._key("data")] = value
            self._shared[known] = TaskRef(key)
            if name:
                self.lasting[key] = name
        return self._shared[known]

    def reader(self, source: Source, rows: slice, cols: slice) -> Any:
        """A task that gives the `Reader` of a region, with all that it depends on."""
        if self.source is not source:
            self.source = source
            self.tasks.update(source.graph())
        return source.reader(rows, cols, lambda name, value: self.share(value, name))

    def _key(self, label: str) -> tuple[str, int]:
        return f"{label.replace(' ', '_')}-{self._token}", len(self.tasks) + len(self.data)


class Region(NamedTuple):
    """A band of rows by a band of columns, and how a task gets at its tiles."""

    reader: Any  # its `Reader`, or a Dask task that gives that
    how: Reading
    rows: Band
    cols: Band
    home: str | None = None  # the worker that has it cached, if one does

    @classmethod
    def of(cls, reader: Any, how: Reading, rows: Band, cols: Band) -> "Region":
        """The region, with its own part of a whole pass's tile mask and of the source's blocks."""
        if how.tile_mask:
            how = how._replace(tile_mask=how.tile_mask.within(rows.place, cols.place))
        if how.edges:
            how = how._replace(edges=(_within(how.edges[0], rows), _within(how.edges[1], cols)))
        return cls(reader, how, rows, cols)

    @property
    def entries(self) -> int:
        tile_mask = self.how.tile_mask
        return tile_mask.entries if tile_mask else len(self.rows.index) * len(self.cols.index)


def _within(edges: Array, band: Band) -> Array:
    return edges[edges.searchsorted(band.span.start) : edges.searchsorted(band.span.stop, "right")]


def add_pass(
    graph: Graph, work: Pass, regions: list[Region], tasks: Callable[[str | None], int]
) -> Graph:
    """Add the tasks of a pass. `tasks(home)` is how many share the regions that have that home."""
    # Neighbouring tasks share a band of the side that has results, so those merge first.
    side = ROWS if any(field.side == ROWS for field in work.fields.values()) else COLS
    starts = [(region.rows, region.cols)[side].start for region in regions]
    order = sorted(range(len(regions)), key=starts.__getitem__)
    batches = _batches([regions[k] for k in order], tasks)
    points = sum(len(region.rows.index) + len(region.cols.index) for region in regions)
    direct = len(batches) <= DIRECT_TASKS and 8 * work.width * points <= DIRECT_BYTES
    send: Callable[[Band], Any] = (lambda band: band) if direct else graph.share

    work = replace(work, fields={**work.fields, **READS_FIELD}, rows={}, cols={}, tile_mask=None)
    parts = []
    for batch in batches:
        items = (List(own.reader, own.how, send(own.rows), send(own.cols)) for own in batch)
        parts.append(graph.add(visit_regions, work, *items))
    graph.outputs = parts if direct else _reduce(graph, work, parts, side, len(set(starts)))
    return graph


def _batches(regions: list[Region], tasks: Callable[[str | None], int]) -> list[list[Region]]:
    """The regions of each task: neighbours that have one home, in nearly equal shares of work."""
    by_home: dict[str | None, list[Region]] = defaultdict(list)
    for region in regions:
        by_home[region.home].append(region)
    batches: list[list[Region]] = []
    for home, own in by_home.items():
        if (count := tasks(home)) >= len(own):
            batches += [[region] for region in own]
            continue
        sizes = np.array([region.entries + 1 for region in own])
        turns = ((np.cumsum(sizes) - sizes / 2) * count / sizes.sum()).astype(int)
        batches += [[own[k] for k in np.flatnonzero(turns == turn)] for turn in np.unique(turns)]
    return batches


def _reduce(graph: Graph, work: Pass, parts: list[TaskRef], side: int, bands: int) -> list[TaskRef]:
    """Each group of tasks sends its results for `side` to the driver, and the rest up one tree."""
    fan = FAN if work.width < WIDE else WIDE_FAN
    merge, select = partial(combine, work.fields), partial(_select, work.fields, side)
    size = max(fan, len(parts) // bands)
    groups = [_tree(graph, merge, parts[k : k + size], fan) for k in range(0, len(parts), size)]
    own = [graph.add(select, True, group, label="band") for group in groups]
    rest = [graph.add(select, False, group, label="band") for group in groups]
    return [*own, _tree(graph, merge, rest, fan)]


def _tree(graph: Graph, merge: Callable[..., Any], parts: Sequence[TaskRef], fan: int) -> TaskRef:
    while len(parts) > 1:
        groups = (parts[k : k + fan] for k in range(0, len(parts), fan))
        parts = [graph.add(merge, *g, label="merge") if len(g) > 1 else g[0] for g in groups]
    return parts[0]


def _select(fields: Mapping[str, Field], side: int, on_side: bool, part: Partial) -> Partial:
    return {key: value for key, value in part.items() if (fields[key[0]].side == side) == on_side}


def assemble(work: Pass, shape: tuple[int, int], parts: Iterable[Partial]) -> Results:
    """On the driver: each field's value over all the bands, from the outputs of a pass's graph."""
    fields = {**work.fields, **READS_FIELD}
    merged, results = combine(fields, *parts), Results({READS: []})
    for name, start in sorted(merged):
        side, merge, empty = fields[name]
        value = merged.pop((name, start))
        if empty is None:
            results[name] = merge(results[name], value) if name in results else value
        elif len(value) == shape[side]:
            results[name] = np.require(value, requirements="W")  # read-only if it was sent here
        else:
            if name not in results:
                results[name] = blank(shape[side], value, empty)
            results[name][start : start + len(value)] = value
    return results
