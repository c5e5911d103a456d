"""The memory plan, and what a solve does when something does not fit."""

import logging
import tracemalloc
from dataclasses import replace

import dask
import numpy as np
import pytest

import dask_screenkhorn as ds
from dask_screenkhorn.costs.tiled import tiled
from dask_screenkhorn.io.location import Location
from dask_screenkhorn.runtime import engine, memory
from dask_screenkhorn.runtime.cluster import ClusterRunner
from dask_screenkhorn.runtime.memory import Needs, budget_memory, find_workdir
from dask_screenkhorn.runtime.runner import BASELINE, DRIVER, Resources, Worker

from .. import reference
from ..support import SOLVERS, store
from .support import blank

GB = 2**30
SMALL = Resources((Worker("a", 1, 2 * GB), Worker("b", 1, 2 * GB)), driver_bytes=4 * GB)


def plan(side, chunks, resources=SMALL, **needs):
    return budget_memory(blank(side, chunks), (np.arange(side),) * 2, resources, Needs(**needs))


@pytest.mark.parametrize(("side", "in_store"), [(5_000, False), (50_000, True)])
def test_k_ij_goes_to_the_work_store_only_if_it_must(side, in_store, caplog):
    caplog.set_level(logging.INFO, "dask_screenkhorn")
    found = plan(100_000, (2000, 2000), gathered=side**2)
    assert (found.gathered, found.gathered_in_store) == (4 * side**2, in_store)
    assert found.worker_peak < 0.8 * 2 * GB  # where Dask pauses a worker
    assert str(found) in caplog.text


@pytest.mark.parametrize("chunks", [(40, 40), (1, 100_000), (500, 100_000)])
def test_awkward_chunks_fit(chunks):
    found = plan(100_000, chunks, whole_lines=True, returned=(2**26, 2**30))
    assert found.worker_peak < 2 * GB
    assert found.layout.tasks < 1000


def test_long_rows_of_a_wide_cloud_stay_whole():
    points, roomy = np.zeros((200_000, 20), np.float32), (Worker("a", 2, 16 * GB),)
    matrix = tiled(ds.PointCloud(points, points).prepared(0.0)).matrix
    found = budget_memory(
        matrix, (np.arange(len(points)),) * 2, Resources(roomy, driver_bytes=16 * GB),
        Needs(whole_lines=True, width=4),
    )  # fmt: skip
    assert found.layout.unsplit_axis == 0
    assert found.layout.tile_entries <= found.tile_limit


def test_chunks_too_big_for_a_worker():
    with pytest.raises(ValueError, match=r"needs 4\.\d+ GiB.*1\.49 GiB.*2\.00 GiB.*smaller chunks"):
        plan(100_000, (20_000, 20_000))


def test_a_driver_too_small():
    with pytest.raises(ValueError, match=r"driver needs 1\.\d+ GiB for 2,000,000 .* has 1\.00 GiB"):
        plan(10**6, (4000, 4000), SMALL._replace(driver_bytes=GB), driver=GB // 2)


def test_budgets_beyond_the_optimiser(monkeypatch):
    monkeypatch.setattr("dask_screenkhorn.solvers.screenkhorn.solver.MOST_VARIABLES", 9)
    with pytest.raises(ValueError, match="9 for the sum of the budgets"):
        ds.screenkhorn(None, None, np.ones((8, 8)), 1.0, 5, 5)


def test_remote_workers_need_a_workdir():
    found = plan(100_000, (2000, 2000), SMALL._replace(on_driver_host=False), gathered=50_000**2)
    with pytest.raises(ValueError, match=r"9\.31 GiB of tiles do not fit.*Pass a workdir"):
        find_workdir(found, None)


def test_a_workdir_too_small(tmp_path):
    found = replace(
        plan(1000, (100, 100), gathered=81, workdir=Location.of(tmp_path)), gathered=2**52
    )
    with pytest.raises(ValueError, match=r"needs 4\.00 PiB at .* free"):
        find_workdir(found, Location.of(tmp_path))


def test_each_worker_is_planned_with_its_own_threads_and_memory():
    unlike = SMALL._replace(workers=(Worker("a", 1, 600 * 10**6), Worker("b", 8, 4800 * 10**6)))
    found = plan(100_000, (1000, 1000), unlike, revisits=True)
    assert found.worker_peak < 600 * 10**6
    assert found.spare["a"] < 10**8 < 10**9 < found.spare["b"]


@pytest.mark.parametrize(
    ("form", "solver"),
    [("zstd", "sinkhorn"), ("plain", "screenkhorn"), ("3-D", "sinkhorn"), ("clusters", "sinkhorn")],
)
def test_measured_memory_is_within_the_plan(form, solver, tmp_path, monkeypatch):
    X, Y = np.random.default_rng(0).random((2, 3000, 40 if form == "clusters" else 3), np.float32)
    if form == "clusters":  # which take a deep sketch
        X[:1000] += 3
        Y[:1100] += 3
    cost, budgets = ds.PointCloud(X, Y, scale="max"), []
    if form in ("zstd", "plain"):
        options = {"compressors": None} if form == "plain" else {}
        cost = store(tmp_path / "m.zarr", cost.to_dask().compute(), (500, 500), **options)

    def noting(*arguments):
        budgets.append(memory.budget_memory(*arguments))
        return budgets[-1]

    monkeypatch.setattr(engine, "budget_memory", noting)
    SOLVERS[solver](None, None, cost, 0.01)  # compiles
    tracemalloc.start()
    try:
        SOLVERS[solver](None, None, cost, 0.01)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < budgets[-1].driver_peak - BASELINE < 20 * peak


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
    tight = SMALL._replace(
        workers=tuple(Worker(at, 1, BASELINE + 2**26) for at in client.nthreads())
    )
    monkeypatch.setattr(ClusterRunner, "resources", lambda _: tight)  # no room but for tasks
    monkeypatch.setattr(ClusterRunner, "changed", lambda _: False)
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
    chosen, resources = (np.arange(20_000),) * 2, Resources((Worker(DRIVER, 2, 10**9),), 10**9)
    assert budget_memory(mapped.matrix, chosen, resources, Needs()).driver_peak < 10**9
