"""`dask-screenkhorn solve`."""

from contextlib import ExitStack

import click

from ..io.kinds import is_table
from ..io.location import Location
from ..io.records import check_writable
from ..plans.report import Status
from . import export, files, methods, sides
from .cluster import cluster
from .dry_run import dry_run
from .mending import Options
from .messages import report
from .options import NOT_CONVERGED, print_json


def solve(given: Options) -> int:
    given["tol"] = given["tol"] or (1e-4 if given["reg"] else 1e-9)
    if (out := given["out"]) and not is_table(out):
        check_writable(Location.of(out), "result", given["overwrite"])
    reader = files.file_reader(given)
    run = {name: given[name] for name in ("tol", "max_iter", "workdir", "checkpoint", "progress")}
    with ExitStack() as stack:
        if lazy := files.is_read_by_workers(given):
            stack.enter_context(cluster(given))
        M = files.cost_of(given, reader)
        source, target = (sides.read_side(given, reader, M, axis) for axis in (0, 1))
        M = sides.restricted(given, M, source, target)
        solver = methods.solver(given, source, target, M)
        if not lazy:  # the problem is checked before a cluster is waited for
            stack.enter_context(cluster(given))
        if given["dry_run"]:
            dry_run(given, M, solver)
            return 0
        solution = solver.run(**run)._with_labels((source.labels, target.labels))
        if given["as_json"]:
            print_json(solution.summary())
        else:
            click.echo(solution)
        if (
            methods.has_budget(given)
            and solution.converged
            and solution.marginal_error > given["tol"]
        ):
            report(
                "Warning", "this plan misses the weights; for one that meets them, give no budget"
            )
        if out and not is_table(out):
            solution.save(out, overwrite=given["overwrite"])
        elif out and solution.reason is Status.INFEASIBLE:
            report("Error", f"there is no plan to write to {out}; --unmatched leaves mass behind")
        elif out:
            export.write_matches(solution, given)
    return 0 if solution.converged else NOT_CONVERGED
