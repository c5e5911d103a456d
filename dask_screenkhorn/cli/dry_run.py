"""`dask-screenkhorn solve --dry-run`."""

from typing import Any

import click
from dask.utils import format_bytes

from ..engine.current import current_runner
from ..engine.memory import Needs
from ..solvers.job import Settings, plan_job
from ..transport.problem import Problem
from . import options

EXPECTED_PASSES = {"screenkhorn": 3, "sinkhorn": 10, "classic": None}


def dry_run(
    given: dict[str, Any], M: Any, problem: Problem, needs: Needs, settings: Settings
) -> int:
    with current_runner(False) as runner:
        plan, workdir = plan_job(runner, M, problem, needs, settings)
    passes = EXPECTED_PASSES["sinkhorn" if needs.sketch else given["method"]]
    size = passes and passes * plan.pass_bytes
    if given["as_json"]:
        extra = {
            "expected_passes": passes,
            "bytes_to_read": size,
            "workdir": workdir and str(workdir),
        }
        options.print_json({**plan.summary(), **extra})
        return 0
    click.echo(plan)
    if workdir:
        click.echo(f"{'work store':12} under {workdir}")
    if size:
        click.echo(f"{'to be read':12} about {format_bytes(size)}, in {passes} passes or fewer")
    return 0
