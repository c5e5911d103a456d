"""Coarsening a weighted graph.

Entry (i, j) of S is an edge of weight u_i S_ij v_j between nodes i and `offset` + j.
"""

import numpy as np

from ..arrays import Array
from .jit import compiled
from .sparse import Sparse

STRONG = 0.25  # of a node's heaviest edge


def aggregate(S: Sparse, u: Array, v: Array, offset: int) -> tuple[Array, int]:
    """Each node's aggregate, and their number. Nodes with no edge make up the last one."""
    size = offset + S.width
    top, best, labels = np.zeros(size), np.full(size, -1), np.full(size, -1)
    count = _aggregate(S, u, v, offset, top, best, labels)
    return np.where(labels < 0, count, labels), count + 1


@compiled
def _aggregate(
    S: Sparse, u: Array, v: Array, offset: int, top: Array, best: Array, labels: Array
) -> int:
    for i in range(u.size):
        for k in range(S.starts[i], S.starts[i + 1]):
            weight, j = u[i] * S.values[k] * v[S.cols[k]], offset + np.int64(S.cols[k])
            if weight > top[i]:
                top[i], best[i] = weight, j
            if weight > top[j]:
                top[j], best[j] = weight, i

    # A node founds an aggregate if most of the neighbours that it matters to are free. If they are
    # not, it joins the aggregate that it has its heaviest edge to, provided that edge is strong.
    count = 0
    for i in range(u.size):
        if labels[i] >= 0:
            continue
        strong = free = 0
        heaviest, host = STRONG * top[i], -1
        for k in range(S.starts[i], S.starts[i + 1]):
            weight, j = u[i] * S.values[k] * v[S.cols[k]], offset + np.int64(S.cols[k])
            strong += weight > STRONG * top[j]
            free += (weight > STRONG * top[j]) & (labels[j] < 0)
            if weight > heaviest and labels[j] >= 0:
                heaviest, host = weight, labels[j]
        if free and 2 * free >= strong:
            host, count = count, count + 1
            for k in range(S.starts[i], S.starts[i + 1]):
                weight, j = u[i] * S.values[k] * v[S.cols[k]], offset + np.int64(S.cols[k])
                if weight > STRONG * top[j] and labels[j] < 0:
                    labels[j] = host
        labels[i] = host

    # The rest follow their heaviest edges to an aggregate, or found one where that path turns back.
    for i in range(labels.size):
        if best[i] >= 0 and labels[i] < 0:
            at = i
            while labels[at] == -1:
                labels[at], at = -2, best[at]
            host = labels[at]
            if host < 0:
                host, count = count, count + 1
            at = i
            while labels[at] == -2:
                labels[at], at = host, best[at]
    return count


def contract(S: Sparse, u: Array, v: Array, offset: int, labels: Array, count: int) -> Sparse:
    """The edges between aggregates, summed."""
    room = min(len(S.values), count * count) + 1
    starts = np.zeros(count + 1, np.uint64)
    coarse = Sparse(starts, np.empty(room, np.uint32), np.empty(room, np.float32), count)
    order = np.argsort(labels[: len(u)], kind="stable")
    size = _contract(S, u, v, labels, labels[offset:], order, np.zeros(count), coarse)
    np.maximum.accumulate(starts, out=starts)
    return coarse._replace(cols=coarse.cols[:size], values=coarse.values[:size])


@compiled
def _contract(
    S: Sparse, u: Array, v: Array, rows: Array, cols: Array, order: Array, sums: Array, out: Sparse
) -> int:
    first = size = 0
    for at in range(order.size):
        i = order[at]
        for k in range(S.starts[i], S.starts[i + 1]):
            weight, other = u[i] * S.values[k] * v[S.cols[k]], cols[S.cols[k]]
            weight = weight if other != rows[i] else 0.0
            out.cols[size] = other  # written in any case, to spare a branch
            size += (sums[other] == 0) & (weight > 0)
            sums[other] += weight
        if at + 1 == order.size or rows[order[at + 1]] != rows[i]:
            for q in range(first, size):
                out.values[q], sums[out.cols[q]] = sums[out.cols[q]], 0.0
            out.starts[rows[i] + 1] = first = size
    return size
