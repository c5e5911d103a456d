"""How densely to sketch each row and column, so that every one keeps enough entries."""

import numpy as np

from ...arrays import Array
from ...costs.cost import Cost
from ...costs.passes.deep_sketch import LINK_BYTES, DeepRequest, DeepSketch
from ...costs.passes.marginals import SketchRequest
from ...costs.passes.sketches import Sketch
from ...logs import capped_exp, log_sum, middle
from ...problem import Problem
from ...runtime.memory import Needs
from ...runtime.runner import local_threads

# A sketch has about this many entries for each row and each column, and never fewer than the second
# figure. Where a pass makes neither side exact, the sketch must steer both potentials, and twice
# the density saves a pass.
DENSITY, LEAST_DENSITY = 32, 4
# With this many worker threads to each of the driver's, a pass takes less time than solving its
# sketch, so the density is not doubled.
CROWD = 32
# An entry takes this much on the driver: in a scheduler there, as a record, and in the sparse
# matrices of two iterates.
ENTRY_BYTES = 64
MODEST_BYTES = 2**29  # This is the most that the sketch of a `modest` solve should take.
LOPSIDED = 256  # a side is short if the other has this many times its points
LIGHTEST = 1e-4  # of the mean weight: lighter points are sketched as if they were this heavy
OVERSHOOT = 2.5  # the most that a sketch may exceed its planned size
FULL = 1.5  # times that size, from which some of its rows may have been cut off
HIGHEST_RATE = 1e18  # At this rate every entry that float64 can add to a marginal is kept.
# A deep sketch keeps this many entries for each point and slope. With no more than the second
# figure it is of no use, and none is drawn.
SLOTS, FEWEST_SLOTS = 17, 4


def sinkhorn_needs(problem: Problem, sketching: bool = True, *, modest: bool = False) -> Needs:
    """Declare a solve's memory. A `modest` one takes a thinner sketch if a dense one is large.

    So does one with a short side, since the sketch has only that side's potentials to steer.
    """
    modest = modest or max(problem.shape) > LOPSIDED * min(problem.shape)
    size = ENTRY_BYTES * sum(map(len, problem.support)) * sketching
    least, most = LEAST_DENSITY * size, 2 * DENSITY * size
    most = max(least, min(most, MODEST_BYTES)) if modest else most
    return Needs(whole_lines=True, revisits=True, returned=(least, most))


def stratified(weights: Array, size: int, seed: int) -> tuple[Array, Array]:
    """Draw a stratified sample in proportion to the weights, and give it weights of its own."""
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    marks = (np.arange(size) + np.random.default_rng(seed).random(size)) / size
    edges = np.cumsum(weights)
    picks, counts = np.unique(np.searchsorted(edges, marks * edges[-1]), return_counts=True)
    return picks, counts * edges[-1] / size


class Sketcher:
    """Chooses the rates s and t at which the passes sample the plan.

    A sketch keeps entry (i, j) with probability min(1, P_ij (s_i/a_i + t_j/b_j)).

    Rates of `density` keep that many entries for each point of a diffuse plan. A point whose mass
    lies in a few entries needs a far higher one to show the faint links that decide its potential.
    """

    def __init__(
        self, shape: tuple[int, int], density: int, slots: int = SLOTS, size: int = 0
    ) -> None:
        self.density, self.slots = density, slots
        self._keeps_all = (size or shape[0] * shape[1]) <= OVERSHOOT * density * sum(shape)
        self._rates = [
            np.full(size, HIGHEST_RATE if self._keeps_all else float(density)) for size in shape
        ]
        self._wanted: list[Array] = []
        self._seed = 0
        #: Of the last sketch: its rates over the weights, and how many nats it reaches below the
        #: bulk of a typical row.
        self.in_use: tuple[Array, ...] = ()
        self.depth = 0.0
        self.ill_conditioned = False  # whether its problem needed the multilevel preconditioner

    @classmethod
    def within(cls, cost: Cost, members: int = 1) -> "Sketcher":
        """Choose the useful density, or what memory allows when `members` solves share it."""
        room, points = cost.room, sum(cost.shape)
        crowded = room.threads > CROWD * local_threads()
        useful = DENSITY * (2 if cost.unsplit_axis is None and not crowded else 1)
        density = min(room.returned // (ENTRY_BYTES * points * members), useful)
        slots = min(
            room.width // (members * LINK_BYTES // 8), ENTRY_BYTES * density // LINK_BYTES, SLOTS
        )
        return cls(cost.shape, density, slots if slots > FEWEST_SLOTS else 0, cost.size)

    def calibrate(self, log_rows: Array) -> None:
        """Set the first rates from the logs of a few rows of the plan, at any scale."""
        if self._keeps_all:
            return
        shares = np.exp(log_rows - log_rows.max(axis=1, keepdims=True))
        spread = 1 + len(self._rates[1]) / len(self._rates[0])
        shares *= spread / shares.sum(axis=1, keepdims=True)
        rate = np.array([float(self.density)])
        for _ in range(4):
            chances = np.minimum(rate * shares, 1)
            counts = np.array([[chances.sum(), chances[chances < 1].sum()]]) / len(shares)
            rate = self._adjusted(rate, counts, self.density * spread)
        self._rates = [np.full(len(rates), rate[0]) for rates in self._rates]

    def request(self, log_targets: tuple[Array, Array]) -> SketchRequest:
        """Describe the next sketch: each point's rate, its quota of entries, and a new seed."""
        a, b = (np.exp(target - log_sum(target)) for target in log_targets)
        self._wanted = [self.density * (1 + len(b) * a), self.density * (1 + len(a) * b)]
        rows, cols = (
            r / np.maximum(w, LIGHTEST / len(w)) for r, w in zip(self._rates, (a, b), strict=True)
        )
        down, across = (OVERSHOOT * (own + own.mean()) / 2 for own in self._wanted)
        if self._keeps_all:
            down, across = np.full(len(a), float(len(b))), np.full(len(b), float(len(a)))
        self._seed += 1
        self.in_use = rows, cols
        self.depth = max(float(np.log(middle(self._rates[0]) / self.density)), 0.0)
        return SketchRequest((rows, cols), (down, across), log_sum(log_targets[1]), self._seed)

    def learn(self, request: SketchRequest, sketch: Sketch) -> None:
        """Move each point's rate toward the number of entries that it should have.

        A sketch that is too large may have been cut off at its quotas. The points that it then
        lacks need no higher rates, which would only make the next one overflow too.
        """
        if not self._keeps_all:
            counts = sketch.census(*request.rates)
            rates = list(map(self._adjusted, self._rates, counts, self._wanted))
            full = sketch.size > FULL * self._wanted[0].sum()
            self._rates = list(map(np.minimum, rates, self._rates)) if full else rates

    def request_deep(self, depth: float) -> DeepRequest:
        """A deep sketch that reaches about this many nats below the plan."""
        self._seed += 1
        slope = min(4 / depth, 1 / 4)
        return DeepRequest((1.0, slope**0.5, slope), self.slots, self._seed)

    def learn_deep(self, links: DeepSketch, log_marginals: tuple[Array, Array]) -> None:
        """Set each point's rate by the level down to which it drew entries."""
        if not self._keeps_all:
            for axis, (bars, logs) in enumerate(zip(links.bars, log_marginals, strict=True)):
                rates = capped_exp(logs - bars) * (self.density / self.slots)
                self._rates[axis] = np.clip(rates, self.density / 2, HIGHEST_RATE)

    def _adjusted(self, rates: Array, counts: Array, wanted: Array | float) -> Array:
        """Take one Newton step on the log rates, toward the wanted counts of entries."""
        # Only entries kept by chance respond to the rate, so their share is the count's elasticity.
        found, lucky = counts.T + 1
        change = np.log((wanted + 1) / found) * found / lucky
        return np.clip(rates * np.exp(np.clip(change, -7, 7)), self.density / 2, HIGHEST_RATE)
