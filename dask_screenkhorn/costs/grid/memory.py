"""The memory plan of a cost on a grid: the driver's vectors, and the blocks that workers get."""

import math

import dask
from dask.utils import format_bytes

from ...io.limits import sides
from ...runtime.memory import CALM, Needs, log
from ...runtime.runner import BASELINE, Runner
from ..cost import Room
from .cells import Cells
from .products import Blocks

POINT_BYTES = 176  # on the driver for each point of either side: 22 vectors of a solve
BOX_BYTES = 64  # on the driver for each cell: the weights and marginals, and a product's arrays
TASK_BYTES = 64  # for each cell of a block: as sent, its sums and shifts, and the result as sent
SMALL_BLOCK, LARGEST_BLOCK = 2**18, 2**20  # cells; below the first, scheduling outweighs the work
# A product over fewer cells than this takes the driver less time than sending them out would.
LEAST_SENT = 2**22


def check_driver(box: tuple[int, ...], points: int, memory: int, further: int = 0) -> int:
    """Return the bytes that the driver needs for so many cells with weight, or refuse them."""
    needed = BASELINE + BOX_BYTES * math.prod(box) + POINT_BYTES * points + further
    if needed > max(memory, BASELINE + 2**26):
        weighted = f" in which {points:,} cells of the two sides have weight" * bool(points)
        raise ValueError(
            f"the driver needs {format_bytes(needed)}{'' if points else ' or more'} for a grid of "
            f"{sides(box)}{weighted}, but has {format_bytes(memory)}. Give it more memory, or use "
            "a coarser grid"
        )
    return needed


def plan_blocks(
    cells: tuple[Cells, Cells], runner: Runner, needs: Needs
) -> tuple[Blocks | None, Room]:
    """Size the blocks to fit, or raise a `ValueError` with the sizes and what to change."""
    resources, points = runner.resources(), cells[0].count + cells[1].count
    box = tuple(map(max, cells[0].shape, cells[1].shape))
    further = 16 * (needs.width - 1) * points + needs.driver
    driver = check_driver(box, points, resources.driver_bytes, further)
    left = int(0.8 * resources.driver_bytes) - driver
    room = Room(max(left, 2**26), width=max(left // (32 * points), needs.width))
    share = min((int(CALM * w.limit) - BASELINE) // (2 * w.threads) for w in resources.workers)
    most = min((int(0.95 * w.limit) - BASELINE) // w.threads for w in resources.workers)
    size = min(max(share // TASK_BYTES, SMALL_BLOCK), LARGEST_BLOCK, max(most // TASK_BYTES, 2**14))
    setting = dask.config.get("screenkhorn.tile-entries", None)
    if math.prod(box) <= (kept := min(LEAST_SENT, int(setting or LEAST_SENT))):
        return None, room
    size = min(size, int(setting or size))
    task = TASK_BYTES * max(size, *box)
    for worker in resources.workers:
        if BASELINE + worker.threads * task > 0.95 * worker.limit:
            raise ValueError(
                f"a worker needs {format_bytes(BASELINE + worker.threads * task)} for blocks of "
                f"whole lines of a grid of {sides(box)}, but its limit is "
                f"{format_bytes(worker.limit)}. Give workers more memory or fewer threads"
            )
    log.info(
        "memory plan for a grid of %s\nblocks of %s cells, %s a task, %s on the driver",
        sides(box), f"{size:,}", format_bytes(task), format_bytes(driver),
    )  # fmt: skip
    blocks = Blocks(runner, kept, size, 2 * resources.threads)
    return blocks, room._replace(threads=resources.threads)
