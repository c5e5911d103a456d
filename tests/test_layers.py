"""Imports point one way, and importing compiles nothing."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import dask_screenkhorn

ROOT = Path(dask_screenkhorn.__file__).parent
LAYERS = [
    "arrays", "errors", "kernels", "io", "costs", "engine", "transport", "solution", "solvers",
    "__init__", "plot", "adaptation", "cli", "__main__",
]  # fmt: skip


def imports(path):
    """The layers and the libraries that a file imports."""
    depth = len(path.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level in (0, depth):
            yield (node.module or "__init__").split(".")[0]


def test_imports_point_down():
    for path in ROOT.rglob("*.py"):
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        above = set(LAYERS[LAYERS.index(own) + 1 :])
        assert not above & set(imports(path)), path


def test_kernels_and_solvers_know_nothing_of_dask():
    for path in [*ROOT.glob("kernels/*.py"), *ROOT.glob("solvers/*.py")]:
        assert not {"dask", "distributed", "zarr"} & set(imports(path)), path


def test_import_and_help_compile_nothing_and_need_no_extras(tmp_path):
    code = (
        "import sys; from dask_screenkhorn.cli.main import run; assert run(['--help']) == 0;"
        "assert not {'sklearn', 'matplotlib', 's3fs', 'h5py'} & set(sys.modules)"
    )
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], check=True, env=env, capture_output=True)
    assert not list(tmp_path.rglob("*.nb*"))


def test_kernels_compile_where_no_cache_can_be_written():
    from dask_screenkhorn.kernels.jit import kernel

    namespace = {}
    exec("def double(x): return 2 * x", namespace)  # no source file, so numba finds no cache folder
    assert kernel(namespace["double"])(4) == 8
