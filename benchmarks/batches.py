"""Many histograms on one cost, against POT's batched Sinkhorn and against a loop."""

import tempfile
import warnings
from bisect import bisect_left

import numpy as np
import ot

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


def large():
    B = histograms(16_000, 32)
    with tempfile.TemporaryDirectory() as folder:
        ds.PointCloud(*unit_cost(*colours(16_000)[:2])).to_zarr(folder)
        one, alone = timed(lambda: ds.sinkhorn(None, B[:, 0], folder, 0.01), 2)
        many, found = timed(lambda: ds.sinkhorn_batch(None, B, folder, 0.01))
    assert all(own.converged for own in found)
    print(
        f"32 histograms on a 16,000² store, at reg = 0.01, take {found[0].passes:.0f} passes and",
        f"{many:.0f} s. One takes {alone.passes:.0f} passes and {one:.1f} s.",
    )


if __name__ == "__main__":
    warnings.simplefilter("error", ds.ConvergenceWarning)
    table(
        ["100 histograms, 256², reg", "`sinkhorn_batch`", "A loop", "POT", "Gain on POT"],
        list(small()),
    )
    large()
