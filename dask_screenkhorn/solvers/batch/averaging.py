"""The barycentre's solver for a kernel whose products are quick: runs of accelerated sweeps."""

import numpy as np

from ...arrays import Array
from ..anderson import AscentGuard
from ..loop import Iteration
from .debiasing import OwnPlan
from .dense import Dense
from .kernel import CostKernel
from .stages import Point, Stages, reached

SWEEPS = 20  # in one iteration, at most
MEMORY = 8  # sweeps that Anderson's method mixes


class Averaging(Stages):
    """Each sweep makes the rows exact, and brings the columns to their weighted geometric mean."""

    ROUGH_ERROR = 0.02

    def step(self, last: Iteration[Point]) -> Iteration[Point]:
        if reg := self._schedule.lower(last.reg, last.error):
            return self._change_reg("lower reg", last.state, reg)
        goal = self._job.run["tol"] if last.reg == self.reg else self.ROUGH_ERROR
        best = self._sweep()
        for _ in range(SWEEPS - 1):
            if best.error <= goal:
                break
            best = min(self._sweep(), best, key=lambda point: point.error)
        return self._iteration("sweeps", best)

    def _first_point(self, g: Array, skew: Array | None, reg: float, logs: Array) -> Point:
        self._kernel = Dense.of(self._costs, reg) or CostKernel(self._job.cost, reg)
        self._mixer = AscentGuard(g.reshape(1, -1), MEMORY if skew is None else 0)
        return self._at(g, skew)

    def _sweep(self) -> Point:
        """Step from the latest point, which need not be the best."""
        point, own = self._latest, self._latest.own
        g, b = self._shares @ point.log_sums - point.log_sums, np.exp(point.logs)
        if own:
            # The mean enters the barycentre twice, so half of the shortfall mends it. Its level is
            # free, and is held still so that it gathers no momentum.
            step = own.shortfall(point.logs) / 2
            g += own.mean + step - b @ step
            state = self._momentum.next(np.vstack([g, own.next_skew]), point.error)
            return self._at(state[:-1], state[-1])
        residual = (g - point.g) * np.sqrt(b)
        residual *= np.sqrt(self._shares)[:, None]
        mixed = self._mixer.next(g.reshape(1, -1), residual.reshape(1, -1), np.array([point.dual]))
        return self._at(mixed.reshape(g.shape), None)

    def _at(self, g: Array, skew: Array | None) -> Point:
        kernel, own = self._kernel, None
        log_sums = kernel.log_products(g, 0)
        self._job.problem.check_reachable((log_sums[0], g[0]))
        log_sums = kernel.log_products(f := self._log_a - log_sums, 1)
        if skew is not None:
            mean = self._shares @ g
            rows = kernel.log_products((mean - skew)[None], 0)[0]
            own = OwnPlan(mean, skew, rows, reached(kernel.log_products((mean + skew)[None], 1)[0]))
        self._latest: Point = self._measured(f, g, kernel.reg, self._log_a, log_sums, own)
        return self._latest
