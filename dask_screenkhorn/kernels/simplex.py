"""The primal network simplex, on arcs with no upper limit.

Costs, potentials and flows are whole numbers. The basis is a spanning tree that stays strongly
feasible (an arc without flow points to the root), which rules out cycling.

A pivot changes the potentials of a subtree, which may be most of the nodes. So the nodes are listed
in an order where every subtree is a stretch, and that list is cut into *runs*. A node's potential
is its own part plus its run's, and a pivot changes only the runs' parts.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .heaps import pop, push
from .jit import compiled, inner

#: A node, with the arc to its parent. Its subtree has `size` nodes, from `first` to `last`.
BRANCH = np.dtype(
    [("flow", "i8"), ("arc", "i4"), ("upward", "i4"), ("parent", "i4"), ("size", "i4"),
     ("first", "i4"), ("last", "i4")]
)  # fmt: skip
NEXT, PREVIOUS = 0, 1  # of a node's `links`
END, COUNT = 0, 1  # of `runs`; an unused run's `END` is the next unused one
# Arcs are priced in blocks, of this many for each step that recent pivots took. A share of a
# block's arcs, the best, wait for the next pivots.
PRICED, SMALLEST_BLOCK, LARGEST_BLOCK, WAITING = 0.3, 32, 2048, 1 / 16
UNLIMITED = 2**63 - 1
ix = np.uint32  # an index that numba need not test for being negative


class Tree(NamedTuple):
    """The basis. Its last node is the root. The list starts there, and ends at one more entry."""

    nodes: Array  # of `BRANCH`
    links: Array
    own: Array  # each node's part of its potential
    labels: Array  # each node's run
    shared: Array  # each run's part
    runs: Array  # the first is no run: its `END` is an unused one, and its `COUNT` the usual length


@compiled
def grown(
    nodes: Array, starts: Array, arcs: Array, others: Array, balance: Array, seeds: Array, n: int,
    outlets: int,
) -> Array:  # fmt: skip
    """Give each node the `arc` and `flow` of a first basis, and return the nodes, parents first.

    The first n nodes are rows, each with some arc, and then come the columns. Node i has the arcs
    `starts[i]` to `starts[i + 1]`, and the basis keeps as many as it can. The `seeds`, and any
    column that would otherwise need a negative flow, hang from the root instead. The arcs from the
    root to the columns begin at `outlets`, and those back follow. `balance` is used up.
    """
    size = nodes.size - 1
    order, parents = np.empty(size, np.int32), np.full(size, -1, np.int32)
    order[: seeds.size], parents[seeds], found, unseen = seeds, size, seeds.size, n
    for k in range(size):
        if k == found:
            while parents[unseen] >= 0:
                unseen += 1
            order[k], parents[unseen], found = unseen, size, found + 1
        for at in range(starts[order[k]], starts[order[k] + 1]):
            if parents[others[at]] < 0:
                parents[others[at]], nodes[others[at]]["arc"] = order[k], arcs[at]
                order[found], found = others[at], found + 1
    for node in order[::-1]:
        own, parent = balance[node], parents[node]
        if node < n or (parent < size and 0 < -own <= balance[parent]):
            balance[parent] += own
        else:
            nodes[node]["arc"] = outlets + node - n + (size - n) * (own >= 0)
        nodes[node]["flow"] = abs(own)
    return order


@compiled
def mixed(levels: Array, level: float, group: int) -> Array:
    """The arcs up to this level, in short groups of which each lies far from the one before."""
    ids, count, groups = np.empty(levels.size + 1, np.int32), 0, -(-levels.size // group)
    stride, at = int(0.382 * groups), 0
    while math.gcd(stride, groups) > 1:
        stride += 1
    for _ in range(groups):
        for arc in range(at * group, min(at * group + group, levels.size)):
            ids[count] = arc
            count += levels[arc] <= level
        at += stride - groups * (at + stride >= groups)
    return ids[:count]


@compiled
def planted(nodes: Array, order: Array, tails: Array, heads: Array, length: int) -> Tree:
    """Complete nodes that have their `arc` and `flow`. In `order` they come after their parents."""
    root = nodes.size - 1
    links = np.empty((root + 2, 2), np.int32)
    for node in range(root + 1):
        nodes[node]["size"], nodes[node]["first"], nodes[node]["last"] = 1, node, node
    nodes[root]["parent"] = -1
    _link(links, root + 1, root)
    _link(links, root, root + 1)
    for node in order:
        own = nodes[node]
        own["upward"] = tails[own["arc"]] == node
        own["parent"] = heads[own["arc"]] if own["upward"] else tails[own["arc"]]
        _link(links, node, links[own["parent"], NEXT])
        _link(links, own["parent"], node)
    for node in order[::-1]:
        parent = nodes[nodes[node]["parent"]]
        parent["size"] += nodes[node]["size"]
        parent["last"] = nodes[node]["last"]
    labels, runs = np.zeros(root + 2, np.int32), np.zeros((root + 4, 2), np.int32)
    for run in range(root + 4):
        runs[run, END] = run + 1
    node = links[root + 1, NEXT]
    for k in range(root + 1):
        labels[node] = run = 1 + k // length
        runs[run, END], runs[run, COUNT] = node, runs[run, COUNT] + 1
        node = links[node, NEXT]
    runs[0, END], runs[0, COUNT] = 2 + root // length, length
    own = np.zeros(root + 1, np.int64)
    return Tree(nodes, links, own, labels, np.zeros(root + 4, np.int64), runs)


@compiled
def heavy_first(nodes: Array, order: Array) -> Array:
    """Number the nodes depth first, and the root last. `order` has the larger subtrees first."""
    names, free = np.empty(nodes.size, np.int32), np.zeros(nodes.size, np.int32)
    names[-1] = nodes.size - 1
    for node in order:
        parent = nodes[node]["parent"]
        names[node], free[node] = free[parent], free[parent] + 1
        free[parent] += nodes[node]["size"]
    return names


@compiled
def potentials(tree: Tree, costs: Array) -> Array:
    """Find the potentials for these costs, which may have changed, and return them."""
    nodes, own = tree.nodes, tree.own
    known, path = np.zeros(nodes.size, np.bool_), np.empty(nodes.size, np.int32)
    known[-1], own[-1], tree.shared[:] = True, 0, 0
    for start in range(nodes.size):
        node, depth = start, 0
        while not known[ix(node)]:
            path[depth], known[ix(node)], depth = node, True, depth + 1
            node = nodes[ix(node)]["parent"]
        for k in range(depth - 1, -1, -1):
            branch = nodes[ix(path[k])]
            rise = (1 - 2 * branch["upward"]) * costs[ix(branch["arc"])]
            own[ix(path[k])] = own[ix(branch["parent"])] + rise
    return own


@compiled
def pivot(
    tree: Tree, tails: Array, heads: Array, costs: Array, ids: Array, at: int, work: int
) -> int:
    """Pivot for about `work` steps, pricing from arc `at`. Return where to go on, or -1 if done.

    The arcs may be only some of the graph's, in which they have the indices `ids`.
    """
    _, _, own, labels, shared, _ = tree
    waiting, gains = np.empty(2 * LARGEST_BLOCK, np.int64), np.empty(2 * LARGEST_BLOCK, np.int64)
    count, usual = 0, 0.0
    while work > 0:
        block, kept = min(max(int(PRICED * usual), SMALLEST_BLOCK), LARGEST_BLOCK), 0
        for arc in waiting[:count]:
            head, tail = ix(heads[arc]), ix(tails[arc])
            gain = own[head] - own[tail] - costs[arc]
            gain += shared[ix(labels[head])] - shared[ix(labels[tail])]
            gains[kept], waiting[kept] = gain, arc
            kept += gain > 0
        count, priced = kept, 0
        while not (priced and count) and priced < costs.size:
            end = min(at + block, costs.size)
            for k in range(np.uint64(at), np.uint64(end)):
                head, tail = ix(heads[k]), ix(tails[k])
                gain = own[head] - own[tail] - costs[k]
                gain += shared[ix(labels[head])] - shared[ix(labels[tail])]
                gains[np.uint64(count)], waiting[np.uint64(count)] = gain, k
                count += gain > 0
            priced, at = priced + end - at, end if end < costs.size else 0
        if not count:
            return -1
        count = _best_first(gains, waiting, count, max(int(WAITING * block), 2))
        arc = waiting[0]
        steps = _exchange(tree, ids[arc], tails[arc], heads[arc], gains[0])
        usual, work = usual + (steps - usual) / 16, work - priced - 4 * steps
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
def _exchange(tree: Tree, arc: int, tail: int, head: int, gain: int) -> int:
    """Send flow round the arc's cycle, and swap it for one that empties. Return the steps taken."""
    nodes, steps = tree.nodes, 0
    left, right, out_left, out_right = tail, head, tail, head
    room_left = room_right = UNLIMITED
    while left != right:
        one, other, steps = nodes[ix(left)], nodes[ix(right)], steps + 1
        if one["size"] < other["size"]:
            room = one["flow"] | (UNLIMITED * (1 - one["upward"]))
            if room < room_left:
                room_left, out_left = room, left
            left = one["parent"]
        else:
            room = other["flow"] | (UNLIMITED * other["upward"])
            if room <= room_right:
                room_right, out_right = room, right
            right = other["parent"]
    amount, upward = min(room_left, room_right), room_left < room_right
    stem, parent, top = (tail, head, out_left) if upward else (head, tail, out_right)
    sent, size = amount if upward else -amount, nodes[top]["size"]
    _send(nodes, parent, left, sent, size)
    _send(nodes, nodes[top]["parent"], left, -sent, -size)
    steps += _move(tree, stem, parent, top, gain if upward else -gain)
    _turn(tree, stem, parent, top, (amount, arc, int(upward)), sent)
    return steps


@inner
def _send(nodes: Array, node: int, top: int, amount: int, size: int) -> None:
    """Send flow up from a node to `top`, and add to the sizes on the way."""
    while node != top:
        own = nodes[ix(node)]
        own["flow"] += amount * (2 * own["upward"] - 1)
        own["size"] += size
        node = own["parent"]


@inner
def _move(tree: Tree, stem: int, parent: int, top: int, change: int) -> int:
    """List the subtree of `top` after `parent`, from `stem` round, and change its potentials."""
    nodes, links, own, labels, shared, runs = tree
    first, last, size = nodes[top]["first"], nodes[top]["last"], nodes[top]["size"]
    before, after, steps = links[first, PREVIOUS], links[last, NEXT], 0
    end, small = last if stem == first else links[stem, PREVIOUS], 2 * size <= runs[0, COUNT]
    begin: Any = np.int32(stem)
    if small:  # it joins the run of its new parent
        node, home = first, labels[parent]
        for _ in range(size):
            run = labels[ix(node)]
            own[ix(node)] += change + shared[ix(run)] - shared[home]
            if runs[ix(run), END] == node:
                runs[run, END] = before
            if run != home:
                labels[ix(node)] = home
                runs[home, COUNT] += 1
                _shrink(runs, run, 1)
            node = links[ix(node), NEXT]
        if runs[home, END] == parent:
            runs[home, END] = end
        steps = size
    else:
        for node in (first, after, begin, links[parent, NEXT]):
            _split(tree, node)
        node = first
        while node != after:
            run, steps = ix(labels[ix(node)]), steps + 1
            shared[run] += change
            node = links[ix(runs[run, END]), NEXT]
    above = nodes[top]["parent"]
    while above >= 0 and nodes[above]["first"] == first:
        nodes[above]["first"], above = after, nodes[above]["parent"]
    above = nodes[top]["parent"]
    while above >= 0 and nodes[above]["last"] == last:
        nodes[above]["last"], above = before, nodes[above]["parent"]
    above = parent
    while above >= 0 and nodes[above]["last"] == parent:
        nodes[above]["last"], above = end, nodes[above]["parent"]
    _link(links, before, after)
    _link(links, last, first)
    following = links[parent, NEXT]
    _link(links, end, following)
    _link(links, parent, stem)
    if not small:
        for node in (first, after, begin, following):
            _join(tree, node)
    elif runs[labels[parent], COUNT] > 2 * runs[0, COUNT]:
        node = runs[labels[parent], END]
        for _ in range(runs[0, COUNT]):
            node = links[node, PREVIOUS]
        _split(tree, node)
    else:
        _join(tree, after)
    nodes[top]["last"] = end
    return steps


@inner
def _turn(
    tree: Tree, stem: int, parent: int, top: int, link: tuple[int, int, int], sent: int
) -> None:
    """Hang the subtree of `top` from `parent` by its node `stem`, once `_move` has listed it."""
    (flow, arc, upward), nodes, links = link, tree.nodes, tree.links
    whole, begin, end = nodes[top]["size"], stem, nodes[top]["last"]
    size, first, last = whole, begin, end
    while True:
        own = nodes[ix(stem)]
        turned = own["flow"] - sent * (2 * own["upward"] - 1), own["arc"], 1 - own["upward"]
        # The next node's subtree is all but this one's old one, which began or ended the list.
        low = begin if own["last"] == end else links[ix(own["last"]), NEXT]
        high = end if own["first"] == begin else links[ix(own["first"]), PREVIOUS]
        rest, above = whole - own["size"], own["parent"]
        own["flow"], own["arc"], own["upward"], own["parent"] = flow, arc, upward, parent
        own["size"], own["first"], own["last"] = size, first, last
        if stem == top:
            return
        (flow, arc, upward), parent, stem, size, first, last = turned, stem, above, rest, low, high


@inner
def _split(tree: Tree, node: int) -> None:
    """Make a run begin at this node."""
    _, links, _, labels, shared, runs = tree
    old, node = labels[node], links[node, PREVIOUS]
    if labels[node] == old:
        new, count = runs[0, END], 0
        runs[0, END], runs[new, END], shared[new] = runs[new, END], node, shared[old]
        while labels[ix(node)] == old:
            labels[ix(node)], node, count = new, links[ix(node), PREVIOUS], count + 1
        runs[new, COUNT], runs[old, COUNT] = count, runs[old, COUNT] - count


@inner
def _join(tree: Tree, node: int) -> None:
    """If a run begins at this node, give it the run before, unless that makes it too long."""
    _, links, own, labels, shared, runs = tree
    new, node = labels[node], links[node, PREVIOUS]
    old = labels[node]
    if old != new and runs[old, COUNT] + runs[new, COUNT] <= runs[0, COUNT]:
        change, count = shared[old] - shared[new], runs[old, COUNT]
        for _ in range(count):
            own[ix(node)] += change
            labels[ix(node)], node = new, links[ix(node), PREVIOUS]
        runs[new, COUNT] += count
        _shrink(runs, old, count)


@inner
def _shrink(runs: Array, run: int, count: int) -> None:
    runs[run, COUNT] -= count
    if not runs[run, COUNT]:
        runs[run, END], runs[0, END] = runs[0, END], run


@inner
def _link(links: Array, node: int, following: int) -> None:
    links[node, NEXT], links[following, PREVIOUS] = following, node


@compiled
def lower(
    change: Array, starts: Array, heads: Array, slack: Array, keys: Array, heap: Array, size: int,
    work: int,
) -> int:  # fmt: skip
    """Lower each node's `change` until no arc's head has more than its tail's plus its `slack`.

    Node i has the arcs `starts[i]` to `starts[i + 1]`. The heap has `size` nodes that are yet to be
    looked at. Return how many it has after about `work` steps.
    """
    while size and work > 0:
        key, node, size, work = keys[0], heap[0], size - 1, work - 64
        pop(keys, heap, size)
        for arc in range(starts[node], starts[node + (key == change[node])]):
            if key + slack[arc] < change[heads[arc]]:
                change[heads[arc]] = key + slack[arc]
                push(keys, heap, size, key + slack[arc], heads[arc])
                size += 1
    return size


@compiled
def by_node(ends: Array, size: int) -> tuple[Array, Array]:
    """Where each node's entries begin, and the order that sorts `ends`."""
    starts, order = np.zeros(size + 2, np.int64), np.empty(ends.size, np.int32)
    for node in ends:
        starts[node + 2] += 1
    for node in range(size):
        starts[node + 2] += starts[node + 1]
    for k in range(ends.size):
        order[starts[ends[k] + 1]] = k
        starts[ends[k] + 1] += 1
    return starts[:-1], order
