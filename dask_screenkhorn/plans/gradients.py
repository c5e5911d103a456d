"""Gradients of the optimal value. At the optimum they need no derivative of the solver."""

from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..costs.points.metrics import METRICS, embed
from ..costs.points.slopes import SLOPES, pulled_back
from ..kernels.tiles import ROOT
from ..problem import BALANCED, Problem
from .averages import at_other_points
from .coupling import Coupling
from .derivatives import point_gradients
from .extension import as_dense, points_of
from .mapping import carry

DIFFERENTIABLE = (*METRICS, "minkowski", *(name for name in SLOPES if name not in METRICS))


def of_one_side(coupling: Coupling, axis: int, progress: bool | None) -> Array:
    """The gradient in one side's weights, while the other side's stay as they are."""
    gradient = of_weights(coupling, axis, progress)
    return along_equal_totals(coupling.problem, {axis: gradient})[axis]


def along_equal_totals(problem: Problem, gradients: dict[int, Array]) -> dict[int, Array]:
    """Project gradients in the weights, by axis, onto the changes that leave a valid problem.

    A balanced problem needs equal totals, and its gradients are known only up to a constant that
    is added to one side and taken from the other. One side alone so gets a mean of zero. Two sides
    get equal sums, which keeps the slope in their common total.
    """
    if problem.rho != BALANCED or problem.capped is not None or not gradients:
        return gradients
    signed = np.concatenate([(-1) ** axis * own for axis, own in gradients.items()])
    shift = signed[np.isfinite(signed)].mean()
    return {axis: own - (-1) ** axis * shift for axis, own in gradients.items()}


def of_weights(coupling: Coupling, axis: int, progress: bool | None) -> Array:
    """The gradient in the weights, before `along_equal_totals`.

    At a point of zero weight it is the slope toward having some, which takes a partial pass.
    """
    problem = coupling.problem
    potentials, reg = coupling.true_potentials, problem.reg
    shift = (-1) ** axis * problem.balancing_shift(*potentials)
    (weights, others), rho = (problem.a, problem.b)[:: -1 if axis else 1], problem.rho[axis]
    dual = problem.spread(axis, reg * (potentials[axis] + shift - problem.log_weights[axis]))
    ratio = coupling.marginal(axis) / np.where(weights > 0, weights, 1)
    if not weights.all():
        empty, nothing = np.flatnonzero(weights == 0), np.empty((len(potentials[1 - axis]), 0))
        found = at_other_points(coupling, coupling.cost, empty, nothing, axis, progress)
        logs = found.log_sums - shift
        dual[empty] = np.minimum(
            -reg * logs / (1 + reg / rho), 0 if axis == problem.capped else np.inf
        )
        ratio[empty] = np.exp(-dual[empty] / rho if rho < np.inf else np.minimum(logs, 0))
    if problem.rho != BALANCED:
        exact = dual + reg * (others.sum() - 1)
        return np.asarray(
            reg * (others.sum() - ratio) + rho * (1 - ratio) if rho < np.inf else exact
        )
    if problem.capped is not None:
        return dual - reg * ratio if axis == problem.capped else dual
    return dual - reg / 2  # the two sides share the slope of the entropy in their common total


def check_differentiable(metric: object) -> None:
    if metric not in DIFFERENTIABLE:
        which = "a metric that is a function" if callable(metric) else f"the metric {metric!r}"
        raise ValueError(
            f"{which} has no derivative here, so there is no gradient for points. Use one of "
            f"{', '.join(DIFFERENTIABLE)}"
        )


def of_points(coupling: Coupling, progress: bool | None) -> tuple[Array, Array]:
    """The gradients in X and in Y, from one pass. The cost's divisor counts as a constant."""
    given, problem = points_of(coupling, "a gradient for points"), coupling.problem
    check_differentiable(metric := given["metric"])
    X, Y = as_dense(given["X"]), as_dense(given["Y"])
    if coupling.cost.has_products and metric == "sqeuclidean":
        x, y = X - (centre := X.mean(axis=0)), Y - centre
        down, across = (
            coupling.marginal(axis)[:, None] * (own - carry(coupling, other, axis, True, progress))
            for axis, own, other in ((0, x, y), (1, y, x))
        )
        return 2 / given["scale"] * down, 2 / given["scale"] * across
    kind, factor = METRICS.get(metric, (ROOT, 1.0))
    x, y = embed(X, Y, metric)
    if coupling.offsets:  # a tile must hold the distances themselves
        cost, potentials = coupling.cost.subset(*problem.support), coupling.true_potentials
        coupling = replace(coupling, source=cost, potentials=potentials, offsets=None)
    with coupling.open(progress, 2 * x.shape[1]) as tiles:
        down, across = point_gradients(
            tiles, coupling.conditional(0), np.exp(coupling.log_marginals[0]),
            (x[problem.support[0]], y[problem.support[1]]), SLOPES.get(metric, kind),
            factor / given["scale"],
        )  # fmt: skip
    return pulled_back(metric, X, Y, (problem.spread(0, down), problem.spread(1, across)))
