"""Each command's options and help.

A command's own module is imported only when it runs, so that `--help` and the answer to a wrong
line do not wait for NumPy.
"""

from typing import Any

import click
from click import Choice, option

from . import options
from .checks import check_cost, check_export, check_solve
from .mending import checked
from .messages import report
from .options import COUNT, SIDES, names, per_side, positive


def _count_or_fraction(text: str) -> int | float:
    return int(text) if text.isdigit() else float(text)


def _number_or_column(text: str) -> float | str:
    try:
        return _count_or_fraction(text)
    except ValueError:
        return text


def _capacity(text: str) -> float | str:
    if not isinstance(value := _number_or_column(text), str):
        positive(text)
    return value


def _penalties(text: str) -> float | tuple[float, ...]:
    return tuple(map(positive, text.split(","))) if "," in text else positive(text)


@click.command(short_help="Solve a transport problem, from a cost or from points.")
@click.argument("inputs", nargs=-1, metavar="[COST | SOURCES TARGETS]")
@option("--reg", type=positive, metavar="R", help="Regularisation, in the cost's units.")
@option(
    "--method",
    type=Choice(["sinkhorn", "emd", "assign", "screenkhorn", "classic"]),
    help="[default: screenkhorn with a budget, sinkhorn with --reg, assign with --capacity for "
    "sources with no weights, and otherwise emd]",
)
@option("--budget", type=float, metavar="F", help="Screenkhorn's share of each side; approximate.")
@option("--ns-budget", type=_count_or_fraction, metavar="N", help="The sources' count or share.")
@option("--nt-budget", type=_count_or_fraction, metavar="N", help="The targets' count or share.")
@option("--unbalanced", type=_penalties, metavar="RHO", help="KL penalty, or two, as in 1,inf.")
@option("--at-most", type=Choice(SIDES), help="That side's weights are capacities.")
@option("--capacity", type=_capacity, metavar="N|COLUMN", help="The most that a target takes.")
@option("--minimum", type=_number_or_column, metavar="N|COLUMN", help="The least that it takes.")
@option(
    "--unmatched",
    type=_number_or_column,
    metavar="PRICE|COLUMN",
    help="The price of each unit that a source keeps. inf moves all that can move.",
)
@option("--mass", type=positive, metavar="M", help="Move this much, with the weights as limits.")
@option("--max-cost", type=float, metavar="C", help="Forbid pairs that cost more.")
@option("--groups", type=names, metavar="A,B", help="Forbid pairs that differ in these columns.")
@per_side("-groups", "A,B", "Their names in the {}s' table, if the tables differ.", type=names)
@option("--columns", type=names, metavar="S,T,C", help="A long table's source, target and cost.")
@option("--tol", type=positive, metavar="T", help="Error to stop at. [default: 1e-4; a gap, 1e-9]")
@option("--max-iter", type=COUNT, metavar="N", default=10_000, help="Iterations. [default: 10000]")
@options.component
@options.kernel
@options.points
@per_side("-weights", "FILE", "The {}s' weights. [default: uniform]")
@per_side("-weight-column", "NAME", "Their column in --{0}-weights, or else in --{0}.")
@option("--normalize", is_flag=True, help="Scale each side's weights to sum to 1.")
@options.ids
@options.reading
@option("--out", metavar="FILE", help="The pairs as .csv or .parquet, or the result as .zarr.")
@option("--top-k", type=COUNT, metavar="K", help="Write only each source's K heaviest pairs.")
@options.overwrite
@option("--checkpoint", metavar="PATH", help="Save progress here, and resume from it.")
@option("--workdir", metavar="PATH", help="A folder or URL for tiles that all workers can see.")
@option("--dry-run", is_flag=True, help="Print the memory plan, and make no pass.")
@options.as_json
@options.cluster
def solve(**given: Any) -> int:
    """Solve a transport problem between two files of points, or from a COST.

    COST is a matrix in zarr or .npy, or a long table of the allowed pairs in CSV or Parquet. With
    it, --source and --target are tables of the points' ids, weights, limits and groups.

    \b
    Examples:
      dask-screenkhorn solve cities.csv airports.csv --capacity 25 --max-cost 300 --out pairs.csv
      dask-screenkhorn solve routes.parquet --columns shop,depot,minutes --target depots.csv \\
          --capacity room --minimum 1 --unmatched 90 --out pairs.parquet
      dask-screenkhorn solve cost.zarr --reg 0.01 --workers 4 --out result.zarr
    """
    given = checked(check_solve, given)
    for note in given["notes"]:
        report("Note", note)
    from .solve import solve

    return solve(given)


@click.command(short_help="Write the cost between points, or its kernel, to zarr.")
@options.points
@options.reading
@option("--out", metavar="STORE", required=True, help="The zarr array to write.")
@options.overwrite
@option("--kernel", is_flag=True, help="Write exp(-cost/reg) instead.")
@option("--reg", type=positive, metavar="R", help="For --kernel.")
@option("--dtype", type=Choice(["float32", "float64"]), help="[default: as the points]")
@option("--chunks", type=COUNT, metavar="N", help="Side of a chunk. [default: 2048]")
@options.cluster
def cost(**given: Any) -> None:
    """Write the cost between two sets of points, or its kernel, to a zarr store.

    \b
    Examples:
      dask-screenkhorn cost --source x.npy --target y.npy --scale max --out cost.zarr
      dask-screenkhorn cost --source x.csv --target y.csv --kernel --reg 0.5 --out kernel.zarr
    """
    given = checked(check_cost, given)
    from .cost import cost

    cost(given)


@click.command(short_help="Describe a stored matrix, a result or a checkpoint.")
@click.argument("path")
@options.component
@options.as_json
@options.verbose
def info(path: str, component: str | None, as_json: bool) -> None:
    """Describe a stored matrix, a result or a checkpoint, without reading a matrix's entries.

    \b
    Examples:
      dask-screenkhorn info cost.zarr
      dask-screenkhorn info result.zarr --json
    """
    from .info import info

    info(path, component, as_json)


@click.command()
@click.argument("result")
@option("--top-k", type=COUNT, metavar="K", help="Each point's K heaviest matches.")
@option("--pairs", is_flag=True, help="All pairs that carry mass, from emd or assign.")
@option("--barycentric", is_flag=True, help="Each point's mean destination.")
@option("--per", type=Choice(SIDES), default="source", help="Whose points. [default: source]")
@option("--values", metavar="FILE", help="What to average. [default: the other side's points]")
@option("--columns", metavar="A,B", type=names, help="Columns of --values.")
@option("--with-cost", is_flag=True, help="Add each match's cost.")
@option("--with-unmatched", is_flag=True, help="Add a row for each source that keeps mass.")
@options.ids
@per_side("", "FILE", "The table for --{}-id. [default: the one that solve read]")
@option("--cost", metavar="COST", help="Where the cost is, if it has moved.")
@options.component
@options.kernel
@options.reading
@option("--out", metavar="FILE", required=True, help=f"One of {', '.join(options.EXPORT_FORMATS)}.")
@options.overwrite
@options.cluster
def export(**given: Any) -> None:
    """Write the best matches of a saved RESULT, its pairs, or its barycentric map.

    Points are numbered from 0, in the order of their rows. Ids saved with the result are added.

    \b
    Examples:
      dask-screenkhorn export result.zarr --top-k 1 --source-id name --with-cost --out best.csv
      dask-screenkhorn export result.zarr --pairs --out assignment.csv
      dask-screenkhorn export result.zarr --barycentric --values y.npy --out mapped.npy
    """
    given = checked(check_export, given)
    from .export import export

    export(given)
