"""Entropic optimal transport on cost matrices too big for one machine."""

from .costs.gibbs import Kernel
from .costs.opening import open_cost
from .errors import AccuracyWarning, ConvergenceWarning
from .solution.report import Screening
from .solution.rounding import RoundedPlan
from .solution.solution import Solution, load
from .solvers.divergence import sinkhorn_divergence
from .solvers.screenkhorn.solver import screenkhorn
from .solvers.sinkhorn.solver import sinkhorn
from .transport.gibbs import gibbs_kernel
from .transport.pointcloud import PointCloud

__version__ = "0.1.0"

__all__ = [
    "AccuracyWarning",
    "ConvergenceWarning",
    "Kernel",
    "PointCloud",
    "RoundedPlan",
    "Screening",
    "Solution",
    "gibbs_kernel",
    "load",
    "open_cost",
    "screenkhorn",
    "sinkhorn",
    "sinkhorn_divergence",
]
