"""The hardware, the versions, and what a first call costs."""

import os
import platform
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import psutil

from .measure import table, timed

SOLVE = (
    "import numpy as np, dask_screenkhorn as ds; x = np.random.rand(600, 3).astype('f4');"
    "ds.sinkhorn(None, None, ds.PointCloud(x, x), 0.1)"
)

processor, versions = platform.processor(), [f"Python {platform.python_version()}"]
with suppress(OSError, TypeError):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
for name in [
    "dask",
    "zarr",
    "numpy",
    "scipy",
    "numba",
    "pot",
    "ott-jax",
    "jax",
    "geomloss",
    "pykeops",
    "regot",
]:
    with suppress(PackageNotFoundError):
        versions.append(f"{name} {version(name)}")
memory = psutil.virtual_memory().total / 2**30
vectors = " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", ["baseline"]))
print(f"{processor} (vector level {vectors}), {psutil.cpu_count()} cores, {memory:.0f} GiB.")
print(f"{', '.join(versions)}.\n")

with tempfile.TemporaryDirectory() as cache:
    rows = []
    for label, arguments in {
        "`import dask_screenkhorn`": ["-c", "import dask_screenkhorn"],
        "the same, and the solvers": ["-c", "from dask_screenkhorn import *"],
        "`dask-screenkhorn --help`": ["-m", "dask_screenkhorn", "--help"],
        "a first small solve, empty cache": ["-c", SOLVE],
        "the same in a new process": ["-c", SOLVE],
    }.items():
        before, env = (
            len(list(Path(cache).rglob("*.nbc"))),
            {**os.environ, "NUMBA_CACHE_DIR": cache},
        )
        seconds, _ = timed(
            lambda a=arguments, env=env: subprocess.run(
                [sys.executable, *a], env=env, capture_output=True, check=True
            )
        )
        rows.append([label, f"{seconds:.1f} s", len(list(Path(cache).rglob("*.nbc"))) - before])
table(["Start-up", "Whole process", "Kernels compiled"], rows)
