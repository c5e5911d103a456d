"""A certified interval around the unregularised transport cost."""

import numpy as np

from ..arrays import Array
from ..engine.memory import Needs
from ..transport.arcs import width
from ..transport.network import Network, driver_bytes
from ..transport.offsets import restored
from ..transport.pricing import c_transform
from .coupling import Coupling
from .rounding import round_plan

SLACK = 2.0**-46  # of the terms' size: covers rounding in the float64 sums behind each bound


def cost_bounds(coupling: Coupling, progress: bool | None) -> tuple[float, float]:
    """Any φ_i + ψ_j ≤ M_ij gives a lower bound, and any plan with the right marginals an upper."""
    upper = round_plan(coupling, progress).value_linear
    problem, coupling = coupling.problem, coupling.reproducible()
    (a, b), first = problem.weights, int(problem.capped == 0)
    duals = [problem.reg * (coupling.potentials[k] - problem.log_weights[k]) for k in (0, 1)]
    if problem.capped is None:
        duals[1] -= np.median(duals[1])
    with coupling.passes(progress, reorder=False) as passes:
        for axis in (first, 1 - first):
            least = c_transform(passes, duals[1 - axis], axis)
            duals[axis] = np.minimum(least, 0) if axis == problem.capped else least
    if upper == np.inf:
        upper = _sparse_cost(coupling, (duals[0], duals[1]), progress)
    phi, psi = restored((duals[0], duals[1]), coupling.offsets, 1.0)
    slack = SLACK * float(a @ np.abs(phi) + b @ np.abs(psi))
    return float(a @ phi + b @ psi) - slack, upper + slack + SLACK * abs(upper)


def _sparse_cost(coupling: Coupling, duals: tuple[Array, Array], progress: bool | None) -> float:
    """The cost of a plan that avoids the forbidden pairs, or inf if there is none."""
    problem = coupling.problem
    shape = len(duals[0]), len(duals[1])
    needs = Needs(width=width(shape), driver=driver_bytes(shape))
    with coupling.operator.open(needs, progress, reorder=False) as passes:
        network = Network(passes, problem, duals, problem.reg)
        network.price()
        plan = network.solve()
    return plan.cost + coupling.paid(*problem.weights)
