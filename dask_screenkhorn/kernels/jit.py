"""The one place that sets numba's flags."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba.extending

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered and fused so that they vectorise. The flags that assume away NaN and
# infinity stay off: an infinite cost is a forbidden pair, and a NaN must reach the caller.
FLAGS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}


def kernel(function: F) -> F:
    """Compile on first call, release the GIL, and keep the machine code between runs."""
    try:
        return cast(F, numba.njit(nogil=True, cache=True, **FLAGS)(function))
    except RuntimeError:  # numba found no writable folder for its cache
        return cast(F, numba.njit(nogil=True, **FLAGS)(function))


def inner(function: F) -> F:
    """Compile a loop that kernels call. It may not allocate, and so counts no references."""
    flags: dict[str, Any] = {"_nrt": False, "forceinline": True, **FLAGS}
    return cast(F, numba.njit(**flags)(function))


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Define an operation by its LLVM instructions. Callers leave out the first argument."""
    return numba.extending.intrinsic(definition)
