"""The debiased Sinkhorn divergence between two point clouds.

It is a difference of three transport values, and can be far smaller than any of them. So each value
is taken from the dual, with a bound on its error, and the solves are repeated at lower tolerances
until that bound is small against the difference.
"""

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np
from scipy.sparse import issparse
from scipy.special import exprel

from ..arrays import Array
from ..checks import make_problem
from ..costs.points.metrics import POOLED, Metric, embed
from ..costs.points.pointcloud import PointCloud
from ..costs.points.reading import PointsLike
from ..costs.points.sparse import embed_sparse
from ..errors import AccuracyWarning, ConvergenceWarning
from ..io.arguments import warn_caller
from ..io.location import Location
from ..options import RunOptions, checks_keywords, complete
from ..plans.report import Status
from ..problem import BALANCED, Penalties, Problem, Weights
from ..runtime.runner import current_runner
from .sinkhorn.solver import sinkhorn
from .solution import Solution

ACCURACY = 0.01  # the uncertainty that is allowed, as a share of the divergence
TERMS = {"xy": 1.0, "xx": -0.5, "yy": -0.5}  # each pair of clouds, and its factor in the sum
FINEST_SINGLE, FINEST_DOUBLE = 1e-6, 1e-13  # the least tol that is asked of float32 and float64
LARGEST_STRIDE = 1e-3  # one round lowers tol by this factor at most
REFINING_STEPS = 40  # max_iter of the later rounds, which start from a converged solve
CLOSE = 0.1  # below this divergence, in units of reg, the "xx" and "yy" potentials start "xy"
SETTLED = 1e-9  # below this residual, the last round's change tells the error better than the bound


@checks_keywords
def sinkhorn_divergence(
    X: PointsLike,
    Y: PointsLike,
    reg: float,
    a: Weights = None,
    b: Weights = None,
    *,
    metric: Metric | None = None,
    scale: float | str | None = None,
    unbalanced: float | None = None,
    **run: Unpack[RunOptions],
) -> float:
    """OT(a, b) - OT(a, a)/2 - OT(b, b)/2 + reg (Σa - Σb)²/2, where OT is `Solution.value`.

    It is zero between a cloud and itself, and never negative. `X`, `Y`, `metric` and `scale` are
    as for `PointCloud`, and the divisor of the cost from X to Y serves all three terms. The rest
    are as for `sinkhorn` and reach all three solves, but `unbalanced` is one number and
    `checkpoint` is a folder for their checkpoints.

    The solves go on past `tol`, in float64 if need be, until the result is known to 1%. Where
    that cannot be done, an `AccuracyWarning` gives the uncertainty. A metric under which the sum
    is negative gives no divergence, and raises `ValueError`.
    """
    cross = PointCloud(X, Y, metric, scale=scale)
    return divergence_of(cross, reg, a, b, unbalanced, complete(run))[0]


def divergence_of(
    cross: PointCloud, reg: float, a: Weights, b: Weights, unbalanced: Penalties, run: RunOptions,
    accuracy: float = ACCURACY,
) -> tuple[float, dict[str, Solution]]:  # fmt: skip
    """The divergence to within the share `accuracy`, and the solution of each of its terms."""
    problem = make_problem(a, b, cross, reg, unbalanced)
    if problem.rho[0] != problem.rho[1]:
        raise ValueError("unbalanced must be one number: a divergence treats both sides alike")
    terms = _Terms.of(cross, problem, run)
    found = terms.solve(run["tol"], run["max_iter"], {})
    for pair, solution in terms.solutions.items():
        if solution.reason in (Status.INFEASIBLE, Status.OVERFLOW):
            between = " to ".join(pair.upper())
            raise ValueError(
                f"there is no divergence, since the solve of {between} is {solution.status}"
            )
    if any(solution.reason is Status.MAX_ITER for solution in terms.solutions.values()):
        value = max(found.value, 0.0)  # the solver has warned
    elif found.value <= found.uncertainty / accuracy and terms.are_one_measure():
        value = 0.0
    else:
        steps = min(run["max_iter"], REFINING_STEPS)
        value = _checked(_refined(terms, found, run["tol"], steps, accuracy), accuracy)
    return value, terms.solutions


class _Estimate(NamedTuple):
    """The divergence after one round of three solves."""

    value: float
    residual: float  # the L1 norm of the duals' gradients
    truncation: float  # a bound on the error from stopping the solves at tol
    rounding: float  # the error from floating point

    @property
    def uncertainty(self) -> float:
        return self.truncation + self.rounding


@dataclass
class _Terms:
    """The three problems, and the last solution of each."""

    points: dict[str, Any]
    weights: dict[str, Array]
    metric: Metric
    divisor: float
    problem: Problem
    run: RunOptions
    largest_cost: float
    rounds: int = 0
    solutions: dict[str, Solution] = field(default_factory=dict)

    @classmethod
    def of(cls, cross: PointCloud, problem: Problem, run: RunOptions) -> "_Terms":
        x, y, metric = cross.X, cross.Y, cross.metric
        if metric in POOLED:  # all three terms must measure with the same variances
            whiten = embed_sparse if issparse(x) or issparse(y) else embed
            (x, y), metric = whiten(x, y, str(metric)), "euclidean"
        rows, cols = problem.support
        padded = (len(rows), len(cols)) != cross.shape
        magnitudes, size = cross, partial(_absolute, metric) if callable(metric) else metric
        if cross.scale != "max" or padded or callable(metric):
            magnitudes = PointCloud(x[rows], y[cols], size, scale="max")
        with current_runner(run["progress"]) as runner:
            for cloud in (cross, magnitudes):
                cloud.prepared(problem.reg, runner)
        points, weights = {"x": x, "y": y}, {"x": problem.a, "y": problem.b}
        largest = magnitudes.divisor / cross.divisor
        return cls(points, weights, metric, cross.divisor, problem, run, largest)

    @property
    def in_float32(self) -> bool:
        floats = any(points.dtype == np.float32 for points in self.points.values())
        return floats and self.metric != "haversine"

    def use_float64(self) -> None:
        self.points = {side: points.astype(np.float64) for side, points in self.points.items()}

    def starts(self, close: bool) -> dict[str, Any]:
        """The `init` of each solve in the next round.

        A cloud against itself has equal potentials. Averaging the two removes the error that a
        solver is slowest to: f too high and g too low on a group of points far from the rest.
        """
        x, y = (sum(self.solutions[pair].potentials) / 2 for pair in ("xx", "yy"))
        return {"xy": (x, y) if close else self.solutions["xy"], "xx": (x, x), "yy": (y, y)}

    def solve(self, tol: float, max_iter: int, starts: dict[str, Any]) -> _Estimate:
        """One round: solve all three problems."""
        suffix = f"-{self.rounds}-float{32 if self.in_float32 else 64}" if self.rounds else ""
        self.rounds += 1
        problem, value, residual, size = self.problem, 0.0, 0.0, 0.0
        for pair, factor in TERMS.items():
            left, right = (self.points[side] for side in pair)
            folder = self.run["checkpoint"]
            state = folder and (Location.of(folder) / (pair + suffix)).url
            run = self.run | {"tol": tol, "max_iter": max_iter, "checkpoint": state}
            self.solutions[pair] = solution = sinkhorn(
                self.weights[pair[0]], self.weights[pair[1]],
                PointCloud(left, right, self.metric, scale=self.divisor), problem.reg,
                unbalanced=None if problem.rho == BALANCED else problem.rho,
                init=starts.get(pair), **run,
            )  # fmt: skip
            dual = _dual(solution, problem.rho[0])
            value += factor * dual.value
            residual += abs(factor) * dual.residual
            size += abs(factor) * dual.size
        # The dual is concave, so it is short by at most its gradient times the way still to go,
        # and no potential has further to go than the costs range.
        eps = float(np.finfo(np.float32 if self.in_float32 else np.float64).eps)
        return _Estimate(value, residual, residual * self.largest_cost, eps * size)

    def are_one_measure(self) -> bool:
        """Whether both sides have the same points with the same weights, in whatever order."""
        if len(self.weights["x"]) != len(self.weights["y"]):
            return False
        first, second = (
            sorted(zip(map(bytes, _rows(self.points[side])), self.weights[side], strict=True))
            for side in "xy"
        )
        return first == second


def _absolute(metric: Any, x: Array, y: Array) -> Any:
    return np.abs(metric(x, y))


def _rows(points: Any) -> Any:
    """Each point as an array, which has the same bytes for equal points."""
    points = points.astype(np.float64) if points.dtype.kind == "f" else points
    if not issparse(points):
        return np.asarray(points)
    entries = np.column_stack([points.indices, points.data])
    return np.split(entries, points.indptr[1:-1])


class _Dual(NamedTuple):
    value: float  # less the terms in Σa and Σb alone, which cancel in the divergence
    residual: float  # the L1 norm of its gradient
    size: float  # the sum of its terms' magnitudes, which sets its rounding error


def _dual(solution: Solution, rho: float) -> _Dual:
    """The objective from the potentials, whose error is of second order in the plan's."""
    reg, mass = solution.reg, solution.marginal_a.sum()
    value, residual, size = -reg * mass, 0.0, reg * mass + abs(solution.value_linear)
    marginals = solution.marginal_a, solution.marginal_b
    coupling, (f, g) = solution._coupling, solution.potentials
    shift = coupling.problem.balancing_shift(*coupling.true_potentials)
    for weights, logs, marginal in zip(
        (solution.a, solution.b), (f + shift, g - shift), marginals, strict=True
    ):
        used = weights > 0
        weights, logs, marginal = weights[used], logs[used], marginal[used]
        potential = reg * (logs - np.log(weights))
        value += weights @ (potential * exprel(-potential / rho))
        residual += np.abs(marginal - weights * np.exp(-potential / rho)).sum()
        size += marginal @ (reg * np.abs(logs) + np.abs(potential))
    return _Dual(float(value), float(residual), float(size))


def _refined(
    terms: _Terms, found: _Estimate, tol: float, max_iter: int, accuracy: float
) -> _Estimate:
    """Lower tol until the estimate is accurate, or cannot be made more so."""
    reg, mass = terms.problem.reg, max(weights.sum() for weights in terms.weights.values())
    while found.uncertainty > (allowed := accuracy * abs(found.value)):
        reached = min(tol, found.residual / mass)
        enough = min(allowed / (8 * mass * terms.largest_cost), reached / 4)
        tol = max(enough, reached * LARGEST_STRIDE, FINEST_DOUBLE)
        if terms.in_float32 and (tol < FINEST_SINGLE or found.rounding > allowed / 2):
            terms.use_float64()
        elif reached <= FINEST_DOUBLE:
            break
        starts = terms.starts(close=terms.rounds == 1 and found.value < CLOSE * reg * mass)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            last, found = found, terms.solve(tol, max_iter, starts)
        if found.residual < min(SETTLED * mass, last.residual / 10):
            likely = abs(found.value - last.value) + reg * found.residual
            found = found._replace(truncation=min(found.truncation, likely))
        if terms.rounds > 2 and found.uncertainty > last.uncertainty / 2:
            return min(last, found, key=lambda estimate: estimate.uncertainty)
    return found


def _checked(found: _Estimate, accuracy: float) -> float:
    if found.value < -found.uncertainty:
        raise ValueError(
            f"the three terms add up to {found.value:.3g}, so this metric gives no divergence: "
            "exp(-cost/reg) is not a positive definite kernel. Use a metric such as sqeuclidean, "
            "euclidean or cityblock, or compare the value of sinkhorn itself"
        )
    if found.uncertainty > accuracy * abs(found.value):
        warn_caller(
            f"this divergence is below the resolution of its three solves: it is "
            f"{max(found.value, 0):.3g} ± {found.uncertainty:.1g}, and so is not known to "
            f"{accuracy:.0%}",
            AccuracyWarning,
        )
    return max(found.value, 0.0)
