"""The nearby plan with exact marginals (Altschuler, Weed and Rigollet 2017, Algorithm 2).

It is diag(x) Q diag(y) + left rightᵀ, where Q is the solved plan with rows that sum to 1. Every
pass makes Q's entries in the same way and in float64, so rounding in them cannot upset the sums.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..arrays import Array, Pick
from ..costs.cost import Cost
from ..costs.passes.marginals import Request
from ..costs.passes.products import Conditional, plan_tile, product
from ..costs.ranges import sampled_range
from ..costs.tiled import TiledCost
from ..io.labels import Carried, Values
from ..kernels.pairs import PairTile
from ..kernels.tiles import Tile, dense, subtile
from ..problem import BALANCED
from ..runtime.memory import Needs
from ..runtime.passes import COLS, ROWS, WHOLE, Pass, Results, Side, summed
from .coupling import Coupling
from .images import carry_shaped
from .mapping import features
from .operators import PlanOperator

if TYPE_CHECKING:
    import dask.array as da

NOISE = 1e-14  # a shortfall below this share of a weight is rounding in the sums


@dataclass(eq=False)
class RoundedPlan(PlanOperator):
    """A plan with marginals `a` and `b`: the solved one scaled down, plus a rank-one term.

    That term ignores the cost, so it may put mass on a forbidden pair. `value_linear` is then inf.
    """

    _coupling: Coupling = field(repr=False)
    _scalings: tuple[Array, Array] = field(repr=False)
    _rank_one: tuple[Array, Array] = field(repr=False)
    _marginals: tuple[Array, Array] = field(repr=False)
    value_linear: float

    def __post_init__(self) -> None:
        super().__init__(self._coupling.problem.shape)

    @cached_property
    def plan(self) -> "da.Array":
        """As a lazy float64 Dask array."""
        problem, plan = self._coupling.problem, self._coupling.conditional(0)
        rows, cols = (
            {
                name: problem.spread(axis, getattr(plan, name), -np.inf),
                "scale": problem.spread(axis, self._scalings[axis]),
                "extra": problem.spread(axis, self._rank_one[axis]),
            }
            for axis, name in enumerate("fg")
        )
        return self._coupling.tiles.lazy(partial(_block, problem.reg), rows, cols, dtype=np.float64)

    def push(self, x: Values, normalize: bool = False, *, progress: bool | None = None) -> Carried:
        """As `Solution.push`."""
        return self._carry(x, 1, normalize, progress)

    def pull(self, y: Values, normalize: bool = False, *, progress: bool | None = None) -> Carried:
        """As `Solution.pull`."""
        return self._carry(y, 0, normalize, progress)

    def _carry(self, values: Any, axis: int, normalize: bool, progress: bool | None) -> Any:
        carry = partial(self._product, axis=axis, normalize=normalize, progress=progress)
        return carry_shaped(carry, values, (problem := self._coupling.problem, problem), axis)

    def _times(self, matrix: Array, axis: int) -> Array:
        return self._product(matrix, axis, False, None)

    def _product(self, values: Any, axis: int, normalize: bool, progress: bool | None) -> Array:
        coupling, problem = self._coupling, self._coupling.problem
        matrix, shape = features(problem, values, axis)
        scaled = matrix * self._scalings[1 - axis][:, None]
        with _opened(coupling, progress, matrix.shape[1]) as cost:
            # Tiles are not skipped, since a column's scale may magnify entries that its rows lose.
            multiply = partial(product, cost) if isinstance(cost, TiledCost) else cost.apply
            out = multiply(coupling.conditional(0), scaled, axis).values
        out *= self._scalings[axis][:, None]
        out += np.outer(self._rank_one[axis], self._rank_one[1 - axis] @ matrix)
        if normalize:
            out /= np.where(self._marginals[axis] > 0, self._marginals[axis], 1)[:, None]
        out = problem.spread(axis, out)
        return out.reshape(len(out), *shape)


def round_plan(coupling: Coupling, progress: bool | None) -> RoundedPlan:
    """Scale down the rows that are too heavy, then the columns, and spread what is missing."""
    problem, plan = coupling.problem, coupling.conditional(0)
    if problem.rho != BALANCED:
        raise ValueError("an unbalanced plan is not meant to have marginals a and b")
    if problem.partial:
        raise ValueError(
            "a partial plan is not meant to have marginals a and b, so it has no rounding and no "
            "bounds. For the exact plan and its cost, call emd with the same arguments"
        )
    coupling, (a, b) = coupling.reproducible(), problem.weights
    with _opened(coupling, progress) as cost:
        x, y = np.exp(coupling.log_marginals[0]), np.ones(len(b))
        x = x * (a / np.maximum(_scaled_sums(cost, plan, x, y).rows, a))
        y = b / np.maximum(_scaled_sums(cost, plan, x, y).cols, b)
        scaled = _scaled_sums(cost, plan, x, y)
        left, right = _shortfall(a, scaled.rows), _shortfall(b, scaled.cols)
        spare = left if problem.capped == 0 else right
        spare /= spare.sum() or 1
        value = scaled.cost + _rank_one_cost(cost, left, right)
    a = scaled.rows + left * right.sum() if problem.capped == 0 else a
    b = scaled.cols + right * left.sum() if problem.capped == 1 else b
    return RoundedPlan(coupling, (x, y), (left, right), (a, b), value)


def _opened(
    coupling: Coupling, progress: bool | None, width: int = 1
) -> AbstractContextManager[Cost]:
    """The cost itself if its products are quick, and else its tiles."""
    cost = coupling.cost if coupling.cost.has_products else coupling.tiles
    return cost.open(Needs(width=width), progress)


def _shortfall(weights: Array, marginal: Array) -> Array:
    return np.where(weights - marginal > NOISE * weights, weights - marginal, 0)


def _block(reg: float, tile: Tile, rows: Side, cols: Side) -> Array:
    block = plan_tile(reg, tile, rows, cols, np.float64)
    block[rows["f"] == -np.inf] = block[:, cols["g"] == -np.inf] = 0  # whatever their costs are
    return block * rows["scale"][:, None] * cols["scale"] + np.outer(rows["extra"], cols["extra"])


def linear_value(coupling: Coupling) -> float:
    """⟨P, M⟩, summed pair by pair with the cost's offsets put back."""
    x, y = np.exp(coupling.log_marginals[0]), np.ones(len(coupling.potentials[1]))
    with coupling.open(False) as tiles:
        return _scaled_sums(tiles, coupling.conditional(0), x, y).cost


class _Scaled(NamedTuple):
    """The marginals and the cost of diag(x) P diag(y)."""

    rows: Array
    cols: Array
    cost: float


def _summed_by(cost: Cost, f: Array, g: Array, reg: float, x: Array, y: Array) -> _Scaled:
    """As `_scaled_sums`, from the marginals that a cost finds by its own means."""
    with np.errstate(divide="ignore"):
        found = cost.marginals(Request(f + np.log(x), g + np.log(y), reg, "round"))
    rows = np.exp(found.log_rows)
    return _Scaled(rows, np.exp(found.log_cols), float(rows.sum() * found.mean_cost))


def _scaled_sums(cost: Cost, plan: Conditional, x: Array, y: Array) -> _Scaled:
    if not isinstance(cost, TiledCost):
        return _summed_by(cost, plan.f, plan.g, plan.reg, x, y)
    fields = {"rows": summed(ROWS), "cols": summed(COLS), "cost": summed(WHOLE)}
    rows, cols = _with_offsets(cost, {"f": plan.f, "scale": x}, {"g": plan.g, "scale": y})
    return _Scaled(**cost.run(Pass("round", partial(_scaled, plan.reg), fields, rows, cols)))


def _scaled(reg: float, tile: Tile, rows: Side, cols: Side) -> Results:
    x, y, plan = rows["scale"], cols["scale"], plan_tile(reg, tile, rows, cols, np.float64)
    results = {"rows": x * (plan @ y), "cols": y * (x @ plan)}
    entries = plan.data if isinstance(tile, PairTile) else plan
    np.multiply(entries, _true_costs(tile, rows, cols), out=entries, where=entries > 0)
    return results | {"cost": float(x @ (plan @ y))}


def _rank_one_cost(cost: Cost, left: Array, right: Array) -> float:
    """leftᵀ M right, which is inf if it puts mass on a forbidden pair."""
    if not isinstance(cost, TiledCost):  # it is the plan at a reg that dwarfs every cost
        if not (left.any() and right.any()):
            return 0.0
        flat = 2.0**60 * (sampled_range(cost) or 1)
        return _summed_by(cost, 0 * left, 0 * right, flat, left, right).cost
    rows, cols = _with_offsets(cost, {"mass": left}, {"mass": right})
    return float(cost.run(Pass("round", _bilinear, {"cost": summed(WHOLE)}, rows, cols))["cost"])


def _bilinear(tile: Tile, rows: Side, cols: Side) -> Results:
    i, j = np.flatnonzero(rows["mass"]), np.flatnonzero(cols["mass"])
    if isinstance(tile, PairTile):
        costs = tile.matrix(_true_costs(tile, rows, cols))
        forbidden = len(tile.subtile(i, j).costs) < len(i) * len(j)
        return {"cost": np.inf if forbidden else rows["mass"] @ (costs @ cols["mass"])}
    costs = _true_costs(tile, rows, cols, i, j)
    forbidden = costs.max(initial=0) == np.inf
    return {"cost": np.inf if forbidden else rows["mass"][i] @ costs @ cols["mass"][j]}


def _with_offsets(tiles: TiledCost, *sides: dict[str, Array]) -> list[dict[str, Array]]:
    offsets = tiles.offsets
    return [own | {"offset": offsets[axis]} if offsets else own for axis, own in enumerate(sides)]


def _true_costs(
    tile: Tile, rows: Side, cols: Side, i: Pick = slice(None), j: Pick = slice(None)
) -> Array:
    """The costs with their offsets put back: a matrix, or a vector for a list of pairs."""
    costs = tile.costs if isinstance(tile, PairTile) else dense(subtile(tile, i, j))
    if "offset" not in rows.vectors:
        return costs
    down, across = (tile.rows, tile.cols) if isinstance(tile, PairTile) else ((i, None), j)
    return np.asarray(costs + (rows["offset"][down] + cols["offset"][across]))
