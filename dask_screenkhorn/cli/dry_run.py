"""`solve --dry-run`: what a solve would need, without reading the cost."""

import click
from dask.utils import format_bytes

from ..costs.cost import Cost
from ..costs.tiled import tiled
from ..options import complete
from ..runtime.runner import current_runner
from ..solvers.job import with_workdir
from .mending import Options
from .methods import Call, has_budget
from .options import print_json

SCREENKHORN_PASSES, USUAL_PASSES = 3, 10


def dry_run(given: Options, M: Cost, solver: Call) -> None:
    problem, needs = (
        solver.problem,
        with_workdir(solver.needs, complete({"workdir": given["workdir"]})),
    )
    with current_runner(False) as runner:
        budget, workdir = tiled(M).plan_memory(problem.reg, problem.support, runner, needs)
    # Screenkhorn with no budget goes on to the optimum, so only a budget limits the passes.
    limited = bool(has_budget(given) and needs.gathered)
    passes = SCREENKHORN_PASSES if limited else USUAL_PASSES if budget.returned else None
    size, smallest = passes and passes * budget.cost, budget.resources.smallest
    if given["as_json"]:
        home = "work store" if budget.gathered_in_store else "memory"
        figures = {
            "workers": len(budget.resources.workers),
            "threads_per_worker": smallest.threads,
            "worker_limit_bytes": smallest.limit,
            "tasks_per_pass": budget.layout.tasks,
            "tile_entries": budget.layout.tile_entries,
            "pass_bytes": budget.cost,
            "kept_bytes": budget.kept,
            "k_ij_bytes": budget.gathered,
            "k_ij_in": home if budget.gathered else None,
            "staged_bytes": budget.staged,
            "sketch_bytes": budget.returned,
            "worker_peak_bytes": budget.worker_peak,
            "driver_peak_bytes": budget.driver_peak,
            "expected_passes": passes,
            "passes_are_a_limit": limited,
            "bytes_to_read": size,
            "workdir": workdir and str(workdir),
        }
        print_json(figures)
        return
    click.echo(budget)
    if workdir:
        click.echo(f"{'work store':12} under {workdir}")
    if size:
        bound = "or fewer" if limited else "as is usual, though the data may need more"
        click.echo(f"{'to be read':12} about {format_bytes(size)}, in {passes} passes {bound}")
