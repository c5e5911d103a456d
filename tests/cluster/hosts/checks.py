"""Solves that lose a worker and their store, and rival writers, on hosts that share nothing.

python -m tests.cluster.hosts.checks [NAME ...]
"""

import os
import socket
import statistics
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ... import reference
from .network import ADDRESS, HOSTS, ROOT, isolated
from .site import BUCKET, cluster, running

N, REG, OUTAGE, RACES = 1200, 0.05, 10, 5
X, Y = np.random.default_rng(0).random((2, N, 3), np.float32)
COST = f"{BUCKET}/cost.zarr"


def separation(site):
    def look(_):
        Path(f"/tmp/{socket.gethostname()}.mark").touch()
        marks = [path.stem for path in Path("/tmp").glob("*.mark")]
        return marks, os.access(ROOT, os.W_OK), os.readlink("/proc/self/ns/net")

    marks, writable, networks = zip(*(site.call(host, look) for host in HOSTS), strict=True)
    assert list(marks) == [[host] for host in HOSTS]
    assert not any(writable)
    assert len(set(networks)) == len(HOSTS)
    return f"{len(HOSTS)} hosts, with no folder in common but the read-only code"


def link(site):
    size, place = 50_000_000, (ADDRESS["worker1"], 9000)

    def echo(site):
        with socket.create_server(place) as server:
            site.meet()
            with server.accept()[0] as peer:
                for _ in range(50):
                    peer.send(peer.recv(1))
                while peer.recv(2**20):
                    pass

    def measure(site):
        site.meet()
        with socket.create_connection(place) as peer:
            marks = [time.monotonic()]
            for _ in range(50):
                peer.send(b"x"), peer.recv(1), marks.append(time.monotonic())
            peer.sendall(bytes(size)), peer.shutdown(socket.SHUT_WR), peer.recv(1)
        return statistics.median(np.diff(marks)) / 2, 8 * size / (time.monotonic() - marks[-1])

    before = site.received()["driver", "worker1"]
    _, (delay, rate) = together(site, ("worker1", echo), ("driver", measure))
    counted = (site.received()["driver", "worker1"] - before) / size
    assert delay > 1.5e-3
    assert rate < 1.05e9
    assert 1 < counted < 1.1
    return (
        f"{delay * 1e3:.1f} ms one way, {rate / 1e6:.0f} Mbit/s, {counted:.3f} bytes for each sent"
    )


def together(site, *calls):
    """Make calls on several hosts at once. They can wait for each other with `site.meet()`."""
    site.meet = Barrier(len(calls), timeout=120).wait
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: site.call(*call), calls))


def solve_with_faults(site, solver, arguments, faults, room):
    """On the driver. `faults` lists calls to the site, to follow an iteration or precede saving."""
    import s3fs

    import dask_screenkhorn as ds

    warnings.simplefilter("error", UserWarning)  # as of a clean-up that failed
    warnings.simplefilter("ignore", ds.AccuracyWarning)  # of Screenkhorn's budget
    folder = f"{BUCKET}/{solver}"

    def strike(moment):
        for name, *details in faults.pop(moment, ()):
            getattr(site, name)(*details)

    with cluster(room):
        ds.PointCloud(X, Y).to_zarr(COST, chunks=300, overwrite=True)
        solution = getattr(ds, solver)(
            None, None, COST, *arguments, workdir=f"{folder}/work", checkpoint=f"{folder}/state",
            callback=lambda record: strike(record["iteration"]), tol=1e-6 if arguments else 1e-9,
        )  # fmt: skip
        strike("save")
        solution.save(f"{folder}/result")
    assert not faults, f"the solve ended before {faults}"
    assert not [name for name in s3fs.S3FileSystem().find(folder) if "/work/" in name]
    loaded = ds.load(f"{folder}/result")
    assert loaded.converged
    M = cdist(X, Y, "sqeuclidean")
    return reference.plan_of(loaded, M) if arguments else loaded.plan.toarray()


def survive(site, solver, arguments, faults, room=False):
    return site.call("driver", solve_with_faults, solver, arguments, faults, room)


def sinkhorn(site):
    faults = {1: [("restart", "worker1", 5), ("restart", "store", OUTAGE)]}
    weights = np.full(N, 1 / N)
    exact = reference.sinkhorn(weights, weights, cdist(X, Y, "sqeuclidean"), REG)
    plan = survive(site, "sinkhorn", (REG,), faults, room=True)
    error = reference.l1(plan, exact)
    assert error < 1e-4, error
    return f"lost cached tiles and the store at once; {error:.0e} from the dense plan"


def screenkhorn(site):
    faults = {1: [("restart", "worker2", 5)], 2: [("restart", "store", OUTAGE)]}
    weights, budgets = np.full(N, 1 / N), (N // 2, N // 2)
    exact = reference.screenkhorn(weights, weights, cdist(X, Y, "sqeuclidean"), REG, *budgets)
    plan = survive(site, "screenkhorn", (REG, *budgets), faults)
    error = reference.l1(plan, exact.plan)
    assert error < 1e-4, error
    return f"lost a worker, and then its work store; {error:.0e} from the dense plan"


def emd(site):
    faults = {
        2: [("later", 0.05, "freeze", "store", OUTAGE), ("later", 3, "restart", "worker1", 5)]
    }
    faults["save"] = [("restart", "store", OUTAGE)]
    plan, M = survive(site, "emd", (), faults), cdist(X, Y, "sqeuclidean")
    assert reference.marginal_error(plan, *np.full((2, N), 1 / N)) < 1e-12
    error = abs((plan * M).sum() / M[linear_sum_assignment(M)].mean() - 1)
    assert error < 1e-6, error
    return f"lost a worker while the store froze, and the store as it saved; {error:.0e} from SciPy"


def write_in_races(site, reg, overwrite):
    """For each race: did the server take this host's write, did it win, and whose result stays?"""
    import dask_screenkhorn as ds
    from dask_screenkhorn.io import atomic

    def swap_together(*arguments, swap=atomic.Location.write, **conditions):
        if conditions:  # both have found the place unchanged, so only the server can refuse one
            site.meet()
        swap(*arguments, **conditions)
        taken.append(bool(conditions))

    solution = ds.sinkhorn(None, None, ds.PointCloud(X[:40], Y[:40]), reg)
    taken, outcomes = [], []
    paths = [f"{BUCKET}/races/{overwrite}-{k}" for k in range(RACES)]
    for path in paths if overwrite and socket.gethostname() == "driver" else ():
        solution.save(path)
    atomic.Location.write = swap_together
    for path in paths:
        taken.clear()
        site.meet()
        try:
            solution.save(path, overwrite=overwrite)
            won = True
        except FileExistsError:
            won = False
        site.meet()
        outcomes.append((any(taken), won, ds.load(path).reg))
    return outcomes


def writers(site):
    regs = {"driver": 0.1, "worker1": 0.2}
    for overwrite in (False, True):
        calls = [(host, write_in_races, reg, overwrite) for host, reg in regs.items()]
        for race in zip(*together(site, *calls), strict=True):
            winners = [reg for reg, (_, won, _) in zip(regs.values(), race, strict=True) if won]
            assert len(winners) == 1, race
            assert all(taken == won and found in winners for taken, won, found in race), race
    return f"one of two hosts won each of {2 * RACES} races to create or replace a result"


def main():
    checks = [separation, link, sinkhorn, screenkhorn, emd, writers]
    checks = [check for check in checks if check.__name__ in sys.argv[1:]] or checks
    with running() as site:
        for check in checks:
            print(f"{check.__name__}: {check(site)}", flush=True)
    print(f"{len(checks)} passed, 0 failed")


if __name__ == "__main__":
    isolated(main)
