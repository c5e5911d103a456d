"""Each command's options and help.

A command's own module is imported only when it runs, so that `--help` does not wait for NumPy.
"""

from typing import Any

import click

from . import options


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
@click.option(
    "--reg",
    type=float,
    help="Regularisation, in the cost's units. Required, but not for emd or assign.",
)
@click.option(
    "--method",
    type=click.Choice(["screenkhorn", "sinkhorn", "classic", "emd", "assign"]),
    default="screenkhorn",
    show_default=True,
    help="screenkhorn can miss the weights by far; sinkhorn meets them; classic does so slowly; "
    "emd is the unregularised optimum; assign gives each source one target.",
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
@click.option(
    "--at-most", type=click.Choice(["source", "target"]), help="That side's weights are capacities."
)
@click.option(
    "--capacity", type=click.IntRange(1), metavar="N",
    help="For assign: the sources that each target takes. [default: its weight, or 1]",
)  # fmt: skip
@click.option(
    "--tol", type=float, help="Error at which to stop. [default: 0.0001, or a gap of 1e-9]"
)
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
      dask-screenkhorn solve cost.zarr --method assign --capacity 20 --out result.zarr
    """
    from .solve import solve

    return solve(given)


@click.command(short_help="Write the cost between points, or its kernel, to zarr.")
@options.point_options
@options.file_options
@click.option("--out", metavar="STORE", required=True, help="The zarr array to write.")
@options.overwrite_option
@click.option("--kernel", is_flag=True, help="Write exp(-cost/reg) instead.")
@click.option("--reg", type=float, help="For --kernel.")
@click.option("--dtype", type=click.Choice(["float32", "float64"]), help="[default: as the points]")
@click.option(
    "--chunks", type=click.IntRange(1), metavar="N", help="Side of a chunk. [default: 2048]"
)
@options.cluster_options
def cost(**given: Any) -> None:
    """Write the cost between two sets of points, or its kernel, to a zarr store.

    \b
    Examples:
      dask-screenkhorn cost --source x.npy --target y.npy --scale max --out cost.zarr
      dask-screenkhorn cost --source x.csv --target y.csv --kernel --reg 0.5 --out kernel.zarr
    """
    from .cost import cost

    cost(given)


@click.command(short_help="Describe a stored matrix, a result or a checkpoint.")
@click.argument("path")
@click.option("--component", metavar="NAME", help="The matrix to describe in a zarr group.")
@options.json_option
@options.verbose_option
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
@click.option(
    "--top-k", type=click.IntRange(1), metavar="K", help="Each point's K heaviest matches."
)
@click.option("--pairs", is_flag=True, help="All pairs that carry mass, from emd or assign.")
@click.option("--barycentric", "--map", is_flag=True, help="Each point's mean destination.")
@click.option("--per", type=click.Choice(["source", "target"]), default="source", show_default=True,
              help="The side whose points get matches or a destination.")  # fmt: skip
@click.option(
    "--values", metavar="FILE", help="What to average. [default: the other side's points]"
)
@click.option("--columns", metavar="A,B", callback=options.names, help="Columns of --values.")
@click.option("--with-cost", is_flag=True, help="Add each match's cost.")
@options.id_options
@click.option("--source", metavar="FILE", help="The table for --source-id. [default: the solve's]")
@click.option("--target", metavar="FILE", help="The same for --target-id.")
@click.option("--cost", metavar="COST", help="Where the cost is, if it has moved.")
@options.store_options
@options.file_options
@click.option(
    "--out", metavar="FILE", required=True, help=f"Ends in {', '.join(options.EXPORT_FORMATS)}."
)
@options.overwrite_option
@options.cluster_options
def export(**given: Any) -> None:
    """Write the best matches of a saved RESULT, its pairs, or its barycentric map.

    Points are numbered from 0, in the order of their rows. Ids saved with the result are added.

    \b
    Examples:
      dask-screenkhorn export result.zarr --top-k 3 --out matches.csv
      dask-screenkhorn export result.zarr --top-k 1 --source-id name --with-cost --out best.csv
      dask-screenkhorn export result.zarr --pairs --out assignment.csv
      dask-screenkhorn export result.zarr --barycentric --values y.npy --out mapped.npy
    """
    from .export import export

    export(given)
