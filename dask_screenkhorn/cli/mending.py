"""Answering a wrong command line with one that would work."""

import shlex
from collections.abc import Callable
from typing import Any, TypeAlias

import click

from ..io.location import Location, is_url

Options: TypeAlias = dict[str, Any]  # a command's options by name; None or False if left out
MOST_MENDS = 12


class WrongLine(click.UsageError):
    """A fault in the line, with the values of options that would mend it. None drops an option."""

    def __init__(self, message: str, **mend: object) -> None:
        super().__init__(message)
        self.mend = mend


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def is_given(value: object) -> bool:
    return value is not None and value is not False


def refuse(given: Options, reason: str, *options: str) -> None:
    """Refuse any of these options that was given, so that none is accepted and then ignored."""
    for name in options:
        if is_given(given[name]):
            raise WrongLine(f"{flag(name)} {reason}", **{name: None})


def checked(check: Callable[[Options], None], given: Options) -> Options:
    """The options as `check` completes them. If it refuses, they are mended until it does not."""
    # An unset shell variable gives an empty value, which must not pass for an absent option.
    if empty := [name for name, value in given.items() if "" in (value, *_inputs(name, value))]:
        raise click.UsageError(f"the value for {empty[0].replace('_', '-')} is empty")
    faults: list[str] = []
    while len(faults) < MOST_MENDS:
        try:
            check(completed := dict(given))
        except WrongLine as fault:
            faults.append(fault.message)
            if not fault.mend:
                break
            given = given | fault.mend
        except (ValueError, OSError):
            if not faults:
                raise
            break
        else:
            if not faults:
                return completed
            faults.append(f"This line would work:\n    {_spelled(given)}")
            break
    raise click.UsageError("\n  ".join(dict.fromkeys(faults)))


def _inputs(name: str, value: Any) -> tuple[str, ...]:
    return value if name == "inputs" else ()


def _spelled(given: Options) -> str:
    context = click.get_current_context()
    words = context.command_path.split()
    for parameter in context.command.params:
        value = given.get(parameter.name or "")
        if isinstance(parameter, click.Argument):
            words += map(_word, value if isinstance(value, tuple) else [value])
        elif value is False and parameter.secondary_opts:
            words += parameter.secondary_opts
        elif is_given(value) and value != parameter.default:
            words += [parameter.opts[0], *[_word(value)] * (value is not True)]
    return shlex.join(words)


def _word(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_word, value))
    return repr(Location.of(str(value))) if is_url(value) else str(value)  # with no password
