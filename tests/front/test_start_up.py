"""A small job is quick because of what it does not import."""

import subprocess
import sys

from distributed.system import MEMORY_LIMIT

from dask_screenkhorn.io.limits import system_memory

LINE = "solve --source p.csv --target p.csv --source-weight-column pop --normalize --reg 50"


def test_plain_csv_files_are_solved_without_a_library_of_frames(tmp_path):
    (tmp_path / "p.csv").write_text("name,lat,lon,pop\nAda,40,-100,5\nBly,41,-101,9\n")
    code = (
        "import sys; from dask_screenkhorn.cli.main import run;"
        f"assert run({LINE.split()} + ['--out', 'r.zarr', '--overwrite']) == 0;"
        "print({'pandas', 'narwhals'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == "set()"


def test_the_memory_limit_is_that_of_distributed():
    assert system_memory() == MEMORY_LIMIT
