"""A binary heap of nodes with the least key first. The caller counts its entries."""

from ..arrays import Array
from .jit import inner


@inner
def push(keys: Array, heap: Array, at: int, key: float, node: int) -> None:
    """Add to a heap of `at` entries."""
    while at and keys[(at - 1) >> 1] > key:
        keys[at], heap[at], at = keys[(at - 1) >> 1], heap[(at - 1) >> 1], (at - 1) >> 1
    keys[at], heap[at] = key, node


@inner
def pop(keys: Array, heap: Array, size: int) -> None:
    """Remove the first of `size` + 1 entries."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1 + (keys[2 * at + 2] < keys[2 * at + 1])
        keys[at], heap[at], at = keys[child], heap[child], child
    push(keys, heap, at, keys[size], heap[size])
