"""Hashes of positions and of tiles. Neither depends on how a matrix is tiled."""

import numpy as np

from ..arrays import Array
from .jit import compiled
from .scalar import wide_vectors


def position_hashes(positions: Array, seed: int) -> Array:
    """Well-mixed 32-bit hashes. Stored fingerprints rely on them."""
    x = positions.astype(np.uint64) + np.uint64(1 + (seed << 40))
    x *= np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (x >> np.uint64(32)).astype(np.uint32)


@compiled
def _weighted_sums(words: Array, hashes: Array, edges: Array, out: Array) -> None:
    wide_vectors()
    for i in range(words.shape[0]):
        for k in range(edges.size - 1):
            total = np.uint64(0)
            for j in range(edges[k], edges[k + 1]):
                total += np.uint64(words[i, j]) * np.uint64(hashes[j])
            out[i, k] = total


def digests(
    tile: Array, row: int, col: int, grid: tuple[Array, Array]
) -> dict[tuple[int, int], int]:
    """Hash a tile whose corner is at (row, col), for each cell of a grid that it meets.

    The digests of any parts of a matrix add up to that of the whole, modulo 2**64.
    """
    (n, m), scale = tile.shape, tile.itemsize // 4
    down, across = (
        edges.clip(at, at + size) - at
        for edges, at, size in zip(grid, (row, col), (n, m), strict=True)
    )
    rows, cols = np.flatnonzero(np.diff(down)), np.flatnonzero(np.diff(across))
    edges = scale * np.append(across[cols], m).astype(np.uint64)
    hashes = position_hashes(np.arange(scale * col, scale * (col + m)), 2) | np.uint32(1)
    words, sums = tile.view(np.uint32), np.empty((n, len(cols)), np.uint64)
    words.flags.writeable = False
    _weighted_sums(words, hashes, edges, sums)
    sums *= position_hashes(np.arange(row, row + n), 1)[:, None] | np.uint32(1)
    cells = np.add.reduceat(sums, down[rows]).tolist()
    return {
        (i, j): value
        for i, line in zip(rows.tolist(), cells, strict=True)
        for j, value in zip(cols.tolist(), line, strict=True)
    }


def digest(tile: Array, row: int, col: int) -> int:
    """The same for the tile as a whole."""
    everything = np.array([0, 2**62])
    return (
        sum(digests(tile, int(row), int(col), (everything, everything)).values())
        if tile.size
        else 0
    )
