"""`sinkhorn` on images and volumes, to a true marginal error of 1e-4.

python -m benchmarks.grids [size]   The large cases have 4 × size and size/2 cells a side.
"""

import sys
from functools import partial
from multiprocessing import TimeoutError, get_context

import numpy as np

import dask_screenkhorn as ds

from .images import clouds, largest_cost, photographs, shape
from .measure import TOL, apart, gigabytes, table, timed

PATIENCE, LARGE_PATIENCE = 12, 150  # seconds for one solve, after any compiling
IMAGES = {
    "photographs": photographs,
    "shapes": lambda size: [shape("discs", size), shape("heart", size)],
    "clouds": clouds,
    "solids": lambda size: [shape("ring", size, 3), shape("heart", size, 3)],
}
_ready = {}  # in a contender's process


def grid(a, b, reg):
    return lambda: ds.sinkhorn(a, b, ds.Grid(a.shape), reg, tol=TOL).potentials


def cloud(a, b, reg):
    X = np.indices(a.shape, float).reshape(a.ndim, -1).T
    return lambda: ds.sinkhorn(a.ravel(), b.ravel(), ds.PointCloud(X, X), reg, tol=TOL).potentials


def ott(a, b, reg, logs, double):
    import jax

    jax.config.update("jax_enable_x64", double)
    from ott.geometry.grid import Grid
    from ott.problems.linear.linear_problem import LinearProblem
    from ott.solvers.linear.sinkhorn import Sinkhorn

    solver, unit = Sinkhorn(lse_mode=logs, threshold=TOL, max_iterations=10**5), len(a) - 1

    def solve(first, second):  # its cells span the unit square
        geometry = Grid(grid_size=a.shape, epsilon=reg / unit**2)
        found = solver(LinearProblem(geometry, first, second))
        return found.f * (unit**2 / reg), found.g * (unit**2 / reg)

    # In the log domain it does not converge with weights of 0.
    weights = [jax.numpy.asarray(np.maximum(own.ravel(), 1e-30 * logs)) for own in (a, b)]
    compiled = jax.jit(solve).lower(*weights).compile()
    return lambda: jax.block_until_ready(compiled(*weights))


CONTENDERS = {
    "`Grid`": grid,
    "`PointCloud`": cloud,
    "OTT-JAX, log domain": partial(ott, logs=True, double=False),
    "OTT-JAX, kernel, float32": partial(ott, logs=False, double=False),
    "OTT-JAX, kernel, float64": partial(ott, logs=False, double=True),
}


def true_error(a, b, reg, potentials):
    """The marginal error of exp(log_u + log_v - C/reg), by a log-sum-exp an axis in NumPy."""
    places = np.arange(len(a))
    kernel = -(np.subtract.outer(places, places) ** 2) / reg

    def summed(line):
        terms = kernel + line
        top = np.maximum(terms.max(axis=1), -1e300)
        return top + np.log(np.exp(np.maximum(terms - top[:, None], -700)).sum(axis=1))

    f, g = (np.reshape(own, a.shape).astype(np.float64) for own in potentials)
    error = 0.0
    with np.errstate(all="ignore"):
        for own, sums, weights in ((f, g, a), (g, f, b)):
            for axis in range(a.ndim):
                sums = np.apply_along_axis(summed, axis, sums)
            error += np.abs(np.exp(own + sums) - weights).sum()
    return error


def _prepare(name, a, b, reg):
    if not name.startswith("OTT"):  # load the compiled kernels
        CONTENDERS[name](*photographs(64), 10.0)()
    _ready["solve"] = CONTENDERS[name](a, b, reg)


def _run():
    seconds, potentials = timed(_ready["solve"])
    if seconds < PATIENCE / 8:
        seconds = min(seconds, timed(_ready["solve"], 2)[0])
    return seconds, [np.asarray(own) for own in potentials]


def contest(name, a, b, reg):
    """A table's cell, and the least time in which this contender can have solved the problem."""
    with get_context("spawn").Pool(1) as pool:
        try:
            pool.apply(_prepare, (name, a, b, reg))
            seconds, potentials = pool.apply_async(_run).get(PATIENCE)
        except ModuleNotFoundError:
            return "not installed", np.inf
        except TimeoutError:
            return f"over {PATIENCE} s", PATIENCE
    if (error := true_error(a, b, reg, potentials)) <= 2 * TOL:  # OTT-JAX tests one marginal only
        return f"{seconds:.3g} s", seconds
    return f"(error {error:.1g})" if error < 10 else "(overflows)", np.inf


def against_peers(size):
    for kind in ("photographs", "shapes"):
        a, b = IMAGES[kind](size)
        for share, label in ((1e-2, "1e-2"), (1e-4, "1e-4")):
            found = [contest(name, a, b, share * largest_cost(a)) for name in CONTENDERS]
            cells, (ours, *peers) = zip(*found, strict=True)
            ratio = f"{'over ' * (min(peers) == PATIENCE)}{min(peers) / ours:.1f}×"
            yield logged([f"{kind}, {size}²", label, *cells, ratio if min(peers) < np.inf else ""])


def _large(kind, size, share):
    a, b = IMAGES[kind](size)
    grid(*photographs(64), 10.0)()
    seconds, found = timed(lambda: ds.sinkhorn(a, b, ds.Grid(a.shape), share * largest_cost(a)))
    return f"{seconds:.3g} s", found.n_iter, f"{found.marginal_error:.1e}"


def at_scale(size):
    for kind, side, power in (
        ("photographs", 4 * size, "²"), ("shapes", 4 * size, "²"),
        ("clouds", size // 2, "³"), ("solids", size // 2, "³"),
    ):  # fmt: skip
        for share, label in ((1e-2, "1e-2"), (1e-4, "1e-4")):
            found = apart(_large, kind, side, share, limit=LARGE_PATIENCE)
            late = f"over {LARGE_PATIENCE} s", "", "", ""
            cells = (*found[0], gigabytes(found[1])) if found else late
            yield logged([f"{kind}, {side:,}{power}", label, *cells])


def logged(row):
    print(*row, sep=" | ", file=sys.stderr, flush=True)
    return row


if __name__ == "__main__":
    size, first = int(sys.argv[1]) if sys.argv[1:] else 512, ["Weights", "reg / largest cost"]
    table([*first, *CONTENDERS, "`Grid` against the fastest other"], list(against_peers(size)))
    table([*first, "Time", "Iterations", "Marginal error", "Peak memory"], list(at_scale(size)))
