"""`load`."""

from typing import Any

from ..io.location import Location, Options, PathLike
from .coupling import Coupling
from .solution import Solution
from .sparse import SparseSolution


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
    with `verify=False` that is left to the first method that makes a pass anyway.
    """
    from . import stored

    coupling, report, screening = stored.read_result(Location.of(path, storage_options), M)
    needed = isinstance(coupling, Coupling) or M is not None
    if verify and needed and not isinstance(coupling.source, str):
        coupling.verify(progress)
    if isinstance(coupling, Coupling):
        return Solution(coupling, report, screening)
    return SparseSolution(coupling, report)
