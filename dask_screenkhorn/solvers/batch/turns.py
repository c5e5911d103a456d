"""A batch on a cost that has no tiles, and so no read for its problems to share."""

from dataclasses import replace

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from ...plans.report import Status
from ..init import WarmStart
from ..job import Job
from ..loop import Iteration, Saved, Solver
from ..sinkhorn.sampling import sinkhorn_needs
from ..sinkhorn.solver import converge
from ..solution import Solution

WORST = 4.0  # the largest marginal error that a plan can have


class InTurn(Solver[None]):
    """Each iteration solves one problem as `sinkhorn` would, on its own points with weight."""

    def __init__(self, job: Job, cost: Cost, weights: tuple[Array, Array]) -> None:
        self._job, self._cost, self._given, self.reg = job, cost, weights, job.problem.reg
        self._solved: list[Solution] = []
        self._errors = np.full(count := len(weights[0]), WORST)
        # As in `Batch`: each problem's potentials, and their reg, which is 0 if it has not begun.
        empty = [np.zeros((count, size)) for size in job.cost.shape]
        saved = job.saved("regs", "f", "g") or [np.zeros(count), *empty]
        self._regs, self._f, self._g = map(np.array, saved)

    def init(self) -> Iteration[None]:
        return self.step()

    def step(self, last: Iteration[None] | None = None) -> Iteration[None]:
        job, k, start = self._job, len(self._solved), None
        problem = replace(job.problem, a=self._given[0][k], b=self._given[1][k], points=None)
        if self._regs[k] == self.reg:
            spread = job.problem.spread
            start = WarmStart((spread(0, self._f[k]), spread(1, self._g[k])), self.reg)
        run = job.run | {"checkpoint": None, "callback": None}
        own = Job(job.solver, problem, run, job.runner, None)
        own.use(self._cost, sinkhorn_needs(problem))
        self._solved.append(solution := converge(own, start))
        self._regs[k], self._errors[k] = self.reg, solution.marginal_error
        self._f[k], self._g[k] = (
            np.nan_to_num(logs[points], neginf=0)
            for logs, points in zip(solution.potentials, job.problem.support, strict=True)
        )
        return Iteration("problem", None, float(self._errors.max()), self.reg)

    def terminate(self, last: Iteration[None]) -> Status | None:
        """Once all have been solved, each problem has its own status."""
        return Status.CONVERGED if len(self._solved) == len(self._errors) else None

    def checkpoint(self, last: Iteration[None]) -> Saved:
        return {"f": self._f.copy(), "g": self._g.copy(), "regs": self._regs.copy()}

    def solutions(self) -> list[Solution]:
        """Each has the passes of the whole batch."""
        passes = self._job.passes
        return [
            Solution(own._coupling, replace(own._report, passes=passes)) for own in self._solved
        ]
