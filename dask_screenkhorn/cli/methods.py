"""The method that a `solve` line asks for, and its solver."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import click
import numpy as np

from ..arrays import Array
from ..costs.cost import Cost
from ..plans.sparse import SparseSolution
from ..problem import Problem, make_exact_problem, make_problem
from ..runtime.memory import Needs
from ..solvers.exact.solver import assign, assignment_problem, emd, exact_needs
from ..solvers.screenkhorn.screening import budget_counts
from ..solvers.screenkhorn.solver import screenkhorn, screenkhorn_needs
from ..solvers.sinkhorn.sampling import sinkhorn_needs
from ..solvers.sinkhorn.solver import sinkhorn
from ..solvers.solution import Solution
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


class Call(NamedTuple):
    run: Callable[..., Solution | SparseSolution]  # it lacks only tol, checkpoint and the like
    problem: Problem  # checked before a cluster is waited for; a dry run plans it with `needs`
    needs: Needs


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


def solver(method: str, given: Options, a: Array | None, b: Array | None, M: Cost) -> Call:
    reg, at_most, unbalanced = given["reg"], given["at_most"], given["unbalanced"]
    if method == "assign":
        if b is not None:
            refuse(given, "cannot go with the targets' weights, which are capacities", "capacity")
        capacities = np.full(M.shape[1], given["capacity"] or 1) if b is None else b
        problem = assignment_problem(M, capacities)
        if at_most:  # all of the other side must be served, or it is an error
            make_exact_problem(problem.a, capacities, M, at_most)
        return Call(partial(assign, M, capacities), problem, exact_needs(problem, M))
    if method == "emd":
        problem = make_exact_problem(a, b, M, at_most)
        run = partial(emd, a, b, M, at_most=at_most)
        return Call(run, problem, exact_needs(problem, M))
    problem = make_problem(a, b, M, reg, unbalanced, at_most)
    if method == "screenkhorn":
        budgets = [given["budget"] or given[name] for name in ("ns_budget", "nt_budget")]
        needs = screenkhorn_needs(problem, budget_counts(problem, *budgets), has_budget(given))
        return Call(partial(screenkhorn, a, b, M, reg, *budgets), problem, needs)
    variant = "classic" if method == "classic" else "screened"
    entropic = partial(sinkhorn, a, b, M, reg, unbalanced=unbalanced, at_most=at_most)
    return Call(
        partial(entropic, method=variant), problem, sinkhorn_needs(problem, variant == "screened")
    )
