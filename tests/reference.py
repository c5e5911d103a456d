"""Dense float64 references, written from the definitions. They share no code with the package."""

from types import SimpleNamespace

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp


def problem(n, m, seed=0, dimensions=2, uneven=True):
    """Weights and a squared-distance cost scaled to a maximum of 1."""
    rng = np.random.default_rng(seed)
    M = cdist(
        rng.normal(size=(n, dimensions)), rng.normal(0.7, size=(m, dimensions)), "sqeuclidean"
    )
    a, b = (rng.lognormal(sigma=uneven, size=size) for size in (n, m))
    return a / a.sum(), b / b.sum(), M / M.max()


def sinkhorn(a, b, M, reg, rho=(np.inf, np.inf)):
    rows, cols = np.flatnonzero(a), np.flatnonzero(b)
    log_k = -np.asarray(M, float)[np.ix_(rows, cols)] / reg + np.log(np.outer(a[rows], b[cols]))
    first, second = (1 / (1 + reg / r) for r in rho)
    v = np.zeros(len(cols))
    for _ in range(200_000):
        u = first * (np.log(a[rows]) - logsumexp(log_k + v, axis=1))
        v, old = second * (np.log(b[cols]) - logsumexp(log_k + u[:, None], axis=0)), v
        if b[cols] @ np.abs(v - old) < 1e-12 * b.sum() * (1 + np.abs(v).max() / 100):
            plan = np.zeros(np.shape(M))
            plan[np.ix_(rows, cols)] = np.exp(log_k + u[:, None] + v)
            return plan
    raise AssertionError("the reference did not converge")


def screenkhorn(a, b, M, reg, n_b, m_b):
    """Projected Sinkhorn over all the variables: it does not assume that screening is safe."""
    rows, cols = np.flatnonzero(a), np.flatnonzero(b)
    log_k = -np.asarray(M, float)[np.ix_(rows, cols)] / reg
    log_a, log_b = np.log(a[rows]), np.log(b[cols])
    by_row, by_col = log_a - logsumexp(log_k, axis=1), log_b - logsumexp(log_k, axis=0)
    top_rows, top_cols = (
        np.argsort(-by_row, kind="stable")[:n_b],
        np.argsort(-by_col, kind="stable")[:m_b],
    )
    xi, zeta = by_row[top_rows[-1]], by_col[top_cols[-1]]
    eps, kappa = (xi + zeta) / 4, (zeta - xi) / 2
    v = np.full(len(cols), eps + kappa)
    for _ in range(200_000):
        u = np.maximum(eps - kappa, kappa + log_a - logsumexp(log_k + v, axis=1))
        v, old = np.maximum(eps + kappa, log_b - kappa - logsumexp(log_k + u[:, None], axis=0)), v
        if np.abs(v - old).max() < 1e-11 * (1 + np.abs(v).max() / 100):
            break
    else:
        raise AssertionError("the reference did not converge")
    log_plan, plan = log_k + u[:, None] + v, np.zeros(np.shape(M))
    plan[np.ix_(rows, cols)] = a.sum() * np.exp(log_plan - logsumexp(log_plan))
    return SimpleNamespace(
        plan=plan, u=u, v=v, log_epsilon=eps, log_kappa=kappa,
        rows=np.sort(rows[top_rows]), cols=np.sort(cols[top_cols]),
    )  # fmt: skip


def plan_of(solution, M):
    """The plan that a solution's potentials define."""
    log_u, log_v = solution.potentials
    return np.exp(log_u[:, None] + log_v - np.asarray(M, float) / solution.reg)


def marginal_error(plan, a, b):
    return (np.abs(plan.sum(1) - a).sum() + np.abs(plan.sum(0) - b).sum()) / a.sum()


def l1(x, y):
    return np.abs(np.asarray(x) - np.asarray(y)).sum()
