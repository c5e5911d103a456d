"""Columns of numbers or ids from CSV and Parquet files. Only an entirely empty row is dropped."""

from __future__ import annotations

import io
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Array
from .headers import decoded, read_text
from .kinds import format_of
from .limits import check_memory, check_rows
from .location import Location
from .names import find_column, name_key
from .numerals import OTHER, as_text, is_value, shown_mark, spelling, to_floats
from .parquet import open_parquet

if TYPE_CHECKING:
    import pandas as pd

_TOTALS = {"total", "totals", "grand total", "sum"}
UNNAMED_INDEX = "__null_dask_index__"  # what Dask calls an index with no name
_ROUNDED = 0.02  # the share by which a total may differ from the sum of rounded numbers
_TEXT_COPIES = 6  # of a file's size: as text, as cells, and at four bytes a letter in pandas

log = logging.getLogger("dask_screenkhorn")


class Table(NamedTuple):
    """The rows below a file's header. The cells of a text file are still text."""

    location: Location
    cells: pd.DataFrame  # indexed by line or row from 1
    names: list[str]  # empty strings if there is no header
    delimiter: str | None  # None for Parquet
    labels: pd.Index | None = None  # an index that pandas stored in Parquet under a name

    def numbers(self, wanted: Sequence[str | int], decimal: str | None) -> tuple[Array, list[str]]:
        """The named columns, or all of them, as a matrix; and their names."""
        chosen = [self._find(name) for name in wanted] or list(range(len(self.names)))
        texts = self._texts(chosen)
        mark = self._decimal_mark(texts, decimal) if texts else "."
        columns = []
        for k in chosen:
            parsed = to_floats(texts[k], mark) if k in texts else self.cells.iloc[:, k]
            dtype = np.float32 if parsed.dtype == np.float32 else np.float64
            columns.append(parsed.to_numpy(dtype, na_value=np.nan))
            if not (finite := np.isfinite(columns[-1])).all():
                advice = "Mend it" if wanted else "Mend it, or name the columns to use"
                row = parsed.index[finite.argmin()]
                raise ValueError(f"{self._place(k, row)}: {self._fault(k, row, mark)}. {advice}")
        return np.column_stack(columns), [self.names[k] for k in chosen]

    def ids(self, name: str | int) -> Array:
        """One column as text."""
        cells = self.cells.iloc[:, k := self._find(name)]
        if (empty := cells.isna() | cells.isin([""])).any():
            raise ValueError(f"{self._place(k, empty.idxmax())}: the id is empty")
        return cells.astype(str).to_numpy(str)

    def check_no_totals(self) -> None:
        """Refuse a last row that is called a total, if a number in it sums its column."""
        last = [str(cell).casefold().rstrip(":") for cell in self.cells.iloc[-1]]
        if not (named := [k for k, cell in enumerate(last) if cell in _TOTALS]):
            return
        subtotals = self.cells.astype(str).apply(lambda cells: cells.str.contains("(?i)total|sum"))
        for text in (as_text(cells) for _, cells in self.cells.items()):
            for values in (to_floats(text, mark) for mark in ".,"):
                sums = values.iloc[:-1].sum(), values[~subtotals.any(axis=1)].sum()
                if values.iloc[-1] and np.isclose(sums, values.iloc[-1], _ROUNDED, 0).any():
                    place = self._place(named[0], self.cells.index[-1])
                    raise ValueError(f"{place} looks like a row of totals; remove it")

    def check_no_gap(self) -> None:
        """Refuse an empty line within a table of one column, since it may be a missing value."""
        lines = self.cells.index
        if len(self.names) == 1 and (gaps := np.flatnonzero(np.diff(lines) > 1)).size:
            place = self._place(0, lines[gaps[0]] + 1)
            raise ValueError(f"{place} is empty, so a value may be missing; fill it or remove it")

    def _decimal_mark(self, texts: dict[int, pd.Series], decimal: str | None) -> str:
        """The decimal mark: as the chosen columns show it, else the others, else the user."""
        import pandas as pd

        cells = pd.concat(texts)
        if mark := shown_mark(cells):
            return mark
        marked = cells[cells.str.contains("[.,]")]
        doubtful = marked[marked.str.fullmatch(spelling(".")) & marked.str.fullmatch(spelling(","))]
        commas = doubtful.str.contains(",")
        usual = self.delimiter != ";" and not commas.any()  # 1.234, where that is a fraction
        if doubtful.empty or (usual and decimal != ","):
            return "."
        others = self._texts([k for k in range(len(self.names)) if k not in texts]).values()
        numeric = (text for text in others if all(map(is_value, text[text != ""].unique())))
        if len(shown := set(map(shown_mark, numeric)) - {None}) == 1:
            if decimal not in (None, mark := str(shown.pop())):
                log.warning("other columns of %s show the decimal mark %r", self.location, mark)
            return mark
        if usual and self.delimiter == ",":  # a decimal comma would have had to be quoted
            return "."
        if not decimal:
            at = commas.argmax()
            raise ValueError(
                f"{self._place(*doubtful.index[at])}: {doubtful.iloc[at]!r} may be thousands or a "
                "fraction; pass --decimal . or --decimal ,"
            )
        return decimal

    def _texts(self, positions: list[int]) -> dict[int, pd.Series]:
        """The columns at these positions that do not hold numbers yet, as text."""
        columns = {k: self.cells.iloc[:, k] for k in positions}
        return {k: as_text(cells) for k, cells in columns.items() if cells.dtype.kind not in "biuf"}

    def _fault(self, k: int, row: int, mark: str) -> str:
        """Why a cell is no number."""
        cells = self.cells.iloc[:, k].loc[[row]].dropna().astype(str)
        if not (cell := "".join(cells)):
            return "the cell is empty"
        if shown_mark(cells) == OTHER[mark]:
            return f"{cell!r} does not fit the others' decimal mark, {mark!r}"
        return f"{cell!r} is not a finite number"

    def _place(self, k: int, row: int) -> str:
        unit = "line" if self.delimiter else "row"
        return f"{self.location}, column {self.names[k] or k + 1!r}, {unit} {row}"

    def _find(self, wanted: str | int) -> int:
        return wanted if isinstance(wanted, int) else find_column(wanted, self.names, self.location)


def read_table(
    location: Location, wanted: Sequence[str], decimal: str | None, encoding: str
) -> Table:
    """A file's rows of data. The `wanted` names help to find its header."""
    if format_of(location.url) == "parquet":
        table = _read_parquet(location, wanted)
    else:
        fs, path = location.existing().filesystem()
        with location.discreetly():
            size = fs.size(path) or 0
            check_memory(size * _TEXT_COPIES, f"{location}, of {size:,} bytes,")
            data = io.BytesIO(fs.cat_file(path))
        text = decoded(data, encoding, location)
        table = Table(location, *read_text(text, wanted, decimal, location))
    if table.cells.empty:
        raise ValueError(f"{location} has no rows of data")
    table.check_no_totals()
    return table


def _read_parquet(location: Location, wanted: Sequence[str]) -> Table:
    dataset = open_parquet(location)
    check_rows(location, (dataset.rows, len(dataset.schema)), 4)
    frame = dataset.read().to_pandas()
    index = frame.index if all(frame.index.names) and frame.index.name != UNNAMED_INDEX else None
    if wanted:  # an index that pandas stored is a column only to those who name it
        keys = set(map(name_key, wanted)) - {name_key(str(name)) for name in frame.columns}
        frame = frame.reset_index([n for n in frame.index.names if n and name_key(str(n)) in keys])
    frame.index = range(1, len(frame) + 1)
    return Table(location, frame, [str(name) for name in frame.columns], None, index)
