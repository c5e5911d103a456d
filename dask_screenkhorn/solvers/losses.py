"""A transport loss between two clouds, with its gradients."""

from collections.abc import Collection
from typing import Any

from ..arrays import Array
from ..costs.metrics import POOLED
from ..costs.slopes import pulled_back
from ..solution.extension import as_dense
from ..solution.gradients import check_differentiable
from ..transport.pointcloud import PointCloud
from .divergence import divergence_of
from .settings import Settings
from .sinkhorn.solver import sinkhorn

OWN_TERMS = {"X": "xx", "a": "xx", "Y": "yy", "b": "yy"}  # which each is in, beside "xy"


def loss(
    cloud: PointCloud, reg: float, a: Any, b: Any, debias: bool, unbalanced: Any, tol: float,
    wanted: Collection[str],
) -> tuple[float, dict[str, Array]]:  # fmt: skip
    """`Solution.value` or the divergence, and its gradient in each wanted one of X, Y, a, b."""
    if points := [name for name in "XY" if name in wanted]:
        check_differentiable(cloud.metric)
    if not debias:
        solution = sinkhorn(a, b, cloud, reg, unbalanced=unbalanced, tol=tol)
        return solution.value, {name: solution.gradient(name) for name in wanted}
    value, terms = divergence_of(cloud, reg, a, b, unbalanced, Settings(tol, 10_000))
    pooled = bool(points) and cloud.metric in POOLED  # the terms are then between whitened points
    gradients = {}
    for name in {*wanted, *"XY" * pooled}:
        twice = map(terms[OWN_TERMS[name]].gradient, "XY" if name in "XY" else "ab")
        gradients[name] = terms["xy"].gradient(name) - sum(twice) / 2
    for name, sign in (("a", 1), ("b", -1)):
        if name in wanted:
            gradients[name] += sign * reg * (terms["xy"].a.sum() - terms["xy"].b.sum())
    if pooled:
        found = gradients["X"], gradients["Y"]
        gradients["X"], gradients["Y"] = pulled_back(
            str(cloud.metric), as_dense(cloud.X), as_dense(cloud.Y), found
        )
    return value, {name: gradients[name] for name in wanted}
