"""Dense float64 references, written from the definitions. They share no code with the package."""

from types import SimpleNamespace

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import csr_array, vstack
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


def capped_sinkhorn(a, b, M, reg):
    """The targets' weights are capacities: Dykstra's projections, in the log domain."""
    log_k, v = np.log(np.outer(a, b)) - M / reg, np.zeros(len(b))
    for _ in range(200_000):
        u = np.log(a) - logsumexp(log_k + v, axis=1)
        v, old = np.minimum(np.log(b) - logsumexp(log_k + u[:, None], axis=0), 0), v
        if np.abs(v - old).max() < 1e-12:
            return np.exp(log_k + u[:, None] + v)
    raise AssertionError("the reference did not converge")


def linear_program(a, b, M, at_most=None):
    """The least cost by HiGHS, or None if no plan exists."""
    rows, cols = np.nonzero(np.isfinite(M))
    if not len(rows):
        return None
    sums = [
        csr_array((np.ones(len(own)), (own, np.arange(len(own)))), (len(weights), len(own)))
        for own, weights in ((rows, a), (cols, b))
    ]
    if at_most is None:
        constraints = {"A_eq": vstack(sums), "b_eq": np.r_[a, b]}
    else:
        k = ("source", "target").index(at_most)
        constraints = {"A_ub": sums[k], "b_ub": (a, b)[k], "A_eq": sums[1 - k], "b_eq": (b, a)[k]}
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    return linprog(M[rows, cols], options=tight, **constraints).fun
