"""The debiased Sinkhorn divergence between two point clouds or two images.

It is a difference of three transport values, and can be far smaller than any of them. So each value
is taken from the dual, with a bound on its error, and the solves are repeated at lower tolerances
until that bound is small against the difference.
"""

import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Unpack

import numpy as np
from scipy.special import exprel

from ..checks import make_problem
from ..costs.cost import Cost
from ..costs.grid.grid import Grid
from ..costs.points.metrics import Metric
from ..costs.points.reading import PointsLike
from ..costs.spaces import USAGE, Cross, Spaces, between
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
    X: PointsLike | Grid,
    Y: PointsLike | Grid | None,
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

    For two images, `X` and `Y` are their `Grid`, and `a` and `b` are the images.

    The solves go on past `tol`, in float64 if need be, until the result is known to 1%. Where
    that cannot be done, an `AccuracyWarning` gives the uncertainty. A metric under which the sum
    is negative gives no divergence, and raises `ValueError`.
    """
    if isinstance(reg, Cost):
        raise ValueError(f"the third argument is reg, and not a cost; {USAGE}")
    cross = between(X, Y, metric, scale)
    return divergence_of(cross, reg, a, b, unbalanced, complete(run))[0]


def divergence_of(
    cross: Cross, reg: float, a: Weights, b: Weights, unbalanced: Penalties, run: RunOptions,
    accuracy: float = ACCURACY,
) -> tuple[float, dict[str, Solution]]:  # fmt: skip
    """The divergence to within the share `accuracy`, and the solution of each of its terms."""
    problem = make_problem(a, b, cross, reg, unbalanced)
    if problem.rho[0] != problem.rho[1]:
        raise ValueError("unbalanced must be one number: a divergence treats both sides alike")
    with current_runner(run["progress"]) as runner:
        spaces = Spaces.of(cross, problem.support, problem.reg, runner)
    terms = _Terms(spaces, problem, run)
    found = terms.solve(run["tol"], run["max_iter"], {})
    for pair, solution in terms.solutions.items():
        if solution.reason in (Status.INFEASIBLE, Status.OVERFLOW):
            sides = " to ".join(pair.upper())
            raise ValueError(
                f"there is no divergence, since the solve of {sides} is {solution.status}"
            )
    if any(solution.reason is Status.MAX_ITER for solution in terms.solutions.values()):
        value = max(found.value, 0.0)  # the solver has warned
    elif found.value <= found.uncertainty / accuracy and spaces.are_one_measure(
        problem.a, problem.b
    ):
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

    spaces: Spaces
    problem: Problem
    run: RunOptions
    rounds: int = 0
    solutions: dict[str, Solution] = field(default_factory=dict)

    def starts(self, close: bool) -> dict[str, Any]:
        """The `init` of each solve in the next round.

        A cloud against itself has equal potentials. Averaging the two removes the error that a
        solver is slowest to: f too high and g too low on a group of points far from the rest.
        """
        x, y = (sum(self.solutions[pair].potentials) / 2 for pair in ("xx", "yy"))
        return {"xy": (x, y) if close else self.solutions["xy"], "xx": (x, x), "yy": (y, y)}

    def solve(self, tol: float, max_iter: int, starts: dict[str, Any]) -> _Estimate:
        """One round: solve all three problems."""
        single, weights = self.spaces.in_float32, {"x": self.problem.a, "y": self.problem.b}
        suffix = f"-{self.rounds}-float{32 if single else 64}" if self.rounds else ""
        self.rounds += 1
        problem, value, residual, size = self.problem, 0.0, 0.0, 0.0
        for pair, factor in TERMS.items():
            folder = self.run["checkpoint"]
            state = folder and (Location.of(folder) / (pair + suffix)).url
            run = self.run | {"tol": tol, "max_iter": max_iter, "checkpoint": state}
            self.solutions[pair] = solution = sinkhorn(
                weights[pair[0]], weights[pair[1]], self.spaces.cost(pair), problem.reg,
                unbalanced=None if problem.rho == BALANCED else problem.rho,
                init=starts.get(pair), **run,
            )  # fmt: skip
            dual = _dual(solution, problem.rho[0])
            value += factor * dual.value
            residual += abs(factor) * dual.residual
            size += abs(factor) * dual.size
        # The dual is concave, so it is short by at most its gradient times the way still to go,
        # and no potential has further to go than the costs range.
        eps = float(np.finfo(np.float32 if single else np.float64).eps)
        return _Estimate(value, residual, residual * self.spaces.largest_cost, eps * size)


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
        weights, logs, marginal = weights[used], logs[used.ravel()], marginal[used]
        potential = reg * (logs - np.log(weights))
        value += weights @ (potential * exprel(-potential / rho))
        residual += np.abs(marginal - weights * np.exp(-potential / rho)).sum()
        size += marginal @ (reg * np.abs(logs) + np.abs(potential))
    return _Dual(float(value), float(residual), float(size))


def _refined(
    terms: _Terms, found: _Estimate, tol: float, max_iter: int, accuracy: float
) -> _Estimate:
    """Lower tol until the estimate is accurate, or cannot be made more so."""
    problem, spaces = terms.problem, terms.spaces
    reg, mass = problem.reg, max(problem.a.sum(), problem.b.sum())
    while found.uncertainty > (allowed := accuracy * abs(found.value)):
        reached = min(tol, found.residual / mass)
        enough = min(allowed / (8 * mass * spaces.largest_cost), reached / 4)
        tol = max(enough, reached * LARGEST_STRIDE, FINEST_DOUBLE)
        if spaces.in_float32 and (tol < FINEST_SINGLE or found.rounding > allowed / 2):
            spaces.use_float64()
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
