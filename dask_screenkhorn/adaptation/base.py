"""What the estimators share: their parameters, fitting, and the maps of points and labels."""

import inspect
import warnings
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal, Self, TypeAlias

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..arrays import Array
from ..costs.points.metrics import Metric
from ..costs.points.pointcloud import PointCloud
from ..costs.points.reading import are_text
from ..costs.points.scale import statistic
from ..costs.tiled import TiledCost
from ..errors import AccuracyWarning, ConvergenceWarning
from ..io.arguments import count, positive, warn_caller
from ..plans.extension import extended
from ..runtime.runner import current_runner
from ..runtime.source import Adjustment
from ..solvers.solution import Solution
from .classes import Classes
from .domains import Domain, dense_points

Data: TypeAlias = ArrayLike | None  # points or labels, which POT lets a call leave out
_LOG_NORMS = {"log": 1, "loglog": 2}
# The parts of scikit-learn that cut every fit parameter as long as X down to a fold.
_SPLITTERS = {"model_selection", "calibration", "ensemble", "feature_selection"}


class _Transformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """`set_output` wraps this `transform`, which renames its argument to X; POT's is Xs."""

    def transform(self, X: Data) -> Array:
        return self._map(X, 0)


@dataclass(eq=False, repr=False)
class Transport(_Transformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """`SinkhornTransport` describes the parameters. An estimator adds its own, and `_solve`."""

    reg_e: float = 1.0
    reg_cl: float = 0.0
    _: KW_ONLY
    Xt: Data = None
    yt: Data = None
    metric: Metric | None = None
    norm: Literal["max", "mean", "median", "log", "loglog"] | None = None
    tol: float = 1e-4
    max_iter: int = 10_000
    n_rounds: int = 10
    progress: bool | None = None
    out_of_sample_map: Literal["continuous", "ferradans"] = "continuous"
    limit_max: float = np.inf

    def _solve(self, cost: TiledCost, **run: Any) -> Solution:
        raise NotImplementedError

    def fit(self, Xs: Data = None, ys: Data = None, Xt: Data = None, yt: Data = None) -> Self:
        """Couple the source points `Xs` to the target points `Xt`, with uniform weights.

        The class penalty needs the source labels `ys`. With `yt` too, in which -1 or a missing
        value is unknown, pairs of different known classes are forbidden, or cost `limit_max`.
        """
        if Xt is None and yt is None:
            Xt, yt = self.Xt, self.yt
        elif self.Xt is not None or self.yt is not None:
            raise ValueError("give Xt and yt either to the constructor or to fit, not to both")
        if Xs is None or Xt is None:
            raise ValueError("fit needs both Xs and Xt; Xt may also be given to the constructor")
        self._check_parameters()
        if ys is None and (self.reg_cl or yt is not None):
            raise ValueError(f"{'reg_cl' if self.reg_cl else 'yt'} needs the source labels ys")
        x, y = dense_points(Xs, "Xs"), dense_points(Xt, "Xt")
        if len(x.values) == len(y.values) and self.Xt is None:
            _refuse_split_targets(type(self).__name__)
        cloud = PointCloud(x, y, self.metric, scale=None if self.norm in _LOG_NORMS else self.norm)
        source, target = Domain.of(x, y, cloud)
        # A Pipeline passes its y to every step, and several outputs are no classes.
        outputs = not self.reg_cl and yt is None and np.asarray(ys).shape[1:] not in ((), (1,))
        classes = None if ys is None or outputs else Classes.of(ys, source, "ys")
        known = classes.shared_with(yt, target) if classes and yt is not None else None
        solution = self._rounds(self._cost(cloud, known), classes)
        if known and self.limit_max == np.inf and not solution.converged:
            advice = "give limit_max a finite value, or use UnbalancedSinkhornTransport"
            warn_caller(f"if yt has more of a class than ys supplies, {advice}", ConvergenceWarning)
        self.solution_, self.n_iter_ = solution._with_labels((x.labels, y.labels)), solution.n_iter
        self._domains, self._classes = (source, target), classes
        self.xs_, self.xt_ = source.as_given(source.points), target.as_given(target.points)
        self.classes_, self.n_features_in_ = classes and classes.names, x.values.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if are_text(x.columns):
            self.feature_names_in_ = np.array(x.columns, object)
        return self

    def _check_parameters(self) -> None:
        if (kind := self.out_of_sample_map) not in ("continuous", "ferradans"):
            raise ValueError(f"out_of_sample_map is continuous or ferradans, not {kind!r}")
        if self.norm not in (None, "max", "mean", "median", *_LOG_NORMS):
            raise ValueError(f"norm is None, max, mean, median, log or loglog, not {self.norm!r}")
        positive(self.reg_e, "reg_e")
        count(self.n_rounds, "n_rounds")
        if self.reg_cl:
            positive(self.reg_cl, "reg_cl")

    def _cost(self, cloud: PointCloud, known: tuple[Array, Array] | None) -> TiledCost:
        """The cloud's cost after `norm`, raised between points of different `known` classes."""
        with current_runner(self.progress) as runner:
            cost = cloud.prepared(self.reg_e, runner)
        for _ in range(_LOG_NORMS.get(self.norm or "", 0)):
            cost = cost.adjusted(Adjustment("log1p", _log1p))
        if not known:
            return cost
        if (price := positive(self.limit_max, "limit_max", finite=False)) < np.inf:
            with current_runner(self.progress) as runner:
                price *= 1 if self.norm == "max" else statistic(cost, "max", runner)
        return cost.adjusted(Adjustment(f"labels {price}", partial(_keep_apart, price), *known))

    def _rounds(self, cost: TiledCost, classes: Classes | None) -> Solution:
        """Solve, and under a class penalty solve again with the penalty of each plan in turn."""
        solve = partial(self._solve, tol=self.tol, max_iter=self.max_iter, progress=self.progress)
        penalised, solution = cost, None
        if self.reg_cl and classes:
            classes.check_discrete()
            # A budget's error matters only in the last round, whose plan is the result.
            with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
                for _ in range(self.n_rounds - 1):
                    solution = solve(penalised, init=solution)
                    by_class = solution.push(classes.one_hot(), progress=self.progress)
                    penalty = (self.reg_cl * 0.5 / np.sqrt(by_class + 1e-3)).astype(cost.dtype)
                    adjustment = Adjustment("classes", _penalise, classes.codes, penalty)
                    penalised = cost.adjusted(adjustment)
        return solve(penalised, init=solution)

    @property
    def coupling_(self) -> da.Array:
        """The plan, as a lazy Dask array."""
        check_is_fitted(self)
        return self.solution_.plan

    # The weights are properties, since scikit-learn lets `fit` set only names that end in "_".
    mu_s = property(lambda self: self.solution_.a)
    mu_t = property(lambda self: self.solution_.b)

    def fit_transform(
        self, Xs: Data = None, ys: Data = None, Xt: Data = None, yt: Data = None
    ) -> Array:
        """`fit`, then `transform(Xs)`."""
        return self.fit(Xs, ys, Xt, yt).transform(Xs)

    def transform(self, Xs: Data = None) -> Array:
        """Map source points to the target domain, with the columns of the `Xs` that `fit` saw."""
        return super().transform(Xs)

    def inverse_transform(self, Xt: Data = None) -> Array:
        """Map target points to the source domain, in the same way."""
        return self._map(Xt, 1)

    def transform_labels(self, ys: Data = None) -> Array:
        """Each target's share of each source class, with the classes in sorted order."""
        check_is_fitted(self)
        classes = self._classes if ys is None else Classes.of(ys, self._domains[0], "ys")
        if classes is None:
            raise ValueError("pass ys, here or to fit")
        return self._mean(1, classes.one_hot())

    def inverse_transform_labels(self, yt: Data = None) -> Array:
        """Each source's share of each target class."""
        check_is_fitted(self)
        return self._mean(0, Classes.of(yt, self._domains[1], "yt").one_hot())

    def _mean(self, axis: int, values: Array) -> Array:
        """For each point of side `axis`, the plan's weighted mean of the other side's values."""
        carry = self.solution_.push if axis else self.solution_.pull
        return np.asarray(carry(values, normalize=True, progress=self.progress))

    def _map(self, given: Data, axis: int) -> Array:
        check_is_fitted(self)
        own, other = self._domains[axis], self._domains[1 - axis]
        points, coupling = own.read(given, type(self).__name__), self.solution_._coupling
        fitted = np.array_equal(points, own.points)
        if fitted or self.out_of_sample_map == "ferradans":
            mapped = other.averaged(partial(self._mean, axis))
            return own.as_given(mapped if fitted else own.move(points, mapped))
        # Where classes change the cost, a new point is taken to be of its nearest one's class.
        by_class = any(data is not None for data in coupling.tiles.matrix.extras(axis))
        like = own.nearest(points) if by_class else None
        average = partial(extended, coupling, points, axis=axis, progress=self.progress, like=like)
        return own.as_given(other.averaged(average))


def _refuse_split_targets(estimator: str) -> None:
    """Targets that were cut to a fold look like any others, so only the caller gives them away."""
    callers = (entry.frame.f_globals.get("__name__", "") for entry in inspect.stack(0))
    if any(name.split(".")[1] in _SPLITTERS for name in callers if name.startswith("sklearn.")):
        raise ValueError(
            "scikit-learn splits a fit parameter that is as long as X, so each fold would see only "
            f"some of the targets. Give them to the constructor instead: {estimator}(Xt=...)"
        )


def _log1p(tile: Array, *_: Array) -> Array:
    return np.log1p(tile)


def _keep_apart(price: float, tile: Array, rows: Array, cols: Array) -> Array:
    apart = (rows[:, None] != cols) & (rows[:, None] >= 0) & (cols >= 0)
    return np.where(apart, np.maximum(tile, price), tile)


def _penalise(tile: Array, labels: Array, penalty: Array) -> Array:
    return tile + np.ascontiguousarray(penalty.T)[labels]
