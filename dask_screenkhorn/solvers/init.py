"""Starting from potentials that the user has."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..io.arrays import as_array
from ..solution.solution import Solution
from ..transport.problem import Problem


def from_init(init: Any, problem: Problem) -> tuple[Array, Array]:
    """Potentials on the support, from a `Solution` at any reg or from a pair for this reg."""
    given = init.potentials if isinstance(init, Solution) else init
    if not isinstance(given, tuple | list | np.ndarray) or len(given) != 2:
        raise ValueError("init must be a Solution or a pair (log_u, log_v)")
    sides = []
    for axis, weights in enumerate((problem.a, problem.b)):
        values = as_array(given[axis], "init").astype(np.float64)
        if values.shape != weights.shape:
            shapes = f"{values.shape}, but {'ab'[axis]} has shape {weights.shape}"
            raise ValueError(f"init[{axis}] has shape {shapes}")
        if not (values < np.inf).all():
            raise ValueError(f"init[{axis}] holds NaN or +inf")
        values, logs = values[problem.support[axis]], problem.log_weights[axis]
        known = np.isfinite(values)  # the others had no weight when `init` was solved
        typical = np.median((values - logs)[known]) if known.any() else 0.0
        sides.append(np.where(known, values, logs + typical))
    old = init.reg if isinstance(init, Solution) else problem.reg
    return problem.rescaled(sides[0], sides[1], old)
