"""Static screening: the test that fixes most dual variables before any optimisation."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from ...arrays import Array
from ...problem import Problem


@dataclass(frozen=True)
class Screen:
    """The result of screening: masks of the kept rows I and columns J, and the ε and κ they fix."""

    kept: tuple[Array, Array]
    log_epsilon: float
    log_kappa: float

    @property
    def floors(self) -> tuple[float, float]:
        """log ε/κ and log εκ, the lower bounds of u and v."""
        return self.log_epsilon - self.log_kappa, self.log_epsilon + self.log_kappa


def screen(log_ratios: tuple[Array, Array], budgets: tuple[int, int]) -> Screen:
    """Keep the largest of a ⊘ r(K) and of b ⊘ c(K). With ξ and ζ the least of each that is kept,
    ε = (ξζ)^¼ and κ = (ζ/ξ)^½."""
    (rows, log_xi), (cols, log_zeta) = map(_largest, log_ratios, budgets)
    return Screen((rows, cols), (log_xi + log_zeta) / 4, (log_zeta - log_xi) / 2)


def _largest(values: Array, count: int) -> tuple[Array, float]:
    """A mask of exactly `count` largest values, with ties to the lower index, and their least."""
    least = np.partition(values, -count)[-count]
    mask = values > least
    mask[np.flatnonzero(values == least)[: count - mask.sum()]] = True
    return mask, float(least)


def budget_counts(
    problem: Problem, ns_budget: float | None, nt_budget: float | None
) -> tuple[int, int] | None:
    """The sizes of I and J, or None if they leave no point to screen."""
    (n, m), weighted = problem.shape, tuple(map(len, problem.support))
    rows, cols = (
        _count(ns_budget, "ns_budget", n, weighted[0]),
        _count(nt_budget, "nt_budget", m, weighted[1]),
    )
    return None if (rows, cols) == weighted else (rows, cols)


def _count(budget: object, name: str, size: int, weighted: int) -> int:
    """A budget as a count, out of `size` points of which `weighted` have positive weight."""
    budget = 0.5 if budget is None else budget
    if isinstance(budget, Real) and not isinstance(budget, bool):
        if isinstance(budget, Integral) and 1 <= int(budget) <= size:
            return min(int(budget), weighted)
        if 0 < float(budget) <= 1:
            return max(1, math.floor(float(budget) * weighted * (1 + 1e-12)))
    raise ValueError(
        f"{name} must be a count from 1 to {size} (an int) or a fraction in (0, 1] (a float), "
        f"not {budget!r}"
    )
