"""The engine against the machine: each row is a ratio of two times from this run."""

import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import zarr

import dask_screenkhorn as ds
from dask_screenkhorn.engine.current import open_engine
from dask_screenkhorn.engine.memory import Needs
from dask_screenkhorn.solvers.job import Settings, running
from dask_screenkhorn.solvers.screenkhorn.dual import ScreenedDual
from dask_screenkhorn.solvers.screenkhorn.screening import screen
from dask_screenkhorn.transport.forms import as_cost
from dask_screenkhorn.transport.problem import make_problem
from dask_screenkhorn.transport.sums import plan_sums

from .measure import table, timed, verdict, workers
from .problems import colours, matrix, unit_cost


def row(label, first, second, *, least=None, most=None):
    ratio = first / second
    target = (
        f"≥ {least}: {verdict(ratio >= least)}"
        if least
        else most and f"≤ {most}: {verdict(ratio <= most)}"
    )
    return [label, f"{first:.3g} / {second:.3g}", f"{ratio:.2f}", target or ""]


def cloud(n):
    return ds.PointCloud(*colours(n)[:2], scale=3)


def one_pass(M):
    """Seconds for a pass of sums, after the first, which also takes the fingerprint."""
    with open_engine(as_cost(M, 0.1)[0]) as engine:
        return timed(lambda: plan_sums(engine, *map(np.zeros, engine.shape), 0.1), 4)[0]


def dual_against_a_read(n=30_000, kept=20_000):
    M, settings = cloud(n), Settings(1e-4, 1)
    problem = make_problem(None, None, M, 0.1)
    with running("screenkhorn", M, problem, Needs(kept=(kept, kept)), settings) as job:
        sums = plan_sums(job.engine, np.zeros(n), np.zeros(n), 0.1)
        chosen = screen((-sums.log_rows - np.log(n), -sums.log_cols - np.log(n)), (kept, kept))
        dual = ScreenedDual(job, chosen, sums.log_rows, sums.log_cols)
        tiles = [tile for region, _ in dual._tiles._handles for tile in region.values()]
        with ThreadPoolExecutor(psutil.cpu_count()) as pool:
            read = timed(lambda: list(pool.map(np.max, tiles)), 10)[0]
        seconds = timed(lambda: dual.at(dual.upper / 2), 10)[0]
    return row(
        "a bare read of 1.6 GB of tiles / Ψ and its gradient on them", read, seconds, least=0.7
    )


def stores(folder):
    X, Y = unit_cost(*colours(16_000)[:2])
    M = matrix(X, Y)
    ds.PointCloud(X, Y).to_zarr(folder / "ours")
    for name, options in (("default", {}), ("raw", {"compressors": None})):
        zarr.create_array(folder / name, data=M, chunks=(2048, 2048), **options)
    for name, label, least in (
        ("default", "a default (zstd) store", 0.75),
        ("raw", "an uncompressed store", None),
        ("ours", "our own store, mapped and checksummed", None),
    ):
        array = da.from_zarr(str(folder / name))
        array = array.map_blocks(
            lambda block: block[:1, :1].copy(), chunks=(1, 1), meta=array._meta
        )
        read = timed(array.compute, 4)[0]
        yield row(
            f"a read through Dask / a pass, {label}", read, one_pass(folder / name), least=least
        )
        if name == "default":
            solve = timed(lambda: ds.screenkhorn(None, None, folder / "default", 0.1, 0.1, 0.1), 3)[
                0
            ]
            yield row("Screenkhorn at budget 0.1 / a read, the default store", solve, read, most=4)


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
    yield row("one worker / two, a pass over 40,000² colours", one, two, least=1.7)
    yield row("two workers / two threads, the exact solve of those", cluster, threads, most=1.25)


def growth():
    small, large = cloud(16_000), cloud(50_596)
    yield row(
        "50,596² / 16,000² (ten times the entries), exact solve",
        solve(large),
        solve(small),
        most=12,
    )
    peaks = []
    for M in (large, small):
        tracemalloc.start()
        solve(M, 1)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    yield row("the same, peak MB allocated (n + m grows 3.16 times)", *peaks, most=3.2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rows = [dual_against_a_read(), *stores(Path(folder)), *clusters(), *growth()]
    table(["Measure", "Seconds", "Ratio", "Target"], rows)
