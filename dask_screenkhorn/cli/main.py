"""The command group, and how every failure becomes one message and an exit code."""

import gc
import signal
import sys
from concurrent.futures import CancelledError

import click

from .. import __version__
from .commands import cost, export, info, solve
from .messages import LOG, report, reporting
from .options import BAD_INPUT, FAILURE, INTERRUPTED


@click.group(
    commands=[solve, cost, info, export],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="dask-screenkhorn")
def commands() -> None:
    """Exact and entropic optimal transport on cost matrices too big for one machine.

    \b
    Examples:
      dask-screenkhorn solve cities.csv airports.csv --capacity 25 --out pairs.csv
      dask-screenkhorn cost --source x.npy --target y.npy --scale max --out cost.zarr
      dask-screenkhorn solve cost.zarr --reg 0.01 --out result.zarr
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


def run(arguments: list[str] | None = None) -> int:
    """Run a command line and return its exit code."""
    with reporting():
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


def _fail(message: object, code: int) -> int:
    report("Error", str(message) or type(message).__name__)
    return code


def main() -> None:
    # A batch system ends a job with SIGTERM; stop as for Ctrl-C, which writes the checkpoint.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make half a million objects that last. Searching those for cycles, again and again and
    # once more at exit, would take a quarter of a small job's time.
    gc.set_threshold(300_000)
    code = run()
    gc.freeze()
    sys.exit(code)
