"""`unmatched`, `mass` and `minimum`, against linear programs and dense entropic references."""

import numpy as np
import pytest
from scipy.optimize import linprog

import dask_screenkhorn as ds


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
    assert (alpha[:, None] + beta <= M).all() and (alpha <= prices).all()
    free = (prices == np.inf) & (a > 0)
    if free[a > 0].all():  # the mass is fixed, so a constant may pass from one side to the other
        shift = beta[b > 0].max() * (not np.any(minimum))
        alpha, beta = alpha + shift, beta - shift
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
            try:
                assert ds.emd(a, b, M, **given).status.startswith("infeasible")
            except ValueError as error:
                assert "no plan is feasible" in str(error)
            continue
        result = ds.emd(a, b, M, **given)
        free = np.broadcast_to(given.get("unmatched", np.inf), len(a)) == np.inf
        assert result.converged and result.marginal_error < 1e-12 and result.gap < 1e-9
        assert (result.value, result.unmatched[free].sum()) == pytest.approx(expected, abs=1e-8)
        plan = result.plan.toarray()
        assert result.value_linear == pytest.approx(plan[plan > 0] @ M[plan > 0])
        np.testing.assert_allclose(plan.sum(axis=1) + result.unmatched, a, atol=1e-12)
        check_certificate(result, a, b, M, **given)
