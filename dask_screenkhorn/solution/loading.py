"""`load`."""

from typing import Any

import numpy as np

from ..costs.clouds import known_by_sample
from ..engine.fingerprints import CostChangedError
from ..io.location import Location, Options, PathLike
from ..transport.products import averages
from ..transport.statistics import sampled_spread
from .coupling import Coupling
from .solution import Solution
from .sparse import SparseSolution

SLACK = 1e-5  # of a point's mass: what the solve's last pass may have skipped or rounded away


def load(
    path: PathLike,
    M: Any = None,
    *,
    verify: bool = True,
    storage_options: Options = None,
    progress: bool | None = None,
) -> Solution | SparseSolution:
    """Read a result that `save` wrote.

    A stored cost is opened again where it was, and a `PointCloud` with a named metric is saved in
    the result. Pass any other cost, or one that has moved, as `M`; without it the potentials and
    figures are there, but not an entropic plan. A sparse plan needs no cost.

    A cost with another shape or fingerprint raises `ValueError`. Checking a matrix takes one pass;
    with `verify=False` that is left to the first method that makes a pass anyway. A metric that
    is a function is always checked here, in two passes.
    """
    from . import stored

    coupling, report, screening = stored.read_result(Location.of(path, storage_options), M)
    needed = isinstance(coupling, Coupling) or M is not None
    if verify and needed and not isinstance(coupling.source, str):
        coupling.verify(progress)
    if isinstance(coupling, Coupling):
        if M is not None and known_by_sample(coupling.cost):
            _check_marginal(coupling, progress)
        return Solution(coupling, report, screening)
    return SparseSolution(coupling, report)


def _check_marginal(coupling: Coupling, progress: bool | None) -> None:
    """Refuse a cost on which the stored potentials do not give the stored row sums."""
    (f, g), problem, stored = coupling.potentials, coupling.problem, coupling.log_marginals[0]
    with coupling.passes(progress, reorder=False) as passes:
        found = f + averages(passes, g, problem.reg, np.empty((len(g), 0)), 0).log_sums
        # A function may work in float32, and round otherwise in other blocks or on other machines.
        rounding = 8 * np.finfo(np.float32).eps * sampled_spread(passes) / problem.reg
    unit = np.maximum(stored, problem.log_weights[0])
    with np.errstate(over="ignore", invalid="ignore"):
        change = np.abs(np.exp(found - unit) - np.exp(stored - unit))
    if (change > SLACK + rounding + 8 * np.spacing(np.abs(f))).any():
        raise CostChangedError
