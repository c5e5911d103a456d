"""A step for both potentials, from solving the transport problem on a sparse sketch of the plan."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Array
from ...kernels.sparse import Sparse, dot, gram, transposed_dot
from ...transport.logs import capped_exp
from .dual import Iterate, reward, softness
from .sampling import Sampler

RESCALE_SWEEPS = 2
NEWTON_STEPS, CG_STEPS = 12, 200
FORCING = 0.02  # of the present error: how well the sketch's problem is solved
FAR = 20.0  # nats: the part of a marginal's error beyond this is mended without the sketch
CLOSE = 0.7  # a sketch that holds this share of a marginal is taken to hold all of it
ENOUGH = 8.0  # expected entries; the sketch of a point with fewer is trusted only in part
TINY = 1e-130


@dataclass(frozen=True)
class Model:
    """diag(p) S diag(q) + left rightᵀ, which stands in for the plan."""

    S: Sparse
    p: Array
    q: Array
    left: Array
    right: Array

    @classmethod
    def fit(cls, S: Sparse, sums: list[Array], trust: list[Array], floor: float) -> "Model":
        """Rescale a sketch toward the `trust`ed share of the true marginals.

        What it misses goes in the rank-one term, with a `floor` share of the mass that keeps every
        point joined to every other.
        """
        (rows, cols), q = sums, np.ones(S.width)
        for _ in range(RESCALE_SWEEPS):
            p = np.clip(trust[0] * rows / (dot(S, q) + TINY), 1e-30, 2)
            col_sums = transposed_dot(S, p, False)
            q = np.clip(trust[1] * cols / (col_sums + TINY), 1e-30, 2)
        # A small miss is noise. In the rank-one term it would pass for a long-range link.
        left = np.maximum(rows - p * dot(S, q) / CLOSE, 0) + floor * rows
        right = np.maximum(cols - q * col_sums / CLOSE, 0) + floor * cols
        mass = max(left.sum(), right.sum())
        left += (mass - left.sum()) * rows / rows.sum()
        right += (mass - right.sum()) * cols / cols.sum()
        return cls(S, p, q, left / mass, right)

    def dot(self, y: Array) -> Array:
        return self.p * dot(self.S, self.q * y) + self.left * (self.right @ y)

    def transposed_dot(self, x: Array) -> Array:
        return self.q * transposed_dot(self.S, self.p * x, False) + self.right * (self.left @ x)

    def gram(self, weights: Array, y: Array) -> Array:
        """Mᵀ diag(weights) M y."""
        offsets = self.left / self.p * (self.right @ y)
        x, out = gram(self.S, self.q * y, offsets, weights * self.p**2)
        return self.q * out + self.right * (self.left @ (x / self.p))

    def gram_diagonal(self, weights: Array) -> Array:
        """The same matrix's diagonal, less the rank-one term's part."""
        return self.q**2 * transposed_dot(self.S, weights * self.p**2, True)


@dataclass(frozen=True)
class _Trial:
    """The model scaled by exp(x) and exp(y), where x makes its rows exact."""

    x: Array
    y: Array
    rows: Array
    cols: Array
    targets: Array  # of the columns
    value: float

    @property
    def error(self) -> float:
        return float(np.abs(self.cols - self.targets).sum())


class _SketchProblem:
    """The model's dual, as a function of the column step alone."""

    def __init__(self, model: Model, log_targets: list[Array], soft: tuple[float, float]) -> None:
        self.model, self.log_targets, self.soft = model, log_targets, soft

    def at(self, y: Array) -> _Trial:
        (log_a, log_b), (first, second) = self.log_targets, self.soft
        sums = self.model.dot(ey := np.exp(y))
        x = (log_a - np.log(sums)) / (1 + first)
        rows, cols = np.exp(x) * sums, ey * self.model.transposed_dot(np.exp(x))
        value = rows.sum() - reward(log_a, first, x) - reward(log_b, second, y)
        return _Trial(x, y, rows, cols, capped_exp(log_b - second * y), value)

    def sinkhorn(self, trial: _Trial) -> Array:
        wanted = self.log_targets[1] - self.soft[1] * trial.y
        return trial.y + (wanted - np.log(trial.cols + TINY**2)) / (1 + self.soft[1])

    def newton(self, trial: _Trial, free: Array, reach: float, goal: float) -> Array:
        """A Newton direction on the free columns, by preconditioned conjugate gradients.

        The Hessian is a graph Laplacian, so adding |gradient|/reach to its diagonal keeps every
        component of the direction within `reach`.
        """
        residual = np.where(free, trial.targets - trial.cols, 0)
        ey, weights = np.exp(trial.y), np.exp(2 * trial.x - np.log(trial.rows)) / (1 + self.soft[0])
        diagonal = (
            trial.cols * (1 + 1e-12) + self.soft[1] * trial.targets + np.abs(residual) / reach
        )
        scaling = diagonal - ey**2 * self.model.gram_diagonal(weights)
        scaling = free / np.maximum(scaling, 1e-9 * diagonal + TINY**2)
        step, direction = np.zeros_like(ey), scaling * residual
        size = residual @ direction
        for _ in range(CG_STEPS):
            image = free * (diagonal * direction - ey * self.model.gram(weights, ey * direction))
            if not (curvature := direction @ image) > 0:
                break
            step += size / curvature * direction
            residual -= size / curvature * image
            if np.abs(residual).sum() <= goal:
                break
            size, before = residual @ (scaled := scaling * residual), size
            direction = scaled + size / before * direction
        return step


def sketch_step(point: Iterate, radius: float, sampler: Sampler) -> tuple[Array, Array, bool]:
    """Changes to f and g, and whether the box of this radius around Sinkhorn's step held them in.

    The model is asked for the same relative change in its marginals as the plan needs, so the
    step is exactly zero at the optimum however noisy the sketch is.
    """
    soft, sketch = softness(point.problem), point.sums.sketch
    assert sketch is not None
    rows, cols = (np.exp(np.clip(x - point.log_unit, -100, 100)) for x in point.log_marginals)
    trust = [
        np.minimum(x * rate / ENOUGH, 1)
        for x, rate in zip((rows, cols), sampler.in_use, strict=True)
    ]
    floor = 1e-6 * min(point.error, 1) * np.exp(-sampler.depth)
    model = Model.fit(sketch, [rows, cols], trust, floor)
    own = model.dot(np.ones(len(cols))), model.transposed_dot(np.ones(len(rows)))
    needed = [t - x for t, x in zip(point.log_targets, point.log_marginals, strict=True)]
    near = [np.clip(change, -FAR, FAR) for change in needed]
    targets = [np.log(sums) + change for sums, change in zip(own, near, strict=True)]
    targets[1] += np.log(np.exp(targets[0]).sum() / np.exp(targets[1]).sum())

    problem = _SketchProblem(model, targets, soft)
    centre = problem.sinkhorn(problem.at(np.zeros(len(cols))))
    low, high = centre - radius, centre + radius
    trial = _descend(problem, problem.at(centre), low, high, FORCING * min(point.error, 1))
    y = np.clip(problem.sinkhorn(trial), low, high)  # settles the columns too light to count
    x = (targets[0] - np.log(model.dot(np.exp(y)))) / (1 + soft[0])
    beyond = [(whole - part) / (1 + s) for whole, part, s in zip(needed, near, soft, strict=True)]
    return x + beyond[0], y + beyond[1], bool(np.abs(y - centre).max() > 0.99 * radius)


def _descend(
    problem: _SketchProblem, trial: _Trial, low: Array, high: Array, goal: float
) -> _Trial:
    """Projected Newton steps with a backtracking line search."""
    reach = 2.0
    for _ in range(NEWTON_STEPS):
        gradient = trial.cols - trial.targets
        free = np.where(gradient > 0, trial.y > low, trial.y < high)
        if (error := np.abs(gradient[free]).sum()) <= goal:
            break
        step = problem.newton(trial, free, reach, max(goal / 2, error * min(0.2, error)))
        for length in 0.25 ** np.arange(5):
            new = problem.at(np.clip(trial.y + length * step, low, high))
            noise = 1e-14 * (1 + abs(trial.value))
            if new.value < trial.value - noise or (
                new.value < trial.value + noise and new.error < trial.error
            ):
                break
        else:
            break
        trial, reach = new, min(reach * 3, 1e3) if length == 1 else max(reach * length, 1.0)
    return trial
