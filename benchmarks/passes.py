"""Passes to a marginal error of 1e-4 over square float32 chunks, with no whole rows at hand."""

import math
import os
import sys

import dask
import dask.array as da

import dask_screenkhorn as ds

from . import problems
from .measure import table

REGS = (0.01, 0.002, 0.0005)
PROBLEMS = {
    "three Gaussians, 2-D": problems.three_gaussians,
    "colours, 3-D": problems.colours,
    "Gaussians with log-normal weights, 10-D": problems.weighted_gaussians,
    **({"MNIST 0–4 to 5–9, 256-D": problems.digits} if "DIGITS" in os.environ else {}),
    "uniform random entries": None,
}


def passes_on_squares(a, b, M, reg):
    """For a Dask array, with each chunk a tile."""
    with dask.config.set({"screenkhorn.tile-entries": math.prod(M.chunksize)}):
        return passes(a, b, M, reg)


def passes(a, b, M, reg):
    solution = ds.sinkhorn(a, b, M, reg)
    assert solution.marginal_error <= 1e-4
    print(M.shape, reg, solution.passes, solution.history[-1]["seconds"], file=sys.stderr)
    return round(solution.passes)


def count(make, n, side):
    X, Y, a, b = make(n) if make else (None,) * 4
    if make:
        M = ds.PointCloud(X, Y, scale="max").to_dask(side).persist()
    else:
        M = da.random.default_rng(0).random((n, n), "float32", chunks=side).persist()
    return [passes_on_squares(a, b, M, reg) for reg in REGS]


if __name__ == "__main__":
    header = [f"{n} at {reg}" for n in ("4,000", "40,000") for reg in REGS]
    table(
        ["Points a side, at reg", *header],
        [[k, *count(make, 4000, 1000), *count(make, 40_000, 2000)] for k, make in PROBLEMS.items()],
    )
