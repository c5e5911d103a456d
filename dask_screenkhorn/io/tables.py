"""Numeric columns out of CSV and Parquet files. No row is dropped but an entirely empty one."""

import csv
import io
import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .headers import Row, find_delimiter, name_key, named_header, split, unnamed_header
from .location import Location
from .numerals import Column, decimal_mark, to_numbers

PARQUET = (".parquet", ".pq")
HEAD = 200  # lines that are looked at to find the delimiter and the header
_TOTALS = {"total", "totals", "grand total", "sum"}
_GAP = "\ue000"  # stands for a lone "", by which a table of one column spells a missing value


class _Table(NamedTuple):
    cells: Any  # a DataFrame, indexed by line or row from 1
    names: list[str]  # empty strings if there is no header
    delimiter: str = ","
    unit: str = "row"


def require_tables(parquet: bool) -> None:
    """Refuse to go on without the optional libraries."""
    if not (find_spec("pandas") and (not parquet or find_spec("pyarrow"))):
        raise ValueError(
            "CSV and Parquet tables need pandas and pyarrow: install dask-screenkhorn[tables]"
        )


def read_columns(
    location: Location,
    columns: Sequence[str] | None,
    *,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> tuple[Array, list[str]]:
    """The named columns of a table, or all of them, as a matrix; and their names."""
    table = _read_table(location, columns or (), decimal, encoding)
    positions = [_find(table.names, name, location) for name in columns or ()]
    positions = positions or list(range(len(table.names)))
    chosen = [
        Column(
            table.cells.iloc[:, k], f"{location}, column {table.names[k] or k + 1!r}, {table.unit}"
        )
        for k in positions
    ]
    mark = decimal or decimal_mark(chosen, table.delimiter)
    values = np.column_stack([to_numbers(column, mark) for column in chosen])
    return values, [table.names[k] for k in positions]


def read_ids(location: Location, column: str, decimal: str | None, encoding: str) -> Array:
    """One column as text, with a row for each that `read_columns` gives."""
    table = _read_table(location, [column], decimal, encoding)
    cells = table.cells.iloc[:, _find(table.names, column, location)]
    if (empty := cells.isna() | cells.isin([""])).any():
        raise ValueError(
            f"{location}, column {column!r}, {table.unit} {empty.idxmax()}: the id is empty"
        )
    return cells.astype(str).to_numpy(str)


def _read_table(
    location: Location, columns: Sequence[str], decimal: str | None, encoding: str
) -> _Table:
    require_tables(parquet := repr(location).lower().endswith(PARQUET))
    fs, path = location.filesystem()
    with location.discreetly():
        data = fs.cat_file(path)
    if parquet:
        table = _read_parquet(data, columns, location)
    else:
        table = _read_text(_decode(data, encoding, location), columns, decimal, location)
    if table.cells.empty:
        raise ValueError(f"{location} has no rows of data")
    if _TOTALS & {str(cell).casefold().rstrip(":") for cell in table.cells.iloc[-1]}:
        raise ValueError(
            f"{location}, {table.unit} {table.cells.index[-1]} looks like a row of totals; "
            "remove it"
        )
    return table


def _read_parquet(data: bytes, wanted: Sequence[str], location: Location) -> _Table:
    import pandas as pd

    try:
        frame = pd.read_parquet(io.BytesIO(data))
    except (ValueError, OSError) as error:
        raise ValueError(f"{location} is truncated or is no Parquet file: {error}") from None
    if wanted:  # an index that pandas stored is a column only to those who name it
        frame = frame.reset_index([n for n in frame.index.names if n and n not in frame.columns])
    frame.index = range(1, len(frame) + 1)
    return _Table(frame, [str(name) for name in frame.columns])


def _decode(data: bytes, encoding: str, location: Location) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{location} is not {encoding.removesuffix('-sig')} text ({error}). Save it as "
            "UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None


def _read_text(text: str, wanted: Sequence[str], decimal: str | None, location: Location) -> _Table:
    """The cells below the header, as text."""
    try:
        frame, delimiter = _all_cells(text.removeprefix("\ufeff"), wanted, decimal)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{location} is not a regular table: {str(error).strip()}") from None
    head = frame[frame[0] != _GAP].head(HEAD)
    rows = [Row(line, list(cells)) for line, *cells in head.itertuples()]
    if not wanted:
        header, last_title = unnamed_header(rows)
    elif header := named_header(rows, wanted, delimiter):
        last_title = header.line
    elif rows:
        raise ValueError(f"{location} has no header above its data, so its columns have no names")
    else:
        last_title = 0
    frame = frame[frame.index > last_title]
    filled, frame = frame != "", frame.replace(_GAP, "")
    names = header.cells if header else [""] * frame.shape[1]
    used = [k for k, name in enumerate(names) if name or filled[k].any()]
    if header:
        beyond = filled.iloc[:, max(k for k in used if names[k]) + 1 :].any(axis=1)
        if beyond.any():
            raise ValueError(
                f"{location}, line {beyond.idxmax()} has more cells than the header; a value with "
                f"{delimiter!r} in it must be quoted"
            )
        if not wanted and not all(names[k] for k in used):
            raise ValueError(
                f"{location} has a column with no name, such as an index; name those to use"
            )
    elif len(used) > 1 and list(frame[used].iloc[0]) == [str(k) for k in used]:
        raise ValueError(  # pandas names columns 0, 1, ...
            f"{location}, line {frame.index[0]} may be a header or a point; name the columns to "
            "use, or add a header"
        )
    return _Table(frame[used], [names[k] for k in used], delimiter, "line")


def _all_cells(text: str, wanted: Sequence[str], decimal: str | None) -> tuple[Any, str]:
    """Every line that is not empty, titles and header included; and the delimiter."""
    import pandas as pd

    lines = text.split("\n", HEAD)[:HEAD]
    delimiter = find_delimiter(lines, wanted, decimal)
    width = max(map(len, split(lines, delimiter)), default=1)
    frame = pd.read_csv(
        io.StringIO(re.sub(r'(?m)^""$', _GAP, text)), sep=delimiter, header=None,
        names=range(width + 1), index_col=False, dtype=str, keep_default_na=False,
        skip_blank_lines=False, skipinitialspace=True,
    )  # fmt: skip
    frame = frame.fillna("").apply(lambda column: column.str.strip())
    frame.index += 1
    return frame[(frame != "").any(axis=1)], delimiter


def _find(names: list[str], wanted: str, location: Location) -> int:
    found = [k for k, name in enumerate(names) if name == wanted]
    found = found or [k for k, name in enumerate(names) if name_key(name) == name_key(wanted)]
    if len(found) != 1:
        raise ValueError(
            f"{location} has {len(found) or 'no'} columns named {wanted!r}; its columns are "
            f"{', '.join(filter(None, names))}"
        )
    return found[0]
