"""Finding the pairs of points that share a group and are close, without visiting the others."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from ...arrays import Array
from ...kernels.tiles import ABSOLUTE, ARC, ROOT, SQUARED, dense
from ...runtime.graph import Graph
from ...runtime.layout import TASKS_PER_THREAD
from ...runtime.runner import Runner
from ...runtime.source import Reader
from ...runtime.tasks import check_cancelled, single_threaded_blas
from ..passes.pricing import Arcs
from ..points.clouds import Cloud
from .building import Collector, Run

# A k-d tree is quicker than blocks of distances up to so many dimensions, from so many pairs.
TREE_DIMENSIONS, LEAST_TREE = 6, 2**16
HEIGHT, WIDTH = 512, 2048  # of a block of distances
TASK_PAIRS = 2**20  # that a task should find
SLACK = 1 + 1e-6  # The tree looks this much further, and the costs themselves then decide.

Block = tuple[Array, Array]  # some sources and all the targets of their group


@dataclass(frozen=True)
class Finder:
    """Finds the pairs of a block that cost at most `max_cost`."""

    compare: Callable[[Array, Array], Reader]
    distance: int | None  # the kind that a tree can search by, if any
    factor: float
    dtype: np.dtype[np.floating]
    max_cost: float

    def __call__(self, x: Array, y: Array, rows: Array, cols: Array) -> Iterator[Arcs]:
        x, y = x[rows], y[cols]
        by_tree = self.distance is not None and len(x) * len(y) >= LEAST_TREE
        for i, j, costs in (self._by_tree if by_tree else self._by_blocks)(x, y):
            check_cancelled()
            yield Arcs(rows[i], cols[j], costs)

    def _by_blocks(self, x: Array, y: Array) -> Iterator[Arcs]:
        read = self.compare(x, y)
        for top, left in product(range(0, len(x), HEIGHT), range(0, len(y), WIDTH)):
            block = dense(read(slice(top, top + HEIGHT), slice(left, left + WIDTH)))
            i, j = np.divmod(found := np.flatnonzero(~(block > self.max_cost)), block.shape[1])
            yield Arcs(top + i, left + j, block.ravel()[found])

    def _by_tree(self, x: Array, y: Array) -> Iterator[Arcs]:
        from scipy.spatial import KDTree

        radius = max(self.max_cost, 0) / self.factor * SLACK
        if self.distance == SQUARED:
            radius = math.sqrt(radius)
        elif self.distance == ARC:  # the chord under it
            radius = 2 * math.sin(min(radius, math.pi) / 2) * SLACK
        down, across = (KDTree(own, balanced_tree=False) for own in (x, y))
        power = 1 if self.distance == ABSOLUTE else 2
        found = down.sparse_distance_matrix(across, radius, power, output_type="ndarray")
        costs = np.zeros(len(found))
        for k in range(x.shape[1]):  # a root that is squared again would break ties at the limit
            costs += np.abs(x[found["i"], k].astype(float) - y[found["j"], k]) ** power
        if self.distance in (ROOT, ARC):
            costs = np.sqrt(costs)
        if self.distance == ARC:
            costs = 2 * np.arcsin(np.minimum(costs / 2, 1))
        costs = (self.factor * costs).astype(self.dtype)
        yield Arcs(found["i"], found["j"], costs).pick(costs <= self.max_cost)


def neighbours(
    runner: Runner, cloud: Cloud, max_cost: float, groups: tuple[Array, Array], expected: float,
    collector: Collector,
) -> list[Run]:  # fmt: skip
    """Search each group by itself, in tasks that should each find a part of `expected` pairs."""
    few = cloud.x.shape[1] <= TREE_DIMENSIONS and not callable(cloud.metric)
    distance = cloud.distance if few and max_cost < np.inf else None
    finder = Finder(cloud.compare, distance, cloud.factor, cloud.dtype, max_cost)
    count = max(TASKS_PER_THREAD * runner.resources().threads, math.ceil(expected / TASK_PAIRS))
    tasks = _shared_out(groups, count)

    def build() -> Graph:
        graph = Graph("find pairs")
        given = finder, collector, 4 / len(tasks), graph.share(cloud.x), graph.share(cloud.y)
        graph.outputs = [graph.add(_search, *given, graph.share(blocks)) for blocks in tasks]
        return graph

    return runner.compute(build) if tasks else []


def _shared_out(groups: tuple[Array, Array], count: int) -> list[list[Block]]:
    """About `count` equal shares of the work: large groups are cut, and small ones joined."""
    number = max(int(own.max()) for own in groups) + 1
    down, across = (
        np.split(np.argsort(own, kind="stable"), np.cumsum(np.bincount(own, minlength=number))[:-1])
        for own in groups
    )
    blocks = [own for own in zip(down, across, strict=True) if len(own[0]) and len(own[1])]
    aim = max(sum(len(rows) * len(cols) for rows, cols in blocks) / count, HEIGHT * WIDTH)
    tasks: dict[int, list[Block]] = {}
    area = 0
    for rows, cols in blocks:
        for some in np.array_split(rows, min(math.ceil(len(rows) * len(cols) / aim), len(rows))):
            tasks.setdefault(int(area // aim), []).append((some, cols))
            area += len(some) * len(cols)
    return list(tasks.values())


def _search(
    find: Finder, collector: Collector, share: float, x: Array, y: Array, blocks: list[Block]
) -> Run:
    with single_threaded_blas:
        found = Arcs.joined(*(arcs for block in blocks for arcs in find(x, y, *block)))
    return collector.take(share, *found)
