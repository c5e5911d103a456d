"""Entropic optimal transport on cost matrices too big for one machine."""

from .errors import AccuracyWarning, ConvergenceWarning
from .inputs.gibbs import gibbs_kernel
from .inputs.kernel import Kernel
from .inputs.pointcloud import PointCloud
from .inputs.stored import open_cost
from .solution.report import Screening
from .solution.rounding import RoundedPlan
from .solution.solution import Solution, load
from .solvers.divergence import sinkhorn_divergence
from .solvers.screenkhorn import screenkhorn
from .solvers.sinkhorn import sinkhorn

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
