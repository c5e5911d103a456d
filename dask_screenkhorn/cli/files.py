"""The files that options name, opened as costs."""

from typing import Any

from ..costs.cost import Cost
from ..costs.gibbs import Kernel
from ..costs.opening import open_cost
from ..costs.pairs.pairs import Pairs
from ..costs.points.leaving import left_in_place
from ..costs.points.pointcloud import PointCloud
from ..costs.points.reading import PointSet, read_file
from ..io.files import FileReader
from ..io.kinds import format_of, is_table
from ..io.location import Location
from ..io.tables import read_table
from .mending import Options
from .options import SIDES


def file_reader(given: Options) -> FileReader:
    encoding = given["encoding"] or "utf-8-sig"
    return FileReader(given["decimal"], encoding, given["missing_chunks"] == "fill")


def cost_of(given: Options, reader: FileReader) -> Any:
    if not given["cost"]:
        return point_cloud(given, reader)
    return _pairs(given, reader) if is_table(given["cost"]) else stored_cost(given)


def stored_cost(given: Options) -> Cost | Kernel:
    opener, missing = Kernel if given["kernel"] else open_cost, given["missing_chunks"] or "error"
    return opener(given["cost"], component=given["component"], missing_chunks=missing)


def point_cloud(given: Options, reader: FileReader) -> PointCloud:
    x, y = (_points(reader, given[side], given[f"{side}_columns"]) for side in SIDES)
    return PointCloud(x, y, given["metric"], scale=given["scale"])


def _points(reader: FileReader, path: str, columns: list[str] | None) -> PointSet:
    """A table is read whole, since its ids and weights are too."""
    if not is_table(path) and (left := left_in_place(path, path, columns, reader.allow_missing)):
        return PointSet(left.values, left.values.name, left.columns, left.labels)
    return read_file(reader, path, columns)


def is_read_by_workers(given: Options) -> bool:
    """Whether the cost is a list of pairs in Parquet."""
    return bool(given["cost"]) and format_of(given["cost"]) == "parquet"


def _pairs(given: Options, reader: FileReader) -> Cost:
    """A long table. The points of a side are those that it lists, and those of its own table."""
    import pandas as pd

    table, (*ends, cost) = given["cost"], given["columns"]
    if not is_read_by_workers(given):
        text = read_table(Location.of(table), given["columns"], reader.decimal, reader.encoding)
        costs = text.numbers([cost], reader.decimal)[0][:, 0]
        table = pd.DataFrame({name: text.ids(name) for name in ends} | {cost: costs})
    run = {name: given[name] for name in ("workdir", "progress")}
    pairs = Pairs.from_table(table, *given["columns"], **run)
    everyone = [None, None]
    for axis, (side, labels) in enumerate(zip(SIDES, pairs.labels, strict=True)):
        if labels and (column := given[f"{side}_id"]):
            ids = pd.Index(reader.ids(path := given[side] or given[f"{side}_weights"], column))
            try:  # Parquet keeps the type of its ids
                everyone[axis] = pd.Series(1, ids.astype(labels.index.dtype))
            except (ValueError, TypeError) as error:
                kinds = f"are {labels.index.dtype}, and those of {Location.of(path)} are not"
                raise ValueError(f"the pairs' {side} ids {kinds}: {error}") from None
    return pairs.including(*everyone)
