"""`dask-screenkhorn export`, and the table that `solve` writes."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from typing import Any

import click
import numpy as np
from scipy.sparse import csr_array

from ..arrays import Array
from ..costs.points.coordinates import degree_columns
from ..costs.points.metrics import on_sphere
from ..costs.points.reading import PointSet
from ..costs.points.sphere import in_degrees
from ..io.atomic import write_file
from ..io.labels import Labels
from ..io.location import Location
from ..plans.sparse import SparseSolution
from ..solvers.solution import Solution, load
from . import files, ids
from .cluster import cluster
from .mending import Options, refuse
from .options import SIDES

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")


def export(given: Options) -> None:
    M = files.stored_cost(given) if given["cost"] else None
    solution = load(given["result"], M, verify=False)  # the export's own pass verifies
    if isinstance(solution, SparseSolution):
        refuse(given, "is not needed: a result of emd or assign holds its pairs' costs", "cost")
        if solution.gap == np.inf:
            raise ValueError(f"this result has no plan, since it is {solution.status}")
    elif given["pairs"]:
        raise click.UsageError("--pairs is for emd and assign; in this plan, use --top-k")
    elif isinstance(reason := solution._coupling.source, str):
        raise ValueError(f"exporting needs the cost, but {reason}; give it with --cost")
    _write(solution, given, cluster(given))


def write_matches(solution: Solution | SparseSolution, given: Options) -> None:
    """The table that `solve` writes: the pairs with their costs, and the unmatched sources."""
    wanted = {"pairs": not given["top_k"], "per": "source", "with_cost": True, "barycentric": False}
    saved_ids = dict.fromkeys(f"{side}_id" for side in SIDES)
    partial_plan = isinstance(solution, SparseSolution) or "unmatched" in solution.summary()
    _write(solution, given | wanted | saved_ids | {"with_unmatched": partial_plan}, nullcontext())


def _write(
    solution: Solution | SparseSolution, given: Options, where: AbstractContextManager[None]
) -> None:
    """Look up the ids, make the table on the scheduler that `where` opens, and write it."""
    suffix = os.path.splitext(repr(location := Location.of(given["out"])))[1].lower()
    names = {
        side: ids.id_columns(given, side, labels or Labels(size))
        for side, labels, size in zip(
            SIDES, solution._coupling.problem.labels, solution.shape, strict=True
        )
        if suffix != ".npy" and (not given["barycentric"] or side == given["per"])
    }
    with where:
        make = _pairs if given["pairs"] else _matches if given["top_k"] else _destinations
        table = make(solution, given)
    for side, columns in names.items():
        table |= {name: column[table.get(side, slice(None))] for name, column in columns.items()}
    remark = ""
    if given["with_unmatched"] and len(left := np.flatnonzero(kept := solution.unmatched.ravel())):
        rest = {name: column[left] for name, column in names["source"].items()}
        table = _appended(table, rest | {"source": left, "weight": kept[left]})
        remark = f", with the unmatched sources ({len(left):,}) last"
    write_file(location, _encode(table, suffix), given["overwrite"])
    rows = len(next(iter(table.values())))
    click.echo(f"wrote {rows:,} rows to {location}{remark}", err=given.get("as_json", False))


def _appended(table: dict[str, Array], rows: dict[str, Array]) -> dict[str, Array]:
    """A table with more rows, which are empty in the columns that they lack."""
    return {
        name: np.ma.concatenate(
            [own, rows.get(name, np.ma.array(np.zeros(len(rows["source"]), own.dtype), mask=True))]
        )
        for name, own in table.items()
    }


def _pairs(solution: Any, given: Options) -> dict[str, Array]:
    arcs, masses = solution._coupling.arcs, solution._coupling.masses
    order = np.argsort(arcs[SIDES.index(given["per"])], kind="stable")
    rows, cols, costs = arcs.pick(order)
    return {"source": rows, "target": cols, "weight": masses[order], "cost": costs}


def _matches(solution: Solution | SparseSolution, given: Options) -> dict[str, Array]:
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
        table["cost"] = solution._coupling.tiles.at(*ends)
    return table


def _destinations(solution: Solution | SparseSolution, given: Options) -> dict[str, Array]:
    axis = int(given["per"] == "source")  # the side that is averaged over
    carry, size = solution.pull if axis else solution.push, solution.shape[axis]
    average = partial(carry, normalize=True, progress=given["progress"])
    recipe = {} if solution._report.linearised else solution._coupling.recipe or {}
    if path := given["values"]:
        rows = (reader := files.file_reader(given)).contents(path, given["columns"], (2,))
        if (found := len(rows.values)) != size:
            raise ValueError(f"--values has {found:,} rows, but there are {size:,} {SIDES[axis]}s")
        labels = solution._coupling.problem.labels[axis]
        values = ids.matched(reader, path, rows, labels, SIDES[axis]).reshape(size, -1)
        means, degrees = average(values), degree_columns(PointSet(values, path, rows.columns))
        if degrees and recipe.get("metric") in (None, "haversine"):
            places = values[:, degrees]  # their plain mean is wrong across the date line
            means[:, degrees] = in_degrees(
                np.asarray(average(on_sphere(places, "--values"))), places
            )
    elif isinstance(points := recipe.get("XY"[axis]), np.ndarray):
        means = average(points)
    elif "grid" in recipe:
        means = average(np.indices(recipe["grid"]).reshape(-1, size).T * recipe["spacing"])
    else:
        raise click.UsageError("this result holds no dense points to average; give --values")
    # A point that sends nothing has no destination, and zeros would look like one.
    means[solution._coupling.marginal(1 - axis) == 0] = np.nan
    # The names are ours, so that no text from a user's file reaches a spreadsheet as a formula.
    return {f"x{k}": column for k, column in enumerate(means.T)}


def _encode(table: dict[str, Any], suffix: str) -> bytes:
    buffer = io.BytesIO()
    if suffix == ".npz":
        np.savez(buffer, **table)
    elif suffix == ".npy":
        np.save(buffer, np.column_stack(list(table.values())))
    elif suffix == ".csv":
        rows = zip(*map(_cells, table.values()), strict=True)
        buffer.writelines(f"{','.join(row)}\n".encode() for row in chain([table], rows))
    else:
        import pyarrow.parquet

        columns = {
            name: pyarrow.array(np.asarray(own), mask=np.ma.getmaskarray(own))
            for name, own in table.items()
        }
        pyarrow.parquet.write_table(pyarrow.table(columns), buffer)
    return buffer.getvalue()


def _cells(column: Array) -> Iterator[str]:
    """Text is quoted, and an apostrophe keeps a spreadsheet from running it as a formula."""
    for cell, empty in zip(np.asarray(column), np.ma.getmaskarray(column), strict=True):
        if empty:
            yield ""
        elif column.dtype.kind == "U":
            yield '"' + "'" * bool(_FORMULA.match(cell)) + cell.replace('"', '""') + '"'
        else:
            yield repr(float(cell)).removesuffix(".0") if column.dtype.kind == "f" else str(cell)
