"""Checks of scalar arguments, and warnings about arguments."""

import inspect
import warnings
from numbers import Integral
from typing import Any

import numpy as np


def warn_caller(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into this package, however many frames lie between."""
    package, frame, level = __name__.partition(".")[0], inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == package:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def positive(value: Any, name: str, *, finite: bool = True) -> float:
    """A number above zero."""
    number = np.asarray(value)
    if (
        number.shape
        or number.dtype.kind not in "iuf"
        or not number > 0
        or (finite and number == np.inf)
    ):
        shown = f"an array of shape {number.shape}" if number.size > 4 else repr(value)
        raise ValueError(f"{name} must be a {'finite ' * finite}number above 0, not {shown}")
    return float(number)


def count(value: Any, name: str) -> int:
    """A whole number, 1 or more."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}")
    return int(value)
