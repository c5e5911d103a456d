"""Workers that are killed, that leave and that join, on a cluster of real processes."""

import os
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest.mock import patch

import dask
import numpy as np
import psutil
import pytest
import zarr
from distributed import WorkerPlugin

import dask_screenkhorn as ds

from .. import reference
from ..support import SOLVERS, eventually, store

A, B, M = reference.problem(1500, 1400)  # two regions of 8 MB, which are scattered
REG, TOL = 0.02, 1e-6


class Trap(WorkerPlugin):
    """Once armed for a phase, signals a process from the first worker to start a task of it."""

    name = "trap"

    def __init__(self, folder, victim=None, number=signal.SIGKILL):
        self.folder, self.victim, self.number = folder, victim, number

    def arm(self, phase):
        (self.folder / phase).touch()

    def sprung(self):
        return [int(path.suffix[1:]) for path in self.folder.glob("sprung.*")]

    def transition(self, key, start, finish, **_):
        if finish == "executing" and isinstance(key, tuple):
            try:
                (self.folder / key[0].split("-")[0]).rename(self.folder / f"sprung.{os.getpid()}")
            except FileNotFoundError:
                return
            os.kill(self.victim or os.getpid(), self.number)


@pytest.fixture
def trap(mortal, tmp_path_factory):
    mortal.register_plugin(trap := Trap(tmp_path_factory.mktemp("trap")))
    yield trap
    (victim,) = trap.sprung()
    eventually(lambda: not psutil.pid_exists(victim))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return store(tmp_path_factory.mktemp("cost") / "M.zarr", M, (375, 700), compressors=None)


@pytest.fixture(params=["zarr", "memory"])
def cost(request, stored, mortal):
    with patch.object(mortal, "scatter", wraps=mortal.scatter) as scatter:
        yield stored if request.param == "zarr" else M
    assert scatter.called or request.param == "zarr"


def solve(solver, cost, **options):
    return SOLVERS[solver](A, B, cost, REG, tol=TOL, **options)


@cache
def undisturbed(solver):
    return reference.plan_of(solve(solver, M), M)


@pytest.fixture(scope="module", autouse=True)
def _solve_without_a_cluster_first():
    with warnings.catch_warnings(action="ignore", category=ds.AccuracyWarning):
        for solver in SOLVERS:
            undisturbed(solver)


def distance(solution):
    return reference.l1(reference.plan_of(solution, M), undisturbed(solution.solver))


def held_keys(client):
    return sum(client.run(lambda dask_worker: list(dask_worker.state.tasks)).values(), [])  # noqa: RUF017


def at_iteration(number, action):
    return lambda record: record["iteration"] == number and action()


@pytest.mark.parametrize(
    ("solver", "phase", "after"),
    [
        ("screenkhorn", "screening", 0),
        ("screenkhorn", "gather", 0),
        ("screenkhorn", "dual", 2),
        ("screenkhorn", "marginals", 0),
        ("sinkhorn", "sweep", 0),
        ("sinkhorn", "sweep", 1),
    ],
)
def test_a_killed_worker_changes_nothing(trap, cost, solver, phase, after):
    if not after:
        trap.arm(phase)
    solution = solve(solver, cost, callback=at_iteration(after, lambda: trap.arm(phase)))
    assert distance(solution) < 20 * TOL


def test_a_worker_killed_while_it_fills_the_work_store(trap, tmp_path):
    trap.arm("gather")
    assert distance(solve("screenkhorn", M, workdir=tmp_path)) < 20 * TOL
    assert not list(tmp_path.iterdir())


def test_a_worker_killed_in_an_operation_on_the_plan(trap, cost):
    solution = solve("sinkhorn", cost)
    trap.arm("push")
    np.testing.assert_allclose(solution.push(A), reference.plan_of(solution, M).T @ A, rtol=1e-8)


def test_cached_tiles_that_a_worker_took_with_it_are_made_again(trap, tmp_path):
    solution = solve("sinkhorn", store(tmp_path / "zstd.zarr", M, (375, 700)))
    trap.arm("push")
    np.testing.assert_allclose(solution.push(A), reference.plan_of(solution, M).T @ A, rtol=1e-8)


def test_a_worker_killed_while_tiles_are_being_cached(trap, tmp_path):
    trap.arm("cache")
    assert distance(solve("sinkhorn", store(tmp_path / "zstd.zarr", M, (375, 700)))) < 20 * TOL


def test_a_worker_killed_while_the_plan_is_written(trap, stored, tmp_path):
    solution = solve("sinkhorn", stored)
    trap.arm("write")
    solution.save_plan(tmp_path / "plan.zarr", chunks=700)
    written = zarr.open_array(tmp_path / "plan.zarr", mode="r")[...]
    assert reference.l1(written, reference.plan_of(solution, M)) < 1e-10


def test_the_only_worker_is_killed_while_it_gathers(trap, mortal, stored):
    mortal.cluster.scale(1)
    try:
        eventually(lambda: len(mortal.cluster.workers) == len(mortal.nthreads()) == 1)
        trap.arm("gather")
        assert distance(solve("screenkhorn", stored)) < 20 * TOL
    finally:
        mortal.cluster.scale(2)


@pytest.mark.parametrize(("source", "after"), [("zarr", 0), ("zarr", 2), ("memory", 2)])
def test_with_no_workers_it_says_so_and_waits(mortal, stored, caplog, source, after):
    cluster, said = mortal.cluster, "waiting for a worker to join"

    def send_one():
        try:
            eventually(lambda: said in caplog.text)
        finally:
            cluster.scale(1)

    def dismiss():
        cluster.scale(0)
        eventually(lambda: not cluster.workers and not mortal.nthreads())
        threading.Thread(target=send_one).start()

    try:
        if not after:
            dismiss()
        cost = stored if source == "zarr" else M
        solution = solve("screenkhorn", cost, callback=at_iteration(after, dismiss))
    finally:
        cluster.scale(2)
    assert f"{said} the Dask scheduler at {cluster.scheduler_address}" in caplog.text
    assert distance(solution) < 20 * TOL


@pytest.mark.parametrize(
    ("solver", "phase"), [("screenkhorn", "gather"), ("screenkhorn", "dual"), ("sinkhorn", "sweep")]
)
def test_ctrl_c_frees_the_workers_and_the_work_store(mortal, tmp_path, solver, phase):
    mortal.register_plugin(trap := Trap(tmp_path, os.getpid(), signal.SIGINT))
    trap.arm(phase)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            solve(solver, M, workdir=tmp_path / "work")
    finally:
        signal.signal(signal.SIGINT, earlier)
    eventually(lambda: not held_keys(mortal))
    assert caught.traceback  # freed although the frames live on, as they do in a notebook
    assert not (tmp_path / "work").exists()


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_exception_frees_the_workers(mortal, solver):
    def fail(_):
        raise LookupError(len(held_keys(mortal)))

    with pytest.raises(LookupError) as caught:
        solve(solver, M, callback=fail)
    assert caught.value.args[0] > 0
    eventually(lambda: not held_keys(mortal))


def test_solving_inside_tasks_that_take_every_thread(mortal, stored):
    def task(solver):
        return SOLVERS[solver](A, B, stored, REG, tol=TOL).potentials

    futures = [
        mortal.submit(task, solver, workers=[worker])
        for solver, worker in zip(SOLVERS, mortal.nthreads(), strict=True)
    ]
    for solver, future in zip(SOLVERS, futures, strict=True):
        log_u, log_v = future.result(timeout=120)
        assert (
            reference.l1(np.exp(log_u[:, None] + log_v - M / REG), undisturbed(solver)) < 20 * TOL
        )


def test_two_jobs_share_a_workdir(mortal, stored, tmp_path):
    both, seen = threading.Barrier(2, timeout=60), []

    def meet():
        both.wait()
        seen.append(len(list(tmp_path.iterdir())))
        both.wait()

    def job(budget, **options):
        return ds.screenkhorn(A, B, stored, REG, budget, budget, **options).marginal_a

    with ThreadPoolExecutor(2) as pool:
        options = {"workdir": tmp_path, "callback": at_iteration(1, meet)}
        jobs = {budget: pool.submit(job, budget, **options) for budget in (0.3, 0.6)}
    for budget, future in jobs.items():
        with dask.config.set(scheduler="threads"):
            assert reference.l1(future.result(), job(budget)) < 1e-3
    assert seen == [2, 2]
    assert not list(tmp_path.iterdir())


def test_a_worker_that_cannot_see_the_work_store(mortal, stored, tmp_path, monkeypatch):
    if not os.path.isdir("/proc/self/cwd"):
        pytest.skip("needs a path that leads elsewhere in each process")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match="cannot see the work store .* all workers share"):
        solve("screenkhorn", stored, workdir="/proc/self/cwd/work")
    assert not list(tmp_path.iterdir())
