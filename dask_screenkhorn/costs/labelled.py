"""A cost that remembers what its rows and columns are called."""

from dataclasses import dataclass
from typing import Any

from ..io.labels import UNLABELLED, Pair, labels_of
from .cost import Cost


@dataclass(frozen=True, repr=False)
class LabelledCost(Cost):
    _labels: Pair = UNLABELLED


def with_labels(cost: Cost, matrix: Any) -> Cost:
    """`cost` with the labels of the DataFrame or xarray array that it was opened from."""
    labels = labels_of(matrix, 0), labels_of(matrix, 1)
    return LabelledCost(**vars(cost), _labels=labels) if any(labels) else cost
