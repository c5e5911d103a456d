"""`solve`: the front door."""

from typing import Unpack

import numpy as np

from ..costs.opening import CostLike
from ..options import RunOptions, checks_keywords
from ..plans.sparse import SparseSolution
from ..problem import AtMost, Penalties, Weights
from .exact.solver import emd
from .init import Init
from .sinkhorn.solver import sinkhorn
from .solution import Solution


@checks_keywords
def solve(
    M: CostLike,
    a: Weights = None,
    b: Weights = None,
    reg: float | None = None,
    *,
    unbalanced: Penalties = None,
    at_most: AtMost = None,
    init: Init = None,
    **run: Unpack[RunOptions],
) -> Solution | SparseSolution:
    """The optimal plan that moves the weights `a` to the weights `b` at the cost `M`::

        minimise ⟨P, M⟩ + reg KL(P | abᵀ)   subject to   P1 = a,  Pᵀ1 = b,  P ≥ 0

    With no `reg`, or one of 0, this is `emd`: the plan is exact and sparse. With one it is
    `sinkhorn`: the plan is smooth, and is applied without being built. The arguments are in the
    order of `ot.solve`, and `sinkhorn` describes them all.
    """
    if reg is not None and not np.array_equal(reg, 0):
        return sinkhorn(a, b, M, reg, unbalanced=unbalanced, at_most=at_most, init=init, **run)
    if unbalanced is not None:
        raise ValueError("unbalanced needs a reg above 0. For an exact plan, use at_most")
    return emd(a, b, M, at_most=at_most, init=init, **run)
