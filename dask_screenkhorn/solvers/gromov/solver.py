"""`gromov_wasserstein`."""

import copy
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ...arrays import Array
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
    x, y = read_points(X, "X"), read_points(Y, "Y")
    clouds = as_dense(x.values), as_dense(y.values)
    for name, points in zip("XY", clouds, strict=True):
        _refuse_distances(points, name)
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


def _refuse_distances(points: Array, name: str) -> None:
    """A symmetric matrix with zeros on its diagonal is what POT takes, and hardly ever points."""
    slack = 1e-3 * np.abs(points).max()  # for distances that were computed in float32
    if not (slack and 2 < len(points) == points.shape[1]):
        return
    if np.abs(points.diagonal()).max() <= slack and np.abs(points - points.T).max() <= slack:
        raise ValueError(
            f"{name} looks like a matrix of distances, as POT takes, but gromov_wasserstein takes "
            "the points themselves, one in each row. If you have only distances, embed them first "
            "(sklearn.manifold.MDS). If these rows are points, add a column of zeros to them"
        )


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
