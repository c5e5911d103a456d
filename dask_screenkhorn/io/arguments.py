"""Checks of scalar arguments."""

from numbers import Integral
from typing import Any

import numpy as np


def positive(value: Any, name: str, *, finite: bool = True) -> float:
    """A number above zero."""
    number = np.asarray(value)
    if (
        number.shape
        or number.dtype.kind not in "iuf"
        or not number > 0
        or (finite and number == np.inf)
    ):
        raise ValueError(f"{name} must be a {'finite ' * finite}number above 0, not {value!r}")
    return float(number)


def count(value: Any, name: str) -> int:
    """A whole number, 1 or more."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}")
    return int(value)
