"""The bytes that cross the network in each pass, between the hosts of `make hosts`.

It needs what that command needs. An argument sets the points a side.
"""

import sys
import uuid
import warnings
from collections import Counter
from unittest.mock import patch

import numpy as np

import dask_screenkhorn as ds
from tests.cluster.hosts.network import isolated
from tests.cluster.hosts.site import BUCKET, cluster, running

from .measure import table

N = int(sys.argv[1]) if sys.argv[1:] else 4000
COST, SIZE = f"{BUCKET}/cost.zarr", 4 * N * N
HEADERS = 1.1  # the most that TCP, HTTP and zarr's own files may add to the model
#: Each solver's arguments, the name of the pass that it repeats, and the bytes that this visits.
SOLVERS = {
    "sinkhorn": ((0.01,), "sweep", SIZE),
    "screenkhorn": ((0.1, 0.5, 0.5), "dual", SIZE // 4),
    "emd": ((), "price", SIZE),
}


def write_cost(_):
    points = np.random.default_rng(0).random((2, N, 3), np.float32)
    with cluster():
        ds.PointCloud(*points, scale=3).to_zarr(COST, chunks=N // 4)


def traffic(site, solver, room, direct):
    """On the driver: the bytes of each repeated pass, and of the whole solve."""
    from dask_screenkhorn.runtime.cluster import ClusterRunner

    warnings.simplefilter("ignore", ds.AccuracyWarning)  # of Screenkhorn's budget
    (arguments, repeated, _), passes, compute = SOLVERS[solver], [], ClusterRunner.compute

    def counted(runner, build, places=()):
        started = []

        def built():  # building may fill the tile cache, which is no part of the pass
            started[:] = build(), Counter(site.received())
            return started[0]

        values = compute(runner, built, places)
        if started[0].name == repeated:
            passes.append(Counter(site.received()) - started[1])
        return values

    folder = f"{BUCKET}/{uuid.uuid4().hex}"
    with cluster(room, direct_to_workers=direct), patch.object(ClusterRunner, "compute", counted):
        before = Counter(site.received())
        found = getattr(ds, solver)(
            None, None, COST, *arguments, workdir=f"{folder}/work", checkpoint=f"{folder}/state"
        )
        assert found.converged
        return passes, Counter(site.received()) - before


def between(counts, senders, receivers):
    """The bytes from the hosts whose names start in one way to those that start in another."""
    return sum(
        n for (a, b), n in counts.items() if a.startswith(senders) and b.startswith(receivers)
    )


def row(site, solver, room, direct=False):
    passes, whole = site.call("driver", traffic, solver, room, direct)
    mean = {link: n / len(passes) for link, n in sum(passes, Counter()).items()}
    read, model = between(mean, "store", "worker"), 0 if room else SOLVERS[solver][2]
    assert model <= read <= HEADERS * model + 1e4, f"{solver} read {read:,.0f} bytes a pass"
    dask = ("driver", "scheduler", "worker")
    sizes = [model, read, between(mean, dask, "worker"), between(mean, dask, "driver")]
    sizes += [between(mean, "", "scheduler"), between(whole, "store", "worker")]
    name = f"`{solver}`" + ", `direct_to_workers`" * direct
    return [name, "yes" if room else "no", len(passes), *(f"{size / 1e6:.1f}" for size in sizes)]


def main():
    with running() as site:
        site.call("driver", write_cost)
        rows = [row(site, solver, room) for solver in SOLVERS for room in (True, False)]
        rows.insert(1, row(site, "sinkhorn", True, direct=True))
    header = [f"MB, for a {N:,}² cost of {SIZE / 1e6:.0f} MB", "Room for tiles", "Passes counted"]
    header += ["From the store, modelled", "From the store", "Other bytes to workers"]
    table([*header, "To the driver", "To the scheduler", "From the store, whole solve"], rows)


if __name__ == "__main__":
    isolated(main)
