"""Sums of a plan over a cell of squared distances, in time linear in the cell's sides.

Scale the points so that C/reg = |x - y|²/2, and let u and v be their offsets from the centres of
their two boxes. Then P_ij = α_i β_j exp(u_i·v_j), and the Taylor series of the last factor is a sum
of terms c u^k v^k. So each side needs only the other's moments, as in the fast Gauss transform.
"""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .jit import compiled, inner
from .masks import TileMask
from .scalar import LOG2E, exp2, larger, wide_vectors
from .tiles import plain

MOST_STEMS, HIGHEST_ORDER = 256, 24
WIDEST = 300.0  # nats between the factors of one box, beyond which their products could underflow
# The time that one point of a cell takes, in entries of a sweep: for its factor, and for each stem.
POINT_COST, STEM_COST = 3.0, 0.5


class Stems(NamedTuple):
    """The series' terms in fours, which one loop can hold in registers.

    Four terms are a stem times the powers 0 to 3 of the last coordinate. Stems come by rising
    degree, and each is an earlier one times a coordinate, or times the last one's fourth power.
    """

    parents: Array
    axes: Array
    degrees: Array
    coefficients: Array  # of each stem's four terms, in the series of exp(u·v)
    counts: Array  # of the stems up to each degree


@cache
def _stems(dimensions: int) -> Stems:
    steps, orders = [1] * (dimensions - 1) + [4], np.arange(HIGHEST_ORDER + 1)
    powers = sorted(product(*(orders[::step].tolist() for step in steps)), key=sum)[:MOST_STEMS]
    place, axes = {own: k for k, own in enumerate(powers)}, np.argmax(np.array(powers) > 0, axis=1)
    lowered = np.maximum(powers - np.diag(steps)[axes], 0).tolist()
    terms = np.array(powers)[:, None] + np.outer(range(4), np.arange(dimensions) == dimensions - 1)
    factorials = np.append(1.0, np.arange(1.0, HIGHEST_ORDER + 4).cumprod())
    counts = (degrees := np.sum(powers, axis=1)).searchsorted(orders, "right")
    parents = np.array([place[tuple(own)] for own in lowered])
    return Stems(parents, axes, degrees, 1 / factorials[terms].prod(2), counts[counts < MOST_STEMS])


class Side(NamedTuple):
    """One side's boxes, and the sums of its lines so far, which are `sums` × exp(`scales`)."""

    edges: Array
    centres: Array  # by axis and box
    reach: Array  # half of each box's widths
    offsets: Array  # by axis and point
    growths: Array  # the same, with the last axis to the fourth power
    potential: Array
    log_allowed: Array  # the error that one cell may add to each line
    sums: Array
    scales: Array  # of each box

    @classmethod
    def of(cls, points: Array, edges: Array, potential: Array, log_allowed: Array) -> "Side":
        low, high = (own.reduceat(points, edges[:-1], 1) for own in (np.minimum, np.maximum))
        offsets = points - np.repeat(centres := (low + high) / 2, np.diff(edges), 1)
        growths = np.vstack([offsets[:-1], np.square(np.square(offsets[-1]))])
        given = edges, centres, high - centres, offsets, growths, potential, log_allowed
        sums = np.zeros(len(potential)), np.full(len(edges) - 1, -np.inf)
        return cls(*map(plain, (*given, *sums)))

    @property
    def log_sums(self) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.sums) + np.repeat(self.scales, np.diff(self.edges)))


class _Work(NamedTuple):
    """Scratch for one side of a cell."""

    logs: Array  # of α
    lines: Array  # each point's sum in this cell
    weighted: Array  # α times each stem, by stem and point
    moments: Array  # the sums of α u^k, by stem and term

    @classmethod
    def of(cls, side: Side) -> "_Work":
        size = int(np.diff(side.edges).max())
        weighted = np.empty((MOST_STEMS, size + 8))
        return cls(np.empty(size), np.empty(size), weighted, np.empty((MOST_STEMS, 4)))


class Cells(NamedTuple):
    """For each cell: whether it was summed, and if so its `Moments` and a bound on its L1 error."""

    done: Array
    log_masses: Array
    mean_costs: Array  # in units of reg
    mean_logs: Array
    log_errors: Array


def speed_up(n: int, m: int, dimensions: int, largest: float, allowed: float) -> float:
    """How many times quicker than a sweep a cell is summed, if its u·v reach `largest`."""
    count, _ = _enough_stems(largest, allowed, _stems(dimensions).counts)
    return n * m / (n + m) / (POINT_COST + STEM_COST * count) if count else 0.0


def sum_cells(rows: Side, cols: Side, cells: TileMask) -> Cells:
    """Add to both sides' sums each cell whose series is quicker than its entries."""
    pairs, gap = np.array([cells.down, cells.across], np.int64), np.empty(len(rows.offsets))
    found = Cells(np.zeros(len(cells.down), bool), *np.zeros((4, len(cells.down))))
    _sum_cells(rows, cols, pairs, _stems(len(gap)), _Work.of(rows), _Work.of(cols), gap, found)
    return found


@compiled
def _sum_cells(
    rows: Side, cols: Side, pairs: Array, stems: Stems, down: _Work, across: _Work, gap: Array,
    found: Cells,
) -> None:  # fmt: skip
    for cell in range(pairs.shape[1]):
        i, j, apart, largest = pairs[0, cell], pairs[1, cell], 0.0, 0.0
        for axis in range(gap.size):
            gap[axis] = rows.centres[axis, i] - cols.centres[axis, j]
            apart += gap[axis] * gap[axis] / 2
            largest += rows.reach[axis, i] * cols.reach[axis, j]
        top_f, alphas, need_f = _factors(rows, i, gap, 1.0, down)
        top_g, betas, need_g = _factors(cols, j, gap, -1.0, across)
        if not (alphas > 0 and betas > 0):
            continue
        level = top_f + top_g - apart
        need = level + max(need_f + math.log(betas), need_g + math.log(alphas))
        count, remainder = _enough_stems(largest, math.exp(-need), stems.counts)
        n, m = rows.edges[i + 1] - rows.edges[i], cols.edges[j + 1] - cols.edges[j]
        if not count or (POINT_COST + STEM_COST * count) * (n + m) > n * m:
            continue

        _moments(rows, i, stems, count, down)
        _moments(cols, j, stems, count, across)
        crossed, least = 0.0, math.exp(-largest)  # the first is the sum of P_ij u_i·v_j
        for k in range(count):
            for power in range(4):
                own, c = down.moments[k, power], stems.coefficients[k, power]
                down.moments[k, power] *= c
                across.moments[k, power] *= c
                crossed += (stems.degrees[k] + power) * own * across.moments[k, power]
        _lines(rows, i, count, down, across.moments, least * betas)
        _lines(cols, j, count, across, down.moments, least * alphas)
        mass, cost_f, logs_f = _add(rows, i, down, level, top_f)
        _, cost_g, logs_g = _add(cols, j, across, level, top_g)
        found.done[cell], found.log_masses[cell] = True, level + math.log(mass)
        found.mean_costs[cell] = apart + (cost_f + cost_g - crossed) / mass
        found.mean_logs[cell] = (logs_f + logs_g + crossed) / mass - math.log(mass)
        found.log_errors[cell] = level + math.log(alphas * betas * remainder)


@inner
def _factors(
    side: Side, box: int, gap: Array, sign: float, work: _Work
) -> tuple[float, float, float]:
    """Find a box's α, as shares of the largest.

    Returns the log of that largest; their sum, or 0 if some are too small or are not numbers; and
    the log of the most that one of them is over its allowed error.
    """
    wide_vectors()
    start, stop = side.edges[box], side.edges[box + 1]
    logs, alphas = work.logs[: stop - start], work.weighted[0]
    potential, allowed = side.potential[start:stop], side.log_allowed[start:stop]
    for i in range(logs.size):
        logs[i] = potential[i]
    for axis in range(gap.size):
        u, shift = side.offsets[axis, start:stop], sign * gap[axis]
        for i in range(logs.size):
            logs[i] -= u[i] * (0.5 * u[i] + shift)
    top = need = -np.inf
    for i in range(logs.size):
        top, need = larger(top, logs[i]), larger(need, logs[i] - allowed[i])
    total, near = 0.0, 0
    for i in range(logs.size):
        alphas[i] = exp2((logs[i] - top) * LOG2E)
        total += alphas[i]
        near += logs[i] > top - WIDEST
    return top, total if near == logs.size else 0.0, need - top


@compiled
def _enough_stems(largest: float, allowed: float, counts: Array) -> tuple[int, float]:
    """The fewest stems that leave no more than is allowed of exp(`largest`), and what they leave.

    The count is 0 if all of them are too few.
    """
    following = largest
    for order in range(1, counts.size):
        following *= largest / (order + 1)
        remainder = following / (1 - largest / (order + 2))
        if largest < order + 2 and remainder <= allowed:
            return counts[order], remainder
    return 0, 0.0


@inner
def _moments(side: Side, box: int, stems: Stems, count: int, work: _Work) -> None:
    wide_vectors()
    start, stop = side.edges[box], side.edges[box + 1]
    u = side.offsets[-1, start:stop]
    for k in range(count):
        parent, own = work.weighted[stems.parents[k]], work.weighted[k]
        growth = side.growths[stems.axes[k], start:stop]
        for i in range(u.size if k else 0):
            own[i] = parent[i] * growth[i]
        m0 = m1 = m2 = m3 = 0.0
        for i in range(u.size):
            once, squared = own[i] * u[i], u[i] * u[i]
            m0, m1, m2, m3 = m0 + own[i], m1 + once, m2 + own[i] * squared, m3 + once * squared
        out = work.moments[k]
        out[0], out[1], out[2], out[3] = m0, m1, m2, m3


@inner
def _lines(side: Side, box: int, count: int, work: _Work, others: Array, least: float) -> None:
    """Sum each point's series. No true sum is below `least` times its α, so none is left there."""
    wide_vectors()
    u, lines = side.offsets[-1, side.edges[box] : side.edges[box + 1]], work.lines
    for i in range(u.size):
        lines[i] = 0.0
    for k in range(count):
        own, c0, c1, c2, c3 = (
            work.weighted[k],
            others[k, 0],
            others[k, 1],
            others[k, 2],
            others[k, 3],
        )
        for i in range(u.size):
            lines[i] += own[i] * (c0 + u[i] * (c1 + u[i] * (c2 + u[i] * c3)))
    for i in range(u.size):
        lines[i] = larger(lines[i], least * work.weighted[0, i])


@inner
def _add(side: Side, box: int, work: _Work, level: float, top: float) -> tuple[float, float, float]:
    """Add a cell to a box's sums. Returns ΣP, and ΣP times this side's part of C and of log P."""
    wide_vectors()
    start, stop, shrink = side.edges[box], side.edges[box + 1], 1.0
    if level > side.scales[box]:
        shrink, side.scales[box] = math.exp(side.scales[box] - level), level
    factor, lines, logs = math.exp(level - side.scales[box]), work.lines, work.logs
    sums, potential = side.sums[start:stop], side.potential[start:stop]
    mass = cost = entropy = 0.0
    for i in range(sums.size):
        sums[i] = shrink * sums[i] + factor * lines[i]
        mass += lines[i]
        cost += lines[i] * (potential[i] - logs[i])
        entropy += lines[i] * (logs[i] - top)
    return mass, cost, entropy
