"""Gromov-Wasserstein between a cloud in 3-D and another sample of it, turned into 5-D."""

import numpy as np
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds

from .measure import TOL, apart, gigabytes, table, timed
from .problems import colours, unit_cost

REG = 2e-3


def clouds(n):
    X, Y = unit_cost(colours(n)[0], colours(n, seed=1)[0])
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 3)))[0]
    return X, Y @ turn.T.astype(np.float32)


def ours(n):
    ds.gromov_wasserstein(*clouds(2000), REG)  # loads the compiled code
    X, Y = clouds(n)
    seconds, found = timed(lambda: ds.gromov_wasserstein(X, Y, REG))
    assert found.converged
    return seconds, found.n_iter, found.value_linear


def pot(n, iterations):
    """From the same start, for as many iterations, with inner solves to about the same error."""
    import ot

    C1, C2 = (cdist(own, own, "sqeuclidean") for own in clouds(n))
    options = {"max_iter": iterations, "tol": 0, "stopThr": TOL / n**0.5, "log": True}
    seconds, (_, log) = timed(
        lambda: ot.gromov.entropic_gromov_wasserstein(C1, C2, epsilon=REG, **options)
    )
    return seconds, iterations, log["gw_dist"]


def row(n, name, run):
    (seconds, iterations, value), size = run
    return [f"{n:,}", name, iterations, f"{value:.4e}", f"{seconds:.1f} s", gigabytes(size)]


if __name__ == "__main__":
    small, name = apart(ours, 4000), "`gromov_wasserstein`"
    rows = [row(4000, name, small), row(4000, "POT", apart(pot, 4000, small[0][1]))]
    rows.append(row(50_000, name, apart(ours, 50_000)))
    table(["Points a side", "Solver", "Iterations", "Energy", "Time", "Memory"], rows)
