"""`dask-screenkhorn solve`."""

from typing import Any

import click

from ..io.files import FileReader
from ..io.location import Location
from ..io.records import check_writable
from . import files, methods
from .cluster import cluster
from .dry_run import dry_run
from .messages import report
from .options import NOT_CONVERGED, SIDES, Options, print_json, refuse
from .weights import read_side


def solve(given: Options) -> int:
    method = methods.chosen_method(given)
    given["tol"] = given["tol"] or (1e-4 if given["reg"] else 1e-9)
    reader = files.file_reader(given, "cost", *SIDES, "source_weights", "target_weights")
    _check_output(given)
    M = _cost(given, reader)
    (a, sources), (b, targets) = (read_side(given, reader, M, axis) for axis in (0, 1))
    if a is None and b is None:
        refuse(given, "is for weights, and none were given; --scale scales a cost", "normalize")
    solver = methods.solver(method, given, a, b, M)
    run = {name: given[name] for name in ("tol", "max_iter", "workdir", "checkpoint", "progress")}
    with cluster(given):
        if given["dry_run"]:
            dry_run(given, M, solver)
            return 0
        solution = solver.run(**run)._with_labels((sources, targets))
    if given["as_json"]:
        print_json(solution.summary())
    else:
        click.echo(solution)
    if methods.has_budget(given) and solution.converged and solution.marginal_error > given["tol"]:
        report("Warning", "this plan misses the weights; for one that meets them, give no budget")
    if given["out"]:
        solution.save(given["out"], overwrite=given["overwrite"])
    return 0 if solution.converged else NOT_CONVERGED


def _check_output(given: Options) -> None:
    """Find out before the work whether its result can be saved."""
    if not given["out"]:
        refuse(given, "needs --out", "overwrite")
        return
    check_writable(out := files.zarr_output(given["out"]), "result", given["overwrite"])
    for name in ("checkpoint", "workdir"):
        if given[name] and f"{Location.of(given[name]).url}/".startswith(f"{out.url}/"):
            raise click.UsageError(f"--{name} must lie outside --out")


def _cost(given: Options, reader: FileReader) -> Any:
    if given["cost"]:
        points = (*SIDES, "source_columns", "target_columns", "metric", "scale")
        refuse(given, "is for points, but a COST was given", *points)
        return files.stored_cost(given)
    if not (given["source"] or given["target"]):
        raise click.UsageError("give a COST, or --source and --target")
    refuse(given, "is for a stored COST", "component", "kernel")
    for side in SIDES:  # ids and weights must not count as coordinates
        if files.is_table(given[side]) and not given[f"{side}_columns"]:
            shared = given[f"{side}_weights"] in (None, given[side])
            others = [f"{side}_id", *[f"{side}_weight_column"] * shared]
            refuse(given, f"needs --{side}-columns for the coordinates", *others)
    return files.point_cloud(given, reader)
