"""Several plans in a row, as between the time points of an experiment."""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..io.arrays import finite_array
from ..io.labels import Carried, Values, match
from .groups import Groups, as_table
from .images import carry_shaped, cell_order
from .mapping import averaged, features
from .operators import PlanOperator
from .result import Result

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike


class Chain(PlanOperator):
    """A Markov chain from the first plan's sources to the last plan's targets.

    Each method makes one pass for each entropic plan. A solution's `push` scales x by its plan's
    marginal, but a chain's keeps the total of x, apart from what reaches a point with no mass.

    As a SciPy `LinearOperator` it is the chain's transition matrix, whose rows sum to 1. So
    `matvec` is `pull` with `normalize`, and `rmatvec` is `push`.

    Attributes
    ----------
    solutions, shape
        The plans, and the numbers of the first sources and of the last targets.
    converged, marginal_error
        Whether all the solves converged, and the sum of their errors, which is not small if they
        are unbalanced.
    """

    def __init__(self, solutions: Iterable[Result[Any]]) -> None:
        self.solutions = tuple(solutions) if isinstance(solutions, Iterable) else ()
        if not (self.solutions and all(isinstance(own, Result) for own in self.solutions)):
            raise ValueError("chain takes a list of one or more solutions, in order of time")
        self._orders = [_meeting(k, *pair) for k, pair in enumerate(pairwise(self.solutions))]
        self._ends = self.solutions[0]._coupling.problem, self.solutions[-1]._coupling.problem
        super().__init__((len(self._ends[0].a), len(self._ends[1].b)))
        self.converged = all(own.converged for own in self.solutions)
        self.marginal_error = sum(own.marginal_error for own in self.solutions)

    def push(self, x: Values, normalize: bool = False, *, progress: bool | None = None) -> Carried:
        """Where the mass x on the first sources ends up: their descendants.

        With `normalize`, x is instead a quantity, and each last target gets its ancestors' mean.
        Shapes and labels are as for `Solution.push`.
        """
        carry = partial(self._carry, axis=1, normalize=normalize, progress=progress)
        if normalize:
            carry = partial(averaged, carry, axis=1, recipe=self.solutions[0]._coupling.recipe)
        return carry_shaped(carry, x, self._ends, 1)

    def pull(self, y: Values, normalize: bool = False, *, progress: bool | None = None) -> Carried:
        """Where the mass y on the last targets came from: their ancestors.

        With `normalize`, each first source gets the mean of y over its descendants, which for
        one-hot types is the probability of each fate.
        """
        carry = partial(self._carry, axis=0, normalize=normalize, progress=progress)
        if normalize:
            carry = partial(averaged, carry, axis=0, recipe=self.solutions[-1]._coupling.recipe)
        return carry_shaped(carry, y, self._ends, 0)

    def transitions(
        self,
        source_labels: "ArrayLike",
        target_labels: "ArrayLike",
        normalize: str | None = "source",
        *,
        progress: bool | None = None,
    ) -> "pd.DataFrame":
        """As `Solution.transitions`, with the mass of the first plan followed to the end."""
        rows = Groups.of(source_labels, self._ends[0], 0)
        cols = Groups.of(target_labels, self._ends[1], 1)

        def masses() -> Array:
            members = rows.codes[:, None] == np.arange(len(rows.names))
            arrived = self._carry(
                members * self.solutions[0].marginal_a.reshape(-1, 1), 1, False, progress
            )
            table = np.zeros((len(cols.names), len(rows.names)))
            np.add.at(table, cols.codes, arrived)
            return table.T

        return as_table(masses, rows, cols, normalize)

    def _times(self, matrix: Array, axis: int) -> Array:
        return self._carry(matrix, axis, axis == 0, None)

    def _carry(self, values: Any, axis: int, normalize: bool, progress: bool | None) -> Array:
        features(self._ends[1 - axis], values := finite_array(values, "yx"[axis]), axis)
        for k in range(len(self.solutions))[:: 1 if axis else -1]:
            solution = self.solutions[k]
            if axis and k:
                values = values[self._orders[k - 1]]
            if not normalize:
                marginal = solution._coupling.marginal(1 - axis)
                values = (values.T / np.where(marginal > 1e-290, marginal, np.inf)).T
            values = solution._carry(values, axis, normalize, progress)
            if k and not axis:
                values = values[np.argsort(self._orders[k - 1])]
        return np.asarray(values)

    def __repr__(self) -> str:
        sizes = " → ".join(
            f"{n:,}" for n in (self.shape[0], *(own.shape[1] for own in self.solutions))
        )
        return f"Chain({sizes} points, converged={self.converged})"


def chain(solutions: Iterable[Result[Any]]) -> Chain:
    """Join plans of which each one's targets are the next one's sources, matched by label."""
    return Chain(solutions)


def _meeting(k: int, first: Result[Any], second: Result[Any]) -> Array:
    """Where each of the second plan's sources is among the first one's targets."""
    fault = f"plans {k} and {k + 1} do not meet"
    if first.shape[1] != second.shape[0]:
        raise ValueError(
            f"{fault}: the one ends at {first.shape[1]:,} points, and the other starts from "
            f"{second.shape[0]:,}. Give them in order of time"
        )
    earlier, later = first._coupling.problem, second._coupling.problem
    ends, starts = earlier.labels[1], later.labels[0]
    try:
        cells = cell_order(earlier, later, f"plan {k}'s b")
        if earlier.shapes and later.shapes:
            shapes = earlier.shapes[1] if cells is None else cells.shape, later.shapes[0]
            if shapes[0] != shapes[1]:
                raise ValueError(f"their grids have the shapes {shapes[0]} and {shapes[1]}")
        order = match(ends, starts, f"plan {k}'s targets", "source") if ends and starts else None
    except ValueError as error:
        raise ValueError(f"{fault}: {error}") from None
    order = order if cells is None else cells.ravel()
    return np.arange(first.shape[1]) if order is None else order
