"""The memory plan, and what a solve does when something does not fit."""

import logging
from dataclasses import replace

import dask
import numpy as np
import pytest
import zarr

import dask_screenkhorn as ds
from dask_screenkhorn.engine.cluster import ClusterRunner
from dask_screenkhorn.engine.memory import BASELINE, Needs, plan_memory
from dask_screenkhorn.engine.placement import find_workdir
from dask_screenkhorn.engine.runner import Resources
from dask_screenkhorn.io.location import Location

from .. import reference
from ..support import SOLVERS

GB = 2**30
SMALL = Resources(workers=2, threads_per_worker=1, worker_bytes=2 * GB, driver_bytes=4 * GB)


def plan(side, chunks, resources=SMALL, **needs):
    cost = ds.open_cost(zarr.create_array({}, shape=(side, side), chunks=chunks, dtype="f4"))
    return plan_memory(cost, (np.arange(side),) * 2, resources, Needs(**needs))


@pytest.mark.parametrize(("kept", "in_store"), [(5_000, False), (50_000, True)])
def test_k_ij_goes_to_the_work_store_only_if_it_must(kept, in_store, caplog):
    caplog.set_level(logging.INFO, "dask_screenkhorn")
    found = plan(100_000, (2000, 2000), kept=(kept, kept))
    assert (found.kept_bytes, found.kept_in_store) == (4 * kept**2, in_store)
    assert found.worker_peak < 0.8 * SMALL.worker_bytes  # where Dask pauses a worker
    assert str(found) in caplog.text


@pytest.mark.parametrize("chunks", [(10, 10), (1, 100_000), (500, 100_000)])
def test_awkward_chunks_fit(chunks):
    found = plan(100_000, chunks, whole_rows=True, sketch=True)
    assert found.worker_peak < SMALL.worker_bytes
    assert found.summary()["tasks_per_pass"] < 1000


def test_chunks_too_big_for_a_worker():
    with pytest.raises(ValueError, match=r"needs 4\.\d+ GiB.*1\.49 GiB.*2\.00 GiB.*smaller chunks"):
        plan(100_000, (20_000, 20_000))


def test_a_driver_too_small():
    with pytest.raises(ValueError, match=r"driver needs 1\.\d+ GiB for 2,000,000 .* has 1\.00 GiB"):
        plan(10**6, (4000, 4000), replace(SMALL, driver_bytes=GB), kept=(500_000, 500_000))


def test_budgets_beyond_the_optimiser():
    with pytest.raises(ValueError, match="82,595,524 for the sum of the budgets"):
        plan(10**6, (4000, 4000), kept=(5 * 10**7, 5 * 10**7))


def test_remote_workers_need_a_workdir():
    found = plan(100_000, (2000, 2000), replace(SMALL, on_driver_host=False), kept=(50_000, 50_000))
    with pytest.raises(ValueError, match=r"9\.31 GiB of tiles do not fit.*Pass a workdir"):
        find_workdir(found, None)


def test_a_workdir_too_small(tmp_path):
    found = replace(plan(1000, (100, 100), kept=(9, 9), workdir=True), kept_bytes=2**52)
    with pytest.raises(ValueError, match=r"needs 4\.00 PiB at .* free"):
        find_workdir(found, Location.of(tmp_path))


def test_a_limit_too_low_is_refused_by_the_solver():
    limit = dask.config.set({"screenkhorn.memory-limit": "100MiB"})
    with limit, pytest.raises(ValueError, match="its limit is 100.00 MiB"):
        ds.sinkhorn(None, None, np.ones((3, 3)), 1)


def test_the_plan_sees_the_workers_real_limits(client, caplog):
    caplog.set_level(logging.INFO, "dask_screenkhorn")
    ds.sinkhorn(None, None, np.ones((3, 3)), 1)
    assert "2 workers, 2 threads, 1.86 GiB each" in caplog.text


@pytest.mark.parametrize("solver", SOLVERS)
def test_what_does_not_fit_the_workers_goes_through_the_work_store(
    client, solver, tmp_path, monkeypatch
):
    a, b, M = reference.problem(500, 400)
    expected = reference.plan_of(SOLVERS[solver](a, b, M, 0.05, tol=1e-7), M)
    tight = replace(SMALL, worker_bytes=BASELINE + 2**26)  # no room but for tasks
    monkeypatch.setattr(ClusterRunner, "resources", lambda _: tight)
    monkeypatch.delattr(type(client), "scatter")
    stored = set()

    def look(_):
        stored.update(path.name[:4] for path in tmp_path.glob("screenkhorn-work-*/*/"))

    with dask.config.set({"temporary-directory": str(tmp_path)}):
        solution = SOLVERS[solver](a, b, M, 0.05, tol=1e-7, callback=look)
    assert stored == ({"cost", "tile"} if solver == "screenkhorn" else {"cost"})
    assert not list(tmp_path.iterdir())
    assert reference.l1(reference.plan_of(solution, M), expected) < 1e-5
    monkeypatch.undo()
    np.testing.assert_allclose(solution.pull(np.ones(400)), solution.marginal_a)


def test_a_mapped_file_does_not_count_as_the_drivers_memory(tmp_path):
    shape = (20_000, 20_000)  # a sparse file, which is never read here
    mapped = ds.open_cost(np.memmap(tmp_path / "m", np.float32, "w+", shape=shape))
    chosen, resources = (np.arange(20_000),) * 2, Resources(1, 2, 10**9, 10**9, in_driver=True)
    assert plan_memory(mapped, chosen, resources, Needs()).driver_peak < 10**9
