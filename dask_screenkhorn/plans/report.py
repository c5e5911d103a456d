"""What a solver says about its own run."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from ..arrays import Array

GROMOV = "gromov_wasserstein"  # the solver whose result is on a linearised cost
SCREENED_RESIDUAL = "screened dual's residual"  # what `tol` applies to under a Screenkhorn budget


class Status(Enum):
    """Why a solver stopped. A result's `status` is this value, a colon, and an explanation."""

    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    FLOAT32 = "float32"
    PRECISION = "precision"
    STALLED = "stalled"
    OVERFLOW = "overflow"
    INFEASIBLE = "infeasible"

    def describe(
        self, tol: float = 0.0, max_iter: int = 0, reg: float = 0.0, *,
        measure: str = "marginal error", error: float = 0.0, deficit: float = 0.0,
        blockers: str | None = None,
    ) -> str:  # fmt: skip
        """The text of a `status`. `measure` names the `error` that `tol` applies to."""
        limits, or_reg = ("max_iter, tol or reg", " or reg") if reg else ("max_iter or tol", "")
        mend = ", ask for less, or use unmatched= to leave mass behind" if blockers else ""
        mend += ", or use unbalanced=" if reg else ""
        blockers = blockers or "some sources outweigh the targets that they may reach"
        explanations = {
            "converged": f"the {measure} is {error:.2g}, within tol={tol:g}",
            "max_iter": f"the {measure} is still {error:.2g} after max_iter={max_iter} iterations, "
            f"above tol={tol:g}. Raise {limits}",
            "float32": f"the {measure} is {error:.2g}, and float32 arithmetic cannot reach "
            f"tol={tol:g}. Use a float64 cost, or raise tol",
            "precision": f"the {measure} is {error:.2g}, and rounding in float64 keeps it above "
            f"tol={tol:g}. Raise tol{or_reg}, or take any large constant out of the cost",
            "stalled": f"the {measure} has stopped falling at {error:.2g}, above tol={tol:g}. "
            "Raise reg or tol",
            "overflow": "the plan's mass or value is beyond the range of float64. Add a constant "
            "to the cost, or raise reg or the penalties",
            "infeasible": f"no feasible plan avoids the forbidden pairs: {blockers}, so at least "
            f"{deficit:.3g} of the mass cannot move. Allow more pairs{mend}",
        }
        return f"{self.value}: {explanations[self.value]}"


@dataclass(frozen=True)
class Screening:
    """What Screenkhorn kept, and its screened dual at the solution."""

    rows: Array = field(repr=False)  #: I, in increasing order
    cols: Array = field(repr=False)  #: J
    log_epsilon: float
    log_kappa: float
    objective: float  #: Ψκ, with its constant Ξ
    mass: float  #: 1ᵀB1, before the plan is scaled to the weights' total

    def __post_init__(self) -> None:
        self.rows.flags.writeable = self.cols.flags.writeable = False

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
    #: The solver's objective, where it is not the one that `sinkhorn` has.
    value: float | None = None
    #: From Gromov-Wasserstein: the measured relative error of the distances within the clouds, and
    #: the most by which that can have changed `value_linear`.
    distance_error: float = 0.0
    energy_error: float = 0.0

    @property
    def reason(self) -> Status:
        return Status(self.status.partition(":")[0])

    @property
    def linearised(self) -> bool:
        """Whether the cost is one that the solver made from its own plan, not the user's."""
        return self.solver == GROMOV
