"""`solve`: the front door."""

from typing import Unpack

import numpy as np

from ..costs.opening import CostLike
from ..options import RunOptions, checks_keywords
from ..plans.sparse import SparseSolution
from ..problem import AtMost, Penalties, PerPoint, Weights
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
    unmatched: PerPoint = None,
    mass: float | None = None,
    minimum: PerPoint = None,
    init: Init = None,
    **run: Unpack[RunOptions],
) -> Solution | SparseSolution:
    """The optimal plan that moves the weights `a` to the weights `b` at the cost `M`::

        minimise ⟨P, M⟩ + reg KL(P | abᵀ)   subject to   P1 = a,  Pᵀ1 = b,  P ≥ 0

    With no `reg`, or one of 0, this is `emd`: the plan is exact and sparse. With one it is
    `sinkhorn`: the plan is smooth, and is applied without being built. The arguments are in the
    order of `ot.solve`, and `sinkhorn` and `emd` describe them.
    """
    if reg is not None and not np.array_equal(reg, 0):
        if minimum is not None:
            raise ValueError("minimum is only for an exact plan, so leave reg out")
        return sinkhorn(
            a,
            b,
            M,
            reg,
            unbalanced=unbalanced,
            at_most=at_most,
            unmatched=unmatched,
            mass=mass,
            init=init,
            **run,
        )
    if unbalanced is not None:
        raise ValueError(
            "unbalanced needs a reg above 0. For an exact plan, use at_most, unmatched or mass"
        )
    return emd(
        a, b, M, at_most=at_most, unmatched=unmatched, mass=mass, minimum=minimum, init=init, **run
    )
