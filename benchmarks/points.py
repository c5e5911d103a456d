"""Points in many dimensions: left in their store, scaled by the median, and clustered.

An argument below 1 shrinks every problem by that factor, for a smoke run.
"""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import dask.array as da
import numpy as np

import dask_screenkhorn as ds

from .contenders import REG
from .measure import TOL, gigabytes, peak_memory, table, timed, true_error, workers
from .problems import mixtures, unit_cost


def in_place(path):
    """Solve against 300 targets, and map the sources. It runs in a process of its own."""
    Y = np.random.default_rng(1).standard_normal((300, 1024), np.float32)
    with workers(2, "2GB") as client:
        pids = client.run(os.getpid).values()
        with peak_memory([None, *pids]) as peaks:
            cost = partial(ds.PointCloud, path, Y, scale=2048)
            seconds, found = timed(lambda: ds.sinkhorn(None, None, cost(), 0.01))
            mapping, _ = timed(found.pull(da.from_array(Y), normalize=True).mean(axis=0).compute)
    return seconds, mapping, found.marginal_error, max(peaks[1:]), peaks[0]


def stored_points(n):
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "points.zarr")
        points = da.random.default_rng(0).standard_normal((n, 1024), chunks=(8192, -1))
        points.astype(np.float32).to_zarr(path, compressors=None)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            seconds, mapping, error, worker, driver = pool.submit(in_place, path).result()
    header = ["Points in zarr", "Solve", "Error", "Lazy `pull`", "Worker", "Driver"]
    row = [
        f"{n:,} × 1,024 float32, {gigabytes(points.size * 4)}",
        f"{seconds:.3g} s",
        f"{error:.0e}",
    ]
    table(header, [[*row, f"{mapping:.3g} s", gigabytes(worker), gigabytes(driver)]])


def solve(X, Y, reg=REG, scale=None):
    return ds.sinkhorn(None, None, ds.PointCloud(X, Y, scale=scale), reg)


def medians(n):
    rows = []
    for dimensions in (3, 50):
        X, Y, *_ = mixtures(n, dimensions)
        divisor = ds.PointCloud(X, Y, scale="median").divisor
        (known, given), (seconds, found) = (
            timed(partial(solve, X, Y, 0.05, scale), 2) for scale in (divisor, "median")
        )
        passes = found.passes - given.passes
        rows.append([f"{n:,}², {dimensions}-D", f"{passes:.3f}", f"{seconds / known:.2f}×"])
    table(['`scale="median"`', "Passes", "Time against a known divisor"], rows)


def clusters(n, count, spread, shared):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(2, count, 50))
    sides = (centres[k * (not shared), rng.integers(count, size=n)] for k in (0, 1))
    return [(own + spread * rng.normal(size=(n, 50))).astype(np.float32) for own in sides]


def skipping(n):
    problems = {
        "20 clusters that both sides share": clusters(n, 20, 0.3, True),
        "20 tight clusters on each side": clusters(n, 20, 0.1, False),
        "10 wide clusters on each side": mixtures(n, 50)[:2],
        "no clusters": clusters(n, 1, 1.0, True),
    }
    rows = []
    for name, points in problems.items():
        X, Y = unit_cost(*points)
        seconds, found = timed(partial(solve, X, Y, 0.002), 2)
        with patch("dask_screenkhorn.costs.points.nearby.find_centres", return_value=None):
            unsorted, plain = timed(partial(solve, X, Y, 0.002), 2)
        error = true_error(X, Y, 0.002, *found.potentials)
        passes = f"{found.passes:.2f}", f"{plain.passes:.2f}"
        rows.append([name, *passes, f"{unsorted / seconds:.2f}×", f"{error:.0e}"])
        del found, plain
    title = f"{n:,}², 50-D, reg = 0.002 of the largest cost"
    table([title, "Passes", "Without balls", "Gain in time", "True error"], rows)


def blas_sweeps(X, Y):
    """Sinkhorn's iteration on a dense float32 kernel, which one matrix product makes."""
    left, right = (
        np.c_[X, (X * X).sum(1), np.ones(len(X))],
        np.c_[-2 * Y, np.ones(len(Y)), (Y * Y).sum(1)],
    )
    K = (left / -REG).astype(np.float32) @ right.astype(np.float32).T
    np.exp(K, out=K)
    a = np.float32(1 / len(K))
    u, v = np.full(len(K), a), np.zeros(len(K))
    for sweeps in range(1000):
        if np.abs(v * (columns := u @ K) - a).sum() <= TOL:
            return sweeps
        v = a / columns
        u = a / (K @ v)
    raise RuntimeError("the sweeps did not converge")


def products(n):
    X, Y = unit_cost(*mixtures(n, 256)[:2])
    (plain, sweeps), (ours, passes) = (
        timed(partial(blas_sweeps, X, Y), 2),
        timed(lambda: solve(X, Y).passes, 2),
    )
    bare, _ = timed(lambda: (X @ Y.T).shape, 2)
    header = ["256-D", "The bare product", "Plain BLAS sweeps", "`sinkhorn`", "Gain"]
    times = f"{bare:.2f} s", f"{plain:.2f} s, {sweeps} sweeps", f"{ours:.2f} s, {passes:.1f} passes"
    table(header, [[f"{n:,}²", *times, f"{plain / ours:.2f}×"]])


if __name__ == "__main__":
    size = float(sys.argv[1]) if sys.argv[1:] else 1.0
    stored_points(int(600_000 * size))
    for section in (medians, skipping, products):
        section(int(16_000 * size))
