"""Screenkhorn against POT's, and the screening kernel against NumPy."""

import warnings

import numpy as np
import ot

import dask_screenkhorn as ds
from dask_screenkhorn.costs.passes.marginals import Request, sum_plan
from dask_screenkhorn.runtime.engine import OneTile

from .measure import table, timed
from .problems import colours, matrix, unit_cost

warnings.filterwarnings("ignore", "Bottleneck")
N = 16_000
M, uniform = matrix(*unit_cost(*colours(N)[:2])), np.full(N, 1 / N, np.float32)


def row(label, peer, ours):
    return [label, f"{peer:.3g} s", f"{ours:.3g} s", f"{peer / ours:.1f}×"]


def solves(budget):
    kept = int(budget * N)
    peer, _ = timed(
        lambda: ot.bregman.screenkhorn(uniform, uniform, M, 0.1, kept, kept, uniform=True), 2
    )
    ours, _ = timed(lambda: ds.screenkhorn(None, None, M, 0.1, kept, kept), 4)
    return row(f"`screenkhorn`, budget {budget}, against POT's in float32", peer, ours)


def numpy_sums(tile):
    K = np.exp(tile * np.float32(-10))
    return K.sum(1), K.sum(0)


tile, zeros = M[:2048, :2048].copy(), np.zeros(2048)
kernel = (
    timed(lambda: numpy_sums(tile), 30)[0],
    timed(lambda: sum_plan(OneTile(tile), Request(zeros, zeros, 0.1)), 30)[0],
)
table(
    ["16,000² colours in memory, reg = 0.1", "Peer", "Ours", "Speed-up"],
    [
        solves(0.1),
        solves(0.5),
        row("screening one 2,048² tile on one core, against NumPy", *kernel),
    ],
)
