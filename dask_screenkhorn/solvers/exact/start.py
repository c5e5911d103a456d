"""The first arcs and duals: all pairs of a small problem, and otherwise an entropic solution."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.passes.pricing import SLOTS, Arcs, slots
from ...costs.ranges import cost_range, sampled_range
from ...plans.report import Status
from ...problem import Problem
from ..init import WarmStart
from ..job import Job
from ..loop import Iteration, Loop
from ..sinkhorn.dual import Iterate
from ..sinkhorn.evaluate import Evaluator
from ..sinkhorn.iteration import ROUGH_ERROR, Schedule, Sinkhorn
from ..sinkhorn.sampling import Sketcher
from ..sinkhorn.solver import resume_or_begin
from .network import ARC_BYTES, Network, driver_bytes
from .paths import is_assignment
from .units import Units

ALL_PAIRS = 2**16  # a cost with no more entries has all of them as candidate arcs
SWEPT = 64  # points a side, from which sweeps guess such a cost's duals
SWEEPS, SWEPT_SHARE = 32, 0.04  # their number, and their reg as a share of the costs' spread
TAME = 64.0  # spreads; costs with a wider range get no sweeps
SAMPLED_ROWS = 16  # of a cost that is held whole, which give its spread
FIRST_SHARE = 2e-3  # of the costs' spread: the first temperature
# With so many points a side, it is at most the range of the costs to a point's nearest others.
CROWDED, CROWDED_ROWS, NEAREST = 2**13, 4, 16

# The marginal error at which the entropic start is good enough, if its passes are dear, usual or
# cheap. It settles for the usual one if a step leaves more than `SLOW` of the error.
DEAR_ERROR, ERROR, FINE_ERROR = 1e-2, 3e-3, 1e-3
SLOW = 0.4
DRIFT = 0.1  # cells: on a grid, the most that the error may add up to along an axis
PATIENCE = 6  # steps over which its pace is judged there
PARTNERS = 200.0  # few enough for a sample of them to hold most of the optimal plan
FEW_PARTNERS = 32.0  # for a cost that `has_products`, on which the entropic solve is quick
# After this many passes they count as dear, and reg is not lowered. A stage would take three more,
# and one pricing pass gains as much, unless the longer side's points get few arcs.
FEW_PASSES = 3
# The entropic start settles for more partners after this many passes, and ends at the other two
# limits, since the simplex can finish from any start.
ENOUGH_PASSES, MOST_PASSES, MOST_STEPS = 4, 40, 80
MOST_PRODUCTS = 1000  # the limit on passes for a cost that `has_products`


#: Duals, and the temperature to within which they are right.
Guess: TypeAlias = tuple[tuple[Array, Array], float]


def first_network(
    job: Job, init: WarmStart | None, guess: Callable[[], Guess] | None = None
) -> Network:
    """The network that a solve starts from: a checkpoint's, or a new one."""
    cost, problem = job.cost, job.problem
    if saved := job.saved("alpha", "beta", "temperature", "rows", "cols", "costs"):
        network = Network(cost, problem, (saved[0], saved[1]), saved[2])
        network.include(Arcs(*saved[3:]))
        return network
    # Shortest paths need no guess, and a list this short is about what pricing would choose.
    listed = cost.size < min(math.prod(cost.shape) / 2, 2 * driver_bytes(cost.shape) / ARC_BYTES)
    if cost.size <= ALL_PAIRS or (listed and _assigns(problem)):
        return _complete(cost, problem, init)
    return Network(cost, problem, *(guess() if guess else entropic_guess(job, init)))


def entropic_guess(job: Job, init: WarmStart | None) -> Guess:
    cost, problem, point = job.cost, job.problem, _entropic(job, init)
    (f, g), reg, logs = point.true_potentials, point.problem.reg, problem.log_weights
    # With the other side's total in it, a row's potential is no lower than its least reduced cost.
    longer = int(cost.shape[1] > cost.shape[0])
    duals = [reg * (f - logs[0]), reg * (g - logs[1])]
    duals[longer] += reg * np.log(problem.weights[1 - longer].sum())
    return (duals[0], duals[1]), reg


def _assigns(problem: Problem) -> bool:
    return is_assignment(Units.of(*problem.weights, problem.capped, problem.precision))


def _complete(cost: Cost, problem: Problem, init: WarmStart | None) -> Network:
    """A network with every allowed pair as a candidate."""
    (n, m), arcs = cost.shape, cost.arcs()
    if full := len(arcs.rows) == n * m and not cost.is_listed and cost.size <= ALL_PAIRS:
        sample = np.empty((n, m))
        sample.ravel()[arcs.rows * m + arcs.cols] = arcs.costs
    else:
        least = arcs.least(np.zeros(m), n), arcs.transposed().least(np.zeros(n), m)
        problem.check_reachable((-least[0], -least[1]))
        sample = cost.sample()
    spread = cost_range(sample[:: len(sample) // SAMPLED_ROWS or 1])
    guess, temperature = (np.zeros(n), np.zeros(m)), FIRST_SHARE * spread
    if full and not init and problem.capped is None and min(n, m) >= SWEPT:
        guess = _swept(sample, problem.weights, spread) or guess
    if init:
        (f, g), (log_a, log_b) = init.on(problem.with_reg(temperature)), problem.log_weights
        guess = temperature * (f - log_a), temperature * (g - log_b)
    network = Network(cost, problem, guess, temperature)
    network.include(arcs, complete=True)
    return network


def _swept(costs: Array, weights: tuple[Array, Array], spread: float) -> tuple[Array, Array] | None:
    """Duals from a few Sinkhorn sweeps in float32, unless some costs lie far beyond the rest."""
    if not float(costs.max()) - float(costs.min()) < TAME * spread < 1e300:
        return None
    alpha, reg = costs.min(axis=1), SWEPT_SHARE * spread
    reduced = ((costs - alpha[:, None]) / reg).astype(np.float32)
    reduced -= (beta := reduced.min(axis=0))
    kernel = np.exp(-np.minimum(reduced, 40, out=reduced), out=reduced)
    a, b = ((own / own.sum()).clip(1e-9).astype(np.float32) for own in weights)
    v = b
    with np.errstate(all="ignore"):
        for _ in range(SWEEPS):
            u = a / (kernel @ v)
            v = b / (u @ kernel)
        duals = alpha + reg * np.log(u / a, dtype=float), reg * (beta + np.log(v / b, dtype=float))
    return duals if np.isfinite(np.concatenate(duals)).all() else None


def _entropic(job: Job, init: WarmStart | None) -> Iterate:
    """Solve roughly with a small reg, whose potentials are close to the exact duals."""
    saved = job.saved("reg", "f")
    reg = saved[0] if saved else init and init.temperature
    solver = _Cooling(job, reg or _first_reg(job.cost, job.problem), init)
    return Loop(solver, -1.0, MOST_STEPS).run().last.state


def _first_reg(cost: Cost, problem: Problem) -> float:
    """A share of the costs' spread, or less if each point would then have too many partners.

    A pass that skips cells takes time in proportion to the partners, which must not grow with n.
    """
    reg, (n, m) = FIRST_SHARE * sampled_range(cost), cost.shape
    if min(n, m) < CROWDED or not cost.coarse(problem.weights):
        return reg
    lines = cost.entries(
        np.arange(n) % (n // CROWDED_ROWS) == n // (2 * CROWDED_ROWS), np.ones(m, bool)
    )
    nearest = np.partition(lines, rank := NEAREST * max(m // n, 1))[:, : rank + 1]
    with np.errstate(invalid="ignore"):
        width = float(np.median(np.ptp(nearest, axis=1)))
    return max(width, reg * CROWDED / (8 * min(n, m))) if width < reg else reg


class _Cooling(Sinkhorn):
    """A rough entropic solve, which lowers its reg until each point has few partners."""

    def __init__(self, job: Job, reg: float, init: WarmStart | None) -> None:
        cost, self._rough, self._patience, fine = job.cost, ROUGH_ERROR, 1, FINE_ERROR
        if cost.shapes and cost.has_products:
            fine = min(fine, DRIFT / max(cost.shapes[0]))
            self._rough, self._patience = 16 * fine, PATIENCE
        evaluate = Evaluator(cost, Sketcher.within(cost), fine)
        super().__init__(evaluate, job.problem.with_reg(reg), partial(resume_or_begin, job, init))
        self._job, self._partners, self._began = job, math.inf, job.passes
        self._errors: list[float] = []  # at the present reg

    def terminate(self, last: Iteration[Iterate]) -> Status | None:
        self._job.save(self.checkpoint(last))
        free, passes = self._job.cost.has_products, self._job.passes - self._began
        if passes > (MOST_PRODUCTS if free else MOST_PASSES):
            return Status.MAX_ITER
        if last.reg != self.reg:
            return None
        self._errors.append(last.error)
        earlier = self._errors[: -self._patience]
        slow = min(self._errors) > SLOW * min(earlier, default=math.inf)
        if last.error > (ROUGH_ERROR if slow else self._rough):
            return None
        if not free and passes > FEW_PASSES and slots(self._job.cost.shape)[0] == SLOTS:
            return Status.CONVERGED if last.error <= DEAR_ERROR else None
        partners = _partners(last.state)
        enough = FEW_PARTNERS if free else PARTNERS * (4 if passes > ENOUGH_PASSES else 1)
        if not enough < partners < self._partners / 1.5:
            goal = ERROR if slow or (passes >= 1 and not free) else self.evaluate.tol
            return Status.CONVERGED if last.error <= goal or (slow and free) else None
        self.reg, self._partners = self.reg / min(2 * partners / enough, 27.0), partners
        self._schedule, self._errors = Schedule(self.reg, last.reg, self._rough), []
        return None


def _partners(point: Iterate) -> float:
    """How many points each shares its mass with. On a much longer side they count for more."""
    short, long = sorted(map(len, point.potentials))
    entropy = min(-point.marginals.mean_log, math.log(short * long))  # which rounding may exceed
    return (math.exp(entropy) / long - 1) * max(long / (4 * short), 1)
