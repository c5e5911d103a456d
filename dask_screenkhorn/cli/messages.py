"""Errors and warnings on standard error.

The library's messages name Python's arguments. They are printed as they are, followed by a line
that says which option each of those arguments is.
"""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import click

from ..errors import AccuracyWarning, ConvergenceWarning

LOG = logging.getLogger("dask_screenkhorn")
_SAME_NAME = "reg tol max_iter ns_budget nt_budget unbalanced at_most metric scale chunks workdir"
_SAME_NAME += " max_cost unmatched"
_MEANINGS = {name: f"--{name.replace('_', '-')}" for name in _SAME_NAME.split()} | {
    "M": "the cost",
    "K": "the kernel",
    "Kernel": "--kernel",
    "X": "--source",
    "Y": "--target",
    "b": "the targets' weights and a the sources'",
}


def report(kind: str, message: object) -> None:
    words = dict.fromkeys(word.rstrip(".") for word in re.split(r"[\s,;:=(\[]", str(message)))
    key = [f"{word} is {_MEANINGS[word]}" for word in words if word in _MEANINGS]
    click.echo(f"{kind}: {message}" + (f"\n  (Here {'; '.join(key)}.)" if key else ""), err=True)


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's log, and each warning once, though `solve` checks its problem twice."""
    handler, level, once = logging.StreamHandler(), LOG.level, cache(report)
    LOG.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: once("Warning", str(message))
            for category in (AccuracyWarning, ConvergenceWarning):
                warnings.simplefilter("default", category)
            yield
    finally:
        LOG.removeHandler(handler)
        LOG.setLevel(level)
