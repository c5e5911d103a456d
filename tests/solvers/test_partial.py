"""`unmatched`, `mass` and `minimum`, against linear programs and dense entropic references."""

from contextlib import suppress

import numpy as np
import ot
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment, linprog, minimize
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.problem import StrandedError

from ..reference import l1


def highs(a, b, M, unmatched=None, mass=None, minimum=0):
    """The optimal value and what the sources with a price of inf keep, or None with no plan."""
    (n, m), allowed = M.shape, np.isfinite(M).ravel()
    rows = np.hstack([np.kron(np.eye(n), np.ones(m))[:, allowed], np.eye(n)])
    cols = np.hstack([np.kron(np.ones(n), np.eye(m))[:, allowed], np.zeros((m, n))])
    limits = np.vstack([cols, -cols]), np.append(b, -np.broadcast_to(minimum, m))
    prices = np.broadcast_to(np.inf if unmatched is None else unmatched, n)
    free = np.append(np.zeros(allowed.sum()), prices == np.inf)
    kept = 0 if mass is None else a.sum() - mass
    if unmatched is not None:
        kept = linprog(free, *limits, rows, a).fun
    if kept is None:
        return None
    costs = np.append(M.ravel()[allowed], np.where(prices == np.inf, 0, prices))
    value = linprog(costs, *limits, np.vstack([rows, free]), np.append(a, kept)).fun
    return None if value is None else (value, kept)


def check_certificate(result, a, b, M, unmatched=None, mass=None, minimum=0):
    """The duals are feasible, and their objective, as docs/method.md states it, is the value."""
    (alpha, beta), left = result.duals, result.unmatched
    prices = np.broadcast_to(np.inf if unmatched is None else unmatched, len(a))
    assert (alpha[:, None] + beta <= M).all()
    assert (alpha <= prices).all()
    free = (prices == np.inf) & (a > 0)
    bound = a @ alpha + b @ np.minimum(beta, 0) + (minimum * np.maximum(beta, 0)).sum()
    bound -= left[free].sum() * alpha[free].max() if free.any() else 0
    assert bound == pytest.approx(result.value, abs=1e-8)
    assert result.cost_bounds() == pytest.approx((bound, bound), abs=1e-8)


def seeded(seed):
    """Ties, zero and negative costs, forbidden pairs and zero weights, in both orientations."""
    rng = np.random.default_rng(seed)
    n, m = rng.permutation([rng.integers(2, 9), rng.integers(6, 24)])
    M = rng.integers(-2, 4, (n, m)).astype(float) if seed % 2 else rng.normal(1, 1, (n, m))
    M[rng.random((n, m)) < rng.choice([0, 0.5, 0.85])] = np.inf
    a, b = (rng.integers(0, 4, k) * (rng.random(k) if seed % 3 else 1.0) for k in (n, m))
    a[0], b[0] = 1, 2
    return rng, a, b, M


KINDS = {
    "price": lambda rng, a, b: {"unmatched": 1.0},
    "prices": lambda rng, a, b: {"unmatched": rng.choice([-1, 0, 2.5, np.inf], len(a))},
    "inf": lambda rng, a, b: {"unmatched": np.inf},
    "mass": lambda rng, a, b: {"mass": rng.choice([0.3, 0.7, 1]) * min(a.sum(), b.sum())},
    "minimum": lambda rng, a, b: {},
}


@pytest.mark.parametrize("pricing", [False, True])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore:infeasible")
def test_emd_agrees_with_highs(kind, pricing, monkeypatch):
    if pricing:
        monkeypatch.setattr("dask_screenkhorn.solvers.exact.start.ALL_PAIRS", 0)
    for seed in range(4 if pricing else 16):
        rng, a, b, M = seeded(seed)
        given = KINDS[kind](rng, a, b)
        if not given:
            b *= np.ceil(a.sum() / b.sum())
        if not given or seed % 4 > 1:
            least = b * rng.choice([0, 0, 0.25, 1], len(b))
            given["minimum"] = least * min(given.get("mass", a.sum()) / (least.sum() or 1), 1)
        if (expected := highs(a, b, M, **given)) is None:
            with suppress(StrandedError):
                assert ds.emd(a, b, M, **given).status.startswith("infeasible")
            continue
        result = ds.emd(a, b, M, **given)
        free = np.broadcast_to(given.get("unmatched", np.inf), len(a)) == np.inf
        assert result.converged
        assert result.marginal_error < 1e-12
        assert result.gap < 1e-9
        assert (result.value, result.unmatched[free].sum()) == pytest.approx(expected, abs=1e-8)
        plan = result.plan.toarray()
        assert result.value_linear == pytest.approx(plan[plan > 0] @ M[plan > 0])
        np.testing.assert_allclose(plan.sum(axis=1) + result.unmatched, a, atol=1e-12)
        check_certificate(result, a, b, M, **given)


def caliper(n, m, width):
    rng = np.random.default_rng(n)
    M = np.abs(rng.beta(2, 4, (n, 1)) - rng.beta(4, 2, m))
    return np.where(width > M, M, np.inf)


@pytest.mark.parametrize("shape", [(30, 50), (50, 30), (290, 310)])
def test_assign_places_as_many_as_it_can(shape):
    M = caliper(*shape, 0.05)
    M[0], M[:, 1] = np.inf, np.inf
    rows, cols = linear_sum_assignment(np.minimum(M, 1e3))
    paid, result = M[rows, cols][M[rows, cols] < np.inf], ds.assign(M)
    assert result.converged
    assert (result.assignment >= 0).sum() == len(paid) < min(shape)
    assert result.value == pytest.approx(paid.sum())
    assert result.gap < 1e-9
    np.testing.assert_array_equal(result.unmatched, result.assignment < 0)
    assert "forbidden pairs leave them no target" in repr(result)
    check_certificate(result, *map(np.ones, shape), M)


def test_the_most_is_placed_however_dear_the_last_pair_is():
    M = np.full((21, 20), np.inf)
    M[range(19), range(19)], M[range(19), range(1, 20)], M[19:, 0] = 0.01, 0.02, 0.01
    M[18, 19] = 1e7
    result = ds.assign(M[:, np.r_[:20, 0]] + np.append(np.zeros(20), np.inf))
    assert result.assignment[:19].tolist() == list(range(1, 20))
    assert result.unmatched.sum() == 1


def test_nothing_moves_if_every_pair_is_forbidden():
    result = ds.assign(np.full((3, 2), np.inf))
    assert result.converged
    assert result.value == 0
    assert result.assignment.tolist() == [-1] * 3
    assert result.pairs().empty
    with pytest.raises(ValueError, match="no mass can move"):
        ds.sinkhorn(None, None, np.full((3, 2), np.inf), 0.1, unmatched=np.inf)


@pytest.mark.parametrize("given", [{"unmatched": 0.3}, {"mass": 4.5}])
def test_vast_limits_spoil_neither_the_plan_nor_its_proof(given):
    M, a, b = np.random.default_rng(0).random((9, 7)), np.ones(9), np.ones(7)
    b[0], a[0] = 1e15, 1e15 if "mass" in given else 1
    result = ds.emd(a, b, M, **given)
    expected = highs(np.minimum(a, 99), np.minimum(b, 99), M, **given)[0]
    assert result.cost_bounds() == pytest.approx((expected, expected), rel=1e-10)


def entropic(a, b, M, reg, prices):
    """The plan under finite prices, from the dual with its bounds."""

    def plan(x):
        return np.outer(a, b) * np.exp((x[: len(a), None] + x[len(a) :] - M) / reg - 1)

    def dual(x):
        P, weights = plan(x), np.append(a, b)
        return reg * P.sum() - weights @ x, np.append(P.sum(axis=1), P.sum(axis=0)) - weights

    bounds = [(None, top) for top in np.append(prices, 0 * b)]
    options = {"ftol": 0, "gtol": 1e-10}
    start = np.full(len(bounds), -1.0)
    return plan(minimize(dual, start, jac=True, bounds=bounds, options=options).x)


@pytest.mark.parametrize("method", ["screened", "classic"])
@pytest.mark.parametrize("seed", range(4))
def test_sinkhorn_under_prices(seed, method):
    rng, a, b, M = seeded(seed)
    prices = rng.random(len(a)) * 3
    result = ds.sinkhorn(a, b, M, 0.5, unmatched=prices, method=method, tol=1e-9)
    P = entropic(a, b, M, 0.5, prices)
    used, left = P > 0, a - P.sum(axis=1)
    terms = M[used] + 0.5 * np.log(P[used] / np.outer(a, b)[used])
    assert l1(result.plan, P) < 1e-5
    assert result.marginal_error < 1e-8
    assert result.value == pytest.approx(P[used] @ terms + prices @ left)
    np.testing.assert_allclose(result.unmatched, left, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "method"), [((20, 30), "classic"), ((30, 20), "screened"), ((300, 400), "screened")]
)
def test_sinkhorn_moves_a_mass_as_pot_does(shape, method):
    a, b, M = ot.unif(shape[0]), ot.unif(shape[1]), caliper(*shape, np.inf)
    expected = ot.partial.entropic_partial_wasserstein(a, b, M, 0.1, 0.7, numItermax=300)
    result = ds.sinkhorn(a, b, M, 0.1, mass=0.7, method=method, tol=1e-9)
    assert l1(result.plan, expected) < 1e-6
    assert result.marginal_error < 1e-8


@pytest.mark.parametrize("given", [{"unmatched": 0.03}, {"unmatched": np.inf}, {"mass": 9}])
def test_sinkhorn_tends_to_the_exact_plan(given):
    a, b, M = np.ones(40), np.ones(30), caliper(40, 30, 0.1)
    result, (value, kept) = ds.solve(M, a, b, 1e-4, tol=1e-7, **given), highs(a, b, M, **given)
    assert result.converged
    assert result.value == pytest.approx(value, abs=0.005)
    assert not kept or result.unmatched.sum() == pytest.approx(kept)


def test_a_high_price_does_not_magnify_the_error_of_sinkhorn():
    M = caliper(30, 50, np.inf)
    expected = ds.sinkhorn(np.ones(30), np.ones(50), M, 0.05, at_most="target", tol=1e-9).value
    result = ds.sinkhorn(np.ones(30), np.ones(50), M, 0.05, unmatched=1e6)
    assert result.value == pytest.approx(expected, rel=1e-2)


def test_a_partial_plan_has_gradients_in_the_points_alone():
    X, Y = np.random.default_rng(0).random((2, 20, 2))
    step = 1e-5 * np.cos(Y)
    below, result, above = (
        ds.solve(ds.PointCloud(X + k * step, Y), reg=0.05, mass=0.6, tol=1e-12) for k in (-1, 0, 1)
    )
    assert (result.gradient("X") * step).sum() == pytest.approx((above.value - below.value) / 2)
    for refused in (result.round, result.cost_bounds, lambda: result.gradient("a")):
        with pytest.raises(ValueError, match="partial"):
            refused()


@pytest.mark.parametrize("kind", ["pairs", "restricted"])
@pytest.mark.parametrize("given", [{"unmatched": np.inf}, {"unmatched": 0.05}, {"mass": 20}])
def test_listed_pairs_give_what_their_matrix_gives(kind, given):
    X, Y = np.random.default_rng(0).random((2, 280, 2))
    M, a, b = cdist(X, Y), np.full(280, 2), np.ones(280)
    cost = ds.restrict(ds.PointCloud(X, Y, "euclidean"), max_cost=0.06)
    cost = ds.Pairs(csr_array(M * (M <= 0.06))) if kind == "pairs" else cost
    for reg in (None, 0.02):
        found, expected = (
            ds.solve(own, a, b, reg, tol=1e-8, **given)
            for own in (cost, np.where(M <= 0.06, M, np.inf))
        )
        assert found.value == pytest.approx(expected.value, abs=1e-8 * b.sum())
        assert found.unmatched.sum() == pytest.approx(expected.unmatched.sum())


class StopError(Exception):
    pass


@pytest.mark.parametrize(
    "given",
    [
        {"unmatched": np.inf},
        {"unmatched": 0.02, "minimum": np.isfinite(caliper(40, 30, 0.02)).any(axis=0) / 4},
        {"mass": 9},
        {"unmatched": np.inf, "reg": 0.01},
        {"unmatched": np.linspace(0, 0.1, 40), "reg": 0.01},
    ],
)
def test_results_resume_restart_and_load(given, tmp_path, monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.solvers.exact.start.ALL_PAIRS", 0)
    problem = caliper(40, 30, 0.2), np.ones(40), np.ones(30)
    problem[0][0], given = np.inf, given | {"tol": 1e-9}

    def stop(record):
        raise StopError

    expected = ds.solve(*problem, **given)
    with pytest.raises(StopError):
        ds.solve(*problem, checkpoint=tmp_path / "state", callback=stop, **given)
    resumed = ds.solve(*problem, checkpoint=tmp_path / "state", **given)
    resumed.save(tmp_path / "result")
    loaded = ds.load(tmp_path / "result", problem[0])
    assert loaded.summary() == resumed.summary()
    assert repr(loaded) == repr(resumed)
    for other in (loaded, ds.solve(*problem, init=loaded, **given)):
        assert other.value == pytest.approx(expected.value, abs=1e-6)
    other = {"unmatched": None, "mass": 8}
    with pytest.raises(ValueError, match="another problem"):
        ds.solve(*problem, checkpoint=tmp_path / "state", **given | other)


def test_series_are_matched_by_label():
    M = pd.DataFrame([[1, 2], [1, 4], [1, 9]], ["ann", "bo", "cy"], ["x", "y"], float)
    prices, least = pd.Series({"cy": 0.0, "bo": 0.5, "ann": 5}), pd.Series({"y": 1, "x": 0})
    result = ds.assign(M, 2, unmatched=prices, minimum=least)
    assert result.pairs()[["source", "target"]].to_numpy().tolist() == [["ann", "y"]]
    assert (result.value_linear, result.value, result.summary()["unmatched"]) == (2, 2.5, 2)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({}, "sources 'a', 'b'"),
        ({"reg": 0.1}, "sources 'a', 'b'"),
        ({"mass": 5.5}, "sources 'a', 'b'"),
        ({"mass": 5.5, "reg": 0.1}, "sources 'a', 'b'"),
        ({"unmatched": 1, "minimum": [0, 1, 1, 1, 1, 1]}, "targets 'v', 'w', 'x', 'y', 'z'"),
    ],
)
def test_the_status_names_the_points_that_block_a_plan(given, named):
    M = pd.DataFrame(np.ones((6, 6)), list("abcdef"), list("uvwxyz"))
    M.iloc[:2, 1:] = np.inf
    with pytest.warns(ds.ConvergenceWarning, match=f"^infeasible.* for {named}, so.*unmatched="):
        ds.solve(M, np.ones(6), np.ones(6), **given)


@pytest.mark.parametrize("at_most", [None, "target"])
def test_sinkhorn_allows_for_the_precision_of_weights_in_blocks(at_most):
    rng, blocks = np.random.default_rng(1), np.arange(24) // 4
    M = np.where(blocks[:, None] == blocks, rng.random((24, 24)), np.inf)
    a, b = (w / np.bincount(blocks, w)[blocks] for w in rng.random((2, 24)))
    b[:4] *= 2 if at_most else 1
    result = ds.sinkhorn(np.float16(a), np.float16(b), M, 0.1, at_most=at_most, tol=1e-7)
    assert l1(result.plan, ds.sinkhorn(a, b, M, 0.1, at_most=at_most).plan.compute()) < 1e-2
    assert result.marginal_error < 1e-7
    a[4], a[-1] = a[4] + 0.02, a[-1] - 0.02
    with pytest.warns(ds.ConvergenceWarning, match="infeasible"):
        ds.sinkhorn(np.float16(a), np.float16(b), M, 0.1, at_most=at_most)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"unmatched": 1, "mass": 1}, "give one"),
        ({"unmatched": 1, "at_most": "source"}, "fills every target"),
        ({"mass": 1, "at_most": "target"}, "leave at_most out"),
        ({"mass": 1, "unbalanced": 1, "reg": 1}, "cannot go with unbalanced"),
        ({"mass": 3.1}, "lighter side's weights sum to 3"),
        ({"mass": 0}, "above 0"),
        ({"unmatched": np.nan}, "NaN"),
        ({"unmatched": True}, "True"),
        ({"unmatched": [1, 2]}, "each of the 3 sources"),
        ({"unmatched": [1, 2, np.inf], "reg": 1}, "mixes inf"),
        ({"minimum": 3}, "capacity of 2"),
        ({"minimum": 2}, "sum to 4"),
        ({"minimum": 1, "reg": 1}, "leave reg out"),
    ],
)
def test_senseless_arguments_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        ds.solve(np.ones((3, 2)), np.ones(3), np.full(2, 2), **given)
