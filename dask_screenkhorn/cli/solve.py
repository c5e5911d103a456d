"""`dask-screenkhorn solve`."""

from functools import partial
from typing import Any

import click
import numpy as np

from ..arrays import Array
from ..io.files import format_of
from ..io.location import Location
from ..io.records import check_writable
from ..solvers.job import Task
from ..solvers.screenkhorn.solver import screenkhorn, screenkhorn_task
from ..solvers.settings import Settings
from ..solvers.sinkhorn.solver import sinkhorn, sinkhorn_task
from ..transport.problem import Problem, make_problem
from . import options
from .dry_run import dry_run
from .options import refuse

EXACT_METHODS = {"sinkhorn": "screened", "classic": "classic"}


def _budget(_context: Any, _option: Any, text: str | None) -> int | float | None:
    try:
        return None if text is None else int(text) if text.isdigit() else float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a count nor a fraction") from None


def _penalties(_context: Any, _option: Any, text: str | None) -> Any:
    try:
        values = None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a number nor two, as in 1,inf") from None
    return values[0] if values and len(values) == 1 else values


@click.command(short_help="Solve a transport problem, from a cost or from points.")
@click.argument("cost", required=False)
@click.option("--reg", type=float, required=True, help="Regularisation, in the cost's units.")
@click.option(
    "--method",
    type=click.Choice(["screenkhorn", *EXACT_METHODS]),
    default="screenkhorn",
    show_default=True,
    help="screenkhorn is approximate; sinkhorn is exact; classic is exact and slow.",
)
@click.option(
    "--budget", type=float, metavar="F", help="Screenkhorn's share of each side. [default: 0.5]"
)
@click.option(
    "--ns-budget", metavar="N", callback=_budget, help="For the sources: a count or a fraction."
)
@click.option("--nt-budget", metavar="N", callback=_budget, help="The same for the targets.")
@click.option(
    "--unbalanced", metavar="RHO", callback=_penalties, help="KL penalty, or two, as in 1,inf."
)
@click.option("--tol", type=float, default=1e-4, show_default=True, help="Error at which to stop.")
@click.option("--max-iter", type=int, default=10_000, show_default=True, help="Iterations allowed.")
@options.store_options
@options.point_options
@click.option("--source-weights", metavar="FILE", help="Weights of the sources. [default: uniform]")
@click.option("--target-weights", metavar="FILE", help="Weights of the targets.")
@click.option(
    "--source-weight-column", metavar="NAME", help="In --source-weights, or else in --source."
)
@click.option(
    "--target-weight-column", metavar="NAME", help="In --target-weights, or else in --target."
)
@click.option(
    "--normalize", "--normalise", is_flag=True, help="Scale each side's weights to sum to 1."
)
@options.file_options
@click.option("--out", metavar="RESULT", help="Save the solution as a zarr group.")
@options.overwrite_option
@click.option("--checkpoint", metavar="PATH", help="Save progress here, and resume from it.")
@click.option(
    "--workdir", metavar="PATH", help="A folder or URL for tiles that all workers can see."
)
@click.option("--dry-run", is_flag=True, help="Print the memory plan, and make no pass.")
@options.json_option
@options.cluster_options
def solve(**given: Any) -> int:
    """Solve a transport problem from COST, a zarr store or .npy file, or from points.

    \b
    Examples:
      dask-screenkhorn solve cost.zarr --reg 0.1 --budget 0.25 --json
      dask-screenkhorn solve s3://bucket/cost.zarr --reg 0.01 --method sinkhorn \\
          --scheduler-file scheduler.json --checkpoint state.zarr --out result.zarr
      dask-screenkhorn solve --source towns.csv --source-columns lat,lon \\
          --source-weight-column pop --target depots.csv --target-columns lat,lon \\
          --metric haversine --normalize --method sinkhorn --reg 10
    """
    options.nonempty(given)
    inputs = ("cost", "source", "target", "source_weights", "target_weights")
    options.check_file_options(given, *inputs)
    if given["out"]:
        check_writable(options.zarr_output(given["out"]), "result", given["overwrite"])
        _keep_apart(given)
    else:
        refuse(given, "needs --out", "overwrite")
    M = _cost(given)
    a, b = _weights(given, "source", M.shape[0]), _weights(given, "target", M.shape[1])
    if a is None and b is None:
        refuse(given, "is for weights, and none were given; --scale scales a cost", "normalize")
    problem = make_problem(a, b, M, given["reg"], given["unbalanced"])
    solver, task = _solver(given, M, problem)
    run = {name: given[name] for name in ("tol", "max_iter", "workdir", "checkpoint", "progress")}
    settings = Settings(**run)
    settings.open(M)

    with options.cluster(given):
        if given["dry_run"]:
            return dry_run(given, M, problem, task, settings)
        solution = solver(a, b, M, given["reg"], **run)
    if given["as_json"]:
        options.print_json(solution.summary())
    else:
        click.echo(solution)
    if given["out"]:
        solution.save(given["out"], overwrite=given["overwrite"])
    return 0 if solution.converged else options.NOT_CONVERGED


def _keep_apart(given: dict[str, Any]) -> None:
    """Saving would fail, after all the work, if the job had put something else at --out."""
    out = Location.of(given["out"]).url + "/"
    for name in ("checkpoint", "workdir"):
        if given[name] and (Location.of(given[name]).url + "/").startswith(out):
            raise click.UsageError(f"--{name} must lie outside --out")


def _cost(given: dict[str, Any]) -> Any:
    if given["cost"]:
        points = ("source", "target", "source_columns", "target_columns", "metric", "scale")
        refuse(given, "is for points, but a COST was given", *points)
        return options.stored_cost(given["cost"], given)
    if not (given["source"] or given["target"]):
        raise click.UsageError("give a COST, or --source and --target")
    refuse(given, "is for a stored COST", "component", "kernel")
    return options.point_cloud(given)


def _weights(given: dict[str, Any], side: str, size: int) -> Array | None:
    column, own_file = given[f"{side}_weight_column"], given[f"{side}_weights"]
    if not (own_file or column):
        return None
    if not (path := own_file or given[side]):
        raise click.UsageError(f"--{side}-weight-column needs --{side}-weights or --{side}")
    # Otherwise a table's weights would count as a coordinate.
    is_table = format_of(path) in ("text", "parquet")
    if is_table and path == given[side] and not given[f"{side}_columns"]:
        raise click.UsageError(f"--{side}-weight-column needs --{side}-columns for the coordinates")
    weights = options.file_reader(given).weights(path, column).astype(np.float64)
    if len(weights) != size:
        raise ValueError(
            f"{Location.of(path)} has {len(weights):,} weights, but there are {size:,} {side}s"
        )
    valid = weights.min() >= 0 and weights.sum() > 0  # if not, the problem's own check says why
    return weights / weights.sum() if given["normalize"] and valid else weights


def _solver(given: dict[str, Any], M: Any, problem: Problem) -> tuple[Any, Task]:
    if method := EXACT_METHODS.get(given["method"]):
        refuse(given, "is for --method screenkhorn", "budget", "ns_budget", "nt_budget")
        solver = partial(sinkhorn, method=method, unbalanced=given["unbalanced"])
        return solver, sinkhorn_task(problem, method)
    refuse(given, "needs --method sinkhorn", "unbalanced")
    if given["budget"] is not None:
        refuse(given, "cannot go with --budget", "ns_budget", "nt_budget")
        if not 0 < given["budget"] <= 1:
            raise click.UsageError("--budget is a fraction in (0, 1]; for counts, use --ns-budget")
    budgets = {name: given["budget"] or given[name] for name in ("ns_budget", "nt_budget")}
    return partial(screenkhorn, **budgets), screenkhorn_task(M, problem, **budgets)
