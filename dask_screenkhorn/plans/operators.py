"""A plan as a SciPy `LinearOperator`."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator

from ..arrays import Array


class PlanOperator(LinearOperator, ABC):
    """A matrix that is applied by position, to all the columns of a product at once.

    It is a subclass because `aslinearoperator` multiplies any other object column by column, which
    would take a pass for each.
    """

    shape: tuple[int, int]

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__(np.dtype(np.float64), shape)

    @abstractmethod
    def _times(self, matrix: Array, axis: int) -> Array:
        """The product with a real matrix for axis 0, and the transpose's for axis 1."""

    def _matmat(self, matrix: Any) -> Array:
        return self._times_any(matrix, 0)

    def _rmatmat(self, matrix: Any) -> Array:
        return self._times_any(matrix, 1)

    def _rmatvec(self, vector: Any) -> Array:
        return self._times_any(vector.reshape(-1, 1), 1)

    def _times_any(self, matrix: Any, axis: int) -> Array:
        matrix = matrix.toarray() if issparse(matrix) else np.asarray(matrix)
        if matrix.dtype.kind != "c":
            return self._times(matrix, axis)
        real, imaginary = np.hsplit(self._times(np.hstack([matrix.real, matrix.imag]), axis), 2)
        return real + 1j * imaginary
