"""Stores that are larger than the workers' memory, and than the machine's."""

import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import dask_screenkhorn as ds
from dask_screenkhorn.checks import make_problem
from dask_screenkhorn.options import complete
from dask_screenkhorn.runtime.runner import current_runner
from dask_screenkhorn.solvers.exact.solver import exact_needs
from dask_screenkhorn.solvers.job import with_workdir
from dask_screenkhorn.solvers.screenkhorn.screening import budget_counts
from dask_screenkhorn.solvers.screenkhorn.solver import screenkhorn_needs
from dask_screenkhorn.solvers.sinkhorn.sampling import sinkhorn_needs

from .measure import gigabytes, peak_memory, table, timed, workers
from .problems import colours


def run(folder, limit, name, budget):
    cost, reg = ds.open_cost(folder / "cost.zarr"), 0.1 if name == "screenkhorn" else 0.01
    problem = make_problem(None, None, cost, reg)
    needs, arguments = {
        "screenkhorn": (
            screenkhorn_needs(problem, budget_counts(problem, budget, budget), True),
            (reg, budget, budget),
        ),
        "sinkhorn": (sinkhorn_needs(problem), (reg,)),
        "emd": (exact_needs(problem, cost), ()),
    }[name]
    solver = partial(getattr(ds, name), None, None, cost, *arguments, workdir=folder)
    with workers(2, limit) as client:
        with current_runner() as runner:
            needs = with_workdir(needs, complete({"workdir": folder}))
            plan, _ = cost.plan_memory(reg, problem.support, runner, needs)
        pids = client.run(os.getpid)
        with peak_memory([None, *pids.values()]) as (peaks):
            seconds, found = timed(solver)
        spilled = client.run(lambda dask_worker: dask_worker.data.spilled_total.disk)
        calm = client.run(os.getpid) == pids and not any(spilled.values())
    driver, worker, kept = peaks[0], max(peaks[1:]), gigabytes(plan.gathered)
    assert found.converged
    assert calm, "a worker was restarted, or spilled to disk"
    return [
        f"{cost.shape[0]:,}², {gigabytes(plan.cost)}", limit,
        f"`{name}`, " + (f"reg = {reg}" if arguments else f"gap {found.gap:.0e}")
        + (f", budget {budget}, K_IJ {kept}" if found.screening else ""),
        f"{found.passes:.0f}", f"{seconds:.0f} s", f"{found.marginal_error:.2g}",
        f"{gigabytes(worker)} / {gigabytes(plan.worker_peak)}",
        f"{gigabytes(driver)} / {gigabytes(plan.driver_peak)}",
    ]  # fmt: skip


def rows(n, limit, budget):
    with tempfile.TemporaryDirectory() as name:
        folder, needed = Path(name), 4 * n * n * (1 + budget**2) + 2e9
        if shutil.disk_usage(folder).free < needed:
            sys.exit(f"this needs {gigabytes(needed)} of free disk; set TMPDIR")
        with workers(2):
            ds.PointCloud(*colours(n)[:2], scale=3).to_zarr(folder / "cost.zarr")
        for solver in ("screenkhorn", "sinkhorn", "emd"):
            yield (row := run(folder, limit, solver, budget))
            print(row, file=sys.stderr, flush=True)


if __name__ == "__main__":
    header = ["Store", "Limit", "Solver", "Passes", "Time", "Marginal error"]
    header += ["Worker peak / plan", "Driver peak / plan"]
    table(header, [*rows(24_000, "700MB", 0.7), *rows(100_000, "2GB", 0.5)])
