"""Which column of the targets goes with which of the sources, going by their names."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ..errors import AccuracyWarning
from ..io.arguments import warn_caller
from ..io.headers import name_key
from .metrics import Metric
from .points import Points

# A whole word, or the end of one, as in pickuplat.
_LATITUDE = re.compile(r"latitud|\bbreite|\blat(s|deg|dd)?\b|\blatt?\w* (deg|dd)|(?<!\b[fps])lat$")
_LONGITUDE = re.compile(
    r"longt?itud|\bl(ä|ae)nge|\b(lon|long|lng)(s|deg|dd)?\b|(?<!\ba)(lon|long|lng)$"
)


def paired(x: Points, y: Points, metric: Metric) -> tuple[Points, Points]:
    """Both sets of points with their columns in one order: X's, or for haversine latitude first."""
    if x.values.shape[1] != y.values.shape[1]:
        raise ValueError(
            f"{x.name} and {y.name} must have the same number of columns, but their shapes are "
            f"{x.values.shape} and {y.values.shape}"
        )
    if x.columns is None and y.columns is None:
        return x, y
    if metric == "haversine" and x.values.shape[1] == 2:
        firsts = latitude_column(x), latitude_column(y)
        if 1 in firsts and None in firsts:
            named, other = (x, y) if firsts[0] else (y, x)
            raise ValueError(
                f"{named.name} has longitude before latitude, and {other.name} does not say which "
                "is which. Name its columns lat and lon, or put latitude first in both"
            )
        if firsts != (None, None):
            x_order, y_order = ([1, 0] if first else None for first in firsts)
            return reordered(x, x_order), reordered(y, y_order)
        if [_key(name) for name in x.columns or y.columns or ()] == ["x", "y"]:
            warn_caller(
                "haversine reads the column x as latitude, though maps use x for longitude. Name "
                "the columns lat and lon",
                AccuracyWarning,
            )
    if x.columns is None or y.columns is None:
        return x, y
    if (order := order_by_name(y, x.columns)) is None:
        _warn_of_shifts(x, y)
    return x, reordered(y, order)


def order_by_name(points: Points, wanted: Sequence[Any]) -> list[int] | None:
    """Where each wanted column is among the points', or None if these have other names."""
    for key in (str, _key):
        have, want = [key(name) for name in points.columns or ()], [key(name) for name in wanted]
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


def reordered(points: Points, order: Sequence[int] | None) -> Points:
    if order is None or list(order) == sorted(order):
        return points
    values = points.values[:, order]
    values = values.sorted_indices() if issparse(values) else np.ascontiguousarray(values)
    return points._replace(
        values=values, columns=points.columns and [points.columns[k] for k in order]
    )


def latitude_column(points: Points) -> int | None:
    """Which of two columns holds latitudes, if their names say."""
    votes = set()
    for k, name in enumerate(points.columns or ()):
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
        words = re.sub(r"[\W\d_]+", " ", spaced).casefold().strip()
        latitude, longitude = bool(_LATITUDE.search(words)), bool(_LONGITUDE.search(words))
        if latitude != longitude:
            votes.add(k if latitude else 1 - k)
    if len(votes) > 1:
        raise ValueError(
            f"haversine needs a latitude and a longitude, but the columns of {points.name} are "
            f"{' and '.join(map(str, points.columns or ()))}"
        )
    return votes.pop() if votes else None


def _warn_of_shifts(x: Points, y: Points) -> None:
    """Different names go by position, which is suspect if one of them is on both sides."""
    first, second = (
        {_key(name): k for k, name in enumerate(p.columns or ()) if isinstance(name, str)}
        for p in (x, y)
    )
    if moved := [name for name, k in first.items() if second.get(name, k) != k]:
        warn_caller(
            f"the columns of {x.name} and {y.name} have different names, so they are paired by "
            f"position, though both have {moved[0]!r} in different places. Rename them",
            AccuracyWarning,
        )


def _key(name: Any) -> str:
    return name_key(str(name))
