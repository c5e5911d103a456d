import warnings

import dask.array as da
import numpy as np
import ot
import pytest

import dask_screenkhorn as ds

from .. import reference
from ..reference import l1, plan_of, problem
from ..support import counted, store, tiles


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reg", [1, 0.1, 0.01, 0.001])
@pytest.mark.parametrize("budgets", [(1, 1), (11, 8), (55, 40), (109, 79), (110, 30)])
def test_plan_is_the_screened_optimum(budgets, reg, dtype):
    a, b, M = problem(110, 80)
    M = M.astype(dtype)
    expected = reference.screenkhorn(a, b, M, reg, *budgets)
    with tiles(2500):
        solution = ds.screenkhorn(
            a, b, da.from_array(M, ((50, 7, 53), (31, 49))), reg, *budgets, tol=1e-7
        )
    assert solution.converged
    assert l1(solution.plan, expected.plan) < 1e-5
    assert solution.screening.rows.tolist() == expected.rows.tolist()
    assert solution.screening.cols.tolist() == expected.cols.tolist()
    assert solution.screening.log_epsilon == pytest.approx(expected.log_epsilon, abs=1e-6)
    assert solution.screening.log_kappa == pytest.approx(expected.log_kappa, abs=1e-6)


@pytest.mark.parametrize("reg", [0.1, 0.002])
@pytest.mark.parametrize("workdir", [False, True])
def test_from_zarr_on_threads_and_on_a_cluster(tmp_path, scheduler, workdir, reg):
    a, b, M = problem(130, 90)
    path, work = store(tmp_path / "m.zarr", M, (40, 32)), tmp_path / "work"
    seen = []
    with tiles(2600):
        solution = ds.screenkhorn(
            a, b, path, reg, 0.3, 0.6, tol=1e-7, workdir=work if workdir else None,
            callback=lambda _: seen.append(any(work.glob("*/tile-*/c/0/0"))),
        )  # fmt: skip
    assert l1(solution.plan, reference.screenkhorn(a, b, M, reg, 39, 54).plan) < 1e-5
    assert set(seen) == {workdir}
    assert not work.exists()


def test_objective_is_the_papers_psi_with_its_constant():
    a, b, M = problem(40, 30)
    found = ds.screenkhorn(a, b, M, 0.2, 15, 12, tol=1e-10).screening
    best, K = reference.screenkhorn(a, b, M, 0.2, 15, 12), np.exp(-M / 0.2)
    eps, kappa = np.exp(best.log_epsilon), np.exp(best.log_kappa)
    rows, cols = np.isin(range(40), best.rows), np.isin(range(30), best.cols)
    u, v = best.u[rows], best.v[cols]
    xi = eps**2 * K[~rows][:, ~cols].sum()
    xi -= (
        kappa * np.log(eps / kappa) * a[~rows].sum() + np.log(eps * kappa) * b[~cols].sum() / kappa
    )
    psi = np.exp(u) @ K[rows][:, cols] @ np.exp(v) - kappa * a[rows] @ u - b[cols] @ v / kappa
    psi += eps * kappa * np.exp(u) @ K[rows][:, ~cols].sum(1)
    psi += eps / kappa * K[~rows][:, cols].sum(0) @ np.exp(v)
    assert found.objective == pytest.approx(psi + xi, rel=1e-10)
    assert found.mass == pytest.approx(np.exp(best.u) @ K @ np.exp(best.v), rel=1e-8)
    assert (found.epsilon, found.kappa) == pytest.approx((eps, kappa))


def test_agrees_with_pot_at_large_reg():
    a, b, M = problem(100, 100, uneven=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = ot.bregman.screenkhorn(a, b, M, 1.0, 50, 50, uniform=True)
    assert l1(ds.screenkhorn(a, b, M, 1.0, 50, 50, tol=1e-7).plan, expected) < 1e-3


@pytest.mark.parametrize("reg", [0.1, 0.002])
def test_three_passes_and_none_while_iterating(tmp_path, reg):
    a, b, M = problem(120, 100)
    array, reads = counted(store(tmp_path / "m.zarr", M, (30, 25), compressors=None))
    during = []
    with tiles(1500):
        solution = ds.screenkhorn(
            a, b, array, reg, 0.5, tol=1e-7, callback=lambda _: during.append(len(reads))
        )
    assert "l-bfgs-b" in {record["step"] for record in solution.history}
    assert set(during) == {32}
    assert len(reads) == 48
    assert solution.passes == 3


def test_chunks_outside_the_screen_are_not_gathered(tmp_path):
    _, _, M = problem(120, 100)
    M[:30] += 5
    array, reads = counted(store(tmp_path / "m.zarr", M, (30, 25), compressors=None))
    with tiles(750):
        assert ds.screenkhorn(None, None, array, 1.0, 30, 99).passes == len(reads) / 16 == 2.25


def test_full_budgets_give_sinkhorns_plan():
    a, b, M = problem(50, 40)
    solution = ds.screenkhorn(a, b, M, 0.02, 50, 1.0, tol=1e-9)
    assert l1(solution.plan, reference.sinkhorn(a, b, M, 0.02)) < 1e-7
    assert (solution.screening.epsilon, solution.screening.kappa) == (0, 1)


def test_budget_forms():
    a, b, M = problem(100, 7)
    for budgets, counts in {(): (50, 3), (0.29, 1): (29, 1), (1e-9, 1.0): (1, 7)}.items():
        screening = ds.screenkhorn(a, b, M, 1.0, *budgets).screening
        assert (len(screening.rows), len(screening.cols)) == counts


def test_warns_with_the_measured_error():
    a, b, M = problem(60, 50)
    with pytest.warns(ds.AccuracyWarning, match="Leave out the budgets") as caught:
        solution = ds.screenkhorn(a, b, M, 0.01, 0.5, 0.5)
    assert solution.marginal_error == pytest.approx(
        reference.marginal_error(plan_of(solution, M), a, b)
    )
    assert f"{solution.marginal_error:.3g}" in str(caught[0].message)
    assert caught[0].filename == __file__


def test_says_why_it_stopped():
    a, b, M = problem(60, 50)
    records = []
    with pytest.warns(ds.ConvergenceWarning, match="max_iter=3"):
        solution = ds.screenkhorn(a, b, M, 0.01, 0.9, 0.9, max_iter=3, callback=records.append)
    assert (solution.converged, solution.n_iter, solution.history) == (False, 3, records)
    with pytest.warns(ds.ConvergenceWarning, match="rounding"):
        assert ds.screenkhorn(a, b, M, 0.05, 0.9, 0.9, tol=1e-30).n_iter < 500


def test_warm_start():
    a, b, M = problem(60, 50)
    cold = ds.screenkhorn(a, b, M, 0.01, 0.9, 0.9, tol=1e-8)
    assert ds.screenkhorn(a, b, M, 0.01, 0.9, 0.9, tol=1e-7, init=cold).n_iter == 1 < cold.n_iter


@pytest.mark.parametrize("reg", [1, 0.03, 0.001])
def test_with_no_budget_it_goes_on_to_the_optimum(tmp_path, scheduler, reg):
    a, b, M = problem(90, 70)
    path = store(tmp_path / "m.zarr", M, (40, 32))
    solution, half = (ds.screenkhorn(a, b, path, reg, own, tol=1e-7) for own in (None, 0.5))
    assert solution.converged
    assert reference.marginal_error(plan_of(solution, M), a, b) <= 1e-7 < half.marginal_error
    assert l1(solution.plan, reference.sinkhorn(a, b, M, reg)) < 1e-5
    assert solution.screening.rows.tolist() == half.screening.rows.tolist()
    assert solution.screening.objective == pytest.approx(half.screening.objective)
    steps = [record["step"] for record in solution.history]
    assert steps[: half.n_iter + 1] == [*(record["step"] for record in half.history), "start"]
    assert "not a transport" in repr(half)
    assert "not a transport" not in repr(solution)


def test_a_screened_plan_that_meets_tol_is_the_result():
    M = problem(60, 50)[2]
    solution = ds.screenkhorn(None, None, M, 1e5)
    assert (solution.converged, solution.passes) == (True, pytest.approx(2.25))
    assert reference.marginal_error(plan_of(solution, M), solution.a, solution.b) <= 1e-4


@pytest.mark.parametrize("max_iter", [1, 2, 3])
def test_both_phases_share_max_iter_and_a_checkpoint(tmp_path, max_iter):
    a, b, M = problem(60, 50)
    options = {"checkpoint": tmp_path / "state", "tol": 1e-9}
    with pytest.warns(ds.ConvergenceWarning, match="marginal error is still"):
        early = ds.screenkhorn(a, b, M, 0.002, max_iter=max_iter, **options)
    assert (early.converged, early.n_iter) == (False, max_iter)
    solution = ds.screenkhorn(a, b, M, 0.002, **options)
    assert solution.history[:max_iter] == early.history
    assert l1(solution.plan, reference.sinkhorn(a, b, M, 0.002)) < 1e-6
