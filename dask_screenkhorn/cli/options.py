"""Options that several commands share, and what they turn into."""

import json
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click
import dask
from dask.system import CPU_COUNT

from ..costs.gibbs import Kernel
from ..costs.metrics import NAMES
from ..costs.opening import open_cost
from ..costs.points import read_file
from ..io.files import FileReader, format_of
from ..io.location import Location
from ..transport.pointcloud import PointCloud

FAILURE, BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 1, 2, 3, 130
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
        type=click.Choice(NAMES),
        metavar="NAME",
        help="haversine, or a metric of SciPy's cdist. [default: sqeuclidean]",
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


def check_file_options(given: dict[str, Any], *inputs: str) -> None:
    """Refuse the options for a format that none of these inputs has."""
    formats = {format_of(given[name]) for name in inputs if given[name] is not None}
    if "text" not in formats:
        refuse(given, "is for CSV files, and none was given", "decimal", "encoding")
    if "zarr" not in formats:
        refuse(given, "is for zarr stores, and none was given", "missing_chunks")


def file_reader(given: dict[str, Any]) -> FileReader:
    encoding = given["encoding"] or "utf-8-sig"
    return FileReader(given["decimal"], encoding, given["missing_chunks"] == "fill")


def stored_cost(path: str, given: dict[str, Any]) -> Any:
    if format_of(path) != "zarr" and not path.lower().endswith(".npy"):
        raise click.UsageError(
            "a cost is a zarr store or a .npy file; for points, use --source and --target"
        )
    opener = Kernel if given["kernel"] else open_cost
    missing_chunks = given["missing_chunks"] or "error"
    return opener(path, component=given["component"], missing_chunks=missing_chunks)


def point_cloud(given: dict[str, Any]) -> PointCloud:
    if not (given["source"] and given["target"]):
        raise click.UsageError("give both --source and --target")
    source, target = ((given[side], given[f"{side}_columns"]) for side in ("source", "target"))
    reader, metric = file_reader(given), given["metric"] or "sqeuclidean"
    if metric == "haversine":  # its columns are told apart by their own names, not by each other's
        sides: Any = read_file(reader, *source), read_file(reader, *target)
    else:
        sides = reader.points(source, target)
    return PointCloud(sides[0], sides[1], metric, scale=given["scale"])


def zarr_output(path: str) -> Location:
    """A name such as cost.npy would hide a zarr store from every reader, ours included."""
    if format_of(path) != "zarr" or path.lower().endswith((".zip", ".json", ".h5", ".hdf5")):
        raise click.UsageError("--out is a zarr store, which is a folder; end its name in .zarr")
    return Location.of(path)


@contextmanager
def cluster(given: dict[str, Any]) -> Iterator[None]:
    """The Dask scheduler that the options ask for: local threads if they ask for none."""
    if sum(given[name] is not None for name in ("scheduler", "scheduler_file", "workers")) > 1:
        raise click.UsageError("give only one of --scheduler, --scheduler-file and --workers")
    if not given["workers"]:
        refuse(given, "needs --workers", "memory_limit")
    with ExitStack() as stack:
        address, path = given["scheduler"], given["scheduler_file"]
        if path and not os.path.exists(path):  # Dask would wait for it in silence
            click.echo(f"waiting for a scheduler to write {path}", err=True)
        if given["workers"]:
            # Dask would give a worker up for good if it is down 15 s after any of its deaths.
            stack.enter_context(dask.config.set({"distributed.deploy.lost-worker-timeout": "365d"}))
            local = local_cluster(given["workers"], given["memory_limit"] or "auto")
            # A default client: one held in Dask's configuration would stop a dead worker's
            # restart, which pickles that configuration.
            stack.enter_context(stack.enter_context(local).get_client())
        elif address is not None or path:
            from distributed import Client

            # A default client that fails to connect stays in Dask's configuration.
            client = Client(address, scheduler_file=path, set_as_default=False)
            stack.enter_context(dask.config.set(scheduler=stack.enter_context(client)))
        yield


def local_cluster(workers: int, memory_limit: str) -> Any:
    """Worker processes that share this machine's cores, and listen on loopback alone."""
    from distributed import LocalCluster

    loopback = "127.0.0.1:0"
    return LocalCluster(
        n_workers=workers, threads_per_worker=max(1, CPU_COUNT // workers),
        memory_limit=memory_limit, host="127.0.0.1", dashboard_address=loopback,
        worker_dashboard_address=loopback, silence_logs=logging.CRITICAL,
    )  # fmt: skip


def print_json(values: dict[str, Any]) -> None:
    """Strict JSON, in which a number that is not finite is null."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(item) for key, item in value.items()}
        return None if isinstance(value, float) and not math.isfinite(value) else value

    click.echo(json.dumps(strict(values), indent=2))
