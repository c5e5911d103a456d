"""A transport loss between two clouds or two images, with its gradients."""

import math
import warnings
from collections.abc import Collection
from typing import TypeAlias

import numpy as np

from ..arrays import Array
from ..checks import make_problem
from ..costs.points.metrics import POOLED
from ..costs.points.pointcloud import PointCloud
from ..costs.points.slopes import pulled_back
from ..costs.spaces import Cross
from ..errors import AccuracyWarning
from ..options import complete
from ..plans.extension import as_dense
from ..plans.gradients import along_equal_totals, check_differentiable, of_weights
from ..problem import Penalties, Weights
from .divergence import ACCURACY, FINEST_SINGLE, divergence_of
from .merging import Merged, mergers
from .sinkhorn.solver import sinkhorn
from .solution import Solution

# A loose tol allows the divergence this many times as much uncertainty, up to the second share.
LOOSENESS, ROUGHEST = 10.0, 0.3
SLIP = 0.3  # of that uncertainty: the relative error that merging points may bring to a gradient

#: A value, and its gradients by the names of the inputs.
Loss: TypeAlias = tuple[float, dict[str, Array]]


def loss(
    cross: Cross, reg: float, a: Weights, b: Weights, debias: bool, unbalanced: Penalties,
    tol: float, wanted: Collection[str],
) -> Loss:  # fmt: skip
    """`Solution.value` or the divergence, and its gradient in each wanted one of X, Y, a, b."""
    cloud = cross if isinstance(cross, PointCloud) else None
    if cloud and ("X" in wanted or "Y" in wanted):
        check_differentiable(cloud.metric)
    if debias:
        run = complete({"tol": tol})
        accuracy = min(max(LOOSENESS * tol, ACCURACY), ROUGHEST)
        may_merge = accuracy > ACCURACY and not {"a", "b"} & set(wanted)
        if cloud and may_merge and (found := _merged(cloud, reg, a, b, unbalanced, tol, wanted)):
            return found
        value, terms = divergence_of(cross, reg, a, b, unbalanced, run, accuracy)
    else:
        terms = {"xy": sinkhorn(a, b, cross, reg, unbalanced=unbalanced, tol=tol)}
        value = terms["xy"].value
    weights = {axis: _of_weights(terms, axis) for axis in (0, 1) if "ab"[axis] in wanted}
    weights = along_equal_totals(terms["xy"]._coupling.problem, weights)
    points = {name: _of_points(terms, name) for name in "XY" if name in wanted}
    if cloud and points and debias and cloud.metric in POOLED:  # the terms' points are whitened
        both = _of_points(terms, "X"), _of_points(terms, "Y")
        both = pulled_back(str(cloud.metric), as_dense(cloud.X), as_dense(cloud.Y), both)
        points = {name: both["XY".index(name)] for name in points}
    return value, points | {"ab"[axis]: own for axis, own in weights.items()}


def _merged(
    cloud: PointCloud, reg: float, a: Weights, b: Weights, unbalanced: Penalties, tol: float,
    wanted: Collection[str],
) -> Loss | None:  # fmt: skip
    """The divergence between merged clouds, or None if no merging is fine enough for `tol`.

    Each point's gradient is from its own plans, to the groups of the other cloud and of its own.
    """
    X, Y = cloud.X, cloud.Y
    if not (isinstance(X, np.ndarray) and isinstance(Y, np.ndarray)):
        return None
    if cloud.metric != "sqeuclidean":
        return None
    problem, accuracy = make_problem(a, b, cloud, reg, unbalanced), min(LOOSENESS * tol, ROUGHEST)
    reg, weights = problem.reg, (problem.a, problem.b)
    mass = min(own.sum() for own in weights)
    most = math.inf  # that merging may cost, as the last solve has shown
    for x, y in mergers((X, Y), weights):
        if x.cost + y.cost > most:
            continue
        with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
            value, terms = divergence_of(
                PointCloud(x.centres, y.centres), reg, x.weights, y.weights, unbalanced,
                complete({"tol": tol}), accuracy / 2,
            )  # fmt: skip
        slips = [SLIP * accuracy * _pull(terms, name) for name in wanted]
        # A move of σ shifts a gradient by σ at most, and by σ²/√reg where the plan is smoother.
        most = min([accuracy / 2 * value, *(s * max(s, math.sqrt(reg * mass)) for s in slips)])
        if x.cost + y.cost < most:
            break
    else:
        return None
    # As in the divergence, the closer the clouds, the less marginal error a gradient can bear.
    largest = float(np.sum(np.ptp(np.vstack([x.centres, y.centres]), axis=0) ** 2))
    fine = max(accuracy * value / max(mass * largest, value), 10 * FINEST_SINGLE)

    def toward(axis: int, groups: Merged) -> Array:
        cost = PointCloud((X, Y)[axis], groups.centres)
        return sinkhorn(
            weights[axis], groups.weights, cost, reg, unbalanced=unbalanced, tol=min(tol, fine)
        ).gradient("X")

    sides = {"X": (0, y, x), "Y": (1, x, y)}
    return value, {
        name: toward(axis, other) - toward(axis, own)
        for name, (axis, other, own) in sides.items()
        if name in wanted
    }


def _pull(terms: dict[str, Solution], name: str) -> float:
    """The norm, under a side's weights, of the moves that its gradient asks of its points."""
    weights = terms["xy"].a if name == "X" else terms["xy"].b
    return float(np.linalg.norm(_of_points(terms, name) / np.sqrt(weights)[:, None])) / 2


def _of_points(terms: dict[str, Solution], name: str) -> Array:
    """The gradient in the points X or Y: the cross term's, less half of that cloud's own term's."""
    gradient = terms["xy"].gradient(name)
    if own := terms.get(2 * name.lower()):  # the cloud is on both sides of its own term
        gradient -= (own.gradient("X") + own.gradient("Y")) / 2
    return gradient


def _of_weights(terms: dict[str, Solution], axis: int) -> Array:
    """The gradient in one side's weights, from the same terms."""
    cross = terms["xy"]
    gradient = of_weights(cross._coupling, axis, None)
    if own := terms.get(("xx", "yy")[axis]):
        gradient -= (of_weights(own._coupling, 0, None) + of_weights(own._coupling, 1, None)) / 2
        gradient += (-1) ** axis * cross.reg * (cross.a.sum() - cross.b.sum())
    return gradient
