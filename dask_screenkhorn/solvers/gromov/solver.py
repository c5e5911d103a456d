"""`gromov_wasserstein`."""

import copy
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array
from ...checks import make_problem
from ...costs.cost import Cost
from ...costs.opening import CostLike, as_cost
from ...costs.points.coordinates import degree_columns
from ...costs.points.pointcloud import PointCloud
from ...costs.points.reading import PointSet, PointsLike, read_points
from ...costs.tiled import tiled
from ...io.labels import Labels, are_named
from ...options import RunOptions, checks_keywords, complete
from ...plans.extension import as_dense
from ...plans.report import GROMOV
from ...plans.result import Result
from ...problem import Weights
from ..job import running, warn_unconverged, with_workdir
from ..sinkhorn.sampling import sinkhorn_needs
from ..solution import Solution
from .descent import Descent
from .energy import Space


@checks_keywords
def gromov_wasserstein(
    X: PointsLike,
    Y: PointsLike,
    reg: float,
    a: Weights = None,
    b: Weights = None,
    *,
    metric: Literal["sqeuclidean"] | None = None,
    M: CostLike | None = None,
    alpha: float = 1.0,
    init: Result[Any] | ArrayLike | None = None,
    **run: Unpack[RunOptions],
) -> Solution:
    """Match two clouds, which may differ in dimension, by the distances within each::

        minimise α Σ (|x_i - x_k|² - |y_j - y_l|²)² P_ij P_kl + (1 - α) ⟨P, M⟩ + reg KL(P | abᵀ)

    The problem is not convex, so **the optimum is local**. The first two terms are `value_linear`.

    Parameters
    ----------
    X, Y
        Points, as for `PointCloud`, and not matrices of distances as in POT. `reg` is in units of
        their distance to the fourth power.
    metric
        The distance within each cloud, which can only be "sqeuclidean". It must be given for
        columns that are named as latitude and longitude.
    M, alpha
        For the fused problem, a cost between the clouds in any form, and α below 1.
    init
        The plan to start from: an earlier result, or an n × m array. By default it is abᵀ.
    tol
        It stops once an iteration changes Xᵀ P Y by less than this share, and the marginal error
        is within it too.

    The other arguments are as for `sinkhorn`, and an iteration is one whole entropic solve.
    """
    run = complete(run, M)
    if not (isinstance(alpha, Real) and 0 <= float(alpha) <= 1):
        raise ValueError(f"alpha must be a number from 0 to 1, not {alpha!r}")
    if (M is None) != (alpha == 1):
        raise ValueError("M and an alpha below 1 go together: alpha=1 gives M no weight")
    if metric not in (None, "sqeuclidean"):
        raise ValueError(f"gromov_wasserstein has only the metric 'sqeuclidean', not {metric!r}")
    x, y = read_points(X, "X"), read_points(Y, "Y")
    clouds = _coordinates(x, metric), _coordinates(y, metric)
    base = _between(x, y, M, run)
    problem = make_problem(a, b, base, reg)
    spaces = Space.of(clouds[0], problem.a), Space.of(clouds[1], problem.b)
    width = max(space.A.shape[1] for space in spaces)
    needs = replace(sinkhorn_needs(problem, modest=True), revisits=False, width=width)
    with running(GROMOV, problem, run, None, spaces[0].A, spaces[1].A, float(alpha)) as job:
        job.use(tiled(base.prepared(problem.reg, job.runner)), needs, any_order=False)
        solver = Descent(job, with_workdir(needs, run), spaces, float(alpha), init)
        solution = solver.solution(job.loop(solver))
    warn_unconverged(solution)
    return solution


def _coordinates(points: PointSet, metric: str | None) -> Array:
    """The points as a dense array, unless they seem to be degrees or distances."""
    if metric is None and degree_columns(points):
        raise ValueError(
            f"{points.name} has columns named as latitude and longitude, and gromov_wasserstein "
            "has no haversine metric. Project the places onto a plane or into three dimensions, "
            "or pass metric='sqeuclidean' for squared degrees"
        )
    if _are_distances(values := as_dense(points.values)):
        raise ValueError(
            f"{points.name} looks like a matrix of distances, as POT takes, but gromov_wasserstein "
            "takes the points themselves, one in each row. If you have only distances, embed them "
            "first (sklearn.manifold.MDS). If these rows are points, add a column of zeros to them"
        )
    return values


def _are_distances(values: Array) -> bool:
    """A symmetric matrix with zeros on its diagonal is hardly ever a cloud of points."""
    if not (2 < len(values) == values.shape[1] and values.any()):
        return False
    slack = 1e-3 * np.abs(values).max()  # for distances that were computed in float32
    return bool(max(np.abs(values.diagonal()).max(), np.abs(values - values.T).max()) <= slack)


def _between(x: PointSet, y: PointSet, M: Any, run: RunOptions) -> Cost:
    """M with the points' labels. Without M it is a cost of zeros, in the points' precision."""
    shape = x.values.shape[0], y.values.shape[0]
    if M is None:
        M = PointCloud(np.zeros(shape[0], x.values.dtype), np.zeros(shape[1], y.values.dtype))
    base = copy.copy(as_cost(M, run["storage_options"]))
    if base.shape != shape:
        raise ValueError(f"M has shape {base.shape}, but X has {shape[0]} points and Y {shape[1]}")
    rows, cols = map(_same_order, (x.labels, y.labels), base.labels, "XY")
    base.labels = rows, cols
    return base


def _same_order(own: Labels | None, of_cost: Labels | None, name: str) -> Labels | None:
    if not (own and of_cost and are_named(own) and are_named(of_cost)):
        return own if are_named(own) else of_cost or own
    if not own.index.equals(of_cost.index):
        raise ValueError(f"{name} and M label their points differently; put them in one order")
    return own
