"""The manual's ```python and ```bash blocks run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from scipy.sparse.linalg import LinearOperator

import dask_screenkhorn as ds

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_api_page_covers_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text()
    own = {*dir(ds.Solution), *dir(ds.SparseSolution)} - set(dir(LinearOperator))
    members = [name for name in own if name[0] != "_"]
    assert [name for name in (*ds.__all__, *members) if not re.search(rf"\b{name}\b", text)] == []
