import numpy as np
import ot
import pytest
import zarr

import dask_screenkhorn as ds

from ..reference import l1, marginal_error, plan_of, problem
from ..support import SOLVERS, counted, store, tiles

A, B, M = problem(70, 50)


@pytest.fixture(params=SOLVERS)
def solution(request, tmp_path):
    """From a store, saved and loaded again."""
    cost = store(tmp_path / "m.zarr", M, (30, 20))
    SOLVERS[request.param](A, B, cost, 0.03).save(tmp_path / "result")
    with tiles(600):
        yield ds.load(tmp_path / "result")


def test_push_and_pull(solution, scheduler):
    P, rng = plan_of(solution, M), np.random.default_rng(0)
    x, y = rng.random((70, 300)), rng.random((50, 3))
    np.testing.assert_allclose(solution.push(x), P.T @ x, rtol=1e-12)
    np.testing.assert_allclose(solution.pull(y[:, 0]), P @ y[:, 0], rtol=1e-12)
    np.testing.assert_allclose(solution.pull(y, True), P @ y / P.sum(1)[:, None], rtol=1e-12)
    np.testing.assert_allclose(solution.push(x[:, 0], True), x[:, 0] @ P / P.sum(0), rtol=1e-12)


@pytest.mark.parametrize(("k", "axis"), [(1, 1), (7, 1), (50, 1), (33, 0)])
def test_top_k(solution, k, axis):
    P = plan_of(solution, M) if axis else plan_of(solution, M).T
    indices, weights = solution.top_k(k, axis)
    np.testing.assert_array_equal(indices, np.argsort(-P, axis=1)[:, :k])
    np.testing.assert_allclose(weights, -np.sort(-P, axis=1)[:, :k], rtol=1e-12)


@pytest.mark.parametrize("mass", [1e-6, 0.5, 0.99, 1])
def test_to_sparse_keeps_the_fewest_entries(solution, mass):
    P = plan_of(solution, M)
    ordered = -np.sort(-P, axis=1)
    needed = (ordered.cumsum(1) < mass * P.sum(1, keepdims=True)).sum(1) if mass < 1 else [49] * 70
    expected = np.where(ordered[range(70), needed][:, None] <= P, P, 0)
    np.testing.assert_allclose(solution.to_sparse(mass).toarray(), expected, rtol=1e-12)


def test_round_is_altschulers_algorithm(solution):
    P = plan_of(solution, M)
    P = P * np.minimum(A / P.sum(1), 1)[:, None]
    P = P * np.minimum(B / P.sum(0), 1)
    P = P + np.outer(A - P.sum(1), B - P.sum(0)) / (A - P.sum(1)).sum()
    rounded, y = solution.round(), np.arange(100.0).reshape(50, 2)
    assert l1(rounded.plan, P) < 1e-12
    assert marginal_error(rounded.plan.compute(), A, B) < 1e-10
    assert rounded.value_linear == pytest.approx((P * M).sum(), rel=1e-12)
    np.testing.assert_allclose(rounded.pull(y, normalize=True), P @ y / A[:, None], rtol=1e-10)
    np.testing.assert_allclose(rounded.push(np.ones(70)), B, rtol=1e-10)


@pytest.mark.parametrize("dimensions", [3, 30])
def test_rounding_is_exact_for_float32_points(dimensions):
    rng = np.random.default_rng(0)
    X, Y = (rng.random((size, dimensions), np.float32) for size in (1701, 1503))
    solution = ds.sinkhorn(None, None, ds.PointCloud(X, Y, scale="max"), 0.01, tol=0.01)
    assert marginal_error(solution.round().plan.compute(), solution.a, solution.b) < 1e-10


def test_bounds_contain_the_exact_cost_and_close_in(solution, scheduler):
    lower, upper = solution.cost_bounds()
    assert lower < ot.emd2(A, B, M) < upper
    lower, upper = ds.sinkhorn(A, B, M, 1e-4, tol=1e-8).cost_bounds()
    assert lower < ot.emd2(A, B, M) < upper < lower + 3e-4


def test_save_plan(solution, scheduler, tmp_path):
    path = tmp_path / "plan.zarr"
    solution.save_plan(path, chunks=(16, 27))
    np.testing.assert_allclose(
        zarr.open_array(path, mode="r")[...], plan_of(solution, M), rtol=1e-12
    )
    with pytest.raises(FileExistsError, match="overwrite"):
        solution.save_plan(path)
    with pytest.raises(ValueError, match="holds a plan"):
        ds.open_cost(path)


def test_one_pass_each(tmp_path):
    array, reads = counted(store(tmp_path / "m.zarr", M, (35, 25), compressors=None))
    solution = ds.sinkhorn(A, B, array, 0.1)
    for operation in (lambda: solution.pull(np.ones((50, 2000))), lambda: solution.top_k(5, 0)):
        reads.clear()
        with tiles(900):
            operation()
        assert len(reads) == 4


def test_points_with_no_mass_and_with_next_to_none():
    cost = np.array([[0, 1, 0], [0, 0, 0], [900, 901, np.inf]])
    solution = ds.sinkhorn([1, 0, 1], [1, 1, 0], cost, 0.01, unbalanced=0.1)
    assert solution.marginal_a[2] == 0
    mapped = solution.pull([1.0, 1.0, 5.0], normalize=True)
    np.testing.assert_allclose(mapped, [1, 0, 1])
    assert solution.top_k(3)[0].tolist() == [[0, 1, -1], [-1, -1, -1], [0, 1, -1]]


def test_ties_go_to_the_lower_index():
    with tiles(9):
        indices, _ = ds.screenkhorn(None, None, np.ones((4, 9)), 1.0).top_k(4)
    assert indices.tolist() == [[0, 1, 2, 3]] * 4


def test_refusals(solution):
    for call, message in [
        (lambda: solution.pull(np.ones(70)), "50 targets"),
        (lambda: solution.push(np.full(70, np.nan)), r"x\[0\] is NaN"),
        (lambda: solution.top_k(51), "only 50 columns"),
        (lambda: solution.top_k(0), "k must"),
        (lambda: solution.top_k(1, axis=2), "axis"),
        (lambda: solution.to_sparse(1.5), "at most 1"),
        (lambda: solution.to_sparse(max_bytes="1kB"), r"entries, [\d.]+ kiB"),
        (ds.sinkhorn(A, B, M, 0.1, unbalanced=1).round, "unbalanced"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_reprs(solution):
    for text in (repr(solution), solution._repr_html_()):
        assert solution.status in text.replace("&#x27;", "'")
        assert f"{solution.marginal_error:.3g}" in text
    solution.status = "<script>"
    assert "<script>" not in solution._repr_html_()
