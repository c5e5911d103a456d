"""Using a plan of 100,000 × 100,000 entries."""

import numpy as np

import dask_screenkhorn as ds

from .measure import gigabytes, peak_memory, table, timed
from .problems import colours

N, BLOCK = 100_000, 4000
solution = ds.screenkhorn(None, None, ds.PointCloud(*colours(N)[:2], scale=3), 0.1, 0.01, 0.01)
features = np.random.default_rng(0).random((N, 500), np.float32)


def row(label, operation):
    with peak_memory() as peak:
        seconds, _ = timed(operation)
    return [label, f"{seconds:.0f} s", gigabytes(peak[0])]


def bare_product():
    """The whole plan does not fit, so one block stands for each of its blocks."""
    block, out = np.full((BLOCK, BLOCK), 0.5, np.float32), np.empty((BLOCK, 500), np.float32)
    for _ in range(N // BLOCK):
        for start in range(0, N, BLOCK):
            np.matmul(block, features[start : start + BLOCK], out=out)


rows = [
    row("`top_k(10)`", lambda: solution.top_k(10)),
    row("`pull` of 500 float32 features", lambda: solution.pull(features)),
    [*row("a bare BLAS product of that size", bare_product)[:2], ""],
]
table(["100,000² colours, with nothing to skip", "Time", "Peak memory"], rows)
