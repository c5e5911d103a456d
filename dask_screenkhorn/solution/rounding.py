"""The nearby plan with exact marginals (Altschuler, Weed and Rigollet 2017, Algorithm 2).

It is diag(x) Q diag(y) + left rightᵀ, where Q is the solved plan with rows that sum to 1. Every
pass makes Q's entries in the same way and in float64, so rounding in them cannot upset the sums.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..engine.passes import Side
from ..io.labels import carry_labelled
from ..kernels.tiles import Tile
from ..transport.pricing import rank_one_cost, scaled_sums
from ..transport.problem import BALANCED
from ..transport.products import plan_tile, product
from .coupling import Coupling
from .mapping import features

if TYPE_CHECKING:
    import dask.array as da

NOISE = 1e-14  # a shortfall below this share of a weight is rounding in the sums


@dataclass(frozen=True)
class RoundedPlan:
    """A plan with marginals `a` and `b`: the solved one scaled down, plus a rank-one term.

    That term ignores the cost, so it may put mass on a forbidden pair. `value_linear` is then inf.
    """

    _coupling: Coupling = field(repr=False)
    _scalings: tuple[Array, Array] = field(repr=False)
    _rank_one: tuple[Array, Array] = field(repr=False)
    _marginals: tuple[Array, Array] = field(repr=False)
    value_linear: float

    @cached_property
    def plan(self) -> "da.Array":
        """As a lazy float64 Dask array."""
        problem, plan = self._coupling.problem, self._coupling.conditional(0)
        rows, cols = (
            {
                name: problem.spread(axis, getattr(plan, name), -np.inf),
                "scale": problem.spread(axis, self._scalings[axis], 0.0),
                "extra": problem.spread(axis, self._rank_one[axis], 0.0),
            }
            for axis, name in enumerate("fg")
        )
        return self._coupling.blockwise(partial(_block, problem.reg), rows, cols, dtype=np.float64)

    def push(self, x: Any, normalize: bool = False, *, progress: bool | None = None) -> Any:
        """As `Solution.push`."""
        return self._carry(x, 1, normalize, progress)

    def pull(self, y: Any, normalize: bool = False, *, progress: bool | None = None) -> Any:
        """As `Solution.pull`."""
        return self._carry(y, 0, normalize, progress)

    def _carry(self, values: Any, axis: int, normalize: bool, progress: bool | None) -> Any:
        carry = partial(self._product, axis=axis, normalize=normalize, progress=progress)
        return carry_labelled(carry, values, self._coupling.problem.labels, axis)

    def _product(self, values: Any, axis: int, normalize: bool, progress: bool | None) -> Array:
        coupling, problem = self._coupling, self._coupling.problem
        matrix, shape = features(problem, values, axis)
        scaled = matrix * self._scalings[1 - axis][:, None]
        with coupling.passes(progress, matrix.shape[1], reorder=False) as passes:
            out = product(passes, coupling.conditional(0), scaled, axis, skip=False).values
        out *= self._scalings[axis][:, None]
        out += np.outer(self._rank_one[axis], self._rank_one[1 - axis] @ matrix)
        if normalize:
            out /= np.where(self._marginals[axis] > 0, self._marginals[axis], 1)[:, None]
        out = problem.spread(axis, out, 0.0)
        return out.reshape(len(out), *shape)


def round_plan(coupling: Coupling, progress: bool | None) -> RoundedPlan:
    """Scale down the rows that are too heavy, then the columns, and spread what is missing."""
    problem, plan = coupling.problem, coupling.conditional(0)
    if problem.rho != BALANCED:
        raise ValueError("an unbalanced plan is not meant to have marginals a and b")
    coupling, (a, b) = coupling.reproducible(), problem.weights
    with coupling.passes(progress, reorder=False) as passes:
        x, y = np.exp(coupling.log_marginals[0]), np.ones(len(b))
        x = x * (a / np.maximum(scaled_sums(passes, plan, x, y).rows, a))
        y = b / np.maximum(scaled_sums(passes, plan, x, y).cols, b)
        scaled = scaled_sums(passes, plan, x, y)
        left, right = _shortfall(a, scaled.rows), _shortfall(b, scaled.cols)
        spare = left if problem.capped == 0 else right
        spare /= spare.sum() or 1
        value = scaled.cost + rank_one_cost(passes, left, right) + coupling.paid(a, b)
    a = scaled.rows + left * right.sum() if problem.capped == 0 else a
    b = scaled.cols + right * left.sum() if problem.capped == 1 else b
    return RoundedPlan(coupling, (x, y), (left, right), (a, b), value)


def _shortfall(weights: Array, marginal: Array) -> Array:
    return np.where(weights - marginal > NOISE * weights, weights - marginal, 0)


def _block(reg: float, tile: Tile, rows: Side, cols: Side) -> Array:
    block = plan_tile(reg, tile, rows, cols, np.float64)
    block[rows["f"] == -np.inf] = block[:, cols["g"] == -np.inf] = 0  # whatever their costs are
    return block * rows["scale"][:, None] * cols["scale"] + np.outer(rows["extra"], cols["extra"])
