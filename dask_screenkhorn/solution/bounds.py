"""A certified interval around the unregularised transport cost."""

import numpy as np

from ..transport.offsets import restored
from ..transport.pricing import c_transform
from .coupling import Coupling
from .rounding import round_plan

SLACK = 2.0**-46  # of the terms' size: covers rounding in the float64 sums behind each bound


def cost_bounds(coupling: Coupling, progress: bool | None) -> tuple[float, float]:
    """Any φ_i + ψ_j ≤ M_ij gives a lower bound, and any plan with the right marginals an upper."""
    upper = round_plan(coupling, progress).value_linear
    problem = coupling.problem
    a, b = problem.weights
    psi = problem.reg * (coupling.potentials[1] - problem.log_weights[1])
    with coupling.reproducible().passes(progress, reorder=False) as passes:
        phi = c_transform(passes, psi - np.median(psi), 0)
        psi = c_transform(passes, phi, 1)
    phi, psi = restored((phi, psi), coupling.offsets, 1.0)
    slack = SLACK * float(a @ np.abs(phi) + b @ np.abs(psi))
    return float(a @ phi + b @ psi) - slack, upper + slack + SLACK * abs(upper)
