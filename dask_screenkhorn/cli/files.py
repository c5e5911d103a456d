"""The files that options name, opened as costs."""

from typing import Any

import numpy as np

from ..costs.cost import Cost
from ..costs.gibbs import Kernel
from ..costs.opening import open_cost
from ..costs.points.pointcloud import PointCloud
from ..costs.points.reading import read_file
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
    x, y = (read_file(reader, given[side], given[f"{side}_columns"]) for side in SIDES)
    return PointCloud(x, y, given["metric"], scale=given["scale"])


def is_read_by_workers(given: Options) -> bool:
    """Whether the cost is a list of pairs in Parquet that need not be joined to other tables."""
    joined = any(given[side] for side in SIDES)
    return bool(given["cost"]) and format_of(given["cost"]) == "parquet" and not joined


def _pairs(given: Options, reader: FileReader) -> Cost:
    """A long table. The points of a side are those that it lists, and those of --source."""
    import pandas as pd

    from ..costs.pairs.pairs import Pairs

    if is_read_by_workers(given):
        return Pairs.from_table(given["cost"], *given["columns"])
    *ends, cost = columns = given["columns"]
    table = read_table(Location.of(given["cost"]), columns, reader.decimal, reader.encoding)
    ids = [table.ids(name) for name in ends]
    parts = [[*ids, table.numbers([cost], reader.decimal)[0][:, 0]]]
    for axis, side in enumerate(SIDES):
        if given[side]:  # a forbidden pair brings in a point that has no allowed one
            own = pd.Index(reader.ids(given[side], given[f"{side}_id"])).difference(ids[axis])
            parts.append([np.repeat(column[:1], len(own)) for column in parts[0]])
            parts[-1][axis], parts[-1][2][:] = own.to_numpy(str), np.inf
    listed = dict(zip(columns, map(np.concatenate, zip(*parts, strict=True)), strict=True))
    return Pairs.from_table(pd.DataFrame(listed), *columns)
