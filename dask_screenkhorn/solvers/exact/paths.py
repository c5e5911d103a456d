"""The cheapest flow when it is an assignment, by shortest augmenting paths.

The flow only ever uses arcs of zero reduced cost, so it is optimal once it is complete, and what
an earlier flow has on such arcs can stay. Most points find a short path by themselves. The rest
search together, from the two sides in turn, which about halves their number each time.
"""

import numpy as np

from ...arrays import Array
from ...costs.passes.pricing import Arcs
from ...kernels.paths import NODE, PROGRESS, Graph, augment, components, listed, load
from ...runtime.runner import in_threads, local_threads
from .auction import auction_pays, auctioned
from .flows import REFINEMENTS, Flow, rounding
from .units import Units

MOST_LOAD = 32  # units at a point other than a dummy; with more, the simplex is faster
EFFORT = 4  # a round of lone searches may look at each arc about this many times
SLOW = 0.7  # a round is slow if it leaves more than this share of what it had to move
WORK = 2**23  # arcs that searches may look at before Python can hear Ctrl-C
SIDE_BY_SIDE = 2**18  # the fewest arcs for which threads repay finding the connected components


def is_assignment(units: Units) -> bool:
    """Whether each point of one side, but for a dummy, has one unit. The flow is then a forest."""
    sides = units.supply, units.demand
    light = all(own[:-1].max(initial=0) <= MOST_LOAD for own in sides)
    return light and not units.allowance and any(own[:-1].max(initial=0) <= 1 for own in sides)


def shortest_paths(arcs: Arcs, units: Units, start: Array, amounts: Array) -> Flow:
    """Solve the transport problem on these arcs, from an earlier one's duals β and flow."""
    n, beta, dummy = len(units.supply), start, _dummy(arcs, units)
    if not (amounts.any() or start.any()) and auction_pays(units):  # it would spoil a guess
        beta = auctioned(arcs, start)
    for count in range(REFINEMENTS + 2):
        reduced, used = arcs.reduced(beta, n), np.flatnonzero(amounts)
        above = reduced[used] - rounding(arcs.pick(used), beta)
        if count > REFINEMENTS or (count and amounts[used] @ above <= 0):
            break
        matching = _Matching(arcs._replace(costs=reduced), units, dummy)
        if cut := matching.complete(used[above <= 0], amounts):
            return Flow(None, start, cut)
        amounts, beta = matching.graph.amounts, beta + matching.graph.nodes["dual"][n:]
    return Flow(amounts, beta)


def _dummy(arcs: Arcs, units: Units) -> int:
    """The node of a last row or column that is next to most of the other side, or else -1.

    Of two, it is the one whose arcs cost less, which too many points would otherwise take at first.
    """
    n, m, found = len(units.supply), len(units.demand), [(np.inf, -1)]
    for ends, weights, node, others in (
        (arcs.rows, units.supply, n - 1, m), (arcs.cols, units.demand, n + m - 1, n)
    ):  # fmt: skip
        if weights[-1] > 1 and 2 * len(own := arcs.costs[ends == len(weights) - 1]) > others:
            found.append((np.abs(own).max(), node))
    return min(found)[1]


class _Matching:
    """A flow that grows until it is complete. Its nodes are the rows and then the columns."""

    def __init__(self, arcs: Arcs, units: Units, dummy: int) -> None:
        n, m, size = len(units.supply), len(units.demand), len(arcs.rows)
        nodes = np.zeros(n + m, NODE)
        nodes["distance"], nodes["left"] = np.inf, np.append(units.supply, units.demand)
        degrees = np.append(np.bincount(arcs.rows, None, n), np.bincount(arcs.cols, None, m))
        starts, room = (
            np.append(0, own.cumsum()) for own in (degrees, np.minimum(degrees, nodes["left"]))
        )
        self.graph = Graph(
            nodes, starts, *listed(*arcs, n, starts), np.zeros(size, np.int64),
            np.repeat(room[:-1, None], 2, axis=1), np.empty((room[-1], 2), np.int32),
            np.empty((size, 2), np.int32),
        )  # fmt: skip
        self._arcs, self._n, self._left, self._dummy = arcs, n, nodes["left"], dummy
        self._roots = np.empty(n + m, np.int32)
        self._parts = self._components() if size >= SIDE_BY_SIDE and local_threads() > 1 else None

    def complete(self, kept: Array, amounts: Array) -> tuple[Array, Array] | None:
        """Start with the `amounts` of the `kept` arcs. Return a cut if not all can be moved.

        A search through the dummy would visit everything, so it is left out until the other points
        of its side have their partners.
        """
        (nodes, starts, others, costs, *_), dummy, spare = self.graph, self._dummy, 0
        if dummy >= 0:
            spare, self._left[dummy], nodes["distance"][dummy] = int(self._left[dummy]), 0, -np.inf
        side, (rows, cols, _) = int(dummy >= self._n), self._arcs.pick(kept)
        load(self.graph, kept, rows, self._n + cols, amounts[kept])
        if not self._settle(side, spare):
            return self._cut(side)
        if not spare:
            return None
        own, self._parts = slice(*starts[dummy : dummy + 2]), None
        least = (costs[own] - nodes["dual"][others[own]]).min() if own.stop > own.start else 0.0
        nodes[dummy] = least, np.inf, spare, 0, 0
        self._search(side)
        return None if self._settle(1 - side, 0) else self._cut(1 - side)

    def _settle(self, side: int, spare: int) -> bool:
        """Move all the weight of one side, of which the other has `spare` more, if paths allow."""
        effort, size = EFFORT, len(self._arcs.rows)
        while before := self._unmoved(side):
            left = self._search(side, min(int(effort * size // before), 4 * size))
            if left <= SLOW * before:
                continue
            before = 2 * left
            while 0 < left <= SLOW * before:
                before = left
                self._search(1 - side)
                if self._unmoved(side) == before:
                    return False
                # This would spoil the duals of the points that are left for the dummy.
                left = self._search(side) if before > spare else self._unmoved(side)
            effort *= 2
        return True

    def _search(self, side: int, limit: int | None = None) -> int:
        """Search from a side's points: together, or each through at most `limit` arcs."""
        seeds, together = self._seeds(side), limit is None
        limit = 2**62 if limit is None else limit + 1
        parts = np.zeros(len(seeds), int) if self._parts is None else self._parts[seeds]
        size = len(self._left)
        room, searches = min(len(self._arcs.rows), limit + size) + 1, []
        for part in np.flatnonzero(np.bincount(parts)):
            heap = np.empty(room), np.empty(room, np.int32)
            scratch = *heap, np.empty(size, np.int32), np.zeros(1, PROGRESS)
            searches.append((seeds[parts == part], together, limit, self._roots, scratch, WORK))
        while searches:
            done = in_threads(lambda own: augment(self.graph, *own), searches)
            searches = [own for own, ended in zip(searches, done, strict=True) if not ended]
        return self._unmoved(side)

    def _seeds(self, side: int) -> Array:
        first, last = (self._n, None) if side else (0, self._n)
        return first + np.flatnonzero(self._left[first:last])

    def _unmoved(self, side: int) -> int:
        return int((self._left[self._n :] if side else self._left[: self._n]).sum())

    def _cut(self, side: int) -> tuple[Array, Array]:
        """Rows that outweigh the columns they reach, and those columns, once no path is left."""
        self._roots[:] = -1
        self._search(side)
        inside = (self._roots >= 0) ^ bool(side)
        return inside[: self._n], inside[self._n :]

    def _components(self) -> Array:
        """A thread for each node. No path joins two threads' nodes while the dummy is left out."""
        parts = components(self._arcs.rows, self._arcs.cols, self._n, len(self._left), self._dummy)
        sizes = np.bincount(parts)
        return np.asarray((sizes.cumsum() - sizes // 2 - 1) * local_threads() // len(parts))[parts]
