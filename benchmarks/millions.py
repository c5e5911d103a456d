"""The ring and the flower of `examples/million.py`, at a million and ten million points a side."""

import sys

import numpy as np

import dask_screenkhorn as ds
from examples.million import largest_difference, shapes

from .measure import apart, gigabytes, table, timed

CHECKED = 100  # rows, and columns


def solve(size, reg):
    rng = np.random.default_rng(0)
    ds.sinkhorn(None, None, ds.PointCloud(*shapes(20_000, rng), scale="max"), 1e-2)  # compiles
    X, Y = shapes(size, rng)

    def run():
        cloud = ds.PointCloud(X, Y, scale="max")
        return cloud, ds.sinkhorn(None, None, cloud, reg)

    seconds, (cloud, solution) = timed(run)
    assert solution.converged
    difference = largest_difference(solution, cloud, reg, CHECKED, rng)
    return seconds, len(solution.history), solution.marginal_error, difference


def main(size=10**6):
    rows, times = [], []
    for points, reg in ((size, 100 / size), (size, 10 / size), (10 * size, 10 / size)):
        (seconds, steps, error, difference), peak = apart(solve, points, reg)
        times.append(seconds)
        rows.append((
            f"{points:,}", f"{reg:.0e}", steps, f"{seconds:.0f} s", gigabytes(peak),
            f"{error:.0e}", f"{difference:.0e}",
        ))  # fmt: skip
        print(*rows[-1], file=sys.stderr)
    header = "Points a side", "reg", "Iterations", "Time", "Memory", "Marginal error"
    table((*header, "Against plain sums"), rows)
    first, second = (times[2] / own for own in times[:2])
    print(
        f"The last takes {first:.1f} times as long as the first, and {second:.1f} times the second."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
