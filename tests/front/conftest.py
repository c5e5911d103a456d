import shlex

import pytest

from dask_screenkhorn.cli.main import run


@pytest.fixture
def cli(capsys):
    """Run a line, check its exit code, and return its standard output and error."""

    def call(line, code=0):
        found, captured = run(shlex.split(line)), capsys.readouterr()
        assert found == code, captured.err
        assert "Traceback" not in captured.err
        return captured

    return call
