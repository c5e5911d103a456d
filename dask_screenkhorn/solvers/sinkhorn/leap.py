"""A long step, from solving the transport problem on a deep sketch of the cost.

Where the plan is nearly disconnected, whole groups of potentials must move by hundreds of nats,
along links that now carry nothing. The deep sketch holds such links, so no box is needed.
"""

from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.passes.deep_sketch import DeepSketch
from .dual import UNBOUNDED, Iterate, Rooms
from .newton import TINY, Scaled, SparseDual, Trial, corrected, meeting

FIRST_FACTOR, FACTOR = 1.5, 4.0  # by which the model's own ε-scaling lowers its temperature
DIRECT_STEPS, STAGE_STEPS, PLATEAU = 8, 40, 4  # Newton steps; the last, without progress
SMOOTH = 10.0  # nats: a model whose entries lie within this range is solved from anywhere
HOTTEST = 1e40  # from a higher temperature, cooling would take too many stages
RETAINED = 0.03  # of the flow along each link, where the links allow no plan
DEEP, SHORT = 600.0, 30.0  # nats: how far a first deep sketch reaches, and a step that needs none
DEPTHS = 4.0  # where the links allow no plan, the next sketch reaches this many temperatures down
BLIND = 300.0  # the most by which such a step is magnified, or each would outdo the last
NEAR = 1.0  # an error below which the plan's marginals help to correct the model


class Leap(NamedTuple):
    x: Array  # the change to f
    y: Array  # and to g
    depth: float  # nats that the next sketch should reach; 0 if a plain one will do


@dataclass(frozen=True)
class DeepModel:
    """The links' entries of P**(1/temperature), over their chances, and the problem on them."""

    links: DeepSketch
    log_targets: tuple[Array, Array]
    soft: tuple[float, float]
    rooms: Rooms
    scaling: Array | float = 0.0  # log, of each column
    temperature: float = 1.0

    def __call__(self, y: Array) -> Scaled:
        (n, m), (pattern, logs, log_weights, _) = self.links.pattern.shape, self.links
        matrix, tops = pattern.refilled(logs, 1 / self.temperature, log_weights, y + self.scaling)
        return Scaled(matrix, tops, np.ones(m), np.zeros(n), np.zeros(m))

    @property
    def dual(self) -> SparseDual:
        soft = self.soft[0] * self.temperature, self.soft[1] * self.temperature
        rooms = self.rooms[0] / self.temperature, self.rooms[1] / self.temperature
        return SparseDual(self, self.log_targets, soft, changing=True, stiff=True, rooms=rooms)

    def at_rest(self) -> Trial:
        return self.dual.at(np.zeros(self.links.pattern.shape[1]))

    def solve(self, first: Trial, goal: float, steps: int, patience: int = STAGE_STEPS) -> Trial:
        least, idle = np.inf, 0
        for trial in islice(self.dual.descend(first, goal), steps):
            least, idle = (trial.error, 0) if trial.error < 0.8 * least else (least, idle + 1)
            if idle > patience:
                break
        return trial


def leap(point: Iterate, goal: float) -> Leap:
    """The step that solves the deep sketch's problem, to an error of `goal`."""
    assert point.sums.deep is not None
    log_a, log_b = (np.maximum(x - point.log_unit, -100) for x in point.log_targets)
    links = point.sums.deep._replace(logs=point.sums.deep.logs - point.log_unit)
    model = DeepModel(links, (log_a, log_b), point.problem.softness, point.rooms)
    offsets = np.zeros(len(log_a))
    if point.error < NEAR:
        model, offsets = _corrected(model, point)
    trial = model.solve(model.at_rest(), goal, DIRECT_STEPS, 1)
    if trial.error > 2 * goal:
        warm = replace(model, temperature=min(max(_range(links) / SMOOTH, 1.0), HOTTEST))
        trial = warm.solve(first := warm.at_rest(), goal, STAGE_STEPS, PLATEAU)
        if trial.error > 2 * goal and not model.soft[1]:
            scale = min(warm.temperature, BLIND)
            trial = model.dual.at(scale * _toward_links(warm, first, trial))
            return Leap(trial.x - offsets, trial.y, DEPTHS * warm.temperature)
        trial = _cool(warm, trial, goal)
    x = trial.x - offsets
    length = _length(trial, x, goal) if trial.error <= 2 * goal else DEEP
    return Leap(x, trial.y, min(length, DEEP) * (length > SHORT))


def _corrected(model: DeepModel, point: Iterate) -> tuple[DeepModel, Array]:
    """The model, rescaled toward the plan's marginals, and what that added to its rows."""
    rows, cols = (np.maximum(x - point.log_unit, -100) for x in point.log_marginals)
    fitted = replace(model, log_targets=(rows, cols), soft=(0.0, 0.0), rooms=UNBOUNDED)
    for _ in range(2):
        own = fitted.at_rest().cols
        change = np.clip(cols - np.log(own + TINY), -2, 2) * (own > 0)
        fitted = replace(fitted, scaling=fitted.scaling + change)
    trial, (log_a, log_b) = fitted.at_rest(), model.log_targets
    log_b = np.log(corrected(np.maximum(trial.cols, 1e-3 * np.exp(cols)), *np.exp([cols, log_b])))
    offsets = np.where(rows > -100, trial.x, 0)
    log_targets = log_a + model.soft[0] * offsets, meeting(log_a, log_b, point.problem.capped)[1]
    rooms = model.rooms[0] + offsets, model.rooms[1]
    return replace(model, log_targets=log_targets, scaling=fitted.scaling, rooms=rooms), offsets


def _toward_links(model: DeepModel, first: Trial, last: Trial) -> Array:
    """The links allow no plan, so some potentials have run off toward the links that are missing.

    This goes only part of that way, and leaves some flow along every link.
    """
    log_b = np.log((1 - RETAINED) * last.cols + RETAINED * first.cols + TINY)
    model = replace(model, log_targets=(model.log_targets[0], log_b))
    return model.solve(model.at_rest(), RETAINED * last.error, STAGE_STEPS, PLATEAU).y


def _cool(model: DeepModel, trial: Trial, goal: float) -> Trial:
    """Follow a solution down to temperature 1."""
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


def _length(trial: Trial, x: Array, mass: float) -> float:
    """The most that entries have changed by, to a power of two, leaving out this much mass."""
    S = trial.model.S.matrix
    rows = np.repeat(np.arange(len(x)), np.diff(S.starts).astype(np.int64))
    octaves = np.log2(1 + np.abs(x[rows] + trial.y[S.cols])).astype(int)
    beyond = np.cumsum(np.bincount(octaves, trial.u[rows] * S.values)[::-1])
    return float(2.0 ** np.count_nonzero(beyond > mass) - 1)
