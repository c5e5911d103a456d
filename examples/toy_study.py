"""The Screenkhorn paper's toy study: what a budget costs in accuracy and saves in time.

Sources and targets are mixtures of three Gaussians, the second shifted from the first. The cost is
the squared distance, scaled to a maximum of 1.
"""

import argparse
import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds

REGS = (0.1, 0.5, 1, 10)
BUDGETS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
TABULATED = (0.01, 0.1, 0.5, 0.99)
COLUMNS = {
    "Source violation": ".2g",
    "Target violation": ".2g",
    "Relative cost error": ".2g",
    "Time gain": ".1f",
    "Dual gap": ".2g",
    "Guarantee": ".2g",
}


def mixtures(size, seed):
    rng, component = np.random.default_rng(seed), np.arange(size) % 3
    X = rng.normal(np.array([[-1, -1], [-1, 1], [1, 0]])[component], 0.75)
    Y = rng.normal(np.array([[-2, -2], [-2, 2], [2, 0]])[component], 0.75)
    M = cdist(X, Y, "sqeuclidean")
    return M / M.max()


def timed(solver, *args, **options):
    start = time.perf_counter()
    return solver(None, None, *args, tol=1e-9, **options), time.perf_counter() - start


def dual(solution):
    """Ψ = 1ᵀB1 - ⟨u, a⟩ - ⟨v, b⟩."""
    u, v = solution.potentials
    return solution.marginal_a.sum() - u @ solution.a - v @ solution.b


def guarantee(solution, largest_cost):
    """The paper's order of magnitude for the dual gap, with its unknown constant taken as 1."""
    (n, m), kept, a, b = solution.shape, solution.screening, solution.a, solution.b
    rows, cols = kept.mass * solution.marginal_a, kept.mass * solution.marginal_b  # B's, unscaled
    omega = (abs(1 - kept.kappa) + abs(1 - 1 / kept.kappa)) * (kept.mass + 1)
    least = min(a[kept.rows].min(), b[kept.cols].min())
    radius = largest_cost / solution.reg + np.log(max(n, m) ** 2 / (n * m * least**3.5))
    return radius * (np.abs(a - rows).sum() + np.abs(b - cols).sum() + omega)


def measure(M, reg):
    """A row of `COLUMNS` for each budget."""
    converged, baseline = timed(ds.sinkhorn, M, reg, method="classic")
    for budget in BUDGETS:
        rough, seconds = timed(ds.screenkhorn, M, reg, budget, budget)
        yield (
            np.abs(rough.marginal_a - rough.a).sum(),
            np.abs(rough.marginal_b - rough.b).sum(),
            abs(rough.value_linear / converged.value_linear - 1),
            baseline / seconds,
            abs(rough.screening.objective - dual(converged)),
            guarantee(rough, M.max()),
        )


def draw(results, path):
    figure, axes = plt.subplots(2, 3, figsize=(10, 6), sharex=True, layout="constrained")
    for column, (ax, title) in enumerate(zip(axes.flat, COLUMNS, strict=True)):
        for reg, table in results.items():
            ax.plot(100 * np.array(BUDGETS), table[:, column], ".-", label=f"η = {reg:g}")
        ax.set(title=title, yscale="linear" if title == "Time gain" else "log")
        ax.grid(alpha=0.3)
    gain, gap, bound = axes[1]
    gain.axhline(1, color="black", linewidth=0.8)
    gain.set(title="Time gain over classic Sinkhorn", ylim=(0, None))
    bound.set_title("Guarantee for the dual gap")
    for ax in gap, bound:
        ax.set_ylim(gap.dataLim.ymin / 2, bound.dataLim.ymax * 2)
    figure.supxlabel("budget (% of each side)")
    figure.legend(handles=gap.lines, loc="outside upper center", ncols=len(REGS))
    figure.savefig(path, dpi=90)
    plt.close(figure)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2500, help="points on each side")
    parser.add_argument("--seeds", type=int, default=3, help="samples to take the median over")
    parser.add_argument("--out", default="toy_study.png", help="the picture to write")
    args = parser.parse_args(argv)
    costs = [mixtures(args.size, seed) for seed in range(args.seeds)]

    with warnings.catch_warnings(action="ignore", category=ds.AccuracyWarning):
        list(measure(mixtures(100, 0), 1))  # so that no timing includes compilation
        results = {reg: np.median([list(measure(M, reg)) for M in costs], axis=0) for reg in REGS}

    print("| η | Budget |", " | ".join(COLUMNS), "|")
    print("|---" * (len(COLUMNS) + 2) + "|")
    for reg, table in results.items():
        for budget in TABULATED:
            cells = map(format, table[BUDGETS.index(budget)], COLUMNS.values())
            print(f"| {reg:g} | {budget:.0%} |", " | ".join(cells), "|")
    draw(results, args.out)


if __name__ == "__main__":
    main()
