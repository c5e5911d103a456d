"""`sinkhorn_batch` and `barycenter`."""

from contextlib import nullcontext

import numpy as np
import ot
import pandas as pd
import pytest
import zarr
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from scipy.special import entr, logsumexp

import dask_screenkhorn as ds
from dask_screenkhorn.io.location import Location
from dask_screenkhorn.io.records import RecordWriter
from dask_screenkhorn.solvers.sinkhorn.sampling import stratified

from .. import reference
from ..reference import l1, marginal_error, plan_of, problem
from ..support import counted, store, tiles


def histograms(size, count, seed=0, empty=0.0):
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(size=(size, count)) * (rng.random((size, count)) >= empty)
    return weights / weights.sum(axis=0)


@pytest.mark.parametrize(
    ("reg", "entries"), [(0.05, 10**6), (0.002, 10**6), (0.001, 10**6), (0.02, 500)]
)
@pytest.mark.parametrize("empty", [0, 0.4])
def test_each_solution_is_that_of_its_own_problem(reg, entries, empty, tmp_path):
    M, A, B = problem(50, 40)[2], 3 * histograms(50, 4, 0, empty), 3 * histograms(40, 4, 1, empty)
    with tiles(entries):
        found = ds.sinkhorn_batch(A, B, path := store(tmp_path / "M", M, (20, 20)), reg, tol=1e-9)
    for own, a, b in zip(found, A.T, B.T, strict=True):
        plan, alone = plan_of(own, M), ds.sinkhorn(a, b, M, reg, tol=1e-10)
        assert own.converged
        assert marginal_error(plan, a, b) <= own.marginal_error + 1e-12 <= 1.01e-9
        assert l1(plan, plan_of(alone, M)) < 1e-6
        assert (own.value, own.entropy) == pytest.approx((alone.value, alone.entropy), rel=1e-6)
    found[2].save(tmp_path / "r")
    np.testing.assert_allclose(
        ds.load(tmp_path / "r").pull(B), plan_of(found[2], M) @ B, atol=1e-12
    )
    zarr.open_array(path, mode="r+")[...] = 2 * M
    with pytest.raises(ValueError, match="fingerprint"):
        found[1].pull(B)


def test_problems_share_their_reads(tmp_path):
    M, A = problem(1500, 1500)[2].astype(np.float32), histograms(1500, 8)
    array, reads = counted(store(tmp_path / "M", M, (500, 500), compressors=None))
    alone = ds.sinkhorn(A[:, 0], None, array, 0.01)
    reads.clear()
    found = ds.sinkhorn_batch(A, None, array, 0.01)
    assert len(reads) / 9 <= found[0].passes <= 2 * alone.passes
    assert all(marginal_error(plan_of(x, M), x.a, x.b) < 1.01e-4 for x in found)


def steps(solutions):
    return {record["step"] for own in solutions for record in own.history}


@pytest.mark.parametrize(("dtype", "tol"), [(np.float32, 1e-4), (np.float64, 1e-9)])
def test_sweeps_by_products_measure_each_plan_truly(dtype, tol, tmp_path):
    M = problem(600, 560)[2].astype(dtype)
    M[np.arange(560), np.arange(560)] *= 2
    A, B = 3 * histograms(600, 34, 0, 0.3), 3 * histograms(560, 34, 1)
    A[0], A[1, 0] = 1e-60, A[1, 0] + 1e-9  # too light for float32
    A, options = 3 * A / A.sum(axis=0), {"tol": tol, "checkpoint": tmp_path / "state"}
    with tiles(10**5):
        with pytest.warns(ds.ConvergenceWarning, match="max_iter"):
            early = ds.sinkhorn_batch(A[:, :3], B[:, :3], M, 0.03, max_iter=2, **options)
        resumed = ds.sinkhorn_batch(A[:, :3], B[:, :3], M, 0.03, **options)
        found = ds.sinkhorn_batch(A, B, M, 0.03, tol=tol)
    assert steps(found) == steps(resumed) == {"sweeps"}
    assert resumed[0].history[0]["error"] <= early[0].history[-1]["error"] * 1.001
    for own in (early[0], resumed[1], found[0], found[-1]):
        plan = plan_of(own, M)
        assert own.marginal_error == pytest.approx(marginal_error(plan, own.a, own.b), abs=tol / 50)
        assert own.value_linear == pytest.approx((plan * M).sum(), rel=tol / 10)
        assert own.entropy == pytest.approx(entr(plan).sum(), rel=tol / 10)
    assert max(own.marginal_error for own in found) <= tol
    assert plan[0].sum() == pytest.approx(own.marginal_a[0], rel=1e-4, abs=0)


@pytest.mark.parametrize("entry", [np.inf, -5.0, -300.0, np.nan])
def test_sweeps_cope_with_an_entry_that_their_sample_lacks(entry, monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.solvers.batch.sweeps.SAMPLE", 20)
    lines = [stratified(np.full(80, 1 / 80), 20, seed)[0] for seed in (0, 1)]
    M, A = problem(80, 80)[2].astype(np.float32), histograms(80, 3)
    M[tuple(np.setdiff1d(np.arange(80), own)[0] for own in lines)] = entry
    A = 1 / 80 + 1e-3 * (A - 1 / 80)
    refused = pytest.raises(ValueError, match="is NaN") if np.isnan(entry) else nullcontext()
    with tiles(2000), refused:
        for own in ds.sinkhorn_batch(A, None, M, 0.05):
            plan = plan_of(own, M)
            assert marginal_error(plan, own.a, own.b) < 1.01e-4
            assert own.value_linear == pytest.approx(plan[plan > 0] @ M[plan > 0], rel=1e-4)


@pytest.mark.parametrize("width", [2, 8])
def test_many_problems_on_points(width, scheduler):
    X, Y = np.random.default_rng(0).random((2, 1500, width))
    found = ds.sinkhorn_batch(None, histograms(1500, 3, empty=0.3), ds.PointCloud(X, Y), 0.02)
    M = cdist(X, Y, "sqeuclidean")
    assert all(marginal_error(plan_of(x, M), x.a, x.b) < 1.01e-4 for x in found)


def test_more_problems_than_share_a_pass_stop_and_resume(tmp_path):
    M, A, state = problem(30, 30)[2], histograms(30, 40), tmp_path / "state"
    M[0, 0] = np.inf
    with pytest.warns(ds.ConvergenceWarning, match="40 of 40.*max_iter"):
        early = ds.sinkhorn_batch(A, None, M, 0.02, max_iter=1, tol=1e-10, checkpoint=state)
    for own in (early[0], early[-1]):
        assert own.marginal_error == pytest.approx(marginal_error(plan_of(own, M), own.a, own.b))
    found = ds.sinkhorn_batch(A, None, M, 0.02, tol=1e-10, checkpoint=state)
    assert l1(plan_of(found[-1], M), reference.sinkhorn(A[:, -1], found[-1].b, M, 0.02)) < 1e-8
    with pytest.raises(ValueError, match="another problem"):
        ds.sinkhorn_batch(A[:, ::-1], None, M, 0.02, checkpoint=state)


def test_a_failed_pass_leaves_no_problem_waiting(monkeypatch):
    def fail(works):
        raise KeyError("in a pass")

    monkeypatch.setattr("dask_screenkhorn.solvers.batch.sharing._joined", fail)
    with tiles(400), pytest.raises(KeyError, match="in a pass") as caught:
        ds.sinkhorn_batch(histograms(60, 8), None, problem(60, 60)[2], 1e-4)
    members = caught.traceback[-2].locals["members"]
    assert [member.dead for member in members] == [True] * 8


@pytest.mark.parametrize("entries", [10**6, 400])
@pytest.mark.parametrize("empty", [0, 0.3])
def test_a_huge_constant_in_a_column_changes_no_plan(entries, empty):
    M, A = np.random.default_rng(0).random((40, 30)), histograms(40, 3, empty=empty)
    M[:, 7] = 0
    with tiles(entries):
        found = ds.sinkhorn_batch(A, None, M + 1e18 * (np.arange(30) == 7), 0.02, tol=1e-8)
    for own in found:
        assert l1(own.pull(np.eye(30)), reference.sinkhorn(own.a, own.b, M, 0.02)) < 1e-6
        assert own.value_linear == pytest.approx(1e18 / 30)


def test_half_precision_histograms_have_equal_totals():
    M, A = problem(50, 50)[2], histograms(50, 4).astype(np.float16)
    assert np.ptp(A.sum(axis=0, dtype=float)) > 1e-5
    own = ds.sinkhorn_batch(A, None, M, 0.1, tol=1e-8)[2]
    assert l1(own.plan, reference.sinkhorn(own.a, np.full(50, own.a.sum() / 50), M, 0.1)) < 1e-6
    assert ds.barycenter(A, M, 0.1).weights.sum() == pytest.approx(1, abs=1e-3)


def test_histograms_are_matched_by_label():
    M, A = pd.DataFrame(problem(3, 2)[2], [*"xyz"]), pd.DataFrame(histograms(3, 2), [*"zyx"])
    found = ds.sinkhorn_batch(A, None, M, 0.1)
    assert found[1].a.tolist() == A[1][::-1].tolist()
    assert found[1].labels[0].tolist() == [*"xyz"]
    A.columns, B = ["p", "q"], pd.DataFrame(histograms(2, 2), columns=["q", "p"])
    np.testing.assert_allclose(ds.sinkhorn_batch(A, B, M, 0.1)[0].b, B["p"])
    by_name = ds.barycenter(A, M, 0.1, pd.Series({"q": 0, "p": 1}))
    np.testing.assert_allclose(by_name.weights, ds.barycenter(A["p"], M, 0.1).weights)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda A, M: ds.sinkhorn_batch(A.T, None, M, 1), "transposed"),
        (lambda A, M: ds.sinkhorn_batch(A, A[:, :2], M, 1), "pair up"),
        (lambda A, M: ds.sinkhorn_batch(A * [1, 2, 1], None, M, 1), "column 1 sums to 2"),
        (lambda A, M: ds.sinkhorn_batch(A * [1, 1, 0], None, M, 1), "column 2 of A"),
        (lambda A, M: ds.sinkhorn_batch(A, None, M * np.nan, 1), "is NaN"),
        (lambda A, M: ds.barycenter(A * [1, 2, 1], M, 1), "equal totals"),
        (lambda A, M: ds.barycenter(A, M, 1, [1, 1]), "weights must be 3 numbers"),
        (lambda A, M: ds.barycenter(A, M * np.inf, 1), "forbidden"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(histograms(5, 3), np.ones((5, 5)))


def bumps(size, centres, width=0.04):
    x = np.linspace(0, 1, size)
    A = np.exp(-(((x[:, None] - centres) / width) ** 2) / 2)
    return x, A / A.sum(axis=0), (x[:, None] - x) ** 2


@pytest.mark.parametrize("weights", [None, [0.2, 0.5, 0.3]])
@pytest.mark.parametrize("form", ["matrix", "rows", "tiles"])
def test_the_barycentre_is_pot_s(weights, form, tmp_path):
    _, A, M = bumps(60, [0.2, 0.5, 0.9], 0.1)
    shares = None if weights is None else np.array(weights)
    expected = ot.barycenter(A, M, 0.01, shares, "sinkhorn_log", stopThr=1e-12)
    with tiles(10**6 if form == "matrix" else 1800):
        cost = store(tmp_path / "M", M, (30, 30)) if form == "tiles" else M
        found = ds.barycenter(2 * A, cost, 0.01, weights, tol=1e-8)
    assert found.converged
    assert l1(found.weights, 2 * expected) < 1e-6


def test_a_barycentre_at_a_small_reg_is_the_bump_between():
    x, A, M = bumps(200, [0.2, 0.8])
    A[A < 1e-9] = 0
    found = ds.barycenter(A / A.sum(axis=0), M, 2e-5, [3, 1])
    assert l1(found.weights, bumps(200, [0.35])[1][:, 0]) < 0.02
    assert found.weights @ x == pytest.approx(0.35, abs=1e-3)


def test_a_barycentre_pays_a_penalty_that_it_cannot_avoid():
    _, A, M = bumps(60, [0.2, 0.8])
    A[A < 1e-3] = 0
    assert ds.barycenter(A / A.sum(axis=0), np.where(M > 0.02, 1e3, M), 0.01).converged


def projections(A, M, reg, g):
    """What each histogram's plan brings to the columns, and how far g is from a mean of 0."""
    logs = g.T[:, None] - M / reg
    plans = np.exp(logs - logsumexp(logs, axis=2, keepdims=True)) * A.T[..., None]
    return plans.sum(axis=1), np.abs(g.mean(axis=1)).max()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [(5, 200), (200, 5)])
def test_a_barycentre_on_an_integer_cost_at_a_small_reg(shape, seed, tmp_path):
    """Plans of the Gibbs form with one marginal, and potentials that sum to 0, are optimal."""
    M, A = np.random.default_rng(seed).integers(0, 10 ** (1 + seed), shape), histograms(shape[0], 3)
    found = ds.barycenter(A, M, reg := 1e-3 * np.median(M), tol=1e-7, checkpoint=tmp_path / "s")
    marginals, total = projections(A, M, reg, saved_potentials(tmp_path / "s"))
    assert max(l1(own, found.weights) for own in marginals) < 1.01e-7
    assert total < 1e-9
    assert found.passes <= 30


def saved_potentials(path):
    return RecordWriter(Location.of(path), "checkpoint", overwrite=True).read()[1]["g"]


@pytest.mark.parametrize("entries", [10**5, 10**4])
def test_a_barycentre_on_a_store_takes_few_passes(entries, tmp_path):
    x = np.random.default_rng(0).random((500, 2))
    M = cdist(x, x, "sqeuclidean") / 2
    A = np.c_[np.exp(-M[0] / 0.01), M[1] < 0.05, np.abs(M[2] - 0.1) < 0.03]
    A, path = A / A.sum(axis=0), store(tmp_path / "M", M, (500 if entries > 10**4 else 250,) * 2)
    with tiles(entries * 4):
        found = ds.barycenter(A, path, 5e-4, checkpoint=tmp_path / "s")
    marginals, total = projections(A, M, 5e-4, saved_potentials(tmp_path / "s"))
    assert max(l1(own, found.weights) for own in marginals) <= found.marginal_error + 1e-12 <= 1e-4
    assert total < 1e-9
    assert found.passes <= 30


@pytest.mark.parametrize("limit", [0.02, 0.06, 0.08, 0.1])
def test_a_barycentre_is_infeasible_just_where_a_linear_program_is(limit):
    _, A, M = bumps(40, [0.2, 0.8])
    A[A < 1e-2] = 0
    A, M = A / A.sum(axis=0), np.where(limit < M, np.inf, M)
    rows, cols = np.kron(np.eye(40), np.ones(40)), np.kron(np.ones(40), np.eye(40))
    exists = linprog(
        np.zeros(3200), A_eq=np.block([[rows, 0 * rows], [0 * rows, rows], [cols, -cols]]),
        b_eq=np.r_[A.T.ravel(), np.zeros(40)], bounds=[(0, own) for own in (np.inf > M).flat] * 2,
    ).success  # fmt: skip
    assert exists == (limit == 0.1)
    with nullcontext() if exists else pytest.warns(ds.ConvergenceWarning, match="no barycentre"):
        found = ds.barycenter(A, M, 0.01)
    assert found.reason is (ds.Status.CONVERGED if exists else ds.Status.INFEASIBLE)


def test_a_barycentre_on_other_points_stops_and_resumes(scheduler, tmp_path):
    x, A, _ = bumps(1500, [0.3, 0.7])
    y = np.random.default_rng(0).permutation(np.linspace(0, 1, 1450))
    cost, options = ds.PointCloud(x, y), {"checkpoint": tmp_path / "state"}
    with pytest.warns(ds.ConvergenceWarning, match="max_iter"):
        early = ds.barycenter(A, cost, 0.02, max_iter=2, **options)
    found = ds.barycenter(A, cost, 0.02, **options)
    assert early.marginal_error > 1e-4 >= found.marginal_error
    assert found.history[:2] == early.history
    assert found.weights @ y == pytest.approx(0.5, abs=1e-3)
