"""The one place that sets numba's flags, and its cache."""

import hashlib
import logging
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba.extending
import numpy as np

log = logging.getLogger("dask_screenkhorn")
F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered and fused so that they vectorise. The flags that assume away NaN and
# infinity stay off: an infinite cost is a forbidden pair, and a NaN must reach the caller.
_FLAGS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,  # wrappers take as long to compile as a small loop does
}
INLINED: Any = {**_FLAGS, "forceinline": True, "no_cpython_wrapper": True}


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py") and entry.is_file():
            yield entry.read_bytes()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry)


# A kernel takes in code from other files, but numba looks for changes only in the kernel's own.
_BUILD = hashlib.sha256(
    b"\0".join([f"{numba.__version__} {np.__version__}".encode(), *_sources(files(__package__))])
).hexdigest()[:12]

_UNUSABLE = (OSError, EOFError, pickle.UnpicklingError)


def compiled(function: F) -> F:
    """Compile on first call, release the GIL, and keep the machine code between runs."""
    function.__qualname__ = f"{_BUILD}.{function.__name__}"  # numba names its cache files by this
    try:
        kernel: Any = numba.njit(nogil=True, cache=True, **_FLAGS)(function)
    except RuntimeError:  # numba found no writable folder for its cache
        return cast(F, numba.njit(nogil=True, **_FLAGS)(function))
    kernel.compile = partial(_compile, kernel, kernel.compile)
    return cast(F, kernel)


def _compile(kernel: Any, numba_compile: Callable[[Any], Any], signature: Any) -> Any:
    """Compile or load one signature. A full disk or a damaged cache costs time, and no more."""
    for _ in range(2):  # reading the cache may fail, and then writing it
        try:
            code = numba_compile(signature)
        except _UNUSABLE as error:
            log.info("compiled code is not kept in %s: %s", kernel.stats.cache_path, error)
            _remove_cached(kernel, but=None)
        else:
            if kernel.stats.cache_misses:
                _remove_cached(kernel, but=_BUILD)
            return code
    return numba_compile(signature)  # numba has the code by now


def _remove_cached(kernel: Any, but: str | None) -> None:
    pattern = f"{kernel.__module__.rpartition('.')[2]}.*.{kernel.__name__}-*.nb?"
    with suppress(OSError):
        for file in Path(kernel.stats.cache_path).glob(pattern):
            if not (but and but in file.name):
                file.unlink()


def inner(function: F) -> F:
    """Compile a loop that only kernels call, to be inlined into them."""
    return cast(F, numba.njit(**INLINED)(function))


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Define an operation by its LLVM instructions. Callers leave out the first argument."""
    return numba.extending.intrinsic(definition)
