"""The cheapest flow on a sparse set of arcs, by LEMON's network simplex.

The simplex needs whole numbers, and has no warm start. So each *step* solves for a change to the
duals, on the reduced costs below a *radius*. A hub joins every row to every column at that price,
which keeps the change within the radius. If the hub carries nothing, the flow is optimal on all the
arcs, and the costs have been resolved to about 2**-40 of the radius.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .arcs import Arcs
from .units import Units

EPS = float(np.finfo(np.float64).eps)
CHOICES, FEWEST_CHOICES = 24, 2**13  # arcs in a first step beside each row's best: a column, in all
GROWTH, PROGRESS = 4.0, 0.7  # of the radius; a step that leaves more of the hub's flow is slow
MOST_STEPS, REFINEMENTS = 1000, 3
LARGEST_RADIUS = 1e305


class Flow(NamedTuple):
    amounts: Array  # on each arc
    beta: Array
    #: If the arcs cannot carry all: rows that outweigh the columns they reach, and by how much.
    cut: tuple[Array, Array] | None = None
    deficit: int = 0


class _Step(NamedTuple):
    amounts: Array
    change: Array  # to β
    unsent: Array  # what each row gives to the hub
    unmet: Array  # and each column takes from it
    radius: float


def cheapest_flow(arcs: Arcs, units: Units, start: Array, limit: float) -> Flow:
    """The arcs are in order, by row and then column. β stays as near to `start` as it can.

    `limit` is how far it is likely to move. Steps grow, in radius and in arcs, while the hub is used.
    """
    (supply, demand, _, dust), beta = units, start
    reduced, choices = _reduced(arcs, beta, len(supply)), CHOICES * len(demand) + FEWEST_CHOICES
    before, growth, refinements = np.inf, GROWTH, REFINEMENTS
    for _ in range(MOST_STEPS):
        step = _step(arcs, reduced, supply, demand, _radius(reduced, choices, limit))
        if 0 < (left := int(step.unsent.sum())) <= dust:
            supply, demand, dust = supply - step.unsent, demand - step.unmet, dust - left
            continue
        if (slow := left > PROGRESS * before) and (cut := _cut(arcs, step, dust)):
            return Flow(step.amounts, start, cut, int(step.unsent[cut[0]].sum()))
        beta = beta + step.change
        reduced = _reduced(arcs, beta, len(supply))
        if left:
            choices, growth = (2 * choices, min(growth**2, 1e6)) if slow else (choices, GROWTH)
            limit, before = min(step.radius * growth, LARGEST_RADIUS), left
            continue
        used = np.flatnonzero(step.amounts)
        size = 2**10 * np.abs(arcs.costs[used]) + 4 * np.abs(beta[arcs.cols[used]])
        if not refinements or step.amounts[used] @ (reduced[used] - EPS * size) <= 0:
            return Flow(step.amounts, beta)
        limit, before, refinements = 2**10 * float(reduced[used].max()), np.inf, refinements - 1
    raise ValueError("the costs are too large to be added up; use inf for a forbidden pair")


def _reduced(arcs: Arcs, beta: Array, n: int) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(arcs.costs - beta[arcs.cols] - arcs.least(beta, n)[arcs.rows])


def _radius(reduced: Array, choices: int, limit: float) -> float:
    """The largest that takes in no more than so many arcs, beside those of no reduced cost."""
    within = reduced[(reduced > 2**-30 * limit) & (reduced < limit)]
    return float(np.partition(within, choices)[choices]) if len(within) > choices else limit


def _step(arcs: Arcs, reduced: Array, supply: Array, demand: Array, radius: float) -> _Step:
    """Rows that have a single arc within the radius are one node for each column."""
    n, m, active = len(supply), len(demand), np.flatnonzero(reduced < radius)
    alone = np.bincount(arcs.rows[active], minlength=n) == 1
    lone, active = active[alone[arcs.rows[active]]], active[~alone[arcs.rows[active]]]
    node, own = np.cumsum(~alone) - 1, n - len(lone)
    gathered = np.zeros(m, np.int64)
    np.add.at(gathered, arcs.cols[lone], supply[arcs.rows[lone]])
    groups = np.flatnonzero(gathered)
    hub = own + len(groups)
    top = 2 ** (59 - (hub + m + 1).bit_length())
    starts = node[arcs.rows[active]], np.arange(own, hub), np.arange(hub), np.full(m, hub)
    ends = arcs.cols[active], groups, np.full(hub, -1), np.arange(m)
    costs = (
        np.rint(reduced[active] / radius * top),
        np.zeros(len(groups)),
        np.full(hub, top),
        np.zeros(m),
    )
    flows, potentials = _simplex(
        np.concatenate(starts), hub + 1 + np.concatenate(ends), np.concatenate(costs),
        np.concatenate([supply[~alone], gathered[groups], [0], -demand]),
    )  # fmt: skip
    direct, _, to_hub, unmet = np.split(flows, np.cumsum([len(part) for part in starts[:-1]]))
    amounts, unsent = np.zeros(len(reduced), np.int64), np.zeros(n, np.int64)
    amounts[active], amounts[lone], unsent[~alone] = direct, supply[arcs.rows[lone]], to_hub[:own]
    if to_hub[own:].any():  # the first rows of each group take its part
        lone, refused = lone[np.argsort(arcs.cols[lone], kind="stable")], np.zeros(m, np.int64)
        refused[groups] = to_hub[own:]
        limits = (np.cumsum(gathered) - gathered + refused)[arcs.cols[lone]]
        part = np.clip(limits - (np.cumsum(amounts[lone]) - amounts[lone]), 0, amounts[lone])
        amounts[lone], unsent[arcs.rows[lone]] = amounts[lone] - part, part
    return _Step(amounts, potentials[hub + 1 :] / top * radius, unsent, unmet, radius)


def _simplex(starts: Array, ends: Array, costs: Array, supply: Array) -> tuple[Array, Array]:
    """The flow on each edge, and the optimal potentials that lie closest below 0."""
    from pylmcf import Graph

    order = np.argsort(starts * len(supply) + ends, kind="stable")
    graph = Graph(len(supply), starts[order], ends[order])
    graph.set_node_supply(supply)
    graph.set_edge_costs(costs[order].astype(np.int64))
    graph.set_edge_capacities(np.full(len(order), 2**63 - 1))
    graph.set_pivot_rule("altering_list")
    graph.solve()
    flows = np.empty(len(order), np.int64)
    flows[order] = graph.result()
    return flows, np.array(graph.potentials())


def _cut(arcs: Arcs, step: _Step, dust: int) -> tuple[Array, Array] | None:
    """Rows whose mass no rerouting can take to a column that lacks some, and all that they reach."""
    n, used = len(step.unsent), step.amounts > 0
    tails = np.concatenate([arcs.rows, n + arcs.cols[used]])
    heads = np.concatenate([n + arcs.cols, arcs.rows[used]])
    size = n + len(step.unmet)
    helped = _reached(heads, tails, n + np.flatnonzero(step.unmet), size)
    stuck = np.flatnonzero(step.unsent * ~helped[:n])
    if step.unsent[stuck].sum() <= dust:
        return None
    inside = _reached(tails, heads, stuck, size)
    return inside[:n], inside[n:]


def _reached(tails: Array, heads: Array, seeds: Array, size: int) -> Array:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    ends = np.append(tails, np.full(len(seeds), size)), np.append(heads, seeds)
    graph = csr_array((np.ones(len(ends[0])), ends), (size + 1, size + 1))
    marks = np.zeros(size + 1, bool)
    marks[breadth_first_order(graph, size, return_predecessors=False)] = True
    return marks[:size]
