"""Using a plan of 100,000 × 100,000 entries."""

import numpy as np

import dask_screenkhorn as ds
from dask_screenkhorn.engine.engine import Engine

from .measure import gigabytes, peak_memory, table, timed, verdict
from .problems import colours

N = 100_000
solution = ds.screenkhorn(None, None, ds.PointCloud(*colours(N)[:2], scale=3), 0.1, 0.01, 0.01)
features, passes, run = np.random.default_rng(0).random((N, 500), np.float32), [], Engine.run


def counting(engine, *arguments):
    result = run(engine, *arguments)
    passes.append(engine.passes)
    return result


def row(label, operation):
    with peak_memory() as peak:
        seconds, _ = timed(operation)
    met = verdict(peak[0] < 2e9 and passes[-1] == 1)
    return [
        label,
        f"{passes[-1]:g}",
        f"{seconds:.0f} s",
        gigabytes(peak[0]),
        f"one pass, under 2 GB: {met}",
    ]


Engine.run = counting
rows = [
    row("`top_k(10)`", lambda: solution.top_k(10)),
    row("`pull` of 500 float32 features", lambda: solution.pull(features)),
]
table(["100,000² colours", "Passes", "Time", "Peak memory", "Target"], rows)
