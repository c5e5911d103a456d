"""The method that a `solve` line asks for, and its solver."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import click
import numpy as np

from .. import Solution, SparseSolution, assign, emd, screenkhorn, sinkhorn
from ..arrays import Array
from ..solvers.exact.solver import assignment_problem, exact_task
from ..solvers.job import Task
from ..solvers.screenkhorn.solver import screenkhorn_task
from ..solvers.sinkhorn.solver import sinkhorn_task
from ..transport.problem import Problem, make_exact_problem, make_problem
from .options import Options, refuse

BUDGETS = ("budget", "ns_budget", "nt_budget")
# The options that only some methods take, each with those methods.
_METHODS_OF = {
    ("capacity",): ("assign",),
    BUDGETS: ("screenkhorn",),
    ("reg",): ("sinkhorn", "screenkhorn", "classic"),
    ("unbalanced",): ("sinkhorn", "classic"),
    ("at_most",): ("sinkhorn", "emd", "assign", "classic"),
    ("source_weights", "source_weight_column", "normalize"): (
        "sinkhorn", "emd", "screenkhorn", "classic",
    ),
}  # fmt: skip


class Solver(NamedTuple):
    run: Callable[..., Solution | SparseSolution]  # it lacks only tol, checkpoint and the like
    problem: Problem  # checked before a cluster is waited for; a dry run plans it with `task`
    task: Task


def has_budget(given: Options) -> bool:
    return any(given[name] is not None for name in BUDGETS)


def chosen_method(given: Options) -> str:
    """The method that is named or implied, once the other options are known to suit it."""
    implied = "screenkhorn" if has_budget(given) else "sinkhorn" if given["reg"] else "emd"
    method: str = given["method"] or ("assign" if given["capacity"] else implied)
    for options, methods in _METHODS_OF.items():
        if method not in methods:
            reason = f"is for --method {' or '.join(methods)}, and this line asks for {method}"
            refuse(given, reason, *options)
    if method in _METHODS_OF["reg",] and not given["reg"]:
        raise click.UsageError(f"Missing option '--reg', which {method} needs.")
    if given["at_most"]:
        refuse(given, "would make the totals equal, and leave --at-most nothing to do", "normalize")
    if given["budget"] is not None:
        refuse(given, "cannot go with --budget", "ns_budget", "nt_budget")
        if not 0 < given["budget"] <= 1:
            raise click.UsageError("--budget is a fraction in (0, 1]; for counts, use --ns-budget")
    return method


def solver(method: str, given: Options, a: Array | None, b: Array | None, M: Any) -> Solver:
    reg, at_most, unbalanced = given["reg"], given["at_most"], given["unbalanced"]
    if method == "assign":
        if b is not None:
            refuse(given, "cannot go with the targets' weights, which are capacities", "capacity")
        capacities = np.full(M.shape[1], given["capacity"] or 1) if b is None else b
        problem = assignment_problem(M, capacities)
        if at_most:  # all of the other side must be served, or it is an error
            make_exact_problem(problem.a, capacities, M, at_most)
        return Solver(partial(assign, M, capacities), problem, exact_task(method, problem, M))
    if method == "emd":
        problem = make_exact_problem(a, b, M, at_most)
        run = partial(emd, a, b, M, at_most=at_most)
        return Solver(run, problem, exact_task(method, problem, M))
    problem = make_problem(a, b, M, reg, unbalanced, at_most)
    if method == "screenkhorn":
        budgets = [given["budget"] or given[name] for name in ("ns_budget", "nt_budget")]
        task = screenkhorn_task(M, problem, *budgets)
        return Solver(partial(screenkhorn, a, b, M, reg, *budgets), problem, task)
    variant = "classic" if method == "classic" else "screened"
    entropic = partial(sinkhorn, a, b, M, reg, unbalanced=unbalanced, at_most=at_most)
    return Solver(partial(entropic, method=variant), problem, sinkhorn_task(problem, variant))
