"""Speeding up the iteration on the moments by what its last steps have shown of its Jacobian."""

import numpy as np

from ...arrays import Array

MEMORY = 8  # steps that are remembered
INDEPENDENT = 0.05  # the share of a step that must lie outside the span of the later ones
FLATTEST = 2e-3  # the least curvature that is believed, which limits a step to 500 plain ones
LONGEST = 0.15  # the largest trust radius, as a share of the moments' size
SETBACK = 2.0  # a residual that grows by this factor shows that the model is wrong


class Secants:
    """Anderson's method in its first form, changed so that it leaves a saddle point.

    The plain step is the residual. Within the span of the last steps, this takes Newton's step
    with every curvature made positive. That lengthens steps along a flat valley, such as the
    turning of a round cloud, and shortens those of free marginals that swing to and fro.
    """

    def __init__(self) -> None:
        self._pairs: list[tuple[Array, Array]] = []  # changes of the point and of the residual
        self._last: tuple[Array, Array] | None = None
        self._radius, self._damping, self._leapt = LONGEST, 1.0, False

    def jump(self) -> None:
        """The next residual is that of a similar iteration, whose Jacobian is about the same."""
        self._last = None

    def step(self, residual: Array, size: float) -> Array:
        """The step to take from the point that the last one led to, given the residual there."""
        if self._last:
            taken, before = self._last
            self._pairs = [(taken, residual - before), *self._pairs[: MEMORY - 1]]
            if np.linalg.norm(residual) > SETBACK * np.linalg.norm(before) and self._leapt:
                self._pairs, self._radius = self._pairs[:1], np.linalg.norm(taken).item() / size / 3
            else:
                self._radius = min(1.5 * self._radius, LONGEST)
        step = self._newton(residual, self._radius * size)
        self._last = step, residual
        return step

    def _newton(self, residual: Array, radius: float) -> Array:
        basis, images = self._model(len(residual))
        if not len(basis):
            return self._damping * residual
        values, vectors = np.linalg.eig(-basis @ images.T)
        steepest = max(float(np.abs(values).max()), 1.0)
        self._damping = min(1 / steepest, 1.5 * self._damping)
        values = np.maximum(np.abs(values.real), FLATTEST) + 1j * values.imag
        along = np.linalg.lstsq(vectors, basis @ residual)[0] / values
        along = (vectors @ along).real
        length, plain = float(np.linalg.norm(along)), float(np.linalg.norm(residual))
        along *= min(1.0, max(radius, self._damping * plain) / (length or 1.0))
        self._leapt = bool(np.linalg.norm(along) > plain)
        rest = residual + along @ images
        return np.asarray(along @ basis + self._damping * (rest - (basis @ rest) @ basis))

    def _model(self, size: int) -> tuple[Array, Array]:
        """An orthonormal basis of the last steps, newest first, and the Jacobian applied to it."""
        basis, images = np.empty((2, 0, size))
        for step, change in self._pairs:
            shares = basis @ step
            rest = step - shares @ basis
            if (length := np.linalg.norm(rest)) > INDEPENDENT * np.linalg.norm(step):
                images = np.vstack([images, (change - shares @ images) / length])
                basis = np.vstack([basis, rest / length])
        return basis, images
