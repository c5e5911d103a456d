"""Unbalanced, semi-relaxed and partial `gromov_wasserstein`, against POT and the definitions."""

from functools import partial

import numpy as np
import ot
import pytest
from scipy.special import kl_div

import dask_screenkhorn as ds

from ..reference import l1
from .test_gromov import C1, C2, A, B, M, X, Y, energy

REG = 0.03
fused_or_not = pytest.mark.parametrize("alpha", [1, 0.6])


def solve(alpha, a=A, b=B, reg=REG, **options):
    cost = M if alpha < 1 else None
    found = ds.gromov_wasserstein(X, Y, reg, a, b, M=cost, alpha=alpha, **{"tol": 1e-9} | options)
    plan = found.plan.compute()
    linear = alpha * energy(plan) + (1 - alpha) * (plan * M).sum()
    assert found.value_linear == pytest.approx(linear, rel=1e-8)
    return found, plan


def squared_kl(p, a):
    return kl_div(np.outer(p, p), np.outer(a, a)).sum()


@fused_or_not
@pytest.mark.parametrize("rho", [(0.2, 0.2), (1.0, 0.05)])
def test_unbalanced_agrees_with_pot(alpha, rho):
    found, plan = solve(alpha, unbalanced=rho)
    # POT's linear term is ⟨P, M⟩, so it is given the gradient of ours, which is m ⟨P, M⟩.
    cost, rng = plan.sum() * M + (plan * M).sum(), np.random.default_rng(0)
    expected, _, log = ot.gromov.fused_unbalanced_gromov_wasserstein(
        C1, C2, A, B, np.divide(rho, 2 * alpha).tolist(), REG / (2 * alpha), "kl", "sinkhorn",
        (1 - alpha) / alpha, cost, init_pi=plan * rng.uniform(0.8, 1.2, M.shape),
        max_iter=100, tol=1e-9, tol_ot=1e-11, log=True,
    )  # fmt: skip
    assert 0.1 < plan.sum() < 0.99
    assert l1(plan, expected) < 1e-6
    twice = (1 - alpha) * plan.sum() * (plan * M).sum()
    assert found.value == pytest.approx(alpha * log["fugw_cost"] - twice, rel=1e-6)


def test_unbalanced_minimises_its_objective_at_any_totals():
    a, b, rho, w = 3 * A, 2 * B, (0.7, 0.4), 6**0.5

    def objective(P):
        penalties = rho[0] * squared_kl(P.sum(1), a) + rho[1] * squared_kl(P.sum(0), b)
        penalties += REG * squared_kl(P, np.outer(a, b))
        return 0.6 * energy(P) + 0.4 * P.sum() / w * (P * M).sum() + penalties / (2 * w)

    found, plan = solve(0.6, a, b, unbalanced=rho)
    assert found.value == pytest.approx(objective(plan), rel=1e-9)
    for change in (1e-3, *np.random.default_rng(0).normal(0, 1e-3, (3, *M.shape))):
        assert min(objective(plan * (1 + change)), objective(plan * (1 - change))) > objective(plan)


def test_a_constant_in_m_only_lightens_an_unbalanced_plan():
    _, plan = solve(0.6, unbalanced=0.2)
    heavy = ds.gromov_wasserstein(X, Y, REG, A, B, M=M + 50, alpha=0.6, unbalanced=0.2, tol=1e-9)
    assert l1(heavy.plan / heavy.marginal_a.sum(), plan / plan.sum()) < 1e-6


@fused_or_not
def test_large_penalties_give_the_balanced_plan(alpha):
    assert l1(solve(alpha, unbalanced=1e4, tol=1e-7)[1], solve(alpha)[1]) < 1e-3


@fused_or_not
@pytest.mark.parametrize("rho", [(np.inf, 0), (0, np.inf), (np.inf, 0.1), (0.1, np.inf), (0.3, 0)])
def test_one_side_may_be_exact_or_free(alpha, rho):
    found, plan = solve(alpha, unbalanced=rho)
    p, q, total = plan.sum(1), plan.sum(0), plan.sum()
    cost = 2 * alpha * np.einsum("ikjl,kl", (C1[:, :, None, None] - C2) ** 2, plan) / total
    logs = REG * np.log(plan / np.outer(A, B)) + cost + (1 - alpha) * M
    value = found.value_linear + REG * kl_div(plan, np.outer(A, B)).sum()
    for axis, (own, weights) in enumerate(((p, A), (q, B))):
        if rho[axis] < np.inf:
            logs += np.expand_dims(rho[axis] * np.log(own / weights), 1 - axis)
            value += rho[axis] * kl_div(own, weights).sum()
    if np.inf in rho:  # the exact side has a multiplier for each point
        axis = rho.index(np.inf)
        assert l1((p, q)[axis], (A, B)[axis]) < 1e-8
        assert found.value == pytest.approx(value)
        logs -= logs.mean(axis=1 - axis, keepdims=True)
    assert np.ptp(logs) < 1e-6


@fused_or_not
def test_semi_relaxed_comes_down_to_pot_s_optimum(alpha):
    """POT's has no entropy in its objective, so ours is within reg log m of it or below."""
    found, plan = solve(alpha, b=None, reg=1e-4, unbalanced=(np.inf, 0), tol=1e-6)
    solver = ot.gromov.semirelaxed_fused_gromov_wasserstein
    _, log = solver(M, C1, C2, A, alpha=alpha, log=True)
    assert found.value_linear <= log["srfgw_dist"] + 1e-4 * np.log(24)
    polished, log = solver(
        M, C1, C2, A, alpha=alpha, G0=plan * (A / plan.sum(1))[:, None], log=True
    )
    assert found.value_linear == pytest.approx(log["srfgw_dist"], abs=1e-4)
    assert l1(plan, polished) < 0.1


@fused_or_not
def test_partial_comes_down_to_pot_s_optimum(alpha):
    found, plan = solve(alpha, None, None, reg=1e-4, mass=0.7, tol=1e-7)
    solve_by_pot = partial(
        ot.gromov.partial_fused_gromov_wasserstein, M, C1, C2, m=0.7, alpha=alpha, log=True
    )
    assert found.value_linear <= solve_by_pot()[1]["partial_fgw_dist"] + 1e-4
    polished, log = solve_by_pot(G0=plan * (1 - 1e-6))
    assert found.value_linear == pytest.approx(log["partial_fgw_dist"], abs=1e-4)
    assert l1(plan, polished) < 0.25


@fused_or_not
def test_partial_is_optimal_for_its_own_gradient(alpha):
    """POT's entropic fused solver leaves M out of its gradient, so its inner solver is used."""
    found, plan = solve(alpha, None, None, mass=0.7)
    cost = 2 * alpha * np.einsum("ikjl,kl", (C1[:, :, None, None] - C2) ** 2, plan)
    a, b, cost = ot.unif(30), ot.unif(24), cost + (1 - alpha) * M
    expected = ot.partial.entropic_partial_wasserstein(a, b, cost, REG, 0.7, numItermax=5000)
    assert l1(plan, expected) < 1e-6
    assert plan.sum() == pytest.approx(0.7)
    assert max(30 * plan.sum(1).max(), 24 * plan.sum(0).max()) < 1 + 1e-7
    assert found.value == pytest.approx(
        found.value_linear + REG * (plan * np.log(720 * plan)).sum()
    )


@pytest.mark.parametrize(
    "options", [{"mass": 0.7}, {"unbalanced": 0.2}, {"unbalanced": (np.inf, 0)}]
)
def test_it_resumes_and_is_saved(options, tmp_path):
    rng, a = np.random.default_rng(0), np.r_[0, A[1:]]
    cost = ds.PointCloud(rng.random((30, 8)), rng.random((24, 8)), scale=3.0)
    options = options | {"M": cost, "alpha": 0.6, "tol": 1e-9}
    with pytest.warns(ds.ConvergenceWarning, match="max_iter"):
        ds.gromov_wasserstein(X, Y, REG, a, B, max_iter=1, checkpoint=tmp_path / "state", **options)
    found = ds.gromov_wasserstein(X, Y, REG, a, B, checkpoint=tmp_path / "state", **options)
    dense = options | {"M": cost.to_dask().compute()}
    whole = ds.gromov_wasserstein(X, Y, REG, a, B, **dense)
    found.save(tmp_path / "r")
    for loaded in (ds.load(tmp_path / "r"), ds.load(tmp_path / "r", cost)):
        assert l1(loaded.plan, whole.plan) < 1e-6
        assert loaded.value == found.value == pytest.approx(whole.value)
        assert loaded.value_linear == pytest.approx(whole.value_linear)
