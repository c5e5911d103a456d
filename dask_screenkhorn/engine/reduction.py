"""A pass as a graph: a few tasks for each thread, whose results are merged between workers."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import List, TaskRef

from .folding import Cutting, Partial, combine, fold
from .graph import Graph
from .layout import Band
from .passes import COLS, ROWS, Field, Pass
from .tiles import Strip

# A few small results go straight to the driver, which saves a round of tasks.
DIRECT_TASKS, DIRECT_BYTES = 16, 2**26
FAN, WIDE_FAN, WIDE = 8, 2, 16  # results that a task merges, and fewer from this width on


class Region(NamedTuple):
    """A row band by a column band, and how a task gets at it."""

    rows: Band
    cols: Band
    reader: Any  # a task that gives its `Reader`
    cutting: Cutting
    home: Hashable = None  # the worker that holds its tiles, if one does

    @property
    def entries(self) -> int:
        cover = self.cutting.cover
        return cover.entries if cover else len(self.rows.index) * len(self.cols.index)


def add_pass(
    graph: Graph,
    work: Pass,
    regions: list[Region],
    tasks: Callable[[Hashable], int],
    strip: Callable[[int, Band], Strip],
) -> None:
    """`tasks(home)` is how many tasks share the regions that have that home."""
    # Neighbouring tasks share a band of the side that has results, so those merge first.
    side = ROWS if any(field.side == ROWS for field in work.fields.values()) else COLS
    regions = sorted(regions, key=lambda region: (region.rows, region.cols)[side].start)
    batches = _batches(regions, tasks)
    points = sum(len(region.rows.index) + len(region.cols.index) for region in regions)
    direct = len(batches) <= DIRECT_TASKS and 8 * work.width * points <= DIRECT_BYTES
    shared: dict[tuple[int, int], Any] = {}

    def share(axis: int, band: Band) -> Any:
        if (key := (axis, band.start)) not in shared:
            shared[key] = strip(axis, band) if direct else graph.share(strip(axis, band))
        return shared[key]

    bare, folds = replace(work, rows={}, cols={}, cover=None), []
    for batch in batches:
        items = (List(r.reader, r.cutting, share(ROWS, r.rows), share(COLS, r.cols)) for r in batch)
        folds.append(graph.add(fold, bare, *items))
    bands = sum(axis == side for axis, _ in shared)
    for result in folds if direct else _reduce(graph, work, folds, side, bands):
        graph.output(result)


def _batches(regions: list[Region], tasks: Callable[[Hashable], int]) -> list[list[Region]]:
    """Runs of regions that have one home, of nearly equal work."""
    by_home: dict[Hashable, list[Region]] = defaultdict(list)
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


def _reduce(graph: Graph, work: Pass, folds: list[TaskRef], side: int, bands: int) -> list[TaskRef]:
    """Each group of tasks sends its own bands to the driver, and the rest up one tree."""
    fan = FAN if work.width < WIDE else WIDE_FAN
    merge, select = partial(combine, work.fields), partial(_select, work.fields, side)
    size = max(fan, len(folds) // bands)
    groups = [_tree(graph, merge, folds[k : k + size], fan) for k in range(0, len(folds), size)]
    own = [graph.add(select, True, group, label="band") for group in groups]
    rest = [graph.add(select, False, group, label="band") for group in groups]
    return [*own, _tree(graph, merge, rest, fan)]


def _tree(graph: Graph, merge: Callable[..., Any], parts: Sequence[TaskRef], fan: int) -> TaskRef:
    while len(parts) > 1:
        groups = (parts[k : k + fan] for k in range(0, len(parts), fan))
        parts = [graph.add(merge, *g, label="merge") if len(g) > 1 else g[0] for g in groups]
    return parts[0]


def _select(fields: Mapping[str, Field], side: int, on_side: bool, part: Partial) -> Partial:
    names = {name for name, field in fields.items() if field.side == side}
    return {key: value for key, value in part.items() if (key[0] in names) == on_side}
