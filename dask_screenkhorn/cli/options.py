"""Options that several commands share, how their values are read, and the exit codes."""

import json
import logging
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import click
from click import option

from .messages import LOG

FAILURE, BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 1, 2, 3, 130
EXPORT_FORMATS = (".csv", ".parquet", ".npy", ".npz")
SIDES = ("source", "target")
BUDGETS = ("budget", "ns_budget", "nt_budget")
# Those of `costs.points.metrics`, which takes a second to import.
METRICS = (
    "sqeuclidean", "euclidean", "cosine", "cityblock", "haversine", "correlation", "seuclidean",
    "mahalanobis", "braycurtis", "canberra", "chebyshev", "dice", "hamming", "jaccard",
    "jensenshannon", "matching", "minkowski", "rogerstanimoto", "russellrao", "sokalsneath", "yule",
)  # fmt: skip
COUNT = click.IntRange(1)

Decorator: TypeAlias = Callable[[Any], Any]


def together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda done, add: add(done), reversed(options), command)


def per_side(suffix: str, metavar: str, text: str, **more: Any) -> Decorator:
    """An option for the sources, and its twin for the targets."""
    return together(
        *(option(f"--{s}{suffix}", metavar=metavar, help=text.format(s), **more) for s in SIDES)
    )


def names(text: str) -> list[str]:
    if not all(found := [name.strip() for name in text.split(",")]):
        raise ValueError(f"{text!r} has an empty name; write names as in lat,lon")
    return found


def positive(text: str) -> float:
    if not float(text) > 0:
        raise ValueError(f"it must be above 0, not {text}")
    return float(text)


def _scale(text: str) -> float | str:
    return text if text.isalpha() else positive(text)


verbose = option(
    "--verbose", "-v", is_flag=True, expose_value=False, help="Log the memory plan and choices.",
    callback=lambda _context, _option, wanted: LOG.setLevel(logging.INFO if wanted else LOG.level),
)  # fmt: skip
reading = together(
    option("--decimal", type=click.Choice([".", ","]), help="Decimal mark of CSV, if in doubt."),
    option("--encoding", help="Encoding of CSV files, if not UTF-8."),
    option(
        "--missing-chunks",
        type=click.Choice(["error", "fill"]),
        help="'fill' for zarr stores that leave all-fill chunks unwritten.",
    ),
)
component = option("--component", metavar="NAME", help="The matrix to take from a zarr group.")
kernel = option("--kernel", is_flag=True, help="The matrix holds exp(-cost/reg).")
points = together(
    per_side("", "FILE", "The {} points: zarr, .npy, .npz, CSV or Parquet."),
    per_side("-columns", "A,B", "Columns or arrays to take from --{}.", type=names),
    option(
        "--metric",
        metavar="NAME",
        help="haversine, or a metric of SciPy's cdist. [default: sqeuclidean; for solve, "
        "haversine if the columns are named as latitude and longitude]",
    ),
    option("--scale", metavar="S", type=_scale, help="Divide by max, mean, median or a number."),
)
cluster = together(
    option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler."),
    option("--scheduler-file", metavar="FILE", help="Run on the scheduler that wrote this file."),
    option("--workers", type=COUNT, metavar="N", help="Start this many local worker processes."),
    option("--wait-for-workers", type=COUNT, metavar="N", help="Start once there are this many."),
    option("--memory-limit", metavar="SIZE", help="For each of --workers, such as 4GB."),
    option("--progress/--no-progress", default=None, help="[default: in a terminal]"),
    verbose,
)
ids = per_side("-id", "COLUMN", "The column that holds the {}s' ids.")
overwrite = option("--overwrite", is_flag=True, help="Replace --out if it exists.")
as_json = option("--json", "as_json", is_flag=True, help="Print JSON alone on standard output.")


def print_json(values: dict[str, Any]) -> None:
    """Print strict JSON, in which a number that is not finite is null."""
    click.echo(json.dumps(json.loads(json.dumps(values), parse_constant=lambda _: None), indent=2))
