"""The hardware, the versions, and what a first call costs."""

import os
import platform
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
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

STARTS = {
    "`import dask_screenkhorn`": ["-c", "import dask_screenkhorn"],
    "the same, and the solvers": ["-c", "from dask_screenkhorn import *"],
    "`dask-screenkhorn --help`": ["-m", "dask_screenkhorn", "--help"],
    "a first small solve, empty cache": ["-c", SOLVE],
    "the same in a new process": ["-c", SOLVE],
}


def start_each():
    """Seconds for each, and the kernels compiled so far."""
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "NUMBA_CACHE_DIR": cache}
        run = partial(subprocess.run, env=env, capture_output=True, check=True)
        for arguments in STARTS.values():
            seconds, _ = timed(partial(run, [sys.executable, *arguments]))
            yield seconds, len(list(Path(cache).rglob("*.nbc")))


seconds, kernels = np.min([list(start_each()) for _ in range(3)], axis=0).T
columns = STARTS, (f"{own:.2f} s" for own in seconds), np.diff(kernels, prepend=0).astype(int)
table(["Start-up", "Whole process", "Kernels compiled"], zip(*columns, strict=True))
