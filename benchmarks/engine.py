"""The engine against the machine: each row is a ratio of two times from this run."""

import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import zarr

import dask_screenkhorn as ds
from dask_screenkhorn.checks import make_problem
from dask_screenkhorn.costs.opening import as_cost
from dask_screenkhorn.costs.passes.marginals import Request
from dask_screenkhorn.options import complete
from dask_screenkhorn.runtime.memory import Needs
from dask_screenkhorn.solvers.job import running
from dask_screenkhorn.solvers.screenkhorn.dual import ScreenedDual
from dask_screenkhorn.solvers.screenkhorn.screening import screen
from dask_screenkhorn.solvers.screenkhorn.solver import screenkhorn_needs

from .measure import table, timed, workers
from .problems import colours, matrix, unit_cost


def row(label, first, second):
    return [label, f"{first:.3g} / {second:.3g}", f"{first / second:.2f}"]


def plain_sums(cost):
    return cost.marginals(Request(*map(np.zeros, cost.shape), 0.1))


def cloud(n):
    return ds.PointCloud(*colours(n)[:2], scale=3)


def one_pass(M):
    """Seconds for a pass of sums, after the first, which also takes the fingerprint."""
    with as_cost(M).prepared(0.1).open(Needs()) as cost:
        return timed(lambda: plain_sums(cost), 4)[0]


def dual_against_a_read(n=30_000, kept=20_000):
    M = cloud(n)
    problem = make_problem(None, None, M, 0.1)
    with running("screenkhorn", problem, complete({})) as job:
        job.use(M, screenkhorn_needs(problem, (kept, kept), True), any_order=False)
        sums = plain_sums(job.cost)
        chosen = screen((-sums.log_rows - np.log(n), -sums.log_cols - np.log(n)), (kept, kept))
        dual = ScreenedDual(job.cost, problem, chosen, sums.log_rows, sums.log_cols, 1e-4)
        tiles = [t for made in dual._tiles._cache.handles.values() for t in made.tiles.values()]
        with ThreadPoolExecutor(psutil.cpu_count()) as pool:
            read = timed(lambda: list(pool.map(np.max, tiles)), 10)[0]
        seconds = timed(lambda: dual.at(dual.upper / 2), 10)[0]
    return row("a bare read of 1.6 GB of tiles / Ψ and its gradient on them", read, seconds)


def stores(folder):
    X, Y = unit_cost(*colours(16_000)[:2])
    M = matrix(X, Y)
    ds.PointCloud(X, Y).to_zarr(folder / "ours")
    for name, options in (("default", {}), ("raw", {"compressors": None})):
        zarr.create_array(folder / name, data=M, chunks=(2048, 2048), **options)
    for name, label in (
        ("default", "a default (zstd) store"),
        ("raw", "an uncompressed store"),
        ("ours", "our own store, mapped and checksummed"),
    ):
        array = da.from_zarr(str(folder / name))
        array = array.map_blocks(
            lambda block: block[:1, :1].copy(), chunks=(1, 1), meta=array._meta
        )
        read = timed(array.compute, 4)[0]
        yield row(f"a read through Dask / a pass, {label}", read, one_pass(folder / name))
        if name == "default":
            solve, _ = timed(partial(ds.screenkhorn, None, None, folder / name, 0.1, 0.1, 0.1), 3)
            yield row("Screenkhorn at budget 0.1 / a read, the default store", solve, read)


def solve(M, repeats=2):
    return timed(lambda: ds.sinkhorn(None, None, M, 0.01), repeats)[0]


def clusters():
    """The two sides take turns, so that both meet the machine's slow spells."""
    M, rounds = cloud(40_000), []
    for _ in range(3):
        threads = solve(M)
        with workers(1):
            one = one_pass(M)
        with workers(2):
            rounds.append((threads, one, one_pass(M), solve(M)))
    threads, one, two, cluster = np.min(rounds, axis=0)
    yield row("one worker / two, a pass over 40,000² colours", one, two)
    yield row("two workers / two threads, `sinkhorn` on those", cluster, threads)


def growth():
    small, large = cloud(16_000), cloud(50_596)
    yield row(
        "50,596² / 16,000² (ten times the entries), `sinkhorn`",
        solve(large),
        solve(small),
    )
    peaks = []
    for M in (large, small):
        tracemalloc.start()
        solve(M, 1)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    yield row("the same, peak MB allocated (n + m grows 3.16 times)", *peaks)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rows = [dual_against_a_read(), *stores(Path(folder)), *clusters(), *growth()]
    table(["Measure", "Seconds", "Ratio"], rows)
