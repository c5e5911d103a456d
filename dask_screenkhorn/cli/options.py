"""Options that several commands share, and what they turn into."""

import json
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click
from dask.system import CPU_COUNT

from ..costs.clouds import METRICS
from ..inputs.files import FileReader
from ..inputs.kernel import Kernel
from ..inputs.pointcloud import PointCloud
from ..inputs.stored import open_cost

FAILURE, BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 1, 2, 3, 130

Decorator = Callable[[Any], Any]


def together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def names(_context: Any, _option: Any, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def _scale(_context: Any, _option: Any, text: str | None) -> float | str | None:
    try:
        return text and float(text)
    except ValueError:
        return text


file_options = together(
    click.option(
        "--decimal", type=click.Choice([".", ","]), help="Decimal mark of CSV files, if in doubt."
    ),
    click.option("--encoding", help="Encoding of CSV files, if not UTF-8."),
    click.option(
        "--missing-chunks",
        type=click.Choice(["error", "fill"]),
        default="error",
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
    click.option("--metric", type=click.Choice(list(METRICS)), help="[default: sqeuclidean]"),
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
        "--workers", type=click.IntRange(1), help="Start this many local worker processes."
    ),
    click.option("--memory-limit", metavar="SIZE", help="For each of --workers, such as 4GB."),
    click.option("--progress/--no-progress", default=None, help="[default: in a terminal]"),
    click.option("--verbose", "-v", is_flag=True, help="Log the memory plan and other choices."),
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


def file_reader(given: dict[str, Any]) -> FileReader:
    encoding = given["encoding"] or "utf-8-sig"
    return FileReader(given["decimal"], encoding, given["missing_chunks"] == "fill")


def stored_cost(path: str, given: dict[str, Any]) -> Any:
    opener = Kernel if given["kernel"] else open_cost
    return opener(path, component=given["component"], missing_chunks=given["missing_chunks"])


def point_cloud(given: dict[str, Any]) -> PointCloud:
    if not (given["source"] and given["target"]):
        raise click.UsageError("give both --source and --target")
    read = file_reader(given).read
    X, Y = (read(given[side], given[f"{side}_columns"], (2,)) for side in ("source", "target"))
    return PointCloud(X, Y, given["metric"] or "sqeuclidean", scale=given["scale"])


@contextmanager
def cluster(given: dict[str, Any]) -> Iterator[None]:
    """The Dask scheduler that the options ask for: local threads if they ask for none."""
    if sum(given[name] is not None for name in ("scheduler", "scheduler_file", "workers")) > 1:
        raise click.UsageError("give only one of --scheduler, --scheduler-file and --workers")
    if given["verbose"]:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("dask_screenkhorn").setLevel(logging.INFO)
    with ExitStack() as stack:
        from distributed import Client

        if given["workers"]:
            local = local_cluster(given["workers"], given["memory_limit"] or "auto")
            stack.enter_context(Client(stack.enter_context(local)))
        else:
            refuse(given, "needs --workers", "memory_limit")
        if given["scheduler"]:
            stack.enter_context(Client(given["scheduler"]))
        elif path := given["scheduler_file"]:
            if not os.path.exists(path):  # Dask would wait for it in silence
                click.echo(f"waiting for a scheduler to write {path}", err=True)
            stack.enter_context(Client(scheduler_file=path))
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
