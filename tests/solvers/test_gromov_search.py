"""A plain `gromov_wasserstein` finds the known answer, by the paths of large problems too."""

import shutil
from pathlib import Path

import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist
from scipy.special import xlogy

import dask_screenkhorn as ds
from dask_screenkhorn.costs.drifting import DriftingCloud
from dask_screenkhorn.solvers.gromov.levels import Level

from ..reference import l1
from ..support import tiles
from .test_gromov_metrics import energy

FAMILIES = {
    "square": lambda rng, n: rng.random((n, 2)),
    "ball": lambda rng, n: rng.normal(size=(n, 5)),
    "clusters": lambda rng, n: (
        rng.normal(0, 3, (5, 3))[rng.integers(5, size=n)] + rng.normal(0, 0.6, (n, 3))
    ),
}


def copies(family, n, seed):
    """A cloud of radius 1, a noisy copy that is turned or mirrored, and the plan between them."""
    rng = np.random.default_rng(seed)
    x = FAMILIES[family](rng, n)
    x, order = x / x.var(axis=0).sum() ** 0.5, rng.permutation(n)
    turn = np.linalg.qr(rng.normal(size=x.shape[1:] * 2))[0]
    return x, ((x + rng.normal(0, 0.02, x.shape)) @ turn)[order], np.eye(n)[order].T / n


def slices(n):
    """Two samples of a tissue that share 60% of their width. The second is turned."""
    rng = np.random.default_rng(0)
    x, y = rng.random((2, n, 2)) + np.array([[[0, 0]], [[0.4, 0]]])
    waves, phases = rng.normal(0, 5, (2, 20)), rng.uniform(0, 7, 20)
    genes = (np.cos(own @ waves + phases) + rng.normal(0, 0.3, (n, 20)) for own in (x, y))
    return x, y @ [[-0.6, 0.8], [-0.8, -0.6]], ds.PointCloud(*genes, scale=20.0), y


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", FAMILIES)
def test_it_finds_the_known_answer(family, seed):
    x, y, known = copies(family, 150, seed)
    found = ds.gromov_wasserstein(x, y, 0.01)
    assert found.value <= 1.001 * ds.gromov_wasserstein(x, y, 0.01, init=known).value


@pytest.mark.parametrize("seed", range(4))
def test_it_is_no_worse_than_pot_on_unrelated_clouds(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.random((40, 2)) ** 2, rng.random((50, 3)) ** 2
    C, D = (cdist(own, own, "sqeuclidean") for own in (x, y))
    P = ot.gromov.entropic_gromov_wasserstein(C, D, epsilon=0.02, max_iter=200, tol=1e-7)
    theirs = energy(C, D, P) + 0.02 * xlogy(P, 2000 * P).sum()
    assert ds.gromov_wasserstein(x, y, 0.02, tol=1e-7).value <= theirs + 1e-7


def test_it_turns_a_square_in_few_passes():
    rng = np.random.default_rng(0)
    found = ds.gromov_wasserstein(rng.random((1600, 2)), rng.random((1500, 2)), 0.03)
    assert found.converged
    assert found.passes < 30


def test_outliers_are_left_out():
    x, y, known = copies("clusters", 120, 2)
    y = np.r_[y, np.random.default_rng(0).uniform(-4, 4, (25, 3)) + y.mean(axis=0)]
    found = ds.gromov_wasserstein(x, y, 0.01, unbalanced=0.3)
    best = ds.gromov_wasserstein(x, y, 0.01, unbalanced=0.3, init=np.pad(known, ((0, 0), (0, 25))))
    assert found.value == pytest.approx(best.value, rel=1e-4)
    assert found.marginal_b[120:].sum() < 0.03 * found.marginal_b.sum()


@pytest.mark.parametrize("options", [{"mass": 0.55}, {"unbalanced": 0.02}, {}])
def test_slices_by_way_of_samples_and_skipped_cells(options, monkeypatch, tmp_path):
    x, turned, M, y = slices(700)
    options = options | {"M": M, "alpha": 0.5, "tol": 1e-5}
    lowered = {"solvers.gromov.levels.SORTED": 0, "solvers.gromov.levels.FITTED_TO": 50}
    lowered |= {"solvers.gromov.descent.LEAST_SAMPLE": 100, "solvers.gromov.coarse.WHOLE": 0}
    lowered |= {"costs.drifting.LEAST_CELL": 16, "runtime.tasks.LEAST_PART": 16}
    for name, value in lowered.items():
        monkeypatch.setattr(f"dask_screenkhorn.{name}", value)
    with tiles(2**17):
        found = ds.gromov_wasserstein(x, turned, 0.003, **options)
    assert isinstance(found._coupling.cost, DriftingCloud)
    monkeypatch.undo()
    plan, costs = found.plan.compute(), M.to_dask().compute()
    dense = ds.gromov_wasserstein(x, turned, 0.003, init=plan, **options | {"M": costs})
    assert l1(plan, dense.plan) < 1e-3 * plan.sum()
    C, D = (cdist(own, own, "sqeuclidean") for own in (x, y))
    assert found.value_linear == pytest.approx((energy(C, D, plan) + (plan * costs).sum()) / 2)
    found.save(tmp_path / "r")
    assert l1(ds.load(tmp_path / "r").plan, plan) < 1e-9
    if len(options) > 3:
        shared = x[:, 0] > 0.4
        assert plan[shared][:, y[:, 0] < 1].sum() > 0.85 * plan.sum()
        misses = np.linalg.norm(found.pull(y, normalize=True) - x, axis=1)
        assert np.median(misses[shared]) < 0.05


def test_a_small_sample_of_a_large_cloud_is_copied(monkeypatch):
    """Its passes would otherwise take time for each tile of the whole cloud."""
    x, turned, M, _ = slices(700)
    monkeypatch.setattr("dask_screenkhorn.solvers.gromov.levels.SORTED", 600**2)
    monkeypatch.setattr("dask_screenkhorn.solvers.gromov.descent.LEAST_SAMPLE", 100)
    costs, made = [], Level.cost
    monkeypatch.setattr(Level, "cost", lambda *given: costs.append(made(*given)) or costs[-1])
    assert ds.gromov_wasserstein(x, turned, 0.01, M=M, alpha=0.5, tol=0.01).converged
    assert max(costs[0].shape) < 200
    assert all(isinstance(cost, DriftingCloud) for cost in costs)


def test_skipping_on_a_cluster(scheduler, monkeypatch):
    x, turned, M, _ = slices(600)
    options = {"M": M, "alpha": 0.5, "unbalanced": 0.05, "tol": 1e-3}
    monkeypatch.setattr("dask_screenkhorn.solvers.gromov.levels.SORTED", 0)
    monkeypatch.setattr("dask_screenkhorn.solvers.gromov.descent.LEAST_SAMPLE", 100)
    found = ds.gromov_wasserstein(x, turned, 0.002, **options)
    plan = found.plan.compute()
    assert found.converged
    assert l1(found.marginal_a, plan.sum(1)) + l1(found.marginal_b, plan.sum(0)) < 1e-5 * plan.sum()


@pytest.mark.parametrize(
    ("kind", "value"), [("plain", 0.3011331758039457), ("fused", 0.2994182102218459)]
)
def test_checkpoints_that_hold_only_a_moment_still_resume(kind, value, tmp_path):
    """An earlier release wrote them, and ended at these values. Never write them again."""
    x, y = np.arange(16).reshape(8, 2) ** 2 % 11 / 8, np.arange(12).reshape(4, 3) ** 3 % 13 / 16
    fused = {"M": np.arange(32.0).reshape(8, 4) % 5 / 4, "alpha": 0.5} if kind == "fused" else {}
    folder = Path(__file__).parents[1] / "solution" / "fixtures" / "checkpoint-v1"
    state = shutil.copytree(folder / f"gromov-{kind}", tmp_path / "c")
    found = ds.gromov_wasserstein(x, y, 0.125, tol=1e-9, checkpoint=state, **fused)
    assert found.value == pytest.approx(value, rel=1e-8)
    assert [record["error"] > 1e-3 for record in found.history[:2]] == [True, True]
    assert found.history[2]["error"] < found.history[0]["error"]
