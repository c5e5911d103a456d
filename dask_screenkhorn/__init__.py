"""Optimal transport on cost matrices too big for one machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .costs.gibbs import Kernel
    from .costs.opening import open_cost
    from .errors import AccuracyWarning, ConvergenceWarning
    from .solution.chains import Chain, chain
    from .solution.loading import load
    from .solution.report import Screening
    from .solution.rounding import RoundedPlan
    from .solution.solution import Solution
    from .solution.sparse import SparseSolution
    from .solvers.batch.barycenter import Barycenter, barycenter
    from .solvers.batch.solver import sinkhorn_batch
    from .solvers.divergence import sinkhorn_divergence
    from .solvers.exact.solver import assign, emd
    from .solvers.gromov.solver import gromov_wasserstein
    from .solvers.screenkhorn.solver import screenkhorn
    from .solvers.sinkhorn.solver import sinkhorn
    from .transport.gibbs import gibbs_kernel
    from .transport.pointcloud import PointCloud

__version__ = "0.1.0"

__all__ = [
    "AccuracyWarning",
    "Barycenter",
    "Chain",
    "ConvergenceWarning",
    "Kernel",
    "PointCloud",
    "RoundedPlan",
    "Screening",
    "Solution",
    "SparseSolution",
    "assign",
    "barycenter",
    "chain",
    "emd",
    "gibbs_kernel",
    "gromov_wasserstein",
    "load",
    "open_cost",
    "screenkhorn",
    "sinkhorn",
    "sinkhorn_batch",
    "sinkhorn_divergence",
]

# A name's module is imported at its first use, so that `--help` waits for none of them.
_HOMES = {
    "AccuracyWarning": "errors",
    "Barycenter": "solvers.batch.barycenter",
    "Chain": "solution.chains",
    "ConvergenceWarning": "errors",
    "Kernel": "costs.gibbs",
    "PointCloud": "transport.pointcloud",
    "RoundedPlan": "solution.rounding",
    "Screening": "solution.report",
    "Solution": "solution.solution",
    "SparseSolution": "solution.sparse",
    "assign": "solvers.exact.solver",
    "barycenter": "solvers.batch.barycenter",
    "chain": "solution.chains",
    "emd": "solvers.exact.solver",
    "gibbs_kernel": "transport.gibbs",
    "gromov_wasserstein": "solvers.gromov.solver",
    "load": "solution.loading",
    "open_cost": "costs.opening",
    "screenkhorn": "solvers.screenkhorn.solver",
    "sinkhorn": "solvers.sinkhorn.solver",
    "sinkhorn_batch": "solvers.batch.solver",
    "sinkhorn_divergence": "solvers.divergence",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
