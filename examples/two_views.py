"""Align two views of the same cells by Gromov-Wasserstein, and score that against the known pairs.

The views are made here, so that the pairs are known. The first is the cells' first 10 principal
components. The second mixes their first 30 into 40 new features, adds noise, and is shuffled.

DATA is an npz file with a row for each cell in `wot_pca`. Without it, the cells are simulated.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist

import dask_screenkhorn as ds


def simulate(rng):
    """Cells along three branches of different lengths."""
    directions = np.linalg.qr(rng.normal(size=(10, 3)))[0].T * [[9], [6], [4]]
    cells = rng.random((300, 1)) * directions[rng.choice(3, 300, p=[0.5, 0.3, 0.2])]
    return np.pad(cells, ((0, 0), (0, 20))) + rng.normal(size=(300, 30)) / np.arange(2, 32)


def views(cells, rng):
    """Each has a mean squared length of 1."""
    mixed = cells[:, :30] @ np.linalg.qr(rng.normal(size=(40, min(cells.shape[1], 30))))[0].T
    mixed += 0.2 * mixed.std(axis=0).mean() * rng.normal(size=mixed.shape)
    return [(x - x.mean(axis=0)) / x.var(axis=0).sum() ** 0.5 for x in (cells[:, :10], mixed)]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", metavar="DATA")
    parser.add_argument("--out", default="two_views.png", help="the picture to write")
    args, rng = parser.parse_args(argv), np.random.default_rng(0)
    first, second = views(np.load(args.data)["wot_pca"] if args.data else simulate(rng), rng)
    partners = rng.permutation(len(first))  # the first view's row for each of the second's
    second, solution = second[partners], None

    print("| reg | Iterations | Energy | Right best match | Closer than the true partner |")
    print("|---|---|---|---|---|")
    for reg in (1, 0.3, 0.1, 0.03):  # lowering it by stages avoids many poor local optima
        solution = ds.gromov_wasserstein(first, second, reg, init=solution, tol=1e-3)
        placed = solution.push(first, normalize=True)
        found = np.mean(solution.top_k(1, axis=0)[0][:, 0] == partners)
        distances = cdist(placed, first)
        closer = np.mean(distances < distances[np.arange(len(first)), partners][:, None])
        figures = f"{solution.value_linear:.3f} | {found:.0%} | {closer:.1%}"
        print(f"| {reg} | {solution.n_iter} | {figures} |")

    figure, axes = plt.subplots(1, 3, figsize=(11, 3.5), layout="constrained")
    panels = {
        "First view": first[partners],
        "Second view": second,
        "Second, placed in the first": placed,
    }
    for ax, (title, points) in zip(axes, panels.items(), strict=True):
        ax.scatter(*points[:, :2].T, 12, first[partners, 0])
        ax.set(title=title, xticks=[], yticks=[])
    figure.savefig(args.out, dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
