"""Ids, costs and named columns on the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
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
    "--reg 0.1 --method sinkhorn --tol 1e-9 --out r.zarr"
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
    Path("x.csv").unlink()
    assert "--source" in cli(f"export r.zarr --top-k 1 {IDS} --out o.csv", 2).err


def test_labels_from_python_are_exported(cli):
    y = Y.set_index(pd.Index(-(2**60) - np.arange(3)))
    cloud = ds.PointCloud(X.set_index("name"), y, columns=["lat", "lon"])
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
    assert "by position" in cli(f"{line} --overwrite").err
    X.replace("007", "7").to_csv("w.csv", index=False)
    assert "missing, such as '007'" in cli(f"{line} --overwrite", 2).err


@pytest.mark.parametrize("columns", ["", "--source-columns lat,lon --target-columns lon,lat"])
def test_columns_are_paired_by_name(cli, columns):
    X[["lat", "lon"]].to_csv("x.csv", index=False)
    Y[["lon", "lat"]].to_csv("y.csv", index=False)
    line = f"solve --source x.csv --target y.csv {columns} --method sinkhorn --reg 0.1 --tol 1e-9"
    assert json.loads(cli(f"{line} --json").out)["value_linear"] == pytest.approx((PLAN * M).sum())


@pytest.mark.parametrize("columns", ["", "--source-columns LON,LAT --target-columns lat,lon"])
def test_haversine_obeys_names(cli, columns):
    X[["lon", "lat"]].rename(columns=str.upper).to_csv("x.csv", index=False)
    Y[["lon", "lat"]].to_csv("y.csv", index=False)
    km = 6371.0088 * haversine_distances(np.radians(X.iloc[:, :2]), np.radians(Y.iloc[:, :2]))
    line = f"solve --source x.csv --target y.csv {columns} --metric haversine --method sinkhorn"
    found = json.loads(cli(f"{line} --reg 20 --tol 1e-9 --json").out)["value_linear"]
    assert found == pytest.approx((km * reference.sinkhorn(PLAN.sum(1), PLAN.sum(0), km, 20)).sum())


def test_a_float32_cost_keeps_a_metric_that_depends_on_the_origin(cli):
    line = SOLVE.replace("solve", "cost").partition("--reg")[0]
    cli(f"{line} --metric canberra --dtype float32 --out c.zarr")
    expected = cdist(X.iloc[:, :2], Y.iloc[:, :2], "canberra")
    assert_allclose(zarr.open_array("c.zarr")[:], expected, rtol=1e-5)
