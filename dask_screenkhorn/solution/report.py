"""What a solver says about its own run."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from ..arrays import Array

GROMOV = "gromov_wasserstein"  # the solver whose result is on a linearised cost
_ADVICE = {
    True: {
        "limits": "max_iter, tol or reg",
        "or_reg": " or reg",
        "or_soften": ", or use unbalanced=",
    },
    False: {"limits": "max_iter or tol", "or_reg": "", "or_soften": ""},
}


class Stop(Enum):
    """Why a solver stopped. A status is the name in lower case, a colon, and this text."""

    CONVERGED = "the {measure} is {error:.2g}, within tol={tol:g}"
    MAX_ITER = (
        "the {measure} is still {error:.2g} after max_iter={max_iter} iterations, above "
        "tol={tol:g}. Raise {limits}"
    )
    FLOAT32 = (
        "the {measure} is {error:.2g}, and float32 arithmetic cannot reach tol={tol:g}. "
        "Use a float64 cost, or raise tol"
    )
    PRECISION = (
        "the {measure} is {error:.2g}, and rounding in float64 keeps it above tol={tol:g}. "
        "Raise tol{or_reg}, or take any large constant out of the cost"
    )
    STALLED = (
        "the {measure} has stopped falling at {error:.2g}, above tol={tol:g}. Raise reg or tol"
    )
    OVERFLOW = (
        "the plan's mass or value is beyond the range of float64. Add a constant to the cost, or "
        "raise reg or the penalties"
    )
    INFEASIBLE = (
        "no feasible plan avoids the forbidden pairs: some sources hold {deficit:.3g} of the mass "
        "more than the targets they may reach. Allow more pairs{or_soften}"
    )

    def status(self, *, regularised: bool = True, **figures: Any) -> str:
        figures |= _ADVICE[regularised]
        return f"{self.name.lower()}: {self.value.format(**figures)}"


@dataclass(frozen=True)
class Screening:
    """What Screenkhorn kept, and its screened dual at the solution."""

    rows: Array = field(repr=False)  #: I, in increasing order
    cols: Array = field(repr=False)  #: J
    log_epsilon: float
    log_kappa: float
    objective: float  #: Ψκ, with its constant Ξ
    mass: float  #: 1ᵀB1, before the plan is scaled to the weights' total

    @property
    def epsilon(self) -> float:
        return _exp(self.log_epsilon)

    @property
    def kappa(self) -> float:
        return _exp(self.log_kappa)


def _exp(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(value))


@dataclass(frozen=True)
class Report:
    """The figures of a solve that cannot be had from the potentials without a pass."""

    solver: str
    converged: bool
    status: str
    passes: float
    value_linear: float
    entropy: float
    history: list[dict[str, Any]]
    #: An upper bound on the mass of the plan's entries that the last pass left out.
    skipped: float = 0.0

    @property
    def linearised(self) -> bool:
        """Whether the cost is one that the solver made from its own plan, not the user's."""
        return self.solver == GROMOV
