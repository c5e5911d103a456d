"""Passes to a marginal error of 1e-4 where the plan is nearly disconnected."""

import dask.array as da

from . import problems
from .measure import table
from .passes import passes, passes_on_squares

REGS = (0.1, 0.01, 0.002, 0.0005)


def between(make):
    return lambda n: problems.matrix(*problems.unit_cost(*make(n)[:2]))


PROBLEMS = {
    "shared clusters": between(problems.shared_clusters),
    "outliers": between(problems.outliers),
    "triangular": problems.triangular,
    "random band": problems.random_band,
}


def cells(M, side):
    chunked = da.from_array(M, side, name=False)
    yield " / ".join(str(passes(None, None, M, reg)) for reg in REGS)
    yield " / ".join(str(passes_on_squares(None, None, chunked, reg)) for reg in REGS)


table(
    [
        f"At reg = {' / '.join(map(str, REGS))}",
        *(f"{n}, {form}" for n in ("2,000²", "20,000²") for form in ("whole rows", "squares")),
    ],
    [[k, *cells(make(2000), 500), *cells(make(20_000), 2000)] for k, make in PROBLEMS.items()],
)
