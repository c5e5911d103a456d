"""The two estimators: fitting, with the rounds of the class penalty, and the maps."""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..arrays import Array
from ..costs.cost import Adjustment, Cost
from ..costs.metrics import Metric
from ..costs.points import Points
from ..errors import AccuracyWarning
from ..io.arguments import count, positive
from ..solution.solution import Solution
from ..solvers.screenkhorn.solver import screenkhorn
from ..solvers.sinkhorn.solver import sinkhorn
from ..transport.forms import as_cost
from ..transport.pointcloud import PointCloud
from .classes import Classes, encode
from .domains import Domain, dense_points, domains

_LOG_NORMS = {"log": 1, "loglog": 2}


class _Framed(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """`set_output` wraps this `transform`, and renames its argument to X in doing so."""

    def transform(self, X: Any) -> Any:
        return self._map(X, 0)


class _Transport(_Framed, auto_wrap_output_keys=None):  # type: ignore[call-arg]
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
        points = dense_points(Xs, "Xs"), dense_points(Xt, "Xt")
        scale = None if self.norm in _LOG_NORMS else self.norm
        cloud = PointCloud(*points, self.metric, scale=scale)
        sides = domains(points, cloud)
        # A Pipeline passes its y to every step, and several outputs are no classes.
        unused = ys is None or (not strength and np.asarray(ys).shape[1:] not in ((), (1,)))
        classes = None if unused else encode(ys, sides[0], "ys")
        self.solution_ = self._rounds(cloud, reg, strength, rounds, classes)
        self._domains, self._classes = sides, classes
        self.xs_, self.xt_ = (side.as_given(side.points) for side in sides)
        self.classes_ = classes.names if classes else None
        self.n_iter_ = self.solution_.n_iter
        self._name_features(points[0])
        return self

    def _name_features(self, source: Points) -> None:
        self.n_features_in_ = source.values.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if source.columns and all(isinstance(name, str) for name in source.columns):
            self.feature_names_in_ = np.array(source.columns, object)

    def _rounds(
        self, cloud: PointCloud, reg: float, strength: float, rounds: int, classes: Classes | None
    ) -> Solution:
        cost, _ = as_cost(cloud, reg, self.progress)
        for _ in range(_LOG_NORMS.get(self.norm or "", 0)):
            cost = cost.adjusted(Adjustment("log1p", _log1p))
        penalised, solution = cost, None
        if strength and classes:
            classes.check_discrete()
            with warnings.catch_warnings():  # only the last round's plan is of interest
                warnings.simplefilter("ignore", AccuracyWarning)
                for _ in range(rounds - 1):
                    solution = self._solve(penalised, solution)
                    by_class = solution.push(classes.one_hot(), progress=self.progress)
                    penalty = (strength * 0.5 / np.sqrt(by_class + 1e-3)).astype(cost.dtype)
                    adjustment = Adjustment("classes", _penalise, classes.codes, penalty)
                    penalised = cost.adjusted(adjustment)
        return self._solve(penalised, solution)._with_labels(cloud._labels)

    @property
    def coupling_(self) -> Any:
        """The plan, as a lazy Dask array."""
        check_is_fitted(self)
        return self.solution_.plan

    @property
    def mu_s(self) -> Array:
        """The sources' weights."""
        check_is_fitted(self)
        return self.solution_.a

    @property
    def mu_t(self) -> Array:
        """The targets' weights."""
        check_is_fitted(self)
        return self.solution_.b

    def fit_transform(self, Xs: Any = None, ys: Any = None, Xt: Any = None, yt: Any = None) -> Any:
        """`fit`, then `transform(Xs)`."""
        return self.fit(Xs, ys, Xt, yt).transform(Xs)

    def transform(self, Xs: Any = None) -> Any:
        """Map source points to the target domain. A new one moves like the nearest fitted one.

        Columns are paired by name, and the result's are those of the `Xs` that `fit` saw.
        """
        return super().transform(Xs)

    def inverse_transform(self, Xt: Any = None) -> Array:
        """Map target points to the source domain, in the same way."""
        return self._map(Xt, 1)

    def transform_labels(self, ys: Any = None) -> Array:
        """Each target's share of each source class, with the classes in sorted order."""
        check_is_fitted(self)
        classes = self._classes if ys is None else encode(ys, self._domains[0], "ys")
        if classes is None:
            raise ValueError("pass ys, here or to fit")
        return np.asarray(self.solution_.push(classes.one_hot(), True, progress=self.progress))

    def inverse_transform_labels(self, yt: Any = None) -> Array:
        """Each source's share of each target class."""
        check_is_fitted(self)
        classes = encode(yt, self._domains[1], "yt")
        return np.asarray(self.solution_.pull(classes.one_hot(), True, progress=self.progress))

    def _map(self, points: Any, axis: int) -> Array:
        check_is_fitted(self)
        own: Domain = self._domains[axis]
        points = own.read(points, type(self).__name__)
        carry = (self.solution_.pull, self.solution_.push)[axis]
        average = partial(carry, normalize=True, progress=self.progress)
        return own.as_given(own.move(points, self._domains[1 - axis].averaged(average)))


class SinkhornTransport(_Transport):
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


def _log1p(tile: Array, *_: Any) -> Array:
    return np.log1p(tile)


def _penalise(tile: Array, labels: Array, penalty: Array) -> Array:
    return tile + np.ascontiguousarray(penalty.T)[labels]
