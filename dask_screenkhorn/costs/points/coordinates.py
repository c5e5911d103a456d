"""What the names of the points' columns say: how the two sides pair, and which hold degrees.

Python, the estimators and the command line all pair columns by the rule in `paired`.
"""

import re
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.sparse import issparse

from ...io.names import degree_kinds, name_key, words_of
from .lazy import LazyPoints
from .metrics import Metric
from .reading import PointSet

_EASTWARD = re.compile(r"\b(x|xcoord\w*|east\w*)\b")


def paired(x: PointSet, y: PointSet, metric: Metric | None) -> tuple[PointSet, PointSet]:
    """Both sets of points with their columns in one order: X's, or for haversine latitude first.

    Columns with the same names are paired by name, and others by position. Names that contradict
    the positions are refused, and so are degrees when `metric` is None, which means not given.
    """
    if x.values.shape[1] != y.values.shape[1]:
        raise ValueError(
            f"{x.name} and {y.name} must have the same number of columns, but "
            f"{_describe(x)} and {_describe(y)}"
        )
    if chosen_metric(metric, x, y) == "haversine" and x.values.shape[1] == 2:
        first, second = latitude_column(x), latitude_column(y)
        if {first, second} == {1, None}:
            named, other = (x, y) if first else (y, x)
            raise ValueError(
                f"{named.name} has longitude before latitude, and {other.name} does not say which "
                "is which. Name its columns lat and lon, or put latitude first in both"
            )
        if (first, second) != (None, None):
            return reordered(x, [1, 0] if first else None), reordered(y, [1, 0] if second else None)
    if x.columns is None or y.columns is None or list(x.columns) == list(y.columns):
        return x, y
    if (order := order_by_name(y, x.columns)) is None:
        _check_positions(x, y)
    return x, reordered(y, order)


def chosen_metric(metric: Metric | None, *sides: PointSet) -> Metric:
    """The metric that was given, or else "sqeuclidean" unless the points are in degrees."""
    if metric is not None:
        return metric
    for points in sides:
        if points.columns and (found := degree_columns(points)):
            raise ValueError(
                f"the columns {' and '.join(repr(points.columns[k]) for k in found)} of "
                f"{points.name} are named as latitude and longitude, so the metric must be given: "
                "metric='haversine' for kilometres on the globe, or metric='sqeuclidean' for "
                "squared degrees"
            )
    return "sqeuclidean"


def degree_columns(points: PointSet) -> list[int]:
    """The positions of a latitude and a longitude column, or nothing unless both are named."""
    kinds = degree_kinds(points.columns or ())
    found = [kinds.index(kind) for kind in ("latitude", "longitude") if kind in kinds]
    return found if len(found) == 2 else []


def latitude_column(points: PointSet) -> int | None:
    """Which of two columns holds latitudes, if the name of either says."""
    kinds = degree_kinds(points.columns or ())
    votes = {k if kind == "latitude" else 1 - k for k, kind in enumerate(kinds) if kind}
    if len(votes) > 1:
        raise ValueError(
            f"haversine needs a latitude and a longitude, but the columns of {points.name} are "
            f"{' and '.join(map(str, points.columns or ()))}"
        )
    if points.columns and not votes and _EASTWARD.search(words_of(points.columns[0])):
        raise ValueError(
            f"haversine takes latitude first, but {_describe(points)}, and on a map the first of "
            "these is the longitude. Name the columns lat and lon, or put them in the other order"
        )
    return votes.pop() if votes else None


def order_by_name(points: PointSet, wanted: Sequence[Hashable]) -> list[int] | None:
    """Where each wanted column is among the points', or None if these have other names."""
    for have, want in zip(_spellings(points.columns or ()), _spellings(wanted), strict=True):
        if have == want:
            return list(range(len(want)))
        if sorted(have) == sorted(want):
            places = {name: k for k, name in enumerate(have)}
            if len(places) < len(have):
                raise ValueError(
                    f"{points.name} has its columns in another order, and some share a name, so "
                    "they cannot be paired; give each a name of its own"
                )
            return [places[name] for name in want]
    return None


def reordered(points: PointSet, order: Sequence[int] | None) -> PointSet:
    if order is None or list(order) == sorted(order):
        return points
    if isinstance(values := points.values, LazyPoints):
        values = values.reordered(order)
    else:
        values = values[:, order]
        values = values.sorted_indices() if issparse(values) else np.ascontiguousarray(values)
    return points._replace(
        values=values, columns=points.columns and [points.columns[k] for k in order]
    )


def _check_positions(x: PointSet, y: PointSet) -> None:
    """Refuse to pair by position where a name stands in different places on the two sides."""
    names = x.columns or ()
    for first, second in zip(_spellings(names), _spellings(y.columns or ()), strict=True):
        shared = set(first) & set(second)
        for name, own, other in zip(names, first, second, strict=True):
            if isinstance(name, str) and own in shared and own != other:
                raise ValueError(
                    f"the columns cannot be paired, since {name!r} stands in different places: "
                    f"{_describe(x)} and {_describe(y)}. Select them in the order in which they "
                    "pair, or rename them"
                )


def _spellings(names: Sequence[Hashable]) -> list[list[str]]:
    """The names as they are; without case and spacing; and with all latitudes spelt alike."""
    keys = [name_key(str(name)) for name in names]
    degrees = [kind or key for kind, key in zip(degree_kinds(names), keys, strict=True)]
    return [list(map(str, names)), keys, degrees]


def _describe(points: PointSet) -> str:
    names = [*map(str, points.columns or ())]
    listed = f" ({', '.join(names[:8])}{', …' * (len(names) > 8)})" if names else ""
    return f"{points.name} has {points.values.shape[1]}{listed}"
