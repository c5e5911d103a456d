"""A table gives the same columns in every form."""

import dask
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dask_screenkhorn.io import frames
from dask_screenkhorn.io.frames import frame_chunks

TABLE = pd.DataFrame(
    {"who": [f"{k:03}" for k in range(24)], "site": np.arange(24) // 8, "km": np.arange(24) / 4}
)


def written(table, path, how):
    how(table, str(path))
    return path


def in_parts(table, path, **options):
    dd.from_pandas(table, 12).to_parquet(path, write_index=False, **options)


FORMS = {
    "pandas": lambda table, _: table,
    "polars": lambda table, _: pl.from_pandas(table),
    "lazy polars": lambda table, _: pl.from_pandas(table).lazy(),
    "arrow": lambda table, _: pa.Table.from_pandas(table),
    "dask": lambda table, _: dd.from_pandas(table, 3),
    "csv": lambda table, at: written(table, at / "t.csv", lambda t, p: t.to_csv(p, index=False)),
    "file": lambda table, at: written(
        table, at / "t[1].parquet", lambda t, p: t.to_parquet(p, row_group_size=2)
    ),
    "folder": lambda table, at: written(table, at / "parts", in_parts),
    "glob": lambda table, at: written(table, at / "parts", in_parts) / "*.parquet",
    "url": lambda table, at: written(table, f"memory://{at.name}/parts", in_parts),
}


@pytest.fixture(params=FORMS)
def form(request, tmp_path):
    yield lambda table: FORMS[request.param](table, tmp_path)
    if request.param == "url":
        fsspec.filesystem("memory").rm(tmp_path.name, recursive=True)


def read(table, columns):
    return [
        np.concatenate(own)
        for own in zip(*dask.compute(*frame_chunks(table, columns)), strict=True)
    ]


def test_every_form_gives_the_rows_in_order(form, monkeypatch):
    monkeypatch.setattr(frames, "CHUNK_ROWS", 5)
    table = form(TABLE)
    assert len(frame_chunks(table, ["km"])) > 1
    for found, name in zip(read(table, ["site", "who", "km"]), ["site", "who", "km"], strict=True):
        assert found.tolist() == TABLE[name].tolist()
        assert found.dtype.kind == {"site": "i", "who": "O", "km": "f"}[name]


def test_a_missing_column_is_named_with_those_there_are(form):
    with pytest.raises(ValueError, match="no column.*'miles'.*who.*site.*km"):
        frame_chunks(form(TABLE), ["who", "miles"])


def test_a_missing_id_is_refused(form):
    with pytest.raises(ValueError, match="'who'.*(no id|id is empty)"):
        read(form(TABLE.assign(who=TABLE.who.where(TABLE.km != 2))), ["who", "km"])


def test_an_index_and_the_names_of_folders_are_columns(tmp_path):
    in_parts(TABLE, tmp_path / "parts", partition_on="site")
    indexed = TABLE.set_index("site")
    for table in (tmp_path / "parts", indexed, dd.from_pandas(indexed, 2)):
        site, km = read(table, ["site", "km"])
        assert sorted(zip(site, km, strict=True)) == list(zip(TABLE.site, TABLE.km, strict=True))


def test_the_driver_reads_no_rows(tmp_path):
    def fail(part):
        raise AssertionError

    frame_chunks(dd.from_pandas(TABLE, 2).map_partitions(fail, meta=TABLE), ["who", "km"])
    chunks = frame_chunks(written(TABLE, tmp_path / "parts", in_parts), ["who", "km"])
    (tmp_path / "parts" / "part.3.parquet").write_bytes(b"lost")
    with pytest.raises(ValueError, match="truncated"):
        dask.compute(*chunks)
