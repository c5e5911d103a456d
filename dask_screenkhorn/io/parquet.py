"""Parquet as a file, a folder or a glob: its columns, and its rows in parts that workers read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from .location import Location

if TYPE_CHECKING:
    import pyarrow
    import pyarrow.dataset


def require_parquet() -> None:
    if not find_spec("pyarrow"):
        raise ValueError("Parquet needs pyarrow: install dask-screenkhorn[tables]")


class Dataset(NamedTuple):
    """Parquet files that form one table. Only their footers have been read."""

    location: Location
    schema: pyarrow.Schema
    files: list[pyarrow.dataset.ParquetFileFragment]

    @property
    def rows(self) -> int:
        return sum(group.num_rows for file in self.files for group in file.row_groups)

    def columns(self, wanted: Sequence[str]) -> tuple[list[str], list[str]]:
        """The names of the columns, and of those with numbers. An index counts if it is wanted."""
        empty = self.schema.empty_table().to_pandas()
        indexes = [name for name in empty.index.names if name and wanted]
        numeric = [str(name) for name, dtype in empty.dtypes.items() if dtype.kind in "biuf"]
        return [*map(str, empty.columns), *indexes], numeric

    def parts(self, rows: int) -> Iterator[Dataset]:
        """The table in order, as runs of row groups that hold about so many rows."""
        for file in self.files:
            step = max(1, rows * file.num_row_groups // max(file.metadata.num_rows, 1))
            groups = list(range(file.num_row_groups))
            for k in groups[::step]:
                yield self._replace(files=[file.subset(row_group_ids=groups[k : k + step])])

    def read(self, columns: Sequence[str] | None = None) -> pyarrow.Table:
        import pyarrow

        with _reading(self.location):
            return pyarrow.concat_tables(file.to_table(self.schema, columns) for file in self.files)


def open_parquet(location: Location) -> Dataset:
    """The files in the order of their names, with the columns that `key=value` folders add."""
    require_parquet()
    import pyarrow.dataset

    if location.url.startswith(("http://", "https://")):  # a server need not list, or serve ranges
        content = pyarrow.py_buffer(location.existing().read())
        with _reading(location):
            file = pyarrow.dataset.ParquetFileFormat().make_fragment(content)
            return Dataset(location, file.physical_schema, [file])
    fs, path = location.filesystem()
    root = path.partition("*")[0].rpartition("/")[0] if "*" in path else path
    with location.discreetly():
        found = fs.find(path) or (fs.glob(path) if "*" in path else [])
    # Writers keep their own records in names such as _SUCCESS and .part-0.crc.
    data = [name for name in found if not re.search(r"/[_.]|/$", name[len(root) :])]
    if not data:
        raise FileNotFoundError(f"{location} does not exist, or holds no Parquet file")
    with _reading(location):
        dataset = pyarrow.dataset.dataset(
            sorted(data, key=_natural), filesystem=fs if not location.is_local else None,
            format="parquet", partitioning="hive" if data != [path] else None,
            partition_base_dir=root,
        )  # fmt: skip
        files = list(dataset.get_fragments())
        schemas = [dataset.schema, *(file.physical_schema for file in files)]
        return Dataset(
            location, pyarrow.unify_schemas(schemas, promote_options="permissive"), files
        )


def _natural(name: str) -> str:
    """A key by which part.9 comes before part.10, as Dask wrote them."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


@contextmanager
def _reading(location: Location) -> Iterator[None]:
    import pyarrow

    with location.discreetly():
        try:
            yield
        except (pyarrow.ArrowException, OSError) as error:
            if getattr(error, "errno", None):  # the disk or the network, and not the data
                raise
            raise ValueError(f"{location} is truncated or is no Parquet table: {error}") from None
