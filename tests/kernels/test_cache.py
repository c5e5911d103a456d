"""numba's cache never gives old code, and never ends a job."""

import errno
import importlib
import os
import shutil
import sys

import numba
import pytest

from dask_screenkhorn.kernels import jit

OUTER = """
from .jit import compiled
from .step import STEP

@compiled
def advance(x):
    return x + STEP
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Import a package afresh, as a new process would, and call a kernel that uses two files."""
    (package := tmp_path / "cached").mkdir()
    shutil.copy(jit.__file__, package)
    (package / "__init__.py").touch()
    (package / "outer.py").write_text(OUTER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def run(step):
        (package / "step.py").write_text(f"STEP = {step}")
        importlib.invalidate_caches()
        advance = importlib.import_module("cached.outer").advance
        assert advance(0) == step
        for name in [name for name in sys.modules if name.partition(".")[0] == "cached"]:
            del sys.modules[name]
        return "loaded" if advance.stats.cache_hits else "compiled"

    return run


def test_an_edit_of_another_file_compiles_again(run, tmp_path):
    assert [run(1), run(1), run(2), run(2)] == ["compiled", "loaded"] * 2
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_a_failed_write_leaves_no_way_to_old_code(run, suffix, monkeypatch):
    def refuse(source, target, replace=os.replace):
        if str(target).endswith(suffix):
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        replace(source, target)

    run(1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", refuse)
        run(2)
    assert [run(2), run(2)] == ["compiled", "loaded"]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_truncated_cache_is_written_again(run, tmp_path, pattern):
    run(1)
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(file.read_bytes()[:20])
    assert [run(1), run(1)] == ["compiled", "loaded"]
