"""`dask-screenkhorn solve`."""

from typing import Any

import click
import numpy as np

from ..arrays import Array
from ..io.files import format_of
from ..io.labels import SIDES, Labels
from ..io.location import Location
from ..io.records import check_writable
from ..solution.printing import as_text, misses_weights, title
from ..solvers.settings import Settings
from . import files, ids, methods, options
from .advice import sinkhorn_command
from .cluster import cluster
from .dry_run import dry_run
from .options import refuse
from .wording import in_flags


def solve(given: dict[str, Any]) -> int:
    options.nonempty(given)
    given = methods.completed(given)
    inputs = ("cost", "source", "target", "source_weights", "target_weights")
    files.check_file_options(given, *inputs)
    if given["out"]:
        check_writable(files.zarr_output(given["out"]), "result", given["overwrite"])
        _keep_apart(given)
    else:
        refuse(given, "needs --out", "overwrite")
    for side in SIDES:
        ids.check_options(given, side)
    M = _cost(given)
    (a, sources), (b, targets) = _side(given, M, 0), _side(given, M, 1)
    if a is None and b is None:
        refuse(given, "is for weights, and none were given; --scale scales a cost", "normalize")
    solver, problem, task = methods.choose(given, a, b, M)
    run = {name: given[name] for name in ("tol", "max_iter", "workdir", "checkpoint", "progress")}
    settings = Settings(**run)
    settings.open(M)

    with cluster(given):
        if given["dry_run"]:
            return dry_run(given, M, problem, task, settings)
        solution = solver(**run)._with_labels((sources, targets))
    mend = f"For one that is, run\n\n    {sinkhorn_command(click.get_current_context())}\n"
    if given["as_json"]:
        options.print_json(solution.summary())
        if misses_weights(solution):
            click.echo(title(solution, mend), err=True)
    else:
        advice = solution.status if solution.converged else in_flags(solution.status)
        click.echo(as_text(solution, mend).replace(solution.status, advice))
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
        return files.stored_cost(given["cost"], given)
    if not (given["source"] or given["target"]):
        raise click.UsageError("give a COST, or --source and --target")
    refuse(given, "is for a stored COST", "component", "kernel")
    return files.point_cloud(given)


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
    weights = files.file_reader(given).weights(path, column).astype(np.float64)
    if len(weights) != size:
        raise ValueError(
            f"{Location.of(path)} has {len(weights):,} weights, but there are {size:,} {side}s"
        )
    return weights
