import dask.array as da
import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist
from scipy.special import kl_div

import dask_screenkhorn as ds
from dask_screenkhorn.solvers.sinkhorn.sketch import SketchStep

from .. import reference
from ..reference import l1, marginal_error, plan_of, problem
from ..support import counted, store, tiles

TILINGS = pytest.mark.parametrize("entries", [10**7, 3000], ids=["whole rows", "tiles"])


@TILINGS
@pytest.mark.parametrize("method", ["screened", "classic"])
@pytest.mark.parametrize("reg", [1, 0.02])
def test_matches_the_reference_and_pot(entries, method, reg):
    a, b, M = problem(260, 170)
    with tiles(entries):
        solution = ds.sinkhorn(a, b, M, reg, method=method, tol=1e-10)
    plan, theirs = reference.sinkhorn(a, b, M, reg), ot.solve(M, a, b, reg=reg, tol=1e-13)
    assert l1(solution.plan, plan) < 1e-8
    assert solution.value == pytest.approx(theirs.value, abs=1e-8)
    assert solution.value_linear == pytest.approx(theirs.value_linear, abs=1e-8)
    assert solution.entropy == pytest.approx(-(plan * np.log(plan)).sum(), abs=1e-8)
    np.testing.assert_allclose(solution.marginal_a, plan_of(solution, M).sum(1), rtol=1e-12)
    np.testing.assert_allclose(solution.marginal_b, plan_of(solution, M).sum(0), rtol=1e-12)


@pytest.mark.parametrize("form", ["numpy", "dask", "persisted", "zarr", "cloud"])
def test_every_form_on_a_cluster(client, tmp_path, form):
    X, Y = np.random.default_rng(0).random((2, 1600, 2))
    M = cdist(X, Y, "sqeuclidean")
    cost = {
        "numpy": lambda: M,
        "dask": lambda: ds.PointCloud(X, Y).to_dask((700, 900)),
        "persisted": lambda: client.persist(ds.PointCloud(X, Y).to_dask(500)),
        "zarr": lambda: store(tmp_path / "m.zarr", M, (500, 500)),
        "cloud": lambda: ds.PointCloud(X, Y),
    }[form]()
    solution = ds.sinkhorn(None, None, cost, 0.01, tol=1e-6)
    assert marginal_error(plan_of(solution, M), solution.a, solution.b) < 1e-6


@pytest.mark.parametrize("reg", [0.01, 0.002])
@pytest.mark.parametrize("kind", ["gaussians", "sorted", "random"])
def test_ten_passes_over_square_float32_chunks(tmp_path, kind, reg):
    a, b, M = problem(1500, 1500, dimensions=10 if kind == "gaussians" else 2)
    if kind == "sorted":
        M = M[np.argsort(M[:, 0])][:, np.argsort(M[0])]
    elif kind == "random":
        M = np.random.default_rng(0).random(M.shape)
    M = M.astype(np.float32)
    array, reads = counted(store(tmp_path / "m.zarr", M, (500, 500), compressors=None))
    with tiles(500 * 500):
        solution = ds.sinkhorn(a, b, array, reg)
    assert solution.passes == pytest.approx(len(reads) / 9)
    assert solution.passes <= 10
    assert solution.marginal_error == pytest.approx(
        marginal_error(plan_of(solution, M), a, b), abs=2e-7
    )
    assert solution.marginal_error <= 1e-4


@pytest.mark.parametrize("shape", [(200, 300), (60_000, 40), (40, 60_000)])
def test_small_costs_and_short_sides_need_no_sketch(shape):
    a, b, M = problem(*shape)
    solution = ds.sinkhorn(a, b, M, 0.01)
    assert {record["step"] for record in solution.history} == {"start", "sweeps"}
    assert marginal_error(plan_of(solution, M), a, b) <= 1e-4


def test_a_plan_that_overflows_has_not_converged():
    with pytest.warns(ds.ConvergenceWarning, match="overflow"):
        solution = ds.sinkhorn(None, None, np.array([[0, 1], [1, 0]]) - 1500, 0.1, unbalanced=1)
    assert not solution.converged


def test_a_sketch_that_is_left_unsorted_serves_as_well(client, monkeypatch):
    a, b, M = problem(1500, 1500)
    with tiles(500 * 500):
        usual = ds.sinkhorn(a, b, da.from_array(M, 500), 0.003)
        monkeypatch.setattr("dask_screenkhorn.costs.passes.marginals.WIDE", 1000)
        solution = ds.sinkhorn(a, b, da.from_array(M, 500), 0.003)
    assert solution.n_iter == usual.n_iter
    assert l1(plan_of(solution, M), plan_of(usual, M)) < 1e-4


def test_classic_reads_whole_rows_once_a_sweep():
    a, b, M = problem(200, 150)
    by_rows = ds.sinkhorn(a, b, da.from_array(M, (20, -1)), 0.05, method="classic")
    assert by_rows.passes == by_rows.n_iter > 5


@TILINGS
def test_tiny_reg(entries):
    a, b, M = problem(300, 250)
    with tiles(entries * 4):
        solution = ds.sinkhorn(a, b, M, 1e-4, tol=1e-8)
    assert marginal_error(plan_of(solution, M), a, b) < 1e-8
    assert solution.passes < 60
    assert 0 < solution.value_linear - ot.emd2(a, b, M) < 1e-4


@pytest.mark.parametrize("method", ["screened", "classic"])
def test_float32_says_promptly_what_it_cannot_reach(method):
    a, b, M = problem(300, 250)
    with pytest.warns(ds.ConvergenceWarning, match="float64"):
        solution = ds.sinkhorn(a, b, M.astype(np.float32), 0.1, tol=1e-12, method=method)
    assert not solution.converged
    assert solution.n_iter < 30


def test_stops_at_the_rounding_floor_and_at_max_iter():
    a, b, M = problem(90, 70)
    with pytest.warns(ds.ConvergenceWarning, match="rounding"):
        assert ds.sinkhorn(a, b, M, 0.1, tol=1e-30).n_iter < 40
    with pytest.warns(ds.ConvergenceWarning, match="max_iter=1"):
        cut = ds.sinkhorn(a, b, M, 1e-5, max_iter=1)
    assert cut.marginal_error == pytest.approx(marginal_error(plan_of(cut, M), a, b))


def test_falls_back_when_the_sketch_misleads(monkeypatch):
    def nonsense(point, *_):
        rng = np.random.default_rng(0)
        return SketchStep(*(rng.normal(0, 5, len(side)) for side in point.potentials), 0.0, False)

    monkeypatch.setattr("dask_screenkhorn.solvers.sinkhorn.steps.sketch_step", nonsense)
    a, b, M = problem(90, 70)
    with tiles(3000):
        solution = ds.sinkhorn(a, b, M, 0.05, tol=1e-8)
    assert l1(solution.plan, reference.sinkhorn(a, b, M, 0.05)) < 1e-6
    assert "sinkhorn" in {record["step"] for record in solution.history}


@TILINGS
def test_init(entries):
    a, b, M = problem(200, 150)
    expected = reference.sinkhorn(a, b, M, 0.01)
    with tiles(entries):
        done = ds.sinkhorn(a, b, M, 0.01, tol=1e-9)
        assert ds.sinkhorn(a, b, M, 0.01, init=done).passes == 1
        assert ds.sinkhorn(a, b, M, 0.01, init=done.potentials).passes == 1
        lighter = np.r_[0, a[1:]] / a[1:].sum()
        starts = ds.screenkhorn(a, b, M, 0.01), ds.sinkhorn(lighter, b, M, 0.1)
        for init in (*starts, (np.zeros(200), np.full(150, 1e6))):
            assert l1(ds.sinkhorn(a, b, M, 0.01, init=init, tol=1e-9).plan, expected) < 1e-7


@TILINGS
@pytest.mark.parametrize("method", ["screened", "classic"])
@pytest.mark.parametrize("rho", [0.05, 5.0, (1.0, np.inf), (np.inf, 0.3)])
def test_unbalanced(entries, method, rho):
    a, b, M = problem(180, 140)
    b = 2.5 * b
    with tiles(entries):
        solution = ds.sinkhorn(a, b, M, 0.05, unbalanced=rho, method=method, tol=1e-10)
    assert l1(solution.plan, reference.sinkhorn(a, b, M, 0.05, np.broadcast_to(rho, 2))) < 1e-8
    if np.isscalar(rho):
        theirs = ot.solve(M, a, b, reg=0.05, unbalanced=rho, tol=1e-13, max_iter=10**5)
        assert l1(solution.plan, theirs.plan) < 1e-7
        # POT's own value leaves out the KL divergences' mass terms, and so is 0 at any optimum.
        P = theirs.plan
        value = theirs.value_linear + 0.05 * kl_div(P, np.outer(a, b)).sum()
        value += rho * (kl_div(P.sum(1), a).sum() + kl_div(P.sum(0), b).sum())
        assert solution.value == pytest.approx(value, abs=1e-7)


@pytest.mark.parametrize("rho", [0.01, 1.0, 1e4])
def test_unbalanced_takes_few_passes(rho):
    a, b, M = problem(900, 800)
    assert ds.sinkhorn(a, 2 * b, M, 0.003, unbalanced=rho).passes < 10


def test_divergence():
    rng = np.random.default_rng(0)
    X, Y = rng.random((70, 2)), rng.random((50, 2)) + 0.3
    a, b, _ = problem(70, 50)

    def value(P, p, Q, q):
        return ot.solve(cdist(P, Q), 3 * p, 3 * q, reg=0.1, tol=1e-13, max_iter=10**5).value

    expected = value(X, a, Y, b) - value(X, a, X, a) / 2 - value(Y, b, Y, b) / 2
    errors = []
    found = ds.sinkhorn_divergence(
        X, Y, 0.1, 3 * a, 3 * b, metric="euclidean", tol=1e-9,
        callback=lambda record: errors.append(record["error"]),
    )  # fmt: skip
    assert found == pytest.approx(expected, abs=1e-8)
    assert sum(error <= 1e-9 for error in errors) == 3
    assert ds.sinkhorn_divergence(X, X.copy(), 0.01) == 0
