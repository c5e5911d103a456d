"""The shape of a pass's graph, and the progress bar."""

import dask
import numpy as np
import pytest
import zarr
from scipy.special import logsumexp

import dask_screenkhorn as ds
from dask_screenkhorn.engine.current import current_runner
from dask_screenkhorn.engine.engine import DIRECT_TASKS, Engine
from dask_screenkhorn.engine.layout import square_layout
from dask_screenkhorn.engine.memory import Needs, plan_memory
from dask_screenkhorn.engine.runner import Resources
from dask_screenkhorn.transport.sums import plan_sums

from .. import reference
from ..support import SOLVERS, store

A, B, M = reference.problem(60, 100)


class PlannedError(Exception):
    pass


class Planner:
    """A runner that builds a graph and hands it back in place of running it."""

    def compute(self, build):
        raise PlannedError(build())


def graph_of(cost, layout):
    with pytest.raises(PlannedError) as caught:
        plan_sums(Engine(Planner(), cost, layout), *map(np.zeros, cost.shape), 1.0)
    return caught.value.args[0]


def test_many_tasks_are_reduced_in_a_tree(scheduler, tmp_path):
    cost = ds.open_cost(store(tmp_path / "M.zarr", M, (20, 10)))
    layout = square_layout(cost.source, (20, 10))
    graph = graph_of(cost, layout)
    assert len(graph.work) == 30 > DIRECT_TASKS
    assert len(graph.outputs) == 3 + 10 + 1  # one for each band, and the digest
    with current_runner() as runner:
        tree, whole = (Engine(runner, cost, x) for x in (layout, square_layout(cost.source, None)))
        for engine in (tree, whole):
            sums = plan_sums(engine, np.zeros(60), np.zeros(100), 0.1)
            np.testing.assert_allclose(sums.log_rows, logsumexp(-M / 0.1, axis=1), atol=1e-12)
            np.testing.assert_allclose(sums.log_cols, logsumexp(-M / 0.1, axis=0), atol=1e-12)
    assert tree.fingerprint == whole.fingerprint


@pytest.mark.parametrize(("workers", "whole_rows"), [(10, False), (1000, True)])
def test_a_pass_over_a_million_squared(workers, whole_rows):
    side = 10**6
    cost = ds.open_cost(zarr.create_array({}, shape=(side, side), chunks=(2000, 2000), dtype="f4"))
    resources = Resources(workers, 8, 2**35, 2**35)
    layout = plan_memory(cost, (np.arange(side),) * 2, resources, Needs(whole_rows)).layout
    graph = graph_of(cost, layout)
    assert len(graph.work) >= resources.threads
    assert len(graph.tasks) + len(graph.data) <= 10**5
    assert len(graph.outputs) == len(layout.rows) + len(layout.cols) + 1


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("progress", [True, False, None])
def test_the_progress_bar_shows_only_if_asked_for(scheduler, solver, progress, capsys):
    solution = SOLVERS[solver](A, B, M, 0.05, progress=progress)
    out, err = capsys.readouterr()
    assert out == ""
    assert "tasks |" in err if progress else err == ""
    with dask.config.set(scheduler="sync"):
        assert reference.l1(solution.marginal_a, SOLVERS[solver](A, B, M, 0.05).marginal_a) < 1e-3
