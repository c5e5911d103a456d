"""Ids for the points: read from their tables, kept in a result, and written by `export`."""

import re
from typing import Any

import click
import numpy as np

from ..arrays import Array
from ..costs.cost import content_hash
from ..errors import AccuracyWarning
from ..io.arguments import warn_caller
from ..io.files import FileReader, format_of
from ..io.labels import Labels, match
from ..io.location import Location
from . import files, options

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")


def side_labels(given: dict[str, Any], side: str, points: Any, weights: Any) -> Labels | None:
    """The ids that `solve` was asked to keep, and the table in which `export` can find others."""
    column, weight_column = given[f"{side}_id"], given[f"{side}_weight_column"]
    candidates = [
        (given[side], given[f"{side}_columns"], points),
        (given[f"{side}_weights"], weight_column and [weight_column], weights),
    ]
    with_ids = [
        file for file in candidates if _is_table(file[0]) or (column and _is_bundle(file[0]))
    ]
    if not with_ids:
        options.refuse(given, f"needs a table as --{side} or --{side}-weights", f"{side}_id")
        return None
    path, columns, values = with_ids[0]
    table = {"path": repr(Location.of(path)), "columns": columns, "digest": _digest(values)}
    table |= {name: given[name] for name in ("decimal", "encoding", "missing_chunks")}
    if not column:
        return Labels(len(values), table=table)
    return _read(files.file_reader(given), path, column, len(values), side, table)


def check_options(given: dict[str, Any], side: str) -> None:
    """Otherwise a column of ids would count as a coordinate."""
    if _is_table(given[side]) and not given[f"{side}_columns"]:
        options.refuse(given, f"needs --{side}-columns for the coordinates", f"{side}_id")


def weights_by_id(given: dict[str, Any], side: str, weights: Array, labels: Labels | None) -> Array:
    """Weights from a table of their own, in the order of the points' ids."""
    path, column = given[f"{side}_weights"], given[f"{side}_id"]
    if not (labels and column and given[side] and _is_table(path)):
        return weights
    try:
        own = _read(files.file_reader(given), path, column, len(weights), side)
    except ValueError as error:
        warn_caller(f"the {side}s' weights go by position, since {error}", AccuracyWarning)
        return weights
    order = match(own, labels, str(Location.of(path)), side)
    return weights if order is None else weights[order]


def id_columns(
    given: dict[str, Any], side: str, labels: Labels | None, size: int
) -> dict[str, Array]:
    """What `export` writes for a side: the column that it was asked for, or else any saved ids."""
    column, path = given[f"{side}_id"], given[side]
    if path:
        levels = _read(files.file_reader(given), path, column, size, side).levels
    elif not column:
        levels = labels.portable().levels if labels else ()
    elif labels and column in labels.names:
        levels = (labels.portable().levels[labels.names.index(column)],)
    else:
        levels = _from_saved_table(labels, column, side).levels
    names = [f"{side}_id" + (f"_{k}" if len(levels) > 1 else "") for k in range(len(levels))]
    levels = tuple(level.astype(str) if level.dtype == object else level for level in levels)
    return dict(zip(names, levels, strict=True))


def as_cells(ids: Array) -> Array:
    """CSV cells. An apostrophe keeps a spreadsheet from running an id as a formula."""
    cells = ids.astype(str).tolist()
    if ids.dtype.kind == "U":
        marked = ("'" * bool(_FORMULA.match(cell)) + cell for cell in cells)
        cells = ['"' + cell.replace('"', '""') + '"' for cell in marked]
    return np.array(cells, object)


def _from_saved_table(labels: Labels | None, column: str, side: str) -> Labels:
    advice = f"give the table with --{side}"
    if not (labels and (table := labels.table)):
        own = f", or leave out --{side}-id for the saved ids" if labels and labels.levels else ""
        raise click.UsageError(f"this result has no {side} ids named {column!r}; {advice}{own}")
    reader, path = files.file_reader(dict(table)), table["path"]
    try:
        same = _digest(reader.read(path, table["columns"], (2,))) == table["digest"]
    except (FileNotFoundError, ValueError) as error:
        raise ValueError(f"cannot read the {side}s' ids: {error}; {advice}") from None
    if not same:
        raise ValueError(f"{path} has changed since the solve, so its ids may not fit; {advice}")
    return _read(reader, path, column, labels.size, side)


def _read(
    reader: FileReader, path: str, column: str, size: int, side: str, table: Any = None
) -> Labels:
    if len(ids := reader.ids(path, column)) != size:
        raise ValueError(
            f"{Location.of(path)} has {len(ids):,} ids, but there are {size:,} {side}s"
        )
    return Labels(size, (ids,), (column,), (None,), table)


def _digest(values: Array) -> str:
    """Of the columns in any order, since pairing them by name may have changed it."""
    columns = values.reshape(len(values), -1).T.astype(np.float64)
    return content_hash(sorted(map(content_hash, columns)))


def _is_table(path: str | None) -> bool:
    return path is not None and format_of(path) in ("text", "parquet")


def _is_bundle(path: str | None) -> bool:
    """An `.npz` file or a zarr group can hold ids beside its points."""
    return path is not None and not path.lower().endswith(".npy")
