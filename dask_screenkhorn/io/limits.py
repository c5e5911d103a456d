"""Refusing an input by the sizes that it declares, before anything is allocated for it."""

import math

import dask
import psutil
from dask.utils import format_bytes, parse_bytes

MOST_CHUNKS = 10**7  # at about 0.1 ms each, a quarter of an hour a pass before any arithmetic
POINT_BYTES = 320  # the least that a solve holds on the driver for each row or column


def driver_memory() -> int:
    """Bytes that this process may grow to: the `screenkhorn.memory-limit` setting, if any."""
    if limit := dask.config.get("screenkhorn.memory-limit", None):
        return parse_bytes(limit)
    from distributed.system import MEMORY_LIMIT  # honours cgroups and rlimits

    return min(MEMORY_LIMIT, psutil.virtual_memory().available + psutil.Process().memory_info().rss)


def check_memory(needed: int, what: str) -> None:
    """Refuse what the driver cannot hold. Small needs pass without the cost of asking."""
    if needed > 2**26 and needed > (memory := driver_memory()):
        raise ValueError(
            f"{what} needs {format_bytes(needed)} on the driver, which has "
            f"{format_bytes(memory)}. Give it more memory, or use a smaller input"
        )


def check_rows(name: object, shape: tuple[int, ...], itemsize: int) -> None:
    """Refuse an array with a row for each point, if it and a solve on those points cannot fit."""
    needed = math.prod(shape) * itemsize + POINT_BYTES * math.prod(shape[:1])
    check_memory(needed, f"{name}, of shape {sides(shape)},")


def chunk_grid(shape: tuple[int, ...], chunks: tuple[int, ...]) -> tuple[int, ...]:
    """How many chunks there are along each axis."""
    return tuple(-(-size // max(chunk, 1)) for size, chunk in zip(shape, chunks, strict=True))


def check_chunks(name: object, shape: tuple[int, ...], chunks: tuple[int, ...]) -> None:
    if (count := math.prod(chunk_grid(shape, chunks))) > MOST_CHUNKS:
        raise ValueError(
            f"{name} has {count:,} chunks, of {sides(chunks)} in {sides(shape)}, and the limit is "
            f"{MOST_CHUNKS:,}. Store it in larger chunks, of about a million entries"
        )


def sides(shape: tuple[int, ...]) -> str:
    return " × ".join(f"{size:,}" for size in shape)
