"""The network simplex within one trust region.

A pivot takes as long as the cycle that it closes, and the trees that hang from the hub are small
while its price is low. So the price rises in *stages*, each of which lets the trees grow a few
times larger. Most pivots are then made in small trees, and every stage takes about the same work.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...arrays import Array
from ...costs.passes.pricing import Arcs
from ...kernels.simplex import (
    BRANCH,
    by_node,
    grown,
    heavy_first,
    lower,
    mixed,
    pivot,
    planted,
    potentials,
)

WORK = 2**24  # steps of the simplex before Python can hear Ctrl-C
SHORTEST_RUN = 256  # nodes in a run of the tree's list
GROUP = 64  # neighbouring arcs that are priced together, for the processor's cache
SCATTERED = 2**14  # nodes; a larger tree is renumbered for that cache too
RENUMBERING = 32  # steps for each arc, after which it is renumbered again

SMALL = 2**7  # nodes; a smaller region needs no stages
FAULTS = 0.005  # nor does one whose first flow is wrong at less than this share of its nodes
TIED = 2.0**-16  # an arc with a lower share of the prices counts as tied with its row's best
FIRST_ARCS = 3  # that the first stage admits for each row, beside its best ones
MERGING = 6.0  # a stage aims to divide the number of trees by this
LEAST_RISE, MOST_RISE = 1.15, 4.0  # in the price, from one stage to the next
TALL = 128  # nodes for each tree; a first stage that leaves more is followed by a cautious rise

LARGE = 2**17  # nodes; a larger region is first solved in blocks
BLOCK = 2**18  # the most nodes in one
BLOCK_TREES = 64  # a block's stages end at so few trees
WITHIN = 0.8  # blocks pay only if this share of the arcs lie within them

#: Like `Runner.map`: it calls a function on each item, as tasks on the workers.
Spread: TypeAlias = Callable[[str, Callable[[Any, Any], Any], object, Sequence[Any]], list[Any]]


class Basis(NamedTuple):
    """A spanning tree of the rows, the columns and the hub, and its share of the prices."""

    nodes: Array  # of `BRANCH`, with their `arc` and `flow`
    order: Array  # which has parents first
    share: float


class Region(NamedTuple):
    """A transport problem in whole numbers, whose columns may trade with a hub at their `prices`.

    Its nodes are the rows, the columns and the hub. After its own arcs come one from the hub to
    each column, and then one back.
    """

    arcs: Arcs  # sorted by row, with reduced costs
    shares: Array  # of the prices, below which each arc cannot be tight
    prices: Array
    supply: Array
    demand: Array
    last: Array  # an earlier flow on the arcs, or zeros

    def solve(self, allowance: int, spread: Spread | None) -> tuple[Array, Array, Array]:
        """The flow on each arc, what each column gives to the hub, and the columns' potentials."""
        basis = (spread and self._from_blocks(spread)) or self._first_basis()
        simplex = _Simplex(self, basis)
        simplex.climb(0, allowance)
        flows, m = simplex.flows(), len(self.demand)
        own, taken, given = flows[: -2 * m], flows[-2 * m : -m], flows[-m:]
        return own, given - taken, simplex.potentials()[len(self.supply) : -1]

    def _first_basis(self) -> Basis:
        """Rows keep their `last` flow if all its arcs are here, or else send all to their best."""
        (rows, cols, _), n, m = self.arcs, len(self.supply), len(self.demand)
        used, sent = np.flatnonzero(self.last), np.zeros(n, np.int64)
        np.add.at(sent, rows[used], self.last[used])
        used = used[(sent == self.supply)[rows[used]]]
        best = self._best()[(sent != self.supply) | (sent == 0)]
        kept, excess = np.append(used, best), -self.demand
        np.add.at(excess, cols[kept], np.append(self.last[used], self.supply[rows[best]]))
        ends, nodes = (rows[kept], n + cols[kept]), np.zeros(n + m + 1, BRANCH)
        starts, order = by_node(np.concatenate(ends), n + m)
        seeds = (n + np.flatnonzero(excess)).astype(np.int32)
        order = grown(
            nodes, starts, np.tile(kept, 2)[order], np.concatenate(ends[::-1])[order],
            np.append(self.supply, -self.demand), seeds, n, len(rows),
        )  # fmt: skip
        sample = self.shares[:: len(rows) // 4096 + 1]
        rank = FIRST_ARCS * n * len(sample) // max(len(rows), 1)
        faults = np.count_nonzero(self.shares[used] > TIED) + np.count_nonzero(excess)
        sample = sample[sample > TIED]
        if n + m < SMALL or faults < FAULTS * (n + m) or rank >= len(sample):
            return Basis(nodes, order, 1.0)
        return Basis(nodes, order, float(np.partition(sample, rank)[rank]))

    def _best(self) -> Array:
        """Each row's arc of least reduced cost."""
        best, tight = np.empty(len(self.supply), np.int64), np.flatnonzero(self.shares == 0)
        best[self.arcs.rows[tight]] = tight
        return best

    def _from_blocks(self, spread: Spread) -> Basis | None:
        """Solve blocks of neighbouring columns apart, each with the rows that like them best.

        All their trees hang from the hub, so together they are a basis of the whole.
        """
        (rows, cols, costs), n, m = self.arcs, len(self.supply), len(self.demand)
        count = max(1 << ((n + m - 1) // BLOCK).bit_length(), 2)  # as sorted points are halved
        if n + m < LARGE or m < count * BLOCK_TREES or self.last.any():
            return None
        homes = cols[self._best()]
        load = np.cumsum(np.bincount(homes, minlength=m) + 1)
        blocks = np.unique((load - 1) * count // (n + m), return_inverse=True)[1].astype(np.int32)
        homes, count = blocks[homes], int(blocks[-1]) + 1
        edges = np.searchsorted(blocks, np.arange(count + 1))
        inside = np.flatnonzero(blocks[cols] == homes[rows])
        if len(inside) < WITHIN * len(rows):
            return None
        starts, order = by_node(homes, count)
        members = np.split(order, starts[1:-1])
        places = np.empty(n, np.int32)
        places[order] = np.arange(n) - starts[homes[order]]
        starts, order = by_node(homes[rows[inside]], count)
        chosen, parts = [inside[own] for own in np.split(order, starts[1:-1])], []
        for own, arcs, low, high in zip(members, chosen, edges, edges[1:], strict=False):
            within = Arcs(places[rows[arcs]], cols[arcs] - np.int32(low), costs[arcs])
            weights = self.supply[own], self.demand[low:high]
            parts.append((within, self.shares[arcs], self.prices[low:high], *weights))
        found: list[Basis] = spread("simplex", _solve_block, None, parts)
        nodes, orders = np.zeros(n + m + 1, BRANCH), []
        for basis, own, arcs, low, high in zip(
            found, members, chosen, edges, edges[1:], strict=False
        ):
            columns = np.arange(low, high)
            names = np.append(own, n + columns).astype(np.int32)
            arcs = np.concatenate([arcs, len(rows) + columns, len(rows) + m + columns])
            nodes["arc"][names] = arcs[basis.nodes["arc"][:-1]]
            nodes["flow"][names] = basis.nodes["flow"][:-1]
            orders.append(names[basis.order])
        return Basis(nodes, np.concatenate(orders), float(np.median([b.share for b in found])))


def _solve_block(_: object, part: tuple[Any, ...]) -> Basis:
    region = Region._make((*part, np.zeros(0, np.int64)))
    simplex = _Simplex(region, region._first_basis())
    simplex.climb(BLOCK_TREES, 0)
    return simplex.basis()


class _Simplex:
    """The simplex on a region's arcs and the hub's. It uses up the basis that it is given."""

    def __init__(self, region: Region, basis: Basis) -> None:
        (rows, cols, costs), n, m = region.arcs, len(region.supply), len(region.demand)
        columns, hub = np.arange(n, n + m, dtype=np.int32), np.full(m, n + m, np.int32)
        self._tails = np.concatenate([rows, hub, columns])
        self._heads = np.concatenate([n + cols, columns, hub])
        self._costs = np.append(costs, np.zeros(2 * m, np.int64))
        self._shares = np.append(region.shares, np.zeros(2 * m, np.float32))
        self._region, self._nodes, self.share = region, basis.nodes, basis.share
        self._names, self._worked = np.arange(n + m + 1), True  # the nodes' present numbers
        self._plant(basis.order)

    def basis(self) -> Basis:
        """The present basis, with the nodes numbered as they were given."""
        nodes = self._nodes[self._names]
        return Basis(nodes, _parents_first(nodes), self.share)

    def climb(self, fewest: float, allowance: int) -> None:
        """Raise the price until it is full, the hub is idle, or it has only `fewest` trees."""
        before, rise = math.inf, 2.0
        while True:
            self._settle()
            flows = self._nodes["flow"][self._nodes["arc"] >= len(self._region.shares)]
            trees = int(np.count_nonzero(flows))
            if self.share == 1 or trees <= fewest or flows.sum() <= 2 * allowance:
                return
            if before < math.inf:  # The number of trees falls about exponentially with the price.
                rise = 1 + (1 - 1 / rise) * math.log(MERGING) / math.log(max(before / trees, 1.01))
            elif trees < len(self._nodes) / TALL:
                rise = LEAST_RISE**2
            before, rise = trees, min(max(rise, LEAST_RISE), MOST_RISE)
            self.share = min(self.share * rise, 1.0)

    def flows(self) -> Array:
        flows = np.zeros(len(self._costs), np.int64)
        flows[self._nodes["arc"][:-1]] = self._nodes["flow"][:-1]
        return flows

    def potentials(self) -> Array:
        """The optimal potentials that lie closest below 0."""
        found = potentials(self._tree, self._costs)
        if np.count_nonzero(self._nodes["flow"][:-1]) == len(found) - 2 and (
            np.count_nonzero(self._nodes["parent"] == len(found) - 1) == 1
        ):  # The flow joins all the points, and so fixes their potentials up to a constant.
            return np.asarray(found - found[:-1].max())[self._names]
        # No arc beyond the last stage's can come to be tight, while the hub's hold the potentials.
        used = self._nodes["arc"][:-1][self._nodes["flow"][:-1] > 0]
        ids = np.append(used, np.flatnonzero(self._shares <= self.share))
        used, tails, heads = np.arange(len(used)), self._tails[ids], self._heads[ids]
        slack = self._costs[ids] + found[tails] - found[heads]
        near = np.flatnonzero(slack < np.ptp(found))
        tails, heads = np.append(heads[used], tails[near]), np.append(tails[used], heads[near])
        starts, order = by_node(tails, len(found))
        graph = starts, heads[order], slack[np.append(used, near)[order]]
        change, size = -found, len(found)
        keys, heap = np.empty(len(order) + size, np.int64), np.empty(len(order) + size, np.int32)
        heap[:size] = np.argsort(change)
        keys[:size] = change[heap[:size]]
        while size:
            size = lower(change, *graph, keys, heap, size, WORK)
        return np.asarray(found + change)[self._names]

    def _settle(self) -> None:
        """Pivot until the basis is optimal at the present share of the prices."""
        costs, at = self._costs, 0
        costs[len(self._region.shares) :] = np.tile(np.ceil(self._region.prices * self.share), 2)
        ids = mixed(self._shares, self.share, min(len(costs) // 2**14 + 1, GROUP))
        own, calls = costs[ids], 0
        while at >= 0:
            if not calls:
                if len(self._nodes) > SCATTERED and self._worked:
                    self._renumber()
                ends, self._worked = (self._tails[ids], self._heads[ids]), False
                potentials(self._tree, costs)
            at = pivot(self._tree, *ends, own, ids, at, WORK)
            self._worked |= at >= 0
            calls = (calls + 1) % (RENUMBERING * len(costs) // WORK + 1)

    def _renumber(self) -> None:
        """Number the nodes so that a path up the tree reads memory in order."""
        size, old = len(self._nodes), self._nodes
        names = heavy_first(old, _parents_first(old))
        self._nodes = np.zeros(size, BRANCH)
        for field in ("arc", "flow"):
            self._nodes[field][names] = old[field]
        self._tails, self._heads = names.take(self._tails), names.take(self._heads)
        self._names = names[self._names]
        self._plant(np.arange(size - 1, dtype=np.int32))

    def _plant(self, order: Array) -> None:
        length = max(math.isqrt(len(order)), SHORTEST_RUN)
        self._tree = planted(self._nodes, order, self._tails, self._heads, length)


def _parents_first(nodes: Array) -> Array:
    """All but the root, from the largest subtree down."""
    return by_node(len(nodes) - nodes["size"], len(nodes))[1][1:]
