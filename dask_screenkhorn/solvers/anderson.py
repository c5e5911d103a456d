"""Anderson's acceleration of a fixed-point iteration."""

import numpy as np

from ..arrays import Array


class Anderson:
    """Mixes the last few steps so that their residuals cancel as nearly as they can.

    The last axis of each array is one problem's vector. Any others are independent problems.
    """

    def __init__(self, shape: tuple[int, ...], memory: int) -> None:
        self._images, self._residuals = np.zeros((2, *shape[:-1], memory, shape[-1]))
        self._gram = np.zeros((*shape[:-1], memory, memory)) + np.eye(memory)
        self._held = np.zeros((*shape[:-1], memory, 1))  # 1 in each slot that is in use
        self._memory, self._turn = memory, 0

    @property
    def is_empty(self) -> Array:
        return np.asarray(~self._held.any(axis=(-1, -2)))

    def mix(self, image: Array, residual: Array) -> Array:
        """The next point, given where the plain step from this one leads, and its residual."""
        slot, self._turn = self._turn % self._memory, self._turn + 1
        self._images[..., slot, :], self._residuals[..., slot, :] = image, residual
        products = (self._residuals @ residual[..., None])[..., 0]
        products[..., slot] = products[..., slot] * (1 + 1e-9) + 1e-290
        self._gram[..., slot, :] = self._gram[..., slot] = products
        self._held[..., slot, :] = 1
        shares = np.linalg.solve(self._gram, self._held).mT
        return np.asarray((shares / shares.sum(-1, keepdims=True) @ self._images)[..., 0, :])

    def forget(self, which: Array | bool = True) -> None:
        """Start these problems afresh."""
        self._held[which] = self._residuals[which] = self._images[which] = 0
        self._gram[which] = np.eye(self._memory)


class AscentGuard:
    """Anderson's steps for an iteration that never lowers its dual.

    A problem whose dual has fallen goes back to `safe`, which is its last plain step.
    """

    def __init__(self, start: Array, memory: int) -> None:
        self.safe, self._best = start, np.full(len(start), -np.inf)
        self._mixer = Anderson(start.shape, memory)

    def next(self, image: Array, residual: Array, dual: Array) -> Array:
        good = (dual >= self._best - 1e-14 * np.abs(self._best)) | self._mixer.is_empty
        if good.all():
            self.safe, self._best = image, dual
            return self._mixer.mix(image, residual)
        self.safe = np.where(good[:, None], image, self.safe)
        self._best = np.where(good, dual, self._best)
        mixed = self._mixer.mix(self.safe, np.where(good[:, None], residual, 0))
        self._mixer.forget(~good)
        return np.where(good[:, None], mixed, self.safe)
