"""`dask-screenkhorn export`."""

import io
import os
from functools import partial
from typing import Any

import click
import numpy as np
from scipy.sparse import csr_array, issparse

from ..arrays import Array
from ..costs.sphere import mean_places
from ..engine.lazy import lazy_matrix
from ..errors import OutputExistsError
from ..io.atomic import write_file
from ..io.labels import SIDES
from ..io.location import Location
from ..io.tables import require_tables
from ..solution.loading import load
from ..solution.solution import Solution
from ..solution.sparse import SparseSolution
from . import files, ids, options
from .cluster import cluster
from .options import EXPORT_FORMATS, refuse


def export(given: dict[str, Any]) -> None:
    options.nonempty(given)
    location = Location.of(given["out"])
    suffix = _check_output(location, given["overwrite"])
    if bool(given["top_k"]) + given["barycentric"] + given["pairs"] != 1:
        raise click.UsageError("give either --top-k or --barycentric, or else --pairs")
    if not given["barycentric"]:
        refuse(given, "is for --barycentric", "values")
    else:
        other = SIDES[given["per"] == "source"]
        refuse(given, "is for --top-k", "with_cost", f"{other}_id")
    if suffix == ".npy":
        refuse(given, "needs another format: .npy holds only floats", "source_id", "target_id")
    for side in SIDES:
        if not given[f"{side}_id"]:
            refuse(given, f"needs --{side}-id", side)
    if not given["cost"]:
        refuse(given, "needs --cost", "component", "kernel")
    if not given["values"]:
        refuse(given, "needs --values", "columns")
    files.check_file_options(given, "cost", "values", *SIDES)
    M = files.stored_cost(given["cost"], given) if given["cost"] else None
    solution = load(given["result"], M, verify=False)  # the export's own pass verifies
    if isinstance(solution, SparseSolution):
        refuse(given, "is not needed: a result of emd or assign holds its pairs' costs", "cost")
        if solution.gap == np.inf:
            raise ValueError(f"this result has no plan, since it is {solution.status}")
    elif given["pairs"]:
        raise click.UsageError(
            "--pairs is for emd and assign; in this plan all pairs carry mass, so use --top-k"
        )
    elif isinstance(reason := solution._coupling.source, str):
        raise ValueError(f"exporting needs the cost, but {reason}; give it with --cost")
    names = {
        side: ids.id_columns(
            given, side, solution._coupling.problem.labels[axis], solution.shape[axis]
        )
        for axis, side in enumerate(SIDES)
        if suffix != ".npy" and (not given["barycentric"] or side == given["per"])
    }
    with cluster(given):
        make = _pairs if given["pairs"] else _matches if given["top_k"] else _destinations
        table = make(solution, given)
    named = {
        name: column[table.get(side, slice(None))]
        for side, columns in names.items()
        for name, column in columns.items()
    }
    write_file(location, _encode(table, named, suffix), given["overwrite"])
    click.echo(f"wrote {len(next(iter(table.values()))):,} rows to {location}")


def _check_output(location: Location, overwrite: bool) -> str:
    """The format to write, once it is clear that it can be written."""
    suffix = os.path.splitext(repr(location))[1].lower()
    if suffix not in EXPORT_FORMATS:
        raise click.UsageError(f"--out must end in one of {', '.join(EXPORT_FORMATS)}")
    if suffix == ".parquet":
        require_tables(parquet=True)
    if location.is_local:
        if os.path.isdir(location.url):
            raise OutputExistsError(f"{location} is a folder; choose another path")
        Location(os.path.dirname(location.url)).check_room()
    if location.exists() and not overwrite:
        raise OutputExistsError(f"{location} exists; replace it with --overwrite")
    return suffix


def _pairs(solution: Any, given: dict[str, Any]) -> dict[str, Array]:
    arcs, masses = solution._coupling.arcs, solution._coupling.masses
    order = np.argsort(arcs[SIDES.index(given["per"])], kind="stable")
    rows, cols, costs = arcs.pick(order)
    return {"source": rows, "target": cols, "weight": masses[order], "cost": costs}


def _matches(solution: Solution | SparseSolution, given: dict[str, Any]) -> dict[str, Array]:
    by_source = given["per"] == "source"
    indices, weights = solution.top_k(given["top_k"], int(by_source), progress=given["progress"])
    own, rank = np.nonzero(indices >= 0)
    ends = (own, indices[own, rank]) if by_source else (indices[own, rank], own)
    table = {"source": ends[0], "target": ends[1], "rank": rank + 1, "weight": weights[own, rank]}
    if given["with_cost"] and isinstance(solution, SparseSolution):
        arcs = solution._coupling.arcs
        table["cost"] = csr_array((arcs.costs, arcs[:2]), solution.shape)[ends]
    elif given["with_cost"]:
        # It is read again, since a weight that has underflowed does not give it back.
        table["cost"] = lazy_matrix(solution._coupling.cost).vindex[ends].compute()
    return table


def _destinations(solution: Solution | SparseSolution, given: dict[str, Any]) -> dict[str, Array]:
    by_source, recipe = given["per"] == "source", solution._coupling.recipe or {}
    carry = solution.pull if by_source else solution.push
    average = partial(carry, normalize=True, progress=given["progress"])
    if given["values"]:
        values = files.file_reader(given).read(given["values"], given["columns"], (2,))
        if len(values) != (size := solution.shape[by_source]):
            others = "targets" if by_source else "sources"
            raise ValueError(f"--values has {len(values):,} rows, but there are {size:,} {others}")
        mapped = average(values.reshape(size, -1))
    elif "metric" in recipe and not solution._report.linearised:
        points = recipe["Y" if by_source else "X"]
        if issparse(points):
            raise click.UsageError("this result's points are sparse; give --values")
        mapped = (
            mean_places(average, points) if recipe["metric"] == "haversine" else average(points)
        )
    else:
        raise click.UsageError("this result is from a matrix and holds no points; give --values")
    # A point that sends nothing has no destination, and zeros would look like one.
    mass = solution.marginal_a if by_source else solution.marginal_b
    mapped = np.where(mass[:, None] > 0, mapped, np.nan)
    # The names are ours, so that no text from a user's file reaches a spreadsheet as a formula.
    return {f"x{k}": column for k, column in enumerate(mapped.T)}


def _encode(numbers: dict[str, Array], named: dict[str, Array], suffix: str) -> bytes:
    buffer, table = io.BytesIO(), dict[str, Any](numbers | named)
    if suffix == ".npz":
        np.savez(buffer, **table)
    elif suffix == ".npy":
        np.save(buffer, np.column_stack(list(table.values())))
    elif suffix == ".csv":
        formats = ["%d" if column.dtype.kind == "i" else "%.17g" for column in numbers.values()]
        rows = np.column_stack([*numbers.values(), *map(ids.as_cells, named.values())])
        formats += ["%s"] * len(named)
        np.savetxt(
            buffer, rows, formats, ",", header=",".join(table), comments="", encoding="utf-8"
        )
    else:
        import pandas as pd

        pd.DataFrame(table).to_parquet(buffer, index=False)
    return buffer.getvalue()
