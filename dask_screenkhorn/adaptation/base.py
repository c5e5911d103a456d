"""What the estimators share: fitting, with the rounds of the class penalty, and the maps."""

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
from ..errors import AccuracyWarning, ConvergenceWarning
from ..io.arguments import count, positive, warn_caller
from ..solution.extension import extended
from ..solution.solution import Solution
from ..transport.forms import as_cost
from ..transport.pointcloud import PointCloud
from ..transport.statistics import statistic
from .classes import Classes, encode, known_codes
from .domains import Domain, dense_points, domains

_LOG_NORMS = {"log": 1, "loglog": 2}


class _Framed(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """`set_output` wraps this `transform`, and renames its argument to X in doing so."""

    def transform(self, X: Any) -> Any:
        return self._map(X, 0)


class Transport(_Framed, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """An estimator supplies its parameters and `_solve`."""

    reg_e: float
    reg_cl: float
    metric: Metric
    norm: str | None
    tol: float
    max_iter: int
    n_rounds: int
    progress: bool | None
    out_of_sample_map = "ferradans"  # also for an estimator that an earlier release pickled
    limit_max = np.inf

    def _solve(self, cost: Cost, earlier: Solution | None) -> Solution:
        raise NotImplementedError

    @property
    def _run(self) -> dict[str, Any]:
        return {"tol": self.tol, "max_iter": self.max_iter, "progress": self.progress}

    def fit(self, Xs: Any = None, ys: Any = None, Xt: Any = None, yt: Any = None) -> Self:
        """Couple the source points `Xs` to the target points `Xt`, with uniform weights.

        The class penalty needs the source labels `ys`. With `yt` too, in which -1 or a missing
        value is unknown, pairs of different known classes are forbidden, or cost `limit_max`.
        """
        if Xs is None or Xt is None:
            raise ValueError("fit needs both Xs and Xt")
        if yt is not None and ys is None:
            raise ValueError("yt needs the source labels ys")
        if self.out_of_sample_map not in ("continuous", "ferradans"):
            raise ValueError(
                f"out_of_sample_map is continuous or ferradans, not {self.out_of_sample_map!r}"
            )
        if self.norm not in (None, "max", "mean", "median", *_LOG_NORMS):
            raise ValueError(f"norm is None, max, mean, median, log or loglog, not {self.norm!r}")
        positive(self.reg_e, "reg_e")
        strength = positive(self.reg_cl, "reg_cl") if self.reg_cl else 0.0
        rounds = count(self.n_rounds, "n_rounds")
        if strength and ys is None:
            raise ValueError("reg_cl above 0 needs the source labels ys")
        points = dense_points(Xs, "Xs"), dense_points(Xt, "Xt")
        scale = None if self.norm in _LOG_NORMS else self.norm
        cloud = PointCloud(*points, self.metric, scale=scale)
        sides = domains(points, cloud)
        # A Pipeline passes its y to every step, and several outputs are no classes.
        unused = ys is None or (
            not strength and yt is None and np.asarray(ys).shape[1:] not in ((), (1,))
        )
        classes = None if unused else encode(ys, sides[0], "ys")
        cost = self._cost(
            cloud, known_codes(yt, sides[1], classes) if classes and yt is not None else None
        )
        self.solution_ = self._rounds(cost, strength, rounds, classes)._with_labels(cloud._labels)
        if yt is not None and self.solution_.status.startswith("infeasible"):
            warn_caller(
                "some class has more weight among the labelled targets than its sources can "
                "supply. Give limit_max a finite value, or use UnbalancedSinkhornTransport",
                ConvergenceWarning,
            )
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

    def _cost(self, cloud: PointCloud, known: tuple[Array, Array] | None) -> Cost:
        cost, _ = as_cost(cloud, self.reg_e, self.progress)
        for _ in range(_LOG_NORMS.get(self.norm or "", 0)):
            cost = cost.adjusted(Adjustment("log1p", _log1p))
        if not known:
            return cost
        if (price := positive(self.limit_max, "limit_max", finite=False)) < np.inf:
            price *= 1 if self.norm == "max" else statistic(cost, "max", self.progress)[0]
        return cost.adjusted(Adjustment(f"labels {price}", partial(_keep_apart, price), *known))

    def _rounds(
        self, cost: Cost, strength: float, rounds: int, classes: Classes | None
    ) -> Solution:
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
        return self._solve(penalised, solution)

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
        """Map source points to the target domain. `out_of_sample_map` says how new ones go.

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
        other, coupling = self._domains[1 - axis], self.solution_._coupling
        fitted = np.array_equal(points, own.points)
        if fitted or self.out_of_sample_map == "ferradans":
            carry = (self.solution_.pull, self.solution_.push)[axis]
            mapped = other.averaged(partial(carry, normalize=True, progress=self.progress))
            return own.as_given(mapped if fitted else own.move(points, mapped))
        # Where classes change the cost, a new point is taken to be of its nearest one's class.
        like = (
            own.nearest(points) if any(x is not None for x in coupling.cost.extras(axis)) else None
        )
        average = partial(extended, coupling, points, axis=axis, progress=self.progress, like=like)
        return own.as_given(other.averaged(average))


def _log1p(tile: Array, *_: Any) -> Array:
    return np.log1p(tile)


def _keep_apart(price: float, tile: Array, rows: Array, cols: Array) -> Array:
    apart = (rows[:, None] != cols) & (rows[:, None] >= 0) & (cols >= 0)
    return np.where(apart, np.maximum(tile, price), tile)


def _penalise(tile: Array, labels: Array, penalty: Array) -> Array:
    return tile + np.ascontiguousarray(penalty.T)[labels]
