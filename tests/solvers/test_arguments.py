"""Bad input is refused by name, before the first pass, and leaves nothing behind."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse

import dask_screenkhorn as ds

from .. import reference
from ..reference import problem
from ..support import SOLVERS, counted, store, tiles

SHARED = [
    ({"a": np.ones(5) / 5}, r"\(5,\).*\(6, 4\)"),
    ({"a": np.ones((6, 1)) / 6}, "a must be a vector"),
    ({"b": [0.5, 0.75, -0.25, 0]}, r"b\[2\].*negative"),
    ({"b": [0.5, np.nan, 0.5, 0]}, r"b\[1\] is NaN"),
    ({"a": np.zeros(6), "b": np.zeros(4)}, "a sums to 0"),
    ({"a": np.ones(6)}, r"6\.0.*1\.0.*unbalanced"),
    ({"a": list("abcdef")}, "real numbers"),
    *(({"reg": bad}, "reg") for bad in (0, -1, np.nan, np.inf, "1", None, True)),
    ({"tol": 0}, "tol"),
    ({"max_iter": 0.5}, "max_iter"),
    ({"callback": 3}, "callback"),
    ({"progress": "yes"}, "progress"),
    ({"storage_options": {"anon": True}}, "storage_options"),
    ({"init": (np.zeros(6), np.zeros(5))}, "init"),
    ({"init": (np.zeros(6), np.full(4, np.nan))}, "init"),
    ({"workdir": __file__}, "not a writable folder"),
    ({"checkpoint": __file__}, "not a checkpoint"),
]
CASES = [
    *((solver, *case) for solver in SOLVERS for case in SHARED),
    *(
        ("screenkhorn", {"nt_budget": bad}, "nt_budget")
        for bad in (0, 5, 1.5, 2.0, -1, np.nan, True)
    ),
    *(("sinkhorn", {"unbalanced": bad}, "unbalanced") for bad in (0, -1, (1, 2, 3), np.nan)),
    ("sinkhorn", {"method": "greenkhorn"}, "method"),
]


@pytest.mark.parametrize(("solver", "bad", "message"), CASES)
def test_arguments_are_checked_before_any_pass(tmp_path, solver, bad, message):
    array, reads = counted(store(tmp_path / "m.zarr", problem(6, 4)[2], (3, 2)))
    places = {"workdir": tmp_path / "work", "checkpoint": tmp_path / "state"}
    with pytest.raises(ValueError, match=message):
        SOLVERS[solver](**{"a": None, "b": None, "M": array, "reg": 1.0, **places, **bad})
    assert not reads
    assert [path.name for path in tmp_path.iterdir()] == ["m.zarr"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        (np.s_[77, 41], np.nan, r"M\[77, 41\] is NaN"),
        (np.s_[3, 0], -np.inf, r"M\[3, 0\] is -inf"),
        (np.s_[52], np.inf, "row 52 "),
        (np.s_[:, 33], np.inf, "column 33 "),
    ],
)
def test_bad_entries_are_located(tmp_path, solver, dtype, where, value, message):
    a, b, M = problem(90, 60)
    a[0], a[1] = 0, a[0] + a[1]
    M[where] = value
    places = {"workdir": tmp_path / "work", "checkpoint": tmp_path / "state"}
    with tiles(900), pytest.raises(ValueError, match=message):
        SOLVERS[solver](a, b, M.astype(dtype), 0.1, **places)
    assert not list(tmp_path.iterdir())


def test_matrices_that_are_no_cost():
    ones = da.ones((4, 3), chunks=2)
    for M, message in [
        (np.ones(3), "shape"),
        (np.ones((0, 3)), "shape"),
        (np.ones((2, 2), complex), "real"),
        ([[1, 2], [3]], "rectangular"),
        (np.ma.masked_equal(np.eye(2), 1), "masked"),
        (scipy.sparse.eye_array(3), "sparse.*Pairs"),
        (ones[ones[:, 0] > 0], "compute_chunk_sizes"),
        (ones.map_blocks(lambda block: block[:1], meta=np.empty((0, 0))), "declares"),
    ]:
        with tiles(4), pytest.raises(ValueError, match=message):
            ds.screenkhorn(None, None, M, 1.0)


def test_solve_is_emd_without_a_reg_and_sinkhorn_with_one():
    a, b, M = reference.problem(30, 20)
    for reg in (None, 0):
        assert ds.solve(M, a, b, reg).value == pytest.approx(reference.linear_program(a, b, M))
    smooth = ds.solve(M, a, b, 0.1, tol=1e-9)
    assert reference.l1(smooth.plan, reference.sinkhorn(a, b, M, 0.1)) < 1e-7
    assert smooth.reason is ds.Status.CONVERGED
    with pytest.raises(ValueError, match="unbalanced needs a reg"):
        ds.solve(M, unbalanced=1.0)
    with pytest.raises(TypeError, match="solve.. got an unexpected keyword argument 'toll'"):
        ds.solve(M, toll=1e-3)
