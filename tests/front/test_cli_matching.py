"""Matching in one command: tables in, pairs out, and the answer to a wrong line."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from sklearn.metrics.pairwise import haversine_distances

from dask_screenkhorn.cli.options import METRICS
from dask_screenkhorn.costs.points.metrics import NAMES

RNG = np.random.default_rng(0)
TOWNS = pd.DataFrame(
    {
        "name": ["007", "=1+1", *"cdefghi", "remote"],
        "pop": RNG.integers(1, 4, 10),
        "lon": [*RNG.uniform(0, 3, 9), 40],
        "lat": RNG.uniform(50, 52, 10),
        "zone": [1, 2] * 5,
        "fine": RNG.uniform(40, 160, 10).round(),
    }
)
PORTS = pd.DataFrame(
    {
        "code": ["P", "Q", "R", "far"],
        "lat": [50, 51, 52, 0],
        "long": [0.5, 2.5, 1, 0],
        "room": [2, 3, 4, 5],
        "least": [2, 0, 1, 0],
        "zone": [1.0, 2.0, 1.0, 2.0],
    }
)
KM = 6371.0088 * haversine_distances(
    np.radians(TOWNS[["lat", "lon"]]), np.radians(PORTS[["lat", "long"]])
)
NEAR, SAME = KM <= 170, TOWNS.zone.to_numpy()[:, None] == PORTS.zone.to_numpy()
HUGE = 1e5  # a price that moves all that can move


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TOWNS.to_csv("towns.csv", index=False)
    PORTS.to_csv("ports.csv", index=False)
    i, j = np.nonzero(NEAR)
    ends = {"town": TOWNS.name.to_numpy()[i], "port": PORTS.code.to_numpy()[j]}
    routes = pd.DataFrame(ends | {"km": KM[i, j]})[::-1]
    routes.to_csv("routes.csv", index=False)
    Path("routes").mkdir()
    routes[:7].to_parquet("routes/0.parquet", index=False)
    routes[7:].to_parquet("routes/1.parquet", index=False)


def optimum(a=1, b=PORTS.room, allowed=NEAR, price=HUGE, least=0, mass=None):
    """The plan from HiGHS."""
    rows, cols = np.kron(np.eye(10), np.ones(4)), np.kron(np.ones(10), np.eye(4))
    limits = np.concatenate([np.full(10, a), np.full(4, b), -np.full(4, least)])
    total = {"A_eq": np.ones((1, 40)), "b_eq": [mass]} if mass else {}
    return linprog(
        (KM - np.full(10, price)[:, None]).ravel(), np.vstack([rows, cols, -cols]), limits,
        bounds=[(0, None if own else 0) for own in allowed.flat], **total,
    ).x.reshape(10, 4)  # fmt: skip


def written(path):
    """The plan and the unmatched weight in a file of pairs, by id."""
    table = pd.read_csv(path, dtype={"source_id": str}) if "csv" in path else pd.read_parquet(path)
    rows = pd.Index(TOWNS.name).get_indexer(table.source_id.str.removeprefix("'"))
    cols = pd.Index(PORTS.code).get_indexer(table.target_id)
    out = np.zeros((10, 5))
    out[rows, cols] = table.weight
    np.testing.assert_allclose(table.cost, np.where(cols < 0, np.nan, KM[rows, cols]))
    return out[:, :4], out[:, 4]


@pytest.mark.parametrize(
    ("cost", "out"),
    [
        ("towns.csv ports.csv --max-cost 170", "o.csv"),
        ("routes.csv --source towns.csv --target ports.csv", "o.csv"),
        ("routes --source towns.csv --target ports.csv", "o.parquet"),
    ],
)
@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--capacity 2", {"b": 2}),
        ("--capacity room --groups zone", {"allowed": NEAR & SAME}),
        ("--capacity room --unmatched 60 --minimum least", {"price": 60, "least": PORTS.least}),
        (
            "--capacity room --source-weight-column pop --unmatched fine",
            {"a": TOWNS["pop"], "price": TOWNS.fine},
        ),
        ("--capacity room --mass 4", {"mass": 4}),
    ],
)
def test_one_command_writes_the_best_pairs_and_the_unmatched(cli, cost, out, options, problem):
    found = json.loads(cli(f"solve {cost} {options} --out {out} --json").out)
    (plan, left), expected = written(out), optimum(**problem)
    np.testing.assert_allclose(plan, expected, atol=1e-9)
    np.testing.assert_allclose(left, problem.get("a", 1) - expected.sum(1), atol=1e-9)
    assert found["value_linear"] == pytest.approx((expected * KM).sum())


def test_two_files_alone_say_what_is_inferred(cli):
    err = cli("solve towns.csv ports.csv --out o.csv").err
    inferred = "lat,lon --target-columns lat,long --metric haversine --source-id name --target-id"
    assert inferred in err
    assert "every source weighs the same; to weigh them by pop" in err
    np.testing.assert_allclose(written("o.csv")[0], optimum(0.1, 0.25, KM > 0), atol=1e-9)
    assert all(cell in Path("o.csv").read_text() for cell in ('"007"', '"\'=1+1"'))


def test_an_entropic_plan_and_a_saved_one_give_the_same_table(cli):
    line = "solve routes.csv --capacity 2 --unmatched 90"
    cli(f"{line} --out o.csv")
    cli(f"{line} --out r.zarr")
    cli("export r.zarr --pairs --with-unmatched --out again.csv")
    assert Path("again.csv").read_text() == Path("o.csv").read_text()
    cli(f"{line} --reg 0.1 --top-k 3 --out soft.csv")
    for soft, exact in zip(written("soft.csv"), written("o.csv"), strict=True):
        np.testing.assert_allclose(soft, exact, atol=0.01)


def test_a_problem_with_no_plan_names_points_and_writes_nothing(cli):
    err = cli("solve towns.csv ports.csv --max-cost 170 --out o.csv", 2).err
    assert "'remote'" in err
    out, err = cli("solve routes.csv --capacity 9 --minimum 3 --max-cost 60 --out o.csv", 3)
    assert ("infeasible" in out, "no plan to write" in err) == (True, True)
    assert not Path("o.csv").exists()


@pytest.mark.parametrize(
    ("source", "target", "found"),
    [
        ("id,x,y,size", "y,x,room", "inferred --source-columns x,y --target-columns x,y"),
        ("id,u,v", "site_id,u,v", "inferred --source-columns u,v --target-columns u,v"),
        ("x,y,size", "x,y,size,age", "do not show which are the coordinates"),
        ("u,v,size", "u,v,room", "do not show which are the coordinates"),
        ("lat,lon,lat2,lon2", "lat,lon", "do not show which are the coordinates"),
    ],
)
def test_coordinates_are_inferred_only_beyond_doubt(cli, source, target, found):
    for path, header in (("s.csv", source), ("t.csv", target)):
        Path(path).write_text(f"{header}\n{','.join('7' * len(header.split(',')))}\n")
    assert found in cli("solve s.csv t.csv", 0 if "inferred" in found else 2).err


WRONG = {
    "town.csv ports.csv --capacity rooms --normalize": "towns.csv ports.csv --capacity room",
    "towns.csv ports.csv --reg 50 --metric haversin --out o.csv": (
        "towns.csv ports.csv --reg 50.0 --metric haversine --out o.csv --top-k 1"
    ),
    "towns.csv ports.csv --out ports.csv --overwrite": (
        "towns.csv ports.csv --out ports-matched.csv --overwrite"
    ),
    "routes.csv --capacity 2 --groups zone --columns town,port,kms": (
        "routes.csv --capacity 2 --columns town,port,km"
    ),
}


@pytest.mark.parametrize("line", WRONG)
def test_a_wrong_line_is_answered_with_one_that_works(cli, line):
    mended = cli(f"solve {line}", 2).err.splitlines()[-1].strip()
    assert mended == f"dask-screenkhorn solve {WRONG[line]}"
    cli(f"solve {WRONG[line]}")


def test_a_wrong_line_waits_for_no_slow_import():
    code = f"""
import sys
from dask_screenkhorn.cli.main import run
assert all(run(["solve", *line]) == 2 for line in {[shlex.split(line) for line in WRONG]})
assert not {{"numpy", "numba", "dask", "pandas"}} & set(sys.modules)
"""
    root = {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=root)
    assert done.returncode == 0, done.stderr
    assert set(METRICS) == set(NAMES)


def test_a_mended_line_shows_no_password(cli):
    err = cli("solve routes.csv --normalize --checkpoint s3://me:secret@bucket/c", 2).err
    assert ("--checkpoint s3://bucket/c" in err, "secret" in err) == (True, False)
