"""The memory plan: what goes where, decided from the workers' limits before any work."""

import logging
from dataclasses import dataclass

import dask
import numpy as np
from dask.utils import format_bytes

from ..arrays import Array
from ..costs.cost import Cost
from ..costs.matrices import InMemory
from .layout import Layout, plan_layout
from .runner import Resources, driver_memory

log = logging.getLogger("dask_screenkhorn")

BASELINE = 320 * 2**20  # a Python process with Dask, zarr, SciPy and compiled kernels
CALM = 0.7  # of a worker's limit: above it Dask spills, and at 0.8 it pauses the worker
RESIDENT = 0.5  # of a worker's limit: the most that kept tiles may take
LARGEST_TILE = 2**24
TILE_COPIES = 5  # stored bytes, decoded, converted, selected, and a kernel's output
BLOCK_COPIES = 3  # stored bytes, decoded, and assembled
VECTOR_BYTES = 160  # per row or column: potentials, sums and scratch in a task; twice on the driver
OPTIMISER_BYTES = 700  # per variable of SciPy's L-BFGS-B, with its lists of bounds
# Per sketch entry on the driver: in a scheduler there, as records, and by rows for two iterates.
ENTRY_BYTES = 64
# Sketch entries for each row and each column. Without whole rows the sketch must steer both
# potentials, and twice the density saves a pass.
DENSITY, LEAST_DENSITY = 32, 4
SAMPLE = 500
LARGEST_SIDE = 2**31 - 1  # positions in a sketch have 32 bits
MOST_VARIABLES = 2**31 // 26  # L-BFGS-B indexes its workspace with 32 bits


@dataclass(frozen=True)
class Needs:
    """What a job asks for, beyond the tiles of a pass."""

    whole_rows: bool = False  # it gains from tiles that span all columns
    width: int = 1  # numbers held for each row and column, as when features are pushed
    kept: tuple[int, int] | None = None  # the shape of K_IJ
    sketch: bool = False
    workdir: bool = False  # the user named a work store


@dataclass(frozen=True)
class MemoryPlan:
    """Sizes in bytes, unless named otherwise."""

    resources: Resources
    layout: Layout
    tile_limit: int  # entries
    pass_bytes: int
    kept_bytes: int
    kept_in_store: bool
    staged_bytes: int  # of a matrix in the driver's memory that has to go through the work store
    density: int  # sketch entries for each row and each column
    sketch_bytes: int
    sample: int  # rows
    worker_peak: int
    driver_peak: int

    def summary(self) -> dict[str, int | str | None]:
        """The plan as plain values."""
        home = "work store" if self.kept_in_store else "memory"
        return {
            "workers": self.resources.workers,
            "threads_per_worker": self.resources.threads_per_worker,
            "worker_limit_bytes": self.resources.worker_bytes,
            "tasks_per_pass": len(self.layout.rows) * len(self.layout.cols),
            "tile_entries": self.layout.tile_entries,
            "pass_bytes": self.pass_bytes,
            "k_ij_bytes": self.kept_bytes,
            "k_ij_in": home if self.kept_bytes else None,
            "staged_bytes": self.staged_bytes,
            "sketch_bytes": self.sketch_bytes,
            "worker_peak_bytes": self.worker_peak,
            "driver_peak_bytes": self.driver_peak,
        }

    def __str__(self) -> str:
        s, r = self.summary(), self.resources
        where = "this process" if r.in_driver else f"{r.workers} workers"
        lines = {
            "workers": f"{where}, {r.threads} threads, {format_bytes(r.worker_bytes)} each",
            "a pass": f"{format_bytes(self.pass_bytes)} read or computed, in "
            f"{s['tasks_per_pass']:,} tasks, in tiles of up to {s['tile_entries']:,} entries",
            "K_IJ": self.kept_bytes and f"{format_bytes(self.kept_bytes)} in {s['k_ij_in']}",
            "cost": self.staged_bytes and f"{format_bytes(self.staged_bytes)} copied to work store",
            "sketch": self.sketch_bytes and f"up to {format_bytes(self.sketch_bytes)}",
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
    needed = 2 * VECTOR_BYTES * sum(shape)
    if needed > 2**26 and needed > (memory := driver_memory()):
        raise ValueError(
            f"the driver needs {format_bytes(needed)} for the {sum(shape):,} points of a "
            f"{shape[0]:,} × {shape[1]:,} problem, but has {format_bytes(memory)}. Give it more "
            "memory, or use fewer points"
        )


def plan_memory(
    cost: Cost, chosen: tuple[Array, Array], resources: Resources, needs: Needs
) -> MemoryPlan:
    """Size everything to fit, or raise a `ValueError` with the sizes and the mend."""
    source, item, points = cost.source, cost.dtype.itemsize, sum(map(len, chosen))
    limit, threads = resources.worker_bytes, resources.threads_per_worker
    room = int(CALM * limit) - BASELINE

    # Tasks get at most two thirds of a worker's room; the rest is for results and kept tiles.
    share = max(2 * room // (3 * threads), 2**22)
    tile_limit = min(LARGEST_TILE, share // (TILE_COPIES * item))
    tile_limit = min(tile_limit, int(dask.config.get("screenkhorn.tile-entries", tile_limit)))
    per_point = VECTOR_BYTES + source.bytes_per_point + 32 * needs.width
    side_limit = max(1, min(share // 2, 2**27) // per_point)
    # Whole rows of a matrix in memory can be used where they lie; a square tile must be copied.
    whole_rows = needs.whole_rows or bool(needs.kept and source.weightless)
    layout = plan_layout(source, chosen, resources.threads, tile_limit, side_limit, whole_rows)
    sides = sum(max(len(band.index) for band in bands) for bands in (layout.rows, layout.cols))
    tiles = TILE_COPIES * max(layout.tile_entries, tile_limit // 2 if needs.kept else 0)
    if layout.loads_regions:
        tiles = max(tiles, BLOCK_COPIES * layout.block_entries)
    scratch = threads * (tiles * item + sides * per_point)
    if BASELINE + scratch > 0.95 * limit:
        raise ValueError(
            f"a worker needs {format_bytes(BASELINE + scratch)} ({format_bytes(BASELINE)} for "
            f"Python and {threads} × {format_bytes(scratch // threads)} for tasks that read blocks "
            f"of {format_bytes(layout.block_entries * item)}), but its limit is "
            f"{format_bytes(limit)}. Give workers more memory or fewer threads, or store the cost "
            "in smaller chunks"
        )

    spare = max(0, min(int(RESIDENT * limit), room - scratch)) * resources.workers
    held = 0 if resources.in_driver else source.held_bytes
    staged = held if held > spare and isinstance(source, InMemory) else 0
    kept = item * needs.kept[0] * needs.kept[1] if needs.kept else 0
    in_store = bool(kept) and (needs.workdir or kept > spare - (held - staged))

    variables = sum(needs.kept or ())
    mapped = isinstance(source, InMemory) and source.mapped
    driver = BASELINE + (0 if mapped else source.held_bytes) + OPTIMISER_BYTES * variables
    driver += points * (2 * VECTOR_BYTES + 16 * needs.width)
    density = sample = 0
    if needs.sketch:  # it passes through the workers on its way to the driver
        free = 0.8 * resources.driver_bytes - driver - scratch * resources.in_driver
        free = min(free, max(spare - (held - staged), 2**26) * 4)
        most = DENSITY if layout.whole_rows else 2 * DENSITY
        density = int(np.clip(free // (ENTRY_BYTES * points), LEAST_DENSITY, most))
        sample = min(SAMPLE, ENTRY_BYTES * density * points // (3 * item * len(chosen[1])))
    sketch = ENTRY_BYTES * density * points
    driver += sketch

    resident = held - staged + (0 if in_store else kept)
    results = sketch // 3 + points * (VECTOR_BYTES + 16 * needs.width)
    if resources.in_driver:
        worker = driver = driver + scratch + resident
    else:  # regions are dealt out whole, so one worker may have more than its share
        worker = BASELINE + scratch + int(1.25 * (resident + results) / resources.workers)
    if max(source.shape) > LARGEST_SIDE or variables > MOST_VARIABLES:
        raise ValueError(
            f"the limits are {LARGEST_SIDE:,} points a side and {MOST_VARIABLES:,} for the sum of "
            f"the budgets; this problem is {source.shape[0]:,} × {source.shape[1]:,}"
        )
    if driver > resources.driver_bytes:
        raise ValueError(
            f"the driver needs {format_bytes(driver)} for {points:,} points, but has "
            f"{format_bytes(resources.driver_bytes)}. Give it more memory, or use fewer points, "
            "smaller budgets or fewer columns at a time"
        )
    whole = item * source.shape[0] * source.shape[1]
    plan = MemoryPlan(
        resources, layout, tile_limit, whole, kept, in_store, staged, density, sketch, sample,
        worker, driver,
    )  # fmt: skip
    log.info("memory plan for a %d × %d cost\n%s", *source.shape, plan)
    return plan
