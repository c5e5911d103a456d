"""The files that options name, opened as costs, points and outputs."""

from typing import Any

import click

from ..costs.gibbs import Kernel
from ..costs.metrics import NAMES
from ..costs.opening import open_cost
from ..costs.points import read_file
from ..io.files import FileReader, format_of
from ..io.location import Location
from ..transport.pointcloud import PointCloud
from .options import refuse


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
    if metric not in NAMES:
        raise click.UsageError(f"--metric must be one of {', '.join(NAMES)}, not {metric!r}")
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
