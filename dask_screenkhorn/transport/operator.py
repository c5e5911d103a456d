"""The operator: a cost, and all that passes have learnt or kept of it. It outlives a solve.

It alone decides whether a tile is read, computed, taken from memory or skipped. The other modules
of this layer put their questions to it.
"""

import math
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..costs.bounds import Bounds, Peaks
from ..costs.boxes import Boxes, can_be_boxed
from ..costs.cost import Cost, Source
from ..engine.current import current_runner
from ..engine.engine import Engine, OneTile
from ..engine.fingerprints import Fingerprint
from ..engine.gathered import Gathered
from ..engine.kept import Kept
from ..engine.memory import MemoryBudget, Needs
from ..engine.passes import Pass, Results, Side
from ..engine.runner import LocalRunner, Runner
from ..kernels.tiles import Tile
from .offsets import Offsets
from .problem import Problem
from .skipping import Negligible, Skipped, choose

LEAST_SKIPPING = 2**21  # entries in a matrix; a smaller one is not worth bounding
NEAR = 2**27  # entries that the driver sums in the time that a cluster takes to answer


class Operator:
    """Over the rows and columns in `support`. The cost must have `fingerprint`, if given.

    Passes see the cost less its `offsets`.
    """

    def __init__(
        self,
        cost: Cost,
        support: tuple[Array, Array] | None = None,
        fingerprint: str | None = None,
        offsets: Offsets | None = None,
    ) -> None:
        self.cost, self.offsets = cost, offsets
        self.support = support or (np.arange(cost.shape[0]), np.arange(cost.shape[1]))
        self.fingerprint = Fingerprint(cost, self.support, fingerprint)
        self._revision: Hashable = None
        self._kept: Kept | None = None
        self._peaks: Peaks | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes no tiles with it."""
        return {k: v for k, v in vars(self).items() if k != "boxes"} | {"_kept": None}

    @cached_property
    def boxes(self) -> Boxes | None:
        boxed = can_be_boxed(self.cost, self.support)
        return Boxes(self.cost.source, self.support) if boxed else None  # type: ignore[arg-type]

    @contextmanager
    def open(
        self, needs: Needs, progress: bool | None = None, *, reorder: bool = True
    ) -> Iterator["Passes"]:
        """Passes on the current Dask scheduler."""
        with current_runner(progress) as runner:
            yield self.on(runner, needs, reorder=reorder)

    def on(
        self,
        runner: Runner,
        needs: Needs,
        *,
        reorder: bool = True,
        copy: Cost | None = None,
        budget: MemoryBudget | None = None,
    ) -> "Passes":
        """With `reorder`, points may be put in an order that lets cells be skipped.

        `copy` is the same cost in another place, to be read instead. `budget` is one already made.
        """
        fingerprint, cost = self._current_fingerprint(), self.reduced(copy or self.cost)
        if reorder and not self.offsets and (boxes := self.boxes):
            everything = np.arange(len(boxes.order[0])), np.arange(len(boxes.order[1]))
            budget = budget if self.cost.shape == boxes.cloud.shape and not cost.dear else None
            engine = Engine(runner, Cost(boxes.cloud), everything, needs, fingerprint, None, budget)
            return Passes(self, engine, boxes, boxes.order)
        engine = Engine(
            runner, cost, self.support, needs, fingerprint, self._kept, None if copy else budget
        )
        if engine.kept.regions or needs.revisits:
            self._kept = engine.kept
        if self._peaks is None and math.prod(engine.shape) > LEAST_SKIPPING:
            self._peaks = Peaks(cost.source, self.support)
        return Passes(self, engine, self._peaks)

    def reduced(self, cost: Cost) -> Cost:
        """The cost, or a copy of it, less the offsets."""
        return self.offsets.taken_from(cost, self.support) if self.offsets else cost

    def offset(self, offsets: Offsets | None) -> None:
        """Change the offsets, which outdates all that was kept or learnt of the tiles."""
        if offsets is not self.offsets:
            self.release()
            self.offsets, self._peaks = offsets, None

    def release(self) -> None:
        """Free the tiles that are kept."""
        if self._kept:
            self._kept.release()

    def verify(self, progress: bool | None) -> None:
        """Check the cost's fingerprint, with a pass if nothing else can tell."""
        with self.open(Needs(), progress, reorder=False) as passes:
            passes.verify()

    def digests(self) -> Fingerprint:
        """The fingerprint with what the cost's blocks hashed to, which may take a pass."""
        if self.fingerprint.pending and not self.fingerprint.digests:
            self.verify(None)
        return self.fingerprint

    def _current_fingerprint(self) -> Fingerprint:
        """What is known stands while the source shows no sign of change, and no longer."""
        revision, known = self.cost.source.revision(), self.fingerprint
        if revision is not None and revision == self._revision and not known.pending:
            return known
        self.release()
        fresh = Fingerprint(self.cost, self.support, known.value or known.expected)
        fresh.digests = known.digests
        self.fingerprint, self._revision = fresh, revision
        return fresh


def _nothing(tile: Tile, rows: Side, cols: Side) -> Results:
    return {}


class Passes:
    """An operator at work on one scheduler. Its vectors are in its own order of the points."""

    def __init__(
        self,
        operator: Operator,
        engine: Engine,
        bounds: Bounds | None = None,
        order: tuple[Array, Array] | None = None,
    ) -> None:
        self.operator, self.engine, self.bounds, self._order = operator, engine, bounds, order
        self.shape, self.dtype = engine.shape, engine.cost.dtype
        self._held: OneTile | None = None  # all of a small cost, once that has been asked for

    @property
    def count(self) -> float:
        """Entries read or computed, over all of the cost's."""
        return self.engine.entries / math.prod(self.operator.cost.shape)

    @property
    def whole(self) -> int | None:
        self.engine.follow_workers()
        return self.engine.whole

    def run(self, work: Pass) -> Results:
        if not self._held:
            return self.engine.run(work)
        self.engine.entries += math.prod(self.shape)
        return self._held.run(work)

    @property
    def can_offset(self) -> bool:
        """Not where points are in boxes, whose bounds are those of a metric."""
        return self._order is None

    def offset(self, offsets: Offsets | None) -> None:
        """Go on with other offsets."""
        operator, old = self.operator, self.engine
        operator.offset(offsets)
        copy = replace(operator.cost, source=old.cost.source)
        fresh = operator.on(old.runner, old.needs, reorder=False, copy=copy)
        self.engine, self.bounds, fresh.engine.entries = fresh.engine, fresh.bounds, old.entries
        self._held = None

    def skip(self, f: Array, g: Array, reg: float, allowed: Negligible | None) -> Skipped | None:
        return choose(self.bounds, f, g, reg, allowed) if self.bounds and allowed else None

    def inward(self, axis: int, values: Array) -> Array:
        """Values for one side's support, in this order."""
        return values if self._order is None else values[self._order[axis]]

    def reordered(self, problem: Problem) -> Problem:
        """The problem, with its weights in this order."""
        if self._order is None:
            return problem
        a, b = (self.inward(axis, weights) for axis, weights in enumerate(problem.weights))
        return problem.with_weights(a, b)

    def outward(self, axis: int, values: Array) -> Array:
        """Values in this order, put back in the support's."""
        if self._order is None:
            return values
        out = np.empty_like(values)
        out[self._order[axis]] = values
        return out

    def names(self, axis: int) -> Array:
        """Each row's or column's position in the cost."""
        return self.inward(axis, self.operator.support[axis])

    @contextmanager
    def aside(self, source: Source, needs: Needs) -> Iterator["Passes"]:
        """Passes over a lesser cost, which count with these. A small one stays on the driver."""
        with ExitStack() as stack:
            runner = self.engine.runner
            if math.prod(source.shape) <= NEAR and not self.engine.budget.resources.in_driver:
                runner = stack.enter_context(closing(LocalRunner()))
            yield (passes := Operator(Cost(source)).on(runner, needs))
        self.engine.entries += passes.engine.entries

    @contextmanager
    def beside(
        self, support: tuple[Array, Array], cost: Cost | None = None, needs: Needs | None = None
    ) -> Iterator["Passes"]:
        """Passes over other rows and columns, or over another cost. They count with these.

        The points stay in their order unless `needs` are given.
        """
        cost = cost or self.operator.cost
        staged = cost.source is self.operator.cost.source and self._order is None
        copy = replace(cost, source=self.engine.cost.source) if staged else None
        operator = Operator(cost, support)
        yield (
            passes := operator.on(
                self.engine.runner, needs or Needs(), reorder=bool(needs), copy=copy
            )
        )
        self.engine.entries += passes.engine.entries

    def verify(self) -> None:
        """Take or check the cost's fingerprint, with a pass if nothing else can tell."""
        if self.engine.fingerprint.pending:
            self.run(Pass("verify", _nothing, {}))

    def all_entries(self) -> Array:
        return self.entries(np.ones(self.shape[0], bool), np.ones(self.shape[1], bool))

    def entries(self, rows: Array, cols: Array) -> Array:
        """The costs at two masks, on the driver. If it holds the source, it asks no worker.

        They must not be changed: if they are all there are, local passes go on with them.
        """
        engine, masks = self.engine, ({"wanted": rows}, {"wanted": cols})
        with ExitStack() as stack:
            near = engine.cost.source.held_bytes and not engine.kept.regions
            if near and not engine.budget.resources.in_driver:
                runner = stack.enter_context(closing(LocalRunner()))
                needs = replace(engine.needs, revisits=False)
                engine = Engine(runner, engine.cost, engine.chosen, needs, engine.fingerprint)
            costs = stack.enter_context(closing(Gathered(engine, *masks))).to_array()
        self.engine.entries += engine.entries if engine is not self.engine else 0
        if costs.shape == self.shape and not self.bounds and self.engine.budget.resources.in_driver:
            self._held = OneTile(costs)
        return costs
