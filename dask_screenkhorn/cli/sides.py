"""What `solve` reads about the points of one side: their ids, weights, limits and groups."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..costs.pairs.restriction import restrict
from ..io.files import Contents, FileReader
from ..io.kinds import is_table
from ..io.labels import Labels, are_named
from ..io.location import Location
from . import ids
from .inference import named, table_of
from .mending import Options, WrongLine
from .options import SIDES

_LIMITS = (("unmatched",), ("capacity", "minimum"))  # each is a number, or a column of that side
_NO_FRACTION = re.compile(r"(?<=\d)[.,]0$")  # one table may spell group 1 as 1.0


class Side(NamedTuple):
    """Every vector is in the order of the cost's points."""

    weights: Array | None  # None if they are uniform
    labels: Labels | None
    limits: dict[str, Any]  # a number or a vector for each option, or None
    groups: Array | None


def read_side(given: Options, reader: FileReader, M: Any, axis: int) -> Side:
    side, size, labels = SIDES[axis], M.shape[axis], _ids(given, reader, M, axis)
    points, column, weights = (
        None if given["cost"] else given[side],
        given[f"{side}_weight_column"],
        None,
    )
    columns, table = column and [column], None

    def in_order(path: str, rows: Contents, what: str) -> Array:
        if len(rows.values) != size and not (is_table(given["cost"]) and rows.columns):
            found = f"{Location.of(path)} has {len(rows.values):,} {what}"
            raise ValueError(f"{found}, but there are {size:,} {side}s")
        if path == points:
            return rows.values
        return ids.matched(reader, path, rows, labels, side, is_table(given["cost"]))

    def limit(option: str) -> Array | float | None:
        if not (names := named(given, option)):
            return given[option]
        rows = reader.contents(path := str(table_of(given, option, side)), names, (1,))
        return in_order(path, rows, "rows").ravel()

    def group(option: str, name: str) -> list[str]:
        cells = reader.ids(path := str(table_of(given, option, side)), name)
        return [
            _NO_FRACTION.sub("", own) for own in in_order(path, Contents(cells, [name]), "rows")
        ]

    if points and (is_table(points) or (given[f"{side}_id"] and _can_hold_ids(points))):
        table = ids.remembered(given, points, given[f"{side}_columns"], (M.X, M.Y)[axis])
    if path := given[f"{side}_weights"] or (column and given[side]):
        weights = reader.weights(path, column).astype(np.float64)
        if not table and (is_table(path) or given[f"{side}_id"]):
            table = ids.remembered(given, path, columns, weights)
        rows = reader.contents(path, columns, (1,))._replace(values=weights)
        weights = in_order(path, rows, "weights")
        labels = labels if are_named(labels) else rows.labels
        if not weights.any():
            raise ValueError(f"the {side}s' weights in {Location.of(path)} are all 0")
        if given["normalize"]:
            weights = weights / weights.sum()
    keys = [group(own, name) for own in ("groups", f"{side}_groups") for name in named(given, own)]
    return Side(
        weights,
        replace(labels or Labels(size), table=table) if table else labels,
        {option: limit(option) for option in _LIMITS[axis]},
        np.array(["\x1f".join(own) for own in zip(*keys, strict=True)]) if keys else None,
    )


def restricted(given: Options, M: Any, source: Side, target: Side) -> Any:
    """The cost with the points' ids, by which messages name them, and with pairs forbidden."""
    M.labels = source.labels, target.labels
    if given["max_cost"] is None and source.groups is None:
        return M
    groups = None if source.groups is None else (source.groups, target.groups)
    return restrict(M, max_cost=given["max_cost"], groups=groups, workdir=given["workdir"])


def _ids(given: Options, reader: FileReader, M: Any, axis: int) -> Labels | None:
    """The ids that --source-id names, or else those that the cost brings."""
    side, size, stored = SIDES[axis], M.shape[axis], M.labels[axis]
    if not (column := given[f"{side}_id"]):
        return stored
    if not _can_hold_ids(path := str(table_of(given, f"{side}_id", side))):
        raise WrongLine(f"--{side}-id needs a table as --{side} or --{side}-weights")
    if stored and stored.levels and (given["cost"] or path != given[side]):
        return replace(stored, names=(column, *stored.names[1:]))  # as the table calls them
    if (labels := ids.read_ids(reader, path, column)).size != size:
        raise ValueError(f"--{side}-id gives {labels.size:,} ids, but there are {size:,} {side}s")
    return labels


def _can_hold_ids(path: str) -> bool:
    """A table can, and so can an `.npz` file or a zarr group."""
    return not path.lower().endswith(".npy")
