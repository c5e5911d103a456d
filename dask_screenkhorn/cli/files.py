"""The files that options name, opened as costs, points and outputs."""

import click

from ..costs.cost import Cost
from ..costs.gibbs import Kernel
from ..costs.opening import open_cost
from ..costs.points.pointcloud import PointCloud
from ..costs.points.reading import read_file
from ..io.files import FileReader, format_of
from ..io.location import Location
from .options import SIDES, Options, refuse


def file_reader(given: Options, *inputs: str) -> FileReader:
    """The reader for the options `inputs`. It refuses settings for a format that none has."""
    formats = {format_of(given[name]) for name in inputs if given[name] is not None}
    if inputs and "text" not in formats:
        refuse(given, "is for CSV files, and none was given", "decimal", "encoding")
    if inputs and "zarr" not in formats:
        refuse(given, "is for zarr stores, and none was given", "missing_chunks")
    encoding = given["encoding"] or "utf-8-sig"
    return FileReader(given["decimal"], encoding, given["missing_chunks"] == "fill")


def is_table(path: str | None) -> bool:
    return path is not None and format_of(path) in ("text", "parquet")


def stored_cost(given: Options) -> Cost | Kernel:
    path, missing = given["cost"], given["missing_chunks"] or "error"
    if format_of(path) != "zarr" and not path.lower().endswith(".npy"):
        raise click.UsageError("COST is zarr or .npy; for points, use --source and --target")
    opener = Kernel if given["kernel"] else open_cost
    return opener(path, component=given["component"], missing_chunks=missing)


def point_cloud(given: Options, reader: FileReader) -> PointCloud:
    if not (given["source"] and given["target"]):
        raise click.UsageError("give both --source and --target")
    x, y = (read_file(reader, given[side], given[f"{side}_columns"]) for side in SIDES)
    return PointCloud(x, y, given["metric"], scale=given["scale"])


def zarr_output(path: str) -> Location:
    """A name such as cost.npy would hide a zarr store from every reader, ours included."""
    if format_of(path) != "zarr" or path.lower().endswith((".zip", ".json", ".h5", ".hdf5")):
        raise click.UsageError("--out is a zarr store, which is a folder; end its name in .zarr")
    return Location.of(path)
