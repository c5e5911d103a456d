"""Unregularised transport and assignment, against POT and SciPy. Each run has a fresh process."""

import sys
import tempfile

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from .measure import apart, gigabytes, table, timed
from .problems import colours, mixtures

N = int(sys.argv[1]) if sys.argv[1:] else 16_000  # a smaller one makes a smoke run
LIMIT = 120  # seconds that SciPy gets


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
    cost = ds.PointCloud(rng.normal(size=(N * 125 // 2, 2)), rng.normal(size=(500, 2)), "euclidean")
    seconds, found = timed(lambda: ds.assign(cost, N * 11 // 80))
    assert found.converged
    assert np.bincount(found.assignment).max() <= N * 11 // 80
    return seconds, found.passes, found.gap


def small():
    import ot

    import dask_screenkhorn as ds

    rng, a = np.random.default_rng(0), np.full(256, 1 / 256)
    for name, M in {
        "colours": cdist(*colours(256)[:2], "sqeuclidean"),
        "uniform random costs": rng.random((256, 256)),
        "2-D points": cdist(*rng.random((2, 256, 2)), "sqeuclidean"),
    }.items():
        seconds, found = timed(lambda M=M: ds.emd(a, a, M), 20)
        slow, plan = timed(lambda M=M: ot.emd(a, a, M), 20)
        assert abs(found.value / (plan * M).sum() - 1) < 1e-9
        yield [name, f"{1e3 * seconds:.1f} ms", f"{1e3 * slow:.1f} ms", f"{slow / seconds:.1f}×"]


def growth(dimensions):
    """Uniform points, and ten times as many. POT's lazy `emd` gets only the fewer."""
    import ot

    import dask_screenkhorn as ds

    X, Y = np.random.default_rng(0).random((2, 10 * N, dimensions))
    few, found = timed(lambda: ds.emd(None, None, ds.PointCloud(X[:N], Y[:N])), 2)
    many, more = timed(lambda: ds.emd(None, None, ds.PointCloud(X, Y)))
    slow, value = timed(
        lambda: ot.lp.emd2_lazy(X[:N], Y[:N], numItermax=10**12, return_matrix=False)
    )
    assert more.converged
    assert abs(found.value / value - 1) < 1e-9
    row = [f"{dimensions}-D", f"{few:.1f} s", f"{slow:.0f} s", f"{slow / few:.0f}×"]
    return [*row, f"{many:.0f} s", f"{many / few:.1f}×"]


def stored():
    import zarr

    import dask_screenkhorn as ds

    with tempfile.TemporaryDirectory() as folder:
        M = cdist(*points("colours"), "sqeuclidean").astype(np.float32)
        zarr.create_array(folder, data=M, chunks=(2000, 2000), compressors=None)
        return ds.emd(None, None, ds.open_cost(folder)).passes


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
    table(["256²", "`emd`", "`ot.emd`", "Gain"], small())
    table(
        ["Uniform points", f"{N:,}²", "POT's lazy `emd`", "Gain", f"{10 * N:,}²", "Growth"],
        map(growth, (2, 3)),
    )
    print(f"`emd` of the colours from a zarr store takes {stored():.0f} passes.\n")
    (seconds, passes, gap), size = apart(depots)
    print(
        f"`assign` of {N * 125 // 2:,} points in a plane to 500 depots, with a tenth of their",
        "capacity to",
        f"spare: {passes:.0f} passes, {seconds:.0f} s, {gigabytes(size)}, and a gap of {gap:.0e}.",
    )
