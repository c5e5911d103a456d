"""Gromov-Wasserstein's iteration: linearise the energy at the last plan, and solve on that cost."""

import logging
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ...arrays import Array
from ...costs.linearised import Linear
from ...costs.passes.marginals import Request
from ...io.arrays import finite_array
from ...plans.report import Status
from ...plans.result import Result
from ...problem import StrandedError
from ...runtime.memory import Needs
from ..init import WarmStart
from ..job import Job
from ..loop import Iteration, Saved, Solver
from .energy import Energy, Moments
from .levels import Level, Plan, Start
from .search import search
from .secants import Secants

log = logging.getLogger("dask_screenkhorn")

LOOSEST = 1e-3  # the largest tol of an inner solve
FORCING = 0.03  # an inner solve's tol, as a share of the last iteration's error
MOST_IDLE_STEPS = 200  # iterations without progress, after which the solve has stalled
NEAR = 0.05  # a change below which the optimum is chosen, and steps may be lengthened
# A stage divides reg by this. Once one changes the moments by less than the second figure, the
# plan's blur no longer matters to them, and the next stage is the last.
COOLING, SHARP = 3.0, 3e-3
GROWTH, LEAST_SAMPLE = 6, 800  # times the points of one sample that the next has; the fewest
SAMPLE_STEPS, SAMPLE_CHANGE = 25, 1e-3  # a sample is solved for this long, or to this change


class Linearised(NamedTuple):
    """One iteration's plan, which is optimal for the energy linearised at the plan before."""

    plan: Plan
    means: Array  # of the second cloud's A, under each row of the plan
    moments: Moments  # of the plan
    following: Moments  # from which the next cost is made
    change: float


class Descent(Solver[Linearised]):
    """Mirror descent on the energy, with one entropic solve for each step.

    Without a start of the user's, it begins at the best optimum that `search` finds. It follows
    that through samples of rising size, and then among all the points, while reg comes down.
    """

    def __init__(self, job: Job, needs: Needs, energy: Energy, init: Any) -> None:
        self._job, self._energy, self._init = job, energy, init
        self.reg, self._tol = job.problem.reg, job.run["tol"]
        self._level, self._secants = Level(job, energy, needs, job.problem), Secants()
        self._least, self._lowest, self._idle = np.inf, np.inf, 0
        self._nudged = not energy.alpha

    def init(self) -> Iteration[Linearised]:
        moments, reg, start = self._resumed() or self._given() or self._searched()
        return self._iterate(self._level, moments, self._reg_now(reg), start, 1.0)

    def step(self, last: Iteration[Linearised]) -> Iteration[Linearised]:
        new = self._next(self._level, last, self._reg_now(self._cooler(last, self.reg)))
        if last.reg == self.reg:
            energy = float(self._energy.of(new.state.moments))
            fallen = energy < self._lowest - self._tol * abs(energy)
            self._idle = 0 if fallen or new.error < 0.99 * self._least else self._idle + 1
            self._least, self._lowest = min(self._least, new.error), min(self._lowest, energy)
        return new

    def terminate(self, last: Iteration[Linearised]) -> Status | None:
        failure = last.state.plan.failure
        if last.reg > self.reg and failure is not Status.INFEASIBLE:
            return None
        stalled = self._idle >= MOST_IDLE_STEPS and last.error > self._tol
        return failure or (Status.STALLED if stalled else None)

    def checkpoint(self, last: Iteration[Linearised]) -> Saved:
        """The plan itself, since its moments mean something only beside this call's factors."""
        plan, (rows, cols) = last.state.plan, self._job.problem.support
        f, g = plan.start.potentials.sides
        return {
            "linear_u": plan.linear.u, "linear_v": plan.linear.v, "f": f[rows], "g": g[cols],
            "reg": last.reg, "constant": plan.constant, "folded": float(plan.linear.folded),
        }  # fmt: skip

    def _reg_now(self, reg: float) -> float:
        """The last iteration that `max_iter` allows must be at the problem's own reg."""
        return reg if self._job.iterations_left > 1 else self.reg

    def _cooler(self, last: Iteration[Linearised], floor: float) -> float:
        sharp = last.state.change < SHARP and last.step == "lower reg"
        return floor if sharp or last.reg < 1.5 * COOLING * floor else last.reg / COOLING

    def _next(self, level: Level, last: Iteration[Linearised], reg: float) -> Iteration[Linearised]:
        state = last.state
        if reg == last.reg:
            return self._iterate(level, state.following, reg, state.plan.start, last.error)
        self._secants.jump()
        new = self._iterate(level, state.following, reg, state.plan.start, 1.0)
        return new._replace(step="lower reg")

    def _iterate(
        self, level: Level, moments: Moments, reg: float, start: Start | None, error: float
    ) -> Iteration[Linearised]:
        """Solve on the moments' cost, the more precisely the smaller the last `error` is."""
        energy, tol = self._energy, max(min(FORCING * error, LOOSEST), self._tol / 4)
        plan = level.solve(moments, reg, tol, start)
        found, means = level.moments(plan.cost, plan.marginals, reg)
        residual, size = energy.flat(found) - energy.flat(moments), float(energy.size(found))
        change = float(np.linalg.norm(residual)) / size if energy.alpha else 0.0
        if change > NEAR and not any(energy.free):  # the plain step cannot raise the objective
            following, self._secants = found, Secants()
        else:
            following = energy.moved(found, self._secants.step(residual, size) - residual)
        error = max(change, plan.error)
        if error <= self._tol and not self._nudged:  # in case this is a saddle point
            self._nudged, nudged = True, energy.nudged(found)
            if nudged is not found:
                following, self._secants = nudged, Secants()
                error = max(
                    error, np.linalg.norm(energy.flat(nudged) - energy.flat(found)).item() / size
                )
        return Iteration("linearise", Linearised(plan, means, found, following, change), error, reg)

    def _searched(self) -> tuple[Moments, float, Start | None]:
        """Search the small problems, and follow the best optimum through the samples."""
        job, self._nudged = self._job, True
        found = search(self._energy, job.cost if self._energy.alpha < 1 else None)
        moments, reg, plan = found.moments, found.reg, None
        sizes, most = list[int](), max(map(len, job.problem.support))
        # Where pairs are forbidden, a sample may have no plan.
        while (size := most // GROWTH ** (len(sizes) + 1)) >= LEAST_SAMPLE and not found.forbids:
            sizes.insert(0, size)
        for size in sizes * bool(self._energy.alpha):
            level, floor = self._level.sampled(size), found.reg * found.points / size
            try:
                last = self._converge(level, moments, reg, max(floor, self.reg), plan)
            except StrandedError:
                break
            if last.state.plan.failure:
                break
            moments, reg, plan = last.state.following, last.reg, last.state.plan
        self._secants.jump()
        return (
            moments,
            self.reg if reg < COOLING * self.reg else reg,
            plan and self._level.extended(plan),
        )

    def _converge(
        self, level: Level, moments: Moments, reg: float, floor: float, coarser: Plan | None
    ) -> Iteration[Linearised]:
        """Iterate on a sample, while reg comes down to `floor`."""
        self._secants.jump()
        floor, start = min(floor, reg), coarser and level.extended(coarser)
        last = self._iterate(level, moments, max(reg / COOLING, floor), start, 1.0)
        for _ in range(SAMPLE_STEPS):
            log.debug(
                "sample of %s: reg %g, error %.1e, %.2f passes",
                last.state.plan.cost.shape,
                last.reg,
                last.error,
                self._job.passes,
            )
            if last.state.plan.failure or (
                last.reg == floor and last.error <= max(SAMPLE_CHANGE, self._tol)
            ):
                break
            last = self._next(level, last, self._cooler(last, floor))
        return last

    def _given(self) -> tuple[Moments, float, None] | None:
        """The moments of the user's plan."""
        if (init := self._init) is None:
            return None
        problem, progress = self._job.problem, self._job.run["progress"]
        plan = init if isinstance(init, Result) or issparse(init) else finite_array(init, "init")
        if plan.shape != problem.shape:
            raise ValueError(f"init must be a plan of shape {problem.shape}, not {plan.shape}")
        B = self._energy.spaces[1].A * (problem.b > 0)[:, None]
        if isinstance(plan, Result):
            pulled, q = np.asarray(plan.pull(B, progress=progress)), np.ravel(plan.marginal_b)
        elif plan.min() < 0:
            raise ValueError("init must be a plan, but has a negative entry")
        else:
            pulled, q = plan @ B, (problem.a > 0) @ plan
        (rows, cols), p = problem.support, pulled[:, 0]
        if not p[rows].sum() > 0:
            raise ValueError("init must be a plan with some mass")
        means = pulled[rows] / np.where(p > 0, p, 1)[rows, None]
        return self._energy.moments((p[rows], q[cols]), (rows, cols), means), self.reg, None

    def _resumed(self) -> tuple[Moments, float, Start | None] | None:
        job, energy = self._job, self._energy
        if saved := job.saved("linear_u", "linear_v", "f", "g", "reg", "constant", "folded"):
            u, v, f, g, reg, constant, folded = saved
            cost = self._level.cost(Linear(u, v, 1 - energy.alpha, True, bool(folded)))
            sides = job.problem.spread(0, f, -np.inf), job.problem.spread(1, g, -np.inf)
            f, g = (own[points] for own, points in zip(sides, cost.positions, strict=True))
            moments, _ = self._level.moments(cost, cost.marginals(Request(f, g, reg)), reg)
            self._nudged |= self._init is None
            return moments, reg, Start(WarmStart(sides, reg), constant)
        if saved := job.saved("W"):  # XᵀPY, which earlier releases saved
            x, y = (np.linalg.pinv(np.asarray(own.projection), 1e-12) for own in energy.spaces)
            moments = energy.independent()
            return moments._replace(cross=moments.cross + x.T @ saved[0] @ y), self.reg, None
        return None
