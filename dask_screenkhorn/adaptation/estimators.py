"""The estimators, which differ in their solver."""

import math

from ..costs.cost import Cost
from ..costs.metrics import Metric
from ..io.arguments import positive
from ..solution.solution import Solution
from ..solvers.screenkhorn.solver import screenkhorn
from ..solvers.sinkhorn.solver import sinkhorn
from .base import Transport


class SinkhornTransport(Transport):
    """Adaptation by entropic transport, solved to convergence.

    Parameters
    ----------
    reg_e
        The entropic regularisation.
    reg_cl
        Above 0, the Lp-L1 penalty of Courty et al. 2017, which sends each target mass from few
        classes: `n_rounds` solves on M + reg_cl · 0.5/√(S[class(i), j] + 1e-3), where S is the
        last plan summed by source class.
    metric
        As for `PointCloud`.
    norm
        Divide the cost by its "max", "mean" or "median", or take its "log" (of 1 + M) or "loglog".
    tol, max_iter, progress
        As for `sinkhorn`, for each solve.
    out_of_sample_map
        How a point that `fit` did not see is mapped: "continuous" is `Solution.transform`, and with
        "ferradans" it moves like the nearest fitted point.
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

    def __init__(
        self,
        reg_e: float = 1.0,
        reg_cl: float = 0.0,
        *,
        metric: Metric = "sqeuclidean",
        norm: str | None = None,
        tol: float = 1e-4,
        max_iter: int = 10_000,
        n_rounds: int = 10,
        progress: bool | None = None,
        out_of_sample_map: str = "ferradans",
        limit_max: float = math.inf,
    ) -> None:
        self.out_of_sample_map, self.limit_max = out_of_sample_map, limit_max
        self.reg_e, self.reg_cl, self.metric, self.norm = reg_e, reg_cl, metric, norm
        self.tol, self.max_iter, self.n_rounds, self.progress = tol, max_iter, n_rounds, progress

    def _solve(self, cost: Cost, earlier: Solution | None) -> Solution:
        return sinkhorn(None, None, cost, self.reg_e, init=earlier, **self._run)


class ScreenkhornTransport(Transport):
    """Adaptation by Screenkhorn, whose plan is approximate.

    `ns_budget` and `nt_budget` are as for `screenkhorn`, and the rest as for `SinkhornTransport`.

    With `reg_cl`, pass `nt_budget=1.0`. A screened target that gets too much mass gets a lower
    penalty, and so still more in the next round, until the plan collapses onto a few targets.
    """

    def __init__(
        self,
        reg_e: float = 1.0,
        reg_cl: float = 0.0,
        *,
        ns_budget: int | float | None = None,
        nt_budget: int | float | None = None,
        metric: Metric = "sqeuclidean",
        norm: str | None = None,
        tol: float = 1e-4,
        max_iter: int = 10_000,
        n_rounds: int = 10,
        progress: bool | None = None,
        out_of_sample_map: str = "ferradans",
        limit_max: float = math.inf,
    ) -> None:
        self.out_of_sample_map, self.limit_max = out_of_sample_map, limit_max
        self.reg_e, self.reg_cl, self.metric, self.norm = reg_e, reg_cl, metric, norm
        self.tol, self.max_iter, self.n_rounds, self.progress = tol, max_iter, n_rounds, progress
        self.ns_budget, self.nt_budget = ns_budget, nt_budget

    def _solve(self, cost: Cost, earlier: Solution | None) -> Solution:
        budgets = self.ns_budget, self.nt_budget
        return screenkhorn(None, None, cost, self.reg_e, *budgets, init=earlier, **self._run)


class UnbalancedSinkhornTransport(Transport):
    """Adaptation by unbalanced transport, for classes whose shares differ between the domains.

    `reg_m` is `sinkhorn`'s `unbalanced`, and the rest are as for `SinkhornTransport`.
    """

    def __init__(
        self,
        reg_e: float = 1.0,
        reg_m: float | tuple[float, float] = 0.1,
        *,
        reg_cl: float = 0.0,
        metric: Metric = "sqeuclidean",
        norm: str | None = None,
        tol: float = 1e-4,
        max_iter: int = 10_000,
        n_rounds: int = 10,
        progress: bool | None = None,
        out_of_sample_map: str = "continuous",
        limit_max: float = 10.0,
    ) -> None:
        self.reg_e, self.reg_m, self.reg_cl = reg_e, reg_m, reg_cl
        self.metric, self.norm = metric, norm
        self.tol, self.max_iter, self.n_rounds, self.progress = tol, max_iter, n_rounds, progress
        self.out_of_sample_map, self.limit_max = out_of_sample_map, limit_max

    def _solve(self, cost: Cost, earlier: Solution | None) -> Solution:
        for penalty in self.reg_m if isinstance(self.reg_m, tuple | list) else [self.reg_m]:
            positive(penalty, "reg_m", finite=False)
        return sinkhorn(
            None, None, cost, self.reg_e, unbalanced=self.reg_m, init=earlier, **self._run
        )
