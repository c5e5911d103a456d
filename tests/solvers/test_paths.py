"""Assignments on sparse graphs, which shortest augmenting paths solve, against SciPy."""

import dask
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.solvers.exact import flows, paths, start

from ..reference import linear_program, problem
from .test_exact import check


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("spare", [0, 3, 200])
@pytest.mark.parametrize("flipped", [False, True])
def test_strata_are_solved_side_by_side(spare, ties, flipped, monkeypatch):
    monkeypatch.setattr(paths, "SIDE_BY_SIDE", 0)
    monkeypatch.setattr(paths, "BATCH", 2**10)
    monkeypatch.setattr(start, "ALL_PAIRS", 2**20)
    rng = np.random.default_rng(spare)
    X, Y = rng.random((120, 2)), rng.random((240 + spare, 2)) ** 2
    M = np.rint(5 * cdist(X, Y)) if ties else cdist(X, Y, "sqeuclidean")
    M[np.arange(len(X))[:, None] % 6 != np.arange(len(Y)) % 6] = np.inf
    twice, a, b = np.repeat(M, 2, axis=0), np.full(len(X), 2.0), np.ones(len(Y))
    arguments = (b, a, M.T, "source") if flipped else (a, b, M, "target")
    with dask.config.set(num_workers=3):
        found = ds.emd(*arguments[:3], at_most=arguments[3])
    check(found, *arguments)
    assert found.value == pytest.approx(twice[linear_sum_assignment(twice)].sum(), rel=1e-12)


def test_the_simplex_goes_on_where_it_paused(monkeypatch):
    monkeypatch.setattr(flows, "WORK", 1)
    a, b, M = problem(40, 30)
    assert ds.emd(a, b, M).value == pytest.approx(linear_program(a, b, M, None), rel=1e-9)


@pytest.mark.parametrize("kind", ["distinct", "repeated"])
def test_a_colder_start_on_crowded_points(kind, monkeypatch):
    monkeypatch.setattr(start, "CROWDED", 64)
    monkeypatch.setattr(start, "NEAREST", 1)
    monkeypatch.setattr("dask_screenkhorn.costs.points.boxes.LEAST_ENTRIES", 0)
    X, Y = np.random.default_rng(0).random((2, 600, 2))
    X, Y = (X, Y) if kind == "distinct" else (X.round(1), Y.round(1))
    M = cdist(X, Y, "sqeuclidean")
    best = M[linear_sum_assignment(M)].sum()
    assert ds.assign(ds.PointCloud(X, Y)).value == pytest.approx(best, rel=1e-9)


def test_a_short_list_with_prices_needs_no_entropic_start(monkeypatch):
    monkeypatch.setattr(start, "ALL_PAIRS", 0)
    monkeypatch.delattr(start, "_entropic")
    M = np.random.default_rng(0).random((100, 400))
    found = ds.emd(np.full(100, 2.0), np.ones(400), ds.restrict(M, max_cost=0.01), unmatched=0.02)
    twice = np.repeat(np.where(M <= 0.01, M, 0.02), 2, axis=0)
    assert found.value == pytest.approx(twice[linear_sum_assignment(twice)].sum(), rel=1e-12)
