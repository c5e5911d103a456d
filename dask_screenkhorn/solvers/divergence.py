"""The debiased Sinkhorn divergence between two point clouds."""

from typing import Any

import numpy as np

from ..costs.metrics import Metric
from ..io.location import Location, Options, PathLike
from ..solution.solution import Solution
from ..transport.pointcloud import PointCloud
from ..transport.problem import make_problem
from .settings import Callback
from .sinkhorn.solver import sinkhorn


def sinkhorn_divergence(
    X: Any,
    Y: Any,
    reg: float,
    a: Any = None,
    b: Any = None,
    *,
    metric: Metric = "sqeuclidean",
    tol: float = 1e-4,
    max_iter: int = 10_000,
    workdir: PathLike | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    storage_options: Options = None,
) -> float:
    """OT(a, b) - OT(a, a)/2 - OT(b, b)/2, where OT is the full objective `Solution.value`.

    It is zero between a cloud and itself. `X`, `Y` and `metric` are as for `PointCloud`; the rest
    are as for `sinkhorn` and reach all three solves. `checkpoint` is a folder for their three
    checkpoints.
    """
    cross = PointCloud(X, Y, metric)
    problem = make_problem(a, b, cross, reg)
    sides = {"x": (cross.X, problem.a), "y": (cross.Y, problem.b)}
    divergence = 0.0
    for pair, weight in (("xy", 1.0), ("xx", -0.5), ("yy", -0.5)):
        (left, p), (right, q) = sides[pair[0]], sides[pair[1]]
        solution = sinkhorn(
            p, q, PointCloud(left, right, metric), reg, tol=tol, max_iter=max_iter, workdir=workdir,
            checkpoint=None if checkpoint is None else (Location.of(checkpoint) / pair).url,
            progress=progress, callback=callback, storage_options=storage_options,
        )  # fmt: skip
        divergence += weight * _dual_value(solution)
    return divergence


def _dual_value(solution: Solution) -> float:
    """The objective from the potentials. Its error is of order tol², where the plan's is tol."""
    problem = solution._coupling.problem
    sides = zip(problem.weights, solution._coupling.potentials, strict=True)
    linear = sum(weights @ (potential - np.log(weights)) for weights, potential in sides)
    return problem.reg * float(linear + problem.a.sum() - solution.marginal_a.sum())
