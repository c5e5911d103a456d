"""The shape of a pass's graph, and the progress bar."""

import dask
import numpy as np
import pytest
import zarr
from scipy.special import logsumexp

import dask_screenkhorn as ds
from dask_screenkhorn.engine.memory import Needs
from dask_screenkhorn.engine.reduction import DIRECT_TASKS
from dask_screenkhorn.engine.resources import Resources, Worker
from dask_screenkhorn.engine.runner import LocalRunner
from dask_screenkhorn.transport.operator import Operator
from dask_screenkhorn.transport.sums import Request, measure

from .. import reference
from ..support import SOLVERS, store

A, B, M = reference.problem(60, 100)


class PlannedError(Exception):
    pass


class Planner(LocalRunner):
    """A runner that builds a graph for many workers, and hands it back in place of running it."""

    def __init__(self, workers):
        super().__init__()
        self.workers = workers

    def resources(self):
        return Resources(tuple(Worker(str(k), 4, 2**35) for k in range(self.workers)), 2**35)

    def compute(self, build):
        raise PlannedError(build())


def sums_of(passes):
    return measure(passes, Request(*map(np.zeros, passes.shape), 0.1))


def graph_of(cost, workers):
    with pytest.raises(PlannedError) as caught:
        sums_of(Operator(cost).on(Planner(workers), Needs()))
    return caught.value.args[0]


def test_many_tasks_are_reduced_in_a_tree(scheduler, tmp_path, monkeypatch):
    cost = ds.open_cost(store(tmp_path / "M.zarr", M, (20, 10)))
    whole = Operator(cost)
    whole.verify(None)
    monkeypatch.setattr("dask_screenkhorn.engine.layout.task_count", lambda *_: 30)
    graph = graph_of(cost, 2)
    assert len(graph.work) == 30 > DIRECT_TASKS
    assert len(graph.outputs) == 3 + 1  # one for each band of rows, and one for all the columns
    with Operator(cost).open(Needs()) as passes:
        sums = sums_of(passes)
    np.testing.assert_allclose(sums.log_rows, logsumexp(-M / 0.1, axis=1), atol=1e-12)
    np.testing.assert_allclose(sums.log_cols, logsumexp(-M / 0.1, axis=0), atol=1e-12)
    assert passes.operator.fingerprint.value == whole.fingerprint.value


@pytest.mark.parametrize("chunk", [1000, 4000])
@pytest.mark.parametrize("workers", [10, 100, 1000])
def test_tasks_grow_with_the_workers_and_not_with_the_tiles(workers, chunk):
    side = 10**6
    array = zarr.create_array({}, shape=(side, side), chunks=(chunk, chunk), dtype="f4")
    graph, threads = graph_of(ds.open_cost(array), workers), 4 * workers
    assert min(threads, 1000) <= len(graph.work) <= 4 * threads
    assert len(graph.tasks) + len(graph.data) < 2 * len(graph.work)
    sent = sum(len(strip.side) for strip in graph.data.values())
    assert sent == 2 * side  # each vector leaves the driver once


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("progress", [True, False, None])
def test_the_progress_bar_shows_only_if_asked_for(scheduler, solver, progress, capsys):
    solution = SOLVERS[solver](A, B, M, 0.05, progress=progress)
    out, err = capsys.readouterr()
    assert out == ""
    assert "tasks |" in err if progress else err == ""
    with dask.config.set(scheduler="sync"):
        assert reference.l1(solution.marginal_a, SOLVERS[solver](A, B, M, 0.05).marginal_a) < 1e-3
