"""`--method emd`, `--method assign`, `--at-most` and `export --pairs`."""

import json

import numpy as np
import pandas as pd
import pytest

POINTS = "--source shops.csv --source-columns x --target depots.csv --target-columns x"
POINTS += " --metric euclidean"
WEIGHTS = "--source-weight-column need --target-weight-column room"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shops.csv").write_text("name,x,need\nAda,0,2\n=Bly,1,2\nCy,2,1\n")
    (tmp_path / "depots.csv").write_text("name,x,room\nnear,0,3\nfar,9,4\n")


def test_emd_within_capacities_gives_names_and_costs(cli):
    line = f"solve {POINTS} {WEIGHTS} --method emd --source-id name --target-id name"
    assert "at_most is --at-most" in cli(line, 2).err
    assert "sum to 5, less than the 7" in cli(f"{line} --at-most source", 2).err
    assert "a pass" in cli(f"{line} --at-most target --dry-run").out
    found = json.loads(cli(f"{line} --at-most target --out r.zarr --json").out)
    assert (found["value"], found["converged"], found["gap"] <= 1e-9) == (16, True, True)
    assert json.loads(cli("info r.zarr --json").out) == found | {
        "holds": "result",
        "format_version": 5,
    }
    assert "a gap of" in cli("info r.zarr").out
    cli("export r.zarr --pairs --out pairs.csv")
    assert pd.read_csv("pairs.csv").values.tolist() == [
        [0, 0, 2, 0, "Ada", "near"],
        [1, 0, 1, 1, "'=Bly", "near"],
        [1, 1, 1, 8, "'=Bly", "far"],
        [2, 1, 1, 7, "Cy", "far"],
    ]
    cli("export r.zarr --top-k 1 --with-cost --out best.parquet")
    assert pd.read_parquet("best.parquet")["cost"].tolist() == [0, 1, 7]
    cli("export r.zarr --barycentric --out mean.npy")
    assert np.load("mean.npy").ravel().tolist() == [0, 4.5, 9]


@pytest.mark.parametrize(
    ("options", "pairs"),
    [
        ("", [[0, 0], [2, 1]]),
        ("--capacity 2", [[0, 0], [1, 0], [2, 1]]),
        ("--target-weight-column room", [[0, 0], [1, 0], [2, 0]]),
    ],
)
def test_assign(cli, options, pairs):
    cli(f"solve {POINTS} --method assign {options} --out r.zarr")
    cli("export r.zarr --pairs --out pairs.npy")
    assert np.load("pairs.npy")[:, :2].tolist() == pairs


def test_sinkhorn_takes_capacities_and_has_no_list_of_pairs(cli):
    line = f"solve {POINTS} --method sinkhorn --reg 0.1 --at-most target"
    assert json.loads(cli(f"{line} {WEIGHTS} --json --out r.zarr").out)[
        "value_linear"
    ] == pytest.approx(16, rel=1e-3)
    assert "use --top-k" in cli("export r.zarr --pairs --out p.csv", 2).err


def test_an_infeasible_problem_exports_nothing(cli):
    np.save("cost.npy", [[1, np.inf, np.inf], [1, np.inf, np.inf], [1, 1, 1]])
    assert "infeasible" in cli("solve cost.npy --out r.zarr", 3).out
    assert "has no plan" in cli("export r.zarr --pairs --out p.csv", 2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method sinkhorn", "Missing option '--reg'"),
        ("--method emd --reg 1", "--reg is for"),
        ("--method emd --unbalanced 1", "--unbalanced is for"),
        ("--reg 1 --budget 0.5 --capacity 2", "--capacity is for"),
        ("--reg 1 --budget 0.5 --at-most target", "--at-most is for"),
        (f"--method emd {WEIGHTS} --at-most target --normalize", "--normalize would"),
        (f"--method assign {WEIGHTS}", "--source-weight-column is for"),
        ("--method assign --at-most target", "sum to 2, less than the 3"),
    ],
)
def test_options_that_do_not_go_together(cli, options, message):
    assert message in cli(f"solve {POINTS} {options}", 2).err
