"""`gromov_wasserstein`."""

import copy
from dataclasses import replace
from numbers import Real
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ...checks import make_problem
from ...costs.cost import Cost
from ...costs.opening import CostLike, as_cost
from ...costs.points.metrics import Metric
from ...costs.points.pointcloud import PointCloud
from ...costs.points.reading import PointsLike
from ...costs.tiled import tiled
from ...io.labels import Labels, are_named
from ...io.location import is_url
from ...options import RunOptions, checks_keywords, complete
from ...plans.report import GROMOV
from ...plans.result import Result
from ...problem import Penalties, Problem, Weights
from ..job import running, warn_unconverged, with_workdir
from ..sinkhorn.sampling import sinkhorn_needs
from ..solution import Solution
from .descent import Descent
from .energy import Energy
from .inputs import Within, within
from .result import solution


@checks_keywords
def gromov_wasserstein(
    X: PointsLike | CostLike,
    Y: PointsLike | CostLike,
    reg: float,
    a: Weights = None,
    b: Weights = None,
    *,
    M: CostLike | None = None,
    alpha: float = 1.0,
    metric: Metric | None = None,
    unbalanced: Penalties = None,
    mass: float | None = None,
    init: Result[Any] | ArrayLike | None = None,
    **run: Unpack[RunOptions],
) -> Solution:
    """Match two clouds, which may differ in dimension, by the distances C and D within each::

        minimise α Σ (C_ik - D_jl)² P_ij P_kl + (1 - α) ⟨P, M⟩ + reg KL(P | abᵀ)

    The first two terms are `value_linear`. The problem is not convex, so **the optimum is local**.
    It is the best that many starts find on a coarse copy of the problem, followed from there while
    reg comes down by stages. The same call always gives the same one.

    Parameters
    ----------
    X, Y
        Points, as for `PointCloud`, or distances if `metric` is "precomputed". An AnnData stands
        for its `X`, so pass `adata.obsm["spatial"]` for its coordinates.
    reg
        In the units of C², which by default is the points' distance to the fourth power.
    M, alpha
        For the fused problem, a cost between the clouds in any form, and α below 1.
    metric
        The distance within each cloud. It is any of `PointCloud`'s, and by default "sqeuclidean".
        "geodesic" is the shortest path through each point's 15 nearest neighbours, or through a
        graph that is given as a square sparse matrix of its edges' lengths. With "precomputed", X
        and Y are symmetric matrices in any form that M may have.

        Under any metric but "sqeuclidean", a cloud of over 512 points has its distances
        approximated. The result's `distance_error` is the measured relative error of that, and
        `value_linear` is within `energy_error` of the true one.
    mass
        The total to move. Both sides' weights are then upper limits.
    unbalanced
        ρ, or a pair, in the units of reg. A side with `inf` is exact, and the other adds ρ KL(its
        marginal | its weights) to the objective, so `(inf, 0)` is the semi-relaxed problem. If
        neither is exact, the plan's total m is free, and the objective is that of Séjourné, Vialard
        and Peyré::

            α Σ (C_ik - D_jl)² P_ij P_kl + (1 - α) (m / w) ⟨P, M⟩
            + (ρ₁ KL⊗(P1 | a) + ρ₂ KL⊗(Pᵀ1 | b) + reg KL⊗(P | abᵀ)) / 2w

        Here KL⊗(p | a) is KL(p ⊗ p | a ⊗ a), and w is √(Σa Σb), which by default is 1. Every term
        is of second degree in P, so a large M makes the plan lighter but never empty.
    init
        The plan to start from: an earlier result, or an n × m array. There is then no search, and
        there are no stages.
    tol
        It stops once an iteration changes the plan's moments, such as Xᵀ P Y, by less than this
        share, and the marginal error is within it too.

    The other arguments are as for `sinkhorn`, and an iteration is one whole entropic solve.
    """
    stores = (M, X, Y) if isinstance(metric, str) and metric == "precomputed" else (M,)
    run = complete(run, next(filter(is_url, stores), None))
    if not (isinstance(alpha, Real) and 0 <= float(alpha) <= 1):
        raise ValueError(f"alpha must be a number from 0 to 1, not {alpha!r}")
    if (M is None) != (alpha == 1):
        raise ValueError("M and an alpha below 1 go together: alpha=1 gives M no weight")
    x, y = (within(own, name, metric, run["storage_options"]) for own, name in ((X, "X"), (Y, "Y")))
    base = _between(x, y, M, run)
    problem = _problem(a, b, base, reg, unbalanced, mass)
    identity = () if run["checkpoint"] is None else (x.identity(problem.a), y.identity(problem.b))
    needs = with_workdir(replace(sinkhorn_needs(problem, modest=True), revisits=False), run)
    with running(GROMOV, problem, run, None, *identity, float(alpha)) as job:
        spaces = x.space(problem.a, job.runner, needs), y.space(problem.b, job.runner, needs)
        held = sum(space.A.nbytes for space in spaces)
        needs = replace(
            needs, width=max(len(own.J) for own in spaces), driver=needs.driver + 4 * held
        )
        job.use(tiled(base.prepared(problem.reg, job.runner)), needs, any_order=False)
        energy = Energy(spaces, job.problem, float(alpha))
        found = solution(job, energy, job.loop(Descent(job, needs, energy, init)))
    warn_unconverged(found)
    return found


def _problem(a: Weights, b: Weights, M: Cost, reg: float, unbalanced: Any, mass: Any) -> Problem:
    """Check the problem, in which one side's penalty may be 0."""
    pair = tuple(unbalanced) if np.ndim(unbalanced) == 1 else ()
    if not any(
        unpriced := [isinstance(rho, Real) and rho is not False and rho == 0 for rho in pair]
    ):
        return make_problem(a, b, M, reg, unbalanced, mass=mass)
    if all(unpriced):
        raise ValueError("unbalanced may be 0 on one side, but then nothing holds the other")
    stand_in: Any = tuple(1.0 if free else rho for rho, free in zip(pair, unpriced, strict=True))
    problem = make_problem(a, b, M, reg, stand_in, mass=mass)
    return replace(problem, rho=(0.0, problem.rho[1]) if unpriced[0] else (problem.rho[0], 0.0))


def _between(x: Within, y: Within, M: Any, run: RunOptions) -> Cost:
    """M with the points' labels. Without M it is a cost of zeros, in the points' precision."""
    if M is None:
        M = PointCloud(np.zeros(x.size, x.dtype), np.zeros(y.size, y.dtype))
    base = copy.copy(as_cost(M, run["storage_options"]))
    if base.shape != (x.size, y.size):
        raise ValueError(f"M has shape {base.shape}, but X has {x.size} points and Y {y.size}")
    rows, cols = map(_same_order, (x.labels, y.labels), base.labels, "XY")
    base.labels = rows, cols
    return base


def _same_order(own: Labels | None, of_cost: Labels | None, name: str) -> Labels | None:
    if not (own and of_cost and are_named(own) and are_named(of_cost)):
        return own if are_named(own) else of_cost or own
    if not own.index.equals(of_cost.index):
        raise ValueError(f"{name} and M label their points differently; put them in one order")
    return own
