"""A `Solution` as text, and as a table in a notebook."""

import html
from typing import Any

import numpy as np

from ..io.labels import SIDES
from ..problem import BALANCED
from .report import SCREENED_RESIDUAL

TRANSPORT_ERROR = 1e-4  # the solvers' default `tol`: a plan within it passes for a transport
MEND = "For one that is, use sinkhorn(a, b, M, reg)."


def misses_weights(solution: Any) -> bool:
    """Whether screening has kept the plan from being a transport, whatever the status says."""
    screened = solution.screening is not None and solution.screening.log_epsilon > -np.inf
    return (
        screened
        and SCREENED_RESIDUAL in solution.status
        and solution.marginal_error > TRANSPORT_ERROR
    )


def title(solution: Any, mend: str = MEND) -> str:
    if not misses_weights(solution):
        return f"{type(solution).__name__} ({solution.solver})"
    return (
        f"Solution ({solution.solver}): this plan is not a transport between the given weights.\n"
        f"It misses them by {solution.marginal_error:.3g} times their total. {mend}"
    )


def as_text(solution: Any, mend: str = MEND) -> str:
    lines = (f"  {name:15} {text}" for name, text in _lines(solution).items())
    return "\n".join([title(solution, mend), *lines])


def as_html(solution: Any) -> str:
    cells = "".join(
        f'<tr><th>{name}</th><td style="text-align: left">{html.escape(text)}</td></tr>'
        for name, text in _lines(solution).items()
    )
    return f"<table><caption>{html.escape(title(solution))}</caption>{cells}</table>"


def _lines(solution: Any) -> dict[str, str]:
    lines = {
        "problem": f"{solution.shape[0]:,} × {solution.shape[1]:,}, reg={solution.reg:g}",
        "status": solution.status,
        "marginal_error": f"{solution.marginal_error:.3g}",
        "value_linear": f"{solution.value_linear:.8g}",
        "value": f"{solution.value:.8g}",
        "work": f"{solution.n_iter} iterations, {solution.passes:.2f} passes over M",
    }
    if (rho := solution._coupling.problem.rho) != BALANCED:
        lines["problem"] += f", unbalanced=({rho[0]:g}, {rho[1]:g})"
    if partial := solution._coupling.problem.partial:
        for name, value in partial.items():
            low, high = np.min(value), np.max(value)
            lines["problem"] += f", {name}={low:g}" + f" to {high:g}" * bool(high > low)
    elif (capped := solution._coupling.problem.capped) is not None:
        lines["problem"] += f", at_most={SIDES[capped]!r}"
    if not solution.reg:
        lower, upper = solution.cost_bounds()
        lines["problem"] = lines["problem"].replace(", reg=0", "")
        lines["value"] = f"{lower:.12g} to {upper:.12g}, a gap of {solution.gap:.2g}"
        lines["pairs"] = f"{len(solution._coupling.masses):,} carry mass"
    if solution.solver == "assign" and (left := int((solution.assignment < 0).sum())):
        cause = "capacities or forbidden pairs leave them no target"
        if not solution._coupling.problem.unpriced.all():
            cause = "no target is left for them within their price"
        elif solution.b.sum() == solution.shape[0] - left:
            cause = "the capacities total too little"
        cause = cause if solution.gap < np.inf else "no plan exists"
        lines["unassigned"] = f"{left:,} of {solution.shape[0]:,} sources, since {cause}"
    elif partial:
        lines["unmatched"] = (
            f"{solution.unmatched.sum():.6g} of the sources' {solution.a.sum():.6g}"
        )
    if (report := solution._report).distance_error:
        lines["distance_error"] = (
            f"{report.distance_error:.2g}, so value_linear is within {report.energy_error:.2g} of "
            "the true one"
        )
    if kept := solution.screening:
        lines["screening"] = (
            f"kept {len(kept.rows):,} rows and {len(kept.cols):,} columns, "
            f"epsilon={kept.epsilon:.4g}, kappa={kept.kappa:.4g}"
        )
    return lines
