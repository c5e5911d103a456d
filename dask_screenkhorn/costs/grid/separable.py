"""`Separable` is the kind of cost that answers with a sum over each axis of a grid in turn."""

import copy
import math
from dataclasses import replace
from typing import Self

import numpy as np

from ...arrays import Array
from ...logs import log_sum
from ...runtime.memory import Needs
from ...runtime.runner import Runner
from ..cost import Cost, Pooled, Room
from ..passes.marginals import Marginals, Request
from ..passes.pricing import Arcs, Search
from ..passes.products import Conditional, Product
from .cells import Cells
from .effort import Effort
from .memory import plan_blocks
from .pooling import Pool, node_gap
from .products import Blocks, Stage, log_product


class Separable(Cost):
    """Squared distances from the points of one `Cells` to those of another.

    A subclass says what they are to a user. `spacing` is the size of a user's cell on each axis.
    """

    has_products = True
    _runner: Runner | None = None
    _blocks: Blocks | None = None
    _room = Room()
    _effort: Effort | None = None

    def __init__(self, cells: tuple[Cells, Cells], spacing: tuple[float, ...]) -> None:
        self.cells, self._spacing = cells, spacing
        self.shape = cells[0].count, cells[1].count

    @property
    def spacing(self) -> tuple[float, ...]:
        return self._spacing

    def log_products(self, logs: Array, reg: float, axis: int) -> Array:
        return self._log_products(logs, reg, axis, None)

    def effort(self, reg: float, stage: float) -> float:
        return self._effort.share(reg, stage) if self._effort else 0.0

    def marginals(self, request: Request) -> Marginals:
        return self.with_means(self.sums(request), request.reg)

    def sums(self, request: Request) -> Marginals:
        f, g, reg = request.f, request.g, request.reg
        log_rows = self.log_products(g, reg, 0)
        if request.fits:
            f = request.fits[0].base - request.fits[0].strength * log_rows
        log_rows += f
        log_cols = g + self.log_products(f, reg, 1)
        fitted = 0 if request.fits else None
        return Marginals(f, g, log_rows, log_cols, math.nan, math.nan, False, fitted)

    def with_means(self, found: Marginals, reg: float) -> Marginals:
        f, g, log_mass = found.f, found.g, log_sum(found.log_rows)
        mean_cost = sum(
            size**2 * math.exp(log_sum(f + self._log_products(g, reg, 0, k)) - log_mass)
            for k, size in enumerate(self.spacing)
        )
        sides = (f, found.log_rows), (g, found.log_cols)
        mean = sum(float(np.exp(logs - log_mass) @ _finite(own)) for own, logs in sides)
        return replace(found, mean_cost=mean_cost, mean_log=mean - mean_cost / reg - log_mass)

    def apply(self, plan: Conditional, values: Array, axis: int) -> Product:
        """Each column's positive and negative parts are summed apart, in the log domain."""
        own, other = (plan.f, plan.g)[:: -1 if axis else 1]

        def times(part: Array | float) -> Array:
            with np.errstate(divide="ignore"):
                logs = other + np.log(part, dtype=np.float64)
            return np.exp(own + self.log_products(logs, plan.reg, axis))

        found = np.zeros((len(own), values.shape[1]))
        for column, total in zip(values.T, found.T, strict=True):
            if not np.isfinite(column).all():
                total[:] = column[~np.isfinite(column)].sum()  # every entry of the plan is above 0
                continue
            for sign in (1.0, -1.0):
                if (part := np.maximum(sign * column, 0)).any():
                    total += sign * times(part)
        return Product(found, times(1.0))

    def entries(self, rows: Array, cols: Array) -> Array:
        x, y = self.cells[0].places(rows), self.cells[1].places(cols)
        block = np.zeros((len(x[0]), len(y[0])))
        for down, across, size in zip(x, y, self.spacing, strict=True):
            block += np.subtract.outer(size * down, size * across) ** 2
        return block

    def pooled(self, width: float, fewest: int = 0) -> Pooled | None:
        gaps = [node_gap(own, self.spacing, width, fewest) for own in self.cells]
        return _Nodes(self, min(filter(None, gaps))) if any(gaps) else None

    def on(self, runner: Runner, needs: Needs) -> Self:
        opened = copy.copy(self)
        opened._runner, opened._effort = runner, Effort(self.cells, self.spacing)
        opened._blocks, opened._room = plan_blocks(self.cells, runner, needs)
        return opened

    def detached(self) -> Self:
        other = copy.copy(self)
        other._runner = other._blocks = other._effort = None
        return other

    @property
    def room(self) -> Room:
        return self._room

    @property
    def unsplit_axis(self) -> int:
        return 0

    @property
    def is_cheap(self) -> bool:
        return True

    def _log_products(self, logs: Array, reg: float, axis: int, squared: int | None) -> Array:
        """With `squared`, each term is multiplied by its squared distance along that axis."""
        target, source = self.cells[axis], self.cells[1 - axis]
        stages = [
            Stage(source.axes[k], target.axes[k], size**2 / reg, k == squared)
            for k, size in enumerate(self.spacing)
        ]
        if self._effort:
            self._effort.add(self.cells, math.prod(logs.shape[:-1]))
        if self._runner:  # a pass finds both marginals, and so is two products
            self._runner.entries += math.prod(logs.shape[:-1]) * self.size // 2
        return target.picked(log_product(source.boxed(logs, -np.inf), stages, self._blocks))


class _Between(Separable):
    """A cost to or between nodes, which serves a solve on the cost that they were pooled from."""

    def __init__(self, cells: tuple[Cells, Cells], fine: Separable) -> None:
        super().__init__(cells, fine.spacing)
        self._runner, self._blocks, self._room = fine._runner, fine._blocks, fine._room
        self._effort = fine._effort

    def c_transform(self, search: Search) -> tuple[Array, Arcs]:
        raise NotImplementedError("no exact plan is between nodes")

    def fingerprint(self) -> str:
        raise NotImplementedError("no result or checkpoint is between nodes")


class _Nodes(Pooled):
    def __init__(self, fine: Separable, gap: float) -> None:
        self._fine, self.width = fine, gap**2
        self._pools = [Pool(own, fine.spacing, gap) for own in fine.cells]
        self.cost = _Between((self._pools[0].nodes, self._pools[1].nodes), fine)

    def pool(self, axis: int, values: Array) -> Array:
        return self._pools[axis].pool(values)

    def spread(self, axis: int, values: Array) -> Array:
        return self._pools[axis].spread(values)

    def to_nodes(self, axis: int) -> Cost:
        points, nodes = self._fine.cells[axis], self._pools[1 - axis].nodes
        return _Between((nodes, points) if axis else (points, nodes), self._fine)


def _finite(potential: Array) -> Array:
    return np.where(potential > -np.inf, potential, 0)
