"""Run sections, each in a fresh process, and put their tables into docs/performance.md.

python -m benchmarks            every section; about three hours and 55 GB of temporary disk
python -m benchmarks pot ...    only those named
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "performance.md"
SECTIONS = [
    "machine", "pot", "screening", "tradeoff", "engine", "passes", "hard", "peers",
    "operations", "exact", "pairs", "training", "batches", "gromov", "stores", "network", "scale",
    "points", "millions", "grids", "barycenters",
]  # fmt: skip

if unknown := set(sys.argv[1:]) - set(SECTIONS):
    sys.exit(f"no section {', '.join(unknown)}; there are {', '.join(SECTIONS)}")
failed = []
for name in sys.argv[1:] or SECTIONS:
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    text = re.sub(r"(?m)^\[(py)?KeOps\].*\n", "", done.stdout).strip()  # its greeting
    print(f"## {name}\n\n{text}\n", flush=True)
    if done.returncode:
        failed.append(name)
        continue
    before, _, after = re.split(rf"<!-- /?{name} -->", PAGE.read_text())
    PAGE.write_text(f"{before}<!-- {name} -->\n{text}\n<!-- /{name} -->{after}")
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
