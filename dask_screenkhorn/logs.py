"""Arithmetic on logarithms."""

import numpy as np

from .arrays import Array

CLAMP = 300.0  # nats: far beyond any share that matters, and small enough to be squared


def water_level(logs: Array, log_limits: Array, total: float) -> float:
    """The t at which Σ min(exp(logs + t), exp(log_limits)) reaches `total`."""
    order = np.argsort(log_limits - logs)
    left = total - np.append(0, np.cumsum(np.exp(log_limits[order]))[:-1])
    rest, some = np.logaddexp.accumulate(logs[order[::-1]])[::-1], left > 1e-13 * total
    return float((np.log(left[some]) - rest[some]).max())


def capped_exp(logs: Array | float) -> Array:
    """Return exp(logs), capped so that it cannot overflow."""
    return np.exp(np.minimum(logs, CLAMP))


def log_sum(logs: Array) -> float:
    """log Σ exp. SciPy's takes longer than a whole pass over a small problem."""
    top = float(logs.max())
    return top + float(np.log(np.exp(logs - top).sum())) if np.isfinite(top) else top


def log_sums(logs: Array, edges: Array) -> Array:
    """Return log Σ exp over each segment of a vector, between consecutive `edges`."""
    tops = finite_or_zero(np.maximum.reduceat(logs, edges[:-1]))
    with np.errstate(divide="ignore"):
        shares = np.exp(logs - np.repeat(tops, np.diff(edges)))
        return tops + np.log(np.add.reduceat(shares, edges[:-1]))


def finite_or_zero(logs: Array) -> Array:
    return np.where(np.isfinite(logs), logs, 0)


def middle(values: Array) -> float:
    """A median, without the overhead of NumPy's."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
