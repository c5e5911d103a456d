"""Options that several commands share, the checks between them, and the exit codes."""

import json
import logging
import math
from collections.abc import Callable
from typing import Any

import click

FAILURE, BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 1, 2, 3, 130
EXPORT_FORMATS = (".csv", ".parquet", ".npy", ".npz")
LOG = logging.getLogger("dask_screenkhorn")

Decorator = Callable[[Any], Any]


def together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def nonempty(given: dict[str, Any]) -> None:
    """An unset shell variable gives an empty value, which must not pass for an absent option."""
    for name, value in given.items():
        if value == "":
            raise click.UsageError(f"the value for {name.replace('_', '-')} is empty")


def names(_context: Any, _option: Any, text: str | None) -> list[str] | None:
    found = None if text is None else [name.strip() for name in text.split(",")]
    if found and not all(found):
        raise click.BadParameter(f"{text!r} has an empty name; write names as in lat,lon")
    return found


def _scale(_context: Any, _option: Any, text: str | None) -> float | str | None:
    try:
        return text and float(text)
    except ValueError:
        return text


def _log_more(_context: Any, _option: Any, verbose: bool) -> None:
    if verbose:
        LOG.setLevel(logging.INFO)


verbose_option = click.option(
    "--verbose", "-v", is_flag=True, expose_value=False, callback=_log_more,
    help="Log the memory plan and other choices.",
)  # fmt: skip
file_options = together(
    click.option(
        "--decimal", type=click.Choice([".", ","]), help="Decimal mark of CSV files, if in doubt."
    ),
    click.option("--encoding", help="Encoding of CSV files, if not UTF-8."),
    click.option(
        "--missing-chunks",
        type=click.Choice(["error", "fill"]),
        help="'fill' for zarr stores that leave all-fill chunks unwritten.",
    ),
)
store_options = together(
    click.option("--component", metavar="NAME", help="The matrix to take from a zarr group."),
    click.option("--kernel", is_flag=True, help="COST holds exp(-cost/reg)."),
)
point_options = together(
    click.option(
        "--source", metavar="FILE", help="Source points: zarr, .npy, .npz, CSV or Parquet."
    ),
    click.option("--target", metavar="FILE", help="Target points."),
    click.option(
        "--source-columns", metavar="A,B", callback=names, help="Columns or arrays to use."
    ),
    click.option(
        "--target-columns", metavar="A,B", callback=names, help="The same for the target."
    ),
    click.option(
        "--metric",
        metavar="NAME",
        help="sqeuclidean (the default), euclidean, cosine, cityblock, haversine, or another "
        "metric of SciPy's cdist.",
    ),
    click.option(
        "--scale", metavar="S", callback=_scale, help="Divide by max, mean, median or a number."
    ),
)
cluster_options = together(
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler."),
    click.option(
        "--scheduler-file", metavar="FILE", help="Run on the scheduler that wrote this file."
    ),
    click.option(
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        help="Start this many local worker processes.",
    ),
    click.option(
        "--wait-for-workers",
        type=click.IntRange(1),
        metavar="N",
        help="Start once the scheduler has this many workers.",
    ),
    click.option("--memory-limit", metavar="SIZE", help="For each of --workers, such as 4GB."),
    click.option("--progress/--no-progress", default=None, help="[default: in a terminal]"),
    verbose_option,
)
id_options = together(
    click.option("--source-id", metavar="COLUMN", help="The column that holds the sources' ids."),
    click.option("--target-id", metavar="COLUMN", help="The same for the targets."),
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace --out if it exists.")
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON alone on standard output."
)


def refuse(given: dict[str, Any], reason: str, *options: str) -> None:
    """No option is accepted and then ignored."""
    for name in options:
        if given[name] is not None and given[name] is not False:
            raise click.UsageError(f"--{name.replace('_', '-')} {reason}")


def print_json(values: dict[str, Any]) -> None:
    """Strict JSON, in which a number that is not finite is null."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return [strict(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    click.echo(json.dumps(strict(values), indent=2))
