"""Checks of scalar arguments and of keywords, and warnings about arguments."""

import inspect
import warnings
from collections.abc import Callable
from functools import wraps
from numbers import Integral
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")

# Each of POT's keywords, with the argument of ours that does its job and the advice to give.
_POT_KEYWORDS = {
    "numItermax": ("max_iter", "use max_iter"),
    "numIterMax": ("max_iter", "use max_iter"),
    "maxiter": ("max_iter", "use max_iter"),
    "maxfun": ("max_iter", "use max_iter"),
    "stopThr": ("tol", "use tol, which bounds an L1 error"),
    "pgtol": ("tol", "use tol, which bounds an L1 error"),
    "log": ("init", "the Solution has its history and its potentials or duals; or use callback"),
    "warmstart": ("init", "use init=(log_u, log_v), or init= an earlier Solution"),
    "potentials_init": ("init", "use init=(log_u, log_v), or init= an earlier Solution"),
    "epsilon": ("reg", "use reg"),
    "G0": ("alpha", "use init"),
    "p": ("alpha", "use a"),
    "q": ("alpha", "use b"),
    "verbose": ("progress", "use progress=True, or callback"),
    "reg_m": ("unbalanced", "use unbalanced"),
    "warn": ("tol", "filter ConvergenceWarning with the warnings module"),
}
_WITHOUT_SOLUTION = {
    "log": "use callback, or call sinkhorn, whose Solution has the history and potentials",
    "warmstart": "only sinkhorn and screenkhorn take a start, as init",
}


class _KeywordError(TypeError, ValueError):
    """An unknown keyword is a `TypeError` to Python, and a bad argument a `ValueError` here."""


def explains_pot_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Answer a keyword of POT's with the name of ours."""
    ours = inspect.signature(function).parameters
    advice = {
        theirs: text if own in ours else _WITHOUT_SOLUTION[theirs]
        for theirs, (own, text) in _POT_KEYWORDS.items()
        if own in ours or theirs in _WITHOUT_SOLUTION
    }

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        if foreign := [f"{name} ({advice[name]})" for name in kwargs if name in advice]:
            raise _KeywordError(f"{function.__name__} does not take POT's {' or '.join(foreign)}")
        return function(*args, **kwargs)

    return checked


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
