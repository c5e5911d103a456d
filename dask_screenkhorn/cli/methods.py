"""The solver that `--method` names, with the options that go with it."""

from functools import partial
from typing import Any, NamedTuple

import click
import numpy as np

from ..arrays import Array
from ..solvers.exact.solver import assign, assignment_problem, emd, exact_task
from ..solvers.job import Task
from ..solvers.screenkhorn.solver import screenkhorn, screenkhorn_task
from ..solvers.sinkhorn.solver import sinkhorn, sinkhorn_task
from ..transport.problem import Problem, make_exact_problem, make_problem
from .options import refuse

SINKHORN_METHODS = {"sinkhorn": "screened", "classic": "classic"}
EXACT_METHODS = ("emd", "assign")


class Choice(NamedTuple):
    solver: Any  # it lacks only the keywords of a run
    problem: Problem
    task: Task


def completed(given: dict[str, Any]) -> dict[str, Any]:
    """The options with the method's default `tol`, once they are known to suit it."""
    method = given["method"]
    if exact := method in EXACT_METHODS:
        refuse(given, f"cannot go with --method {method}, which has no regularisation", "reg")
    if method != "assign":
        refuse(given, "is for --method assign", "capacity")
    if given["reg"] is None and not exact:
        raise click.UsageError("Missing option '--reg'. Only --method emd and assign need none.")
    if method != "screenkhorn":
        refuse(given, "is for --method screenkhorn", "budget", "ns_budget", "nt_budget")
    else:
        refuse(given, "needs --method sinkhorn or emd", "at_most")
    if method not in SINKHORN_METHODS:
        refuse(given, "needs --method sinkhorn", "unbalanced")
    if method == "assign":
        sources = "source_weights", "source_weight_column", "normalize"
        refuse(given, "cannot go with --method assign, which counts; use --method emd", *sources)
    if given["at_most"]:
        refuse(given, "would make the totals equal, and leave --at-most nothing to do", "normalize")
    return given | ({"tol": 1e-9 if exact else 1e-4} if given["tol"] is None else {})


def choose(given: dict[str, Any], a: Array | None, b: Array | None, M: Any) -> Choice:
    method, reg, at_most = given["method"], given["reg"], given["at_most"]
    if method == "assign":
        return _assignment(given, b, M)
    if method == "emd":
        problem = make_exact_problem(a, b, M, at_most)
        return Choice(
            partial(emd, a, b, M, at_most=at_most), problem, exact_task(method, problem, M)
        )
    problem = make_problem(a, b, M, reg, given["unbalanced"], at_most)
    if own := SINKHORN_METHODS.get(method):
        options = {"method": own, "unbalanced": given["unbalanced"], "at_most": at_most}
        return Choice(
            partial(sinkhorn, a, b, M, reg, **options), problem, sinkhorn_task(problem, own)
        )
    if given["budget"] is not None:
        refuse(given, "cannot go with --budget", "ns_budget", "nt_budget")
        if not 0 < given["budget"] <= 1:
            raise click.UsageError("--budget is a fraction in (0, 1]; for counts, use --ns-budget")
    budgets = {name: given["budget"] or given[name] for name in ("ns_budget", "nt_budget")}
    solver = partial(screenkhorn, a, b, M, reg, **budgets)
    return Choice(solver, problem, screenkhorn_task(M, problem, **budgets))


def _assignment(given: dict[str, Any], weights: Array | None, M: Any) -> Choice:
    if weights is not None:
        refuse(given, "cannot go with the targets' weights, which are their capacities", "capacity")
    capacities = np.full(M.shape[1], given["capacity"] or 1) if weights is None else weights
    problem = assignment_problem(M, capacities)
    if given["at_most"]:  # all of the other side must be served, or it is an error
        make_exact_problem(problem.a, capacities, M, given["at_most"])
    return Choice(partial(assign, M, capacities), problem, exact_task("assign", problem, M))
