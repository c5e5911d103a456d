"""Hashes of positions and of tiles. Neither depends on how a matrix is tiled."""

import numpy as np

from ..arrays import Array
from .jit import kernel


@kernel
def position_hashes(start: int, stop: int, seed: int) -> Array:
    """Well-mixed 32-bit hashes of the positions start..stop. Stored fingerprints rely on them."""
    out = np.empty(stop - start, np.uint32)
    for k in range(out.size):
        x = (np.uint64(start + k + 1) + (np.uint64(seed) << np.uint64(40))) * np.uint64(
            0x9E3779B97F4A7C15
        )
        x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        out[k] = x >> np.uint64(32)
    return out


@kernel
def _weighted_sum(words: Array, row_hashes: Array, col_hashes: Array) -> np.uint64:
    total = np.uint64(0)
    for i in range(words.shape[0]):
        row = np.uint64(0)
        for j in range(words.shape[1]):
            row += np.uint64(words[i, j]) * np.uint64(col_hashes[j])
        total += row * (np.uint64(row_hashes[i]) | np.uint64(1))
    return total


def digest(tile: Array, row: int, col: int) -> int:
    """Hash a tile whose corner is at (row, col). Tiles' digests add up, modulo 2**64."""
    words = tile.view(np.uint32)
    first = col * tile.itemsize // 4
    return int(
        _weighted_sum(
            words,
            position_hashes(row, row + words.shape[0], 1),
            position_hashes(first, first + words.shape[1], 2) | np.uint32(1),
        )
    )
