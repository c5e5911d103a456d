"""An iteration on 10⁶ × 10⁶ entries in which everything is real but the tiles' arithmetic."""

import time
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import dask
import numpy as np
import psutil
from distributed.utils import get_mp_context

from dask_screenkhorn.costs.passes.summing import Moments
from dask_screenkhorn.costs.tiled import TiledCost
from dask_screenkhorn.kernels.sweep import ENTRY
from dask_screenkhorn.problem import Problem
from dask_screenkhorn.runtime.engine import Engine
from dask_screenkhorn.runtime.runner import current_runner
from dask_screenkhorn.runtime.source import Matrix, Source
from dask_screenkhorn.solvers.sinkhorn.evaluate import Evaluator
from dask_screenkhorn.solvers.sinkhorn.sampling import Sketcher, sinkhorn_needs
from dask_screenkhorn.solvers.sinkhorn.sketch import sketch_step

from .measure import timed, workers

N, CHUNK, THREADS = 10**6, 2048, 4
PROBLEM = Problem(np.full(N, 1 / N), np.full(N, 1 / N), 1.0)
NEEDS = sinkhorn_needs(PROBLEM, sketching=True)

# Sixty-four idle workers would otherwise keep a core busy with watching themselves.
QUIET = {
    "distributed.worker.multiprocessing-method": "forkserver",
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "10s",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "10s",
}


class Blank(Source):
    """It has the shape and the chunks of a store, and nothing to read."""

    shape, dtype, identity = (N, N), np.dtype(np.float32), "blank"
    edges = (np.append(np.arange(0, N, CHUNK), N),) * 2

    def reader(self, rows, cols, hold):
        return blank_tile


def blank_tile(rows, cols):
    return np.broadcast_to(np.float32(0), (rows.stop - rows.start, cols.stop - cols.start))


@cache
def random_entries(n, m, share):
    entries, rng = np.empty(int(n * m * share), ENTRY), np.random.default_rng(0)
    entries["row"] = np.sort(rng.integers(n, size=len(entries)))
    entries["col"], entries["value"] = rng.integers(m, size=len(entries)), 1 / (N * N * share)
    return entries


class Sleeper:
    """Sleeps as long as its tiles would take, and returns results of the size that they would."""

    def __init__(self, seconds, share):
        self.seconds, self.share = seconds, share

    def __call__(self, tile, rows, cols):
        (n, m), began = tile.shape, time.monotonic()
        entries = random_entries(n, m, self.share).view(np.uint8).copy().view(ENTRY)
        entries["row"] += rows.start
        entries["col"] += cols.start
        down, across = np.meshgrid(np.unique(rows["cell"]), np.unique(cols["cell"]))
        results = {
            "log sums": np.log(m / N) + 0.1 * np.sin(rows.index),
            "log cols": np.log(n / N / N) + 0.1 * np.sin(cols.index),
            "moments": Moments(np.log(n * m / N / N), 0.0, 0.0),
            "forbids": False,
            "entries": {(rows.start, rows.start + n): ([entries], 2**62)},
            "peaks": [(down.ravel(), across.ravel(), np.full(down.size, -2 * np.log(N)))],
        }
        time.sleep(max(began + n * m * self.seconds - time.monotonic(), 0))
        return results


@contextmanager
def whole_regions():
    """One sleep stands for all the tiles of a region."""
    bands = Engine._bands

    def uncut(*arguments):
        return [replace(band, cuts=band.cuts[[0, -1]]) for band in bands(*arguments)]

    with patch.object(Engine, "_bands", uncut):
        yield


class Emulated(NamedTuple):
    """Seconds."""

    tiles: float  # until the driver has every result
    driver: float  # for its work on the sketch, the step included
    busy: float  # of processor time, that all the processes used until then


def processor_seconds():
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (own, *own.children(recursive=True)))


def iteration(count, seconds_an_entry):
    """The second of two iterations, when the workers have their connections."""
    run, spans = Engine.run, []

    def timing(*arguments):
        before = processor_seconds()
        seconds, results = timed(lambda: run(*arguments))
        spans.append((seconds, processor_seconds() - before))
        return results

    with dask.config.set(QUIET), patch.object(Engine, "run", timing), whole_regions():
        get_mp_context().set_forkserver_preload([__name__])
        with workers(count, "16GiB", THREADS), current_runner(False) as runner:
            cost = TiledCost(Matrix(Blank())).on(runner, NEEDS)
            evaluate = Evaluator(cost, sketcher := Sketcher.within(cost), 1e-4)
            for seconds in (0, seconds_an_entry):
                sleeper, point = Sleeper(seconds, 2 * sketcher.density / N), None
                with patch(
                    "dask_screenkhorn.costs.passes.marginals.SumTile", lambda *_, s=sleeper: s
                ):
                    whole, point = timed(lambda: evaluate.at(PROBLEM, *PROBLEM.log_weights))
            step = timed(lambda: sketch_step(point, 3.0, sketcher, 2e-5))[0]
    tiles, busy = spans[-1]
    return Emulated(tiles, whole - tiles + step, busy)
