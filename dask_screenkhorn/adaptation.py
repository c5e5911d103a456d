"""Domain adaptation by transport, as scikit-learn estimators with the conventions of `ot.da`.

They need scikit-learn: the `sklearn` extra.
"""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils.validation import check_is_fitted

from .arrays import Array
from .costs.cost import Adjustment, Cost
from .costs.metrics import Metric
from .errors import AccuracyWarning
from .io.arguments import count, positive
from .io.arrays import finite_array
from .solution.solution import Solution
from .solvers.screenkhorn.solver import screenkhorn
from .solvers.sinkhorn.solver import sinkhorn
from .transport.forms import as_cost
from .transport.pointcloud import PointCloud

__all__ = ["ScreenkhornTransport", "SinkhornTransport"]

_LOG_NORMS = {"log": 1, "loglog": 2}


class _Transport(BaseEstimator):
    """What the two estimators share. They differ only in `_solve`."""

    reg_e: float
    reg_cl: float
    metric: Metric
    norm: str | None
    tol: float
    max_iter: int
    n_rounds: int
    progress: bool | None

    def _solve(self, cost: Cost, earlier: Solution | None) -> Solution:
        raise NotImplementedError

    @property
    def _run(self) -> dict[str, Any]:
        return {"tol": self.tol, "max_iter": self.max_iter, "progress": self.progress}

    def fit(self, Xs: Any = None, ys: Any = None, Xt: Any = None, yt: Any = None) -> Self:
        """Couple the source points `Xs` to the target points `Xt`, with uniform weights.

        The class penalty needs the source labels `ys`. Target labels are not supported.
        """
        if Xs is None or Xt is None:
            raise ValueError("fit needs both Xs and Xt")
        if yt is not None:
            raise ValueError("yt is not supported: these estimators use no target labels")
        if self.norm not in (None, "max", "mean", "median", *_LOG_NORMS):
            raise ValueError(f"norm is None, max, mean, median, log or loglog, not {self.norm!r}")
        reg = positive(self.reg_e, "reg_e")
        strength = positive(self.reg_cl, "reg_cl") if self.reg_cl else 0.0
        rounds = count(self.n_rounds, "n_rounds")
        if strength and ys is None:
            raise ValueError("reg_cl above 0 needs the source labels ys")
        cloud = PointCloud(
            Xs, Xt, self.metric, scale=None if self.norm in _LOG_NORMS else self.norm
        )
        classes, members = (None, None) if ys is None else _encode(ys, len(cloud.X), "ys")

        cost, _ = as_cost(cloud, reg, self.progress)
        for _ in range(_LOG_NORMS.get(self.norm or "", 0)):
            cost = cost.adjusted(Adjustment("log1p", _log1p))
        penalised, solution = cost, None
        with warnings.catch_warnings():  # only the last round's plan is of interest
            warnings.simplefilter("ignore", AccuracyWarning)
            for _ in range(rounds - 1 if strength else 0):
                solution = self._solve(penalised, solution)
                by_class = solution.push(members, progress=self.progress)
                penalty = (strength * 0.5 / np.sqrt(by_class + 1e-3)).astype(cost.dtype)
                labels = np.unique(ys, return_inverse=True)[1]
                penalised = cost.adjusted(Adjustment("classes", _penalise, labels, penalty))
        self.solution_ = self._solve(penalised, solution)
        self.xs_, self.xt_, self.classes_, self._members = cloud.X, cloud.Y, classes, members
        self.mu_s, self.mu_t = self.solution_.a, self.solution_.b
        self.n_features_in_ = cloud.X.shape[1]
        return self

    @property
    def coupling_(self) -> Any:
        """The plan, as a lazy Dask array."""
        check_is_fitted(self)
        return self.solution_.plan

    def fit_transform(
        self, Xs: Any = None, ys: Any = None, Xt: Any = None, yt: Any = None
    ) -> Array:
        """`fit`, then `transform(Xs)`."""
        return self.fit(Xs, ys, Xt, yt).transform(Xs)

    def transform(self, Xs: Any = None) -> Array:
        """Map source points to the target domain. A new one moves like the nearest fitted one."""
        check_is_fitted(self)
        return self._map(Xs, "Xs", self.xs_, partial(self.solution_.pull, self.xt_))

    def inverse_transform(self, Xt: Any = None) -> Array:
        """Map target points to the source domain, in the same way."""
        check_is_fitted(self)
        return self._map(Xt, "Xt", self.xt_, partial(self.solution_.push, self.xs_))

    def transform_labels(self, ys: Any = None) -> Array:
        """Each target's share of each source class, with the classes in sorted order."""
        check_is_fitted(self)
        members = self._members if ys is None else _encode(ys, len(self.xs_), "ys")[1]
        if members is None:
            raise ValueError("pass ys, here or to fit")
        return self.solution_.push(members, normalize=True, progress=self.progress)

    def inverse_transform_labels(self, yt: Any = None) -> Array:
        """Each source's share of each target class."""
        check_is_fitted(self)
        members = _encode(yt, len(self.xt_), "yt")[1]
        return self.solution_.pull(members, normalize=True, progress=self.progress)

    def _map(self, points: Any, name: str, fitted: Array, carry: Any) -> Array:
        if points is None:
            raise ValueError(f"pass the points to map as {name}")
        points = finite_array(points, name)
        points = points[:, None] if points.ndim == 1 else points
        if not points.size or points.shape[1:] != fitted.shape[1:]:
            raise ValueError(
                f"{name} has shape {points.shape}, but fit saw {fitted.shape[1]} features"
            )
        mapped = np.asarray(carry(normalize=True, progress=self.progress))
        if np.array_equal(points, fitted):
            return mapped
        centre = fitted.mean(axis=0, dtype=np.float64)
        nearest = pairwise_distances_argmin(points - centre, fitted - centre)
        return np.asarray(mapped[nearest] + points - fitted[nearest])


class SinkhornTransport(_Transport):
    """Adaptation by exact entropic transport.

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

    Attributes
    ----------
    solution_
        The last `Solution`, with its marginal error and status.
    coupling_, xs_, xt_, mu_s, mu_t, classes_
        The lazy plan, the fitted points, their weights, and the source classes.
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
    ) -> None:
        self.reg_e, self.reg_cl, self.metric, self.norm = reg_e, reg_cl, metric, norm
        self.tol, self.max_iter, self.n_rounds, self.progress = tol, max_iter, n_rounds, progress

    def _solve(self, cost: Cost, earlier: Solution | None) -> Solution:
        return sinkhorn(None, None, cost, self.reg_e, init=earlier, **self._run)


class ScreenkhornTransport(_Transport):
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
    ) -> None:
        self.reg_e, self.reg_cl, self.metric, self.norm = reg_e, reg_cl, metric, norm
        self.tol, self.max_iter, self.n_rounds, self.progress = tol, max_iter, n_rounds, progress
        self.ns_budget, self.nt_budget = ns_budget, nt_budget

    def _solve(self, cost: Cost, earlier: Solution | None) -> Solution:
        budgets = self.ns_budget, self.nt_budget
        return screenkhorn(None, None, cost, self.reg_e, *budgets, init=earlier, **self._run)


def _encode(labels: Any, size: int, name: str) -> tuple[Array, Array]:
    """The classes in sorted order, and a one-hot row for each point."""
    labels = np.asarray(labels)
    if labels.shape != (size,):
        raise ValueError(f"{name} must hold {size} labels, but has shape {labels.shape}")
    classes, codes = np.unique(labels, return_inverse=True)
    return classes, codes[:, None] == np.arange(len(classes))


def _log1p(tile: Array, *_: Any) -> Array:
    return np.log1p(tile)


def _penalise(tile: Array, labels: Array, penalty: Array) -> Array:
    return tile + np.ascontiguousarray(penalty.T)[labels]
