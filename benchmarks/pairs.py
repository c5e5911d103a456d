"""Lists of pairs and restrictions, against SciPy, OR-Tools and POT. Each run has a fresh process.

python -m benchmarks.pairs 0.02     a smoke run, with this share of the points
"""

import os
import sys
import tempfile
from importlib.util import find_spec

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from .measure import apart, gigabytes, peak_memory, table, timed, workers

CALIPER, PRICE, STRATA, CONTROLS = 2.0, 20.0, 10, 2
LEVELS = 10**6  # The listed costs are whole numbers below this, since OR-Tools needs such.
PATIENCE, LEAST_LIMIT = 3, 30  # A peer is stopped after this many times our seconds, or these.


def people(n):
    """Covariates and strata of n treated people, and of ten times as many controls."""
    rng = np.random.default_rng(0)
    return [(rng.normal(size=(k, 10)), rng.integers(STRATA, size=k)) for k in (n, 10 * n)]


def our_study(n):
    import dask_screenkhorn as ds

    def solve(treated, controls):
        cloud = ds.PointCloud(treated[0], controls[0], "euclidean")
        cost = ds.restrict(cloud, max_cost=CALIPER, groups=(treated[1], controls[1]))
        a, b = np.full(cost.shape[0], CONTROLS), np.ones(cost.shape[1])
        return ds.emd(a, b, cost, unmatched=PRICE).value

    solve(*people(500))  # loads the compiled code
    given = people(n)
    return timed(lambda: solve(*given))


def scipy_study(n):
    """Each treated person is two rows, and each row has a dummy control at the price."""
    (X, g), (Y, h) = people(n)

    def stratum(x, y):
        near = KDTree(x).sparse_distance_matrix(KDTree(y), CALIPER, output_type="ndarray")
        own = np.arange(CONTROLS * len(x))
        rows = np.concatenate([*(near["i"] + k * len(x) for k in range(CONTROLS)), own])
        cols = np.r_[np.tile(near["j"], CONTROLS), len(y) + own]
        S = csr_array((np.r_[np.tile(near["v"], CONTROLS), np.full(len(own), PRICE)], (rows, cols)))
        return S[min_weight_full_bipartite_matching(S)].sum()

    return timed(lambda: sum(stratum(X[g == k], Y[h == k]) for k in range(STRATA)))


def random_pairs(first, last, n, degree):
    """Sources first to last, each with its own target and one from each of `degree` - 1 ranges."""
    rng, width = np.random.default_rng(first), (n - 1) // (degree - 1)
    steps = 1 + width * np.arange(degree - 1) + rng.integers(width, size=(last - first, degree - 1))
    rows = np.repeat(np.arange(first, last), degree)
    cols = (rows + np.c_[np.zeros(last - first, int), steps].ravel()) % n
    return rows.astype(np.int32), cols.astype(np.int32), rng.integers(1, LEVELS, len(rows))


def by_us(rows, cols, costs, n):
    import dask_screenkhorn as ds

    found = ds.assign(ds.Pairs(coo_array((costs, (rows, cols)), (n, n))))
    assert found.converged
    return found.value


def by_scipy(rows, cols, costs, n):
    S = csr_array((costs.astype(float), (rows, cols)), (n, n))
    return S[min_weight_full_bipartite_matching(S)].sum()


def by_ortools(rows, cols, costs, n):
    from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

    flow = SimpleMinCostFlow()
    flow.add_arcs_with_capacity_and_unit_cost(rows, n + cols, np.ones_like(costs), costs)
    flow.set_nodes_supplies(np.arange(2 * n), np.repeat([1, -1], n))
    assert flow.solve() == flow.OPTIMAL
    return flow.optimal_cost()


def by_pot(rows, cols, costs, n):
    import ot

    S = coo_array((costs.astype(float), (rows, cols)), (n, n))
    return ot.emd2(np.ones(n), np.ones(n), S, numItermax=10**12)


def matching(solve, n):
    solve(*random_pairs(0, 2000, 2000, 30), 2000)  # loads the library
    given = random_pairs(0, n, n, 30)
    return timed(lambda: solve(*given, n))


def compared(name, ours, peers):
    (seconds, value), size = apart(*ours)
    limit = max(PATIENCE * seconds, LEAST_LIMIT)
    for peer, call in peers.items():
        row = [name, f"{seconds:.1f} s", gigabytes(size), peer]
        if not call:
            yield [*row, "not installed", "", ""]
        elif run := apart(*call, limit=limit + 15):  # making the problem takes a part of that
            (slow, theirs), memory = run
            assert abs(theirs / value - 1) < 1e-9, (peer, theirs, value)
            yield [*row, f"{slow:.1f} s", gigabytes(memory), f"{slow / seconds:.1f}×"]
        else:
            yield [*row, f"over {limit:.0f} s", "", f"over {limit / seconds:.0f}×"]


def long_list(n, degree=100):
    """`sinkhorn` from a Parquet folder, with the plan's marginals summed again from the files."""
    import pandas as pd

    import dask_screenkhorn as ds

    reg, starts = 0.02, range(0, n, step := 10**6 // degree)
    with tempfile.TemporaryDirectory() as folder, workers(2, "1GB") as client:
        for first in starts:
            rows, cols, costs = random_pairs(first, min(first + step, n), n, degree)
            part = pd.DataFrame({"i": rows, "j": cols, "cost": (costs / LEVELS).astype(np.float32)})
            part.to_parquet(f"{folder}/{first:09}.parquet")
        before = client.run(os.getpid)
        with peak_memory([None, *before.values()]) as peaks:
            reading, cost = timed(lambda: ds.Pairs.from_table(folder, "i", "j", "cost"))
            seconds, found = timed(lambda: ds.sinkhorn(None, None, cost, reg))
        assert found.converged
        assert client.run(os.getpid) == before, "a worker restarted"
        (f, g), sums = found.potentials, np.zeros((2, n))
        for first in starts:
            i, j, costs = (
                v.to_numpy() for _, v in pd.read_parquet(f"{folder}/{first:09}.parquet").items()
            )
            plan = np.exp(f[i] + g[j] - costs.astype(float) / reg)
            sums += np.bincount(i, plan, n), np.bincount(j, plan, n)
    print(
        f"`sinkhorn` on {n * degree:,} pairs between {n:,} points a side, from Parquet, on two",
        f"workers of 1 GB: {reading:.0f} s to read and sort them, then {found.passes:.0f} passes",
        f"and {seconds:.0f} s to a marginal error of {np.abs(sums - 1 / n).sum():.0e}. No worker",
        f"restarted. A worker peaked at {gigabytes(max(peaks[1:]))}, and the driver at",
        f"{gigabytes(peaks[0])}.",
    )


if __name__ == "__main__":
    share = float(sys.argv[1]) if sys.argv[1:] else 1.0
    treated, n = round(20_000 * share), round(10**6 * share)
    peers = {
        "SciPy": (matching, by_scipy, n),
        "OR-Tools": find_spec("ortools") and (matching, by_ortools, n),
        "POT": find_spec("ot") and (matching, by_pot, n),
    }
    study = f"{treated:,} × {10 * treated:,} people, caliper, {STRATA} strata, 1:{CONTROLS}"
    table(
        ["Work", "Time", "Memory", "Peer", "Time", "Memory", "Gain"],
        [
            *compared(
                study, (our_study, treated), {"SciPy's tree and matching": (scipy_study, treated)}
            ),
            *compared(f"`assign`, {n:,}² with {30 * n:,} pairs", (matching, by_us, n), peers),
        ],
    )
    long_list(n)
