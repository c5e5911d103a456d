"""The solver that a `solve` line asks for."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..checks import make_exact_problem, make_problem
from ..costs.cost import Cost
from ..plans.sparse import SparseSolution
from ..problem import Problem
from ..runtime.memory import Needs
from ..solvers.exact.solver import assign, assignment_problem, emd, exact_needs
from ..solvers.screenkhorn.screening import budget_counts
from ..solvers.screenkhorn.solver import screenkhorn, screenkhorn_needs
from ..solvers.sinkhorn.sampling import sinkhorn_needs
from ..solvers.sinkhorn.solver import sinkhorn
from ..solvers.solution import Solution
from .mending import Options
from .options import BUDGETS
from .sides import Side


class Call(NamedTuple):
    run: Callable[..., Solution | SparseSolution]  # it lacks only tol, checkpoint and the like
    problem: Problem  # checked before a cluster is waited for; a dry run plans it with `needs`
    needs: Needs


def has_budget(given: Options) -> bool:
    return any(given[name] is not None for name in BUDGETS)


def solver(given: Options, source: Side, target: Side, M: Cost) -> Call:
    method, reg, at_most, unbalanced = (
        given[name] for name in ("method", "reg", "at_most", "unbalanced")
    )
    a: Any = source.weights
    b: Any = target.weights
    limits = source.limits | target.limits
    capacity = limits.pop("capacity")
    limits = {
        name: own for name, own in (limits | {"mass": given["mass"]}).items() if own is not None
    }
    if capacity is not None or method == "assign":  # sources with no weights are counted
        a = np.ones(M.shape[0]) if a is None else a
        b = np.full(M.shape[1], 1 if capacity is None else capacity) if b is None else b
    if method == "assign":
        problem = assignment_problem(M, b, **limits)
        if at_most:  # all of the other side must be served, or it is an error
            make_exact_problem(a, b, M, at_most)
        return Call(partial(assign, M, b, **limits), problem, exact_needs(problem, M))
    if capacity is not None and not limits:
        at_most = at_most or "target"
    if method == "emd":
        problem = make_exact_problem(a, b, M, at_most, **limits)
        return Call(
            partial(emd, a, b, M, at_most=at_most, **limits), problem, exact_needs(problem, M)
        )
    problem = make_problem(a, b, M, reg, unbalanced, at_most, **limits)
    if method == "screenkhorn":
        budgets = [given["budget"] or given[name] for name in ("ns_budget", "nt_budget")]
        needs = screenkhorn_needs(problem, budget_counts(problem, *budgets), has_budget(given))
        return Call(partial(screenkhorn, a, b, M, reg, *budgets), problem, needs)
    variant = "classic" if method == "classic" else "screened"
    entropic = partial(sinkhorn, a, b, M, reg, unbalanced=unbalanced, at_most=at_most, **limits)
    return Call(
        partial(entropic, method=variant), problem, sinkhorn_needs(problem, variant == "screened")
    )
