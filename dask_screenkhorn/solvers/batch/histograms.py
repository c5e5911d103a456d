"""Histograms as the columns of a matrix."""

from typing import Any

import numpy as np

from ...arrays import Array
from ...checks import MASS_TOLERANCE, precision_of
from ...costs.cost import Cost
from ...io.arrays import finite_array
from ...io.labels import SIDES, aligned, labels_of

LIGHTEST = 1e-30  # of the mass: what stands in for a weight of 0 where another histogram has some


def read_histograms(value: Any, M: Cost, axis: int, name: str) -> tuple[Array, float]:
    """The histograms as rows, and their precision. A vector gives one, and None a uniform one."""
    size, labels = M.shape[axis], M.labels[axis]
    if value is None:
        return np.full((1, size), 1 / size), 0.0
    array = finite_array(aligned(value, labels, name, SIDES[axis]), name)
    if array.ndim not in (1, 2) or len(array) != size or not array.size:
        hint = "; it looks transposed" if array.shape[1:] == (size,) and array.size else ""
        raise ValueError(
            f"{name} must have a row for each of the {size} {SIDES[axis]}s and a column for each "
            f"histogram, but has shape {array.shape}{hint}"
        )
    rows = np.array(array.reshape(size, -1).T, np.float64, order="C")
    if (bad := (rows.min(axis=1) < 0) | ~(rows.sum(axis=1) > 0)).any():
        raise ValueError(
            f"{noun(M)} {np.argmax(bad)} of {name} has a negative weight, or none above 0"
        )
    return rows, max(precision_of(own, value) for own in array.reshape(size, -1).T)


def noun(M: Cost) -> str:
    """What a message calls one of the user's histograms."""
    return "image" if M.shapes else "column"


def check_equal_totals(histograms: Array, precision: float, M: Cost) -> None:
    totals = histograms.sum(axis=1)
    if totals.min() < totals.max() * (1 - max(MASS_TOLERANCE, 2 * precision)):
        raise ValueError(
            f"the {noun(M)}s of A sum to between {totals.min():.9} and {totals.max():.9}, but "
            f"transport needs equal totals. Normalise each {noun(M)}"
        )


def by_columns(B: Any, A: Any) -> Any:
    """B in the order of A's columns if they have the same names."""
    own, wanted = labels_of(B, 1), labels_of(A, 1)
    if not (own and wanted and own.index.is_unique and set(own.index) == set(wanted.index)):
        return B
    return aligned(B.T, wanted, "B", "histogram").T


def mean_shares(histograms: Array) -> Array:
    """Weights that are positive wherever any of these is."""
    return np.asarray((histograms / histograms.sum(axis=1, keepdims=True)).mean(axis=0))


def floored(histograms: Array) -> Array:
    return np.where(histograms > 0, histograms, LIGHTEST * histograms.sum(axis=1, keepdims=True))
