"""A table gives the same columns in every form."""

import pickle
from contextlib import nullcontext
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import dask
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import dask_screenkhorn as ds
from dask_screenkhorn.adaptation.estimators import SinkhornTransport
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


POINTS = pd.DataFrame({"x": np.arange(24) ** 2 / 8, "y": np.arange(24) % 5})
TARGETS = pd.DataFrame({"y": [0, 4.0], "x": [3.0, 40.0]})


def test_points_in_every_form(form):
    cloud = ds.PointCloud(form(POINTS.assign(who=TABLE.who)), TARGETS, columns=["x", "y"])
    np.testing.assert_array_equal(cloud.X, POINTS)


def test_weights_groups_and_values_go_by_their_column_of_ids(form):
    cloud = ds.PointCloud(POINTS.set_index(TABLE.who), TARGETS)
    weights = np.arange(24) % 3 + 0.5
    table = form(TABLE[["who"]].assign(n=weights)[::-1].reset_index(drop=True))
    solution = ds.emd(table, [30, 6], cloud)
    np.testing.assert_array_equal(solution.a, weights)
    plan = solution.plan.toarray()
    np.testing.assert_allclose(np.ravel(solution.push(table)), weights @ plan)
    masses = solution.transitions(table, [0, 1], None)
    np.testing.assert_allclose(masses, [plan[k::3].sum(0) for k in range(3)])


def test_capacities_and_prices_in_every_form(form):
    table, cost = form(pd.DataFrame({"n": [0, 2] * 12})), np.arange(24.0) + np.zeros((24, 1))
    assert sorted(ds.assign(cost, table).assignment) == sorted([*range(1, 24, 2)] * 2)
    assert ds.assign(cost + 1, 24, unmatched=table).assignment.tolist() == [-1, 0] * 12


def test_a_table_with_no_index_goes_by_position():
    cloud = ds.PointCloud(pd.DataFrame({"x": [0, 1, 2]}, [2, 0, 1]), [0])
    for weights in (
        pl.Series([1, 2, 3]),
        pl.DataFrame({"n": [1, 2, 3]}),
        pa.table({"n": [1, 2, 3]}),
    ):
        assert ds.emd(weights, [6], cloud).a.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=r"columns \['id', 'n'\]; pass one column"):
        ds.emd(pl.DataFrame({"id": [2, 0, 1], "n": [1, 2, 3]}), [6], cloud)


def test_an_estimator_takes_polars_and_parquet(tmp_path):
    folder = written(TARGETS, tmp_path / "parts", in_parts)
    moved = SinkhornTransport(100).fit_transform(pl.from_pandas(POINTS).lazy(), Xt=folder)
    np.testing.assert_allclose(moved, SinkhornTransport(100).fit_transform(POINTS, Xt=TARGETS))


def test_groups_are_paired_by_name_and_a_table_may_add_points(form):
    groups = pd.DataFrame({"u": np.arange(24) % 2, "v": np.arange(24) // 12})
    others = pl.DataFrame({"v": [0, 0, 1, 1], "u": [0, 1, 0, 1]})
    cost = ds.restrict(np.ones((24, 4)), groups=(form(groups), others))
    assert ds.assign(cost, 6).assignment.tolist() == (groups.u + 2 * groups.v).tolist()
    pairs = ds.Pairs.from_table(TABLE[:3], "site", "who", "km")
    room = form(TABLE[["who"]].assign(room=(TABLE.km > 0.25).astype(int)))
    assert ds.assign(pairs, room).pairs().target.tolist() == ["002"]


@pytest.mark.parametrize(
    ("cell", "found"), [("1.200,5", None), ("n/a", "line 3: 'n/a'"), ("", "line 3: the cell is")]
)
def test_weights_in_a_spreadsheet_s_csv(tmp_path, cell, found):
    cloud = ds.PointCloud(pd.DataFrame({"x": [0, 1]}, pd.Index(["007", "7"], name="id")), [0])
    (path := tmp_path / "w.csv").write_text(f"id;n\n7;0,5\n007;{cell}\n")
    with pytest.raises(ValueError, match=found) if found else nullcontext():
        assert ds.emd(path, [1201], cloud).a.tolist() == [1200.5, 0.5]


def test_parquet_from_a_server_that_serves_no_ranges(tmp_path):
    TABLE.to_parquet(tmp_path / "t.parquet")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        chunks = frame_chunks(f"http://127.0.0.1:{server.server_port}/t.parquet", ["km"])
        server.shutdown()
    assert pickle.loads(pickle.dumps(chunks[0])).compute()[0].tolist() == TABLE.km.tolist()
