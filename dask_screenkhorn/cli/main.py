"""The command group, and how every failure becomes one message and an exit code."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

import click

from .. import __version__
from ..errors import AccuracyWarning, ConvergenceWarning
from .commands import cost, export, info, solve
from .options import BAD_INPUT, FAILURE, INTERRUPTED, LOG
from .wording import in_flags


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="dask-screenkhorn")
def commands() -> None:
    """Entropic optimal transport on cost matrices too big for one machine.

    \b
    Examples:
      dask-screenkhorn cost --source x.npy --target y.npy --scale max --out cost.zarr
      dask-screenkhorn solve cost.zarr --reg 0.01 --method sinkhorn --out result.zarr
      dask-screenkhorn info result.zarr
      dask-screenkhorn export result.zarr --top-k 3 --out matches.csv

    \b
    Exit codes:
      0    done
      1    a failure of the system: disk, network or cluster
      2    bad arguments or bad data
      3    the solver did not converge; its result is still printed and saved
      130  interrupted by Ctrl-C or SIGTERM
    """


for command in (solve, cost, info, export):
    commands.add_command(command)


def run(arguments: list[str] | None = None) -> int:
    """Run a command line and return its exit code."""
    with _messages_to_stderr():
        try:
            return int(commands.main(arguments, "dask-screenkhorn", standalone_mode=False) or 0)
        except click.ClickException as error:
            error.show()
            return BAD_INPUT
        except click.Abort:
            return _fail("interrupted", INTERRUPTED)
        except (ValueError, FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            return _fail(error, BAD_INPUT)
        except (OSError, MemoryError, ImportError, CancelledError) as error:
            return _fail(error, FAILURE)
        except Exception as error:
            LOG.info("the cause was", exc_info=error)
            return _fail(f"{type(error).__name__}: {error} (--verbose shows where)", FAILURE)


@contextmanager
def _messages_to_stderr() -> Iterator[None]:
    """Warnings as one line each, and the log that --verbose turns on."""
    handler, level = logging.StreamHandler(), LOG.level
    LOG.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, set())
            for category in (AccuracyWarning, ConvergenceWarning):
                warnings.simplefilter("default", category)
            yield
    finally:
        LOG.removeHandler(handler)
        LOG.setLevel(level)


def _fail(message: object, code: int) -> int:
    click.echo(f"Error: {in_flags(message) or type(message).__name__}", err=True)
    return code


def _show_warning(shown: set[str], message: Warning | str, *_: Any, **__: Any) -> None:
    """Once each, though `solve` checks its problem before the solver does."""
    if (text := in_flags(message)) not in shown:
        shown.add(text)
        click.echo(f"Warning: {text}", err=True)


def main() -> None:
    # A batch system ends a job with SIGTERM; stop as for Ctrl-C, which writes the checkpoint.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run())
