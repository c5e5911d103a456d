"""A model of an iteration on 10⁶ × 10⁶ entries, for clusters we do not have, and its check."""

import tempfile
from unittest.mock import patch

import dask
import numpy as np
import psutil

import dask_screenkhorn as ds
from dask_screenkhorn.costs.passes.marginals import Request
from dask_screenkhorn.costs.tiled import TiledCost
from dask_screenkhorn.runtime.runner import LocalRunner, Resources, Worker
from dask_screenkhorn.runtime.source import Matrix
from dask_screenkhorn.solvers.sinkhorn import steps
from dask_screenkhorn.solvers.sinkhorn.sampling import Sketcher

from .emulation import NEEDS, THREADS, Blank, N, iteration
from .measure import table, timed, workers
from .problems import colours

SMALL, LINK = 30_000, 1.25e9  # the link is assumed: 10 Gbit/s


class Planned(Exception):
    """Carries a graph out of the engine in place of running it."""


class Planner(LocalRunner):
    def __init__(self, count):
        super().__init__()
        self.count = count

    def resources(self):
        found = tuple(Worker(str(k), THREADS, 16 * 2**30) for k in range(self.count))
        return Resources(found, 64 * 2**30)

    def compute(self, build):
        raise Planned(build())


def measured_costs():
    """Seconds for an entry on one thread, for a task on the scheduler, and for a sketch entry."""
    spent, step = [], steps.sketch_step

    def timing(point, *arguments):
        seconds, result = timed(lambda: step(point, *arguments))
        if point.marginals.sketch.shape[0] == SMALL:  # not those of the starting sample
            spent.append(seconds / point.marginals.sketch.size)
        return result

    with tempfile.TemporaryDirectory() as folder:
        ds.PointCloud(*colours(SMALL)[:2], scale=3).to_zarr(folder)
        with dask.config.set(scheduler="sync"), patch.object(steps, "sketch_step", timing):
            found = ds.sinkhorn(None, None, folder, 0.01)
    entry = np.median(np.diff([record["seconds"] for record in found.history])) / SMALL**2
    with workers(2) as client:
        task = timed(lambda: client.gather(client.map(abs, range(4000), pure=False)), 2)[0] / 4000
    return entry, task, np.mean(spent)


def plan(count):
    """The tasks that sum tiles, all the tasks, and the entries of a sketch."""
    cost = TiledCost(Matrix(Blank())).on(Planner(count), NEEDS)
    try:
        cost.marginals(Request(np.zeros(N), np.zeros(N), 1.0))
    except Planned as planned:
        (graph,) = planned.args
    entries = 2 * N * Sketcher.within(cost).density
    return len(graph.work), len(graph.tasks) + len(graph.data), entries


def model(count, entry, task, sparse):
    """The tasks, and seconds for the tiles, the scheduler and the driver."""
    sums, tasks, entries = plan(count)
    rounds = -(-sums // (count * THREADS))
    return tasks, entry * N * N / sums * rounds, task * tasks, entries * (sparse + 12 / LINK)


def main():
    entry, task, small = measured_costs()
    emulated = {count: iteration(count, entry) for count in (8, 32, 64)}
    large = float(np.median([own.driver / plan(count)[2] for count, own in emulated.items()]))
    print(
        f"Measured here: {entry * 1e9:.2f} ns an entry on one thread, and {task * 1e3:.2f} ms a",
        f"task on the scheduler. The step takes {small * 1e9:.0f} ns a sketch entry at {SMALL:,}",
        "points. At a million, where the vectors no longer fit the cache, receiving a sketch and",
        f"stepping on it take {large * 1e9:.0f} ns an entry, and the model uses that.\n",
    )
    rows = []
    for count in (8, 10, 32, 64, 100, 1000):
        tasks, tiles, scheduler, driver = model(count, entry, task, large)
        seconds = [tiles, scheduler, driver, max(tiles, scheduler) + driver]
        row = [f"{count:,}", f"{tasks:,}", *(f"{own:.1f} s" for own in seconds)]
        if own := emulated.get(count):
            row += [f"{own.tiles + own.driver:.1f} s", f"{own.busy / psutil.cpu_count():.1f} s"]
        rows.append([*row, "", ""][:8])
    header = ["Workers", "Tasks", "Tiles", "Scheduler", "Driver", "Iteration, modelled"]
    table([*header, "Iteration, emulated", "Cores busy with messages"], rows)


if __name__ == "__main__":
    main()
