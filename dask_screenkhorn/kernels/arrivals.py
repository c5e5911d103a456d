"""Drawing pairs from a plan. Each entry is a Poisson process, whose times are hashes of its place.

The arrivals of all of them, in order of time, are independent draws from the plan, and nothing in
them depends on the tiles.
"""

import math

import numpy as np

from ..arrays import Array
from .jit import compiled, inner


@inner
def _uniform(key: np.uint64) -> float:
    """SplitMix64's finaliser."""
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((key ^ (key >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@compiled
def arrivals(shares: Array, rates: Array, row_keys: Array, col_keys: Array) -> Array:
    """(time, row, column) of each arrival before time 1. Entries share their row's rate."""
    out, size = np.empty((256, 3)), 0
    for i in range(rates.size):
        for j in range(col_keys.size):
            key, rate, elapsed = row_keys[i] + col_keys[j], rates[i] * shares[i, j], 0.0
            if _uniform(key) >= rate:
                continue
            while (elapsed := elapsed - math.log1p(-_uniform(key))) < rate:
                if size == len(out):
                    out = np.concatenate((out, out))
                out[size, 0], out[size, 1], out[size, 2] = elapsed / rate, i, j
                size, key = size + 1, key + np.uint64(0x9E3779B97F4A7C15)
    return out[:size].copy()
