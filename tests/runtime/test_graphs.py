"""The shape of a pass's graph, and the progress bar."""

import dask
import numpy as np
import pytest

from dask_screenkhorn.runtime.graph import DIRECT_TASKS
from dask_screenkhorn.runtime.runner import LocalRunner, Resources, Worker, current_runner
from dask_screenkhorn.runtime.source import Matrix

from .. import reference
from ..support import SOLVERS
from .support import Values, blank, check_products, engine_of, products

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


def graph_of(matrix, workers):
    with pytest.raises(PlannedError) as caught:
        products(engine_of(Planner(workers), matrix), *map(np.ones, matrix.shape))
    return caught.value.args[0]


def test_many_tasks_are_reduced_in_a_tree(scheduler, monkeypatch):
    matrix = Matrix(Values(M, edges=(np.arange(0, 61, 20), np.arange(0, 101, 10))))
    with current_runner(False) as runner:
        check_products(whole := engine_of(runner, matrix), M)
        monkeypatch.setattr("dask_screenkhorn.runtime.layout.task_count", lambda *_: 30)
        check_products(parts := engine_of(runner, matrix), M)
    assert parts.fingerprint.value == whole.fingerprint.value
    graph = graph_of(matrix, 2)
    assert len(graph.work) == 30 > DIRECT_TASKS
    assert len(graph.outputs) == 3 + 1  # one for each band of rows, and one for all the columns


@pytest.mark.parametrize("chunk", [1000, 4000])
@pytest.mark.parametrize("workers", [10, 100, 1000])
def test_tasks_grow_with_the_workers_and_not_with_the_tiles(workers, chunk):
    side = 10**6
    graph, threads = graph_of(blank(side, (chunk, chunk)), workers), 4 * workers
    assert min(threads, 1000) <= len(graph.work) <= 4 * threads
    assert len(graph.tasks) + len(graph.data) < 2 * len(graph.work)
    sent = sum(len(band.index) for band in graph.data.values())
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
