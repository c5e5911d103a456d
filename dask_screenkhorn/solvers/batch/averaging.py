"""The barycentre's solver for a kernel that is used through its products."""

import numpy as np

from ...arrays import Array
from ..anderson import AscentGuard
from ..loop import Iteration, Loop
from ..sinkhorn.levels import FEWEST_NODES, WIDTH
from ..sinkhorn.newton import LONGEST_REACH
from ..sinkhorn.start import COARSE_ERROR, COARSE_STEPS, NODES_FACTOR
from ..sinkhorn.steps import FIRST_REACH
from .debiasing import OwnPlan
from .dense import Dense
from .kernel import CostKernel
from .nodes import NodeNewton, each
from .stages import Barycentric, Point, Stages, reached

SWEEPS = 20  # in one iteration, at most
PATIENCE = 4  # Each failed Newton step doubles the wait for the next, up to this many times.
MEMORY = 8  # sweeps that Anderson's method mixes


class Averaging(Stages):
    """A sweep makes the rows exact, and brings the columns to their weighted geometric mean.

    Where products are quick, Newton's method extends its step. Runs of accelerated sweeps serve on
    other costs, for debiasing, and when a Newton step has failed.
    """

    ROUGH_ERROR = 0.02
    _reach: float  # nats that a Newton step may move a column
    _wait: int  # iterations before Newton's method is tried again
    _failures: int
    _latest: Point
    _mixer: AscentGuard | None

    def step(self, last: Iteration[Point]) -> Iteration[Point]:
        if reg := self._schedule.lower(last.reg, last.error):
            return self._change_reg("lower reg", last.state, reg)
        self._wait -= 1
        newton = self._newton if self._wait < 0 else None
        if newton and (point := self._newton_step(newton, last.state)):
            return self._iteration("newton", point)
        goal = self._task.tol if last.reg == self.reg else self.ROUGH_ERROR
        best = self._sweep()
        for _ in range(SWEEPS - 1):
            if best.error <= goal:
                break
            best = min(self._sweep(), best, key=lambda point: point.error)
        return self._iteration("sweeps", best)

    def _start(self) -> tuple[Array, float]:
        """Solve between nodes, at a reg whose kernel spans them, and fit the columns to that."""
        if not (pooled := self._task.cost.pooled(WIDTH * self.reg, FEWEST_NODES)):
            return super()._start()
        reg = pooled.width / WIDTH if pooled.width > 1.01 * WIDTH * self.reg else self.reg
        histograms = each(pooled.pool, 0, self._given)
        weights = (np.full(size, 1 / size) for size in pooled.cost.shape)
        problem = self._task.problem.with_weights(*weights).with_reg(reg)
        task = Barycentric(pooled.cost, problem, histograms, self._shares, COARSE_ERROR)
        found = Loop(Averaging(task), COARSE_ERROR, COARSE_STEPS).run().last.state
        log_sums = pooled.to_nodes(1).log_products(found.f, found.reg, 1)
        reg = max(self.reg, found.reg / NODES_FACTOR)
        return (self._shares @ log_sums - log_sums) * (found.reg / reg), reg

    def _newton_step(self, newton: NodeNewton, point: Point) -> Point | None:
        """A step that halves the error or raises the dual. If there is none, ready the sweeps."""
        answer = newton.answer(point, self._reach)
        for length in (1.0, 0.25):
            trial = self._at(self._shares @ point.log_sums - point.log_sums + length * answer, None)
            if trial.error < point.error / 2 or trial.dual > point.dual:
                break
        else:
            self._latest, self._mixer, length = point, None, 0.0
            self._wait, self._failures = 2**self._failures - 1, min(self._failures + 1, PATIENCE)
        shorter = max(min(self._reach, float(np.ptp(answer))) / 4, 0.5)
        self._reach = min(4 * self._reach, LONGEST_REACH) if length == 1 else shorter
        return trial if length else None

    def _first_point(self, g: Array, skew: Array | None, reg: float, logs: Array) -> Point:
        cost = self._task.cost
        self._kernel = Dense.of(self._task.costs, reg) or CostKernel(cost, reg)
        self._newton, self._wait, self._failures = None, 0, 0
        if cost.has_products and skew is None:
            self._newton, self._reach = NodeNewton(cost, reg, self._shares), FIRST_REACH
        self._mixer = None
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
        self._mixer = self._mixer or AscentGuard(point.g.reshape(1, -1), MEMORY)
        mixed = self._mixer.next(g.reshape(1, -1), residual.reshape(1, -1), np.array([point.dual]))
        return self._at(mixed.reshape(g.shape), None)

    def _at(self, g: Array, skew: Array | None) -> Point:
        kernel, own = self._kernel, None
        log_sums = kernel.log_products(g, 0)
        self._task.problem.check_reachable((log_sums[0], g[0]))
        log_sums = kernel.log_products(f := self._log_a - log_sums, 1)
        if skew is not None:
            mean = self._shares @ g
            rows = kernel.log_products((mean - skew)[None], 0)[0]
            own = OwnPlan(mean, skew, rows, reached(kernel.log_products((mean + skew)[None], 1)[0]))
        self._latest = self._measured(f, g, kernel.reg, self._log_a, log_sums, own)
        return self._latest
