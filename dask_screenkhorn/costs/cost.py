"""`Cost`: all that a solver sees of a cost."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import Array
from ..io.labels import UNLABELLED, Pair
from ..runtime.fingerprints import CostChangedError
from ..runtime.memory import Needs
from ..runtime.runner import Runner, current_runner
from .passes.marginals import Marginals, Request
from .passes.pricing import Arcs, Search
from .passes.products import Conditional, Product


class Room(NamedTuple):
    """What the memory plan leaves for a solver."""

    returned: int = 2**30  # bytes on the driver for what passes send back
    entries: int = 2**21  # of the cost, that the driver may hold a copy of
    width: int = 2**8  # numbers that a pass may hold for each point
    threads: int = 1  # that share a pass


class Offsets(NamedTuple):
    """Constants taken out of a cost's rows and columns, which leaves its plan as it is.

    A row whose costs are all 1e18 has a potential of that size, and float64 then loses everything
    that is added to it. With the constant out of both, what is left can be resolved.
    """

    rows: Array
    cols: Array


def restored(
    potentials: tuple[Array, Array], offsets: Offsets | None, reg: float
) -> tuple[Array, Array]:
    """Potentials for the cost with its offsets put back, as nearly as float64 can hold them."""
    (f, g), (rows, cols) = potentials, offsets or (0.0, 0.0)
    return f + rows / reg, g + cols / reg


class Cost(ABC):
    """An n × m cost that is never held whole.

    A kind of cost sets `shape` and answers the five abstract methods. The others have defaults,
    which it may improve on. Every vector has one value for each of this cost's rows or columns.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any] = np.dtype(np.float64)
    labels: Pair = UNLABELLED
    #: What `load` needs to make this cost again, where that is possible: JSON, and arrays.
    recipe: Mapping[str, Any] | None = None
    #: What `less` has taken out.
    offsets: Offsets | None = None
    #: The user's own cost, if this one is a `subset` of it.
    parent: "Cost | None" = None

    @abstractmethod
    def marginals(self, request: Request) -> Marginals:
        """The row and column sums of P = exp(f + g - C/reg). The request's extras are optional."""

    @abstractmethod
    def apply(self, plan: Conditional, values: Array, axis: int) -> Product:
        """The plan times a matrix of values, or for axis 1 its transpose times that."""

    @abstractmethod
    def c_transform(self, search: Search) -> tuple[Array, Arcs]:
        """min_j (C_ij - β_j) for each point of one side, and pairs at or near those minima."""

    @abstractmethod
    def entries(self, rows: Array, cols: Array) -> Array:
        """The dense costs between the rows and the columns that two masks select."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the entries, by which checkpoints and results know their cost again."""

    @cached_property
    def positions(self) -> tuple[Array, Array]:
        """Where this cost's rows and columns are in the user's own."""
        return np.arange(self.shape[0]), np.arange(self.shape[1])

    def subset(self, rows: Array, cols: Array, *, any_order: bool = False) -> "Cost":
        """The cost between these rising positions of the user's cost.

        With `any_order`, a kind may list them in the order that it works fastest in.
        """
        part = copy.copy(self)
        part.parent, part.offsets = self.parent or self, None
        part.shape, part.positions = (len(rows), len(cols)), (rows, cols)
        return part

    def expect(self, fingerprint: str) -> None:
        """Raise `CostChangedError`, now or in the next pass, if it has another fingerprint."""
        if fingerprint != self.fingerprint():
            raise CostChangedError

    def check_padding(self) -> None:  # noqa: B027
        """Refuse points of zero weight, if they would change the other points' entries."""

    # Running on a scheduler

    def prepared(self, reg: float, runner: Runner | None = None) -> "Cost":
        """The cost for a solve at this reg, with any passes made that its entries depend on."""
        return self

    def on(self, runner: Runner, needs: Needs) -> Self:
        """This cost, ready to answer on a runner. It adds what it visits to `runner.entries`."""
        return self

    @contextmanager
    def open(self, needs: Needs, progress: bool | None = None) -> Iterator[Self]:
        """The same, on the current Dask scheduler."""
        with current_runner(progress) as runner:
            yield self.on(runner, needs)

    def detached(self) -> Self:
        """This cost without its runner, for a result to hold."""
        return self

    def release(self) -> None:  # noqa: B027
        """Free whatever is cached on the workers."""

    # What a kind may offer to make a solve faster or more precise

    @property
    def room(self) -> Room:
        return Room()

    @property
    def whole(self) -> int | None:
        """The side, if any, whose marginal `marginals` can make exact at no extra cost."""
        return None

    @property
    def is_cheap(self) -> bool:
        """Whether its entries are made so quickly that only a solve of many passes should cache."""
        return False

    def coarse(self, weights: tuple[Array, Array]) -> "Coarse | None":
        """A smaller cost between groups of nearby points, if this kind can tell which are near."""
        return None

    def less(self, offsets: Offsets) -> "Cost | None":
        """The cost with these offsets in place of its own, if this kind can take them out."""
        return None

    def reproducible(self) -> "Cost":
        """The same cost, at whatever price makes each entry the same in every pass."""
        return self

    def __repr__(self) -> str:
        return f"Cost({self.shape[0]} × {self.shape[1]}, {self.dtype})"


class Coarse(ABC):
    """The points of each side in small groups."""

    weights: tuple[Array, Array]  # of the groups
    groups: tuple[Array, Array]  # each point's group

    @abstractmethod
    def between_groups(self, needs: Needs) -> Cost:
        """The cost between the two sides' groups, ready to answer."""

    @abstractmethod
    def to_groups(self, axis: int, needs: Needs) -> Cost:
        """The cost from one side's points, as rows, to the other side's groups."""
