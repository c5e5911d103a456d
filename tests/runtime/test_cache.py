"""Tiles of an expensive cost are made once, as far as memory allows."""

import gc

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds
from dask_screenkhorn.runtime import memory
from dask_screenkhorn.runtime.cache import Copy

from ..reference import marginal_error, plan_of
from ..support import counted, eventually, store, tiles

X, Y = np.random.default_rng(0).random((2, 600, 2))
M, REG = cdist(X, Y, "sqeuclidean"), 0.01


def check(solution, M=M):
    plan = plan_of(solution, M)
    assert marginal_error(plan, solution.a, solution.b) <= 1e-4
    np.testing.assert_allclose(solution.pull(Y), plan @ Y, rtol=1e-9)
    np.testing.assert_array_equal(solution.top_k(1)[0][:, 0], plan.argmax(axis=1))


@pytest.mark.parametrize("form", ["compressed", "graph", "function"])
def test_an_expensive_cost_is_made_once_for_the_solve_and_what_follows(form, tmp_path):
    made = []

    def noting(block):
        made.append(block.size)
        return block

    if form == "compressed":
        cost, made = counted(store(tmp_path / "m.zarr", M, (200, 200)))
    elif form == "graph":
        cost = da.from_array(M, 200).map_blocks(noting, meta=M[:0, :0])
    else:
        cost = ds.PointCloud(X, Y, lambda x, y: noting(cdist(x, y, "sqeuclidean")))
    made.clear()
    with tiles(40_000):
        check(solution := ds.sinkhorn(None, None, cost, REG))
    assert sum(made) == M.size if form == "function" else len(made) == 9
    assert solution.passes > 3  # a pass over cached tiles is a pass still


def test_when_only_a_part_fits_that_part_is_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_spare", lambda *_: M.nbytes // 2)
    monkeypatch.setattr("dask_screenkhorn.runtime.runner.resident_bytes", lambda: 0)
    cost, reads = counted(store(tmp_path / "m.zarr", M, (100, 100)))
    with tiles(10_000):
        solution = ds.sinkhorn(None, None, cost, REG)
        reads.clear()
        solution.pull(Y)
        assert 18 <= len(reads) <= 24
        check(solution)


def test_tiles_are_freed_with_the_solution(scheduler, tmp_path):
    def copies():
        gc.collect()
        if scheduler:
            return {key for key in scheduler.who_has() if "cache-" in str(key)}
        return {id(own) for own in gc.get_objects() if type(own) is Copy}

    before = copies()
    solution = ds.sinkhorn(None, None, store(tmp_path / "m.zarr", M, (200, 200)), REG)
    check(solution)
    assert copies() - before
    del solution
    eventually(lambda: not copies() - before)


def test_a_solution_outlives_the_scheduler_that_cached_its_tiles(client, tmp_path):
    solution = ds.sinkhorn(None, None, store(tmp_path / "m.zarr", M, (200, 200)), REG)
    with dask.config.set(scheduler="threads"):
        check(solution)


@pytest.mark.parametrize("form", ["store", "graph", "array"])
def test_a_changed_cost_is_noticed(form, tmp_path):
    path, array = store(tmp_path / "m.zarr", M, (200, 200)), M.copy()
    cost = {"store": path, "graph": da.from_zarr(path) + 0, "array": array}[form]
    solution = ds.sinkhorn(None, None, cost, REG)
    plan = solution.plan
    for own in (zarr.open_array(path), array):
        own[5, 7] = 3.0
    for use in (lambda: solution.pull(Y), plan.compute):
        with pytest.raises(ValueError, match="the cost has changed"):
            use()
