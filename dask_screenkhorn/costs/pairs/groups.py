"""Reading each point's group, for a restriction to pairs within groups."""

from typing import Any

import numpy as np

from ...arrays import Array
from ...io.images import oriented
from ...io.kinds import is_a, is_tabular
from ...io.labels import SIDES, Labels, aligned, are_named, keyed
from ..cost import Cost


def group_codes(groups: Any, cost: Cost) -> tuple[Array, Array]:
    """Number the groups from 0, with the same number for the same values on both sides."""
    import pandas as pd

    if not (isinstance(groups, tuple | list) and len(groups) == 2):
        raise ValueError("groups must be a pair (source_groups, target_groups)")
    if cost.shapes:
        groups = groups[0], oriented(groups[1], groups[0], "groups[1]", "groups[0]")
        groups = [
            np.ravel(own) if len(shape) > 1 and np.shape(own) == shape else own
            for own, shape in zip(groups, cost.shapes, strict=True)
        ]
    first, second = map(_as_frame, groups, cost.labels, cost.shape, SIDES)
    if first.shape[1] > 1 and set(first.columns) == set(second.columns):
        second = second[first.columns]
    elif first.shape[1] != second.shape[1] or (
        first.shape[1] > 1 and set(first.columns) & set(second.columns)
    ):
        raise ValueError(
            f"the sources' groups have the columns {list(first.columns)} and the targets' "
            f"{list(second.columns)}; give both the same"
        )
    codes = [
        pd.factorize(pd.concat([first.iloc[:, k], second.iloc[:, k]]))[0]
        for k in range(first.shape[1])
    ]
    return combined(codes, cost.shape[0])


def combined(columns: list[Array], sources: int) -> tuple[Array, Array]:
    """Groups in which all these agree. Each has a code for every source and then every target."""
    codes = columns[0]
    for column in columns[1:]:
        codes = np.unique(codes * (column.max() + 1) + column, return_inverse=True)[1]
    return codes[:sources], codes[sources:]


def _as_frame(groups: Any, labels: Labels | None, size: int, side: str) -> Any:
    """One side's groups as a pandas frame, in the order of its points."""
    import pandas as pd

    name, indexed = f"the {side}s' groups", True
    if is_tabular(groups):
        groups, indexed = keyed(groups, labels)
        if indexed and labels and are_named(labels) and len(groups) > size:  # such as of everyone
            groups = groups[groups.index.isin(labels.index)]
    groups = aligned(groups, labels, name, side) if indexed else groups
    if np.ndim(groups) not in (1, 2) or len(groups) != size or not np.size(groups):
        raise ValueError(
            f"{name} must have a row for each of the {size} {side}s, but have shape "
            f"{np.shape(groups)}"
        )
    plain = isinstance(groups, list) or is_a(groups, "pandas", "Series", "DataFrame")
    frame = pd.DataFrame(groups if plain else np.asarray(groups))
    if (missing := frame.isna().any(axis=1)).any():
        point = frame.index[missing][:1].tolist()[0]
        raise ValueError(f"{side} {point!r} has no group. Give it one, or drop it")
    return frame
