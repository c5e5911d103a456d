"""Timing, memory, tables, and the one routine that checks every solver's answer."""

import logging
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from multiprocessing import TimeoutError, get_context
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

IMAGES = Path(__file__).parents[1] / "docs" / "images"
TOL = 1e-4
warnings.filterwarnings("ignore", "this Screenkhorn plan")


def timed(function, repeats=1):
    """The least time of some calls, and the last result."""
    best = np.inf
    for _ in range(repeats):
        began = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - began)
    return best, result


def table(header, rows):
    for row in chain((header, ["---"] * len(header)), rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print(flush=True)


def gigabytes(size):
    return f"{size / 1e9:.2f} GB"


def true_error(X, Y, reg, log_u, log_v):
    """The marginal error of exp(log_u + log_v - |x - y|²/reg) for uniform weights, in NumPy."""
    X, Y, log_u, log_v = (np.asarray(x, np.float64) for x in (X, Y, log_u, log_v))
    left = np.c_[X * (2 / reg), log_u - (X**2).sum(1) / reg + np.log(len(X)), np.ones(len(X))]
    right = np.c_[Y, np.ones(len(Y)), log_v - (Y**2).sum(1) / reg]

    def band(start):
        rows, cols = 0.0, []
        for first in range(0, len(Y), 1024):
            block = (left[start : start + 256] @ right[first : first + 1024].T).astype(np.float32)
            with np.errstate(all="ignore"):
                np.exp(np.maximum(block, -80, out=block), out=block)
            rows = rows + block.sum(1).astype(np.float64)
            cols.append(block.sum(0))
        return np.abs(rows - 1).sum(), np.concatenate(cols)

    missed, cols = 0.0, np.zeros(len(Y))
    with threadpool_limits(1), ThreadPoolExecutor(psutil.cpu_count()) as pool:
        for by_rows, by_cols in pool.map(band, range(0, len(X), 256)):
            missed, cols = missed + by_rows, cols + by_cols
    return missed / len(X) + np.abs(cols / len(X) - 1 / len(Y)).sum()


@contextmanager
def peak_memory(pids=(None,)):
    """A list that ends up with each process's largest resident size, sampled every 10 ms."""
    processes, peaks, stop = [psutil.Process(p) for p in pids], [0] * len(pids), threading.Event()

    def watch():
        while not stop.wait(0.01):
            peaks[:] = map(max, peaks, (p.memory_info().rss for p in processes))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peaks
    finally:
        stop.set()
        thread.join()


def apart(function, *arguments, limit=None):
    """A call's result, and the peak memory of its fresh process. None after `limit` seconds."""
    with get_context("spawn").Pool(1) as pool, suppress(TimeoutError):
        found = pool.apply_async(_with_peak, (function, arguments)).get(limit)
        # KeOps, which POT imports, rewrites its cache on exit, and cannot start from half of one.
        pool.close()
        pool.join()
        return found
    return None


def _with_peak(function, arguments):
    with peak_memory() as peaks:
        result = function(*arguments)
    return result, peaks[0]


@contextmanager
def workers(count, memory_limit="auto", threads=1):
    """Worker processes on loopback, as the current scheduler."""
    from distributed import Client, LocalCluster

    loopback = "127.0.0.1:0"
    with (
        LocalCluster(
            n_workers=count, threads_per_worker=threads, memory_limit=memory_limit,
            host="127.0.0.1", dashboard_address=loopback, worker_dashboard_address=loopback,
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):  # fmt: skip
        yield client
