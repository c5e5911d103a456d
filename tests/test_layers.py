"""Imports point one way, and importing compiles nothing."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

import dask_screenkhorn

ROOT = Path(dask_screenkhorn.__file__).parent
LAYERS = [
    "arrays", "errors", "kernels", "logs", "io", "runtime", "costs", "problem", "checks", "options",
    "plans", "solvers", "__init__", "plot", "torch", "adaptation", "cli", "__main__",
]  # fmt: skip


def imports(path, source=None):
    """The layers and the libraries that a file imports."""
    package = path.relative_to(ROOT.parent).parts[:-1]
    for node in ast.walk(ast.parse(source or path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            base = package[: len(package) + 1 - level] if level else ()
            for alias in node.names:
                name = ".".join(filter(None, [*base, module, alias.name]))
                first, second, *_ = [*name.split("."), ""]
                if first != "torch":  # the library, which has the name of a layer
                    yield (
                        first if first != ROOT.name else second if second in LAYERS else "__init__"
                    )


@pytest.mark.parametrize(
    "line",
    [
        "import dask_screenkhorn.solvers.job",
        "from dask_screenkhorn.solvers.job import Job",
        "from dask_screenkhorn import solvers",
        "from .. import solvers",
        "def late(): from ..solvers import job",
    ],
)
def test_every_way_of_importing_is_seen(line):
    assert list(imports(ROOT / "runtime" / "engine.py", line)) == ["solvers"]


def test_imports_point_down():
    for path in ROOT.rglob("*.py"):
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        above = set(LAYERS[LAYERS.index(own) + 1 :])
        assert not above & set(imports(path)), path


def test_kernels_and_solvers_know_nothing_of_dask():
    for path in [*ROOT.glob("kernels/*.py"), *ROOT.glob("solvers/**/*.py")]:
        assert not {"dask", "distributed", "zarr"} & set(imports(path)), path


def test_import_and_help_compile_nothing_and_need_no_extras(tmp_path):
    code = (
        "import sys; from dask_screenkhorn.cli.main import run; assert run(['--help']) == 0;"
        "assert not {'numpy', 'dask'} & set(sys.modules);"
        "from dask_screenkhorn import *;"
        "assert not {'sklearn', 'matplotlib', 's3fs', 'h5py', 'torch'} & set(sys.modules)"
    )
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], check=True, env=env, capture_output=True)
    assert not list(tmp_path.rglob("*.nb*"))


def test_kernels_compile_where_no_cache_can_be_written():
    from dask_screenkhorn.kernels.jit import compiled

    namespace = {}
    exec("def double(x): return 2 * x", namespace)  # no source file, so numba finds no cache folder
    assert compiled(namespace["double"])(4) == 8
