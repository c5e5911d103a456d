"""Plans that are nearly disconnected, and costs so large that they stand in for `inf`."""

import sys
from functools import partial

import dask.array as da
import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.solvers.sinkhorn import steps
from dask_screenkhorn.solvers.sinkhorn.sampling import Sketcher

from .. import reference
from ..reference import l1, marginal_error, plan_of
from ..support import tiles

N = 900


def hard(kind):
    rng, behind = np.random.default_rng(3), np.subtract.outer(np.arange(N), np.arange(N))
    X, Y = rng.normal(size=(2, N, 4))
    if kind == "clusters":
        X, Y = np.array([X, Y]) + rng.normal(0, 12, (12, 4))[rng.integers(12, size=(2, N))]
    elif kind == "outliers":
        X[:4] -= 40
        Y[:1] -= 40
    M = rng.random((N, N)) if kind == "band" else cdist(X, Y, "sqeuclidean")
    forbidden = {"triangle": behind > 8, "band": np.abs(behind) > 15}.get(kind, False)
    return np.where(forbidden, np.inf, M / M.max())


@pytest.mark.parametrize(("reg", "most"), [(0.01, 10), (5e-4, 12)])
@pytest.mark.parametrize("side", [N, N // 3], ids=["whole rows", "squares"])
@pytest.mark.parametrize("kind", ["clusters", "outliers", "triangle", "band"])
def test_few_passes(kind, side, reg, most):
    M = hard(kind)
    with tiles(side * side):
        solution = ds.sinkhorn(None, None, da.from_array(M, side), reg)
    assert solution.passes <= most
    assert marginal_error(plan_of(solution, M), solution.a, solution.b) <= 1e-4


def test_a_leap_on_a_cluster(client):
    M = hard("clusters")
    solution = ds.sinkhorn(None, None, da.from_array(M, 450), 0.002)
    assert "leap" in {record["step"] for record in solution.history}
    assert marginal_error(plan_of(solution, M), solution.a, solution.b) <= 1e-4


def test_points_that_a_leap_sends_astray_are_brought_back(monkeypatch):
    leap, calls = steps.leap, []

    def straying(*arguments):
        calls.append(step := leap(*arguments))
        step.y[200:260] += 1e4 * (len(calls) == 1)
        return step._replace(depth=step.depth or 60.0 * (len(calls) == 1))

    monkeypatch.setattr(steps, "leap", straying)
    with tiles(300 * 300):
        solution = ds.sinkhorn(None, None, da.from_array(hard("triangle"), 300), 0.01, max_iter=20)
    assert [record["step"] for record in solution.history[1:3]] == ["leap", "sinkhorn"]
    assert solution.history[2]["error"] < 4 < solution.history[1]["error"]


def with_huge(kind, huge):
    """A cost, one without huge entries that has the same plan, and the mass that pays them."""
    M = np.random.default_rng(0).random((40, 40))
    plain = M.copy()
    if kind == "row":
        M[3], plain[3] = huge, 0
    elif kind == "two rows":  # which need twice what their one cheap column can take
        M[:2], plain[:2] = huge, 0
        M[:2, 0], plain[2:, 0] = 0, np.inf
    else:
        M[plain > 0.7], plain[plain > 0.7] = huge, np.inf
    return M, plain, 0 if kind == "mask" else 1 / 40


@pytest.mark.parametrize(("flip", "entries"), [(False, 10**6), (True, 10**6), (False, 400)])
@pytest.mark.parametrize("huge", [1e5, 1e9, float(sys.maxsize)])
@pytest.mark.parametrize("kind", ["row", "two rows", "mask"])
def test_huge_costs(kind, huge, flip, entries):
    (M, plain, paying), even = with_huge(kind, huge), np.full(40, 1 / 40)
    M, plain = (M.T.copy(), plain.T.copy()) if flip else (M, plain)
    with tiles(entries):
        solution = ds.sinkhorn(None, None, M, 0.01, tol=1e-7)
    expected = reference.sinkhorn(even, even, plain, 0.01)
    assert l1(solution.plan, expected) < 1e-5
    small = expected[expected > 0] @ plain[expected > 0]
    assert solution.value_linear == pytest.approx(small + paying * huge, rel=1e-5)


def test_a_solution_with_offsets_is_like_any_other(scheduler, tmp_path):
    M, plain, _ = with_huge("row", 1e15)
    a = np.r_[0, np.full(39, 1 / 39)]
    ds.sinkhorn(a, None, M, 0.05, tol=1e-9, checkpoint=tmp_path / "state").save(tmp_path / "r")
    resumed = ds.sinkhorn(a, None, M, 0.05, tol=1e-9, checkpoint=tmp_path / "state")
    expected = reference.sinkhorn(a, resumed.b, plain, 0.05)
    for solution in (resumed, ds.load(tmp_path / "r", M)):
        assert l1(solution.pull(np.eye(40)), expected) < 1e-7
        assert l1(solution.round().plan, expected) < 1e-7
        assert solution.potentials[0][3] == pytest.approx(1e15 / 0.05)
        lower, upper = solution.cost_bounds()
        assert lower <= 1e15 / 39 + ot.emd2(a, resumed.b, plain) <= upper < lower * (1 + 1e-12)


def test_a_sketch_that_overflows_only_shrinks(monkeypatch):
    learn, sizes = Sketcher.learn, []

    def watched(sketcher, request, sketch):
        if sketch.shape == (N, N):
            sizes.append(sketch.size / (sketcher.density * 2 * N))
        learn(sketcher, request, sketch)

    def eager(sketcher, log_rows):
        sketcher._rates = [np.full(len(rates), 1e6) for rates in sketcher._rates]

    monkeypatch.setattr(Sketcher, "learn", watched)
    monkeypatch.setattr(Sketcher, "calibrate", eager)
    with tiles(300 * 300):
        solution = ds.sinkhorn(None, None, da.from_array(hard("plain"), 300), 0.01, tol=1e-9)
    assert solution.converged
    assert sizes[0] > sizes[1] > 2
    assert max(sizes[2:]) < 1.2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "rho", [(1e6, np.inf), (1e9, np.inf), (1e30, np.inf), (np.inf, 1e12), (1e15, 1e15)]
)
def test_stiff_penalties_on_unequal_totals(rho, dtype):
    M = np.random.default_rng(0).random((200, 150)).astype(dtype)
    solution = ds.sinkhorn(None, np.full(150, 0.02), M, 0.01, unbalanced=rho, tol=1e-6)
    mass = 3.0 if rho[0] < rho[1] else 1.0 if rho[0] > rho[1] else 3**0.5
    expected = mass * reference.sinkhorn(np.full(200, 1 / 200), np.full(150, 1 / 150), M, 0.01)
    assert l1(solution.plan, expected) < 1e-5
    assert solution.value_linear == pytest.approx((expected * M).sum(), rel=1e-5)


def test_the_gradient_of_an_exact_side_under_a_stiff_penalty():
    M, b = np.random.default_rng(0).random((20, 15)), np.full(15, 0.2)
    solve = partial(ds.sinkhorn, None, M=M, reg=0.05, unbalanced=(1e5, np.inf), tol=1e-12)
    step = 1e-5 * (np.arange(15) == 3)
    slope = (solve(b=b + step).value - solve(b=b - step).value) / 2e-5
    assert solve(b=b).gradient("b")[3] == pytest.approx(slope, abs=1e-3)


def test_offsets_that_cancel_leave_the_value_of_the_pairs_that_are_used():
    M, even = np.random.default_rng(0).random((40, 40)), np.full(40, 1 / 40)
    M[:20, 20:] = M[20:, :20] = np.inf
    huge = 1e15 * (np.arange(40) < 20)
    solution = ds.sinkhorn(None, None, M, 0.05, init=(huge, -huge), tol=1e-9, method="classic")
    expected = reference.sinkhorn(even, even, M, 0.05)
    assert solution._coupling.offsets
    assert solution.value_linear == pytest.approx(expected[M < 1] @ M[M < 1])


def test_changing_what_a_solution_hands_out_changes_nothing():
    a, b, M = reference.problem(30, 20)
    solution, expected = ds.sinkhorn(a, b, M, 0.1, tol=1e-9), reference.sinkhorn(a, b, M, 0.1)
    for array in (solution.a, solution.b, solution.marginal_a, *solution.potentials, a, b):
        array *= 30
    solution.history.clear()
    assert l1(solution.pull(np.eye(20)), expected) < 1e-7
    assert solution.marginal_error <= 1e-9
    assert len(solution.history) == solution.n_iter
