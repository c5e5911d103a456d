"""The cheapest flow on a sparse set of arcs, by the network simplex in a trust region.

Each *step* finds the best change to the columns' duals β in which each moves by at most half its
*radius*. In the flow, that limit is an extra node, the *hub*, which takes mass from any column or
gives it some at the price of half the radius. Only arcs that such a change could make tight take
part, and a row with just one of those is left out. If the hub carries nothing, the flow is optimal
on all the arcs, and the costs have been resolved to about 2**-48 of the largest radius.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.passes.pricing import Arcs
from .region import Region, Spread
from .units import Units

EPS = float(np.finfo(np.float64).eps)
# A trust region admits about this many arcs for each column, and at least the second figure in all,
# which keeps each run of the simplex short. Up to the third, no radius is cut.
CHOICES, FEWEST_CHOICES, FEW_ARCS = 48, 2**13, 2**17
OCTAVES = 30  # A column's radius may be the limit halved up to this many times.
# The limit grows by this factor while the hub is used. A step is slow if it leaves more than the
# second figure's share of the hub's flow.
GROWTH, PROGRESS = 4.0, 0.8
# After this many steps a slow flow is left unfinished. The other two cap all steps, and the repeats
# with smaller radii that resolve the costs more finely.
SLOW_STEPS, MOST_STEPS, REFINEMENTS = 16, 1000, 3
LARGEST_COST = 2.0**48  # the whole number that the largest radius becomes
LARGEST_RADIUS = 1e305  # Sums of a few radii of this size are still finite in float64.


class Flow(NamedTuple):
    """The result of `cheapest_flow`: the amounts on the arcs, and the columns' duals β."""

    amounts: Array | None  # on each arc; None if it is unfinished
    beta: Array
    #: If the arcs cannot carry all: rows that outweigh the columns they reach, and those columns.
    cut: tuple[Array, Array] | None = None


class _Step(NamedTuple):
    """The simplex's answer within one trust region."""

    amounts: Array
    change: Array  # to β
    excess: Array  # what each column gives to the hub, or takes from it if negative


def cheapest_flow(
    arcs: Arcs,
    units: Units,
    start: Array,
    last: Array,
    limit: float,
    effort: int,
    spread: Spread | None,
) -> Flow:
    """Solve the transport problem on these arcs, with β as near to `start` as it can be.

    The arcs must be sorted by row. `last` is an earlier flow on them, or zeros.

    `limit` is how far it is likely to move. Steps grow while the hub is used, but if they would
    need more than `effort` times the usual arcs, the flow is left unfinished.
    """
    supply, demand, allowance, beta = units.supply, units.demand, units.allowance, start
    stranded = (np.bincount(arcs.rows, minlength=len(supply)) == 0) & (supply > 0)
    if stranded.any():
        return Flow(None, start, (stranded, np.zeros(len(demand), bool)))
    reduced, homes = _reduced(arcs, beta, len(supply))
    choices = effort * (CHOICES + FEWEST_CHOICES // len(demand))
    before, growth, refinements = np.inf, GROWTH, REFINEMENTS
    for count in range(MOST_STEPS):
        radii = _radii(arcs, homes, reduced, len(demand), choices, limit)
        rest = units._replace(demand=demand, allowance=allowance)
        step = _step(arcs, reduced, homes, radii, rest, last, spread)
        last = step.amounts
        if 0 < (left := int(step.excess.clip(0).sum())) <= allowance:
            demand, allowance = demand + step.excess, allowance - left
            continue
        reached, slow = radii[step.excess != 0], left > PROGRESS * before
        held = slow and reached.min() < limit
        if (
            slow
            and (count >= SLOW_STEPS or not held)
            and (cut := _cut(arcs, step, len(supply), allowance))
        ):
            return Flow(None, start, cut)
        beta = beta + step.change
        if held and count >= SLOW_STEPS:
            return Flow(None, beta)
        reduced, homes = _reduced(arcs, beta, len(supply))
        if left:
            growth = min(growth**2, 1e6) if slow and not held else GROWTH
            limit = limit if held else min(limit * growth, LARGEST_RADIUS)
            before = left
            continue
        used = np.flatnonzero(step.amounts)
        noise = rounding(arcs.pick(used), beta)
        if not refinements or (step.amounts[used] / supply.sum()) @ (reduced[used] - noise) <= 0:
            return Flow(step.amounts, beta)
        limit, before, refinements = 2**10 * float(reduced[used].max()), np.inf, refinements - 1
    raise ValueError("the costs are too large to be added up; use inf for a forbidden pair")


def rounding(arcs: Arcs, beta: Array) -> Array:
    """The reduced cost up to which each arc counts as tight."""
    return np.asarray(2**10 * EPS * np.abs(arcs.costs) + 4 * EPS * np.abs(beta[arcs.cols]))


def _reduced(arcs: Arcs, beta: Array, n: int) -> tuple[Array, Array]:
    """Each arc's cost above the best of its row, and the column of each row's best."""
    reduced = arcs.reduced(beta, n)
    homes, best = np.zeros(n, np.int32), np.flatnonzero(reduced == 0)
    homes[arcs.rows[best]] = arcs.cols[best]
    return reduced, homes


def _radii(arcs: Arcs, homes: Array, reduced: Array, m: int, choices: int, limit: float) -> Array:
    """The largest radii that admit about `choices` arcs at a column. Ties are not counted."""
    if len(reduced) <= max(FEW_ARCS, choices * m):
        return np.full(m, limit)
    within = np.flatnonzero((reduced > 2.0**-OCTAVES * limit) & (reduced < limit))
    octaves = np.minimum(-np.frexp(reduced[within] / limit)[1], OCTAVES - 1)
    ends = arcs.cols[within], homes[arcs.rows[within]]
    cells = (end.astype(np.int64) * OCTAVES + octaves for end in ends)
    counts = sum(np.bincount(own, minlength=m * OCTAVES) for own in cells)
    below = np.cumsum(np.reshape(counts, (m, OCTAVES))[:, ::-1], axis=1)
    halvings = np.count_nonzero(below > choices, axis=1)
    return np.asarray(limit * 0.5 ** halvings.clip(max=(below.mean(axis=0) > 2 * choices).sum()))


def _step(
    arcs: Arcs,
    reduced: Array,
    homes: Array,
    radii: Array,
    units: Units,
    last: Array,
    spread: Spread | None,
) -> _Step:
    """Run the simplex on the arcs within the radii, and the hub, from the `last` amounts."""
    (rows, cols, _), supply, top = arcs, units.supply, radii.max()
    with np.errstate(over="ignore"):
        shares = reduced / (top if radii.min() == top else radii[cols] / 2 + radii[homes[rows]] / 2)
    inside, starts = shares < 1, np.searchsorted(rows, np.arange(len(supply), dtype=np.int32))
    counts = np.zeros(len(supply), np.int32)
    having = np.flatnonzero(np.diff(starts, append=len(rows)))
    counts[having] = np.add.reduceat(inside, starts[having], dtype=np.int32)
    amounts, demand, choosing = np.zeros(len(reduced), np.int64), units.demand.copy(), counts > 1
    if (counts == 1).any():
        lone = np.flatnonzero(inside & ~choosing[rows])
        amounts[lone], inside[lone] = supply[rows[lone]], False
        np.subtract.at(demand, cols[lone], amounts[lone])
    active = slice(None) if inside.all() else np.flatnonzero(inside)
    tails = np.repeat(np.arange(np.count_nonzero(choosing), dtype=np.int32), counts[choosing])
    costs = reduced[active] / top
    costs *= LARGEST_COST
    region = Region(
        Arcs(tails, cols[active], np.rint(costs, out=costs).astype(np.int64)),
        shares[active].astype(np.float32), radii / top * (LARGEST_COST / 2), supply[choosing],
        demand, last[active],
    )  # fmt: skip
    amounts[active], excess, potentials = region.solve(units.allowance, spread)
    return _Step(amounts, potentials / LARGEST_COST * top, excess)


def _cut(arcs: Arcs, step: _Step, n: int, allowance: int) -> tuple[Array, Array] | None:
    """Rows that outweigh the columns they reach, and those columns, if the step shows any."""
    used, size = step.amounts > 0, n + len(step.excess)
    tails = np.concatenate([arcs.rows, n + arcs.cols[used]])
    heads = np.concatenate([n + arcs.cols, arcs.rows[used]])
    helped = _reached(heads, tails, n + np.flatnonzero(step.excess < 0), size)
    stuck = np.flatnonzero((step.excess > 0) & ~helped[n:])
    if step.excess[stuck].sum() <= allowance:
        return None
    inside = _reached(tails, heads, n + stuck, size)
    return inside[:n], inside[n:]


def _reached(tails: Array, heads: Array, seeds: Array, size: int) -> Array:
    """Which nodes of a directed graph can be reached from the seeds."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    ends = np.append(tails, np.full(len(seeds), size)), np.append(heads, seeds)
    graph = csr_array((np.ones(len(ends[0])), ends), (size + 1, size + 1))
    marks = np.zeros(size + 1, bool)
    marks[breadth_first_order(graph, size, return_predecessors=False)] = True
    return marks[:size]
