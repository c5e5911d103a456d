"""Shortest augmenting paths in a bipartite graph, by Dijkstra's method on reduced costs.

The rows are the first nodes and the columns follow. A search starts from nodes of either side that
have weight left. It leaves that side along any arc, and comes back along arcs that carry flow.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .heaps import pop, push
from .jit import compiled, inner

#: What a search reads at the far end of each arc lies together, for the processor's cache.
NODE = np.dtype(
    [("dual", "f8"), ("distance", "f8"), ("left", "i8"), ("arc", "i4"), ("before", "i4")]
)
#: Where `augment` has got to. `near` is 0 between searches.
PROGRESS = np.dtype(
    [
        (name, "i8")
        for name in ("seed", "budget", "near", "far", "scanned", "waiting", "work", "wanted")
    ]
    + [(name, "f8") for name in ("level", "bound", "last")]
)
POP = 8  # steps that taking a node from the heap counts for


class Graph(NamedTuple):
    """Arcs listed at both their ends, and a flow that uses only those of zero reduced cost."""

    nodes: Array  # of `NODE`
    starts: Array  # where each node's arcs begin in the next three
    others: Array
    costs: Array
    arcs: Array
    amounts: Array  # on each arc
    spans: Array  # where each node's arcs with flow begin and end in `held`
    held: Array  # (arc, the node at its other end)
    places: Array  # where each arc with flow is in `held`, for its row and for its column


@compiled
def listed(
    rows: Array, cols: Array, costs: Array, n: int, starts: Array
) -> tuple[Array, Array, Array]:
    """The `others`, `costs` and `arcs` of a `Graph`."""
    size, ends = 2 * rows.size, starts.copy()
    others, both, arcs = np.empty(size, np.int32), np.empty(size), np.empty(size, np.int32)
    for arc in range(rows.size):
        i, j = np.int64(rows[arc]), n + cols[arc]
        for node, other in ((i, j), (j, i)):
            at = ends[node]
            others[at], both[at], arcs[at], ends[node] = other, costs[arc], arc, at + 1
    return others, both, arcs


@compiled
def components(rows: Array, cols: Array, n: int, size: int, without: int) -> Array:
    """The lowest node that arcs connect each node to, if the node `without` is taken away."""
    lowest = np.arange(size)
    for arc in range(rows.size):
        i, j = np.int64(rows[arc]), n + cols[arc]
        if without != i and without != j:
            while lowest[i] != lowest[j]:  # Rem's union of two sets
                i, j = (i, j) if lowest[i] > lowest[j] else (j, i)
                above = lowest[i]
                lowest[i], i = lowest[j], above
    for node in range(size):
        lowest[node] = lowest[lowest[node]]
    return lowest


@compiled
def load(graph: Graph, arcs: Array, rows: Array, cols: Array, amounts: Array) -> None:
    """Put these amounts on these arcs, as far as their nodes have weight left."""
    for k in range(arcs.size):
        row, col = graph.nodes[rows[k]], graph.nodes[cols[k]]
        amount = min(amounts[k], row["left"], col["left"])
        if amount:
            _send(graph, arcs[k], rows[k], cols[k], amount)
            row["left"] -= amount
            col["left"] -= amount


@compiled
def augment(
    graph: Graph, seeds: Array, together: bool, limit: int, roots: Array,
    scratch: tuple[Array, ...], budget: int,
) -> bool:  # fmt: skip
    """Send the seeds' weight along shortest paths. Return False to pause after `budget` steps.

    Seeds that search `together` share one search. Otherwise each has its own, which ends at the
    first path. A search stops after `limit` arcs. `roots` gets the seed that reached each node.
    `scratch` is a heap's keys and nodes, room for every node, and a `PROGRESS` that starts at zero.
    """
    state = scratch[3][0]
    state["budget"] = budget
    while state["seed"] < (1 if together else seeds.size):
        k, found = state["seed"], False
        if state["near"] or graph.nodes[seeds[k]]["left"]:
            own = seeds if together else seeds[k : k + 1]
            found = _search(graph, own, together, limit, roots, scratch)
        if state["near"]:
            return False
        state["seed"] += together or not found
    return True


@inner
def _search(
    graph: Graph, seeds: Array, together: bool, limit: int, roots: Array, scratch: tuple[Array, ...]
) -> bool:
    nodes, starts, others, costs, arcs, _, spans, held, _ = graph
    keys, heap, reached, states = scratch  # the seeds' side fills `reached` from the front
    state = states[0]
    near, far, scanned, waiting = state["near"], state["far"], state["scanned"], state["waiting"]
    work, wanted, budget = state["work"], state["wanted"], state["budget"]
    level, bound, last = state["level"], state["bound"], state["last"]
    if not near:
        far, scanned, waiting, work, wanted = reached.size, 0, 0, 0, 0
        level, bound, last = 0.0, np.inf, -1.0
        for seed in seeds:
            nodes[seed]["distance"], nodes[seed]["before"], roots[seed] = 0.0, -1, seed
            reached[near], near, wanted = seed, near + 1, wanted + nodes[seed]["left"]
    while wanted:
        while scanned < near and work <= limit and bound > level and budget > 0:
            node, scanned = reached[scanned], scanned + 1
            dual = nodes[node]["dual"]
            work += starts[node + 1] - starts[node]
            budget -= starts[node + 1] - starts[node]
            for at in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                other = nodes[np.uint32(others[at])]
                distance = level + max(costs[at] - dual - other["dual"], 0.0)
                if distance < min(other["distance"], bound):
                    if other["distance"] == np.inf:
                        far -= 1
                        reached[far] = others[at]
                    other["distance"], other["arc"], other["before"] = distance, arcs[at], node
                    if other["left"] and not together:
                        bound = distance
                    # Among equals, a node with weight left comes first.
                    key = np.nextafter(distance, -1.0) if other["left"] else distance
                    push(keys, heap, waiting, key, others[at])
                    waiting += 1
        if budget <= 0:
            state["near"], state["far"], state["scanned"] = near, far, scanned
            state["waiting"], state["work"], state["wanted"] = waiting, work, wanted
            state["level"], state["bound"], state["last"] = level, bound, last
            return False
        if not waiting or (work > limit and bound > level):
            break
        key, node, waiting, budget = keys[0], heap[0], waiting - 1, budget - POP
        pop(keys, heap, waiting)
        if key > nodes[node]["distance"]:  # it has since been reached by a shorter path
            continue
        level, roots[node] = max(level, nodes[node]["distance"]), roots[nodes[node]["before"]]
        sent = _fill(graph, node) if nodes[node]["left"] and nodes[roots[node]]["left"] else 0
        if sent:
            last, wanted = level, wanted - sent
            if not together:
                break
        work += spans[node, 1] - spans[node, 0]
        for at in range(spans[node, 0], spans[node, 1]):
            other = nodes[held[at, 1]]
            if other["distance"] == np.inf:
                other["distance"], other["arc"], other["before"] = level, held[at, 0], node
                reached[near], roots[held[at, 1]], near = held[at, 1], roots[node], near + 1
    for sign, own in ((1.0, reached[:near]), (-1.0, reached[far:])):
        for node in own:
            nodes[node]["dual"] += sign * max(last - nodes[node]["distance"], 0.0)
            nodes[node]["distance"] = np.inf
    state["near"], state["budget"] = 0, budget
    return last >= 0


@inner
def _fill(graph: Graph, end: int) -> int:
    """Send as much as the path to this node can take, and return that amount."""
    nodes = graph.nodes
    amount, node = nodes[end]["left"], nodes[end]["before"]
    while nodes[node]["before"] >= 0 and amount:
        amount = min(amount, graph.amounts[nodes[node]["arc"]])
        node = nodes[nodes[node]["before"]]["before"]
    amount = min(amount, nodes[node]["left"])
    if amount:
        nodes[node]["left"] -= amount
        nodes[end]["left"] -= amount
        # Flow is taken away first, so that no node holds more arcs than its weight.
        _send_back(graph, nodes[end]["before"], -amount)
        _send_back(graph, end, amount)
    return amount


@inner
def _send_back(graph: Graph, node: int, change: int) -> None:
    """Change the flow on every other arc of the path that leads to this node."""
    while node >= 0 and graph.nodes[node]["before"] >= 0:
        before = graph.nodes[node]["before"]
        _send(graph, graph.nodes[node]["arc"], min(node, before), max(node, before), change)
        node = graph.nodes[before]["before"]


@inner
def _send(graph: Graph, arc: int, row: int, col: int, change: int) -> None:
    _, _, _, _, _, amounts, spans, held, places = graph
    amounts[arc] += change
    for side, node, other in ((0, row, col), (1, col, row)):
        end = spans[node, 1]
        if amounts[arc] == change:
            held[end, 0], held[end, 1], places[arc, side], spans[node, 1] = arc, other, end, end + 1
        elif not amounts[arc]:
            at, spans[node, 1] = places[arc, side], end - 1
            held[at, 0], held[at, 1] = held[end - 1, 0], held[end - 1, 1]
            places[held[at, 0], side] = at
