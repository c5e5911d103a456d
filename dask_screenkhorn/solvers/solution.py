"""`Solution`, and `load`. They are here because `cost_bounds` needs the simplex."""

from dataclasses import replace

import numpy as np

from ..costs.checksum import known_by_sample
from ..costs.cost import Cost
from ..costs.opening import CostLike
from ..costs.passes.marginals import Marginals
from ..costs.tiled import TiledCost
from ..io.location import Location, Options, PathLike
from ..logs import log_sum
from ..plans.averages import check_marginal
from ..plans.coupling import Coupling
from ..plans.entropic import EntropicPlan
from ..plans.report import Report, Status
from ..plans.rounding import linear_value
from ..plans.sparse import SparseSolution
from ..plans.stored import read_result
from ..problem import Problem
from .exact.bounds import cost_bounds


class Solution(EntropicPlan):
    """An entropic transport plan P = exp(log_u[i] + log_v[j] - M[i, j]/reg), and its figures.

    P is never held whole. Each method that uses it makes passes over the cost on the current Dask
    scheduler, and raises `ValueError` if the cost has changed since the solve.

    Attributes
    ----------
    a, b, reg
        The problem. `b` has been scaled to `a`'s total if rounding had set the two apart.
    value_linear, entropy
        ⟨P, M⟩ and -Σ P log P.
    converged, status, reason
        Whether the solver's own problem reached `tol`, and why it stopped, as text and as a
        `Status`. Under a Screenkhorn budget that is the screened problem: `marginal_error` tells
        how far its plan is from a true one.
    history, n_iter
        A dict for each iteration (iteration, step, error, reg, passes, seconds), and their count.
    passes
        Entries of M read or computed, over n·m, with set-up and diagnostics.
    distance_error, energy_error
        From `gromov_wasserstein`: the measured relative error of the distances within the clouds,
        and the most by which that can have changed `value_linear`. Both are 0 for exact distances.
    screening
        A `Screening` from Screenkhorn, and None from Sinkhorn.
    """

    @classmethod
    def _of(cls, problem: Problem, cost: Cost, found: Marginals, report: Report) -> "Solution":
        """The solution whose plan has these marginals. One that is not finite has not converged."""
        coupling = Coupling(
            problem, cost.detached(), cost.fingerprint(), cost.recipe, (found.f, found.g),
            (found.log_rows, found.log_cols), cost.offsets,
        )  # fmt: skip
        with np.errstate(over="ignore", invalid="ignore"):
            log_mass = log_sum(found.log_rows)
            mass, skipped = np.exp([log_mass, found.log_skipped]).tolist()
            value, passes = mass * found.mean_cost, report.passes
            if cost.offsets:  # they can cancel pair by pair, which the marginals do not show
                value, passes = linear_value(coupling), passes + 1
            entropy = -mass * (found.mean_log + log_mass) if mass else 0.0
            report = replace(
                report, value_linear=value, entropy=entropy, skipped=skipped, passes=passes
            )
            solution = cls(coupling, report)
            if not np.isfinite(solution.value + solution.marginal_error):
                status = Status.OVERFLOW.describe()
                solution = cls(coupling, replace(report, converged=False, status=status))
                _ = solution.value, solution.marginal_error  # cached here, where overflow is quiet
        return solution

    def cost_bounds(self, *, progress: bool | None = None) -> tuple[float, float]:
        """(lower, upper) around the unregularised cost of moving `a` to `b`.

        They hold however poor the plan is. The upper one is `round().value_linear`, or if that uses
        a forbidden pair, the cost of a sparse plan that does not.
        """
        self._need_own_cost("cost_bounds")
        return cost_bounds(self._coupling, progress)


def load(
    path: PathLike,
    M: CostLike | None = None,
    *,
    verify: bool = True,
    storage_options: Options = None,
    progress: bool | None = None,
) -> Solution | SparseSolution:
    """Read a result that `save` wrote.

    A stored cost is opened again where it was, and a `Grid`, or a `PointCloud` with a named metric,
    is saved in the result. Pass any other cost, or one that has moved, as `M`; without it the
    potentials and figures are there, but not an entropic plan. A sparse plan needs no cost.

    A cost with another shape or fingerprint raises `ValueError`. Checking a matrix takes one pass;
    with `verify=False` that is left to the first method that makes a pass anyway. A metric that
    is a function is always checked here, in two passes.
    """
    coupling, report, screening = read_result(Location.of(path, storage_options), M)
    needed = isinstance(coupling, Coupling) or M is not None
    if (
        verify and needed and isinstance(coupling.source, TiledCost)
    ):  # other kinds are checked by now
        coupling.tiles.verified(progress)
    if isinstance(coupling, Coupling):
        if M is not None and known_by_sample(coupling.cost):
            check_marginal(coupling, progress)
        return Solution(coupling, report, screening)
    return SparseSolution(coupling, report)
