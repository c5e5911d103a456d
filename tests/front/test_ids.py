"""Ids, costs and named columns on the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import dask_screenkhorn as ds

from .. import reference

RNG = np.random.default_rng(0)
NAMES = ["=A1", "007", 'Zoë, "the" town', "-2+3", "@home", "NA"]
IN_CSV = ["'=A1", "007", 'Zoë, "the" town', "'-2+3", "'@home", "NA"]
X = pd.DataFrame(RNG.random((6, 2)), columns=["lat", "lon"]).assign(name=NAMES, n=range(1, 7))
Y = pd.DataFrame(RNG.random((3, 2)), columns=["lat", "lon"]).assign(code=["c", "a", "b"])
M = cdist(X.iloc[:, :2], Y.iloc[:, :2], "sqeuclidean")
PLAN = reference.sinkhorn(np.full(6, 1 / 6), np.full(3, 1 / 3), M, 0.1)
SOLVE = (
    "solve --source x.csv --source-columns lat,lon --target y.csv --target-columns lat,lon "
    "--metric sqeuclidean --reg 0.1 --tol 1e-9 --out r.zarr"
)
IDS = "--source-id name --target-id code"


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.to_csv("x.csv", index=False)
    Y.to_csv("y.csv", index=False)


def read(path):
    if path.endswith(".npz"):
        return pd.DataFrame(dict(np.load(path)))
    if path.endswith(".csv"):
        return pd.read_csv(path, dtype={"source_id": str}, keep_default_na=False)
    return pd.read_parquet(path)


@pytest.mark.parametrize(
    ("solving", "exporting", "out"),
    [
        (IDS, "", "o.csv"),
        (IDS, IDS, "o.npz"),
        ("", IDS, "o.parquet"),
        ("", f"{IDS} --source x.csv", "o.csv"),
    ],
)
def test_export_writes_ids_and_costs(cli, solving, exporting, out):
    cli(f"{SOLVE} {solving}")
    cli(f"export r.zarr --top-k 1 --with-cost {exporting} --out {out}")
    table, best = read(out), PLAN.argmax(1)
    assert table.source_id.tolist() == (IN_CSV if out == "o.csv" else NAMES)
    assert table.target_id.tolist() == Y.code[best].tolist()
    assert_allclose(table.cost, M[range(6), best])


def test_ids_are_not_taken_from_a_table_that_has_changed(cli):
    cli(SOLVE)
    X[::-1].to_csv("x.csv", index=False)
    assert "has changed" in cli(f"export r.zarr --top-k 1 {IDS} --out o.csv", 2).err
    assert "has changed" in cli(f"export r.zarr --top-k 1 {IDS} --source x.csv --out o.csv", 2).err
    Path("x.csv").unlink()
    assert "--source" in cli(f"export r.zarr --top-k 1 {IDS} --out o.csv", 2).err


def test_other_tables_are_matched_to_the_saved_ids(cli):
    cli(f"{SOLVE} {IDS}")
    Y[["code"]].assign(town=["Cy", "Ada", "Bly"], v=[3, 1, 2])[::-1].to_csv("v.csv", index=False)
    cli("export r.zarr --top-k 1 --target v.csv --target-id town --out o.csv")
    assert read("o.csv").target_id.str[0].str.lower().tolist() == Y.code[PLAN.argmax(1)].tolist()
    line = "export r.zarr --barycentric --values v.csv --columns v --out o.npy"
    cli(line)
    assert_allclose(np.load("o.npy").ravel(), 6 * PLAN @ [3, 1, 2])
    pd.read_csv("v.csv").drop(columns="code").to_csv("v.csv", index=False)
    assert "no columns named 'code'" in cli(f"{line} --overwrite", 2).err


def test_labels_from_python_are_exported(cli):
    y = Y.set_index(pd.Index(-(2**60) - np.arange(3)))
    cloud = ds.PointCloud(X.set_index("name"), y, "sqeuclidean", columns=["lat", "lon"])
    ds.sinkhorn(None, None, cloud, 1e-4).save("r.zarr")
    cli("export r.zarr --top-k 6 --per target --with-cost --out o.csv")
    table = read("o.csv")
    assert table.weight.min() == 0
    assert_allclose(table.cost, M[table.source, table.target])
    assert table.target_id.tolist() == y.index[table.target].tolist()
    cli("export r.zarr --barycentric --source-id name --out o.parquet")
    assert list(read("o.parquet")) == ["x0", "x1", "source_id"]
    assert read("o.parquet").source_id.tolist() == NAMES
    cli("export r.zarr --top-k 1 --out o.npy")
    assert np.load("o.npy").shape == (6, 4)


def test_weights_in_a_table_of_their_own_go_by_id(cli):
    line = f"{SOLVE} --source-id name --source-weights w.csv --source-weight-column n --normalize"
    X[["name", "n"]][::-1].to_csv("w.csv", index=False)
    cli(line)
    assert_allclose(ds.load("r.zarr").a, X.n / 21)
    X[["n"]].to_csv("w.csv", index=False)
    assert cli(f"{line} --overwrite").err == ""
    assert_allclose(ds.load("r.zarr").a, X.n / 21)
    X.replace("007", "7").to_csv("w.csv", index=False)
    assert "missing, such as '007'" in cli(f"{line} --overwrite", 2).err


WRITERS = {
    "w.csv": lambda table, path: table.to_csv(path, index=False),
    "w.parquet": lambda table, path: table.set_index(table.columns[0]).to_parquet(path),
    "w.npz": lambda table, path: np.savez(path, **{k: v.tolist() for k, v in table.items()}),
}


@pytest.mark.parametrize("path", WRITERS)
def test_weights_with_ids_in_another_column_are_refused(cli, path):
    line = f"{SOLVE} --source-id name --source-weights {path} --source-weight-column n --normalize"
    for other in (NAMES, range(10, 16)):
        WRITERS[path](X[["n"]].assign(town=other)[["town", "n"]].iloc[[1, 0, 2, 3, 4, 5]], path)
        if path != "w.parquet":  # whose index holds ids under any name
            assert "named 'name'" in cli(line, 2).err
    cli(line, 2)
    WRITERS[path](X[["name", "n"]][::-1], path)
    cli(line)
    assert_allclose(ds.load("r.zarr").a, X.n / 21)


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize(
    "weights",
    ["w.zarr", "w.csv --source-weight-column n", "v.csv --source-weight-column n --source-id key"],
)
def test_a_store_s_coordinates_are_its_ids(cli, weights):
    coords = {"town": [50, 10, 40, 20, 60, 30], "depot": [7, 9, 8]}
    xr.DataArray(M, coords, name="cost").to_zarr("m.zarr", zarr_format=2)
    people = pd.Series(X.n.to_numpy(), pd.Index(coords["town"], name="town"), name="n").sort_index()
    people.rename_axis("place").to_xarray().to_zarr("w.zarr", zarr_format=2)
    people.to_csv("w.csv")
    people.rename_axis("key").to_csv("v.csv")
    line = "solve m.zarr --reg 0.1 --tol 1e-9 --normalize --out r.zarr --source-weights"
    assert "no columns named 'town'" in cli(f"{line} v.csv --source-weight-column n", 2).err
    cli(f"{line} {weights}")
    plan = reference.sinkhorn(X.n.to_numpy() / 21, np.full(3, 1 / 3), M, 0.1)
    assert reference.l1(ds.load("r.zarr").plan, plan) < 1e-7
    cli("export r.zarr --top-k 1 --out o.parquet")
    assert read("o.parquet").source_id.tolist() == coords["town"]
    assert read("o.parquet").target_id.tolist() == [coords["depot"][j] for j in plan.argmax(1)]


@pytest.mark.parametrize("command", ["solve --reg 1", "cost --out c.zarr"])
def test_columns_are_refused_as_in_python(cli, command):
    line = (
        f"{command} --source x.csv --source-columns lat,lon --target y.csv --target-columns lat,lon"
    )
    if command.startswith("cost"):  # solve says that it takes haversine
        err = cli(line, 2).err
        assert all(word in err for word in ("'haversine'", "'sqeuclidean'", "--metric"))
    Path("x.csv").write_text("x,y,z\n1,2,3\n")
    Path("y.csv").write_text("y,x,w\n2,1,3\n")
    for columns in ("", "--source-columns x,y,z --target-columns y,x,w"):
        line = f"{command} --source x.csv --target y.csv {columns}"
        assert "'x' stands in different places" in cli(line, 2).err
    cli(line.replace("y,x,w", "x,y,w"))


@pytest.mark.parametrize("columns", ["", "--source-columns lat,lon --target-columns lon,lat"])
def test_columns_are_paired_by_name(cli, columns):
    X[["lat", "lon"]].to_csv("x.csv", index=False)
    Y[["lon", "lat"]].to_csv("y.csv", index=False)
    line = (
        f"solve --source x.csv --target y.csv {columns} --metric sqeuclidean --reg 0.1 --tol 1e-9"
    )
    assert json.loads(cli(f"{line} --json").out)["value_linear"] == pytest.approx((PLAN * M).sum())


@pytest.mark.parametrize("columns", ["", "--source-columns LON,LAT --target-columns lat,lon"])
def test_haversine_obeys_names(cli, columns):
    X[["lon", "lat"]].rename(columns=str.upper).to_csv("x.csv", index=False)
    Y[["lon", "lat"]].to_csv("y.csv", index=False)
    km = 6371.0088 * haversine_distances(np.radians(X.iloc[:, :2]), np.radians(Y.iloc[:, :2]))
    line = f"solve --source x.csv --target y.csv {columns} --metric haversine"
    found = json.loads(cli(f"{line} --reg 20 --tol 1e-9 --json").out)["value_linear"]
    assert found == pytest.approx((km * reference.sinkhorn(PLAN.sum(1), PLAN.sum(0), km, 20)).sum())


def test_a_float32_cost_keeps_a_metric_that_depends_on_the_origin(cli):
    line = SOLVE.replace("solve", "cost").partition("--metric")[0]
    cli(f"{line} --metric canberra --dtype float32 --out c.zarr")
    expected = cdist(X.iloc[:, :2], Y.iloc[:, :2], "canberra")
    assert_allclose(zarr.open_array("c.zarr")[:], expected, rtol=1e-5)
