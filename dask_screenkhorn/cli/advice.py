"""The command to run in place of one whose plan is no transport."""

import re
import shlex

import click
from click.core import ParameterSource

from ..io.location import Location, is_url

_SCREENKHORN_ONLY = ("method", "budget", "ns_budget", "nt_budget")


def sinkhorn_command(context: click.Context) -> str:
    """The `solve` command that is running, with Sinkhorn in place of Screenkhorn."""
    given = dict(context.params)
    if given["checkpoint"]:  # a checkpoint belongs to one solver
        given["checkpoint"] = re.sub(r"(\.zarr)?/*$", r"-sinkhorn\1", given["checkpoint"], count=1)
    words = ["dask-screenkhorn", "solve"]
    for option in context.command.params:
        name = str(option.name)
        typed = context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        if not typed or name in _SCREENKHORN_ONLY:
            continue
        if isinstance(option, click.Argument):
            words.append(_spelt(given[name]))
        elif isinstance(value := given.get(name, True), bool):
            words.append((option.opts if value else option.secondary_opts)[0])
        else:
            words += [option.opts[0], value if name == "scheduler" else _spelt(value)]
    replaces = given["out"] and not given["overwrite"]
    return shlex.join([*words, "--method", "sinkhorn", *["--overwrite"] * bool(replaces)])


def _spelt(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return repr(Location.of(str(value))) if is_url(value) else str(value)  # without credentials
