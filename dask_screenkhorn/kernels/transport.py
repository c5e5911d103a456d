"""Exact transport on a small dense cost in one call, for the many solves of `pairwise`."""

import numpy as np

from ..arrays import Array
from .jit import compiled, inner
from .simplex import BRANCH, by_node, pivot, planted, potentials

UNITS = 2.0**60  # that the mass is divided into
# The simplex first sees this many of each row's cheapest arcs, and then this many times more.
FIRST, GROWTH = 16, 4


@compiled
def bounds(costs: Array, order: Array, a: Array, b: Array) -> tuple[float, float, float]:
    """Return the cost of a plan, a lower bound on any plan's, and Σ P |C|.

    The costs are finite, and `order[i]` has row i's columns from the cheapest. The simplex
    works on rounded costs and weights, so only the two bounds say how good its plan is.
    """
    rows, cols = np.flatnonzero(a), np.flatnonzero(b)
    n, m, least, mass = rows.size, cols.size, costs.min(), a.sum()
    top = float(2**50 // (n + m))
    scale, nodes = top / max(costs.max() - least, 1e-290), np.zeros(b.size, np.int32)
    # The nodes are the rows, the columns and a hub. Each column has an arc to the hub and one back,
    # which cost too much to be used in the end.
    tails, heads = np.empty(n * m + 2 * m, np.int32), np.empty(n * m + 2 * m, np.int32)
    rounded, tree = np.empty(tails.size, np.int64), np.zeros(n + m + 1, BRANCH)
    for j in range(m):
        nodes[cols[j]] = tails[j] = heads[m + j] = n + j
        heads[j] = tails[m + j] = n + m
        rounded[j] = rounded[m + j] = top
    for i in range(n):
        arc = 2 * m + i
        for j in order[rows[i]]:
            if nodes[j]:
                tails[arc], heads[arc] = i, nodes[j]
                rounded[arc] = np.rint((costs[rows[i], j] - least) * scale)
                arc += n
    # In the first tree each row sends all to its cheapest column, and the hub does the rest.
    supply, excess = _units(a[rows] / mass), -_units(b[cols] / mass)
    excess[np.argmin(excess)] -= supply.sum() + excess.sum()
    for i in range(n):
        tree[i]["arc"], tree[i]["flow"] = 2 * m + i, supply[i]
        excess[heads[2 * m + i] - n] += supply[i]
    for j in range(m):
        tree[n + j]["arc"], tree[n + j]["flow"] = j + m * (excess[j] < 0), abs(excess[j])
    basis = planted(tree, np.arange(n + m - 1, -1, -1, dtype=np.int32), tails, heads, 2 * tree.size)
    ids, seen, each = np.arange(tails.size, dtype=np.int32), 0, FIRST
    potentials(basis, rounded)
    while seen < tails.size:
        seen, each = min(2 * m + each * n, tails.size), each * GROWTH
        pivot(basis, tails[:seen], heads[:seen], rounded[:seen], ids, 0, 2**62)

    # The tree's potentials are found again, parents first, from the costs as they were given.
    upper = size = 0.0
    found = potentials(basis, rounded)
    duals = (found - found[n]) / scale
    for node in _largest_first(tree)[1:]:
        arc, parent = tree[node]["arc"], tree[node]["parent"]
        if parent != n + m:
            cost, flow = costs[rows[tails[arc]], cols[heads[arc] - n]], tree[node]["flow"] / UNITS
            duals[node] = duals[parent] + (cost if node >= n else -cost)
            upper, size = upper + flow * cost, size + flow * abs(cost)
    beta = duals[n : n + m]
    lower = (beta * b[cols]).sum()
    for row in rows:
        alpha = np.inf
        for j in range(m):
            alpha = min(alpha, costs[row, cols[j]] - beta[j])
        lower += a[row] * alpha
    return mass * upper, max(lower, mass * least), mass * size


@inner
def _largest_first(tree: Array) -> Array:
    smallness = np.empty(tree.size, np.int32)
    for node in range(tree.size):
        smallness[node] = tree.size - tree[node]["size"]
    return by_node(smallness, tree.size)[1]


@inner
def _units(shares: Array) -> Array:
    return np.rint(shares * UNITS).astype(np.int64)
