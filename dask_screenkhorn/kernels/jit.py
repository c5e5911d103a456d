"""The one place that sets numba's flags, and its cache."""

import hashlib
import logging
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba.extending
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile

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


class _Cache(FunctionCache):
    """Machine code for exactly these sources. A cache that fails costs time, and nothing else."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # In the files' names, not only in the index: numba writes the index first, and if the
        # code's write then fails, the new index points at the old code.
        name = f"{self._impl.filename_base}.{_BUILD}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, _BUILD)
        self._files = re.sub(r"-\d+\.", "-*.", self._impl.filename_base) + ".*"  # at any line

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except _UNUSABLE:
            self._remove(lambda name: True)
            return None

    def save_overload(self, signature: Any, code: Any) -> None:
        self._remove(lambda name: _BUILD not in name)
        try:
            super().save_overload(signature, code)
        except _UNUSABLE as error:
            log = logging.getLogger("dask_screenkhorn")
            log.info("compiled code is not kept in %s: %s", self.cache_path, error)

    def _remove(self, unwanted: Callable[[str], bool]) -> None:
        with suppress(OSError):
            for file in Path(self.cache_path).glob(self._files):
                if unwanted(file.name):
                    file.unlink()


def compiled(function: F) -> F:
    """Compile on first call, release the GIL, and keep the machine code between runs."""
    dispatcher: Any = numba.njit(nogil=True, **_FLAGS)(function)
    with suppress(RuntimeError):  # numba found no writable folder for its cache
        dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)


def inner(function: F) -> F:
    """Compile a loop that kernels call. It may not allocate, and so counts no references."""
    flags = INLINED | {"_nrt": False}
    return cast(F, numba.njit(**flags)(function))


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Define an operation by its LLVM instructions. Callers leave out the first argument."""
    return numba.extending.intrinsic(definition)
