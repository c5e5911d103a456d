"""A long step, from solving the transport problem on a deep sketch of the cost.

Where the plan is nearly disconnected, whole groups of potentials must move by hundreds of nats,
along links (entries of the plan) that now carry nothing. The deep sketch holds such links, so the
step needs no trust region. The model's *temperature* is its own reg over the problem's.
"""

from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.passes.deep_sketch import DeepSketch
from .dual import UNBOUNDED, Iterate, Slacks
from .newton import (
    TINY,
    ModelIterate,
    ScaledModel,
    SparseDual,
    debiased_target,
    with_feasible_totals,
)

FIRST_FACTOR, FACTOR = 1.5, 4.0  # by which the model's own ε-scaling lowers its temperature
# Newton's method gets so many steps at temperature 1, so many in a stage of ε-scaling, and so many
# without progress before it gives up.
DIRECT_STEPS, STAGE_STEPS, PLATEAU = 8, 40, 4
SMOOTH = 10.0  # nats: a model whose entries lie within this range is solved from anywhere
HOTTEST = 1e40  # from a higher temperature, cooling would take too many stages
RETAINED = 0.03  # of the flow along each link, where the links allow no plan
# A first deep sketch reaches this many nats down. After a step shorter than the second figure, a
# plain sketch will do.
DEEP, SHORT = 600.0, 30.0
DEPTHS = 4.0  # where the links allow no plan, the next sketch reaches this many temperatures down
BLIND = 300.0  # the most by which such a step is magnified, or each would outdo the last
ROUNDING = 1e-6  # an error that float32 entries can leave in a model whose links allow a plan
NEAR = 1.0  # an error below which the plan's marginals help to correct the model


class Leap(NamedTuple):
    """A step for both potentials, and the kind of sketch that should follow it."""

    x: Array  # the change to f
    y: Array  # and to g
    depth: float  # nats that the next sketch should reach; 0 if a plain one will do


@dataclass(frozen=True)
class DeepModel:
    """A deep sketch as a model of P**(1/temperature), with the transport problem on it."""

    links: DeepSketch
    log_targets: tuple[Array, Array]
    soft: tuple[float, float]
    slacks: Slacks
    total: float | None  # to move, if that is fixed
    scaling: Array | float = 0.0  # log, of each column
    temperature: float = 1.0

    def __call__(self, y: Array) -> ScaledModel:
        (n, m), (pattern, logs, log_weights, _) = self.links.pattern.shape, self.links
        matrix, tops = pattern.refilled(logs, 1 / self.temperature, log_weights, y + self.scaling)
        return ScaledModel(matrix, tops, np.ones(m), np.zeros(n), np.zeros(m))

    @property
    def dual(self) -> SparseDual:
        soft = self.soft[0] * self.temperature, self.soft[1] * self.temperature
        slacks = self.slacks[0] / self.temperature, self.slacks[1] / self.temperature
        return SparseDual(
            self,
            self.log_targets,
            soft,
            changing=True,
            ill_conditioned=True,
            slacks=slacks,
            total=self.total,
        )

    def at_rest(self) -> ModelIterate:
        return self.dual.at(np.zeros(self.links.pattern.shape[1]))

    def solve(
        self, first: ModelIterate, goal: float, steps: int, idle_steps: int = STAGE_STEPS
    ) -> ModelIterate:
        """Take Newton steps until the goal, the limit on steps, or `idle_steps` in vain."""
        least, idle = np.inf, 0
        for trial in islice(self.dual.descend(first, goal), steps):
            least, idle = (trial.error, 0) if trial.error < 0.8 * least else (least, idle + 1)
            if idle > idle_steps:
                break
        return trial


def leap(point: Iterate, goal: float) -> Leap:
    """Solve the deep sketch's problem to an error of `goal`: directly, or else by ε-scaling."""
    assert point.marginals.deep is not None
    goal = max(goal, ROUNDING * min(point.error, 1))
    log_a, log_b = (np.maximum(x - point.log_unit, -100) for x in point.log_targets)
    links = point.marginals.deep._replace(logs=point.marginals.deep.logs - point.log_unit)
    total = 1.0 if point.problem.moved else None
    model = DeepModel(links, (log_a, log_b), point.problem.softness, point.slacks, total)
    row_change = np.zeros(len(log_a))
    if point.error < NEAR:
        model, row_change = _corrected(model, point)
    trial = model.solve(model.at_rest(), goal, DIRECT_STEPS, 1)
    if trial.error > 2 * goal:
        warm = replace(model, temperature=min(max(_range(links) / SMOOTH, 1.0), HOTTEST))
        trial = warm.solve(first := warm.at_rest(), goal, STAGE_STEPS, PLATEAU)
        if trial.error > max(2 * goal, ROUNDING) and not model.soft[1]:
            scale = min(warm.temperature, BLIND)
            trial = model.dual.at(scale * _toward_links(warm, first, trial))
            return Leap(trial.x - row_change, trial.y, DEPTHS * warm.temperature)
        trial = _cool(warm, trial, goal)
    x = trial.x - row_change
    length = _length(trial, x, goal) if trial.error <= 2 * goal else DEEP
    return Leap(x, trial.y, min(length, DEEP) * (length > SHORT))


def _corrected(model: DeepModel, point: Iterate) -> tuple[DeepModel, Array]:
    """Rescale the model toward the true marginals, and return also the shift of its rows."""
    rows, cols = (np.maximum(x - point.log_unit, -100) for x in point.log_marginals)
    fitted = replace(model, log_targets=(rows, cols), soft=(0.0, 0.0), slacks=UNBOUNDED, total=None)
    for _ in range(2):
        own = fitted.at_rest().cols
        change = np.clip(cols - np.log(own + TINY), -2, 2) * (own > 0)
        fitted = replace(fitted, scaling=fitted.scaling + change)
    trial, (log_a, log_b) = fitted.at_rest(), model.log_targets
    log_b = np.log(
        debiased_target(np.maximum(trial.cols, 1e-3 * np.exp(cols)), *np.exp([cols, log_b]))
    )
    row_change = np.where(rows > -100, trial.x, 0)
    log_targets = (
        log_a + model.soft[0] * row_change,
        with_feasible_totals(log_a, log_b, point.problem)[1],
    )
    slacks = model.slacks[0] + row_change, model.slacks[1]
    return replace(
        model, log_targets=log_targets, scaling=fitted.scaling, slacks=slacks
    ), row_change


def _toward_links(model: DeepModel, first: ModelIterate, last: ModelIterate) -> Array:
    """The links allow no plan, so some potentials have run off toward the links that are missing.

    This goes only part of that way, and leaves some flow along every link.
    """
    log_b = np.log((1 - RETAINED) * last.cols + RETAINED * first.cols + TINY)
    model = replace(model, log_targets=(model.log_targets[0], log_b))
    return model.solve(model.at_rest(), RETAINED * last.error, STAGE_STEPS, PLATEAU).y


def _cool(model: DeepModel, trial: ModelIterate, goal: float) -> ModelIterate:
    """Follow a solution down to temperature 1 by ε-scaling, extrapolating from stage to stage."""
    factor, slope = FIRST_FACTOR, None
    while (above := model.temperature) > 1:
        model = replace(model, temperature=max(above / factor, 1.0))
        # In the cost's units, potentials are about linear in the temperature.
        known, change = above * trial.y, model.temperature - above
        guesses = [known] if slope is None else [known, known + slope * change]
        firsts = (model.dual.at(guess / model.temperature) for guess in guesses)
        trial = model.solve(min(firsts, key=lambda own: own.value), goal, STAGE_STEPS)
        factor, slope = min(factor**2, FACTOR), (model.temperature * trial.y - known) / change
    return trial


def _range(links: DeepSketch) -> float:
    """How far any row's faintest link lies below its heaviest."""
    starts = links.pattern.matrix.starts.astype(np.int64)
    firsts = starts[:-1][np.diff(starts) > 0]
    highest, lowest = (end.reduceat(links.logs, firsts) for end in (np.maximum, np.minimum))
    return float((highest - lowest).max())


def _length(trial: ModelIterate, x: Array, mass: float) -> float:
    """Find a step's largest change to a log entry, leaving out entries of this much mass."""
    S = trial.model.S.matrix
    rows = np.repeat(np.arange(len(x)), np.diff(S.starts).astype(np.int64))
    octaves = np.log2(1 + np.abs(x[rows] + trial.y[S.cols])).astype(int)
    beyond = np.cumsum(np.bincount(octaves, trial.u[rows] * S.values)[::-1])
    return float(2.0 ** np.count_nonzero(beyond > mass) - 1)
