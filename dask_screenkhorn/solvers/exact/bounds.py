"""A certified interval around the unregularised transport cost."""

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost, restored
from ...costs.passes.pricing import Arcs, Search, width
from ...costs.passes.shifts import Shifts
from ...costs.tiled import TiledCost
from ...kernels import select
from ...kernels.pairs import PairTile
from ...kernels.tiles import BLOCK, Tile
from ...plans.coupling import Coupling
from ...plans.rounding import round_plan
from ...runtime.memory import Needs
from ...runtime.passes import ROWS, Field, Pass, Results, Side
from .network import Network, driver_bytes

SLACK = 2.0**-46  # of the terms' size: covers rounding in the float64 sums behind each bound


def cost_bounds(coupling: Coupling, progress: bool | None) -> tuple[float, float]:
    """Any φ_i + ψ_j ≤ M_ij gives a lower bound, and any plan with the right marginals an upper."""
    upper = round_plan(coupling, progress).value_linear
    problem, coupling = coupling.problem, coupling.reproducible()
    (a, b), first = problem.weights, int(problem.capped == 0)
    duals = [problem.reg * (coupling.potentials[k] - problem.log_weights[k]) for k in (0, 1)]
    if problem.capped is None:
        duals[1] -= np.median(duals[1])
    quick = coupling.cost.has_products
    with coupling.cost.open(Needs(), progress) if quick else coupling.open(progress) as cost:
        for axis in (first, 1 - first):
            least = least_costs(cost, duals[1 - axis], axis)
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
    with coupling.cost.open(needs, progress) as cost:
        network = Network(cost, problem, duals, problem.reg)
        network.price()
        plan = network.solve()
    (rows, cols, costs), offsets = plan.arcs, coupling.offsets
    paid = offsets.rows[rows] + offsets.cols[cols] if offsets else 0.0
    return plan._replace(arcs=Arcs(rows, cols, costs + paid)).cost


def least_costs(cost: Cost, potential: Array, axis: int) -> Array:
    """For each line along `axis`, the least of its costs less the other side's potential.

    The cost is bound to a scheduler. It is made of tiles, or else `has_products`.
    """
    if not isinstance(cost, TiledCost):
        own, other = np.zeros(cost.shape[axis]), np.zeros(len(potential))
        none = Shifts.none(len(own), len(other))
        return cost.c_transform(Search(axis, own, potential, (own, other), 0.0, 0.0, 0, none))[0]
    fields = {"least": Field(ROWS, np.minimum, np.inf)}
    work = Pass("c-transform", _least, fields, {}, {"potential": potential})
    return np.asarray(cost.run(work.transposed() if axis else work)["least"])


def _least(tile: Tile, rows: Side, cols: Side) -> Results:
    if isinstance(tile, PairTile):
        return {"least": -tile.maxima(0, cols["potential"][tile.cols] - tile.costs)}
    out = np.full(tile.shape[0], np.inf)
    select.c_transform(tile, np.empty(BLOCK, tile.dtype), cols["potential"].copy(), out)
    return {"least": out}
