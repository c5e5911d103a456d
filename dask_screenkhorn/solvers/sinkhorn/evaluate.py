"""Evaluating the dual: one pass over the cost, tuned by what the last one found."""

from dataclasses import replace

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost, Offsets
from ...costs.passes.marginals import Fit, Marginals, Request, faint
from ...costs.passes.skipping import Negligible
from ...logs import log_sum
from ...problem import Problem
from .dual import Iterate, bounded, recentred
from .groups import Groups
from .sampling import Sketcher
from .sweeps import DriverCopy

# A point with no allowed pair is put this many nats below its weight, where exp gives 0.
NO_MASS = 800.0
UNUSED = 5.0  # An unused capacity is sketched as if it carried its share less this many nats.
HUGE = 1e8  # nats: a potential beyond this is rounded by 1e-8 or more
LEFT_OVER = 100.0  # nats that may stay beside an offset, since reduced costs are rounded too
# A pass may skip this share of `tol` of each point's mass, and never more than the second share.
SKIPPED, MOST_SKIPPED = 0.01, 1e-6


class Evaluator:
    """Turns potentials into an `Iterate`, by asking the cost for their marginals.

    With a `sketcher` each pass also draws a sketch. With a `tol` it may skip what is negligible.
    If it is `brief`, the marginals may lack their means, which `Cost.with_means` then finds.
    """

    def __init__(
        self, cost: Cost, sketcher: Sketcher | None, tol: float = 0.0, *, brief: bool = False
    ) -> None:
        self.cost, self.sketcher, self.tol, self._brief = cost, sketcher, tol, brief
        #: This turns False if the cost is of a kind that draws no sketch when it is asked for one.
        self.gets_sketches = sketcher is not None
        self.noise = 8 * float(np.finfo(cost.dtype).eps)  # in a sum of the plan
        #: While the driver has a copy of the cost to sweep over, no sketch is needed.
        self.driver_copy: DriverCopy | None = None
        #: Nor is one while a problem between groups of the points corrects the steps.
        self.groups: Groups | None = None
        #: If above 0, the next sketch is a deep one that reaches this many nats below the plan.
        self.depth = 0.0
        #: This many requests for a deep sketch are ignored, where a deep pass would cost too much.
        self.leaps_to_skip = 0
        #: If set, the next pass also tests feasibility with this ranking of the rows.
        self.rank: Array | None = None
        self.share = min(SKIPPED * tol, MOST_SKIPPED)  # of each point's mass, which may be skipped
        self._exact: tuple[Array, Array] | None = None
        self._expected: tuple[Array, Array] | None = None  # log marginals, under capacities

    def ask_for_deep_sketch(self, depth: float) -> None:
        """Have the next pass draw a deep sketch, unless such requests are still being ignored."""
        self.depth = depth if self.leaps_to_skip <= 0 else 0.0
        self.leaps_to_skip -= 1

    def at(self, problem: Problem, f: Array, g: Array, *, sketch: bool = True) -> Iterate:
        """Evaluate at (f, g), after making one side exact if the pass can do that for nothing."""
        needless = self.driver_copy or self.groups or self.cost.has_products
        sketcher = self.sketcher if sketch and not needless else None
        request = self._request(problem, *bounded(problem, f, g), sketcher)
        found = (self.cost.sums if self._brief else self.cost.marginals)(request)
        problem.check_reachable((found.log_rows, found.log_cols))
        found = _park_stranded(problem, found)
        if not self.cost.has_products:  # which sums every line exactly
            self._exact = faint(found.log_rows), faint(found.log_cols)
        if request.sketch:
            self.gets_sketches = found.sketch is not None
        if sketcher and request.sketch and found.sketch:
            sketcher.learn(request.sketch, found.sketch)
        if sketcher and found.deep:
            sketcher.learn_deep(found.deep, (found.log_rows, found.log_cols))
        f, g = recentred(problem, found.f, found.g)
        point = Iterate(problem, replace(found, f=f, g=g), self.cost)
        if problem.capped is not None and not self.cost.has_products:
            first, second = (
                np.maximum(attainable, target + (point.log_unit - log_sum(target) - UNUSED))
                for attainable, target in zip(point.log_attainable, point.log_targets, strict=True)
            )
            self._expected = first, second
        return point

    def with_fitted_side(
        self, problem: Problem, f: Array, g: Array, *, sketch: bool = True
    ) -> Iterate:
        """Evaluate potentials of which only g can be trusted. That may take a second pass."""
        free = self._fits_freely(problem) or bool(self.depth)
        return self.fit_side(self.at(problem, f, g, sketch=sketch and free), sketch=sketch)

    def fit_side(self, point: Iterate, *, sketch: bool = True) -> Iterate:
        """Take a Sinkhorn step on the rows, unless one side is exact already."""
        if point.marginals.fitted is not None or point.marginals.deep:
            return point
        return self.at(point.problem, *point.after_sinkhorn(0), sketch=sketch)

    def without_huge_potentials(self, point: Iterate) -> Iterate | None:
        """Move any huge potentials into the cost's offsets, and evaluate the same plan again.

        Only an exact side's can be moved without changing the problem. They must also answer to
        huge costs: if they only cancel a penalised side's, moving them would make the costs huge.
        """
        problem, offsets = point.problem, self.cost.offsets
        if not offsets and max(np.abs(own).max() for own in point.potentials) <= HUGE:
            return None
        sides = zip(problem.rho, point.potentials, point.log_marginals, strict=True)
        if any(rho < np.inf and (abs(own[~faint(logs)]) > HUGE).any() for rho, own, logs in sides):
            return None
        old, new = offsets or Offsets(*map(np.zeros, self.cost.shape)), []
        for axis, (own, so_far) in enumerate(zip(point.potentials, old, strict=True)):
            huge = np.abs(own) > np.where(so_far, LEFT_OVER, HUGE)
            total = so_far + problem.reg * own * (huge & problem.is_constrained(axis))
            new.append(np.where(np.abs(total) > HUGE * problem.reg, total, 0))
        if all(map(np.array_equal, old, new)) or not (cost := self.cost.less(Offsets(*new))):
            return None
        f, g = (point.potentials[k] - (new[k] - old[k]) / problem.reg for k in (0, 1))
        self.cost, self._exact, self.driver_copy = cost, None, None
        return self.with_fitted_side(problem, f, g)

    def _request(self, problem: Problem, f: Array, g: Array, sketcher: Sketcher | None) -> Request:
        """Say what the next pass must find besides the marginals, and what it may skip."""
        rows, cols = map(Fit, problem.log_weights, (1 / (1 + soft) for soft in problem.softness))
        fits = (rows, cols) if self._fits_freely(problem) else None
        if self.cost.has_products:  # it has nothing to skip or to draw
            return Request(f, g, problem.reg, fits=fits)
        targets = self._expected or problem.log_targets(f, g)
        depth = self.depth if sketcher else 0.0
        share = self.share * np.exp(-depth)
        return Request(
            f, g, problem.reg, exact=self._exact, rank=self.rank, fits=fits,
            sketch=sketcher.request(targets) if sketcher and not depth else None,
            deep=sketcher.request_deep(depth) if sketcher and depth else None,
            negligible=Negligible(targets[0], targets[1], share) if share else None,
        )  # fmt: skip

    def _fits_freely(self, problem: Problem) -> bool:
        """A pass that sees whole rows or columns can make that side exact, unless it is capped."""
        return self.cost.unsplit_axis not in (None, *problem.limited)


def _park_stranded(problem: Problem, found: Marginals) -> Marginals:
    """Give a target of nothing to each point that has no allowed pair, and needs none."""
    if not found.forbids:
        return found
    potentials, marginals = [found.f, found.g], [found.log_rows, found.log_cols]
    for axis, (logs, soft) in enumerate(zip(problem.log_weights, problem.softness, strict=True)):
        if (stranded := marginals[axis] == -np.inf).any():
            others = np.where(stranded & ~stranded.all(), -np.inf, potentials[axis])
            parked = logs + NO_MASS / soft if soft else problem.ceiling(axis, others)
            potentials[axis] = np.where(stranded, parked, potentials[axis])
            marginals[axis] = np.where(stranded, logs - NO_MASS, marginals[axis])
    return replace(
        found, f=potentials[0], g=potentials[1], log_rows=marginals[0], log_cols=marginals[1]
    )
