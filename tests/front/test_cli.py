"""The command line, as its users meet it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import ot
import pandas as pd
import pytest
import zarr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import dask_screenkhorn as ds
from dask_screenkhorn.runtime.runner import LocalRunner

from .. import reference
from ..reference import l1
from ..support import store

RNG = np.random.default_rng(0)
X, Y = RNG.random((12, 2)), RNG.random((9, 2))
COUNTS_A, COUNTS_B = RNG.integers(1, 50, 12), RNG.integers(1, 500, 9)
M = cdist(X, Y, "sqeuclidean")
UNIFORM = np.full(12, 1 / 12), np.full(9, 1 / 9)
PLAN = reference.sinkhorn(*UNIFORM, M, 0.1)
POINTS = "--source x.npy --target y.npy"
EXACT = "--reg 0.1 --tol 1e-9"
ON_PATH = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values in {"x": X, "y": Y, "a": COUNTS_A, "m": M}.items():
        np.save(name, values)
    store("m.zarr", M, (6, 9))
    for name, points, counts in (("x", X, COUNTS_A), ("y", Y, COUNTS_B)):
        table = pd.DataFrame(points, columns=["u", "v"]).assign(name="place", n=counts)
        table.to_csv(f"{name}.csv", index=False)


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "cost",
    [
        "m.zarr",
        "m.npy",
        POINTS,
        "--source x.csv --source-columns u,v --target y.npy",
    ],
)
def test_solve_from_a_cost_or_from_points(cli, cost):
    assert "converged" in cli(f"solve {cost} {EXACT} --out r.zarr").out
    assert l1(ds.load("r.zarr").plan, PLAN) < 1e-7


@pytest.mark.parametrize(
    ("arguments", "solver", "options"),
    [
        ("", ds.sinkhorn, {}),
        ("--method screenkhorn", ds.screenkhorn, {}),
        ("--budget 0.75", ds.screenkhorn, {"ns_budget": 0.75, "nt_budget": 0.75}),
        ("--ns-budget 1 --nt-budget 1.0", ds.screenkhorn, {"ns_budget": 1, "nt_budget": 1.0}),
        ("--method classic --tol 1e-2", ds.sinkhorn, {"method": "classic", "tol": 1e-2}),
        ("--unbalanced 0.5,inf", ds.sinkhorn, {"unbalanced": (0.5, np.inf)}),
    ],
)
def test_json_is_the_solution_and_nothing_else(cli, arguments, solver, options):
    found = json.loads(cli(f"solve m.zarr --reg 0.1 {arguments} --json --progress -v").out)
    expected = solver(None, None, "m.zarr", 0.1, **options)
    assert {"value", "value_linear", "marginal_error", "converged", "n_iter"} <= set(found)
    if screening := found.pop("screening"):
        assert screening["n_rows"] == len(expected.screening.rows)
        assert screening["kappa"] == pytest.approx(expected.screening.kappa)
    for name, value in found.items():
        assert value == pytest.approx(getattr(expected, name)), name


def test_a_poor_plan_warns_on_standard_error(cli):
    assert cli("solve m.zarr --reg 0.01 --budget 0.5").err.startswith("Warning: this Screenkhorn")


@pytest.mark.parametrize("method", ["", "--method screenkhorn"])
def test_with_no_budget_the_plan_is_a_transport(cli, method):
    out, err = cli(f"solve m.zarr --reg 0.01 --tol 1e-9 {method} --out r.zarr")
    assert ("not a transport" in out, err) == (False, "")
    assert l1(ds.load("r.zarr").plan, reference.sinkhorn(*UNIFORM, M, 0.01)) < 1e-7


def test_the_line_implies_the_exact_methods(cli):
    found = json.loads(cli("solve m.zarr --json").out)
    assert (found["solver"], found["value"]) == ("emd", pytest.approx(ot.emd2(*UNIFORM, M)))
    found, doubled = json.loads(cli("solve m.zarr --capacity 2 --json").out), np.tile(M, 2)
    least = doubled[linear_sum_assignment(doubled)].sum()
    assert (found["solver"], found["value"]) == ("assign", pytest.approx(least))


def test_a_plan_within_a_budget_says_first_that_it_is_no_transport(cli):
    line = "solve m.zarr --reg 0.1 --tol 1e-9 --budget 0.3"
    for out in (cli(f"{line} --out r.zarr").out, cli("info r.zarr").out):
        assert "not a transport between the given weights" in out.splitlines()[0]
    assert "give no budget" in cli(f"{line} --json").err
    out, err = cli("solve m.zarr --reg 0.1 --budget 1 --tol 0.01")
    assert ("not a transport" in out, err) == (False, "")


def test_messages_say_which_option_an_argument_is(cli):
    err = cli("solve m.zarr --reg 0.1 --method classic --max-iter 1", 3).err
    assert err.count("Warning:") == 1
    assert err.endswith("(Here max_iter is --max-iter; tol is --tol; reg is --reg.)\n")
    zarr.create_array("holes.zarr", shape=(2, 2), dtype="f8")
    assert "--missing-chunks fill" in cli("solve holes.zarr --reg 1", 2).err
    assert cli("solve tol.zarr --reg 1", 2).err.endswith("tol.zarr does not exist\n")


@pytest.mark.parametrize(
    "inputs",
    [
        "m.zarr --source-weights a.npy --target-weights y.csv --target-weight-column n",
        "--source x.csv --source-columns u,v --source-weight-column N "
        "--target y.csv --target-columns u,v --target-weight-column n",
    ],
)
def test_weights(cli, inputs):
    assert "--normalize" in cli(f"solve {inputs} {EXACT}", 2).err
    cli(f"solve {inputs} {EXACT} --normalize --out r.zarr")
    expected = reference.sinkhorn(COUNTS_A / COUNTS_A.sum(), COUNTS_B / COUNTS_B.sum(), M, 0.1)
    assert l1(ds.load("r.zarr").plan, expected) < 1e-7


def test_options_for_files(cli):
    text = Path("x.csv").read_text().replace(",", ";").replace(".", ",")
    Path("x.csv").write_text(text, encoding="utf-16")
    line = f"solve --source x.csv --source-columns u,v --target y.npy {EXACT} --json"
    assert "--encoding" in cli(line, 2).err
    found = json.loads(cli(f"{line} --encoding utf-16 --decimal ,").out)
    assert found["value_linear"] == pytest.approx((PLAN * M).sum())

    Path("m.zarr/c/1/0").unlink()
    assert json.loads(cli("info m.zarr --json").out)["missing_chunks"] == 1
    assert "--missing-chunks" in cli(f"solve m.zarr {EXACT}", 2).err
    cli(f"solve m.zarr {EXACT} --missing-chunks fill --out r.zarr")
    filled = np.where(np.arange(12)[:, None] < 6, M, 0)
    assert l1(ds.load("r.zarr").plan, reference.sinkhorn(*UNIFORM, filled, 0.1)) < 1e-7


def test_no_convergence_is_saved_and_can_be_resumed(cli):
    line = "solve m.zarr --reg 0.1 --method classic --tol 1e-9 --checkpoint c.zarr --json"
    assert json.loads(cli(f"{line} --max-iter 2 --out r.zarr", 3).out)["converged"] is False
    assert ds.load("r.zarr").n_iter == 2
    assert json.loads(cli("info c.zarr --json").out)["n_iter"] == 2
    assert "--overwrite" in cli(f"{line} --out r.zarr", 2).err
    cli(f"{line} --out r.zarr --overwrite")
    assert l1(ds.load("r.zarr").plan, PLAN) < 1e-7


@pytest.fixture
def _no_passes(monkeypatch):
    monkeypatch.setattr(LocalRunner, "compute", lambda *_, **__: pytest.fail("a pass was made"))


@pytest.mark.usefixtures("_no_passes")
def test_dry_run(cli):
    before = files()
    line = f"solve {POINTS} --scale max --reg 1 --out r.zarr --checkpoint c.zarr --dry-run"
    assert "to be read" in cli(line).out
    assert json.loads(cli(f"{line} --budget 0.5 --json").out)["bytes_to_read"] == 3 * M.nbytes
    for more, limit in (("", False), ("--method screenkhorn", False), ("--ns-budget 2", True)):
        assert json.loads(cli(f"{line} {more} --json").out)["passes_are_a_limit"] is limit
    assert files() == before


def test_cost_and_kernel(cli):
    cli(f"cost {POINTS} --metric cityblock --scale max --chunks 5 --out c.zarr")
    distances = cdist(X, Y, "cityblock")
    np.testing.assert_allclose(zarr.open_array("c.zarr")[:], distances / distances.max())
    found = json.loads(cli("info c.zarr --json").out)
    assert (found["holds"], found["shape"], found["chunks"]) == ("cost", [12, 9], [5, 5])

    cli(f"cost {POINTS} --kernel --reg 0.1 --out c.zarr --overwrite")
    np.testing.assert_allclose(zarr.open_array("c.zarr")[:], np.exp(-M / 0.1))
    assert "kernel" in cli("info c.zarr").out
    assert "--kernel" in cli(f"solve c.zarr {EXACT}", 2).err
    cli(f"solve c.zarr --kernel {EXACT} --out r.zarr")
    assert l1(ds.load("r.zarr").plan, PLAN) < 1e-7


def test_a_float32_cost_of_points_far_from_the_origin(cli):
    np.save("x", X + 1e7)
    np.save("y", Y + 1e7)
    cli(f"cost {POINTS} --dtype float32 --out c.zarr")
    np.testing.assert_allclose(zarr.open_array("c.zarr")[:], np.float32(M), atol=1e-6, strict=True)


def test_info_repeats_the_summary(cli):
    for option in ("", "--json"):
        solved = cli(f"solve m.zarr {EXACT} --out r.zarr --overwrite {option}").out
        described = cli(f"info r.zarr {option}").out
        if option:
            assert json.loads(described).items() > json.loads(solved).items()
        else:
            assert described == solved


def read_back(path):
    if path.endswith(".npy"):
        return np.load(path)
    if path.endswith(".npz"):
        with np.load(path) as arrays:
            return np.column_stack(list(arrays.values()))
    return (pd.read_csv if path.endswith(".csv") else pd.read_parquet)(path).to_numpy()


@pytest.mark.parametrize("out", ["o.csv", "o.parquet", "o.npy", "new/o.npz"])
def test_export(cli, out):
    cli(f"solve {POINTS} {EXACT} --out r.zarr")
    cli(f"export r.zarr --top-k 2 --out {out}")
    source, target, rank, weight = read_back(out).T
    assert (source.tolist(), rank.tolist()) == (np.repeat(range(12), 2).tolist(), [1, 2] * 12)
    assert target.tolist() == np.argsort(-PLAN)[:, :2].ravel().tolist()
    np.testing.assert_allclose(weight, -np.sort(-PLAN)[:, :2].ravel(), atol=1e-8)
    assert "--overwrite" in cli(f"export r.zarr --barycentric --out {out}", 2).err
    cli(f"export r.zarr --barycentric --out {out} --overwrite")
    np.testing.assert_allclose(read_back(out), 12 * PLAN @ Y, atol=1e-7)


def test_export_for_targets_from_a_cost_that_has_moved(cli):
    cli(f"solve m.zarr {EXACT} --out r.zarr")
    Path("m.zarr").rename("moved.zarr")
    assert "--cost" in cli("export r.zarr --top-k 1 --out o.csv", 2).err
    line = "export r.zarr --cost moved.zarr --per target"
    cli(f"{line} --top-k 1 --out o.csv")
    assert pd.read_csv("o.csv")["source"].tolist() == PLAN.argmax(0).tolist()
    cli(f"{line} --barycentric --values x.csv --columns v --out o.npy")
    np.testing.assert_allclose(np.load("o.npy"), 9 * PLAN.T @ X[:, 1:], atol=1e-7)
    np.save("m", M[::-1])
    cli("export r.zarr --cost m.npy --top-k 1 --out other.csv", 2)
    assert not Path("other.csv").exists()


def test_destinations_across_the_date_line_and_without_mass(cli):
    np.save("x", [[0, 170], [5, 5]])
    np.save("y", [[0, 179], [0, -179]])
    np.save("a", [1, 0])
    cli(f"solve {POINTS} --source-weights a.npy --metric haversine {EXACT} --out r.zarr")
    cli("export r.zarr --barycentric --out o.npy")
    np.testing.assert_allclose(abs(np.load("o.npy")), [[0, 180], [np.nan, np.nan]], atol=1e-6)
    cli("export r.zarr --barycentric --values y.npy --out own.npy")
    np.testing.assert_array_equal(np.load("own.npy"), np.load("o.npy"))
    Path("v.csv").write_text("lon,n,lat\n170,1,0\n-170,3,0\n")
    cli("export r.zarr --barycentric --values v.csv --out named.npy")
    np.testing.assert_allclose(abs(np.load("named.npy")[0]), [180, 2, 0], atol=1e-6)


SOLVE = "solve m.zarr --reg 1 --out new/r.zarr --checkpoint new/c.zarr"
SOLVE_POINTS = f"solve {POINTS} --scale max --reg 1 --out new/r.zarr"
COST = f"cost {POINTS} --scale max --out new/c.zarr"
EXPORT = "export r.zarr --out new/o.csv"
REFUSALS = {
    "solve --reg 1": "give a COST",
    "solve m.zarr --method classic": "--reg",
    "solve m.zarr --budget 0.5": "'--reg', which screenkhorn needs",
    "solve m.zarr --method assign --reg 1": "this line asks for assign",
    f"{SOLVE} --normalise": "No such option",
    f"{EXPORT} --map": "No such option",
    "solve typo.zarr --reg 1": "typo.zarr does not exist",
    "solve x.csv --reg 1": "--source and --target",
    "solve --source x.npy --reg 1": "both --source and --target",
    "solve m.zarr --reg 1 --overwrite": "needs --out",
    f"{SOLVE} --out m.zarr --overwrite": "not a result",
    f"{SOLVE} --out r.zarr": "--overwrite",
    f"{SOLVE} --out r.npy": "zarr store",
    f"{SOLVE} --out r.csv": "needs --top-k",
    f"{SOLVE} --out ''": "empty",
    f"{SOLVE} --out x.npy/r.zarr": "not a writable folder",
    f"{SOLVE} --checkpoint new/r.zarr/c": "outside --out",
    f"{SOLVE} --budget 5": "--ns-budget",
    f"{SOLVE} --budget 0.5 --nt-budget 2": "cannot go with",
    f"{SOLVE} --ns-budget half": "Invalid value for '--ns-budget'",
    f"{SOLVE} --method sinkhorn --budget 0.5": "--budget is for",
    f"{SOLVE} --budget 0.5 --unbalanced 1": "--unbalanced is for",
    f"{SOLVE} --metric cosine": "--metric is for points",
    f"{SOLVE} --scale max": "--scale is for points",
    f"{SOLVE} --component cost": "single array",
    f"{SOLVE} --normalize": "--normalize is for weights",
    f"{SOLVE} --decimal ,": "--decimal is for CSV",
    f"{SOLVE} --encoding cp1252": "--encoding is for CSV",
    f"{SOLVE} --memory-limit 1GB": "needs --workers",
    f"{SOLVE} --workers 2 --scheduler-file s.json": "only one of",
    f"{SOLVE} --wait-for-workers 2": "needs --scheduler",
    f"{SOLVE} --target-weights a.npy": "12 weights, but there are 9 targets",
    f"{SOLVE} --source-weights x.csv": "'place' is not a finite number",
    f"{SOLVE} --source-weight-column n": "needs --source-weights",
    f"{SOLVE_POINTS} --reg 0": "'--reg': it must be above 0",
    f"{SOLVE_POINTS} --tol -1": "'--tol': it must be above 0",
    f"{SOLVE_POINTS} --max-iter 0": "Invalid value for '--max-iter'",
    f"{SOLVE_POINTS} --ns-budget 13": "ns_budget is --ns-budget",
    f"{SOLVE_POINTS} --metric nearest": "--metric must be one of",
    f"{SOLVE_POINTS} --scale most": "scale is --scale",
    f"{SOLVE_POINTS} --checkpoint m.zarr": "m.zarr",
    f"{SOLVE_POINTS} --kernel": "--kernel is for",
    f"{SOLVE_POINTS} --missing-chunks fill": "--missing-chunks is for zarr",
    f"{SOLVE_POINTS} --source-columns u,v": "single array",
    f"{SOLVE_POINTS} --source x.csv --source-columns u,w": "its columns are u, v, name, n",
    f"{SOLVE_POINTS} --source n.csv --source-weight-column n": "needs --source-columns",
    f"{SOLVE_POINTS} --target m.npy": "same number of columns",
    f"{COST} --kernel": "go together",
    f"{COST} --reg 1": "go together",
    f"{COST} --kernel --reg -1": "'--reg': it must be above 0",
    f"{COST} --out m.zarr": "--overwrite",
    f"{COST} --out r.zarr --overwrite": "not a zarr array",
    f"{COST} --out c.npy": "zarr store",
    f"{COST} --metric haversine --dtype float32": "always float64",
    "info typo.zarr": "does not exist",
    "info x.csv": "not a zarr",
    EXPORT: "either --top-k or --barycentric",
    f"{EXPORT} --top-k 1 --barycentric": "either --top-k or --barycentric",
    f"{EXPORT} --top-k 1 --out o.xlsx": "must end in",
    f"{EXPORT} --top-k 10": "k is 10, but there are only 9",
    f"{SOLVE} --unbalanced 1,0": "'--unbalanced': it must be above 0",
    f"{SOLVE} --source-weights a.npy": "b is the targets' weights and a the sources'",
    f"{SOLVE} --source-weights zeros.npy --normalize": "zeros.npy are all 0",
    f"{SOLVE} --source-id name": "--source-id needs a table",
    f"{SOLVE_POINTS} --source x.csv --source-id name": "needs --source-columns",
    f"{EXPORT} --top-k 1 --source-id name": "at the solve, with --source",
    f"{EXPORT} --top-k 1 --source x.csv": "needs --source-id",
    f"{EXPORT} --top-k 1 --source y.csv --source-id name": "9 ids for 12 sources",
    f"{EXPORT} --top-k 1 --source-id name --out o.npy": "only floats",
    f"{EXPORT} --barycentric --with-cost": "--with-cost is for --top-k",
    f"{EXPORT} --barycentric --target-id name": "--target-id is for --top-k",
    f"{EXPORT} --top-k 1 --values y.npy": "--values needs --barycentric",
    f"{EXPORT} --top-k 1 --kernel": "needs --cost",
    f"{EXPORT} --top-k 1 --missing-chunks fill": "--missing-chunks is for zarr",
    f"{EXPORT} --barycentric": "give --values",
    f"{EXPORT} --barycentric --columns u": "needs --values",
    f"{EXPORT} --barycentric --values x.npy": "12 rows, but there are 9 targets",
    "export m.zarr --top-k 1 --out o.csv": "not a dask_screenkhorn result",
}


def test_a_refusal_is_one_message_before_any_pass_and_changes_nothing(cli, request):
    cli(f"solve m.zarr {EXACT} --out r.zarr")
    np.save("zeros", np.zeros(12))
    Path("n.csv").write_text("u,n\n1,2\n")
    request.getfixturevalue("_no_passes")
    before = files()
    for line, message in REFUSALS.items():
        out, err = cli(line, 2)
        assert (out, err.count("Error: ")) == ("", 1), line
        assert message in err.partition("Error: ")[2], line
        assert files() == before, line


def test_a_fault_found_in_a_pass_leaves_nothing(cli):
    np.save("m", np.where(M[7, 3] == M, np.nan, M))
    before = files()
    line = "solve m.npy --reg 1 --out r.zarr --checkpoint c.zarr --workdir work"
    assert "M[7, 3] is NaN" in cli(line, 2).err
    assert files() == before


def test_a_bad_scheduler_address_does_not_outlast_its_command(cli):
    assert "nonsense" in cli("solve m.zarr --reg 1 --scheduler nonsense://", 2).err
    assert "converged" in cli(f"solve m.zarr {EXACT}").out


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (OSError("No space left on device"), 1, "No space left on device"),
        (RuntimeError("odd"), 1, "RuntimeError: odd (--verbose shows where)"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_other_exit_codes(cli, monkeypatch, error, code, message):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(LocalRunner, "compute", fail)
    assert cli("solve m.zarr --reg 1", code).err.strip() == f"Error: {message}"


def test_help_and_version(cli):
    for command in ("", "solve", "cost", "info", "export"):
        assert "Examples:" in cli(f"{command} --help").out
    assert ds.__version__ in cli("--version").out


def test_help_imports_nothing_that_is_slow():
    """With an empty package in place of ours, so that only the command line's imports count."""
    code = f"""
import sys, types
package = sys.modules["dask_screenkhorn"] = types.ModuleType("dask_screenkhorn")
package.__path__, package.__version__ = {list(ds.__path__)!r}, ""
from dask_screenkhorn.cli.main import commands, run
assert not any(run([*name.split(), "--help"]) for name in ("", *commands.commands))
assert not {{"numpy", "numba", "dask", "zarr", "scipy", "fsspec"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Usage:") == 5


def test_on_worker_processes():
    line = f"dask-screenkhorn solve m.zarr {EXACT} --workers 2 --memory-limit 2GB --json -v"
    done = subprocess.run(line.split(), env=ON_PATH, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["value_linear"] == pytest.approx((PLAN * M).sum())
    assert "1.86 GiB each" in done.stderr


def test_the_cities_example(cli):
    cities, airports = 35 + 5 * X, 35 + 5 * Y
    pd.DataFrame(cities, columns=["lat", "lon"]).assign(pop=COUNTS_A).to_csv("my cities.csv")
    pd.DataFrame(airports, columns=["lat", "long"]).assign(cnt=COUNTS_B).to_csv("airports.csv")
    script = Path(__file__).parents[2] / "examples/cities.sh"
    # The shell only spells out the commands, since starting Python for each takes seconds.
    spell = 'dask-screenkhorn() { printf "%q " "$@" >&2; echo >&2; }; source "$0"'
    Path("cities-result").mkdir()
    shell = ["bash", "-c", spell, script, "my cities.csv", "airports.csv"]
    lines = subprocess.run(shell, check=True, capture_output=True, text=True).stderr.splitlines()
    summary = [cli(line).out for line in lines][1]
    km = 6371.0088 * haversine_distances(np.radians(cities), np.radians(airports))
    a, b = COUNTS_A / COUNTS_A.sum(), COUNTS_B / COUNTS_B.sum()
    expected = ot.sinkhorn2(a, b, km, 20, numItermax=100_000)
    found = json.loads(summary)
    assert found["value_linear"] == pytest.approx(expected, rel=1e-3)
    assert len(pd.read_csv("cities-result/airports.csv")) == 3 * len(cities)
    assert pd.read_csv("cities-result/destinations.csv").stack().between(35, 40).all()
