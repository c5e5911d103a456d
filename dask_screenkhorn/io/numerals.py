"""Numbers as tables spell them: with either decimal mark, and with digits in groups."""

import re
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array

_GROUP_MARKS = {".": ",", ",": "."}  # for each decimal mark
_SPACERS = "'’ \xa0\u202f"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"[-+−]?[\d.,{_SPACERS}]*\d[\d.,]*{_EXPONENT}")
_NO_NUMBER = re.compile(r"[-+]?(nan|inf|infinity)|n/?a|<na>|null|none|#\S+[!?]|#n/a|\W+", re.I)
_TO_ASCII = {ord("−"): "-"} | {0xFEE0 + code: chr(code) for code in range(0x21, 0x7F)}  # wide forms


class Column(NamedTuple):
    """A pandas Series indexed by line, and the words that go before a line in a message."""

    cells: Any
    where: str

    @property
    def text(self) -> Any:
        return self.cells.astype(str).str.translate(_TO_ASCII)

    @property
    def is_text(self) -> bool:
        return self.cells.dtype.kind not in "biuf"


def is_number(cell: str) -> bool:
    """Whether a cell is a number by some country's rules."""
    return bool(_NUMBER.fullmatch(cell.translate(_TO_ASCII)))


def is_value(cell: str) -> bool:
    """Whether a cell is a number or stands in for one, as n/a and #DIV/0! do."""
    return is_number(cell) or bool(_NO_NUMBER.fullmatch(cell))


def decimal_mark(columns: list[Column], delimiter: str) -> str:
    """The mark that some value proves. 1,234 proves nothing, and nor does 1.234 beside a ';'."""
    texts = [(column.text, column.where) for column in columns if column.is_text]
    doubtful = None
    for mark, group in _GROUP_MARKS.items():
        for text, where in texts:
            marked = text[text.str.fullmatch(rf"[-+]?[\d{group}{_SPACERS}]*\{mark}\d*{_EXPONENT}")]
            if not marked.str.fullmatch(_grouped(mark)).all():
                return mark
            if len(marked) and (mark == "," or delimiter == ";"):
                doubtful = doubtful or f"{where} {marked.index[0]}: {marked.iloc[0]!r}"
    for mark, group in _GROUP_MARKS.items():  # as in 1,234,567
        if any(text.str.count(re.escape(group)).max() > 1 for text, _ in texts):
            return mark
    if doubtful:
        raise ValueError(
            f"{doubtful} may be thousands or a fraction; pass --decimal . or --decimal ,"
        )
    return "."


def to_numbers(column: Column, mark: str) -> Array:
    """Every cell as a finite number, or an error that names the first that is not one."""
    parsed = _parse(column.text, mark) if column.is_text else column.cells
    dtype = np.float32 if parsed.dtype == np.float32 else np.float64
    values = np.asarray(parsed.to_numpy(dtype, na_value=np.nan))
    if not (finite := np.isfinite(values)).all():
        at = int(np.argmin(finite))
        cell = "" if column.cells.isna().iloc[at] else str(column.cells.iloc[at])
        found = f"{cell!r} is not a finite number" if cell else "the cell is empty"
        raise ValueError(
            f"{column.where} {column.cells.index[at]}: {found}. Mend it, or name the columns to use"
        )
    return values


def _grouped(separators: str) -> str:
    """The pattern of a whole number in groups of three digits."""
    return rf"[-+]?[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+"


def _parse(text: Any, mark: str) -> Any:
    """Floats, with NaN for whatever is no number under this decimal mark."""
    separators, fraction = _GROUP_MARKS[mark] + _SPACERS, rf"(?:\{mark}\d*)?"
    grouped = text.str.fullmatch(_grouped(separators) + fraction)
    text = text.where(~grouped, text.str.replace(f"[{separators}]", "", regex=True))
    valid = text.str.fullmatch(rf"[-+]?(?:\d+{fraction}|\{mark}\d+){_EXPONENT}")
    # pandas' own conversion can be off in the last digit, which float is not.
    return text.str.replace(mark, ".").where(valid, "nan").astype(object).map(float)
