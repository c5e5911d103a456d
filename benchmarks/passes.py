"""Passes to a marginal error of 1e-4 over square float32 chunks, with no whole rows at hand."""

import os

import dask
import dask.array as da

import dask_screenkhorn as ds

from . import problems
from .measure import table, verdict

REGS = (0.01, 0.002, 0.0005)
PROBLEMS = {
    "three Gaussians, 2-D": problems.three_gaussians,
    "colours, 3-D": problems.colours,
    "Gaussians with log-normal weights, 10-D": problems.weighted_gaussians,
    **({"MNIST 0–4 to 5–9, 256-D": problems.digits} if "DIGITS" in os.environ else {}),
    "uniform random entries": None,
}


def count(make, n, side):
    X, Y, a, b = make(n) if make else (None,) * 4
    if make:
        M = ds.PointCloud(X, Y, scale="max").to_dask(side).persist()
    else:
        M = da.random.default_rng(0).random((n, n), "float32", chunks=side).persist()
    with dask.config.set({"screenkhorn.tile-entries": side * side}):
        solutions = [ds.sinkhorn(a, b, M, reg) for reg in REGS]
    assert all(solution.marginal_error <= 1e-4 for solution in solutions)
    return [round(solution.passes) for solution in solutions]


counts = {
    name: count(make, 4000, 1000) + count(make, 40_000, 2000) for name, make in PROBLEMS.items()
}
header = [f"{n} at {reg}" for n in ("4,000", "40,000") for reg in REGS]
table(["Points a side, at reg", *header], [[name, *row] for name, row in counts.items()])
worst = max(row[k] for row in counts.values() for k in (0, 1, 3, 4))
print(f"The target is 10 at reg = 0.01 and 0.002, and the most is {worst}: {verdict(worst <= 10)}.")
