"""Checking a problem's cost, weights and parameters before any work."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..engine.memory import check_size
from ..errors import AccuracyWarning
from ..io.arguments import positive, warn_caller
from ..io.arrays import finite_array
from ..io.labels import UNLABELLED, Labels, Pair, aligned, are_named, labels_of

# Totals that differ by less than this share are taken to differ by rounding.
MASS_TOLERANCE = 1e-5
BALANCED = (math.inf, math.inf)


@dataclass(frozen=True)
class Problem:
    """Weights and parameters. Points of zero weight take no part in a solve."""

    a: Array
    b: Array
    reg: float
    rho: tuple[float, float] = BALANCED
    labels: Pair = UNLABELLED

    @cached_property
    def support(self) -> tuple[Array, Array]:
        return np.flatnonzero(self.a), np.flatnonzero(self.b)

    @cached_property
    def weights(self) -> tuple[Array, Array]:
        """On the support."""
        return self.a[self.support[0]], self.b[self.support[1]]

    @cached_property
    def log_weights(self) -> tuple[Array, Array]:
        return np.log(self.weights[0]), np.log(self.weights[1])

    def rescaled(self, f: Array, g: Array, reg: float) -> tuple[Array, Array]:
        """Potentials for another `reg`, made ours. They keep their value in units of cost."""
        (log_a, log_b), ratio = self.log_weights, reg / self.reg
        return log_a + ratio * (f - log_a), log_b + ratio * (g - log_b)

    def with_reg(self, reg: float) -> "Problem":
        return self if reg == self.reg else replace(self, reg=reg)

    def spread(self, axis: int, values: Array, fill: float) -> Array:
        """Values on one side's support, placed among all of that side's points."""
        size = len((self.a, self.b)[axis])
        if len(values) == size:
            return values
        out = np.full((size, *values.shape[1:]), fill, values.dtype)
        out[self.support[axis]] = values
        return out


def make_problem(a: Any, b: Any, M: Any, reg: Any, unbalanced: Any = None) -> Problem:
    """Check the arguments that define a problem. `b` is scaled to `a`'s total if that is close."""
    reg, rho, shape = positive(reg, "reg"), _penalties(unbalanced), M.shape
    check_size(shape)
    rows, cols = getattr(M, "_labels", UNLABELLED)
    a, b = aligned(a, rows, "a", "source"), aligned(b, cols, "b", "target")
    labels = _best_labels(rows, a), _best_labels(cols, b)
    a, b = _weights(a, "a", shape[0]), _weights(b, "b", shape[1])
    if (len(a), len(b)) != shape:
        hint = "; M looks transposed" if (len(b), len(a)) == shape else ""
        raise ValueError(f"a has shape {a.shape} and b {b.shape}, but M has shape {shape}{hint}")
    if rho == BALANCED:
        mass_a, mass_b = float(a.sum()), float(b.sum())
        if not math.isclose(mass_a, mass_b, rel_tol=MASS_TOLERANCE):
            raise ValueError(
                f"a sums to {mass_a:.9} and b to {mass_b:.9}, but transport needs equal totals. "
                "Normalise them (--normalize), or use sinkhorn with unbalanced="
            )
        b = b * (mass_a / mass_b)
    if (statistic := getattr(M, "_statistic", None)) and not (a.all() and b.all()):
        mend = ", or pass a number as scale" if isinstance(M.scale, str) else ""
        warn_caller(
            f"points of zero weight count toward {statistic}, so they can change the cost and the "
            f"plan of the others. If they are padding, drop those rows{mend}",
            AccuracyWarning,
        )
    return Problem(a, b, reg, rho, labels)


def _best_labels(of_cost: Labels | None, weights: Any) -> Labels | None:
    """The cost's labels, or the weights' if they say more. The weights have been aligned."""
    if weights is None or type(weights) is np.ndarray or are_named(of_cost):
        return of_cost
    own = labels_of(weights)
    return own if own and own.size else of_cost


def _penalties(unbalanced: Any) -> tuple[float, float]:
    if unbalanced is None:
        return BALANCED
    pair = tuple(unbalanced) if np.ndim(unbalanced) == 1 else (unbalanced, unbalanced)
    if len(pair) != 2:
        raise ValueError(f"unbalanced must be a number or a pair of numbers, not {unbalanced!r}")
    first, second = (positive(rho, "unbalanced", finite=False) for rho in pair)
    return first, second


def _weights(value: Any, name: str, size: int) -> Array:
    weights = np.empty(0) if value is None else finite_array(value, name).astype(np.float64)
    if weights.ndim != 1:
        raise ValueError(f"{name} must be a vector, but has shape {weights.shape}")
    if not weights.size:  # POT spells uniform weights as []
        return np.full(size, 1 / size)
    if (weights < 0).any():
        at = int(np.argmax(weights < 0))
        raise ValueError(f"{name}[{at}] is {weights[at]}; a weight cannot be negative")
    if not 0 < weights.sum() < np.inf:
        raise ValueError(f"{name} sums to {weights.sum()}; its total must be finite and above 0")
    return weights
