"""A transport loss between two clouds, with its gradients."""

from collections.abc import Collection

from ..arrays import Array
from ..costs.points.metrics import POOLED
from ..costs.points.pointcloud import PointCloud
from ..costs.points.slopes import pulled_back
from ..options import complete
from ..plans.extension import as_dense
from ..plans.gradients import along_equal_totals, check_differentiable, of_weights
from ..problem import Penalties, Weights
from .divergence import ACCURACY, divergence_of
from .sinkhorn.solver import sinkhorn
from .solution import Solution

# A loose tol allows the divergence this many times as much uncertainty, up to the second share.
LOOSENESS, ROUGHEST = 10.0, 0.3


def loss(
    cloud: PointCloud, reg: float, a: Weights, b: Weights, debias: bool, unbalanced: Penalties,
    tol: float, wanted: Collection[str],
) -> tuple[float, dict[str, Array]]:  # fmt: skip
    """`Solution.value` or the divergence, and its gradient in each wanted one of X, Y, a, b."""
    if "X" in wanted or "Y" in wanted:
        check_differentiable(cloud.metric)
    if debias:
        run = complete({"tol": tol})
        accuracy = min(max(LOOSENESS * tol, ACCURACY), ROUGHEST)
        value, terms = divergence_of(cloud, reg, a, b, unbalanced, run, accuracy)
    else:
        terms = {"xy": sinkhorn(a, b, cloud, reg, unbalanced=unbalanced, tol=tol)}
        value = terms["xy"].value
    weights = {axis: _of_weights(terms, axis) for axis in (0, 1) if "ab"[axis] in wanted}
    weights = along_equal_totals(terms["xy"]._coupling.problem, weights)
    points = {name: _of_points(terms, name) for name in "XY" if name in wanted}
    if points and debias and cloud.metric in POOLED:  # the terms are between whitened points
        both = _of_points(terms, "X"), _of_points(terms, "Y")
        both = pulled_back(str(cloud.metric), as_dense(cloud.X), as_dense(cloud.Y), both)
        points = {name: both["XY".index(name)] for name in points}
    return value, points | {"ab"[axis]: own for axis, own in weights.items()}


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
