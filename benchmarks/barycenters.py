"""The barycentre of four images, against POT's convolutional one. An argument sets their side.

POT is told the fewest iterations that bring its marginal error within `TOL`, which are counted by a
quicker copy of its arithmetic. Where they would take over `LIMIT` seconds, its time is scaled up
from as many as fit. Both barycentres are also compared with ours at a hundredth of that error.
"""

import sys
import warnings

import numpy as np
from ot.bregman import convolutional_barycenter2d

import dask_screenkhorn as ds

from .images import photographs, shapes
from .measure import TOL, table, timed

SIDE = int(sys.argv[1]) if sys.argv[1:] else 256
# The images span the unit square, as POT has it, so the largest cost is 2.
REGS, SMALL_REG = (2e-2, 4e-3), 2e-4
LIMIT, MOST_ITERATIONS = 15.0, 1000
STABILISER = 1e-30  # POT's default `stabThr`


def four_photographs(side):
    """Two photographs, and each of them turned or mirrored."""
    first, second = photographs(side)
    return [first, second, np.rot90(first), second[::-1]]


def kernel(side, reg):
    places = np.linspace(0, 1, side)
    K = np.exp(-(np.subtract.outer(places, places) ** 2) / reg)
    return np.where(K > 1e-300, K, 0)  # subnormal numbers are slow


def error_of(A, K, U, V, barycentre):
    """The largest marginal error of the plans with these scalings."""
    rows, cols = U * (K @ V @ K) - A, V * (K @ U @ K) - barycentre / barycentre.sum()
    return (np.abs(rows) + np.abs(cols)).sum(axis=(1, 2)).max()


def pot_iterations(A, reg):
    """How many POT makes until it is within `TOL` or has failed, its barycentre and its error."""
    K, barycentre = kernel(A.shape[1], reg), np.full(A.shape[1:], 1 / A[0].size)
    KU, least, idle, count = K @ np.ones(A.shape) @ K, np.inf, 0, 0
    while count < MOST_ITERATIONS:
        count, V = count + 1, barycentre / KU
        KU = K @ (A / (K @ V @ K)) @ K
        barycentre = np.exp(np.log(KU + STABILISER).mean(axis=0))
        error = np.abs(V * KU - barycentre / barycentre.sum()).sum(axis=(1, 2)).max()
        if error <= TOL or not np.isfinite(error):
            break
        least, idle = (error, 0) if error < 0.99 * least else (least, idle + 1)
        if idle > 100:
            break
    return count, barycentre, error


def pot(A, reg, count):
    """Its time for so many iterations, and the marginal error if it has made them all."""

    def run(iterations):
        options = {"numItermax": iterations, "stopThr": 0, "warn": False, "log": True}
        return timed(lambda: convolutional_barycenter2d(A, reg, **options))

    made = min(count, max(int(LIMIT * 3 / run(3)[0]), 3))
    seconds, (barycentre, log) = run(made)
    if made < count:
        return seconds * count / made, None
    return seconds, error_of(A, kernel(A.shape[1], reg), log["U"], log["V"], barycentre)


def distance(found, expected):
    return f"{np.abs(found / found.sum() - expected).sum():.0e}"


def row(name, A, reg):
    grid = ds.Grid(A.shape[1:], 1 / (A.shape[1] - 1))
    ours, found = timed(lambda: ds.barycenter(A, grid, reg, tol=TOL), 1 + (reg > SMALL_REG))
    cells = [name, f"{reg / 2:g}", f"{ours:.2f} s", f"{found.marginal_error:.0e}"]
    count, theirs, error = pot_iterations(A, reg)
    if not error <= TOL:
        if np.isfinite(error):
            return [*cells, f"not there after {count} iterations", f"{error:.0e}", "", ""]
        if np.isfinite(checked := pot(A, reg, count + 1)[1] or np.nan):
            return [*cells, f"not there after {count + 1} iterations", f"{checked:.0e}", "", ""]
        return [*cells, f"NaN after {count} iterations", "", "", ""]
    seconds, checked = pot(A, reg, count)
    time = f"{seconds:.1f} s" if checked else f"about {seconds:.0f} s"
    expected = ds.barycenter(A, grid, reg, tol=TOL / 100).weights
    apart = f"{distance(found.weights, expected)} / {distance(theirs, expected)}"
    return [*cells, time, f"{checked or error:.0e}", apart, f"**{seconds / ours:.1f}×**"]


def rows():
    ds.barycenter(shapes(16), ds.Grid((16, 16)), 0.3, tol=0.1)  # compiles
    for name, images in (("photographs", four_photographs(SIDE)), ("shapes", shapes(SIDE))):
        for reg in (*REGS, SMALL_REG):
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                found = row(name, np.array(images), reg)
            print(found, file=sys.stderr, flush=True)
            yield found


if __name__ == "__main__":
    header = [f"Four {SIDE}² images", "reg over the largest cost", "Ours", "Marginal error"]
    table([*header, "POT", "Its error", "L1 from the limit: ours / POT", "Gain"], list(rows()))
