"""The acceptance cases, if a folder of them lies beside the checkout. `solvers/test_awkward.py`
covers the same kinds of input with data of its own."""

import json
from pathlib import Path

import numpy as np
import pytest

import dask_screenkhorn as ds

from .support import tiles

FILE = Path(__file__).parents[2] / "shared" / "cases.json"
CASES = json.loads(FILE.read_text())["cases"] if FILE.exists() else []
MESSAGES = {
    "unequal masses": r"1\.0.*2\.0.*unbalanced",
    "negative weight": r"a\[1\]",
    "NaN in the cost": r"M\[0, 1\] is NaN",
    "row with every pair forbidden": "row 0",
    "transposed cost": r"\(3,\).*\(2,\).*\(2, 3\)",
    "reg of zero": "reg",
    "budget above the size": "ns_budget.* 3 ",
}


def solve(case):
    M = np.array(case["M"], float).astype(case.get("dtype", "float64"))
    arguments = case["a"], case["b"], M, case["reg"]
    if "budgets" in case:
        return ds.screenkhorn(*arguments, *case["budgets"], tol=1e-9)
    return ds.sinkhorn(*arguments, unbalanced=case.get("unbalanced"), tol=1e-9)


@pytest.mark.parametrize("entries", [10**6, 1])
@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_case(case, entries):
    with tiles(entries):
        if "error" in case:
            with pytest.raises(ValueError, match=MESSAGES[case["name"]]):
                solve(case)
            return
        solution = solve(case)
    np.testing.assert_allclose(solution.plan.compute(), case["plan"], atol=1e-6, rtol=0)
    assert solution.value_linear == pytest.approx(case["value_linear"], abs=1e-6)
