"""A step for both potentials, from solving the transport problem on a sparse sketch of the plan."""

from collections import deque
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...costs.passes.sketches import Sketch
from .dual import Iterate
from .newton import TINY, ScaledModel, SparseDual, debiased_target, with_feasible_totals
from .sampling import Sketcher

NEWTON_STEPS = 12  # The sketch is noisy, so it is not worth solving with more steps than this.
FORCING = 0.02  # The sketch's problem is solved to this share of the true error (inexact Newton).
FAR = 20.0  # nats: the part of a marginal's error beyond this is mended without the sketch
CLOSE = 0.7  # a sketch that holds this share of a marginal is taken to hold all of it
ENOUGH = 8.0  # expected entries; the sketch of a point with fewer is trusted only in part


class SketchStep(NamedTuple):
    """A step for both potentials, with what the model says of its quality."""

    x: Array  # the change to f
    y: Array  # and to g
    error: float  # the error that the model still had
    boxed: bool  # whether the trust region cut the step short


@dataclass(frozen=True)
class SketchModel:
    """diag(p) S diag(q) + left rightᵀ, which stands in for the plan."""

    S: Sketch
    p: Array
    q: Array
    left: Array
    right: Array
    marginals: tuple[Array, Array]

    @classmethod
    def fit(cls, S: Sketch, sums: list[Array], trust: list[Array], floor: float) -> "SketchModel":
        """Rescale a sketch toward the `trust`ed share of the true marginals.

        What it misses goes in the rank-one term, with a `floor` share of the mass that keeps every
        point joined to every other.
        """
        (rows, cols), trusted = sums, trust[0] * sums[0] + TINY
        logs, least = np.log(trusted), 1e-3 * trusted  # an empty row is not scaled up without end
        back = S.trip(np.ones(len(cols)), least, logs, 1.0).back
        q = np.clip(trust[1] * cols / (back + TINY), 1e-30, 2)
        trip = S.trip(q, least, logs, 1.0)
        own = trip.u * (trip.sums - least), q * trip.back
        # A small miss is noise. In the rank-one term it would pass for a long-range link.
        left = np.maximum(rows - own[0] / CLOSE, 0) + floor * rows
        right = np.maximum(cols - own[1] / CLOSE, 0) + floor * cols
        mass = max(left.sum(), right.sum())
        left += (mass - left.sum()) * rows / rows.sum()
        right += (mass - right.sum()) * cols / cols.sum()
        return cls(S, trip.u, q, left / mass, right, (own[0] + left, own[1] + right))

    def __call__(self, y: Array) -> ScaledModel:
        growth = np.exp(y)
        return ScaledModel(
            self.S, np.log(self.p), self.q * growth, self.left / self.p, self.right * growth
        )


def sketch_step(point: Iterate, radius: float, sketcher: Sketcher, enough: float) -> SketchStep:
    """Solve the sketch's problem within a trust region of this radius around Sinkhorn's step.

    No error below `enough` is aimed for.
    """
    soft, sketch = point.problem.softness, point.marginals.sketch
    assert sketch is not None
    found = [np.exp(np.clip(x - point.log_unit, -100, 100)) for x in point.log_marginals]
    trust = [
        np.minimum(x * rate / ENOUGH, 1) for x, rate in zip(found, sketcher.in_use, strict=True)
    ]
    model = SketchModel.fit(
        sketch, found, trust, 1e-6 * min(point.error, 1) * np.exp(-sketcher.depth)
    )
    needed = [t - x for t, x in zip(point.log_targets, point.log_marginals, strict=True)]
    near = [np.clip(change, -FAR, FAR) for change in needed]
    a, b = (
        debiased_target(model.marginals[k], found[k], found[k] * np.exp(near[k])) for k in (0, 1)
    )

    rises = [np.maximum(slack, 0) for slack in point.slacks]
    x, y = (np.minimum((needed[k] - near[k]) / (1 + soft[k]), rises[k]) for k in (0, 1))
    slacks = point.slacks[0] - x, point.slacks[1] - y
    log_targets = with_feasible_totals(np.log(a), np.log(b), point.problem)
    total = None
    if point.problem.moved:
        wanted = found[0] * np.exp(np.clip(point.sinkhorn_step(0) - x, -FAR, FAR))
        total = float(debiased_target(model.marginals[0], found[0], wanted).sum())
    dual = SparseDual(
        model,
        log_targets,
        soft,
        ill_conditioned=sketcher.ill_conditioned,
        slacks=slacks,
        total=total,
    )
    centre = np.minimum(near[1] / (1 + soft[1]), slacks[1])
    if point.marginals.fitted != 0:
        centre = dual.sinkhorn(dual.at(np.zeros(len(b))))
    low, high, goal = centre - radius, centre + radius, max(FORCING * min(point.error, 1), enough)
    first = dual.at(centre)
    trial = deque(islice(dual.descend(first, goal, low, high), NEWTON_STEPS + 1), 1)[0]
    trial = dual.at(np.clip(dual.sinkhorn(trial), low, high))  # settles columns too light to count
    sketcher.ill_conditioned = dual.ill_conditioned
    boxed = bool(np.abs(trial.y - centre).max() > 0.99 * radius)
    # Mass that the model moved through its rank-one term has no link that is known to carry it.
    invented = max(trial.rank_one_mass - 2 * first.rank_one_mass, 0)
    return SketchStep(x + trial.x, y + trial.y, trial.error + invented, boxed)
