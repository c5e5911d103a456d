"""Anderson's acceleration of an iteration that never lowers its dual, for many problems at once."""

import numpy as np

from ...arrays import Array


class Anderson:
    """Each problem is a row. One whose dual has fallen goes back to its last plain step."""

    def __init__(self, start: Array, memory: int) -> None:
        count, size = start.shape
        self.safe, self._best, self._turn = start, np.full(count, -np.inf), 0
        self._images, self._residuals = np.zeros((2, count, memory, size))
        self._gram, self._held = np.zeros((count, memory, memory)), np.zeros((count, memory), bool)

    def next(self, image: Array, residual: Array, dual: Array) -> Array:
        """Where to go from a point that has this dual, and whose plain step leads to `image`."""
        good = (dual >= self._best - 1e-14 * np.abs(self._best)) | ~self._held.any(axis=1)
        slot, self._turn = self._turn % self._held.shape[1], self._turn + 1
        if not good.all():
            image = np.where(good[:, None], image, self.safe)
            residual = np.where(good[:, None], residual, 0)
        self.safe, self._best = image, np.where(good, dual, self._best)
        self._images[:, slot], self._residuals[:, slot] = image, residual
        self._held[:, slot], self._held[~good] = True, False
        products = (self._residuals @ residual[:, :, None])[..., 0]
        self._gram[:, slot], self._gram[:, :, slot] = products, products
        held, diagonal = self._held, np.arange(self._held.shape[1])
        sizes = np.sqrt(np.where(held, self._gram[:, diagonal, diagonal], 1) + 1e-300)
        gram = self._gram * (held / sizes)[:, :, None] * (held / sizes)[:, None]
        gram[:, diagonal, diagonal] = 1 + 1e-9
        ones = held * sizes.min(axis=1, keepdims=True) / sizes  # in the units of that matrix
        mix = np.linalg.solve(gram, ones[..., None])[..., 0] / sizes
        mix[~good, slot] = 1
        return np.asarray(((mix / mix.sum(axis=1, keepdims=True))[:, None] @ self._images)[:, 0])
