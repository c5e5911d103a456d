"""`dask-screenkhorn solve`."""

from functools import partial
from typing import Any

import click
import numpy as np
from dask.utils import format_bytes

from ..arrays import Array
from ..engine.current import current_runner
from ..engine.memory import Needs
from ..io.files import format_of
from ..io.labels import SIDES, Labels
from ..io.location import Location
from ..io.records import check_writable
from ..solution.printing import as_text, misses_weights, title
from ..solvers.job import Settings, plan_job
from ..solvers.screenkhorn.solver import screenkhorn, screenkhorn_needs
from ..solvers.sinkhorn.solver import sinkhorn, sinkhorn_needs
from ..transport.problem import Problem, make_problem
from . import ids, options
from .options import refuse
from .wording import sinkhorn_command

EXACT_METHODS = {"sinkhorn": "screened", "classic": "classic"}
EXPECTED_PASSES = {"screenkhorn": 3, "sinkhorn": 10, "classic": None}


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
    type=click.Choice(list(EXPECTED_PASSES)),
    default="screenkhorn",
    show_default=True,
    help="screenkhorn can miss the weights by far; sinkhorn meets them; classic does so slowly.",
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
@options.id_options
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
      dask-screenkhorn solve cost.zarr --reg 0.01 --method sinkhorn --json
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
    for side in SIDES:
        ids.check_options(given, side)
    M = _cost(given)
    (a, sources), (b, targets) = _side(given, M, 0), _side(given, M, 1)
    if a is None and b is None:
        refuse(given, "is for weights, and none were given; --scale scales a cost", "normalize")
    problem = make_problem(a, b, M, given["reg"], given["unbalanced"])
    solver, needs = _solver(given, M, problem)
    run = {name: given[name] for name in ("tol", "max_iter", "workdir", "checkpoint", "progress")}
    settings = Settings(**run)
    settings.open(M)

    with options.cluster(given):
        if given["dry_run"]:
            return _dry_run(given, M, problem, needs, settings)
        solution = solver(a, b, M, given["reg"], **run)._with_labels((sources, targets))
    mend = f"For one that is, run\n\n    {sinkhorn_command(click.get_current_context())}\n"
    if given["as_json"]:
        options.print_json(solution.summary())
        if misses_weights(solution):
            click.echo(title(solution, mend), err=True)
    else:
        click.echo(as_text(solution, mend))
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


def _side(given: dict[str, Any], M: Any, axis: int) -> tuple[Array | None, Labels | None]:
    """One side's weights and labels."""
    side, points = SIDES[axis], None if given["cost"] else (M.X, M.Y)[axis]
    weights = _weights(given, side, M.shape[axis])
    labels = ids.side_labels(given, side, points, weights)
    if weights is None:
        return None, labels
    weights = ids.weights_by_id(given, side, weights, labels)
    valid = weights.min() >= 0 and weights.sum() > 0  # if not, the problem's own check says why
    return weights / weights.sum() if given["normalize"] and valid else weights, labels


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
    return weights


def _solver(given: dict[str, Any], M: Any, problem: Problem) -> tuple[Any, Needs]:
    if method := EXACT_METHODS.get(given["method"]):
        refuse(given, "is for --method screenkhorn", "budget", "ns_budget", "nt_budget")
        solver = partial(sinkhorn, method=method, unbalanced=given["unbalanced"])
        return solver, sinkhorn_needs(method)
    refuse(given, "needs --method sinkhorn", "unbalanced")
    if given["budget"] is not None:
        refuse(given, "cannot go with --budget", "ns_budget", "nt_budget")
        if not 0 < given["budget"] <= 1:
            raise click.UsageError("--budget is a fraction in (0, 1]; for counts, use --ns-budget")
    budgets = {name: given["budget"] or given[name] for name in ("ns_budget", "nt_budget")}
    return partial(screenkhorn, **budgets), screenkhorn_needs(M, problem, **budgets)


def _dry_run(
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
