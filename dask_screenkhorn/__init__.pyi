from .costs.cost import Cost as Cost
from .costs.gibbs import Kernel as Kernel
from .costs.gibbs import gibbs_kernel as gibbs_kernel
from .costs.opening import open_cost as open_cost
from .costs.points.pointcloud import PointCloud as PointCloud
from .errors import AccuracyWarning as AccuracyWarning
from .errors import ConvergenceWarning as ConvergenceWarning
from .options import RunOptions as RunOptions
from .plans.chains import Chain as Chain
from .plans.chains import chain as chain
from .plans.report import Screening as Screening
from .plans.report import Status as Status
from .plans.rounding import RoundedPlan as RoundedPlan
from .plans.sparse import SparseSolution as SparseSolution
from .solvers.batch.barycenter import Barycenter as Barycenter
from .solvers.batch.barycenter import barycenter as barycenter
from .solvers.batch.solver import sinkhorn_batch as sinkhorn_batch
from .solvers.divergence import sinkhorn_divergence as sinkhorn_divergence
from .solvers.exact.solver import assign as assign
from .solvers.exact.solver import emd as emd
from .solvers.gromov.solver import gromov_wasserstein as gromov_wasserstein
from .solvers.screenkhorn.solver import screenkhorn as screenkhorn
from .solvers.sinkhorn.solver import sinkhorn as sinkhorn
from .solvers.solution import Solution as Solution
from .solvers.solution import load as load
from .solvers.solve import solve as solve

__version__: str
