"""This checkout against another, such as the last release, to find what has got slower or larger.

python -m benchmarks.against OTHER_CHECKOUT [CASE ...]

Each checkout has one process for each case, and the two take turns, so that both meet the machine's
slow spells. A time is the least of its turns, and memory is the process's peak.
"""

import resource
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from .measure import table, timed, workers
from .problems import colours, matrix, mixtures, shared_clusters, unit_cost

TURNS, LEAST_TURN = 5, 0.3  # a turn repeats a quick call for about this many seconds


def cases(ds, stack):
    """Each makes its input, and returns the call to be timed."""

    def cloud(n, make=colours):
        return ds.PointCloud(*unit_cost(*make(n)[:2]))

    def dense(n):
        return matrix(*unit_cost(*colours(n)[:2]))

    def stored(n):
        cloud(n).to_zarr(folder := stack.enter_context(tempfile.TemporaryDirectory()))
        return folder

    def histograms(n, count):
        weights = np.random.default_rng(0).lognormal(size=(n, count))
        return weights / weights.sum(axis=0)

    def on_workers(call):
        stack.enter_context(workers(2))
        return call

    def uses(solution):
        return lambda: (solution.pull(np.ones((solution.shape[1], 8))), solution.top_k(5))

    sinkhorn, emd = partial(partial, ds.sinkhorn, None, None), partial(partial, ds.emd, None, None)
    screenkhorn = partial(partial, ds.screenkhorn, None, None)
    batch = partial(partial, ds.sinkhorn_batch)
    square = np.random.default_rng(0).random((2, 200_000, 2), np.float32)
    return {
        "sinkhorn-256": lambda: sinkhorn(dense(256), 0.01),
        "sinkhorn-1000": lambda: sinkhorn(dense(1000), 0.01),
        "sinkhorn-matrix": lambda: sinkhorn(dense(8000), 0.002),
        "sinkhorn-points": lambda: sinkhorn(cloud(16_000), 0.002),
        "sinkhorn-50d": lambda: sinkhorn(cloud(8000, partial(mixtures, dimensions=50)), 0.01),
        "sinkhorn-clusters": lambda: sinkhorn(cloud(4000, shared_clusters), 0.002),
        "sinkhorn-200000": lambda: sinkhorn(ds.PointCloud(*square), 1e-4),
        "sinkhorn-workers": lambda: on_workers(sinkhorn(stored(12_000), 0.01)),
        "screenkhorn-1000": lambda: screenkhorn(dense(1000), 0.1, 0.5, 0.5),
        "screenkhorn-workers": lambda: on_workers(screenkhorn(stored(12_000), 0.1, 0.5, 0.5)),
        "emd-256": lambda: emd(dense(256)),
        "emd-points": lambda: emd(cloud(5000)),
        "batch-small": lambda: batch(histograms(256, 64), None, dense(256), 0.01),
        "batch-store": lambda: batch(histograms(3000, 8), None, stored(3000), 0.01),
        "barycenter": lambda: partial(ds.barycenter, histograms(800, 6), dense(800), 0.01),
        "gromov": lambda: partial(ds.gromov_wasserstein, *unit_cost(*colours(3000)[:2]), 2e-3),
        "divergence": lambda: partial(ds.sinkhorn_divergence, *colours(5000)[:2], 0.01),
        "uses": lambda: uses(ds.sinkhorn(None, None, cloud(16_000), 0.01)),
    }  # fmt: skip


def serve(checkout, name, pipe):
    with ExitStack() as stack:
        # Workers inherit the path, and must find the checkout's package but these benchmarks.
        sys.path.insert(0, folder := stack.enter_context(tempfile.TemporaryDirectory()))
        Path(folder, "dask_screenkhorn").symlink_to(Path(checkout, "dask_screenkhorn"))
        import dask_screenkhorn as ds

        assert Path(ds.__file__).resolve().is_relative_to(checkout)
        (call := cases(ds, stack)[name]())()  # loads the compiled code
        pipe.send(None)
        repeats = 1
        while pipe.recv():
            pipe.send(seconds := timed(call, repeats)[0])
            repeats = int(LEAST_TURN / seconds) + 1
        pipe.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)


def compare(checkouts, name):
    context, pipes, processes = get_context("spawn"), [], []
    for checkout in checkouts:
        pipe, theirs = context.Pipe()
        processes.append(context.Process(target=serve, args=(checkout, name, theirs)))
        processes[-1].start()
        theirs.close()
        pipes.append(pipe)

    def ask(go_on):
        return [pipe.send(go_on) or pipe.recv() for pipe in pipes]

    with pipes[0], pipes[1]:  # if one process fails, closing them ends the other
        for pipe in pipes:
            pipe.recv()
        seconds, peaks = np.min([ask(True) for _ in range(TURNS)], axis=0), ask(False)
    for process in processes:
        process.join()
    return [name, *(f"{x:.3g} / {y:.3g} = {x / y:.2f}" for x, y in (seconds, peaks))]


if __name__ == "__main__":
    import dask_screenkhorn

    both = str(Path(__file__).parents[1]), str(Path(sys.argv[1]).resolve())
    names = sys.argv[2:] or cases(dask_screenkhorn, None)
    rows = (compare(both, name) for name in names)
    table(["Case", "Seconds, this / other", "Peak MB, this / other"], rows)
