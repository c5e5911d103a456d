"""The points' ids: read from their tables, used to match other files, and found for `export`."""

from collections.abc import Hashable
from contextlib import suppress

import click
import numpy as np

from ..arrays import Array
from ..io.files import Contents, FileReader
from ..io.kinds import format_of
from ..io.labels import Labels, are_named, match
from ..io.location import Location
from ..io.parquet import open_parquet
from ..runtime.source import content_hash
from .files import file_reader
from .mending import Options


def read_ids(reader: FileReader, path: str, *columns: Hashable) -> Labels:
    levels = tuple(reader.ids(path, str(column)) for column in columns)
    return Labels(len(levels[0]), levels, columns, (None,) * len(columns))


def matched(
    reader: FileReader,
    path: str,
    rows: Contents,
    ids: Labels | None,
    side: str,
    by_id: bool = False,
) -> Array:
    """The rows of a file of weights or values, in the order of the points' `ids` if both have any.

    A file that has other columns, but not that of the ids, may be in any order and is refused.
    With `by_id`, so is any file without them.
    """
    if not (ids and ids.levels):
        return rows.values
    own = rows.labels if are_named(rows.labels) else None
    try:
        if any(ids.names) and not (own and own.names == ids.names):
            own = read_ids(reader, path, *ids.names)
    except ValueError as error:
        if not own and by_id:
            raise ValueError(
                f"a list of pairs puts its {side}s in no order, so rows are matched by id, but "
                f"{error}. Name the column of ids with --{side}-id"
            ) from None
        if not own and _holds_more(reader, path, rows.values):
            raise ValueError(
                f"the {side}s have ids, by which a table's rows are matched to them, but {error}. "
                "Give it their ids, or to go by position use a file with no other column"
            ) from None
    return _in_order(rows.values, own, ids, path, side) if own else rows.values


def remembered(given: Options, path: str, columns: list[str] | None, values: Array) -> Options:
    """What a result keeps of a table, so that `export` can read more ids from it later."""
    table = {"path": repr(Location.of(path)), "columns": columns, "digest": _digest(values)}
    return table | {name: given[name] for name in ("decimal", "encoding", "missing_chunks")}


def id_columns(given: Options, side: str, saved: Labels) -> dict[str, Array]:
    """What `export` writes for a side: the column that it was asked for, or else any saved ids."""
    levels = saved.portable().levels
    if column := given[f"{side}_id"]:
        known = column in saved.names and not given[side]
        levels = (levels[saved.names.index(column)] if known else _looked_up(given, side, saved),)
    return {
        f"{side}_id{f'_{k}' * (len(levels) > 1)}": ids.astype(str) if ids.dtype == object else ids
        for k, ids in enumerate(levels)
    }


def _looked_up(given: Options, side: str, saved: Labels) -> Array:
    """Ids that the result lacks, from the table that `export` is given or that `solve` read."""
    column, table = given[f"{side}_id"], dict(saved.table or {})
    advice = f"give a table of the {side}s, in their order at the solve, with --{side}"
    if not (path := given[side] or table.get("path")):
        raise click.UsageError(f"this result has no {side} ids named {column!r}; {advice}")
    reader, unchanged = file_reader(given if given[side] else table), bool(given[side])
    with suppress(FileNotFoundError, ValueError):  # a table that is given need hold only the ids
        if table:
            unchanged = _digest(reader.read(path, table["columns"], (2,))) == table["digest"]
    if not unchanged:
        raise ValueError(f"{Location.of(path)} has changed or moved since the solve; {advice}")
    if len(ids := reader.ids(path, column)) != saved.size:
        raise ValueError(f"{Location.of(path)} has {len(ids):,} ids for {saved.size:,} {side}s")
    own = None
    with suppress(ValueError):
        own = read_ids(reader, path, *saved.names) if any(saved.names) else None
    return _in_order(ids, own, saved, path, side) if own else ids


def _in_order(values: Array, own: Labels, wanted: Labels, path: str, side: str) -> Array:
    """Ids are compared as text, which is how a table holds them."""
    order = match(_as_text(own), _as_text(wanted), str(Location.of(path)), side)
    return values if order is None else values[order]


def _as_text(labels: Labels) -> Labels:
    levels = tuple(labels.index.get_level_values(k).astype(str) for k in range(len(labels.names)))
    return Labels(labels.size, levels, labels.names, (None,) * len(levels))


def _holds_more(reader: FileReader, path: str, values: Array) -> bool:
    """Whether a file may hold ids beside these values. Parquet can hide them in its index."""
    if format_of(path) == "parquet":
        return len(open_parquet(Location.of(path)).schema) > values[0].size
    with suppress(ValueError):  # from text, or from several arrays
        return reader.read(path, None, (1, values.ndim)).size > values.size
    return True


def _digest(values: Array) -> str:
    """A hash of the columns in any order, since pairing them by name may have changed that."""
    columns = values.reshape(len(values), -1).T.astype(np.float64)
    return content_hash(sorted(map(content_hash, columns)))
