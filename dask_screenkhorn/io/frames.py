"""The columns of a table in any form: pandas, Polars, Arrow, Dask, CSV or Parquet."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import dask
import numpy as np

from ..arrays import Array
from .kinds import format_of, is_a, is_path
from .location import Location, PathLike
from .numerals import is_value
from .parquet import Dataset, open_parquet
from .tables import Table, read_table

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw
    import pandas as pd
    from dask.delayed import Delayed
    from narwhals.stable.v2.typing import IntoFrame

#: A frame of pandas, Polars, Arrow or Dask, or the path of a CSV file or of Parquet.
TableLike: TypeAlias = "IntoFrame | PathLike"
CHUNK_ROWS = 2**21  # about 50 MB for two ids and a number, and several times that for text
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_CODE = re.compile(r"0[0-9]|[0-9]{19,}$")


def frame_chunks(
    table: TableLike, columns: Sequence[Hashable], numbers: Collection[Hashable] | None = None
) -> list[Delayed]:
    """A table's rows in order, in chunks that each evaluate to a tuple of NumPy `columns`.

    The columns named in `numbers`, by default the last, come as floats with NaN where a value is
    missing. The others hold ids: they keep their type, text comes as objects, and a missing one is
    an error. Ids in a CSV file are text, unless all are integers that print as they are written.

    Only the workers read a Dask DataFrame or Parquet. A chunk may be empty.
    """
    numbers = columns[-1:] if numbers is None else numbers
    name = str(Location.of(table)) if is_path(table) else "the table"
    if is_path(table) and format_of(table) == "parquet":
        dataset = open_parquet(Location.of(table))
        check_columns(columns, dataset.schema.names, name)
        parts: list[Any] = list(dataset.parts(CHUNK_ROWS))
        return [_task(_read_part, _literal(part), columns, numbers, name) for part in parts]
    if is_path(table):
        arrays = _read_text(Location.of(table), columns, numbers)
    elif is_a(table, "dask.dataframe", "DataFrame"):
        parts = selected(table, columns, name).to_delayed()
        return [_task(_arrays, part, columns, numbers, name) for part in parts]
    else:
        arrays = _arrays(selected(table, columns, name), columns, numbers, name)
    starts = range(0, max(len(arrays[0]), 1), CHUNK_ROWS)
    return [_literal(tuple(array[k : k + CHUNK_ROWS] for array in arrays)) for k in starts]


def in_pandas(value: Any, name: str, columns: Sequence[Hashable] | None = None) -> tuple[Any, bool]:
    """A table or a column as pandas on the driver, and whether its index labels its rows.

    Polars has no index, and neither has a file or an Arrow table unless pandas stored a named one.
    """
    if is_a(value, "dask.dataframe", "DataFrame", "Series"):
        value = (value if columns is None else selected(value, columns, name)).compute()
        return _numbered_throughout(value), True
    if not (indexed := is_a(value, "pandas", "DataFrame", "Series")):
        value = _read_file(Location.of(value)) if is_path(value) else _converted(value)
        indexed = all(value.index.names)
    return value if columns is None else selected(value, columns, name), indexed


def _numbered_throughout(frame: Any) -> Any:
    """Without the index that results when each partition numbers its rows from 0."""
    if frame.index.name is None and frame.index.dtype.kind == "i" and len(frame):
        numbers = np.asarray(frame.index)
        if numbers[0] == 0 and ((np.diff(numbers) == 1) | (numbers[1:] == 0)).all():
            return frame.reset_index(drop=True)
    return frame


def _converted(value: Any) -> pd.DataFrame | pd.Series:
    import narwhals.stable.v2 as nw
    import pandas as pd

    frame = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(frame, nw.Series):
        return pd.Series(frame.to_numpy(), name=frame.name or None)
    known = isinstance(frame, nw.DataFrame | nw.LazyFrame)
    frame = frame.lazy().collect() if known else nw.from_arrow(value, backend="pyarrow")
    if frame.implementation.is_pyarrow():  # which restores an index that pandas stored
        return frame.to_pandas()
    return pd.DataFrame({column.name: column.to_numpy() for column in frame.iter_columns()})


def _read_file(location: Location) -> pd.DataFrame:
    """Every column of a table. In CSV, one holds numbers if no cell is a word or a code as 007."""
    import pandas as pd

    table = read_table(location, (), None, "utf-8-sig")
    if table.delimiter is None:
        return table.cells.set_axis(
            range(len(table.cells)) if table.labels is None else table.labels
        )
    columns = {k: _column(table, k) for k in range(len(table.names))}
    return pd.DataFrame(columns).set_axis([own or k for k, own in enumerate(table.names)], axis=1)


def _column(table: Table, k: int) -> Array:
    cells = table.cells.iloc[:, k].unique()
    words = any(cell and (not is_value(cell) or _CODE.match(cell)) for cell in cells)
    if words or all(map(_WHOLE.fullmatch, cells)):
        return _typed(table.ids(k))
    return table.numbers([k], None)[0][:, 0]


def check_columns(wanted: Sequence[Hashable], present: Sequence[Hashable], name: str) -> None:
    if absent := [column for column in wanted if column not in present]:
        raise ValueError(f"{name} has no column {absent[0]!r}; it has {list(present)}")


def _task(function: Any, *arguments: Any) -> Delayed:
    return dask.delayed(function, pure=False)(*arguments)


def _literal(value: object) -> Delayed:
    """A value that Dask neither looks into nor hashes."""
    return dask.delayed(value, pure=False, traverse=False)


def selected(table: Any, columns: Sequence[Any], name: str) -> Any:
    """A frame of the same library with only these columns. A named index counts as a column."""
    unique = list(dict.fromkeys(columns))
    if is_a(table, "pandas", "DataFrame") or is_a(table, "dask.dataframe", "DataFrame"):
        levels = getattr(table, "_meta", table).index.names
        if any(column in levels and column not in table.columns for column in unique):
            table = table.reset_index()
        check_columns(unique, list(table.columns), name)
        return table[unique]
    import narwhals.stable.v2 as nw

    frame = nw.from_native(table, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        raise ValueError(
            f"{name} has no named columns: it is a {type(table).__name__}, and not a frame of "
            "pandas, Polars, Arrow or Dask, or the path of a CSV file or of Parquet"
        )
    check_columns(unique, frame.collect_schema().names(), name)
    return frame.select(unique).lazy().collect().to_native()


def _read_part(part: Dataset, columns: Any, numbers: Any, name: str) -> tuple[Array, ...]:
    return _arrays(part.read(list(dict.fromkeys(columns))), columns, numbers, name)


def _arrays(table: Any, columns: Any, numbers: Any, name: str) -> tuple[Array, ...]:
    import narwhals.stable.v2 as nw

    frame = nw.from_native(table, eager_only=True)
    return tuple(
        (_numbers if column in numbers else _ids)(frame.get_column(column), name)
        for column in columns
    )


def _numbers(column: nw.Series[Any], name: str) -> Array:
    import narwhals.stable.v2 as nw

    if column.dtype == nw.Float32:
        return np.asarray(column.to_numpy(), np.float32)
    if not (column.dtype.is_numeric() or column.dtype in (nw.Boolean, nw.Object)):
        raise ValueError(f"the column {column.name!r} of {name} holds {column.dtype}, not numbers")
    return np.asarray(column.cast(nw.Float64).to_numpy(), np.float64)


def _ids(column: nw.Series[Any], name: str) -> Array:
    ids = column.to_numpy()
    if column.null_count() or (ids != ids).any():
        raise ValueError(f"the column {column.name!r} of {name} has rows with no id; fill them")
    return ids.astype(object) if ids.dtype.kind == "U" else ids


def _read_text(location: Location, columns: Any, numbers: Any) -> tuple[Array, ...]:
    if format_of(location.url) != "text":
        raise ValueError(f"{location.existing()} is no table; use CSV or Parquet")
    table = read_table(location, columns, None, "utf-8-sig")
    return tuple(
        table.numbers([column], None)[0][:, 0] if column in numbers else _typed(table.ids(column))
        for column in columns
    )


def _typed(ids: Array) -> Array:
    return ids.astype(np.int64 if all(map(_WHOLE.fullmatch, ids)) else object)
