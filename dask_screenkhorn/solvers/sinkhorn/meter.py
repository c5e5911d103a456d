"""The passes of one solve, each tuned by what the last one found."""

from dataclasses import replace

import numpy as np

from ...arrays import Array
from ...engine.engine import RunsPasses
from ...transport.logs import log_sum
from ...transport.offsets import Offsets
from ...transport.operator import Passes
from ...transport.problem import Problem
from ...transport.skipping import Negligible
from ...transport.sums import Fit, Request, Sums, faint, measure
from ..feasibility import check_reachable
from .dual import Iterate, bounded, log_targets, recentred, softness
from .sampling import Sampler
from .sweeps import Copy

NO_MASS = 800.0  # nats below its weight at which a point that can go nowhere is put
UNUSED = 5.0  # nats below its share at which a capacity that is not in use is sketched
HUGE = 1e8  # nats: a potential beyond this is rounded by 1e-8 or more
LEFT_OVER = 100.0  # nats that may stay beside an offset, since reduced costs are rounded too
SKIPPED, MOST_SKIPPED = 0.01, 1e-6  # of a point's mass: as a share of `tol`, and at all


class Meter:
    """Without a `sampler` it makes no sketches, and without a `tol` it skips nothing."""

    def __init__(self, passes: RunsPasses, sampler: Sampler | None, tol: float = 0.0) -> None:
        self.passes, self.sampler = passes, sampler
        self.noise = 8 * float(np.finfo(passes.dtype).eps)  # in a sum of the plan
        self.tol, self._share = tol, min(SKIPPED * tol, MOST_SKIPPED)
        self._offsets: Offsets | None = None
        self._exact: tuple[Array, Array] | None = None
        self._expected: tuple[Array, Array] | None = None  # log marginals, under capacities
        self.copy: Copy | None = None  # while it is set, sweeps on it take the place of sketches
        self.depth = 0.0  # nats; if set, sketches are deep
        self.patience = 0  # calls for a deep sketch that are to go unheeded
        self.rank: Array | None = None  # if set, the next pass also tests feasibility with it

    def at(self, problem: Problem, f: Array, g: Array, *, sketch: bool = True) -> Iterate:
        """Measure at (f, g), after making one side exact if the pass can do that for nothing."""
        f, g = bounded(problem, f, g)
        targets = self._expected or log_targets(problem, f, g)
        sampler = self.sampler if sketch and not self.copy else None
        rows, cols = map(Fit, problem.log_weights, (1 / (1 + soft) for soft in softness(problem)))
        depth = self.depth if sampler else 0.0
        share = self._share * np.exp(-depth)
        request = Request(
            f, g, problem.reg, exact=self._exact, rank=self.rank,
            fits=(rows, cols) if self._fits_freely(problem) else None,
            sketch=sampler.request(targets) if sampler and not depth else None,
            links=sampler.request_links(depth) if sampler and depth else None,
            negligible=Negligible(*targets, share) if share else None,
        )  # fmt: skip
        sums = measure(self.passes, request)
        check_reachable(problem, (sums.log_rows, sums.log_cols))
        sums = _park(problem, sums)
        self._exact = faint(sums.log_rows), faint(sums.log_cols)
        if sampler and request.sketch and sums.sketch:
            sampler.learn(request.sketch, sums.sketch)
        if sampler and sums.links:
            sampler.learn_links(sums.links, (sums.log_rows, sums.log_cols))
        f, g = recentred(problem, sums.f, sums.g)
        point = Iterate(problem, replace(sums, f=f, g=g), self._offsets)
        if problem.capped is not None:
            first, second = (
                np.maximum(aim, target + (point.log_unit - log_sum(target) - UNUSED))
                for aim, target in zip(point.log_aims, point.log_targets, strict=True)
            )
            self._expected = first, second
        return point

    def _fits_freely(self, problem: Problem) -> bool:
        return self.passes.whole not in (None, problem.capped)

    def balanced(self, problem: Problem, f: Array, g: Array, *, sketch: bool = True) -> Iterate:
        """The same for potentials of which only g can be trusted: one side is made exact."""
        free = self._fits_freely(problem) or bool(self.depth)
        point = self.at(problem, f, g, sketch=sketch and free)
        return self.settled(point, sketch=sketch)

    def final(self, problem: Problem, last: Iterate) -> Iterate:
        """A plan for the problem, from an iterate at a higher reg that cannot go on."""
        f, g = problem.rescaled(*last.potentials, last.problem.reg)
        return self.balanced(problem, f, g, sketch=False)

    def settled(self, point: Iterate, *, sketch: bool = True) -> Iterate:
        if point.sums.fitted is not None or point.sums.links:
            return point
        return self.at(point.problem, *point.fitted(0), sketch=sketch)

    def absorbed(self, point: Iterate) -> Iterate | None:
        """The point measured anew with its huge potentials out of the cost, if it has any.

        Only an exact side's can be taken out without changing the problem.
        """
        passes, problem = self.passes, point.problem
        if not (isinstance(passes, Passes) and passes.can_offset):
            return None
        if not self._offsets and max(np.abs(own).max() for own in point.potentials) <= HUGE:
            return None
        old, new = self._offsets or Offsets(*map(np.zeros, passes.shape)), []
        for axis, (own, so_far) in enumerate(zip(point.potentials, old, strict=True)):
            huge = np.abs(own) > np.where(so_far, LEFT_OVER, HUGE)
            total = so_far + problem.reg * own * (huge & problem.is_exact(axis))
            new.append(np.where(np.abs(total) > HUGE * problem.reg, total, 0))
        if all(map(np.array_equal, old, new)):
            return None
        f, g = (point.potentials[k] - (new[k] - old[k]) / problem.reg for k in (0, 1))
        self._offsets, self._exact, self.copy = Offsets(*new), None, None
        passes.offset(self._offsets)
        return self.balanced(problem, f, g)


def _park(problem: Problem, sums: Sums) -> Sums:
    """Give a target of nothing to each point that has no allowed pair, and needs none."""
    if not sums.forbids:
        return sums
    potentials, marginals = [sums.f, sums.g], [sums.log_rows, sums.log_cols]
    for axis, (logs, soft) in enumerate(zip(problem.log_weights, softness(problem), strict=True)):
        if (stranded := marginals[axis] == -np.inf).any():
            potentials[axis] = np.where(
                stranded, logs + (soft and NO_MASS / soft), potentials[axis]
            )
            marginals[axis] = np.where(stranded, logs - NO_MASS, marginals[axis])
    return replace(
        sums, f=potentials[0], g=potentials[1], log_rows=marginals[0], log_cols=marginals[1]
    )
