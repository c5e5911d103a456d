"""A certified interval around the unregularised transport cost."""

import numpy as np

from ..engine.passes import Field, Method, Pass, Results, Side
from ..kernels.select import c_transform
from ..kernels.tiles import BLOCK, Tile
from .coupling import Coupling
from .rounding import round_plan

SLACK = 2.0**-46  # of the terms' size: covers rounding in the float64 sums behind each bound


def cost_bounds(coupling: Coupling, progress: bool | None) -> tuple[float, float]:
    """Any φ_i + ψ_j ≤ M_ij gives a lower bound, and any plan with the right marginals an upper."""
    upper = round_plan(coupling, progress).value_linear
    problem = coupling.problem
    a, b = problem.weights
    psi = problem.reg * (coupling.potentials[1] - problem.log_weights[1])
    method = Method(_c_transform, (Field(np.minimum),))
    with coupling.reproducible().engine(progress) as engine:
        (phi,), _ = engine.run(Pass("c-transform", method, (), (psi - np.median(psi),)))
        _, (psi,) = engine.run(Pass("c-transform", method, (), (phi,)).transposed())
    slack = SLACK * float(a @ np.abs(phi) + b @ np.abs(psi))
    return float(a @ phi + b @ psi) - slack, upper + slack + SLACK * abs(upper)


def _c_transform(tile: Tile, rows: Side, cols: Side) -> tuple[Results, Results]:
    out = np.full(tile.shape[0], np.inf)
    c_transform(tile, np.empty(BLOCK, tile.dtype), cols.data[0].copy(), out)
    return (out,), ()
