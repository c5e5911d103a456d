"""Numeric columns out of CSV and Parquet files. No row is dropped but an entirely empty one."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from ..storage.location import Location

DELIMITERS = ";\t|,"
HEAD = 200  # lines that are looked at to find the delimiter and the header

# 1,234 and 1.234 are whole numbers in one country and fractions in the next.
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+"
_NUMBER = re.compile(r"[-+−]?[\d.,'’ \xa0\u202f]*\d[\d.,]*(?:[eE][-+]?\d+)?")


def read_columns(
    location: Location,
    columns: Sequence[str] | None,
    *,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Array:
    """The named columns of a table, or all of them, as a matrix."""
    try:
        import pandas as pd
    except ImportError:
        raise ValueError("reading tables needs pandas and pyarrow: the 'tables' extra") from None
    fs, path = location.filesystem()
    with location.discreetly():
        data = fs.cat_file(path)
    if repr(location).lower().endswith((".parquet", ".pq")):
        frame, delimiter, unit = pd.read_parquet(io.BytesIO(data)), ",", "row"
        frame.index, names = range(1, len(frame) + 1), [str(name) for name in frame.columns]
    else:
        try:
            text = data.decode(encoding)
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"{location} is not {encoding.removesuffix('-sig')} text ({error}). Save it as "
                "UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
            ) from None
        (frame, names, delimiter), unit = _parse(pd, text, columns, location), "line"
    if frame.empty:
        raise ValueError(f"{location} has no rows of data")
    _refuse_totals(frame, f"{location}, {unit}")
    positions = _find(names, columns, location)
    cells = [(frame.iloc[:, k], f"{location}, column {names[k]!r}, {unit}") for k in positions]
    mark = decimal or _decimal_mark(
        [pair for pair in cells if pair[0].dtype.kind not in "biuf"], delimiter
    )
    return np.column_stack([_numbers(pd, column, mark, where) for column, where in cells])


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.replace("\ufeff", "").strip().casefold())


def _parse(
    pd: Any, text: str, columns: Sequence[str] | None, location: Location
) -> tuple[Any, list[str], str]:
    """The cells below the header as text, indexed by line; their names; and the delimiter."""
    # A lone "" is how a table of one column spells a missing value; it is no empty row.
    text = re.sub(r'(?m)^""$', "NaN", io.StringIO(text, newline=None).read())
    lines = text.split("\n", HEAD)[:HEAD]
    delimiter, width = _delimiter(lines, columns)
    try:
        frame = pd.read_csv(
            io.StringIO(text), sep=delimiter, header=None, names=range(width + 1),
            index_col=False, dtype=str, keep_default_na=False, skip_blank_lines=False,
            skipinitialspace=True,
        )  # fmt: skip
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise ValueError(
            f"{location} is not a table with {delimiter!r} between cells: {error}"
        ) from None
    frame = frame.fillna("").apply(lambda column: column.str.strip())
    frame.index += 1
    frame = frame[(frame != "").any(axis=1)]
    head = frame.head(HEAD).to_numpy().tolist()
    if columns:
        wanted = set(map(_key, columns))
        scores = [(len(wanted & set(map(_key, row))), sum(map(bool, row))) for row in head]
        first = scores.index(max(scores)) + 1 if head else 0
    else:
        first = next((k for k, row in enumerate(head) if _is_data(row)), min(1, len(head)))
        # A row with a number in it is data with a fault, and not a title to be passed over.
        first = next((k for k in range(first) if _has_number(head[k], head[first:])), first)
    names = list(head[first - 1]) if first else []
    frame = frame.iloc[first:]
    if any(names[1:]):
        last = max(k for k, name in enumerate(names) if name)
        if (longer := (frame.iloc[:, last + 1 :] != "").any(axis=1)).any():
            raise ValueError(
                f"{location}, line {longer.idxmax()} has more cells than the header; a value with "
                f"{delimiter!r} in it must be quoted"
            )
    names += [""] * (width + 1 - len(names))
    used = [k for k in range(width + 1) if names[k] or (frame[k] != "").any()]
    if first and not columns and not all(names[k] for k in used) and any(names[1:]):
        raise ValueError(
            f"{location} has a column with no name, such as an index; name those to use"
        )
    if (
        not first
        and head
        and [row for row in head[0] if row] == [str(k) for k in used]
        and len(used) > 1
    ):
        raise ValueError(f"{location}, line 1 may be a header or a point; name the columns to use")
    return frame[used], [names[k] or str(k + 1) for k in used], delimiter


def _is_data(row: list[str]) -> bool:
    return all(_NUMBER.fullmatch(cell) for cell in row if cell)


def _has_number(row: list[str], below: list[list[str]]) -> bool:
    filled = sum(map(bool, row)) >= sum(map(bool, below[0])) if below else True
    return filled and any(_NUMBER.fullmatch(cell) or cell.lower() in ("nan", "na") for cell in row)


def _delimiter(lines: list[str], columns: Sequence[str] | None) -> tuple[str, int]:
    """The delimiter that brings out the wanted names, or else splits most lines alike."""
    wanted, options = set(map(_key, columns or ())), []
    for delimiter in DELIMITERS:
        rows = [
            row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if any(row)
        ]
        named = max((len(wanted & set(map(_key, row))) for row in rows), default=0)
        width, alike = (Counter(map(len, rows)).most_common(1) or [(1, 0)])[0]
        # A lone header above numbers such as 0,5 is one column with decimal commas.
        splits = width > 1 and any(len(row) >= width and not _is_data(row) for row in rows)
        splits |= width > 1 and all(len(row) >= width for row in rows)
        options.append(((named, alike * splits), delimiter, max(map(len, rows), default=1)))
    _, delimiter, widest = max(options, key=lambda option: option[0])
    return delimiter, widest


def _find(names: list[str], columns: Sequence[str] | None, location: Location) -> list[int]:
    positions = []
    for column in columns or ():
        found = [k for k, name in enumerate(names) if name == column]
        found = found or [k for k, name in enumerate(names) if _key(name) == _key(column)]
        if len(found) != 1:
            problem = f"has {len(found) or 'no'} columns named {column!r}"
            raise ValueError(f"{location} {problem}; its columns are {', '.join(names)}")
        positions += found
    return positions or list(range(len(names)))


def _refuse_totals(frame: Any, where: str) -> None:
    cells = [str(cell).casefold().rstrip(":") for cell in frame.iloc[-1]]
    if {"total", "totals", "grand total", "sum"} & set(cells):
        raise ValueError(f"{where} {frame.index[-1]} looks like a row of totals; remove it")


def _decimal_mark(cells: list[tuple[Any, str]], delimiter: str) -> str:
    """The mark that some value proves, if the others could be read both ways."""
    doubtful = None
    for mark, other in (".,", ",."):
        for column, where in cells:
            text = column.astype(str)
            marked = text[
                text.str.fullmatch(rf"[-+−]?[\d{other}'’ \xa0\u202f]*\{mark}\d*([eE][-+]?\d+)?")
            ]
            unsure = marked.str.fullmatch(_GROUPED.format("\\" + mark))
            if not unsure.all():
                return mark
            if len(marked) and (mark == "," or delimiter == ";"):
                doubtful = doubtful or f"{where} {marked.index[0]}: {marked.iloc[0]!r}"
    for mark, other in (".,", ",."):  # two group marks in one value, as in 1,234,567
        if any(column.astype(str).str.count("\\" + other).max() > 1 for column, _ in cells):
            return mark
    if doubtful:
        raise ValueError(
            f"{doubtful} may be thousands or a fraction; pass --decimal . or --decimal ,"
        )
    return "."


def _numbers(pd: Any, column: Any, mark: str, where: str) -> Array:
    values = column
    if column.dtype.kind not in "biuf":
        text, group = column.astype(str).str.replace("−", "-"), ",."[mark == ","]
        separator = rf"[\{group}'’ \xa0\u202f]"
        grouped = text.str.fullmatch(_GROUPED.format(separator) + rf"(?:\{mark}\d*)?")
        text = text.where(~grouped, text.str.replace(separator, "", regex=True))
        text = text.where(~text.str.contains(group, regex=False), "").str.replace(mark, ".")
        # to_numeric finds the faults; it can be off in the last digit, which float is not.
        values = (
            text.where(pd.to_numeric(text, errors="coerce").notna(), "nan")
            .astype(object)
            .map(float)
        )
    values = values.to_numpy(
        np.float32 if values.dtype == np.float32 else np.float64, na_value=np.nan
    )
    if not (finite := np.isfinite(values)).all():
        at = int(np.argmin(finite))
        cell = column.iloc[at]
        found = (
            "the cell is empty"
            if pd.isna(cell) or cell == ""
            else f"{cell!r} is not a finite number"
        )
        raise ValueError(f"{where} {column.index[at]}: {found}. Mend it, or name other columns")
    return np.asarray(values)
