"""Unregularised transport and assignment, against POT and SciPy. Each run has a fresh process.

`python -m benchmarks.exact [N] [PART ...]` runs some of `PARTS`. A smaller N makes a smoke run.
"""

import math
import os
import signal
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from . import images
from .measure import apart, gigabytes, table, timed
from .problems import colours, mixtures

N = next((int(word) for word in sys.argv[1:] if word.isdigit()), 16_000)
MANY = N * 125 // 2  # points a side in the largest problems
SIDE = 2 * round(128 * math.sqrt(N / 16_000))  # of the smaller images
LIMIT = 120  # seconds that SciPy and POT's lazy `emd` get
WEIGHTS = "even", "uneven"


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
    cost = ds.PointCloud(rng.normal(size=(MANY, 2)), rng.normal(size=(500, 2)), "euclidean")
    seconds, found = timed(lambda: ds.assign(cost, N * 11 // 80))
    assert found.converged
    assert np.bincount(found.assignment).max() <= N * 11 // 80
    return seconds, found.passes, found.gap


def small():
    import ot

    import dask_screenkhorn as ds

    rng = np.random.default_rng(0)
    for name, M in {
        "colours": cdist(*colours(256)[:2], "sqeuclidean"),
        "uniform random costs": rng.random((256, 256)),
        "2-D points": cdist(*rng.random((2, 256, 2)), "sqeuclidean"),
    }.items():
        for weights in WEIGHTS:
            given = *uniform(256, 1, weights)[:2], M
            seconds, found = timed(lambda given=given: ds.emd(*given), 20)
            slow, plan = timed(lambda given=given: ot.emd(*given), 20)
            assert abs(found.value / (plan * M).sum() - 1) < 1e-9
            times = f"{1e3 * seconds:.1f} ms", f"{1e3 * slow:.1f} ms"
            yield [name, weights, *times, f"{slow / seconds:.1f}×"]


def uniform(n, dimensions, weights):
    """Weights, and points in the unit cube. Uneven weights differ by up to 11 times."""
    rng = np.random.default_rng(0)
    X, Y = rng.random((2, n, dimensions))
    a, b = rng.random((2, n)) + 0.1 if weights == "uneven" else np.ones((2, n))
    return a / a.sum(), b / b.sum(), X, Y


@contextmanager
def longest_silence():
    """A list that ends up with the longest time for which Python could not hear a signal."""
    heard, longest = [time.perf_counter()], []
    signal.signal(signal.SIGALRM, lambda *_: heard.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        yield longest
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        longest.append(np.diff([*heard, time.perf_counter()]).max())


def cloud_solver(n, dimensions, weights):
    """A function that solves these points. The compiled code of large problems is loaded."""
    import dask_screenkhorn as ds

    a, b, X, Y = uniform(min(n, 20_000), dimensions, weights)
    ds.emd(a, b, ds.PointCloud(X, Y))
    a, b, X, Y = uniform(n, dimensions, weights)
    return lambda: ds.emd(a, b, ds.PointCloud(X, Y))


def cloud(n, dimensions, weights, repeats=1):
    solve = cloud_solver(n, dimensions, weights)
    with longest_silence() as silence:
        seconds, found = timed(solve, repeats)
    assert found.converged
    return seconds, found.value, found.gap, silence[0]


def growth(dimensions):
    for weights in WEIGHTS:
        (few, *_), _ = apart(cloud, MANY // 10, dimensions, weights, 2)
        (many, _, gap, silence), size = apart(cloud, MANY, dimensions, weights)
        row = [f"{dimensions}-D", weights, f"{few:.1f} s", f"{many:.0f} s", f"{many / few:.1f}×"]
        yield [*row, f"{gap:.0e}", gigabytes(size), f"{silence:.2f} s"]


def lazy_peer(dimensions):
    import ot

    a, b, X, Y = uniform(N, dimensions, "uneven")
    return timed(lambda: ot.lp.emd2_lazy(X, Y, a, b, numItermax=10**12, return_matrix=False))


def lazy():
    for dimensions in (2, 3):
        (seconds, value, *_), _ = apart(cloud, N, dimensions, "uneven", 2)
        run = apart(lazy_peer, dimensions, limit=LIMIT + 20)
        slow, over = (run[0][0], "") if run else (LIMIT, "over ")
        assert not run or abs(value / run[0][1] - 1) < 1e-9
        times = f"{seconds:.1f} s", f"{over}{slow:.0f} s"
        yield [f"{dimensions}-D", *times, f"{over}{slow / seconds:.0f}×"]


def image(name, side, form):
    import dask_screenkhorn as ds

    def solve(side):
        a, b = images.photographs(side) if name == "photographs" else images.shapes(side)[:2]
        if form == "grid":
            return timed(lambda: ds.emd(a, b, ds.Grid(a.shape)), 2)
        cells = np.indices(a.shape, float).reshape(2, -1).T
        return timed(lambda: ds.emd(a.ravel(), b.ravel(), ds.PointCloud(cells, cells)))

    solve(min(side, 96))
    seconds, found = solve(side)
    assert found.converged
    return seconds, found.value, found.gap


def grids():
    for name in ("photographs", "shapes"):
        (few, value, _), (many, _, gap), (slow, same, _) = (
            apart(image, name, *own)[0]
            for own in ((SIDE, "grid"), (2 * SIDE, "grid"), (SIDE, "points"))
        )
        assert abs(value / same - 1) < 2e-9
        row = [name, f"{few:.1f} s", f"{slow:.1f} s", f"{slow / few:.1f}×", f"{many:.1f} s"]
        yield [*row, f"{many / few:.1f}×", f"{gap:.0e}"]


def stored():
    """Two workers with too little memory to keep the tiles."""
    import zarr

    from . import stores

    for name in ("colours", "50-D"):
        with tempfile.TemporaryDirectory() as folder:
            (X, Y), path = points(name), Path(folder) / "cost.zarr"
            M = zarr.create_array(
                path, shape=(N, N), dtype="f4", chunks=(2000, 2000), compressors=None
            )
            for first in range(0, N, 2000):
                M[first : first + 2000] = cdist(X[first : first + 2000], Y, "sqeuclidean")
            row = stores.run(Path(folder), "700MB", "emd", 1.0)
        yield [name, row[3], row[4], row[6]]


def interrupted(weights):
    """The longest wait from a real Ctrl-C until `emd` has stopped, at moments through a solve."""
    solve, waits = cloud_solver(MANY // 8, 2, weights), []
    whole = timed(solve)[0]
    for share in (0.1, 0.3, 0.5, 0.65, 0.8):
        timer = threading.Timer(share * whole, os.kill, (os.getpid(), signal.SIGINT))
        due = time.perf_counter() + share * whole
        try:
            timer.start()
            solve()
            timer.cancel()
        except KeyboardInterrupt:
            waits.append(time.perf_counter() - due)
    return [weights, len(waits), f"{max(waits):.2f} s"]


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
        yield row


def compared(name):
    """With uniform weights, the best assignment costs N times the best plan."""
    run = apart(peer, "emd", name)
    yield from rows("emd", name, run, run[0][1])
    yield from rows("assign", name, apart(peer, "assign", name, limit=LIMIT + 10), N * run[0][1])


def shown(header, rows):
    table(header, (print(row, file=sys.stderr, flush=True) or row for row in rows))


def print_depots():
    (seconds, passes, gap), size = apart(depots)
    print(
        f"`assign` of {MANY:,} points in a plane to 500 depots, with a tenth of their capacity to",
        f"spare: {passes:.0f} passes, {seconds:.0f} s, {gigabytes(size)}, and a gap of {gap:.0e}.",
        end="\n\n",
    )


PEERS = [f"{N:,}²", "Passes", "Time", "Memory", "Peer", "Time", "Memory", "Gain"]
GROWTH = ["Uniform points", "Weights", f"{MANY // 10:,}²", f"{MANY:,}²", "Growth", "Gap", "Memory"]
GRIDS = ["Images", f"`Grid`, {SIDE}²", f"`PointCloud`, {SIDE}²", "Gain", f"`Grid`, {2 * SIDE}²"]
PARTS = {
    "colours": lambda: shown(PEERS, compared("colours")),
    "50-D": lambda: shown(PEERS, compared("50-D")),
    "lazy": lambda: shown([f"{N:,}², uneven weights", "`emd`", "POT's lazy `emd`", "Gain"], lazy()),
    "2-D": lambda: shown([*GROWTH, "Longest call"], growth(2)),
    "3-D": lambda: shown([*GROWTH, "Longest call"], growth(3)),
    "grids": lambda: shown([*GRIDS, "Growth", "Gap"], grids()),
    "store": lambda: shown([f"{N:,}² in zarr", "Passes", "Time", "Worker peak / plan"], stored()),
    "small": lambda: shown(["256²", "Weights", "`emd`", "`ot.emd`", "Gain"], small()),
    "ctrl-c": lambda: shown(
        [f"{MANY // 8:,}², weights", "Interruptions", "Longest wait after Ctrl-C"],
        (apart(interrupted, weights)[0] for weights in WEIGHTS),
    ),
    "depots": print_depots,
}

if __name__ == "__main__":
    names = [word for word in sys.argv[1:] if not word.isdigit()]
    if unknown := set(names) - set(PARTS):
        sys.exit(f"no such part: {', '.join(sorted(unknown))}. There are {', '.join(PARTS)}")
    for part in names or PARTS:
        PARTS[part]()
