"""One way to call each solver. `prepare(data, sweeps)` compiles, and returns a call to be timed.

`data` is a pair of point sets, or the path of a stored cost. Every call starts from that and ends
with (log_u, log_v). Peers stop on their own test of the error, or after `sweeps`. POT's test is of
another norm and overshoots, so dense POT is told the least number of sweeps that is enough.
"""

from functools import partial

import dask.array as da
import numpy as np
import zarr

import dask_screenkhorn as ds

from .measure import TOL
from .problems import matrix

REG = 0.01


def ours(data, sweeps, method="screened"):
    def run():
        cost = data if isinstance(data, str) else ds.PointCloud(*data)
        return ds.sinkhorn(None, None, cost, REG, method=method, max_iter=sweeps).potentials

    return run


def pot_sweeps(X, Y):
    """The least number of sweeps that is enough for POT, which fits the columns first."""
    return ds.sinkhorn(None, None, matrix(Y, X), REG, method="classic").n_iter


def pot(data, sweeps, dtype):
    import ot

    def run():
        stored = isinstance(data, str)
        M = (
            zarr.open_array(data, mode="r")[...].astype(dtype, copy=False)
            if stored
            else ot.dist(*(x.astype(dtype) for x in data))
        )
        a = np.full(len(M), 1 / len(M), dtype)
        _, log = ot.sinkhorn(a, a, M, REG, numItermax=sweeps, stopThr=0, log=True)
        return np.log(log["u"]), np.log(log["v"])

    return run


def pot_lazy(data, sweeps):
    import ot

    options = {"isLazy": True, "batchSize": 100, "stopThr": TOL / len(data[0]) ** 0.5}
    return lambda: ot.bregman.empirical_sinkhorn(*data, REG, numIterMax=sweeps, **options)


def ott(data, sweeps, online=False, speedup=None):
    import jax
    from ott.geometry import geometry, pointcloud
    from ott.problems.linear import linear_problem
    from ott.solvers.linear import acceleration, sinkhorn

    options = {
        None: {},
        "momentum": {"momentum": acceleration.Momentum(value=1.6)},
        "anderson": {"anderson": acceleration.AndersonAcceleration(memory=5, refresh_every=1)},
    }[speedup]
    # The log domain, its default: from 4,000 points the kernel domain is slower, and fails with
    # momentum.
    solver = sinkhorn.Sinkhorn(
        threshold=TOL, max_iterations=sweeps, inner_iterations=min(5, sweeps), **options
    )

    def solve(x, y):
        cloud = pointcloud.PointCloud(x, y, epsilon=REG, batch_size=256 if online else None)
        cost = cloud if online else geometry.Geometry(cloud.cost_matrix, epsilon=REG)
        found = solver(linear_problem.LinearProblem(cost))
        return found.f / REG, found.g / REG

    compiled = jax.jit(solve).lower(*data).compile()
    return lambda: jax.block_until_ready(compiled(*data))


def geomloss(data, sweeps):
    """It has no test of the error, so it is given as slow a cooling as its sweeps allow."""
    import torch
    from geomloss import SamplesLoss

    x, y = map(torch.from_numpy, data)
    blur = (REG / 2) ** 0.5  # its cost is half the squared distance
    loss = SamplesLoss(
        "sinkhorn", blur=blur, scaling=blur ** (1 / sweeps), diameter=1.0, debias=False,
        potentials=True, backend="multiscale" if x.shape[1] <= 3 else "online",
        cluster_scale=0.02,  # with its default clusters, the error stays above 0.015
    )  # fmt: skip
    loss(x[:200], y[:200])
    return lambda: [2 * side.numpy().ravel() / REG - np.log(len(x)) for side in loss(x, y)]


def regot(data, sweeps):
    """L-BFGS on the dual, the fastest of its methods here. It tests a norm like POT's."""
    import ot
    import regot

    def run():
        M = ot.dist(*(x.astype(np.float64) for x in data[::-1])).T  # it wants Fortran order
        a = np.full(len(M), 1 / len(M))
        plan = regot.sinkhorn_lbfgs_dual(
            M, a, a, REG, tol=TOL / len(M) ** 0.5, max_iter=sweeps
        ).plan
        return potentials_of(plan, M)

    return run


def potentials_of(plan, M):
    """From one row and one column of a plan, for a peer that returns no potentials."""
    log_v = np.log(plan[0]) + M[0] / REG
    return np.log(plan[:, 0]) + M[:, 0] / REG - log_v[0], log_v


def plain_dask(data, sweeps):
    def run():
        if isinstance(data, str):
            M = da.from_zarr(data)
        else:
            x, y = (da.from_array(points, (4000, -1)) for points in data)
            M = (x**2).sum(1)[:, None] + (y**2).sum(1) - 2 * x @ y.T
        K = da.exp(M / np.float32(-REG)).persist()
        a = np.float32(1 / len(K))
        u, v = np.full(len(K), a), np.zeros(len(K))
        for _ in range(sweeps):
            columns = (u @ K).compute()
            if np.abs(v * columns - a).sum() <= TOL:
                break
            v = a / columns
            u = a / (K @ v).compute()
        return np.log(u), np.log(v)

    return run


CONTENDERS = {
    "ours": ours,
    'ours, "classic"': partial(ours, method="classic"),
    "POT, float32": partial(pot, dtype=np.float32),
    "POT, float64": partial(pot, dtype=np.float64),
    "POT, lazy": pot_lazy,
    "OTT-JAX": ott,
    "OTT-JAX, momentum": partial(ott, speedup="momentum"),
    "OTT-JAX, Anderson": partial(ott, speedup="anderson"),
    "OTT-JAX, online with Anderson": partial(ott, online=True, speedup="anderson"),
    "GeomLoss on KeOps": geomloss,
    "RegOT": regot,
    "plain dask.array": plain_dask,
}
