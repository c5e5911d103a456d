"""Finding a text table's delimiter and its header, which pandas has to be told.

pandas then splits the file into cells. Its own guess of the delimiter looks at the first line
alone, which in users' files is often a title.
"""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import IO, TYPE_CHECKING, NamedTuple

from .kinds import format_of
from .location import Location
from .names import name_key
from .numerals import is_number, is_value
from .parquet import open_parquet

if TYPE_CHECKING:
    import pandas as pd

DELIMITERS = ";\t|,"
HEAD = 200  # lines that are looked at to find the delimiter and the header
_GAP = "\ue000"  # stands for a lone "", by which a table of one column spells a missing value
_REMARK = re.compile(r"#+(\s|$)|sep=")


class Row(NamedTuple):
    """A line that is not empty."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def is_remark(self) -> bool:
        return bool(_REMARK.match(self.cells[0]))


class Header(NamedTuple):
    """The names of a table's columns, and of those whose first rows hold mostly numbers."""

    names: list[str]
    numeric: list[str]


def read_header(
    location: Location, wanted: Sequence[str], decimal: str | None, encoding: str
) -> Header | None:
    """A table's header, or None if it shows none. Only the start of a text file is read."""
    if format_of(location.url) == "parquet":
        return Header(*open_parquet(location).columns(wanted))
    fs, path = location.existing().filesystem()
    with location.discreetly(), fs.open(path, "rb") as file:
        lines = decoded(file, encoding, location, HEAD).removeprefix("\ufeff").split("\n")
    try:
        delimiter = _find_delimiter(lines, wanted, decimal)
        split = enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1)
        rows = [Row(line, [cell.strip() for cell in cells]) for line, cells in split]
    except csv.Error:  # reading the whole file names the fault
        return None
    rows = [row for row in rows if row.filled]
    header = _named_header(rows, wanted, delimiter) if wanted else _unnamed_header(rows)[0]
    if header is None or all(map(is_number, header.filled)):
        return None
    numeric, below = [], [row.cells for row in rows if row.line > header.line]
    for k, name in enumerate(header.cells):
        cells = [row[k] for row in below if k < len(row) and row[k]]
        if name and 2 * sum(map(is_value, cells)) >= len(cells):
            numeric.append(name)
    return Header(header.filled, numeric)


def decoded(file: IO[bytes], encoding: str, location: object, lines: int | None = None) -> str:
    """A file's text, or its first lines."""
    try:
        return "".join(islice(io.TextIOWrapper(file, encoding), lines))
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{location} is not {encoding.removesuffix('-sig')} text ({error}). Save it as "
            "UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None


def read_text(
    text: str, wanted: Sequence[str], decimal: str | None, location: object
) -> tuple[pd.DataFrame, list[str], str]:
    """The cells below the header, indexed by line; the columns' names; and the delimiter."""
    try:
        frame, delimiter = _all_cells(text.removeprefix("\ufeff"), wanted, decimal)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{location} is not a regular table: {str(error).strip()}") from None
    head = frame[frame[0] != _GAP].head(HEAD)
    rows = [Row(line, list(cells)) for line, *cells in head.itertuples()]
    if not wanted:
        header, last_title = _unnamed_header(rows)
    elif header := _named_header(rows, wanted, delimiter):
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
    elif delimiter == "," and len(used) == 2 and not decimal:
        lines = frame[used[0]] + "," + frame[used[1]]
        if lines.str.fullmatch(r"-?\d+,\d+").all() and lines.str.contains(r",0\d").any():
            raise ValueError(
                f"{location} may hold two columns, or one with decimal commas; add a header, or "
                "pass --decimal . or --decimal ,"
            )
    return frame[used], [names[k] for k in used], delimiter


def _all_cells(text: str, wanted: Sequence[str], decimal: str | None) -> tuple[pd.DataFrame, str]:
    """Every line that is not empty, titles and header included; and the delimiter."""
    import pandas as pd

    lines = text.split("\n", HEAD)[:HEAD]
    delimiter = _find_delimiter(lines, wanted, decimal)
    width = max(map(len, _split(lines, delimiter)), default=1)
    frame = pd.read_csv(
        io.StringIO(re.sub(r'(?m)^""$', _GAP, text)), sep=delimiter, header=None,
        names=range(width + 1), index_col=False, dtype=str, keep_default_na=False,
        skip_blank_lines=False, skipinitialspace=True,
    )  # fmt: skip
    frame = frame.fillna("").apply(lambda column: column.str.strip())
    frame.index += 1
    return frame[(frame != "").any(axis=1)], delimiter


def _find_delimiter(lines: list[str], wanted: Sequence[str], decimal: str | None) -> str:
    """The delimiter that yields the most wanted names, and then the most lines of one width."""
    body = [line.strip() for line in lines if line.strip() and not _REMARK.match(line)]
    if decimal == "," and all(is_number(line, ",") for line in body):
        return ";"  # one column
    keys = set(map(name_key, wanted))

    @cache
    def merit(delimiter: str) -> tuple[int, int]:
        rows = (keys.intersection(map(name_key, row)) for row in _split(lines, delimiter))
        named = max(map(len, rows), default=0)
        return named, _split_alike(body, delimiter)

    best = max(DELIMITERS, key=merit)
    # Spaces, as NumPy writes them, also occur inside cells, so every line has to agree.
    if not merit(best)[1] and merit(" ")[0] >= merit(best)[0]:
        widths = {len(row) for row in _split(body, " ")}
        if len(widths) == 1 and _split_alike(body, " "):
            return " "
    return best


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    """The cells of the lines that have any."""
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return [row for row in rows if any(row)]


def _named_header(rows: list[Row], wanted: Sequence[str], delimiter: str) -> Row | None:
    """The first row with the most of the wanted names, unless data come before it."""
    if delimiter == " ":  # the '#' would be a cell, and shift the names
        rows = [row for row in rows if not row.is_remark]
    header = max(rows, key=lambda row: (_matches(row.cells, wanted), len(row.filled)), default=None)
    if header is None or not _matches(header.cells, wanted):
        return _unnamed_header(rows)[0] or header
    above = (row.filled for row in rows if row.line < header.line)
    if any(len(cells) >= len(header.filled) and all(map(is_number, cells)) for cells in above):
        return None
    return header


def _unnamed_header(rows: list[Row]) -> tuple[Row | None, int]:
    """The header of a table of numbers, if it has one, and the last line before its data.

    A line that could be data with a fault in it counts as data, so that it is reported.
    """
    first = next((row for row in rows if all(map(is_number, row.filled))), None)
    if first is None:  # no line is all numbers, so the caller is going to refuse one
        first = max(rows, key=lambda row: sum(map(is_number, row.filled)), default=None)
        if first is None or not any(map(is_number, first.filled)):
            return first, first.line if first else 0
    above = [row for row in rows if row.line < first.line and not row.is_remark]
    width = len(first.filled)
    # A header may leave an index without a name. Any other narrow row is a title.
    wide = [row for row in above if len(row.filled) + (not row.cells[0]) >= width]
    # So is a row that an empty line sets apart from a later header.
    lines = {row.line for row in rows}
    while wide[1:] and wide[0].line + 1 not in lines and not _could_be_data(wide[1], width):
        del wide[0]
    if wide and not _could_be_data(wide[0], width):
        return wide[0], wide[0].line
    faulty = [row.line for row in above if _could_be_data(row, width)]
    titles = [row.line for row in rows if row.line < min(faulty, default=first.line)]
    return None, max(titles, default=0)


def _could_be_data(row: Row, width: int) -> bool:
    """Whether a row above the numbers may be data with a fault, in a table of this width."""
    # In a table of one column, '12 kg' or 'about 12' is as likely a value as a name.
    lone_value = width == 1 and re.search(r"(?<!\w)\d", row.filled[0])
    return bool(lone_value) or any(map(is_value, row.filled))


def _matches(cells: list[str], wanted: Sequence[str]) -> int:
    return len(set(map(name_key, wanted)) & set(map(name_key, cells)))


def _split_alike(lines: list[str], delimiter: str) -> int:
    """How many lines split into the usual number of cells, if that is more than one."""
    rows = _split(lines, delimiter)
    width, alike = (Counter(map(len, rows)).most_common(1) or [(1, 0)])[0]
    wide = [row for row in rows if len(row) >= width]
    # A lone header above numbers such as 0,5 is one column with decimal commas.
    numbers = (any(is_number(delimiter.join(row), mark) for mark in ".,") for row in wide)
    return 0 if width == 1 or (len(wide) < len(rows) and all(numbers)) else alike
