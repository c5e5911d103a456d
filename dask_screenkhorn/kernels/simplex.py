"""The primal network simplex, on arcs with no upper limit.

Costs and potentials are whole numbers below 2**52, so float64 adds them exactly. The basis is a
spanning tree that stays strongly feasible (an arc without flow points to the root), which rules
out cycling.
"""

import numpy as np

from ..arrays import Array
from .heaps import pop, push
from .jit import compiled, inner

#: A node of the tree, with the arc to its parent. `next` and `previous` list the nodes depth first.
BRANCH = np.dtype(
    [("flow", "i8"), ("arc", "i4"), ("upward", "i4"), ("parent", "i4"), ("depth", "i4"),
     ("next", "i4"), ("previous", "i4")]
)  # fmt: skip
# Arcs are priced in blocks, which grow with the tree as a pivot's work does. A share of a block's
# arcs, the best, wait for the next pivots.
NODES_PER_ARC, SMALLEST_BLOCK, LARGEST_BLOCK, WAITING = 32, 64, 2048, 1 / 16


@compiled
def hang(tree: Array, potentials: Array, tails: Array, heads: Array, costs: Array) -> None:
    """Complete a tree whose nodes have their `arc` and `flow`, and come before their parents."""
    root = tree.size - 1
    tree[root]["depth"], tree[root]["next"], tree[root]["previous"] = 0, root, root
    for node in range(root - 1, -1, -1):
        own = tree[node]
        upward = tails[own["arc"]] == node
        parent = heads[own["arc"]] if upward else tails[own["arc"]]
        own["parent"], own["upward"], own["depth"] = parent, upward, tree[parent]["depth"] + 1
        potentials[node] = potentials[parent] + (-1 if upward else 1) * costs[own["arc"]]
        _link(tree, node, tree[parent]["next"])
        _link(tree, parent, node)


@compiled
def pivot(
    tree: Array, potentials: Array, tails: Array, heads: Array, costs: Array, at: int, work: int
) -> int:
    """Pivot for about `work` steps, pricing from arc `at`. Return where to go on, or -1 if done."""
    block = min(max(tree.size // NODES_PER_ARC, SMALLEST_BLOCK), LARGEST_BLOCK)
    waiting, gains, count = np.empty(2 * block, np.int64), np.empty(2 * block), 0
    while work > 0:
        kept = 0
        for arc in waiting[:count]:
            gains[kept] = potentials[heads[arc]] - potentials[tails[arc]] - costs[arc]
            waiting[kept] = arc
            kept += gains[kept] > 0
        count, priced = kept, 0
        while not (priced and count) and priced < costs.size:
            end = min(at + block, costs.size)
            for k in range(np.uint64(at), np.uint64(end)):
                gain = potentials[np.uint32(heads[k])] - potentials[np.uint32(tails[k])] - costs[k]
                gains[np.uint64(count)], waiting[np.uint64(count)] = gain, k
                count += gain > 0
            priced, at = priced + end - at, end % costs.size
        if not count:
            return -1
        count = _best_first(gains, waiting, count, int(WAITING * block))
        arc = waiting[0]
        work -= priced + _exchange(tree, potentials, arc, tails[arc], heads[arc], gains[0])
    return at


@inner
def _best_first(gains: Array, arcs: Array, count: int, most: int) -> int:
    """Sort the `most` highest gains to the front, and return how many there are."""
    for k in range(1, count):
        gain, arc, at = gains[k], arcs[k], min(k, most)
        while at and gains[at - 1] < gain:
            gains[at], arcs[at], at = gains[at - 1], arcs[at - 1], at - 1
        gains[at], arcs[at] = gain, arc
    return min(count, most)


@inner
def _exchange(tree: Array, potentials: Array, arc: int, tail: int, head: int, gain: float) -> int:
    """Send flow round the arc's cycle, and swap it for one that empties. Return the steps taken."""
    left, right, out_left, out_right = tail, head, tail, head
    room_left = room_right = np.iinfo(np.int64).max
    while left != right:
        if tree[left]["depth"] >= tree[right]["depth"]:
            if tree[left]["upward"] and tree[left]["flow"] < room_left:
                room_left, out_left = tree[left]["flow"], left
            left = tree[left]["parent"]
        else:
            if not tree[right]["upward"] and tree[right]["flow"] <= room_right:
                room_right, out_right = tree[right]["flow"], right
            right = tree[right]["parent"]
    amount = min(room_left, room_right)
    if amount:
        _send(tree, tail, left, -amount)
        _send(tree, head, left, amount)
    if room_left < room_right:
        return _rehang(tree, potentials, tail, head, out_left, (amount, arc, 1), gain)
    return _rehang(tree, potentials, head, tail, out_right, (amount, arc, 0), -gain)


@inner
def _send(tree: Array, node: int, top: int, amount: int) -> None:
    while node != top:
        tree[node]["flow"] += amount if tree[node]["upward"] else -amount
        node = tree[node]["parent"]


@inner
def _rehang(
    tree: Array, potentials: Array, stem: int, parent: int, top: int, link: tuple[int, int, int],
    change: float,
) -> int:  # fmt: skip
    """Cut off the subtree of `top`, and hang it from `parent` by its node `stem`."""
    flow, arc, upward = link
    first, anchor, before, steps = stem, parent, tree[top]["previous"], 0
    last, beyond, below = -1, -1, -1  # the nodes at the end of the subtree `below`, and after it
    while below != top:
        own, node = tree[stem], np.int64(stem).item()
        depth, deeper = own["depth"], tree[parent]["depth"] + 1 - own["depth"]
        if last >= 0:
            _link(tree, last, stem)
        while node == stem or tree[node]["depth"] > depth:
            tree[node]["depth"] += deeper
            potentials[node] += change
            last, node, steps = node, np.int64(tree[node]["next"]).item(), steps + 1
            if node == below:
                node = beyond
                _link(tree, last, node)
        beyond, below, above = node, stem, own["parent"]
        turned = own["flow"], own["arc"], 1 - own["upward"]
        own["flow"], own["arc"], own["upward"], own["parent"] = flow, arc, upward, parent
        (flow, arc, upward), parent, stem = turned, stem, above
    _link(tree, before, beyond)
    _link(tree, last, tree[anchor]["next"])
    _link(tree, anchor, first)
    return steps


@inner
def _link(tree: Array, node: int, following: int) -> None:
    tree[node]["next"], tree[following]["previous"] = following, node


@compiled
def lower(potentials: Array, starts: Array, heads: Array, slack: Array) -> Array:
    """The greatest potentials that are at most 0 and as good as these optimal ones.

    Node i has the residual arcs `starts[i]` to `starts[i + 1]`, with reduced costs `slack`.
    """
    change, size = -potentials, 0
    keys, heap = np.empty(heads.size + change.size), np.empty(heads.size + change.size, np.int32)
    for node in range(change.size):
        push(keys, heap, size, change[node], node)
        size += 1
    while size:
        key, node, size = keys[0], heap[0], size - 1
        pop(keys, heap, size)
        for arc in range(starts[node], starts[node + (key == change[node])]):
            if key + slack[arc] < change[heads[arc]]:
                change[heads[arc]] = key + slack[arc]
                push(keys, heap, size, key + slack[arc], heads[arc])
                size += 1
    change += potentials
    return change
