"""One side's weights and ids, as `solve` reads them."""

from dataclasses import replace
from typing import Any

import click
import numpy as np

from ..arrays import Array
from ..io.files import FileReader
from ..io.labels import Labels, are_named
from ..io.location import Location
from . import ids
from .files import is_table
from .options import SIDES, Options


def read_side(
    given: Options, reader: FileReader, M: Any, axis: int
) -> tuple[Array | None, Labels | None]:
    """The weights in the points' order, or None for uniform ones; and the points' ids."""
    side, size, labels = SIDES[axis], M.shape[axis], _ids(given, reader, M, axis)
    points, column, weights = given[side], given[f"{side}_weight_column"], None
    columns, table = column and [column], None
    if is_table(points) or (given[f"{side}_id"] and _can_hold_ids(points)):
        table = ids.remembered(given, points, given[f"{side}_columns"], (M.X, M.Y)[axis])
    if path := given[f"{side}_weights"] or (column and points):
        if len(weights := reader.weights(path, column).astype(np.float64)) != size:
            found = f"{Location.of(path)} has {len(weights):,} weights"
            raise ValueError(f"{found}, but there are {size:,} {side}s")
        if not table and (is_table(path) or given[f"{side}_id"]):
            table = ids.remembered(given, path, columns, weights)
        if path != points:
            rows = reader.contents(path, columns, (1,))._replace(values=weights)
            weights = ids.matched(reader, path, rows, labels, side)
            labels = labels if are_named(labels) else rows.labels
        if not weights.any():
            raise ValueError(f"the {side}s' weights in {Location.of(path)} are all 0")
        if given["normalize"]:
            weights = weights / weights.sum()
    elif column:
        raise click.UsageError(f"--{side}-weight-column needs --{side}-weights or --{side}")
    return weights, replace(labels or Labels(size), table=table) if table else labels


def _ids(given: Options, reader: FileReader, M: Any, axis: int) -> Labels | None:
    """The ids that --source-id names, or else the coordinates that a store brings."""
    side, size, stored = SIDES[axis], M.shape[axis], M.labels[axis]
    if not (column := given[f"{side}_id"]):
        return stored
    if not (path := next(filter(_can_hold_ids, (given[side], given[f"{side}_weights"])), None)):
        raise click.UsageError(f"--{side}-id needs a table as --{side} or --{side}-weights")
    if path != given[side] and stored and stored.levels:
        return replace(
            stored, names=(column, *stored.names[1:])
        )  # the weights' column for the store's ids
    if (labels := ids.read_ids(reader, path, column)).size != size:
        raise ValueError(f"--{side}-id gives {labels.size:,} ids, but there are {size:,} {side}s")
    return labels


def _can_hold_ids(path: str | None) -> bool:
    """A table can, and so can an `.npz` file or a zarr group."""
    return path is not None and not path.lower().endswith(".npy")
