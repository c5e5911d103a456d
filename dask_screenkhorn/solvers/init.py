"""Starting from potentials that the user has."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..io.arrays import as_array
from ..plans.sparse import SparseSolution
from ..problem import Problem
from .solution import Solution

#: An earlier result, or a vector for each side.
Init: TypeAlias = Solution | SparseSolution | tuple[ArrayLike, ArrayLike] | None


class WarmStart(NamedTuple):
    """The potentials that a user gave as `init`, with a value for every point of each side."""

    sides: tuple[Array, Array]
    reg: float  # that they are the logs of scalings for; 0 if they are duals in the cost's units
    temperature: float | None = None  # the reg at which a result was last fitted

    @classmethod
    def of(cls, init: Init, problem: Problem) -> "WarmStart | None":
        """Check `init`. A plain pair is (log_u, log_v), or duals (α, β) if the reg is 0."""
        if init is None:
            return None
        if isinstance(init, Solution):
            start = cls(init.potentials, init.reg, init.reg)
        elif isinstance(init, SparseSolution):
            start = cls(init.duals, 0.0, init._coupling.temperature)
        elif isinstance(init, tuple | list | np.ndarray) and len(init) == 2:
            first, second = (as_array(side, "init").astype(np.float64) for side in init)
            start = cls((first, second), problem.reg)
        else:
            pair = "(log_u, log_v)" if problem.reg else "(alpha, beta)"
            raise ValueError(f"init must be a Solution or a pair {pair}")
        if problem.shapes and tuple(own.shape for own in start.sides) == problem.shapes:
            start = start._replace(sides=(start.sides[0].ravel(), start.sides[1].ravel()))
        for axis, (values, size) in enumerate(zip(start.sides, problem.shape, strict=True)):
            if values.shape != (size,):
                shapes = f"{values.shape}, but {'ab'[axis]} has shape {(size,)}"
                raise ValueError(f"init[{axis}] has shape {shapes}")
            if not (values < np.inf).all():
                raise ValueError(f"init[{axis}] holds NaN or +inf")
        return start

    def padded(self, shape: tuple[int, int]) -> "WarmStart":
        """This start with dummy points after the others, whose potentials are not known."""
        first, second = (
            np.append(own, np.full(size - len(own), -np.inf))
            for own, size in zip(self.sides, shape, strict=True)
        )
        return self._replace(sides=(first, second))

    def on(self, problem: Problem) -> tuple[Array, Array]:
        """Return the start as potentials (f, g) on the problem's support and for its reg."""
        sides = []
        for values, support, logs in zip(
            self.sides, problem.support, problem.log_weights, strict=True
        ):
            values = values[support] if self.reg else logs + values[support] / problem.reg
            known = np.isfinite(values)  # the others had no weight when the start was solved
            typical = 0.0 if known.all() or not known.any() else np.median((values - logs)[known])
            sides.append(np.where(known, values, logs + typical))
        return problem.rescaled(sides[0], sides[1], self.reg or problem.reg)
