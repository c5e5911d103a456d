"""Assignments on sparse graphs, which shortest augmenting paths solve, against SciPy."""

import dask
import dask.array as da
import numpy as np
import ot
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.kernels.simplex import SMALLEST_BLOCK
from dask_screenkhorn.runtime.runner import Runner
from dask_screenkhorn.solvers.exact import network, paths, region, start

from ..reference import linear_program, problem
from .test_exact import check


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("spare", [0, 3, 200])
@pytest.mark.parametrize("flipped", [False, True])
def test_strata_are_solved_side_by_side(spare, ties, flipped, monkeypatch):
    monkeypatch.setattr(paths, "SIDE_BY_SIDE", 0)
    monkeypatch.setattr(paths, "WORK", 2**6)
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
    monkeypatch.setattr(region, "WORK", 1)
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


def crowd(n, even, seed=0):
    rng = np.random.default_rng(seed)
    (X, Y), (a, b) = rng.random((2, n, 2)), np.ones((2, n)) if even else rng.random((2, n)) + 0.1
    return a / a.sum(), b / b.sum(), X[X[:, 0].argsort()], Y[Y[:, 0].argsort()]


@pytest.mark.parametrize("ties", [False, True])
def test_the_workers_solve_blocks_of_a_large_region(ties, scheduler, monkeypatch):
    lowered = {"LARGE": 0, "BLOCK": 400, "BLOCK_TREES": 8, "SHORTEST_RUN": 4, "WITHIN": 0.5}
    lowered |= {"SCATTERED": 0, "RENUMBERING": 1, "WORK": 2**14}
    for name, value in lowered.items():
        monkeypatch.setattr(region, name, value)
    names, spread = [], Runner.map
    monkeypatch.setattr(Runner, "map", lambda *given: names.append(given[1]) or spread(*given))
    a, b, X, Y = crowd(700, even=False)
    M = np.rint(400 * cdist(X, Y, "sqeuclidean")) if ties else cdist(X, Y, "sqeuclidean")
    found = ds.emd(a, b, M)
    assert "simplex" in names
    check(found, a, b, M)
    assert found.value == pytest.approx(ot.emd2(a, b, M, numItermax=10**7), rel=1e-9)


def test_no_call_of_the_simplex_does_much_work(monkeypatch):
    """Ctrl-C waits for one call. A pivot counts for 4 steps or more, and changes one arc."""
    changes, pivot = [], region.pivot

    def counted(tree, *given):
        before = tree.nodes["arc"].copy()
        at = pivot(tree, *given)
        changes.append(len(np.setdiff1d(tree.nodes["arc"], before)))
        return at

    monkeypatch.setattr(region, "WORK", 2000)
    monkeypatch.setattr(region, "pivot", counted)
    a, b, X, Y = crowd(500, even=False)
    assert ds.emd(a, b, ds.PointCloud(X, Y)).converged
    assert max(changes) <= 2000 / SMALLEST_BLOCK < sum(changes) / 10


def test_no_search_for_paths_does_much_work(monkeypatch):
    """Even a search from all points together pauses, once it has looked at so many arcs."""
    scanned, augment = [], paths.augment

    def counted(graph, seeds, together, limit, roots, scratch, budget):
        state = scratch[-1][0]
        before = state["work"]
        if (
            not (done := augment(graph, seeds, together, limit, roots, scratch, budget))
            and together
        ):
            scanned.append(state["work"] - before - np.diff(graph.starts).max())
        return done

    monkeypatch.setattr(paths, "WORK", 200)
    monkeypatch.setattr(paths, "EFFORT", 0.1)
    monkeypatch.setattr(paths, "augment", counted)
    a, b, X, Y = crowd(500, even=True)
    check(ds.emd(a, b, M := cdist(X, Y, "sqeuclidean")), a, b, M)
    assert len(scanned) > 10
    assert max(scanned) <= 220


def test_a_way_out_of_a_cut_is_sought_nearby_first(monkeypatch):
    for name in ("solvers.exact.network.VAST", "costs.points.boxes.LEAST_ENTRIES"):
        monkeypatch.setattr(f"dask_screenkhorn.{name}", 0)
    monkeypatch.setattr("dask_screenkhorn.costs.passes.pricing.SLOTS", 1)
    crossed, cross = [], network.Network._cross
    monkeypatch.setattr(
        network.Network, "_cross", lambda *given: crossed.append(1) or cross(*given)
    )
    a, b, X, Y = crowd(1500, even=False)
    check(ds.emd(a, b, ds.PointCloud(X, Y)), a, b, cdist(X, Y, "sqeuclidean"), rounding=1e-15)
    assert crossed


def test_dear_passes_go_to_pricing_and_not_to_stages_of_reg(monkeypatch):
    monkeypatch.setattr(start, "PARTNERS", 2.0)  # which would call for many stages
    a, b, X, Y = crowd(2000, even=True)
    found = ds.emd(a, b, da.from_array(cdist(X, Y, "sqeuclidean"), 500))
    assert found.converged
    assert found.passes <= 12


def test_where_passes_are_cheap_reg_falls_until_points_have_few_partners(monkeypatch):
    regs, entropic = [], start._entropic
    monkeypatch.setattr(start, "_entropic", lambda *own: regs.append(entropic(*own)) or regs[-1])
    monkeypatch.setattr(start, "FIRST_SHARE", 0.1)
    a, b = np.random.default_rng(0).random((2, 40, 40)) + 0.5
    assert ds.emd(a / a.sum(), b / b.sum(), ds.Grid(a.shape)).converged
    assert 1 < regs[0].problem.reg < 6
