"""`Grid` answers a solver's questions as its dense matrix would."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from dask_screenkhorn import Grid, emd, sinkhorn
from dask_screenkhorn.costs.grid.cells import Axis
from dask_screenkhorn.costs.grid.products import Stage, log_product
from dask_screenkhorn.costs.passes.marginals import Request
from dask_screenkhorn.costs.passes.products import Conditional
from dask_screenkhorn.costs.tiled import sorted_tiles, tiled
from dask_screenkhorn.runtime.memory import Needs

GRIDS = [((37,), 0.5), ((9, 14), (2.0, 0.3)), ((5, 1, 7), 1.0), ((4, 6, 5), (1.0, 2.5, 0.7))]


def dense(shape, spacing=1.0):
    points = np.indices(shape).reshape(len(shape), -1).T * np.asarray(spacing)
    return cdist(points, points, "sqeuclidean")


def images(shape, empty=0.4, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, *shape)) * (rng.random((2, *shape)) >= empty)
    return a / a.sum(), b / b.sum()


@pytest.mark.parametrize("w", [1e-7, 1e-3, 0.02, 0.4, 3.0, 50.0, 1e6])
@pytest.mark.parametrize("target", [Axis(300), Axis(1500, -40.5, 0.25), Axis(3, 900.0, 4.0)])
@pytest.mark.parametrize("squares", [False, True])
def test_every_sum_along_a_line_has_full_relative_precision(w, target, squares):
    rng, source = np.random.default_rng(0), Axis(1300, 3.0, 0.5)
    y = source.places
    lines = np.array([
        0 * y, rng.normal(size=1300) * 300, w * (y - 200) ** 2, -w * y**2, 40 * w * np.abs(y - 150),
        np.where(rng.random(1300) < 0.01, 0, -np.inf), np.full(1300, -np.inf),
    ])  # fmt: skip
    gaps = np.subtract.outer(target.places, y) ** 2
    with np.errstate(divide="ignore"):
        wanted = logsumexp(lines[:, None] - w * gaps, axis=2)
        moments = logsumexp(lines[:, None] - w * gaps + np.log(gaps), axis=2)
    found = log_product(lines, [Stage(source, target, w, squares)])
    assert (found[-1] == -np.inf).all()
    slack = 1e-12 + 4e-15 * (w * gaps.max() + 1000)
    if squares:
        found, moments = (np.exp(own[:-1] - wanted[:-1]) for own in (found, moments))
        np.testing.assert_allclose(found, moments, rtol=10 * slack, atol=1e-10)
    else:
        np.testing.assert_allclose(found, wanted, rtol=0, atol=slack)


@pytest.mark.parametrize("w", [1e-12, 1e-4, 4e-3])
@pytest.mark.parametrize("last", [(0.5, False), (1e-4, False), (1e-4, True)])
def test_a_wide_kernel_is_summed_through_nodes_without_loss(w, last):
    stages = [
        Stage(Axis(900, 700.0), Axis(1100, -3.5, 0.5), w),
        Stage(Axis(90), Axis(80, 7.0), *last),
    ]
    assert stages[0].halves()
    assert bool(stages[1].halves()) == (last == (1e-4, False))
    logs = np.full((3, 900, 90), -np.inf)
    logs[0, -1, 0], logs[1, ::60] = 0.0, 100 * np.random.default_rng(0).normal(size=(15, 90))
    down, across = (np.subtract.outer(own.target.places, own.source.places) ** 2 for own in stages)
    inner = logsumexp(logs[:2, :, None] - last[0] * across, axis=3, b=across ** last[1])
    used = np.isfinite(inner).any(axis=(0, 2))
    wanted = logsumexp(inner[:, None, used] - w * down[:, used, None], axis=2)
    found = log_product(logs, stages)
    np.testing.assert_allclose(found[:2], wanted, rtol=1e-14, atol=2e-12)
    assert (found[2] == -np.inf).all()


@pytest.mark.parametrize(("shape", "spacing"), GRIDS)
@pytest.mark.parametrize("reg", [30.0, 0.3, 1e-3])
def test_answers_on_a_subset_match_the_matrix(shape, spacing, reg):
    rng = np.random.default_rng(1)
    rows, cols = map(np.flatnonzero, images(shape))
    cost, C = Grid(shape, spacing).subset(rows[3:], cols), dense(shape, spacing)[rows[3:]][:, cols]
    f, g = rng.normal(size=len(C)), rng.normal(size=len(cols))
    logs = f[:, None] + g - C / reg
    P, found = np.exp(logs), cost.marginals(Request(f, g, reg))
    np.testing.assert_allclose(found.log_rows, logsumexp(logs, 1), atol=1e-9)
    np.testing.assert_allclose(found.log_cols, logsumexp(logs, 0), atol=1e-9)
    assert found.mean_cost == pytest.approx((P * C).sum() / P.sum(), abs=1e-12)
    assert found.mean_log == pytest.approx((P * logs).sum() / P.sum() - np.log(P.sum()))
    values = rng.normal(size=(len(C), 2))
    pushed = cost.apply(Conditional(f, g, reg, 1), values, 1)
    np.testing.assert_allclose(pushed.values, P.T @ values, atol=1e-11)
    np.testing.assert_allclose(pushed.sums, P.sum(0), atol=1e-11)
    np.testing.assert_allclose(cost.entries(f > 0, g > 0), C[f > 0][:, g > 0], atol=1e-12)
    assert tiled(cost).fingerprint() == cost.fingerprint() != Grid(shape, 9).fingerprint()


@pytest.mark.parametrize(("shape", "spacing"), GRIDS)
def test_images_are_solved_as_their_matrix_is(shape, spacing):
    (a, b), C = images(shape), dense(shape, spacing)
    found = sinkhorn(a, b, Grid(shape, spacing), 4.0, tol=1e-9)
    wanted = sinkhorn(a.ravel(), b.ravel(), C, 4.0, tol=1e-9)
    assert found.value == pytest.approx(wanted.value, rel=1e-7)
    assert found.entropy == pytest.approx(wanted.entropy, rel=1e-7)
    exact = emd(a, b.ravel(), Grid(shape, spacing)).value
    assert exact == pytest.approx(emd(a.ravel(), b.ravel(), C).value)


def test_tiles_of_a_large_grid_skip_far_cells():
    a, b = images((64, 64), 0.1)
    cost = Grid((64, 64)).subset(np.flatnonzero(a), np.flatnonzero(b))
    assert all(map(np.array_equal, tiled(cost).positions, cost.positions))
    tiles, (rows, cols) = sorted_tiles(cost)
    f, g = map(np.zeros, cost.shape)
    plan, values = Conditional(f, g, 0.5, 0), np.arange(len(g), dtype=float)[:, None]
    with tiles.open(Needs()) as opened:
        found = opened.apply(plan, values[cols], 0)
        assert opened._runner.entries < cost.size / 2
    np.testing.assert_allclose(found.values, cost.apply(plan, values, 0).values[rows], rtol=1e-9)
