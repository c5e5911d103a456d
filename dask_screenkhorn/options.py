"""How to run a solve, as against what to solve."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypedDict, TypeVar

from .io.arguments import count, positive
from .io.location import Options, PathLike, is_url

P = ParamSpec("P")
R = TypeVar("R")


class RunOptions(TypedDict, total=False):
    """The keywords that every solver takes. `sinkhorn` describes them."""

    tol: float
    max_iter: int
    workdir: PathLike | None
    checkpoint: PathLike | None
    progress: bool | None
    callback: Callable[[dict[str, Any]], object] | None
    storage_options: Options


def complete(run: RunOptions, M: object = None, tol: float = 1e-4) -> RunOptions:
    """Check the options and fill in their defaults. `M` is the cost as the user gave it."""
    unset: Any = dict.fromkeys(RunOptions.__annotations__)
    run = unset | {"tol": tol, "max_iter": 10_000} | run
    positive(run["tol"], "tol")
    count(run["max_iter"], "max_iter")
    if not (run["callback"] is None or callable(run["callback"])):
        raise ValueError(f"callback must be a function of one record, not {run['callback']!r}")
    if run["storage_options"] and not any(map(is_url, (M, run["workdir"], run["checkpoint"]))):
        raise ValueError("storage_options were given, but M, workdir and checkpoint are no URLs")
    return run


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


def checks_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Refuse a keyword that is no argument or run option. Answer POT's with the name of ours."""
    parameters = inspect.signature(function).parameters
    ours = {*parameters, *(RunOptions.__annotations__ if "run" in parameters else ())} - {"run"}
    advice = {
        theirs: text if own in ours else _WITHOUT_SOLUTION[theirs]
        for theirs, (own, text) in _POT_KEYWORDS.items()
        if own in ours or theirs in _WITHOUT_SOLUTION
    }

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        name = function.__name__
        if foreign := [f"{keyword} ({advice[keyword]})" for keyword in kwargs if keyword in advice]:
            raise _KeywordError(f"{name} does not take POT's {' or '.join(foreign)}")
        if unknown := kwargs.keys() - ours:
            raise TypeError(f"{name}() got an unexpected keyword argument {min(unknown)!r}")
        return function(*args, **kwargs)

    return checked
