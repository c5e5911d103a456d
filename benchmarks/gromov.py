"""Gromov-Wasserstein: how often it finds a known answer, and how fast it aligns two slices.

python -m benchmarks.gromov                 every part
python -m benchmarks.gromov peers large     only those named
python -m benchmarks.gromov 1000 slices     with at most this many points a side
"""

import sys
import warnings
from importlib.util import find_spec

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import xlogy

import dask_screenkhorn as ds

from .measure import apart, gigabytes, table, timed
from .problems import colours, unit_cost

SCALE, REG, RHO = 100.0, 2e-3, 0.015  # of the slices: what M is divided by; reg; the penalty
UNBALANCED = {"unbalanced": RHO}
ROUGH = UNBALANCED | {"tol": 0.1}
PEER_SECONDS = 100


def noted(row):
    print(*row, sep=" | ", file=sys.stderr, flush=True)
    return row


FAMILIES = {
    "Uniform in a square": lambda rng, n: rng.random((n, 2)),
    "Uniform in a cube": lambda rng, n: rng.random((n, 3)),
    "Gaussian in 5-D": lambda rng, n: rng.normal(size=(n, 5)),
    "Five clusters": lambda rng, n: rng.normal(
        rng.normal(0, 3, (5, 3))[rng.integers(5, size=n)], 0.6
    ),
    "A spiral": lambda rng, n: rng.normal(
        np.c_[np.cos(9 * (t := rng.random(n))), np.sin(9 * t)] * (0.3 + t[:, None]), 0.03
    ),
}


def known(most):
    """Clouds of radius 1 against noisy copies that are turned or mirrored, and shuffled."""
    import ot

    n, reg, seeds, rows = 150, 0.02, 20 if most > 10_000 else 2, []
    for name, cloud in FAMILIES.items():
        counts = np.zeros(3, int)
        for rng in map(np.random.default_rng, range(seeds)):
            x = cloud(rng, n)
            x, order, d = x / x.var(axis=0).sum() ** 0.5, rng.permutation(n), x.shape[1]
            y = (rng.normal(x, 0.05 / d**0.5) @ np.linalg.qr(rng.normal(size=(d, d)))[0])[order]
            best = ds.gromov_wasserstein(x, y, reg, init=np.eye(n)[order].T).value
            found = ds.gromov_wasserstein(x, y, reg).value
            C, D = (cdist(own, own, "sqeuclidean") for own in (x, y))
            with warnings.catch_warnings(action="ignore"):
                P, log = ot.gromov.entropic_gromov_wasserstein(
                    C, D, epsilon=reg, max_iter=30, tol=1e-5, log=True, stopThr=1e-6
                )
            theirs = log["gw_dist"] + reg * xlogy(P, n * n * P).sum()
            if not np.abs(P.sum(1) - 1 / n).sum() + np.abs(P.sum(0) - 1 / n).sum() < 1e-3:
                theirs = np.inf  # its plan is no coupling
            counts += [found <= 1.001 * best, theirs <= 1.001 * best, theirs < found / 1.001]
        rows.append(noted([name, seeds, *counts]))
    table(["150 points a side", "Seeds", "Found by ours", "Found by POT", "POT's is better"], rows)


def solve_clouds(n, metric):
    def clouds(n):
        X, Y = unit_cost(colours(n)[0], colours(n, seed=1)[0])
        turn = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 3)))[0]
        return X, Y @ turn.T.astype(np.float32)

    ds.gromov_wasserstein(*clouds(2000), 2e-3)  # loads the compiled code
    X, Y = clouds(n)
    seconds, found = timed(lambda: ds.gromov_wasserstein(X, Y, 2e-3, metric=metric))
    assert found.converged
    figures = f"{found.passes:.1f}", f"{found.value_linear:.4e}", f"{found.distance_error:.1e}"
    return [*figures, f"{seconds:.1f} s"]


def clouds(most):
    """Colours in 3-D against another sample of them, turned into 5-D."""
    rows = []
    for n, metric in ((4000, "sqeuclidean"), (50_000, "sqeuclidean"), (10_000, "euclidean")):
        figures, size = apart(solve_clouds, n := min(n, most), metric)
        rows.append(noted([f"{n:,}", f"`{metric}`", *figures, gigabytes(size)]))
    header = ["Points a side", "Metric", "Passes", "Energy", "`distance_error`", "Time", "Memory"]
    table(header, rows)


class Slices:
    """Two squares of tissue that share 60% of their width of 1. The second is turned and moved.

    Each of 50 expression components is a wave across the tissue, with noise of half its size.
    """

    def __init__(self, n):
        rng = np.random.default_rng(0)
        first, self.truth = rng.random((2, n, 2)) + np.array([[[0, 0]], [[0.4, 0]]])
        waves, phases = rng.normal(0, 6, (2, 50)), rng.uniform(0, 2 * np.pi, 50)
        self.genes = [
            rng.normal(2**0.5 * np.cos(own @ waves + phases), 0.5).astype(np.float32)
            for own in (first, self.truth)
        ]
        second = self.truth @ [[-0.6, 0.8], [-0.8, -0.6]]
        self.spots = [(own - own.mean(axis=0)).astype(np.float32) for own in (first, second)]
        self.first, self.columns = first, np.c_[self.truth, self.truth[:, 0] < 1, np.ones(n)]

    def score(self, pulled):
        """From P @ `columns`: the mass inside the overlap, and the median error of spots there."""
        inside = pulled[shared := self.first[:, 0] > 0.4]
        with np.errstate(all="ignore"):
            misses = np.linalg.norm(inside[:, :2] / inside[:, 3:] - self.first[shared], axis=1)
        return inside[:, 2].sum() / pulled[:, 3].sum(), np.median(np.nan_to_num(misses, nan=1))


def ours(n, options):
    def solve(own):
        M = ds.PointCloud(*own.genes, scale=SCALE)
        return ds.gromov_wasserstein(*own.spots, REG, M=M, alpha=0.5, **options)

    solve(Slices(min(n, 3000)))  # loads the compiled code
    own = Slices(n)
    seconds, found = timed(lambda: solve(own))
    assert found.converged
    return seconds, *own.score(found.pull(own.columns))


def ott(n, rank):
    """moscot's low-rank solver. It stops when it has converged, not after 10,000 iterations."""
    import jax
    from ott.geometry.pointcloud import PointCloud
    from ott.problems.quadratic.quadratic_problem import QuadraticProblem
    from ott.solvers.quadratic.gromov_wasserstein_lr import LRGromovWasserstein

    own = Slices(n)
    between = PointCloud(*own.genes, scale_cost=SCALE)
    problem = QuadraticProblem(*map(PointCloud, own.spots), between, tau_a=0.1, tau_b=0.1)
    solver = LRGromovWasserstein(rank, min_iterations=10, inner_iterations=10, max_iterations=100)
    compiled = jax.jit(solver).lower(problem).compile()
    seconds, found = timed(lambda: jax.block_until_ready(compiled(problem)))
    q, r, g = map(np.asarray, (found.q, found.r, found.g))
    return seconds, *own.score(q / g @ (r.T @ own.columns))


def pot(n, iterations):
    """At our penalty and reg it ends in NaN, so it has larger ones."""
    import ot

    own, options = Slices(n), {"max_iter": iterations, "max_iter_ot": 100, "tol_ot": 1e-4}
    C, D = (cdist(points, points, "sqeuclidean") for points in own.spots)
    M, solver = (
        cdist(*own.genes, "sqeuclidean") / SCALE,
        ot.gromov.fused_unbalanced_gromov_wasserstein,
    )
    with warnings.catch_warnings(action="ignore"):
        seconds, (plan, _) = timed(
            lambda: solver(C, D, None, None, 0.1, 0.01, "kl", "sinkhorn", 1, M, **options)
        )
    return seconds, *own.score(plan @ own.columns)


def aligned(runs):
    """A table of (spots, name, function, argument). A peer's time is set against ours above it."""
    rows, times = [], {}
    for n, name, function, argument in runs:
        start = [f"{n:,}", name]
        if function is not ours and not find_spec("ott" if function is ott else "ot"):
            rows.append(noted([*start, "not installed", *[""] * 4]))
        elif run := apart(function, n, argument, limit=None if function is ours else PEER_SECONDS):
            (seconds, inside, error), size = run
            if function is ours:
                times.setdefault(n, []).append((seconds, error))
            as_good = [time for time, own in times.get(n, []) if own <= error]
            ratio = f"{seconds / min(as_good):.1f}×" if as_good and function is not ours else ""
            figures = f"{inside:.0%}", f"{error:.3f}", f"{seconds:.1f} s", gigabytes(size), ratio
            rows.append(noted([*start, *figures]))
        else:
            rows.append(noted([*start, "", "", f"over {PEER_SECONDS} s", "", ""]))
    header = ["Mass in the overlap", "Median error", "Time", "Memory", "Time over ours"]
    table(["Spots a side", "Solver", *header], rows)


def call(n, options):
    return n, ", ".join(f"`{name}={value}`" for name, value in options.items()), ours, options


def slices(most):
    aligned(call(min(20_000, most), options) for options in ({"mass": 0.6}, UNBALANCED))


def peers(most):
    small, n = min(5000, most), min(20_000, most)
    aligned([
        call(small, ROUGH), (small, "POT, one iteration", pot, 1), call(n, ROUGH),
        *((n, f"OTT-JAX, rank {rank}", ott, rank) for rank in (50, 200, 400, 800)),
    ])  # fmt: skip


def large(most):
    n = min(200_000, most)
    aligned([call(n, UNBALANCED), (n, "OTT-JAX, rank 50", ott, 50)])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (known, clouds, slices, peers, large)}
    size = min((int(word) for word in sys.argv[1:] if word.isdigit()), default=10**9)
    for name in [word for word in sys.argv[1:] if not word.isdigit()] or parts:
        parts[name](size)
