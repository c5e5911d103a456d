"""`emd` on a `Grid`, against the same problem on its dense matrix."""

import numpy as np
import ot
import pytest

import dask_screenkhorn as ds
from dask_screenkhorn.costs.grid import pricing
from dask_screenkhorn.costs.passes.pricing import Search
from dask_screenkhorn.costs.passes.shifts import Shifts
from dask_screenkhorn.runtime.memory import Needs
from dask_screenkhorn.solvers.exact import start

from ..costs.test_grid import dense, images

GRIDS = [
    ((150,), 0.5), ((17, 19), 1.0), ((9, 30), (2.0, 0.3)), ((12, 1, 14), 1e-30),
    ((6, 8, 7), (1.0, 2.5, 0.7)), ((7, 12), (1e-4, 1e4)),
]  # fmt: skip


@pytest.fixture(autouse=True)
def _by_pricing(monkeypatch):
    monkeypatch.setattr(start, "ALL_PAIRS", 0)
    monkeypatch.setattr(pricing, "BATCH", 100)


@pytest.mark.parametrize(("shape", "spacing"), GRIDS[:5])
@pytest.mark.parametrize("empty", [0, 0.2, 0.8])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_c_transform_has_each_minimum_and_its_arc(shape, spacing, empty, axis):
    rng, points = np.random.default_rng(0), tuple(map(np.flatnonzero, images(shape, empty)))
    M = dense(shape, spacing)[np.ix_(*points)]
    n, m = (M := M.T if axis else M).shape
    alpha, beta = (np.where(rng.random(size) < 0.1, -np.inf, 0) for size in (n, m))
    beta += M.mean() * rng.integers(4, size=m) / 16
    search = Search(axis, alpha, beta, (np.zeros(n), np.zeros(m)), np.inf, 0, 0, Shifts.none(n, m))
    with ds.Grid(shape, spacing).subset(*points).open(Needs()) as cost:
        least, arcs = cost.c_transform(search)
    wanted, rounding = (M - beta).min(axis=1)[alpha == 0], 1e-14 * M.max()
    np.testing.assert_allclose(least[alpha == 0], wanted, 0, rounding)
    np.testing.assert_allclose(arcs.least(beta, n)[alpha == 0], wanted, 0, rounding)
    np.testing.assert_allclose(arcs.costs, M[arcs.rows, arcs.cols], 0, rounding)
    assert np.isfinite(alpha[arcs.rows] + beta[arcs.cols]).all()


def check_duals(found, M):
    alpha, beta = (np.ravel(own) for own in found.duals)
    assert found.converged
    assert (alpha[:, None] + beta <= M + 1e-15 * M.max()).all()


@pytest.mark.parametrize(("shape", "spacing"), GRIDS)
@pytest.mark.parametrize("kind", ["full", "holes", "scattered", "apart", "same"])
def test_it_finds_the_optimum(shape, spacing, kind):
    a, b = images(shape, {"holes": 0.2, "scattered": 0.8}.get(kind, 0))
    if kind == "apart":  # two blocks of even weight, and one between them
        along = np.indices(shape)[-1] / shape[-1]
        a, b = (own / own.sum() for own in (abs(along - 0.5) > 0.3, abs(along - 0.4) < 0.15))
    b, M = a if kind == "same" else b, dense(shape, spacing)
    found = ds.emd(a, b, ds.Grid(shape, spacing))
    check_duals(found, M)
    best = ot.emd2(a.ravel(), b.ravel(), M / M.max()) * M.max()
    assert found.value == pytest.approx(best, rel=1e-9, abs=0)
    assert found.marginal_error < 1e-12


@pytest.mark.parametrize(
    "options",
    [{"mass": 0.6}, {"at_most": "target"}, {"unmatched": 3.1}, {"unmatched": np.inf},
     {"unmatched": 1e15}],
)  # fmt: skip
@pytest.mark.parametrize("empty", [0, 0.2])
def test_partial_transport(options, empty):
    (a, b), M = images((14, 16), empty), dense((14, 16))
    a = a * np.linspace(0, 1.5 if "at_most" in options else 2.5, 16)
    found = ds.emd(a, b, ds.Grid((14, 16)), **options)
    wanted = ds.emd(a.ravel(), b.ravel(), M, **options)
    assert found.converged
    assert found.value == pytest.approx(wanted.value, rel=1e-9)
    assert found.value_linear == pytest.approx(wanted.value_linear, rel=1e-6)
