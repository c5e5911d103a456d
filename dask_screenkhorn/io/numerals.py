"""Numbers as tables spell them: with either decimal mark, and with digits in groups.

pandas' `thousands=` drops its mark wherever it stands, and so reads 1,5 as 15. These patterns say
which cells may be converted.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

OTHER = {".": ",", ",": "."}
_SPACERS = "'’ \xa0\u202f"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_ANY_NUMBER = re.compile(rf"[-+]?[\d.,{_SPACERS}]*\d[\d.,]*{_EXPONENT}")
_NO_NUMBER = re.compile(r"[-+]?(nan|inf|infinity)|n/?a|<na>|null|none|#\S+[!?]|#n/a|\W+", re.I)
_TO_ASCII = {ord("−"): "-"} | {0xFEE0 + code: chr(code) for code in range(0x21, 0x7F)}  # full-width


def spelling(mark: str) -> str:
    """The pattern of a number with this decimal mark."""
    grouped = rf"[1-9]\d{{0,2}}(?:(?:\{OTHER[mark]}\d{{3}})+|(?:[{_SPACERS}]\d{{3}})+)"
    return rf"[-+]?(?:{grouped}(?:\{mark}\d*)?|(?:\d+(?:\{mark}\d*)?|\{mark}\d+){_EXPONENT})"


def is_number(cell: str, mark: str | None = None) -> bool:
    """Whether a cell is a number with this decimal mark, or looks like one in any country."""
    return bool(re.fullmatch(spelling(mark) if mark else _ANY_NUMBER, cell.translate(_TO_ASCII)))


def is_value(cell: str) -> bool:
    """Whether a cell is a number or stands in for one, as n/a and #DIV/0! do."""
    return is_number(cell) or bool(_NO_NUMBER.fullmatch(cell))


def as_text(cells: pd.Series) -> pd.Series:
    """Cells as text, with their digits and signs in ASCII."""
    return cells.astype(str).fillna("").str.translate(_TO_ASCII)


def shown_mark(text: pd.Series) -> str | None:
    """The decimal mark that makes more of these cells numbers, or None if both do as well."""
    points, commas = (text.str.fullmatch(spelling(mark)).sum() for mark in ".,")
    return None if points == commas else "." if points > commas else ","


def to_floats(text: pd.Series, mark: str) -> pd.Series:
    """A Series as floats, with NaN for whatever is no number with this decimal mark."""
    text = text.where(text.str.fullmatch(spelling(mark)), "nan")
    plain = text.str.replace(f"[{OTHER[mark]}{_SPACERS}]", "", regex=True).str.replace(mark, ".")
    return plain.astype(float)  # to_numeric and read_csv can be off in the last digit
