"""`Cost` is the interface through which every solver sees a cost matrix."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np

from ..arrays import Array
from ..io.labels import UNLABELLED, Pair
from ..runtime.fingerprints import CostChangedError
from ..runtime.memory import Needs, check_size
from ..runtime.runner import Runner, current_runner
from .passes.marginals import Marginals, Request
from .passes.pricing import Arcs, Search
from .passes.products import Conditional, Product
from .passes.summing import check_entries

if TYPE_CHECKING:
    from .tiled import TiledCost

#: The shape of an array with a value for each source, and of one for the targets.
Shapes: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]

RUNS, RUN = 4, 64  # of sampled lines, which lie together so that few blocks are read


class Room(NamedTuple):
    """The limits that the memory plan sets on what a solver may ask of a cost."""

    returned: int = 2**30  # bytes on the driver for what passes send back
    entries: int = 2**21  # entries of the cost that the driver may hold
    width: int = 2**8  # numbers that a pass may hold for each point
    threads: int = 1  # threads that work on a pass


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
    """Convert potentials for the cost less its offsets into potentials for the cost itself.

    The sums are rounded, so they lose precision where the offsets are huge.
    """
    (f, g), (rows, cols) = potentials, offsets or (0.0, 0.0)
    return f + rows / reg, g + cols / reg


class Cost(ABC):
    """An n × m cost matrix C, which answers a solver's questions without being held whole.

    A new kind of cost sets `shape` and writes the five abstract methods. Every other member has a
    default that is correct. `tests/costs/test_new_kind.py` is a complete example.

    A solver works on a `subset` of the user's cost, which by default is a shallow copy with another
    `shape` and other `positions`. So row i in any method's arguments and results is row
    `positions[0][i]` of the user's cost, and likewise for columns.

    An entry of inf forbids its pair. The potentials f and g are in nats: the plan is P_ij = exp(f_i
    + g_j - C_ij / reg), with the weights already absorbed in f and g.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any] = np.dtype(np.float64)
    labels: Pair = UNLABELLED
    #: The JSON values and arrays from which `load` rebuilds this cost. A new kind leaves it None.
    recipe: Mapping[str, Any] | None = None
    #: The constants that `less` has subtracted from the rows and columns.
    offsets: Offsets | None = None
    #: The user's own cost, if this one is a `subset` of it.
    parent: "Cost | None" = None
    #: The shapes of the user's weights, if they are images. The points are their cells in C order.
    shapes: Shapes | None = None
    #: Whether `log_products` takes far less time than a visit to every entry would.
    has_products = False

    @abstractmethod
    def marginals(self, request: Request) -> Marginals:
        """Sum the plan by rows and by columns. This is the main work of the entropic solvers.

        A kind must use the request's `f`, `g` and `reg`, and may ignore its other fields. Without a
        `sketch`, `sinkhorn` takes plain Sinkhorn steps. Without `reach`, it cannot prove that no
        plan exists.
        """

    @abstractmethod
    def apply(self, plan: Conditional, values: Array, axis: int) -> Product:
        """Compute P @ values for axis 0, or Pᵀ @ values for axis 1. `push` and `pull` use this.

        `values` is a matrix with a row for each point of the other side.
        """

    @abstractmethod
    def c_transform(self, search: Search) -> tuple[Array, Arcs]:
        """Find min_j (C_ij - β_j) for each point i of one side, and some pairs at or near it.

        This is the pricing step of `emd`. The minima give its lower bound, so none may be too high.
        The arcs are its new candidates, and must include each point's best pair, since `emd` takes
        a lack of new arcs as proof that there are none. `Search` says how the costs are shifted
        first, and which of its fields matter.
        """

    @abstractmethod
    def entries(self, rows: Array, cols: Array) -> Array:
        """Return the dense block C[rows][:, cols], where both arguments are boolean masks.

        This also runs on the workers, on a pickled copy of the user's cost that has no scheduler.
        """

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a hash of the entries, by which a checkpoint or a result recognises its cost."""

    @cached_property
    def positions(self) -> tuple[Array, Array]:
        """The indices that this cost's rows and columns have in the user's cost."""
        return np.arange(self.shape[0]), np.arange(self.shape[1])

    @property
    def size(self) -> int:
        """How many entries a pass visits: n × m, or fewer if the allowed pairs are listed."""
        return self.shape[0] * self.shape[1]

    @property
    def is_listed(self) -> bool:
        """Whether a pass visits only some pairs, so that dense `entries` would be mostly inf."""
        return self.size < self.shape[0] * self.shape[1]

    def arcs(self) -> Arcs:
        """Return every allowed pair, on the driver. Ask only if there is room for `size` arcs."""
        costs = self.entries(*(np.ones(size, bool) for size in self.shape))
        check_entries(costs, *self.positions)
        allowed, (rows, cols) = costs < np.inf, np.indices(self.shape, np.int32)
        return Arcs(rows[allowed], cols[allowed], costs[allowed].astype(np.float64, copy=False))

    def sample(self) -> Array:
        """Return a small matrix whose rows are some typical costs of some of the sources."""
        return self.entries(*(np.arange(n) % -(-n // RUNS) < RUN for n in self.shape))

    def subset(self, rows: Array, cols: Array, *, any_order: bool = False) -> "Cost":
        """Restrict the user's cost to these rows and columns, given as increasing indices.

        With `any_order`, a kind may reorder them for speed. The subset's `positions` give the
        order.
        """
        part = copy.copy(self)
        part.parent, part.offsets = self.parent or self, None
        part.shape, part.positions = (len(rows), len(cols)), (rows, cols)
        return part

    def including(self, sources: object, targets: object) -> "Cost":
        """Return the cost with a point for each label of these weights that it lacks, if it can.

        Only a list of pairs can: a point that it does not list has no allowed pair.
        """
        return self

    def expect(self, fingerprint: str) -> None:
        """Raise `CostChangedError`, now or in the next pass, if this is not its fingerprint."""
        if fingerprint != self.fingerprint():
            raise CostChangedError

    def check_size(self) -> None:
        """Raise `ValueError` if the driver cannot hold a solve's vectors, before any is made."""
        check_size(self.shape)

    def check_padding(self) -> None:  # noqa: B027
        """Raise `ValueError` if points of zero weight would change the other points' costs.

        That happens when a cost is scaled by a statistic of all its entries.
        """

    # Running on a scheduler

    def prepared(self, reg: float, runner: Runner | None = None) -> "Cost":
        """Return the cost with its entries fixed, for a solve at this reg.

        A `Kernel` needs reg to become a cost, and a `PointCloud` may need a pass to find its scale.
        """
        return self

    def on(self, runner: Runner, needs: Needs) -> Self:
        """Return this cost bound to a Dask scheduler. A solver calls this before any question.

        A kind that computes on the driver can keep the default. One that adds the entries it visits
        to `runner.entries` has them counted in the result's `passes`.
        """
        return self

    @contextmanager
    def open(self, needs: Needs, progress: bool | None = None) -> Iterator[Self]:
        """Bind this cost to the current Dask scheduler, for the length of a `with` block."""
        with current_runner(progress) as runner:
            yield self.on(runner, needs)

    def detached(self) -> Self:
        """Return this cost without its scheduler, so that a result can outlive the cluster."""
        return self

    def release(self) -> None:  # noqa: B027
        """Free whatever is cached on the workers."""

    # What a kind may offer to make a solve faster or more precise

    @property
    def room(self) -> Room:
        """The memory that a solver may use along with this cost."""
        return Room()

    @property
    def unsplit_axis(self) -> int | None:
        """The axis, if any, whose lines are each summed in one task.

        For that side, `marginals` can make the Sinkhorn update of `Request.fits` in the same pass.
        """
        return None

    @property
    def is_cheap(self) -> bool:
        """Whether entries are so quick to compute that caching pays only over many passes."""
        return False

    def log_products(self, logs: Array, reg: float, axis: int) -> Array:
        """Return log Σ_j exp(logs_j - C_ij / reg) for each point i of side `axis`.

        `logs` is a vector over the other side, or a stack of them as rows, and may hold -inf. Each
        sum is right to its own relative precision. Only a kind that `has_products` offers this.
        """
        raise NotImplementedError

    def effort(self, reg: float, stage: float) -> float:
        """The work of `log_products` since `on`, as a share of a whole solve on tiles at this reg.

        `stage` is the reg that the solve has come down to, or inf before it begins. `sinkhorn` goes
        on with `as_tiles` once the share is above 1.
        """
        return 0.0

    def sums(self, request: Request) -> Marginals:
        """Like `marginals`, but `mean_cost` and `mean_log` may be left as NaN to save work."""
        return self.marginals(request)

    def with_means(self, found: Marginals, reg: float) -> Marginals:
        """Fill in what `sums` has left out."""
        return found

    def pooled(self, width: float, fewest: int = 0) -> "Pooled | None":
        """Pool the points on fewer nodes, or return None if there is no way to, or no need.

        The cost between neighbouring nodes is `width`, or less if that would leave under `fewest`
        nodes on a side. It is more if the points themselves are about that far apart.
        """
        return None

    def draw(self, g: Array, reg: float, rows: Array, rng: np.random.Generator) -> Array:
        """For each of `rows`, draw a column j with a chance in proportion to exp(g_j - C_ij / reg).

        Only a kind that `has_products` offers this.
        """
        raise NotImplementedError

    def bridge(self, potentials: tuple[Array, Array], reg: float, t: float) -> Array | None:
        """Return the image, with a total of 1, of an entropic plan's mass at a time 0 < t < 1.

        With None, `interpolate` makes the image from the plan's largest entries.
        """
        return None

    def as_tiles(self) -> "TiledCost | None":
        """Return the same cost as tiles, if there is a better way to make them than `entries`.

        Its rows and columns are this one's, in the same order.
        """
        return None

    def coarse(self, weights: tuple[Array, Array]) -> "Coarse | None":
        """Group nearby points for a multiscale start, or return None if there is no geometry.

        Without groups, a solve starts from the `entries` of a sample of whole rows.
        """
        return None

    def less(self, offsets: Offsets) -> "Cost | None":
        """Return the cost C_ij - rows_i - cols_j, or None if this kind cannot subtract offsets.

        The new offsets replace any earlier ones, and the result keeps them as its `offsets`.
        """
        return None

    def reproducible(self) -> "Cost":
        """Return a version, perhaps slower, whose last bits do not depend on the tiling."""
        return self

    def __repr__(self) -> str:
        return f"Cost({self.shape[0]} × {self.shape[1]}, {self.dtype})"


class Pooled(ABC):
    """Nodes on each side, between which a smooth function of the points can be interpolated."""

    cost: Cost  # between the two sides' nodes. It `has_products`, and is bound to the scheduler.
    width: float  # the most that the cost between neighbouring nodes can be

    @abstractmethod
    def pool(self, axis: int, values: Array) -> Array:
        """Share out each point's value among its nodes. This is the transpose of `spread`."""

    @abstractmethod
    def spread(self, axis: int, values: Array) -> Array:
        """Interpolate values at one side's nodes to its points."""

    @abstractmethod
    def to_nodes(self, axis: int) -> Cost:
        """Return the cost with the points of side `axis`, and the nodes of the other."""


class Coarse(ABC):
    """A clustering of each side's points, from which a multiscale solve starts."""

    weights: tuple[Array, Array]  # each group's total weight
    groups: tuple[Array, Array]  # each point's group
    #: Whether the points lie in separate clusters. A plain pass then skips most of the cost.
    separate = False

    def interpolated(self, axis: int, values: Array) -> Array:
        """Carry a smooth function from one side's groups to its points."""
        return np.asarray(values[self.groups[axis]])

    def sums_quickly(self, reg: float, share: float) -> bool:
        """Whether the points' marginals, to this accuracy, come much sooner with no sketch."""
        return False

    @abstractmethod
    def between_groups(self, needs: Needs) -> Cost:
        """Return the cost between the two sides' groups, bound to the scheduler."""

    @abstractmethod
    def to_groups(self, axis: int, needs: Needs) -> Cost:
        """Return the cost from the points of side `axis`, as rows, to the other side's groups."""
