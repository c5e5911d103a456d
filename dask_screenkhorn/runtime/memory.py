"""The memory budget: what goes where, decided from the workers' limits before any work."""

import logging
import math
import tempfile
from dataclasses import dataclass
from typing import NamedTuple

import dask
from dask.utils import format_bytes

from ..arrays import Array
from ..io.limits import driver_memory
from ..io.location import Location
from .layout import Layout, Limits, lay_out
from .runner import BASELINE, Resources, Runner, Worker
from .source import Matrix

log = logging.getLogger("dask_screenkhorn")

CALM = 0.7  # of a worker's limit: above it Dask spills, and at 0.8 it pauses the worker
RESIDENT = 0.5  # of a worker's limit: the most that tiles in memory may take
UNEVEN = 1.25  # regions are dealt out whole, so a worker may get this much more than its share
LARGEST_TILE = 2**24
LARGEST_RESULT = 2**22  # numbers that a task holds for one side of a region
TILE_COPIES = 5  # stored bytes, decoded, converted, selected, and a visit's output
BLOCK_COPIES = 3  # stored bytes, decoded, and assembled
VECTOR_BYTES = 160  # per row or column: vectors, results and scratch in a task; twice on the driver
LARGEST_SIDE = 2**31 - 1  # compiled code holds positions in 32 bits


@dataclass(frozen=True)
class Needs:
    """What a caller asks for, beyond the tiles of a pass. Sizes are in bytes."""

    whole_lines: bool = False  # it gains from tiles that span a whole side
    revisits: bool = False  # it makes several passes, so expensive tiles are worth caching
    width: int = 1  # numbers held for each row and column
    gathered: int = 0  # entries that it asks `Engine.gathered` for
    workdir: Location | None = None  # the user's folder or URL for a work store
    driver: int = 0  # that it holds on the driver
    #: The least and the most that it can use, on the driver, for what its passes send back.
    returned: tuple[int, int] = (0, 0)

    @property
    def iterates(self) -> bool:
        """Whether the caller makes enough passes to repay a copy of the matrix."""
        return self.revisits or self.returned[1] > 0


@dataclass(frozen=True)
class MemoryBudget:
    """Sizes in bytes, unless named otherwise."""

    resources: Resources
    layout: Layout
    tile_limit: int  # entries
    spare: dict[str, int]  # by worker, for tiles that stay in memory
    cost: int  # of the whole matrix
    staged: int = 0  # of a matrix in the driver's memory that has to go through the work store
    gathered: int = 0
    gathered_in_store: bool = False
    returned: int = 0  # on the driver, for what passes send back
    kept: int = 0  # of an expensive matrix that the tile cache may hold
    widest: int = 1  # numbers for each row and column that a pass has room for
    worker_peak: int = 0  # on the smallest
    driver_peak: int = 0

    def __str__(self) -> str:
        workers, threads = self.resources.workers, self.resources.threads
        where = "this process" if self.resources.in_driver else f"{len(workers)} workers"
        limits = sorted({worker.limit for worker in workers})
        each = " to ".join(map(format_bytes, sorted({limits[0], limits[-1]})))
        home = "work store" if self.gathered_in_store else "memory"
        lines = {
            "workers": f"{where}, {threads} threads, {each} each",
            "a pass": f"{format_bytes(self.cost)} read or computed, in {self.layout.tasks:,} "
            f"tasks, in tiles of up to {self.layout.tile_entries:,} entries",
            "kept": self.kept and f"{format_bytes(self.kept)} of the cost, made once",
            "gathered": self.gathered and f"{format_bytes(self.gathered)} in {home}",
            "cost": self.staged and f"{format_bytes(self.staged)} copied to work store",
            "sent back": self.returned and f"up to {format_bytes(self.returned)}",
            "peak memory": f"{format_bytes(self.worker_peak)} a worker, "
            f"{format_bytes(self.driver_peak)} on the driver",
        }
        return "\n".join(f"{name:12} {text}" for name, text in lines.items() if text)


def check_size(shape: tuple[int, int]) -> None:
    """Refuse a problem whose vectors cannot be held, before any of them is made."""
    if max(shape) > LARGEST_SIDE:
        raise ValueError(
            f"the limit is {LARGEST_SIDE:,} points a side; this problem is "
            f"{shape[0]:,} × {shape[1]:,}"
        )
    if (needed := 2 * VECTOR_BYTES * sum(shape)) > 2**26:
        _check_driver(needed, driver_memory(), shape)


def plan_memory(
    matrix: Matrix, chosen: tuple[Array, Array], runner: Runner, needs: Needs
) -> tuple[MemoryBudget, Location | None]:
    """The budget, and the folder for a work store if that needs one. It reads nothing."""
    budget = budget_memory(matrix, chosen, runner.resources(), needs)
    return budget, find_workdir(budget, needs.workdir)


def find_workdir(budget: MemoryBudget, workdir: Location | None) -> Location | None:
    """The folder for a work store, if the budget needs one: the user's, else a temporary one."""
    size, resources = budget.staged + budget.gathered * budget.gathered_in_store, budget.resources
    if size and not workdir:
        if not resources.on_driver_host:
            raise ValueError(
                f"{format_bytes(size)} of tiles do not fit beside the work of "
                f"{len(resources.workers)} workers of {format_bytes(resources.smallest.limit)}. "
                "Pass a workdir that they all can see, add workers, or lower the budgets"
            )
        workdir = Location.of(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    if workdir:
        workdir.check_room(size, "the work store (workdir)")
    return workdir if size else None


def budget_memory(
    matrix: Matrix,
    chosen: tuple[Array, Array],
    resources: Resources,
    needs: Needs,
    breaks: tuple[Array, Array] | None = None,
) -> MemoryBudget:
    """Size everything to fit, or raise a `ValueError` with the sizes and what to change."""
    sizes = _Sizes(matrix, chosen, resources, needs)
    limits = sizes.limits()._replace(breaks=breaks)
    budget = sizes.divide(limits)
    if budget.kept:  # cached tiles are best cut otherwise
        share = budget.kept / sizes.chosen_bytes
        other = sizes.divide(limits._replace(cached=share))
        fits = other.kept >= budget.kept and not sizes.overloaded(other)
        budget = other if fits else sizes.divide(limits._replace(cached=min(share, 0.99)))
    sizes.check(budget)
    log.info("memory plan for a %d × %d cost\n%s", *matrix.shape, budget)
    return budget


class _Sizes(NamedTuple):
    """The arithmetic of one budget."""

    matrix: Matrix
    chosen: tuple[Array, Array]
    resources: Resources
    needs: Needs

    @property
    def points(self) -> int:
        return sum(map(len, self.chosen))

    @property
    def chosen_bytes(self) -> int:
        return self.matrix.dtype.itemsize * math.prod(map(len, self.chosen))

    @property
    def bytes_per_point(self) -> int:
        return VECTOR_BYTES + self.matrix.source.bytes_per_point + 32 * self.needs.width

    def limits(self) -> Limits:
        """Tasks get at most two thirds of a worker's room; the rest is for results and tiles."""
        matrix, resources, needs = self.matrix, self.resources, self.needs
        share = max(min(2 * _room(w) // (3 * w.threads) for w in resources.workers), 2**22)
        tile = min(LARGEST_TILE, share // (TILE_COPIES * matrix.dtype.itemsize))
        tile = min(tile, int(dask.config.get("screenkhorn.tile-entries", tile)))
        side = min(min(share // 2, 2**29) // self.bytes_per_point, LARGEST_RESULT // needs.width)
        if matrix.source.listed:  # its tiles are small, and span a side
            side = share // self.bytes_per_point
        # Whole rows of a matrix in memory can be used where they lie; a square tile must be copied.
        lines = needs.whole_lines or bool(needs.gathered and matrix.source.weightless)
        return Limits(
            resources.threads, tile, max(side, 1), lines, adjusted=bool(matrix.adjustments)
        )

    def task_bytes(self, layout: Layout, tile_limit: int) -> int:
        entries = TILE_COPIES * max(
            layout.tile_entries, tile_limit // 2 * bool(self.needs.gathered)
        )
        if layout.loads_regions:
            entries = max(entries, BLOCK_COPIES * layout.block_entries)
        return entries * self.matrix.dtype.itemsize + layout.points * self.bytes_per_point

    def divide(self, limits: Limits) -> MemoryBudget:
        """Share out memory: to tasks, the source, gathered tiles, results, and last the cache."""
        source, needs, resources = self.matrix.source, self.needs, self.resources
        layout, item = lay_out(source, self.chosen, limits), self.matrix.dtype.itemsize
        task = self.task_bytes(layout, limits.tile)
        spare = {w.address: _spare(w, task) for w in resources.workers}
        free = sum(spare.values())

        sent = 0 if resources.in_driver else source.held_bytes
        staged = sent if sent > free and source.stageable else 0
        resident, gathered = sent - staged, item * needs.gathered
        # A folder's files stay in the page cache. From a URL, each pass would fetch them again.
        folder = bool(needs.workdir and needs.workdir.is_local)
        in_store = bool(gathered) and (folder or gathered > free - resident)
        resident += 0 if in_store else gathered

        driver = self.driver_base() + task * resources.threads * resources.in_driver
        room = min(int(0.8 * resources.driver_bytes) - driver, 4 * max(free - resident, 2**26))
        returned = min(max(room, needs.returned[0]), needs.returned[1])
        results = returned // 3 + self.points * (VECTOR_BYTES + 16 * needs.width)

        kept = 0
        if needs.revisits and source.expensive and not staged:
            left = free - resident - sum(worker.used for worker in resources.workers)
            if resources.in_driver:
                kept = min(left, int(CALM * resources.driver_bytes) - driver - returned - resident)
            else:
                kept = int(left / UNEVEN) - results
            kept = min(max(kept, 0), self.chosen_bytes)

        driver += returned + (resident + kept) * resources.in_driver
        worker = self.worker_peak(task, spare, resident + kept, results)
        worker = driver if resources.in_driver else worker
        return MemoryBudget(
            resources, layout, limits.tile, spare, item * source.size, staged=staged,
            gathered=gathered, gathered_in_store=in_store, returned=returned, kept=kept,
            widest=self.widest(layout), worker_peak=worker, driver_peak=driver,
        )  # fmt: skip

    def widest(self, layout: Layout) -> int:
        """A pass whose visits make no copies of their tiles can use that room for its results."""
        room = min(_room(worker) // (2 * worker.threads) for worker in self.resources.workers)
        return max(room // (32 * layout.points), self.needs.width)

    def driver_base(self) -> int:
        source = self.matrix.source
        held = 0 if source.mapped else source.held_bytes
        vectors = self.points * (2 * VECTOR_BYTES + 16 * self.needs.width)
        return BASELINE + held + vectors + self.needs.driver

    def worker_peak(self, task: int, spare: dict[str, int], tiles: int, results: int) -> int:
        """Tiles are dealt by threads, but to no worker beyond its room while others have some."""
        smallest = self.resources.smallest
        share, room = UNEVEN * smallest.threads / self.resources.threads, spare[smallest.address]
        held = max(min(share * tiles, room), tiles - (sum(spare.values()) - room))
        return BASELINE + task * smallest.threads + int(held + share * results)

    def overloaded(self, budget: MemoryBudget) -> Worker | None:
        task = self.task_bytes(budget.layout, budget.tile_limit)
        workers = self.resources.workers
        return next((w for w in workers if BASELINE + w.threads * task > 0.95 * w.limit), None)

    def check(self, budget: MemoryBudget) -> None:
        if worker := self.overloaded(budget):
            task = self.task_bytes(budget.layout, budget.tile_limit)
            block = budget.layout.block_entries * self.matrix.dtype.itemsize
            raise ValueError(
                f"a worker needs {format_bytes(BASELINE + worker.threads * task)} "
                f"({format_bytes(BASELINE)} for Python and {worker.threads} × {format_bytes(task)} "
                f"for tasks that read blocks of {format_bytes(block)}), but its limit is "
                f"{format_bytes(worker.limit)}. Give workers more memory or fewer threads, or "
                "store the cost in smaller chunks"
            )
        _check_driver(budget.driver_peak, self.resources.driver_bytes, self.matrix.shape)


def _room(worker: Worker) -> int:
    return int(CALM * worker.limit) - BASELINE


def _spare(worker: Worker, task: int) -> int:
    return max(0, min(int(RESIDENT * worker.limit), _room(worker) - worker.threads * task))


def _check_driver(needed: int, memory: int, shape: tuple[int, int]) -> None:
    if needed > memory:
        raise ValueError(
            f"the driver needs {format_bytes(needed)} for {sum(shape):,} points ({shape[0]:,} × "
            f"{shape[1]:,}), but has {format_bytes(memory)}. Give it more memory, or use fewer "
            "points, smaller budgets or fewer columns at a time"
        )
