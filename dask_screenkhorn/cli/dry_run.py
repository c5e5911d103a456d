"""`solve --dry-run`: what a solve would need, without reading the cost."""

from typing import Any

import click
from dask.utils import format_bytes

from ..engine.current import current_runner
from ..engine.memory import MemoryBudget
from ..solvers.job import Task, prepare
from ..solvers.settings import Settings
from ..transport.problem import Problem
from . import options

SCREENKHORN_PASSES, USUAL_PASSES = 3, 10


def dry_run(given: dict[str, Any], M: Any, problem: Problem, task: Task, settings: Settings) -> int:
    with current_runner(False) as runner:
        budget, workdir = prepare(runner, task, M, problem, settings)
    passes = SCREENKHORN_PASSES if task.budgets else USUAL_PASSES if budget.returned else None
    size = passes and passes * budget.cost
    if given["as_json"]:
        forecast = {"expected_passes": passes, "passes_are_a_limit": bool(task.budgets)}
        places = {"bytes_to_read": size, "workdir": workdir and str(workdir)}
        options.print_json(_figures(budget) | forecast | places)
        return 0
    click.echo(budget)
    if workdir:
        click.echo(f"{'work store':12} under {workdir}")
    if size and task.budgets:
        click.echo(f"{'to be read':12} about {format_bytes(size)}, in {passes} passes or fewer")
    elif size:
        knobs = "--reg and --tol fall" if problem.reg else "--tol falls"
        click.echo(
            f"{'to be read':12} about {format_bytes(size)} if it takes {passes} passes. That is no "
            f"limit: the number depends on the data, and grows as {knobs}"
        )
    return 0


def _figures(budget: MemoryBudget) -> dict[str, Any]:
    """Where workers differ, their own figures are those of the smallest."""
    home = "work store" if budget.gathered_in_store else "memory"
    return {
        "workers": len(budget.resources.workers),
        "threads_per_worker": budget.resources.smallest.threads,
        "worker_limit_bytes": budget.resources.smallest.limit,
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
    }
