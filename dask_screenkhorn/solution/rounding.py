"""The nearby plan with exact marginals (Altschuler, Weed and Rigollet 2017, Algorithm 2).

It is diag(x) Q diag(y) + left rightᵀ, where Q is the solved plan with rows that sum to 1. Every
pass makes Q's entries in the same way and in float64, so rounding in them cannot upset the sums.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import dask.array as da
import numpy as np

from ..arrays import Array
from ..engine.lazy import lazy_matrix
from ..engine.passes import SUM, Method, Pass, Results, Side, total
from ..kernels.tiles import Tile, dense, subtile
from ..transport.problem import BALANCED
from .coupling import Coupling, plan_tile
from .mapping import features, product

NOISE = 1e-14  # a shortfall below this share of a weight is rounding in the sums


@dataclass(frozen=True)
class RoundedPlan:
    """A plan with marginals `a` and `b`: the solved one scaled down, plus a rank-one term.

    That term ignores the cost, so it may put mass on a forbidden pair. `value_linear` is then inf.
    """

    _coupling: Coupling = field(repr=False)
    _scalings: tuple[Array, Array] = field(repr=False)
    _rank_one: tuple[Array, Array] = field(repr=False)
    value_linear: float

    @cached_property
    def plan(self) -> da.Array:
        """As a lazy float64 Dask array."""
        problem, potentials = self._coupling.problem, self._coupling.conditional(0)
        rows, cols = (
            (
                problem.spread(axis, potentials[axis], -np.inf),
                problem.spread(axis, self._scalings[axis], 0.0),
                problem.spread(axis, self._rank_one[axis], 0.0),
            )
            for axis in (0, 1)
        )
        block = partial(_block, problem.reg)
        return lazy_matrix(self._coupling.cost, block, rows, cols, dtype=np.float64)

    def push(self, x: Any, normalize: bool = False, *, progress: bool | None = None) -> Array:
        """As `Solution.push`."""
        return self._carry(x, 1, normalize, progress)

    def pull(self, y: Any, normalize: bool = False, *, progress: bool | None = None) -> Array:
        """As `Solution.pull`."""
        return self._carry(y, 0, normalize, progress)

    def _carry(self, values: Any, axis: int, normalize: bool, progress: bool | None) -> Array:
        coupling, problem = self._coupling, self._coupling.problem
        matrix, shape = features(coupling, values, axis)
        scaled = matrix * self._scalings[1 - axis][:, None]
        out = product(coupling, coupling.conditional(0), scaled, axis, progress)
        out *= self._scalings[axis][:, None]
        out += np.outer(self._rank_one[axis], self._rank_one[1 - axis] @ matrix)
        if normalize:
            out /= problem.weights[axis][:, None]
        out = problem.spread(axis, out, 0.0)
        return out.reshape(len(out), *shape)


def round_plan(coupling: Coupling, progress: bool | None) -> RoundedPlan:
    """Scale down the rows that are too heavy, then the columns, and spread what is missing."""
    problem, (f, g) = coupling.problem, coupling.conditional(0)
    if problem.rho != BALANCED:
        raise ValueError("an unbalanced plan is not meant to have marginals a and b")
    coupling = coupling.reproducible()
    (a, b), summing = problem.weights, Method(partial(_sums, problem.reg), (SUM, SUM), (SUM,))
    with coupling.engine(progress) as engine:

        def sums(x: Array, y: Array) -> tuple[Array, Array, float]:
            (rows, costs), (cols,) = engine.run(Pass("round", summing, (f, x), (g, y)))
            return rows, cols, float(costs.sum())

        x, y = np.exp(coupling.log_marginals[0]), np.ones(len(b))
        x = x * (a / np.maximum(sums(x, y)[0], a))
        y = b / np.maximum(sums(x, y)[1], b)
        rows, cols, value = sums(x, y)
        left, right = _shortfall(a, rows), _shortfall(b, cols)
        right /= right.sum() or 1
        spreading = Pass("round", Method(_bilinear, (total(np.add),)), (left,), (right,))
        (spread,), _ = engine.run(spreading)
    return RoundedPlan(coupling, (x, y), (left, right), value + float(spread))


def _shortfall(weights: Array, marginal: Array) -> Array:
    return np.where(weights - marginal > NOISE * weights, weights - marginal, 0)


def _sums(reg: float, tile: Tile, rows: Side, cols: Side) -> tuple[Results, Results]:
    x, y, Q = rows.data[1], cols.data[1], plan_tile(reg, tile, rows, cols, np.float64)
    by_row, by_col = x * (Q @ y), y * (x @ Q)
    np.multiply(Q, dense(tile), out=Q, where=Q > 0)
    return (by_row, x * (Q @ y)), (by_col,)


def _bilinear(tile: Tile, rows: Side, cols: Side) -> tuple[Results, Results]:
    i, j = np.flatnonzero(rows.data[0]), np.flatnonzero(cols.data[0])
    costs = dense(subtile(tile, i, j))
    if costs.max(initial=0) == np.inf:
        return (np.inf,), ()
    return (rows.data[0][i] @ costs @ cols.data[0][j],), ()


def _block(reg: float, tile: Tile, rows: Side, cols: Side) -> Array:
    (f, x, left), (g, y, right) = rows.data, cols.data
    block = plan_tile(reg, tile, rows, cols, np.float64)
    block[f == -np.inf] = block[:, g == -np.inf] = 0  # whatever their costs are
    return block * x[:, None] * y + np.outer(left, right)
