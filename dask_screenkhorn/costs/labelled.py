"""A cost that remembers what its rows and columns are called."""

from dataclasses import dataclass

from ..io.labels import UNLABELLED, Pair
from .cost import Cost


@dataclass(frozen=True, repr=False)
class LabelledCost(Cost):
    _labels: Pair = UNLABELLED


def with_labels(cost: Cost, labels: Pair) -> Cost:
    return LabelledCost(**vars(cost), _labels=labels) if any(labels) else cost
