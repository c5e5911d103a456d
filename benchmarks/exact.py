"""The exact solver against `ot.sinkhorn`."""

import numpy as np
import ot

import dask_screenkhorn as ds

from .contenders import REG, pot_sweeps
from .measure import TOL, table, timed, true_error, verdict
from .problems import colours, matrix, unit_cost


def compare(label, X, Y, target, dtype, repeats):
    M, uniform = matrix(X, Y), np.full(len(X), 1 / len(X), dtype)
    sweeps = pot_sweeps(X, Y)
    theirs = M.astype(dtype, copy=False)
    peer, (_, log) = timed(
        lambda: ot.sinkhorn(
            uniform, uniform, theirs, REG, numItermax=sweeps, stopThr=0, log=True, warn=False
        ),
        repeats,
    )
    error = true_error(X, Y, REG, np.log(log["u"]), np.log(log["v"]))
    yield [
        label,
        f"`ot.sinkhorn`, {np.dtype(dtype)}",
        f"{sweeps} sweeps",
        f"{peer:.3g} s",
        f"{error:.1e}",
        "",
        "",
    ]
    for name, cost in (("float32 matrix", M), ("`PointCloud`", ds.PointCloud(X, Y))):
        seconds, found = timed(
            lambda cost=cost: ds.sinkhorn(None, None, cost, REG, tol=TOL), repeats + 3
        )
        error, ratio = true_error(X, Y, REG, *found.potentials), peer / seconds
        figures = [
            f"{found.passes:.1f} passes",
            f"{seconds:.3g} s",
            f"{error:.1e}",
            f"{ratio:.1f}×",
        ]
        yield ["", f"`sinkhorn`, {name}", *figures, f"{target}×: {verdict(ratio >= target)}"]


small = unit_cost(*colours(1000)[:2])
table(
    ["Colours, reg = 0.01", "Solver", "Work", "Time", "True error", "Speed-up", "Target"],
    [
        *compare("16,000², unscaled", *colours(16_000)[:2], 40, np.float64, 1),
        *compare("1,000², scaled to 1", *small, 1, np.float64, 20),
        *compare("1,000², scaled to 1", *small, 1, np.float32, 20),
    ],
)
