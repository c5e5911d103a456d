"""The driver's own cores, for arithmetic between passes that is too brief to be made a graph."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import dask
from dask.system import CPU_COUNT

T = TypeVar("T")


def local_threads() -> int:
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def in_threads(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`function` of each item, all at once. It should release the GIL."""
    others = [_pool(os.getpid()).submit(function, item) for item in items[1:]]
    return [function(items[0]), *(future.result() for future in others)]


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork leaves the threads behind."""
    return ThreadPoolExecutor(CPU_COUNT, "screenkhorn-driver")
