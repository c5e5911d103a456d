"""`emd` and `assign`, against POT, SciPy and HiGHS."""

import warnings
from contextlib import nullcontext
from unittest.mock import patch

import dask.array as da
import numpy as np
import ot
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.solvers.exact import start

from ..reference import linear_program, problem
from ..support import store, tiles


def by_pricing():
    """Treat even the smallest problem as one whose pairs cannot all be held."""
    return patch.object(start, "ALL_PAIRS", 0)


def check(found, a, b, M, at_most=None, tol=1e-9, rounding=0):
    """The certificate, which needs no other solver. A computed cost may differ by `rounding`."""
    plan, (alpha, beta) = found.plan.toarray(), found.duals
    assert (alpha[:, None] + beta <= M + rounding).all()
    assert found.plan.nnz < sum(M.shape)
    assert plan.min() >= 0
    for side, marginal, weights, duals in zip(
        ("source", "target"), (plan.sum(1), plan.sum(0)), (a, b), found.duals, strict=True
    ):
        excess = marginal - weights
        assert (excess if side == at_most else abs(excess)).max() <= 1e-12 * plan.sum()
        assert side != at_most or duals.max() <= 0 or np.isclose(a.sum(), b.sum())
    cost = plan[plan > 0] @ M[plan > 0]
    size = plan[plan > 0] @ np.abs(M[plan > 0]) + 1e-6 * (a @ abs(alpha) + b @ abs(beta))
    assert found.value == pytest.approx(cost, abs=1e-12 * size)
    assert found.cost_bounds() == pytest.approx((a @ alpha + b @ beta, cost), abs=1e-9 * size)
    assert cost - (a @ alpha + b @ beta) <= 2 * tol * size


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (30, 40), (500, 300), (3000, 40), (40, 3000)])
def test_it_finds_the_optimum_of_pot(shape):
    a, b, M = problem(*shape)
    found = ds.emd(a, b, M)
    check(found, a, b, M)
    assert found.converged
    assert found.gap <= 1e-9
    assert found.marginal_error < 1e-13
    assert found.value == pytest.approx(ot.emd2(a, b, M, numItermax=10**7), rel=1e-9)


@pytest.mark.parametrize("form", ["zarr", "dask", "float32", "integers", "kernel", "cloud", "wide"])
def test_every_form_of_cost(form, scheduler, tmp_path):
    rng = np.random.default_rng(0)
    X, Y = (rng.normal(size=(size, 20 if form == "wide" else 2)) for size in (350, 290))
    a, b, _ = problem(350, 290)
    M = cdist(X, Y, "sqeuclidean")
    M = {"float32": M.astype(np.float32), "integers": np.rint(M).astype(int)}.get(form, M)
    cost = {
        "zarr": lambda: store(tmp_path / "M.zarr", M, (100, 70)),
        "dask": lambda: da.from_array(M, (128, 99)),
        "kernel": lambda: ds.Kernel(np.exp(-M)),
        "cloud": lambda: ds.PointCloud(X, Y),
        "wide": lambda: ds.PointCloud(X, Y),
    }.get(form, lambda: M)()
    with tiles(9000):
        found = ds.emd(a, b, cost)
    check(found, a, b, M, rounding=1e-13)
    assert found.value == pytest.approx(ot.emd2(a, b, M.astype(float)), rel=1e-9)


def test_skipped_cells_do_not_spoil_the_certificate():
    X, Y = np.random.default_rng(0).random((2, 2500, 2))
    found = ds.emd(None, None, ds.PointCloud(X, Y[:2000]))
    assert found.history[-1]["passes"] - found.history[-2]["passes"] < 0.7
    check(found, found.a, found.b, cdist(X, Y[:2000], "sqeuclidean"), rounding=1e-15)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 10**6), n=st.integers(1, 9), m=st.integers(1, 9), priced=st.booleans(),
    at_most=st.sampled_from([None, "source", "target"]), whole=st.booleans(),
    forbidden=st.sampled_from([0, 0.2, 0.5]), levels=st.sampled_from([1, 2, 5, 1000]),
)  # fmt: skip
def test_degenerate_problems_agree_with_highs(
    seed, n, m, priced, at_most, whole, forbidden, levels
):
    rng = np.random.default_rng(seed)
    a, b = rng.multinomial(12, np.ones(n) / n), rng.multinomial(12, np.ones(m) / m)
    a = a + rng.integers(3, size=n) * (at_most == "source")
    b = b + rng.integers(3, size=m) * (at_most == "target")
    a, b = (a, b) if whole else (a / 7, b / 7)
    M = np.where(rng.random((n, m)) < forbidden, np.inf, rng.integers(levels, size=(n, m)) - 1.0)
    best = linear_program(a, b, M, at_most)
    with by_pricing() if priced else nullcontext(), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", ds.ConvergenceWarning)
        try:
            found = ds.emd(a, b, M, at_most=at_most)
        except ValueError as error:
            found = error
    if isinstance(found, ValueError):
        assert best is None
        assert "forbidden" in str(found)
    elif best is None:
        assert found.status.startswith("infeasible")
        assert (found.gap, found.cost_bounds()[1], len(warned)) == (np.inf, np.inf, 1)
    else:
        assert found.converged
        assert found.value == pytest.approx(best, abs=1e-8)
        check(found, a, b, M, at_most)


def awkward():
    rng = np.random.default_rng(0)
    a, b, M = problem(300, 260)
    X, uniform = rng.random((300, 2)), np.full(300, 1 / 300)
    i, j = np.ogrid[:300, :300]
    blocks = np.where(i // 100 == j // 100, rng.random((300, 300)), np.inf)
    thirds = rng.dirichlet(np.ones(100), (2, 3)).reshape(2, 300)
    yield "all alike", a, b, np.full((300, 260), 7.0)
    yield "zeros and ones", a, b, (M > 0.05) * 1.0
    yield "a cloud and itself", uniform, uniform, cdist(X, X)
    yield (
        "nearly itself",
        uniform,
        uniform,
        cdist(X, X + 1e-7 * rng.random((300, 2)), "sqeuclidean"),
    )
    yield "on a line", uniform, uniform, abs(X[:, :1] - X[:, 1])
    yield "a large constant", a, b, M + 1e9
    yield "tiny costs", a, b, M * 1e-200
    yield "negative costs", a, b, -1e6 * M
    yield "large in place of inf", a, b, np.where(rng.random(M.shape) < 0.6, 1e30, M)
    yield "the largest float", a, b, np.where(rng.random(M.shape) < 0.3, np.finfo(float).max, M)
    yield "a dear row", a, b, M + 1e15 * (i == 3)
    yield "weights of every size", *(w**12 / (w**12).sum() for w in (a, b)), M
    yield "vast weights", a * 1e40, b * 1e40, M
    yield "a band", uniform, uniform, np.where(abs(i - j) > 3, np.inf, rng.random((300, 300)))
    yield "a triangle", uniform, uniform, np.where(i > j, np.inf, cdist(X, X[::-1]))
    yield "blocks that balance up to rounding", *thirds, blocks


@pytest.mark.parametrize("case", list(awkward()), ids=lambda case: case[0])
@pytest.mark.parametrize("small", [0, 10**6])
def test_awkward_problems(case, small):
    with patch.object(start, "ALL_PAIRS", small):
        check(ds.emd(*case[1:]), *case[1:])


@pytest.mark.parametrize("at_most", ["source", "target"])
@pytest.mark.parametrize("spare", [1 + 1e-9, 1.2, 1e12])
@pytest.mark.parametrize("shape", [(300, 240), (30, 2400)])
def test_capacities(shape, spare, at_most):
    a, b, M = problem(*shape)
    a, b = (a * spare, b) if at_most == "source" else (a, b * spare)
    check(ds.emd(a, b, M, at_most=at_most), a, b, M, at_most)


def test_duals_cover_points_of_zero_weight(scheduler):
    a, b, M = problem(400, 300)
    a[::5], b[::7], M[0] = 0, 0, np.inf
    a, b = a / a.sum(), b / b.sum()
    check(ds.emd(a, b, M), a, b, M)


def test_infeasibility_is_proved_with_its_size():
    M = problem(400, 400)[2]
    M[:100, 60:] = np.inf
    with pytest.warns(ds.ConvergenceWarning, match=r"infeasible.* 0\.1 of the mass"):
        found = ds.emd(None, None, M)
    assert not found.converged
    assert (found.value, found.plan.nnz) == (np.inf, 0)


def test_stopped_early_it_has_a_plan_and_true_bounds(tmp_path):
    a, b, M = problem(900, 800)
    best, records = ot.emd2(a, b, M, numItermax=10**7), []
    with pytest.warns(ds.ConvergenceWarning, match="Raise max_iter or tol"):
        early = ds.emd(a, b, M, max_iter=1, checkpoint=tmp_path / "state", callback=records.append)
    check(early, a, b, M, tol=1)
    assert early.cost_bounds()[0] < best <= early.cost_bounds()[1] * (1 + 1e-12)
    assert [record["error"] for record in records] == [early.gap]
    resumed, whole = ds.emd(a, b, M, checkpoint=tmp_path / "state"), ds.emd(a, b, M)
    assert resumed.value == pytest.approx(best, rel=1e-9)
    assert resumed.history[0] == records[0]
    assert resumed.passes < whole.passes - 2
    with pytest.raises(ValueError, match="another problem"):
        ds.emd(a, b, M + 1, checkpoint=tmp_path / "state")


@pytest.mark.parametrize("shape", [(40, 30), (400, 300)])
def test_it_starts_from_any_result(shape):
    a, b, M = problem(*shape)
    first = ds.emd(a, b, M)
    for init in (first, first.duals, ds.sinkhorn(a, b, M, 0.01, init=first)):
        check(ds.emd(a, b, M, init=init), a, b, M)
    with pytest.raises(ValueError, match=r"pair \(alpha, beta\)"):
        ds.emd(a, b, M, init=3)


@pytest.mark.parametrize("shape", [(7, 7), (400, 400), (250, 400), (400, 250)])
@pytest.mark.parametrize("ties", [False, True])
def test_assignment_is_scipy_s(shape, ties):
    M = problem(*shape)[2]
    M = np.rint(20 * M) if ties else M
    found, (rows, cols) = ds.assign(M), linear_sum_assignment(M)
    own = np.flatnonzero(found.assignment >= 0)
    assert len(set(found.assignment[own])) == len(own) == min(shape)
    assert M[own, found.assignment[own]].sum() == pytest.approx(M[rows, cols].sum(), rel=1e-12)
    assert found.value == pytest.approx(M[rows, cols].sum(), rel=1e-12)
    assert ties or np.array_equal(found.assignment[rows], cols)


@pytest.mark.parametrize("most", [8, 30])
def test_assignment_within_capacities(most):
    M, capacities = problem(1200, 100)[2], np.random.default_rng(0).integers(most, size=100)
    found, repeated = ds.assign(M, capacities), np.repeat(M, capacities, axis=1)
    taken = np.bincount(found.assignment[found.assignment >= 0], minlength=100)
    assert (taken <= capacities).all()
    assert taken.sum() == min(1200, capacities.sum())
    assert found.value == pytest.approx(repeated[linear_sum_assignment(repeated)].sum(), rel=1e-12)


def test_labels_go_in_and_come_out():
    M = pd.DataFrame([[1.0, 5], [2, 9], [3, 4]], ["x", "y", "z"], ["near", "far"])
    found = ds.assign(M, pd.Series({"far": 2, "near": 1}))
    assert found.pairs().values.tolist() == [
        ["x", "far", 1, 5],
        ["y", "near", 1, 2],
        ["z", "far", 1, 4],
    ]
    assert found.push(pd.Series({"z": 1.0, "x": 2, "y": 4})).to_dict() == {"near": 4, "far": 3}
    assert found.pull(np.array([10.0, 20]), normalize=True).tolist() == [20, 10, 20]
    assert found.top_k(2, axis=0)[0].tolist() == [[1, -1], [0, 2]]
    assert found.transitions([0, 0, 1], ["n", "f"], None).values.tolist() == [[1, 1], [1, 0]]
    assert "3 carry mass" in repr(found)
    assert "1 of 3 sources, since the capacities" in repr(ds.assign(M))
    with pytest.raises(ValueError, match="limits nothing"):
        ds.emd(None, [2, 1], M, at_most="target")


def test_changing_what_it_hands_out_leaves_the_solution_as_it_was():
    M = problem(9, 9)[2]
    found, same = ds.assign(M), ds.assign(M)
    plan, table = found.plan, found.pairs()
    plan *= 30
    table.iloc[:, :] = 0
    for array in (plan.indices, found.assignment, *found.duals, *found.top_k(1), found.marginal_a):
        array[:] = 0
    assert np.array_equal(found.plan.toarray(), same.plan.toarray())
    assert np.array_equal(found.pull(M, normalize=True), M[same.assignment])
    assert np.array_equal(found.assignment, same.assignment)
    assert np.array_equal(found.duals, same.duals)
    assert found.pairs().equals(same.pairs())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda M: ds.assign(M, 1.5), "whole numbers"),
        (lambda M: ds.assign(M, [1, -1]), "whole numbers"),
        (lambda M: ds.assign(M, [1, 1, 1]), "each of the 2 targets"),
        (lambda M: ds.assign(M, 0), "all 0"),
        (lambda M: ds.assign(M * np.nan), "is NaN"),
        (lambda M: ds.emd([1, 1, 1], [1, 1], M, at_most="target"), "sum to 2, less than the 3"),
        (lambda M: ds.emd([10**6, 0, 0], [10**6 - 1, 0], M, at_most="target"), "sum to 999999,"),
        (lambda M: ds.emd([1, 1, 1], [2, 2], M), "at_most='target'"),
        (lambda M: ds.emd(None, None, M, at_most="both"), "'source' or 'target'"),
        (lambda M: ds.emd(None, None, M, numItermax=5), "use max_iter"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((3, 2)))
