"""Named groups of points, and the table of the mass between them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..io.kinds import is_a
from ..io.labels import SIDES, aligned_vector, are_named
from ..problem import Problem
from .images import like_weights

MOST_CELLS = 2**24


class Groups(NamedTuple):
    """A partition of one side's points into named groups, such as cell types."""

    codes: Array  # each point's group, from 0
    names: Any  # a pandas Index: sorted, or in the order of the categories

    @classmethod
    def of(cls, labels: Any, problem: Problem, axis: int) -> "Groups":
        """Points with no label make a last group of their own, so that no mass goes unseen."""
        import pandas as pd

        side, size = SIDES[axis], len((problem.a, problem.b)[axis])
        own = problem.labels[axis]
        if own and are_named(own) and is_a(labels, "pandas", "Series") and len(labels) > size:
            labels = labels[labels.index.isin(own.index)]  # such as a column for all time points
        labels = like_weights(labels, problem.axes, f"{side}_labels")
        if problem.shapes and np.ndim(labels) > 1 and np.shape(labels) == problem.shapes[axis]:
            labels = np.asarray(labels).ravel()
        labels = aligned_vector(labels, own, f"{side}_labels", side)
        if np.shape(labels) != (size,):
            raise ValueError(
                f"{side}_labels must have one label for each of the {size} {side}s, but has shape "
                f"{np.shape(labels)}"
            )
        plain = isinstance(labels, list | tuple) or is_a(
            labels, "pandas", "Series", "Index", "Categorical"
        )
        values = pd.Series(labels if plain else np.asarray(labels))
        codes, names = pd.factorize(values, sort=True)
        names = names.tolist() + [np.nan] * bool((codes < 0).any())
        return cls(np.where(codes < 0, len(names) - 1, codes), pd.Index(names, name=side))


def as_table(masses: Callable[[], Array], rows: Groups, cols: Groups, normalize: Any) -> Any:
    """Label the masses between groups, and normalise them. A group with no mass gets zeros."""
    import pandas as pd

    if not (normalize is None or (isinstance(normalize, str) and normalize in SIDES)):
        raise ValueError(f"normalize must be 'source', 'target' or None, not {normalize!r}")
    if len(rows.names) * len(cols.names) > MOST_CELLS:
        raise ValueError(
            f"the labels make {len(rows.names):,} × {len(cols.names):,} groups, and a table may "
            f"have {MOST_CELLS:,} cells. Pass labels of groups, not ids of points"
        )
    table = masses()
    if normalize:
        totals = table.sum(axis=1 - SIDES.index(normalize), keepdims=True)
        table = table / np.where(totals > 0, totals, 1)
    return pd.DataFrame(table, rows.names, cols.names)
