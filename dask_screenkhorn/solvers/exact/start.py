"""The first arcs and duals: all pairs of a small problem, and otherwise an entropic solution."""

import math
from typing import Any

import numpy as np

from ...arrays import Array
from ...transport.arcs import Arcs
from ...transport.network import Network
from ...transport.offsets import restored
from ...transport.operator import Passes
from ...transport.statistics import sampled_spread, spread
from ...transport.summing import check_entries
from ..checkpoint import State
from ..feasibility import check_reachable
from ..init import from_init, temperature_of
from ..job import Job
from ..sinkhorn.dual import Iterate
from ..sinkhorn.meter import Meter
from ..sinkhorn.sampling import Sampler
from ..sinkhorn.scaling import ROUGH_ERROR, iterates
from ..sinkhorn.solver import first_iterate, state_of

ALL_PAIRS = 2**16  # a cost with no more entries has all of them as candidate arcs
FIRST_SHARE = 2e-3  # of the costs' spread: the first temperature
ERROR = 3e-3  # the marginal error at which the entropic start is good enough
PARTNERS = 200.0  # few enough for a sample of them to hold most of the optimal plan
ENOUGH_PASSES, MOST_PASSES, MOST_STEPS = 12, 40, 80


def begin(job: Job, init: Any) -> Network:
    """The network that a solve starts from: a checkpoint's, or a new one."""
    if job.resumed and "costs" in job.resumed.arrays:
        return _resumed(job, job.resumed)
    if math.prod(job.passes.shape) <= ALL_PAIRS:
        return _complete(job, init)
    point = _entropic(job, init)
    reg, logs = point.problem.reg, job.problem.log_weights
    f, g = restored(point.potentials, point.offsets, reg)
    if job.operator.offsets:
        job.passes.offset(None)
    # With the other side's total in it, a row's potential is no lower than its least reduced cost.
    longer = int(job.passes.shape[1] > job.passes.shape[0])
    duals = [reg * (f - logs[0]), reg * (g - logs[1])]
    duals[longer] += reg * np.log(job.problem.weights[1 - longer].sum())
    return Network(job.passes, job.problem, (duals[0], duals[1]), reg)


def state_of_network(passes: Passes, network: Network) -> dict[str, Array]:
    """What a checkpoint needs, in the order of the problem's support."""
    places = [passes.inward(axis, np.arange(size)) for axis, size in enumerate(passes.shape)]
    (rows, cols, costs), (alpha, beta) = network.arcs, network.guess
    state = {"alpha": passes.outward(0, alpha), "beta": passes.outward(1, beta), "costs": costs}
    return state | {"rows": places[0][rows], "cols": places[1][cols]}


def _resumed(job: Job, state: State) -> Network:
    passes, arrays = job.passes, state.arrays
    guess = passes.inward(0, arrays["alpha"]), passes.inward(1, arrays["beta"])
    down, across = (passes.outward(k, np.arange(n, dtype="i4")) for k, n in enumerate(passes.shape))
    network = Network(passes, job.problem, guess, state.scalars["temperature"])
    network.include(Arcs(down[arrays["rows"]], across[arrays["cols"]], arrays["costs"]))
    return network


def _complete(job: Job, init: Any) -> Network:
    """A network with every allowed pair as a candidate."""
    passes, (n, m) = job.passes, job.passes.shape
    costs = passes.all_entries()
    check_entries(costs, passes.names(0), passes.names(1))
    check_reachable(job.problem, (-costs.min(axis=1), -costs.min(axis=0)))
    guess, temperature = (np.zeros(n), np.zeros(m)), FIRST_SHARE * spread(costs)
    if init is not None:
        warm = job.problem.with_reg(temperature)
        (f, g), (log_a, log_b) = from_init(init, warm, duals=True), warm.log_weights
        guess = temperature * (f - log_a), temperature * (g - log_b)
    network = Network(passes, job.problem, guess, temperature)
    rows, cols = (index.astype(np.int32) for index in np.nonzero(costs < np.inf))
    network.include(Arcs(rows, cols, costs[rows, cols].astype(np.float64)))
    return network


def _entropic(job: Job, init: Any) -> Iterate:
    """A rough entropic plan, with reg lowered until each point has few partners."""
    passes, before = job.passes, math.inf
    reg = job.resumed.scalars["reg"] if job.resumed else temperature_of(init)
    reg = reg or FIRST_SHARE * sampled_spread(passes)
    potentials = None if init is None else from_init(init, job.given.with_reg(reg), duals=True)
    meter = Meter(passes, Sampler.within(passes), ERROR)
    point = first_iterate(job, meter, job.problem.with_reg(reg), potentials)
    steps = iterates(meter, point, job.problem.with_reg(reg))
    for _ in range(MOST_STEPS):
        point = next(steps)[1]
        job.remember(state_of(passes, point), {"reg": point.problem.reg})
        if passes.count > MOST_PASSES:
            break
        if point.problem.reg != reg or point.error > ROUGH_ERROR:
            continue
        partners, enough = _partners(point), PARTNERS * (4 if passes.count > ENOUGH_PASSES else 1)
        if enough < partners < before / 1.5:
            reg, before = reg / min(2 * partners / PARTNERS, 27.0), partners
            steps = iterates(meter, point, job.problem.with_reg(reg))
        elif point.error <= ERROR:
            break
    return point


def _partners(point: Iterate) -> float:
    """How many points each shares its mass with. On a much longer side they count for more."""
    short, long = sorted(map(len, point.potentials))
    return (math.exp(-point.sums.mean_log) / long - 1) * max(long / (4 * short), 1)
