"""`sinkhorn` against `ot.sinkhorn`, and where a problem has a short side or few dimensions."""

import numpy as np
import ot

import dask_screenkhorn as ds

from .contenders import REG, pot_sweeps
from .measure import TOL, table, timed, true_error
from .problems import colours, matrix, unit_cost


def compare(label, X, Y, dtypes, rounds):
    """The solvers take turns, so that all meet the machine's slow spells."""
    M, sweeps, calls = matrix(X, Y), pot_sweeps(X, Y), {}
    for dtype in dtypes:
        a, own = np.full(len(X), 1 / len(X), dtype), M.astype(dtype, copy=False)
        calls[f"`ot.sinkhorn`, {dtype}"] = lambda a=a, own=own: ot.sinkhorn(
            a, a, own, REG, numItermax=sweeps, stopThr=0, log=True, warn=False
        )[1]
    for name, cost in (("float32 matrix", M), ("`PointCloud`", ds.PointCloud(X, Y))):
        calls[f"`sinkhorn`, {name}"] = lambda cost=cost: ds.sinkhorn(None, None, cost, REG, tol=TOL)
    best, found = dict.fromkeys(calls, np.inf), {}
    for _ in range(rounds):
        for name, call in calls.items():
            seconds, found[name] = timed(call, 1 if rounds == 1 and "ot." in name else 4)
            best[name] = min(best[name], seconds)
    peer = min(seconds for name, seconds in best.items() if "ot." in name)
    for name, own in found.items():
        if isinstance(own, dict):
            work, potentials, ratio = f"{sweeps} sweeps", np.log([own["u"], own["v"]]), ""
        else:
            work, potentials = f"{own.passes:.1f} passes", own.potentials
            ratio = f"{peer / best[name]:.1f}×"
        error = true_error(X, Y, REG, *potentials)
        yield [label, name, work, f"{best[name]:.3g} s", f"{error:.1e}", ratio]
        label = ""


def alone(label, make, reg, method="screened"):
    def solve():
        return ds.sinkhorn(None, None, make(), reg, method=method)

    seconds, found = timed(solve, 2)
    return [label, f"{found.passes:.2f}", f"{seconds:.2g} s", f"{found.marginal_error:.1e}"]


both = ("float64", "float32")
table(
    ["Colours, reg = 0.01", "Solver", "Work", "Time", "True error", "Speed-up"],
    [
        *compare("256², scaled to 1", *unit_cost(*colours(256)[:2]), both, 30),
        *compare("1,000², scaled to 1", *unit_cost(*colours(1000)[:2]), both, 10),
        *compare("16,000², unscaled", *colours(16_000)[:2], both[:1], 1),
    ],
)
rng = np.random.default_rng(0)
square = rng.random((2, 100_000, 2), np.float32)
tall = matrix(*unit_cost(rng.random((10**6, 2), np.float32), rng.random((50, 2), np.float32)))
table(
    ["Uniform 2-D points, cost scaled to 1", "Passes", "Time", "Marginal error"],
    [
        alone("100,000², reg = 1e-4", lambda: ds.PointCloud(*square, scale="max"), 1e-4),
        alone("a 1,000,000 × 50 matrix, reg = 0.01", lambda: tall, REG),
        alone('the same by `"classic"`', lambda: tall, REG, "classic"),
    ],
)
