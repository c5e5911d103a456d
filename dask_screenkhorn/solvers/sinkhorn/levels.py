"""The nodes on which Newton's equations are solved for a cost with quick products."""

from collections.abc import Callable

from ...arrays import Array
from ...costs.cost import Cost, Pooled
from .newton import TINY

# Nodes may be this many times reg apart, in squared distance: the kernel's variance is reg/2.
WIDTH = 0.5
FEWEST_NODES = 2**12  # With fewer, the work on them is too little to be worth saving.
COARSER = 9.0  # the ratio of the widths of two levels of the preconditioner
STIFFNESS = 1.5  # of a level's node against its neighbours, times width/reg and over its mass


class Levels:
    """The nodes that can stand for the points at this reg, if any can, and ever coarser ones."""

    def __init__(self, cost: Cost, reg: float) -> None:
        pooled, width = cost.pooled(WIDTH * reg, FEWEST_NODES), WIDTH * reg
        self.pooled = pooled if pooled and pooled.width <= 1.01 * width else None
        self._reg = reg
        self._coarser: list[Pooled] = []
        cost = self.pooled.cost if self.pooled else cost
        while level := cost.pooled(COARSER * width):
            self._coarser.append(level)
            cost, width = level.cost, level.width

    def preconditioner(
        self, stiff: Array, grounded: Array, diagonal: Array
    ) -> Callable[[Array], Array]:
        """The Hessian is like a Laplacian, so each level adds its residual over its stiffness.

        Of its `diagonal`, `stiff` ties a column to its neighbours, and `grounded` to nothing.
        """
        scalings = [1 / diagonal]
        for level in self._coarser:
            stiff, grounded = level.pool(1, stiff), level.pool(1, grounded)
            share = min(STIFFNESS * self._reg / level.width, 1)
            scalings.append(1 / (share * stiff + grounded + TINY**2))

        def precondition(residual: Array) -> Array:
            residuals = [residual]
            for level in self._coarser:
                residuals.append(level.pool(1, residuals[-1]))
            step: Array = scalings[-1] * residuals[-1]
            for k in range(len(self._coarser) - 1, -1, -1):
                step = self._coarser[k].spread(1, step) + scalings[k] * residuals[k]
            return step

        return precondition
