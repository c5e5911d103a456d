"""The nearby plan with exact marginals (Altschuler, Weed and Rigollet 2017, Algorithm 2)."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import dask.array as da
import numpy as np

from ..arrays import Array
from ..engine.passes import Method, Pass, Results, Side, total
from ..engine.sums import plan_sums
from ..inputs.problem import BALANCED
from ..kernels.tiles import Tile, dense, subtile
from .coupling import Coupling
from .mapping import averages, features

NOISE = 1e-14  # a shortfall below this share of a weight is rounding in the sums


@dataclass(frozen=True)
class RoundedPlan:
    """A plan with marginals `a` and `b`: the solved one scaled down, plus a rank-one term.

    That term ignores the cost, so it may put mass on a forbidden pair. `value_linear` is then inf.
    """

    _scaled: Coupling = field(repr=False)
    _rank_one: tuple[Array, Array] = field(repr=False)
    value_linear: float

    @cached_property
    def plan(self) -> da.Array:
        """As a lazy float64 Dask array."""
        return self._scaled.lazy(extra=self._rank_one)

    def push(self, x: Any, normalize: bool = False, *, progress: bool | None = None) -> Array:
        """As `Solution.push`."""
        return self._carry(x, 1, normalize, progress)

    def pull(self, y: Any, normalize: bool = False, *, progress: bool | None = None) -> Array:
        """As `Solution.pull`."""
        return self._carry(y, 0, normalize, progress)

    def _carry(self, values: Any, axis: int, normalize: bool, progress: bool | None) -> Array:
        scaled, problem = self._scaled, self._scaled.problem
        matrix, shape = features(scaled, values, axis)
        out = averages(scaled, matrix, axis, progress, double=True)
        out *= np.exp(scaled.log_marginals[axis])[:, None]
        out += np.outer(self._rank_one[axis], self._rank_one[1 - axis] @ matrix)
        if normalize:
            out /= np.exp(problem.log_weights[axis])[:, None]
        out = problem.spread(axis, out, 0.0)
        return out.reshape(len(out), *shape)


def round_plan(coupling: Coupling, progress: bool | None) -> RoundedPlan:
    """Scale down the rows that are too heavy, then the columns, and spread what is missing."""
    problem, (f, g) = coupling.problem, coupling.potentials
    if problem.rho != BALANCED:
        raise ValueError("an unbalanced plan is not meant to have marginals a and b")
    log_a, log_b = problem.log_weights
    with coupling.engine(progress) as engine:
        sums = partial(plan_sums, engine, reg=problem.reg, name="round", double=True)
        single = coupling.cost.dtype == np.float32  # its stored marginals have only 7 digits
        log_rows = sums(f, g).log_rows if single else coupling.log_marginals[0]
        f = f + np.minimum(log_a - log_rows, 0)
        g = g + np.minimum(log_b - sums(f, g).log_cols, 0)
        final = sums(f, g)
        left, right = _shortfall(log_a, final.log_rows), _shortfall(log_b, final.log_cols)
        right = right / (right.sum() or 1)
        method = Method(_bilinear, (total(np.add),))
        (spread,), _ = engine.run(Pass("round", method, (left,), (right,)))
    scaled = replace(coupling, potentials=(f, g), log_marginals=(final.log_rows, final.log_cols))
    value = float(np.exp(final.log_rows) @ final.mean_cost + spread)
    return RoundedPlan(scaled, (left, right), value)


def _shortfall(log_weights: Array, log_marginal: Array) -> Array:
    share = -np.expm1(np.minimum(log_marginal - log_weights, 0))
    return np.where(share > NOISE, share * np.exp(log_weights), 0)


def _bilinear(tile: Tile, rows: Side, cols: Side) -> tuple[Results, Results]:
    i, j = np.flatnonzero(rows.data[0]), np.flatnonzero(cols.data[0])
    costs = dense(subtile(tile, i, j))
    if costs.max(initial=0) == np.inf:
        return (np.inf,), ()
    return (rows.data[0][i] @ costs @ cols.data[0][j],), ()
