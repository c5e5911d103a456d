"""Planning a pass over 10⁶ × 10⁶ entries, and a model of its time on clusters we do not have."""

import tempfile

import dask
import numpy as np
import zarr

import dask_screenkhorn as ds
from dask_screenkhorn.engine.engine import Engine
from dask_screenkhorn.engine.memory import plan_memory
from dask_screenkhorn.engine.runner import Resources
from dask_screenkhorn.solvers.sinkhorn import steps
from dask_screenkhorn.solvers.sinkhorn.solver import sinkhorn_needs
from dask_screenkhorn.transport.sums import plan_sums

from .measure import table, timed, verdict, workers
from .problems import colours

N, SMALL, THREADS, LINK = 10**6, 30_000, 4, 1.25e9  # the link is assumed: 10 Gbit/s


class Planned(Exception):
    """Carries a graph out of the engine in place of running it."""


class Planner:
    def compute(self, build):
        raise Planned(build())


def plan_pass(chunk, count):
    """Seconds to plan, the tasks, the tiles, and the bytes of marginals that reach the driver."""
    with tempfile.TemporaryDirectory() as folder:
        zarr.create_array(folder, shape=(N, N), chunks=(chunk, chunk), dtype="float32")
        cost = ds.open_cost(folder)

    def build():
        resources = Resources(count, THREADS, 16 * 2**30, 64 * 2**30)
        plan = plan_memory(cost, (np.arange(N),) * 2, resources, sinkhorn_needs("screened"))
        try:
            plan_sums(Engine(Planner(), cost, plan.layout), np.zeros(N), np.zeros(N), 1.0)
        except Planned as planned:
            return plan, planned.args[0]

    seconds, (plan, graph) = timed(build)
    sides = plan.layout.rows, plan.layout.cols
    bands = [{band.start: len(band.index) for band in side} for side in sides]
    keys = [graph.tasks[key].args[0] for key in graph.outputs]
    returned = sum((24, 8)[side] * bands[side][start] for side, start in keys if side < 2)
    tiles = np.prod([sum(len(band.cuts) - 1 for band in side) for side in sides])
    return seconds, len(graph.tasks) + len(graph.data), tiles, returned, plan


def measured_costs():
    """Seconds for an entry on one thread, for a task on the scheduler, and for a sketch entry."""
    spent, step = [], steps.sketch_step

    def timing(point, *arguments):
        seconds, result = timed(lambda: step(point, *arguments))
        spent.append(seconds / len(point.sums.sketch.values))
        return result

    with tempfile.TemporaryDirectory() as folder:
        ds.PointCloud(*colours(SMALL)[:2], scale=3).to_zarr(folder)
        steps.sketch_step = timing
        with dask.config.set(num_workers=1):
            found = ds.sinkhorn(None, None, folder, 0.01)
    entry = np.median(np.diff([record["seconds"] for record in found.history])) / SMALL**2
    with workers(2) as client:
        task = timed(lambda: client.gather(client.map(abs, range(4000), pure=False)), 2)[0] / 4000
    return entry, task, np.mean(spent)


if __name__ == "__main__":
    with dask.config.set({"screenkhorn.tile-entries": 2**20}):
        plans = [plan_pass(1000, 100)]
    plans.append(plan_pass(2048, 100))
    table(
        ["Tiles", "Planned in", "Tasks", "Marginals sent to the driver", "Target"],
        [
            [f"{tiles:,}", f"{seconds:.1f} s", f"{tasks:,}", f"{returned / 1e6:.0f} MB",
             f"10⁵ tasks: {verdict(tasks <= 1e5)}"]
            for seconds, tasks, tiles, returned, _ in plans
        ],
    )  # fmt: skip
    entry, task, sparse = measured_costs()
    print(
        f"**A model, not a measurement.** Measured here: {entry * 1e9:.2f} ns an entry on one",
        f"thread, {task * 1e3:.2f} ms a task on the scheduler, and {sparse * 1e9:.0f} ns a sketch",
        f"entry for a step on the driver. Assumed: {THREADS} threads a worker, storage that keeps",
        "up with them, and 10 Gbit/s to the driver. An iteration of the exact solver then takes:\n",
    )
    rows = []
    for count in (10, 100, 1000):
        _, tasks, _, _, plan = plan_pass(2048, count)
        entries = plan.density * 2 * N
        parts = {
            "workers": entry * N * N / (count * THREADS),
            "scheduler": task * tasks,
            "driver's sketch step": entries * (sparse + 12 / LINK),
        }
        whole = max(parts["workers"], parts["scheduler"]) + parts["driver's sketch step"]
        rate = 4 * N * N / parts["workers"] / 1e9
        rows.append(
            [
                f"{count:,}",
                *(f"{s:.0f} s" for s in (*parts.values(), whole)),
                f"{rate:,.0f} GB/s",
                max(parts, key=parts.get),
            ]
        )
    table(
        [
            "Workers",
            "Tiles",
            "Scheduler",
            "Sketch step",
            "Iteration",
            "Storage needed",
            "Bottleneck",
        ],
        rows,
    )
