"""Starting from potentials that the user has."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..io.arrays import as_array
from ..solution.solution import Solution
from ..solution.sparse import SparseSolution
from ..transport.problem import Problem


def from_init(init: Any, problem: Problem, *, duals: bool = False) -> tuple[Array, Array]:
    """Potentials on the support, from a result at any reg or from a pair.

    A pair is (log_u, log_v) for this reg, or with `duals` (α, β) in the cost's units.
    """
    if isinstance(init, Solution | SparseSolution):
        duals = isinstance(init, SparseSolution)
        given = init.potentials if isinstance(init, Solution) else init.duals
    elif not isinstance(given := init, tuple | list | np.ndarray) or len(given) != 2:
        pair = "(alpha, beta)" if duals else "(log_u, log_v)"
        raise ValueError(f"init must be a Solution or a pair {pair}")
    sides = []
    for axis, weights in enumerate((problem.a, problem.b)):
        values = as_array(given[axis], "init").astype(np.float64)
        if values.shape != weights.shape:
            shapes = f"{values.shape}, but {'ab'[axis]} has shape {weights.shape}"
            raise ValueError(f"init[{axis}] has shape {shapes}")
        if not (values < np.inf).all():
            raise ValueError(f"init[{axis}] holds NaN or +inf")
        values, logs = values[problem.support[axis]], problem.log_weights[axis]
        values = logs + values / problem.reg if duals else values
        known = np.isfinite(values)  # the others had no weight when `init` was solved
        typical = np.median((values - logs)[known]) if known.any() else 0.0
        sides.append(np.where(known, values, logs + typical))
    old = init.reg if isinstance(init, Solution) else problem.reg
    return problem.rescaled(sides[0], sides[1], old)


def temperature_of(init: Any) -> float | None:
    """The reg at which a result's potentials were last fitted, if `init` is a result."""
    if isinstance(init, SparseSolution):
        return init._coupling.temperature
    return init.reg if isinstance(init, Solution) else None
