"""The rigid motion that a plan implies: the Procrustes problem, with the plan as its weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import AccuracyWarning
from ..io.arguments import warn_caller
from ..io.arrays import finite_array
from ..io.labels import SIDES, aligned
from ..problem import Problem
from .images import as_rows

FLAT = 1e-9  # of the clouds' spread: a smaller covariance is rounding, and fixes no direction


@dataclass(frozen=True, eq=False)
class RigidMotion:
    """The map x → rotation @ x + translation, which takes the sources onto their targets.

    `residual` is the root of the mean, under the plan, of the squared distance from a moved source
    to its target. It includes the plan's own blur. `mirrored` says whether the plan fits a
    reflection better than any rotation.
    """

    rotation: Array
    translation: Array
    residual: float
    mirrored: bool

    @property
    def angle(self) -> float:
        """In the plane, the degrees by which the first axis turns toward the second."""
        if len(self.rotation) != 2:
            raise ValueError(f"a motion in {len(self.rotation)} dimensions has no single angle")
        return float(np.degrees(np.arctan2(self.rotation[1, 0], self.rotation[0, 0])))

    def apply(self, points: Any) -> Array:
        """Move points, which are given as rows."""
        array = finite_array(points, "points")
        if array.shape[-1:] != self.translation.shape:
            raise ValueError(
                f"points must have {len(self.translation)} columns, but has shape {array.shape}"
            )
        return np.asarray(array @ self.rotation.T + self.translation)


def fit(
    problem: Problem, masses: Array, mean: Callable[[Array], Array], X: Any, Y: Any, reflect: bool
) -> RigidMotion:
    """Minimise Σ P_ij |R x_i + t - y_j|². `masses` is P1, and `mean` is P y / P1."""
    Y = _with_columns_of(X, Y)
    x, y = _coordinates(problem, X, 0), _coordinates(problem, Y, 1)
    if x.shape[1] != y.shape[1]:
        raise ValueError(
            f"X has {x.shape[1]} columns and Y has {y.shape[1]}; a rigid motion stays in one space"
        )
    shares, origin = masses / masses.sum(), problem.b @ y / problem.b.sum()
    y = y - origin  # or the squares would lose a small cloud that lies far from 0
    means = mean(np.column_stack([y, np.square(y).sum(axis=1)]))
    start, end = shares @ x, shares @ means[:, :-1]
    x = x - start
    spread = shares @ np.square(x).sum(axis=1) + shares @ means[:, -1] - end @ end
    left, strengths, right = np.linalg.svd((means[:, :-1] - end).T @ (shares[:, None] * x))
    mirrored = bool(np.linalg.det(left @ right) < 0 and strengths[-1] > FLAT * spread)
    if np.linalg.det(left @ right) < 0 and not (mirrored and reflect):
        left[:, -1], strengths[-1] = -left[:, -1], -strengths[-1]
    if len(strengths) > 1 and strengths[-2:].sum() <= FLAT * spread:
        warn_caller(
            "many rotations fit this plan equally well, and this is one of them. Its points lie on "
            "a line, or reg is too large, or it is a mirror image, which needs reflect=True",
            AccuracyWarning,
        )
    rotation, residual = left @ right, max(spread - 2 * strengths.sum(), 0) ** 0.5
    return RigidMotion(rotation, origin + end - rotation @ start, float(residual), mirrored)


def _with_columns_of(X: Any, Y: Any) -> Any:
    """Pair the columns of two frames by name, if they have the same names."""
    ours, theirs = (list(getattr(own, "columns", ())) for own in (X, Y))
    return Y[ours] if ours != theirs and set(ours) == set(theirs) else Y


def _coordinates(problem: Problem, points: Any, axis: int) -> Array:
    name, size = "XY"[axis], problem.shape[axis]
    points = as_rows(points, problem, axis, name)[0]
    array = finite_array(aligned(points, problem.labels[axis], name, SIDES[axis]), name)
    if array.ndim not in (1, 2) or len(array) != size or not array.size:
        raise ValueError(
            f"{name} must have a row of coordinates for each of the {size} {SIDES[axis]}s, but has "
            f"shape {array.shape}"
        )
    return array.reshape(size, -1).astype(np.float64)
