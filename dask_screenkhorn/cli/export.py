"""`dask-screenkhorn export`."""

import io
import os
from functools import partial
from typing import Any

import click
import numpy as np

from ..arrays import Array
from ..errors import OutputExistsError
from ..io.atomic import write_file
from ..io.location import Location
from ..io.tables import require_tables
from ..solution.solution import Solution, load
from . import options
from .options import refuse

FORMATS = (".csv", ".parquet", ".npy", ".npz")


@click.command()
@click.argument("result")
@click.option(
    "--top-k", type=click.IntRange(1), metavar="K", help="Each point's K heaviest matches."
)
@click.option("--barycentric", "--map", is_flag=True, help="Each point's mean destination.")
@click.option("--per", type=click.Choice(["source", "target"]), default="source", show_default=True,
              help="The side whose points get matches or a destination.")  # fmt: skip
@click.option(
    "--values", metavar="FILE", help="What to average. [default: the other side's points]"
)
@click.option("--columns", metavar="A,B", callback=options.names, help="Columns of --values.")
@click.option("--cost", metavar="COST", help="Where the cost is, if it has moved.")
@options.store_options
@options.file_options
@click.option("--out", metavar="FILE", required=True, help=f"Ends in {', '.join(FORMATS)}.")
@options.overwrite_option
@options.cluster_options
def export(**given: Any) -> None:
    """Write the best matches of a saved RESULT, or its barycentric map.

    Points are numbered from 0, in the order of their rows.

    \b
    Examples:
      dask-screenkhorn export result.zarr --top-k 3 --out matches.csv
      dask-screenkhorn export result.zarr --barycentric --values y.npy --out mapped.npy
    """
    options.nonempty(given)
    location = Location.of(given["out"])
    suffix = _check_output(location, given["overwrite"])
    if bool(given["top_k"]) == given["barycentric"]:
        raise click.UsageError("give either --top-k or --barycentric")
    if given["top_k"]:
        refuse(given, "is for --barycentric", "values")
    if not given["cost"]:
        refuse(given, "needs --cost", "component", "kernel")
    if not given["values"]:
        refuse(given, "needs --values", "columns")
    options.check_file_options(given, "cost", "values")
    M = options.stored_cost(given["cost"], given) if given["cost"] else None
    solution = load(given["result"], M, verify=False)  # the export's own pass verifies
    if isinstance(reason := solution._coupling.source, str):
        raise ValueError(f"exporting needs the cost, but {reason}; give it with --cost")
    with options.cluster(given):
        table = (_matches if given["top_k"] else _destinations)(solution, given)
    write_file(location, _encode(table, suffix))
    click.echo(f"wrote {len(next(iter(table.values()))):,} rows to {location}")


def _check_output(location: Location, overwrite: bool) -> str:
    """The format to write, once it is clear that it can be written."""
    suffix = os.path.splitext(repr(location))[1].lower()
    if suffix not in FORMATS:
        raise click.UsageError(f"--out must end in one of {', '.join(FORMATS)}")
    if suffix == ".parquet":
        require_tables(parquet=True)
    if location.is_local:
        if os.path.isdir(location.url):
            raise OutputExistsError(f"{location} is a folder; choose another path")
        Location(os.path.dirname(location.url)).check_room()
    if location.exists() and not overwrite:
        raise OutputExistsError(f"{location} exists; replace it with --overwrite")
    return suffix


def _matches(solution: Solution, given: dict[str, Any]) -> dict[str, Array]:
    by_source = given["per"] == "source"
    indices, weights = solution.top_k(given["top_k"], int(by_source), progress=given["progress"])
    own, rank = np.nonzero(indices >= 0)
    ends = (own, indices[own, rank]) if by_source else (indices[own, rank], own)
    return {"source": ends[0], "target": ends[1], "rank": rank + 1, "weight": weights[own, rank]}


def _destinations(solution: Solution, given: dict[str, Any]) -> dict[str, Array]:
    by_source, recipe = given["per"] == "source", solution._coupling.recipe or {}
    carry = solution.pull if by_source else solution.push
    average = partial(carry, normalize=True, progress=given["progress"])
    if given["values"]:
        values = options.file_reader(given).read(given["values"], given["columns"], (2,))
        if len(values) != (size := solution.shape[by_source]):
            others = "targets" if by_source else "sources"
            raise ValueError(f"--values has {len(values):,} rows, but there are {size:,} {others}")
        mapped = average(values.reshape(size, -1))
    elif "metric" in recipe:
        points = recipe["Y" if by_source else "X"]
        on_globe = recipe["metric"] == "haversine"
        mapped = _degrees(average(_directions(points))) if on_globe else average(points)
    else:
        raise click.UsageError("this result is from a matrix and holds no points; give --values")
    # A point that sends nothing has no destination, and zeros would look like one.
    mass = solution.marginal_a if by_source else solution.marginal_b
    mapped = np.where(mass[:, None] > 0, mapped, np.nan)
    # The names are ours, so that no text from a user's file reaches a spreadsheet as a formula.
    return {f"x{k}": column for k, column in enumerate(mapped.T)}


def _directions(degrees: Array) -> Array:
    """Unit vectors. Unlike longitudes, they can be averaged across the 180th meridian."""
    lat, lon = np.radians(degrees, dtype=np.float64).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def _degrees(directions: Array) -> Array:
    x, y, z = directions.T
    return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))


def _encode(table: dict[str, Any], suffix: str) -> bytes:
    buffer = io.BytesIO()
    if suffix == ".npz":
        np.savez(buffer, **table)
    elif suffix == ".npy":
        np.save(buffer, np.column_stack(list(table.values())))
    elif suffix == ".csv":
        formats = ["%d" if column.dtype.kind == "i" else "%.17g" for column in table.values()]
        rows = np.column_stack(list(table.values()))
        np.savetxt(buffer, rows, formats, ",", header=",".join(table), comments="")
    else:
        import pandas as pd

        pd.DataFrame(table).to_parquet(buffer, index=False)
    return buffer.getvalue()
