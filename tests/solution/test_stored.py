import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.io import atomic, records
from dask_screenkhorn.io.location import Location

from .. import reference
from ..reference import l1, problem
from ..support import SOLVERS, store, tiles

A, B, M = problem(30, 20)
FIXTURES = Path(__file__).parent / "fixtures"


def same(x, y):
    assert x.summary() == y.summary()
    assert x.history == y.history
    np.testing.assert_array_equal(np.r_[x.potentials], np.r_[y.potentials])
    np.testing.assert_array_equal(x.marginal_b, y.marginal_b)


@pytest.mark.parametrize(
    "solve",
    [
        lambda a, cost: ds.screenkhorn(a, B, cost, 0.1),
        lambda a, cost: ds.screenkhorn(a, B, cost, 0.1, 1.0, 1.0),
        lambda a, cost: ds.sinkhorn(a, B, cost, 0.1, unbalanced=(1, np.inf)),
    ],
)
@pytest.mark.parametrize("form", ["zarr", "npy", "kernel", "cloud"])
def test_round_trip(tmp_path, monkeypatch, solve, form):
    monkeypatch.chdir(tmp_path)
    np.save("m.npy", M)
    ds.gibbs_kernel(M, 0.1, "k.zarr")
    cost = {
        "zarr": store("m.zarr", M, (8, 8)),
        "npy": "m.npy",
        "kernel": ds.Kernel("k.zarr"),
        "cloud": ds.PointCloud(M[:, :2], M.T[:, :2], "euclidean", scale=0.4),
    }[form]
    solution = solve(np.r_[0, A[1:]] / A[1:].sum(), cost)
    solution.save("result")
    monkeypatch.chdir("/")
    with tiles(64):
        loaded = ds.load(tmp_path / "result")
    same(loaded, solution)
    np.testing.assert_array_equal(loaded.plan.compute(), solution.plan.compute())
    json.loads((tmp_path / "result/zarr.json").read_text(), parse_constant=pytest.fail)


def test_a_cost_from_memory_must_be_given_again(tmp_path):
    solution = ds.sinkhorn(A, B, M, 0.1)
    solution.save(tmp_path / "r")
    same(ds.load(tmp_path / "r"), solution)
    with pytest.raises(ValueError, match=r"load\(path, M\)"):
        ds.load(tmp_path / "r").top_k(1)
    assert l1(ds.load(tmp_path / "r", store(tmp_path / "m", M, (7, 7))).plan, solution.plan) == 0


def test_a_changed_cost_is_noticed(tmp_path):
    path = store(tmp_path / "m.zarr", M, (8, 8))
    solution = ds.sinkhorn(A, B, path, 0.1)
    solution.save(tmp_path / "r")
    zarr.open_array(path, mode="r+")[17, 11] += 1e-9
    for use in (
        lambda: ds.load(tmp_path / "r"),
        lambda: ds.load(tmp_path / "r", verify=False).top_k(1),
        lambda: solution.pull(B),
    ):
        with pytest.raises(ValueError, match="fingerprint"):
            use()
    store(path, M[:-1], (8, 8), overwrite=True)
    with pytest.raises(ValueError, match=r"\(30, 20\), not \(29, 20\)"):
        ds.load(tmp_path / "r")
    shutil.rmtree(path)
    with pytest.raises(ValueError, match="cannot be opened"):
        ds.load(tmp_path / "r").pull(B)


def test_nothing_is_overwritten_unasked(tmp_path):
    first, second = ds.sinkhorn(A, B, M, 0.1), ds.sinkhorn(A, B, M, 0.5)
    first.save(tmp_path / "r")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        second.save(tmp_path / "r")
    second.save(tmp_path / "r", overwrite=True)
    same(ds.load(tmp_path / "r"), second)
    assert len(list((tmp_path / "r").iterdir())) == 2
    for foreign in (store(tmp_path / "m.zarr", M, (8, 8)), tmp_path):
        with pytest.raises(FileExistsError, match="not a result"):
            first.save(foreign, overwrite=True)


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_at_any_write_leaves_the_earlier_result(tmp_path, monkeypatch, fault):
    first, second = ds.sinkhorn(A, B, M, 0.1), ds.sinkhorn(A, B, M, 0.5)
    first.save(tmp_path / "r")
    steps = (records, "write_array", 6), (Location, "write", 1), (atomic, "swap", 1)
    for owner, name, count in steps:
        real = getattr(owner, name)
        for failing in range(count):
            for path in ("r", "new"):
                calls = iter(range(count))

                def write(*arguments, calls=calls, failing=failing, real=real):
                    if next(calls) == failing:
                        raise fault
                    real(*arguments)

                with monkeypatch.context() as patch:
                    patch.setattr(owner, name, write)
                    with pytest.raises(type(fault)):
                        second.save(tmp_path / path, overwrite=True)
            same(ds.load(tmp_path / "r"), first)
            with pytest.raises((FileNotFoundError, ValueError)):
                ds.load(tmp_path / "new")
    second.save(tmp_path / "new")


def test_damaged_and_newer_results_are_refused(tmp_path):
    ds.sinkhorn(A, B, M, 0.1).save(tmp_path / "r")
    next(tmp_path.glob("r/*/log_u/c/0")).unlink()
    with pytest.raises(ValueError, match="log_u.*missing"):
        ds.load(tmp_path / "r")
    header = tmp_path / "r/zarr.json"
    header.write_text(header.read_text().replace('"version": 5', '"version": 99'))
    with pytest.raises(ValueError, match="version 99.*upgrade"):
        ds.load(tmp_path / "r")


@pytest.mark.parametrize("solver", SOLVERS)
def test_stores_of_format_version_1_still_open(tmp_path, solver):
    """The fixtures are as that version wrote them. Never write them again."""
    folder = Path(shutil.copytree(FIXTURES / "v1", tmp_path / "v1"))
    cost = np.arange(48.0).reshape(8, 6) % 7 / 4
    a, b = np.full(8, 1 / 8), np.full(6, 1 / 6)
    exact = solver == "sinkhorn"
    plan = (
        reference.sinkhorn(a, b, cost, 0.25)
        if exact
        else reference.screenkhorn(a, b, cost, 0.25, 4, 3).plan
    )
    assert l1(ds.load(folder / f"{solver}-result", folder / "cost").plan, plan) < 1e-8
    state = folder / f"{solver}-checkpoint"
    earlier = zarr.open_group(state, mode="r").attrs["dask_screenkhorn"]["history"]
    budgets = {} if exact else {"ns_budget": 4, "nt_budget": 3}
    resumed = SOLVERS[solver](None, None, cost, 0.25, **budgets, tol=1e-10, checkpoint=state)
    assert resumed.history[:1] == earlier
    assert l1(resumed.plan, plan) < 1e-8


@pytest.mark.parametrize("form", ["memory", "zarr", "cloud"])
def test_a_sparse_result_needs_no_cost_but_knows_its_own(form, tmp_path):
    cost = {"memory": M, "zarr": store(tmp_path / "m", M, (8, 8)), "cloud": ds.PointCloud(A, B)}[
        form
    ]
    (found := ds.emd(A, 2 * B, cost, at_most="target")).save(tmp_path / "r")
    ds.load(tmp_path / "r", cost)
    with pytest.raises(ValueError, match="fingerprint"):
        ds.load(tmp_path / "r", M + 1)
    shutil.rmtree(tmp_path / "m")
    loaded = ds.load(tmp_path / "r")
    assert (loaded.summary(), repr(loaded)) == (found.summary(), repr(found))
    assert loaded.pairs().equals(found.pairs())
    np.testing.assert_array_equal(np.r_[loaded.duals], np.r_[found.duals])


def test_results_of_format_version_3_still_open(tmp_path):
    """The fixtures are as that version wrote them. Never write them again."""
    folder = Path(shutil.copytree(FIXTURES / "v3", tmp_path / "v3"))
    x, y = np.array([0.0, 1, 2, 6]), np.array([0.0, 3, 9])
    cost, a, b = (x[:, None] - y) ** 2, np.ones(4), np.array([1.0, 2, 2])
    found = ds.load(folder / "assign-result")
    assert found.pairs().values.tolist() == [
        ["w", 0, 1, 0],
        ["x", 1, 1, 4],
        ["y", 1, 1, 1],
        ["z", 2, 1, 9],
    ]
    assert (found.assignment.tolist(), found.converged) == ([0, 1, 1, 2], True)
    assert found.cost_bounds() == pytest.approx((14, 14))
    found = ds.load(folder / "capped-result")
    assert l1(found.plan, ds.sinkhorn(a, b, cost, 2.0, at_most="target", tol=1e-11).plan) < 1e-8
    assert found.marginal_error < 1e-9
    fused = ds.gromov_wasserstein(x, y, 500.0, M=cost, alpha=0.5, tol=1e-10)
    assert l1(ds.load(folder / "fused-result", cost).plan, fused.plan) < 1e-8
    resumed = ds.emd(a, b, cost, at_most="target", checkpoint=folder / "emd-checkpoint")
    assert (resumed.value, resumed.n_iter > 1) == (14, True)


def version_4_cases(monkeypatch):
    """Each fixture's solve, and the cost that it needs to be loaded."""
    x, y = np.array([0.0, 1, 2, 6]), np.array([0.0, 3, 9])
    cost, a, b = (x[:, None] - y) ** 2, np.ones(4), np.array([1.0, 2, 2])
    table = pd.DataFrame({"i": [*"wxxyz"], "j": [*"ppqqr"], "cost": [0.0, 1, 4, 1, 9]})
    pairs, function = ds.Pairs.from_table(table, "i", "j", "cost"), ds.PointCloud(x, y, cdist)
    near = ds.restrict(ds.PointCloud(x, y), max_cost=10, groups=([0, 0, 0, 1], [0, 0, 1]))
    monkeypatch.setattr("dask_screenkhorn.costs.points.leaving.COPIED_BYTES", 0)
    wide = np.sin(np.arange(7 * 14.0)).reshape(7, 14)
    zarr.create_array("memory://points.zarr", data=wide[:4], overwrite=True)
    stored, tight = ds.PointCloud("memory://points.zarr", wide[4:]), {"tol": 1e-11}
    return {
        "priced-pairs": (partial(ds.emd, a, b, pairs, unmatched=5.0, minimum=[1, 2, 0]), None),
        "restricted-mass": (partial(ds.sinkhorn, a, b, near, 2.0, mass=3.0, **tight), None),
        "function": (partial(ds.sinkhorn, None, None, function, 2.0, **tight), function),
        "stored-points": (partial(ds.sinkhorn, None, None, stored, 2.0, **tight), None),
        "fused": (partial(ds.gromov_wasserstein, x, y, 500.0, M=cost, alpha=0.5, tol=1e-10), cost),
    }


def test_results_of_format_version_4_still_open(monkeypatch):
    """The fixtures are as that version wrote them. Never write them again."""
    for name, (solve, cost) in version_4_cases(monkeypatch).items():
        found, expected = ds.load(FIXTURES / "v4" / f"{name}-result", cost), solve()
        assert l1(found.pull(np.eye(3)), expected.pull(np.eye(3))) < 1e-8
        assert found.value == pytest.approx(expected.value)
        assert found.unmatched == pytest.approx(expected.unmatched, abs=1e-8)


def version_5_cases():
    """Each fixture's solve."""
    a, b = ((np.arange(35.0).reshape(5, 7) ** k % 11) for k in (1, 2))
    a, b, grid = a / a.sum(), b / b.sum(), ds.Grid((5, 7), (1, 0.5))
    image = xr.DataArray(a, {"y": np.arange(5.0)[::-1]}, ("y", "x"))
    x, y = np.arange(16).reshape(8, 2) ** 2 % 11 / 8, np.arange(12).reshape(4, 3) ** 3 % 13 / 16
    fused = {"M": ds.PointCloud(x, y[:, :2]), "alpha": 0.5, "unbalanced": 0.2, "tol": 1e-9}
    return {
        "grid": partial(ds.sinkhorn, image, b, grid, 0.8, tol=1e-11),
        "exact-grid": partial(ds.emd, image, b, grid),
        "gromov": partial(ds.gromov_wasserstein, x, y, 0.125, **fused),
        "barycenter": partial(ds.barycenter, [a + 0.01, b + 0.01], grid, 0.3, debias=True),
    }


@pytest.mark.parametrize("name", ["grid", "exact-grid", "gromov"])
def test_results_of_format_version_5_still_open(name):
    """The fixtures are as that version wrote them. Never write them again."""
    found, expected = ds.load(FIXTURES / "v5" / f"{name}-result"), version_5_cases()[name]()
    assert (found.value, found.value_linear) == pytest.approx(
        (expected.value, expected.value_linear)
    )
    assert found.marginal_b.shape == expected.marginal_b.shape
    assert l1(found.marginal_b, expected.marginal_b) < 1e-7
    if name != "gromov":  # an image that is upside down is matched by its coordinates
        flipped = xr.DataArray(np.arange(35.0).reshape(5, 7), {"y": np.arange(5.0)}, ("y", "x"))
        assert found.push(flipped).sum() == pytest.approx((flipped.values[::-1] * found.a).sum())


@pytest.mark.parametrize("name", ["gromov", "barycenter"])
def test_checkpoints_of_format_version_2_still_resume(name, tmp_path):
    state = shutil.copytree(FIXTURES / "v5" / f"{name}-checkpoint", tmp_path / "state")
    earlier = zarr.open_group(state, mode="r").attrs["dask_screenkhorn"]["history"]
    solve = version_5_cases()[name]
    resumed, expected = solve(checkpoint=state), solve()
    assert resumed.history[:2] == earlier
    assert resumed.history[2]["error"] < earlier[0]["error"]
    if name == "gromov":
        assert resumed.value == pytest.approx(expected.value)
    else:
        assert l1(resumed.weights, expected.weights) < 1e-2
