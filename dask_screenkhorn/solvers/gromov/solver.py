"""`gromov_wasserstein`."""

import copy
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from ...arrays import Array
from ...costs.coordinates import degree_columns
from ...costs.points import Points, read_points
from ...io.arguments import explains_pot_keywords
from ...io.labels import UNLABELLED, Labels, are_named
from ...io.location import Options, PathLike
from ...solution.extension import as_dense
from ...solution.report import GROMOV
from ...solution.solution import Solution
from ...transport.pointcloud import PointCloud
from ...transport.problem import make_problem
from ...transport.quadratic import Space
from ..job import Task, running, warn_unconverged
from ..settings import Callback, Settings
from ..sinkhorn.sampling import needs_of
from .descent import Descent


@explains_pot_keywords
def gromov_wasserstein(
    X: Any,
    Y: Any,
    reg: float,
    a: Any = None,
    b: Any = None,
    *,
    metric: Literal["sqeuclidean"] | None = None,
    M: Any = None,
    alpha: float = 1.0,
    init: Any = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
    workdir: PathLike | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    storage_options: Options = None,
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
    settings = Settings(tol, max_iter, workdir, checkpoint, progress, callback, storage_options)
    if not (isinstance(alpha, Real) and 0 <= float(alpha) <= 1):
        raise ValueError(f"alpha must be a number from 0 to 1, not {alpha!r}")
    if (M is None) != (alpha == 1):
        raise ValueError("M and an alpha below 1 go together: alpha=1 gives M no weight")
    if metric not in (None, "sqeuclidean"):
        raise ValueError(f"gromov_wasserstein has only the metric 'sqeuclidean', not {metric!r}")
    x, y = read_points(X, "X"), read_points(Y, "Y")
    clouds = _coordinates(x, metric), _coordinates(y, metric)
    base = _between(x, y, M, settings)
    problem = make_problem(a, b, base, reg)
    spaces = Space.of(clouds[0], problem.a), Space.of(clouds[1], problem.b)
    width = max(space.A.shape[1] for space in spaces)
    needs = replace(needs_of(problem, True, modest=True), revisits=False, width=width)
    task = Task(GROMOV, needs, identity=(spaces[0].A, spaces[1].A, float(alpha)), in_order=True)
    with running(task, base, problem, settings) as job:
        solution = Descent(job, spaces, float(alpha)).solve(init)
    warn_unconverged(solution)
    return solution


def _coordinates(points: Points, metric: str | None) -> Array:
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


def _between(x: Points, y: Points, M: Any, settings: Settings) -> Any:
    """M with the points' labels. Without M it is a cost of zeros, in the points' precision."""
    shape = x.values.shape[0], y.values.shape[0]
    if M is None:
        M = PointCloud(np.zeros(shape[0], x.values.dtype), np.zeros(shape[1], y.values.dtype))
    base = copy.copy(settings.open(M))
    if base.shape != shape:
        raise ValueError(f"M has shape {base.shape}, but X has {shape[0]} points and Y {shape[1]}")
    labels = map(_same_order, (x.labels, y.labels), getattr(base, "_labels", UNLABELLED), "XY")
    vars(base)["_labels"] = tuple(labels)
    return base


def _same_order(own: Labels | None, of_cost: Labels | None, name: str) -> Labels | None:
    if not (own and of_cost and are_named(own) and are_named(of_cost)):
        return own if are_named(own) else of_cost or own
    if not own.index.equals(of_cost.index):
        raise ValueError(f"{name} and M label their points differently; put them in one order")
    return own
