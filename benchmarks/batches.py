"""Many histograms on one cost: batches, barycentres and all pairs. An argument sets the size."""

import sys
import tempfile
import warnings
from bisect import bisect_left
from functools import partial

import numpy as np
import ot
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds

from .measure import TOL, table, timed
from .problems import colours, matrix, unit_cost


def histograms(size, count):
    weights = np.random.default_rng(0).lognormal(size=(size, count))
    return weights / weights.sum(axis=0)


def pot(a, B, M, reg):
    """Its time for the fewest sweeps that bring every error within `TOL`."""
    K = np.exp(-M / reg)

    def solve(sweeps):
        return ot.sinkhorn(a, B, M, reg, numItermax=sweeps, stopThr=0, warn=False, log=True)[1]

    def suffice(sweeps):
        log = solve(sweeps)
        return np.abs(log["v"] * (K.T @ log["u"]) - B).sum(axis=0).max() <= TOL

    sweeps = bisect_left(range(2048), True, 1, key=suffice)
    assert suffice(sweeps)
    return timed(lambda: solve(sweeps), 10)[0]


def small():
    M, B, a = (
        matrix(*unit_cost(*colours(256)[:2])).astype(float),
        histograms(256, 100),
        np.ones(256) / 256,
    )
    for reg in (0.1, 0.01, 0.002):
        ours = timed(lambda reg=reg: ds.sinkhorn_batch(a, B, M, reg), 10)[0]
        loop = timed(lambda reg=reg: [ds.sinkhorn(a, b, M, reg) for b in B.T], 2)[0]
        theirs = pot(a, B, M, reg)
        yield [
            reg,
            *(f"{1e3 * own:.0f} ms" for own in (ours, loop, theirs)),
            f"{theirs / ours:.1f}×",
        ]


def large(size, folder):
    B = histograms(size, 32)
    for reg in (0.05, 0.01):
        one, alone = timed(lambda reg=reg: ds.sinkhorn(None, B[:, 0], folder, reg), 2)
        many, found = timed(lambda reg=reg: ds.sinkhorn_batch(None, B, folder, reg))
        times = f"{one:.1f} s, {alone.passes:.0f}", f"{many:.1f} s, {found[0].passes:.0f}"
        yield [reg, *times, f"{many / one:.1f}×"]


def grid(side):
    return np.stack(np.meshgrid(*[np.linspace(0, 0.5**0.5, side)] * 2), -1).reshape(-1, 2)


def barycentres(size, folder):
    x = grid(int(size**0.5 / 2))
    middle = np.hypot(*(x - 0.35).T)
    shapes = np.c_[
        np.exp(-(x**2).sum(axis=1) / 0.02), x.min(axis=1) > 0.45, abs(middle - 0.25) < 0.04
    ]
    shapes, integers = (
        shapes / shapes.sum(axis=0),
        np.random.default_rng(0).integers(0, 100, (5, 200)),
    )
    problems = [
        (f"3 histograms, {size:,}² store", histograms(size, 3), folder, 0.002),
        *(
            (f"3 images of {len(x):,} pixels", shapes, ds.PointCloud(x, x), reg)
            for reg in (1e-2, 2e-4)
        ),
        ("5 × 200 integers", histograms(5, 3), integers, 1e-3 * np.median(integers)),
    ]
    for name, *problem in problems:
        seconds, found = timed(lambda problem=problem: ds.barycenter(*problem))
        yield [name, f"{problem[-1]:.2g}", f"{found.passes:.0f}", f"{seconds:.2f} s"]


def all_pairs(size):
    """The loop, like `pairwise`, solves each pair once."""
    for side, count in ((8, size // 160), (16, size // 400), (28, size // 1000 + 2)):
        x = grid(side)
        M, centres = (
            cdist(x, x, "sqeuclidean"),
            np.random.default_rng(0).random((count, 2)) * x.max(),
        )
        bumps = np.exp(-cdist(x, centres, "sqeuclidean") / 0.025)
        for name, A in (
            ("log-normal", histograms(len(x), count)),
            ("bumps", bumps / bumps.sum(axis=0)),
        ):
            ds.pairwise(A[:, :2], M)  # compiles
            ours, found = timed(partial(ds.pairwise, A, M))
            rows, pairs = A.T.copy(), np.triu_indices(count, 1)
            theirs, values = timed(partial(emd_loop, rows[pairs[0]], rows[pairs[1]], M))
            np.testing.assert_allclose(found.values[pairs], values, 1e-9)
            times = f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.1f}×"
            yield [f"{count} of {len(x)} bins, {name}", *times]


def emd_loop(A, B, M):
    return [ot.emd2(a, b, M, numItermax=10**8) for a, b in zip(A, B, strict=True)]


if __name__ == "__main__":
    warnings.simplefilter("error", ds.ConvergenceWarning)
    table(
        ["100 histograms, 256², reg", "`sinkhorn_batch`", "A loop", "POT", "Gain on POT"],
        list(small()),
    )
    size = int(sys.argv[1]) if sys.argv[1:] else 16_000
    with tempfile.TemporaryDirectory() as folder:
        ds.PointCloud(*unit_cost(*colours(size)[:2])).to_zarr(folder)
        header = [f"{size:,}² store, reg", "One: time, passes", "32 histograms", "Over one"]
        table(header, list(large(size, folder)))
        table(["`barycenter`", "reg", "Passes", "Time"], list(barycentres(size, folder)))
    table(["All pairs, exact", "`pairwise`", "A loop of `ot.emd2`", "Gain"], list(all_pairs(size)))
