"""`pairwise`."""

import numpy as np
import ot
import pandas as pd
import pytest

import dask_screenkhorn as ds

from .. import reference
from ..support import tiles
from .test_batch import histograms

RNG = np.random.default_rng(0)
LINE = np.abs(np.arange(20.0)[:, None] - np.arange(20))
COSTS = {
    "ties": LINE,
    "one way": RNG.normal(size=(20, 20)),
    "constant": np.zeros((20, 20)),
    "beyond the rounded costs": np.where(LINE == 19, 1e18, RNG.random((20, 20))),
}


def exact(A, M):
    return np.array([[ot.emd2(a, b, M) for b in A.T.copy()] for a in A.T.copy()])


@pytest.mark.parametrize("name", COSTS)
@pytest.mark.parametrize("empty", [0, 0.6])
def test_exact_values_are_pot_s(name, empty):
    A = 3 * histograms(20, 5, empty=empty)
    found = ds.pairwise(A, COSTS[name])
    np.testing.assert_allclose(found, exact(A, np.minimum(COSTS[name], 1e3)), 1e-9, 1e-12)
    assert found.converged
    assert found.errors.max() <= 1e-9


@pytest.mark.parametrize("reg", [None, 2.0])
@pytest.mark.parametrize("entries", [10**6, 100])
def test_small_and_large_costs_on_any_scheduler(reg, entries, scheduler):
    A, M = histograms(20, 2, empty=0.2), LINE + np.triu(LINE)
    with tiles(entries):
        found = ds.pairwise(A, M, reg, tol=1e-9)
    plans = reg and [[reference.sinkhorn(a, b, M, reg) for b in A.T + 1e-99] for a in A.T + 1e-99]
    expected = (plans * M).sum(axis=(2, 3)) if reg else exact(A, M)
    np.testing.assert_allclose(found.values, expected, 1e-6)


def test_points_are_matched_and_histograms_are_named():
    A, names = histograms(20, 3), [f"p{k}" for k in range(20)]
    M = pd.DataFrame(LINE, names, names).iloc[:, ::-1]
    found = ds.pairwise(pd.DataFrame(A, names, [*"xyz"]).sample(frac=1, random_state=0), M)
    pd.testing.assert_frame_equal(found.values, pd.DataFrame(exact(A, LINE), [*"xyz"], [*"xyz"]))
    assert found.statuses.loc["x", "z"] == "converged"


@pytest.mark.parametrize("reg", [None, 0.5])
def test_a_pair_with_no_plan_says_so(reg):
    A = np.array([[1, 1, 0, 0], [1.5, 0.5, 0, 0], [0, 0, 1, 1], [0.5, 0.5, 0.5, 0.5]]).T
    with pytest.warns(ds.ConvergenceWarning, match="infeasible: 10 of 16.*column 0 to column 2"):
        found = ds.pairwise(
            A, np.where(np.kron(np.eye(2), np.ones((2, 2))), LINE[:4, :4], np.inf), reg
        )
    assert np.array_equal(np.isinf(found), found.statuses == "infeasible")
    assert found.values[0, 1] == pytest.approx(0.5, abs=0.2 * bool(reg) + 1e-9)


def test_an_unfinished_pair_keeps_its_error():
    with pytest.warns(ds.ConvergenceWarning, match="max_iter"):
        found = ds.pairwise(histograms(20, 3), LINE, 0.01, max_iter=1)
    assert np.array_equal(found.errors > 1e-4, found.statuses == "max_iter")


def test_it_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.solvers.batch.pairwise.TASK_PAIRS", 1)
    monkeypatch.setattr("dask_screenkhorn.solvers.batch.pairwise.WAVES", 1)
    A, state, whole, rest = histograms(20, 12), tmp_path / "state", [], []
    ds.pairwise(A, LINE, callback=whole.append)
    with pytest.raises(ZeroDivisionError):
        ds.pairwise(A, LINE, checkpoint=state, callback=lambda _: 1 / 0)
    found = ds.pairwise(A, LINE, checkpoint=state, callback=rest.append)
    np.testing.assert_allclose(found, exact(A, LINE), 1e-9, 1e-12)
    assert len(rest) == len(whole) - 1
    with pytest.raises(ValueError, match="another problem"):
        ds.pairwise(A, 2 * LINE, checkpoint=state)


@pytest.mark.parametrize(
    ("scales", "M", "message"),
    [(1, LINE[:, 1:], "square"), ([1, 2], LINE, "equal totals"), (1, LINE * np.nan, "is NaN")],
)
def test_bad_input(scales, M, message):
    with pytest.raises(ValueError, match=message):
        ds.pairwise(histograms(20, 2) * scales, M)
