"""Gradients, against finite differences of the value."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.plans.gradients import DIFFERENTIABLE

from ..reference import plan_of, problem
from ..support import tiles

rng = np.random.default_rng(0)
A, B, M = problem(9, 7)
KINDS = [
    {},
    {"unbalanced": 0.7},
    {"unbalanced": (np.inf, 0.4)},
    {"at_most": "target"},
    {"at_most": "source"},
]


def slope(function, at, direction, step=1e-5):
    return (function(at + step * direction) - function(at - step * direction)) / (2 * step)


@pytest.mark.parametrize("unbalanced", [None, 0.5])
@pytest.mark.parametrize("metric", DIFFERENTIABLE)
def test_for_points(metric, unbalanced):
    rng, width, size = np.random.default_rng(1), *((2, 60) if metric == "haversine" else (4, 1))
    points = {"X": size * rng.random((9, width)) + 0.1, "Y": size * rng.random((7, width)) + 0.1}

    def solve(**moved):
        cost = ds.PointCloud(**points | moved, metric=metric, scale=2 * size**2)
        return ds.sinkhorn(A, B, cost, 0.1, unbalanced=unbalanced, tol=1e-13)

    with tiles(20):
        found = {name: solve().gradient(name) for name in points}
    for name, own in points.items():
        direction = rng.normal(size=own.shape)
        expected = slope(lambda moved, name=name: solve(**{name: moved}).value, own, direction)
        assert (found[name] * direction).sum() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("options", KINDS, ids=str)
@pytest.mark.parametrize("wrt", ["a", "b"])
def test_for_weights_even_where_they_are_zero(options, wrt):
    weights = {"a": np.r_[0, A[1:]], "b": np.r_[0, B[1:]]}
    for name, side in (("a", "source"), ("b", "target")):
        weights[name] *= (3 if options.get("at_most") == side else 2) / weights[name].sum()

    def solve(moved):
        return ds.sinkhorn(**weights | {wrt: moved}, M=M, reg=0.1, tol=1e-13, **options)

    own, basis = weights[wrt], np.eye(len(weights[wrt]))
    found = solve(own).gradient(wrt)
    for k in range(len(own) - 1):
        direction = basis[k] - (0 if options else basis[-1])
        values = [solve(own + step * direction).value for step in (0, 1e-5, 2e-5)]
        assert found @ direction == pytest.approx(np.dot(values, [-3, 4, -1]) / 2e-5, abs=1e-5)
    assert options or abs(found.mean()) < 1e-14


@pytest.mark.parametrize(("width", "dtype"), [(2, np.float32), (20, np.float64)])
def test_at_size_with_padding_and_equal_points(width, dtype, scheduler):
    X, Y = np.random.default_rng(0).random((2, 1600, width)).astype(dtype) + 100
    Y[:50], a = X[:50], np.r_[np.zeros(10), np.ones(1590) / 1590]
    for metric in ("sqeuclidean", "euclidean"):
        found = ds.sinkhorn(a, None, ds.PointCloud(X, Y, metric), 0.01 * width)
        costs = cdist(X, Y, metric)
        plan = plan_of(found, costs)
        W = 2 * plan if metric == "sqeuclidean" else plan / np.where(costs > 0, costs, np.inf)
        expected = W.sum(1)[:, None] * X - W @ Y
        assert np.abs(found.gradient("X") - expected).max() < 1e-4 * np.abs(expected).max()


def test_sparse_points_have_the_gradient_of_dense_ones():
    X, Y = rng.random((9, 5)) * (rng.random((9, 5)) < 0.8), rng.random((7, 5))
    dense, sparse = (
        ds.sinkhorn(A, B, ds.PointCloud(x, Y, "cosine"), 0.1, tol=1e-10) for x in (X, csr_array(X))
    )
    np.testing.assert_allclose(sparse.gradient("X"), dense.gradient("X"), atol=1e-9)


def test_what_has_no_gradient_is_refused():
    X, Y = rng.random((9, 2)), rng.random((7, 2))
    for cost, wrt, message in [
        (M, "X", "this one is a matrix"),
        (ds.PointCloud(X, Y, cdist), "Y", "a function has no derivative"),
        (ds.PointCloud(X, Y, "hamming"), "X", "'hamming' has no derivative"),
        (M, "ab", "wrt must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            ds.sinkhorn(A, B, cost, 0.1).gradient(wrt)
    with pytest.raises(ValueError, match="no gradient. Solve with sinkhorn"):
        ds.screenkhorn(A, B, M, 0.1, 4, 3).gradient("a")
