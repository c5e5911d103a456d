"""`Kernel`: a Gibbs kernel in place of a cost."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..io.labels import UNLABELLED
from ..io.location import Options
from .cost import Adjustment, Cost
from .opening import open_matrix


class Kernel:
    """A kernel matrix in place of a cost: M = -reg * log K, so a zero forbids a pair.

    `K` and the options are as for `open_cost`. Prefer the cost where you have it: a kernel
    underflows to zero beyond M/reg = 87 in float32 and 708 in float64.
    """

    def __init__(
        self,
        K: Any,
        *,
        component: str | None = None,
        storage_options: Options = None,
        missing_chunks: str = "error",
    ) -> None:
        self._matrix, details = open_matrix(K, component, storage_options, missing_chunks)
        if details.get("holds") == "cost":
            raise ValueError("this store holds a cost, not a kernel; pass it without Kernel")
        self.shape, self.dtype = self._matrix.shape, self._matrix.dtype
        self._labels = getattr(self._matrix, "_labels", UNLABELLED)
        self.reg: float | None = details.get("reg")

    def _cost(self, reg: float) -> Cost:
        reg = reg or self.reg or 1.0  # an unregularised plan is the same in any unit of cost
        if self.reg is not None and not math.isclose(reg, self.reg, rel_tol=1e-9):
            raise ValueError(
                f"this kernel was made with reg={self.reg}, and its plan is the one for that "
                f"value, not for reg={reg}; pass reg={self.reg} or solve from the cost"
            )
        n, m = self.shape
        adjustment = Adjustment(f"kernel {reg}", partial(_to_cost, reg), np.arange(n), np.arange(m))
        recipe = self._matrix.recipe and {**self._matrix.recipe, "kernel": True}
        return replace(self._matrix.adjusted(adjustment), recipe=recipe)

    def __repr__(self) -> str:
        return f"Kernel({self.shape[0]} × {self.shape[1]}, {self.dtype})"


def _to_cost(reg: float, K: Array, rows: Array, cols: Array) -> Array:
    if not (K.min() >= 0 and K.max() < np.inf):
        i, j = np.argwhere(~((K >= 0) & (np.inf > K)))[0]
        raise ValueError(
            f"K[{rows[i]}, {cols[j]}] is {K[i, j]}; a kernel is finite and not negative"
        )
    with np.errstate(divide="ignore"):
        return -reg * np.log(K)
