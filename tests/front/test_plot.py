import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dask_screenkhorn as ds
from dask_screenkhorn import plot

from .. import reference
from ..support import SOLVERS, tiles

a, b, M = reference.problem(53, 38)
a[[3, 52]] = b[0] = 0
a, b = a / a.sum(), b / b.sum()


@pytest.fixture(autouse=True)
def _draw_and_close():
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).canvas.draw()
    finally:
        plt.close("all")


@pytest.fixture(params=SOLVERS)
def solution(request):
    return SOLVERS[request.param](a, b, M, 0.05)


def block_sums(plan, height, width):
    rows = np.add.reduceat(plan, np.arange(0, plan.shape[0], height), axis=0)
    return np.add.reduceat(rows, np.arange(0, plan.shape[1], width), axis=1)


@pytest.mark.parametrize(("pixels", "block"), [(1, (53, 38)), (10, (6, 4)), (256, (1, 1))])
def test_picture_is_the_dense_block_sums(solution, pixels, block):
    with tiles(200):
        ax = plot.plan(solution, pixels=pixels)
    expected = block_sums(reference.plan_of(solution, M), *block)
    assert_allclose(ax.images[0].get_array(), expected, atol=1e-12)
    assert (ax.get_xlim(), ax.get_ylim()) == ((0, 38), (53, 0))


def test_picture_in_a_given_order(scheduler):
    rows, cols = (np.random.default_rng(0).permutation(size) for size in M.shape)
    solution, given = ds.sinkhorn(a, b, M, 0.05), plt.subplots()[1]
    with tiles(200):
        assert plot.plan(solution, given, pixels=10, row_order=rows, col_order=cols) is given
    expected = block_sums(reference.plan_of(solution, M)[np.ix_(rows, cols)], 6, 4)
    assert_allclose(given.images[0].get_array(), expected, atol=1e-12)


@pytest.mark.parametrize(
    "options", [{"pixels": 0}, {"row_order": np.zeros(53)}, {"col_order": [0, 1]}, {"row_order": 3}]
)
def test_picture_refuses(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        plot.plan(ds.sinkhorn(a, b, M, 0.05), **options)


def test_convergence_draws_the_history(solution):
    (line,) = plot.convergence(solution, label="mine").lines
    assert_array_equal(line.get_xdata(), [record["iteration"] for record in solution.history])
    assert_allclose(line.get_ydata(), [record["error"] for record in solution.history], atol=1e-16)
    assert line.get_label() == "mine"


def test_marginals_mark_the_screened_points():
    solution = ds.screenkhorn(a, b, M, 0.05, 20, 10)
    plan, kept = reference.plan_of(solution, M), solution.screening
    sides = (plan.sum(1), a, kept.rows), (plan.sum(0), b, kept.cols)
    for ax, (found, weights, optimised) in zip(plot.marginals(solution), sides, strict=True):
        drawn = {line.get_label(): line.get_ydata() for line in ax.lines}
        screened = np.setdiff1d(np.flatnonzero(weights), optimised)
        for label, points in ("optimised", optimised), ("screened", screened):
            assert_allclose(drawn[label], np.sort(found[points] / weights[points]))


def test_screenkhorn_with_no_budget_brings_the_screened_points_to_the_target():
    for ax in plot.marginals(ds.screenkhorn(a, b, M, 0.05, tol=1e-9)):
        assert [line.get_label() for line in ax.lines] == ["optimised", "screened", "target"]
        for line in ax.lines:
            assert_allclose(line.get_ydata(), 1, atol=1e-5)


def test_exact_marginals_are_thinned_and_lie_on_the_target(monkeypatch):
    monkeypatch.setattr(plot, "MOST_MARKERS", 12)
    for ax in plot.marginals(ds.sinkhorn(a, b, M, 0.05, tol=1e-9), plt.subplots(2)[1]):
        assert [line.get_label() for line in ax.lines] == ["optimised", "target"]
        assert_allclose(ax.lines[0].get_ydata(), np.ones(12), atol=1e-5)
