"""Unregularised transport and assignment, against POT and SciPy. Each run has a fresh process."""

import sys

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from .measure import apart, gigabytes, table, timed
from .problems import colours, mixtures

N, LIMIT = 16_000, 120  # seconds that SciPy gets


def points(name):
    return colours(N)[:2] if name == "colours" else mixtures(N, 50)[:2]


def ours(solver, name, form):
    """All solvers get the same float64 costs."""
    import dask_screenkhorn as ds

    X, Y = (own.astype(np.float64) for own in points(name))
    make = ds.PointCloud if form == "points" else lambda x, y: cdist(x, y, "sqeuclidean")
    solve = ds.assign if solver == "assign" else lambda M: ds.emd(None, None, M)
    solve(make(X[:2000], Y[:2000]))  # loads the compiled code
    cost = make(X, Y)
    seconds, found = timed(lambda: solve(cost))
    assert found.converged
    return seconds, found.value, found.passes


def peer(solver, name):
    M = cdist(*points(name), "sqeuclidean")
    if solver == "assign":
        seconds, pairs = timed(lambda: linear_sum_assignment(M))
        return seconds, M[pairs].sum()
    import ot

    seconds, (_, log) = timed(lambda: ot.emd([], [], M, numItermax=10**12, log=True))
    assert log["warning"] is None
    return seconds, log["cost"]


def depots():
    import dask_screenkhorn as ds

    rng = np.random.default_rng(0)
    cost = ds.PointCloud(rng.normal(size=(10**6, 2)), rng.normal(size=(500, 2)), "euclidean")
    seconds, found = timed(lambda: ds.assign(cost, 2200))
    assert found.converged
    assert np.bincount(found.assignment).max() <= 2200
    return seconds, found.passes, found.gap


def rows(solver, name, run, best):
    """`run` is the peer's, or None if it did not finish."""
    slow, over = (run[0][0], "") if run else (LIMIT, "over ")
    theirs = ["`ot.emd`" if solver == "emd" else "SciPy", f"{over}{slow:.0f} s"]
    theirs.append(gigabytes(run[1]) if run else "")
    assert not run or abs(run[0][1] / best - 1) < 1e-9
    for form in ("points", "matrix"):
        (seconds, value, passes), size = apart(ours, solver, name, form)
        assert abs(value / best - 1) < 1e-9, (value, best)
        row = [f"`{solver}`, {name}, from the {form}", f"{passes:.0f}", f"{seconds:.1f} s"]
        row += [gigabytes(size), *theirs, f"{over}{slow / seconds:.0f}×"]
        print(row, file=sys.stderr, flush=True)
        yield row


def compared(name):
    """With uniform weights, the best assignment costs N times the best plan."""
    run = apart(peer, "emd", name)
    yield from rows("emd", name, run, run[0][1])
    yield from rows("assign", name, apart(peer, "assign", name, limit=LIMIT + 10), N * run[0][1])


if __name__ == "__main__":
    table(
        [f"{N:,}²", "Passes", "Time", "Memory", "Peer", "Time", "Memory", "Gain"],
        [*compared("colours"), *compared("50-D")],
    )
    (seconds, passes, gap), size = apart(depots)
    print(
        "`assign` of 1,000,000 points in a plane to 500 depots, with a tenth of their capacity to",
        f"spare: {passes:.0f} passes, {seconds:.0f} s, {gigabytes(size)}, and a gap of {gap:.0e}.",
    )
