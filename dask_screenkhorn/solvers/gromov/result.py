"""The `Solution` that the last iteration gives, with the energy as its value."""

from dataclasses import replace

import numpy as np

from ...costs.tiled import tiled
from ...logs import log_sum
from ...plans.coupling import Coupling
from ...plans.report import Status
from ...runtime.memory import Needs
from ..job import Job
from ..loop import Loop
from ..solution import Solution
from .descent import Linearised
from .energy import Energy
from .value import direct_cost, energy_terms, squared_distance_cost

MEASURE = "larger of the last change and the marginal error"
LOCAL = ". The optimum is local: another init may lead to a better one"


def solution(job: Job, energy: Energy, loop: Loop[Linearised]) -> Solution:
    last = loop.last.state
    plan, found = last.plan, last.plan.marginals
    shift = np.log(energy.mass) - log_sum(found.log_rows) if energy.has_free_mass else 0.0
    coupling = Coupling(
        plan.problem.with_reg(job.problem.reg), plan.cost.detached(), plan.cost.fingerprint(),
        job.cost.recipe if plan.linear.share else plan.cost.recipe, (found.f, found.g),
        (found.log_rows, found.log_cols), plan.cost.offsets,
        plan.linear if plan.linear.share else None,
    )  # fmt: skip
    coupling = _scaled(coupling, shift)
    quadratic, linear = _values(job, energy, coupling, last)
    mass = float(np.exp(log_sum(coupling.log_marginals[0])))
    entropy, value, scale = -mass * (found.mean_log + log_sum(coupling.log_marginals[0])), None, 1.0
    if energy.has_free_mass:
        log_scale, value = _best_mass(coupling, quadratic + linear, entropy, mass)
        coupling, shift, scale = _scaled(coupling, log_scale), shift + log_scale, np.exp(log_scale)
        quadratic, linear = quadratic * scale**2, linear * scale
        entropy = scale * (entropy - mass * log_scale)
    # The root of the energy is a norm of C_ik - D_jl, so the triangle inequality bounds its error.
    missed = sum(space.missed(coupling.marginal(k)) for k, space in enumerate(energy.spaces))
    missed *= energy.alpha**0.5
    report = job.report(loop.status, measure=MEASURE, error=loop.last.error, deficit=plan.deficit)
    report = replace(
        report, status=report.status + LOCAL, value_linear=float(quadratic + linear), value=value,
        entropy=float(entropy), skipped=float(np.exp(found.log_skipped + shift)),
        distance_error=max(space.error for space in energy.spaces),
        energy_error=float(missed * (2 * np.sqrt(quadratic) + missed)),
    )  # fmt: skip
    if not np.isfinite(report.value_linear + report.entropy + (value or 0)):
        report = replace(report, converged=False, status=Status.OVERFLOW.describe())
    return Solution(coupling, report)


def _scaled(coupling: Coupling, log_factor: float) -> Coupling:
    (f, g), (rows, cols) = coupling.potentials, coupling.log_marginals
    marginals = rows + log_factor, cols + log_factor
    return replace(coupling, potentials=(f + log_factor, g), log_marginals=marginals)


def _values(job: Job, energy: Energy, coupling: Coupling, last: Linearised) -> tuple[float, float]:
    """α times the plan's energy, and 1 - α times what it pays for M, summed pair by pair."""
    (rows, cols), linear = coupling.problem.support, last.plan.linear
    plan, masses = coupling.conditional(0), np.exp(coupling.log_marginals[0])
    marginals = coupling.marginal(0), coupling.marginal(1)
    means = coupling.problem.spread(0, last.means)
    quadratic, T = energy_terms(energy.spaces, marginals, means)
    pairs = [(last.means @ T, energy.spaces[1].A[cols] @ T)]
    if linear.folded and (points := linear.points_of(job.cost)):
        pairs.append((points[0][rows], points[1][cols]))
    tiles = coupling.tiles.on(job.runner, Needs(width=sum(u.shape[1] for u, _ in pairs)))
    spread, *paid = squared_distance_cost(tiles, plan, masses, pairs)
    if linear.share and not linear.folded:
        paid = [linear.share * direct_cost(tiled(job.cost), plan, masses, linear, coupling.offsets)]
    return energy.alpha * (quadratic + spread), sum(paid)


def _best_mass(coupling: Coupling, paid: float, entropy: float, mass: float) -> tuple[float, float]:
    """The log of the best factor t for a plan whose total is free, and the objective there.

    With `paid` as the plan's `value_linear`, the objective is t² (S + R mass (log t - ½)) plus a
    constant, where S is its own objective less the terms in the totals, and R = ρ₁ + ρ₂ + reg.
    """
    problem = coupling.problem
    own, constant = paid - problem.reg * entropy, problem.reg * mass**4
    for rho, logs, weights in zip(
        problem.rho, coupling.log_marginals, problem.log_weights, strict=True
    ):
        shares, some = np.exp(logs), logs > -np.inf
        own += rho * shares[some] @ (logs - weights)[some] - problem.reg * shares @ weights
        constant += rho * np.exp(2 * log_sum(weights))
    stiffness = (sum(problem.rho) + problem.reg) * mass
    log_scale = min(-own / stiffness, 700.0)
    with np.errstate(over="ignore"):
        return log_scale, float(constant / (2 * mass) - stiffness * np.exp(2 * log_scale) / 2)
