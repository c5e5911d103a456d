"""The entropic solver: stages of falling reg (ε-scaling), each a run of steps on the dual."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...arrays import Array
from ...plans.report import Status
from ...problem import BALANCED, Cut, Problem
from ..loop import Iteration, Loop, Saved, Solver
from .dual import Iterate
from .evaluate import NO_MASS, Evaluator
from .steps import Steps, classic_steps, sketched_steps

FACTOR = 3.0  # the most by which reg falls in one stage
ROUGH_ERROR = 0.05  # a stage above the final reg ends at this error
FLAT_STEPS = 15  # a stage is stuck if this many steps have not halved its error
RAISES, RAISING = 3, 81.0  # how often reg may then be raised, and by what factor
ABSORPTIONS = 3  # times that huge potentials are moved after one step; each gains up to 16 digits

SINGLE_FLOOR = 1e-7  # the least error that float32 exponentials can vouch for
# A solve gives up after so many iterations without progress: the first count applies where rounding
# explains the error, and the second anywhere.
IDLE_AT_FLOOR, IDLE_ANYWHERE = 4, 300
FEASIBILITY_PERIOD = 4  # iterations between tests that a plan exists

#: Gives the first iterate, whose reg may be above the problem's.
Start: TypeAlias = Callable[[Evaluator, Problem], Iterate]


class Schedule:
    """Decides when a solve leaves one reg for another, on its way down to the problem's.

    A step moves a potential by some tens of reg at most. If the error stays flat, some have much
    further to go, as an outlier's may, and a higher reg gets them there sooner.
    """

    def __init__(self, final: float, first: float, enough: float = ROUGH_ERROR) -> None:
        self._final, self._highest, self._enough, self._raises = final, first, enough, RAISES
        self.errors: list[float] = []  # the least so far, after each step of this stage

    def begin_stage(self) -> None:
        self.errors = []

    def note(self, error: float) -> None:
        """Take the error of the stage's latest iteration."""
        self.errors.append(min(self.errors[-1] if self.errors else math.inf, error))

    def higher(self, floor: float) -> float | None:
        """The reg to go up to, if the stage is stuck at an error above `floor`."""
        if not (self._raises and self._is_flat and self.errors[-1] > floor):
            return None
        self._raises, self._enough = self._raises - 1, min(self._enough, self.errors[-1] / 10)
        self._highest *= RAISING
        return self._highest

    def lower(self, reg: float, error: float) -> float | None:
        """The reg to go down to, if the stage at this one has done enough or can do no more."""
        if reg <= self._final or (error > self._enough and not self._is_flat):
            return None
        stages = max(math.ceil(math.log(reg / self._final, FACTOR) - 1e-9), 1)
        return float(self._final * (reg / self._final) ** (1 - 1 / stages))

    @property
    def _is_flat(self) -> bool:
        errors = self.errors
        return len(errors) > FLAT_STEPS and errors[-1] > errors[-1 - FLAT_STEPS] / 2


class Sinkhorn(Solver[Iterate]):
    """The entropic solver. It steps by sketches if the evaluator draws them, or else plainly."""

    def __init__(self, evaluate: Evaluator, problem: Problem, start: Start) -> None:
        self.evaluate, self.problem, self.reg, self._start = evaluate, problem, problem.reg, start
        self.rule = StoppingRule(evaluate)
        self._make_steps = sketched_steps if evaluate.sketcher else classic_steps

    def init(self) -> Iteration[Iterate]:
        first = self._start(self.evaluate, self.problem)
        self._schedule = Schedule(self.reg, first.problem.reg)
        return self._begin_stage("start", first)

    def step(self, last: Iteration[Iterate]) -> Iteration[Iterate]:
        """Take one more step at this reg, or begin a stage at another."""
        schedule, floor = self._schedule, 10 * self.evaluate.noise * (last.reg <= self.reg)
        schedule.note(last.error)
        # Plain steps are always slow, so a flat error does not show that they are stuck.
        if self.evaluate.gets_sketches and (reg := schedule.higher(floor)):
            return self._change_reg("higher reg", last.state, reg)
        if reg := schedule.lower(last.reg, last.error):
            return self._change_reg("lower reg", last.state, reg)
        return self._iteration(*next(self._steps))

    def terminate(self, last: Iteration[Iterate]) -> Status | None:
        return self.rule.check(last.state, final=last.reg == self.reg)

    def checkpoint(self, last: Iteration[Iterate]) -> Saved:
        f, g = last.state.true_potentials
        return {"f": f, "g": g, "reg": last.reg}

    def result(self, loop: Loop[Iterate]) -> Iterate:
        """The loop's best iterate. If none has reached the problem's reg, a pass makes one."""
        self.free_sketch()
        if loop.best:
            return loop.best.state
        problem, (f, g) = self.problem, self.problem.log_weights
        if loop.count:
            f, g = problem.rescaled(*loop.last.state.potentials, loop.last.reg)
        return self.evaluate.with_fitted_side(problem, f, g, sketch=False)

    def free_sketch(self) -> None:
        """End the present stage, whose steps hold the last sketch."""
        self._steps: Steps = iter(())

    def _change_reg(self, name: str, point: Iterate, reg: float) -> Iteration[Iterate]:
        """Begin a stage at another reg, from potentials with the same value in units of cost."""
        self.free_sketch()
        problem = point.problem.with_reg(reg)
        f, g = problem.rescaled(*point.after_sinkhorn(point.unfitted_axis), point.problem.reg)
        return self._begin_stage(name, self.evaluate.with_fitted_side(problem, f, g))

    def _begin_stage(self, name: str, point: Iterate) -> Iteration[Iterate]:
        self._steps = self._make_steps(self.evaluate, point)
        self._schedule.begin_stage()
        return self._iteration(name, point)

    def _iteration(self, name: str, point: Iterate) -> Iteration[Iterate]:
        """Wrap an iterate for the loop, after absorbing any huge potentials into the cost."""
        for _ in range(ABSORPTIONS):
            if not (other := self.evaluate.without_huge_potentials(point)):
                break
            point, self._steps = other, self._make_steps(self.evaluate, other)
        return Iteration(name, point.without_sketch(), point.error, point.problem.reg)


class StoppingRule:
    """Follows the iterates of one solve, to tell when it can do no better."""

    def __init__(self, evaluate: Evaluator) -> None:
        self._evaluate, self._single = evaluate, evaluate.cost.dtype == np.float32
        self._seen, self._idle, self._record = 0, 0, math.inf
        self._earlier: Array | None = None
        self.deficit = 0.0  # the share of the mass that is proved to have nowhere to go
        self.cut: Cut | None = None  # the proof

    def check(self, point: Iterate, final: bool) -> Status | None:
        """Return any reason to stop. `final` says that the iterate is at the problem's own reg."""
        tol = self._evaluate.tol
        if self._proves_infeasible(point):
            return Status.INFEASIBLE
        if not final:
            return None
        if point.error <= max(tol, SINGLE_FLOOR * self._single):
            return Status.FLOAT32 if self._single and tol < SINGLE_FLOOR else None
        self._idle = 0 if point.error < 0.999 * self._record else self._idle + 1
        self._record = self._record if self._idle else point.error
        if self._idle >= IDLE_AT_FLOOR and self._record < 10 * point.rounding:
            return Status.PRECISION
        if self._idle >= IDLE_AT_FLOOR and self._single and self._record < 10 * SINGLE_FLOOR:
            return Status.FLOAT32
        # Sinkhorn's steps alone can leave the error flat while the potentials travel a long way.
        stalled = self._idle >= IDLE_ANYWHERE and self._evaluate.gets_sketches
        return Status.STALLED if stalled else None

    def _proves_infeasible(self, point: Iterate) -> bool:
        """Test Hall's condition, which fails if some rows outweigh all the columns they may use.

        The potentials of such rows rise without end. So every few iterations the rows are ranked by
        their rise, and the next pass tests the top-ranked ones.
        """
        evaluate, found = self._evaluate, point.marginals
        self._seen += 1
        if evaluate.rank is not None and found.reach is not None:
            self.cut = point.problem.cut(evaluate.rank, found.reach)
            self.deficit, evaluate.rank = point.problem.deficit(evaluate.rank, found.reach), None
        elif found.forbids and point.problem.rho == BALANCED and point.problem.prices is None:
            if due := self._seen % FEASIBILITY_PERIOD == 0:
                stranded = found.log_rows == point.problem.log_weights[0] - NO_MASS
                evaluate.rank = np.where(stranded, np.inf, found.f - self._earlier)
            if due or self._earlier is None:
                self._earlier = found.f
        return self.deficit > max(evaluate.tol / 4, 1e-12)
