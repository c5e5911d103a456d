"""The estimators, which differ only in their solver."""

from dataclasses import dataclass, field
from typing import Any

from ..costs.cost import Cost
from ..io.arguments import positive
from ..solvers.screenkhorn.solver import screenkhorn
from ..solvers.sinkhorn.solver import sinkhorn
from ..solvers.solution import Solution
from .base import Transport


class SinkhornTransport(Transport):
    """Adaptation by entropic transport, solved to convergence.

    Parameters
    ----------
    reg_e
        The entropic regularisation.
    reg_cl
        Above 0, the Lp-L1 penalty of Courty et al. 2017, which sends each target mass from few
        classes. It makes `n_rounds` solves on M + reg_cl · 0.5/√(S[class(i), j] + 1e-3), where S
        is the last plan summed by source class.
    Xt, yt
        The targets and their labels, if `fit` is not given them. Give them here for
        cross-validation and metadata routing, which split or drop such arguments of `fit`.
    metric, tol, max_iter, progress
        As for `PointCloud` and `sinkhorn`.
    norm
        Divide the cost by its "max", "mean" or "median", or take its "log" (of 1 + M) or "loglog".
    out_of_sample_map
        How a point that `fit` did not see is mapped. "continuous" is `Solution.transform`, and
        with "ferradans" the point moves like the nearest fitted one.
    limit_max
        With target labels, the cost between two different known classes, as a multiple of the
        largest cost. `inf` forbids such pairs.

    Attributes
    ----------
    solution_, n_iter_
        The last `Solution`, with its marginal error and status, and its count of iterations.
    coupling_, xs_, xt_, mu_s, mu_t, classes_
        The lazy plan, the fitted points, their weights, and the source classes.
    n_features_in_, feature_names_in_
        The number of columns of `Xs`, and their names if all are strings.
    """

    def _solve(self, cost: Cost, **run: Any) -> Solution:
        return sinkhorn(None, None, cost, self.reg_e, **run)


@dataclass(eq=False, repr=False, kw_only=True)
class ScreenkhornTransport(Transport):
    """Adaptation by Screenkhorn, whose plan is approximate if it is given a budget.

    `ns_budget` and `nt_budget` are as for `screenkhorn`, and the rest as for `SinkhornTransport`.

    With `reg_cl` and a budget, pass `nt_budget=1.0`. A screened target that gets too much mass
    gets a lower penalty, and so still more in the next round, until a few targets get it all.
    """

    ns_budget: int | float | None = None
    nt_budget: int | float | None = None

    def _solve(self, cost: Cost, **run: Any) -> Solution:
        return screenkhorn(None, None, cost, self.reg_e, self.ns_budget, self.nt_budget, **run)


@dataclass(eq=False, repr=False)
class UnbalancedSinkhornTransport(Transport):
    """Adaptation by unbalanced transport, for classes whose shares differ between the domains.

    `reg_m` is `sinkhorn`'s `unbalanced`, and the rest are as for `SinkhornTransport`.
    """

    reg_m: float | tuple[float, float] = 0.1
    reg_cl: float = field(default=0.0, kw_only=True)
    limit_max: float = field(default=10.0, kw_only=True)

    def _solve(self, cost: Cost, **run: Any) -> Solution:
        for penalty in self.reg_m if isinstance(self.reg_m, tuple | list) else [self.reg_m]:
            positive(penalty, "reg_m", finite=False)
        return sinkhorn(None, None, cost, self.reg_e, unbalanced=self.reg_m, **run)
