"""Follow cells from one day to a later one, and tabulate the transitions between cell types.

Cells divide and die, so the transport is unbalanced: an early cell may send more or less than its
weight, while each late cell is accounted for exactly.

DATA is an npz file with a row for each cell in `wot_pca` (principal components of expression),
`wot_day` and `wot_cell_type`. The Waddington-OT time course (Schiebinger et al. 2019) is such data,
and theislab/moscot has a subset of it. Without DATA, the cells are simulated.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import dask_screenkhorn as ds


def simulate():
    """Three types that drift a little, of which one triples and one dwindles."""
    rng, names = np.random.default_rng(0), np.array(["dwindling", "growing", "steady"])
    kinds = np.repeat([0, 1, 2, 0, 1, 2], [100, 100, 100, 30, 300, 100])
    days = np.repeat([0.0, 1.0], [300, 430])
    return rng.normal(8 * np.eye(3, 10)[kinds] + 0.2 * days[:, None]), days, names[kinds]


def read(path):
    with np.load(path) as data:
        return data["wot_pca"], data["wot_day"], data["wot_cell_type"]


def one_hot(labels):
    names = np.unique(labels)
    return names, labels[:, None] == names


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", metavar="DATA")
    parser.add_argument("--days", nargs=2, type=float, help="by default, the first and the last")
    parser.add_argument("--reg", type=float, default=0.05, help="for a cost whose median is 1")
    parser.add_argument("--rho", type=float, default=0.2, help="less allows more uneven growth")
    parser.add_argument("--out", default="cells.png", help="the picture to write")
    args = parser.parse_args(argv)
    points, days, types = read(args.data) if args.data else simulate()
    first, last = args.days or (days.min(), days.max())
    early, late = days == first, days == last
    if not (early.any() and late.any()):
        parser.error(f"--days must be among {np.unique(days).tolist()}")

    cost = ds.PointCloud(points[early], points[late], scale="median")
    solution = ds.sinkhorn(None, None, cost, args.reg, unbalanced=(args.rho, np.inf))
    (sources, is_source), (targets, is_target) = one_hot(types[early]), one_hot(types[late])
    flows = is_source.T @ solution.pull(is_target)
    shares, growth = flows / flows.sum(axis=1, keepdims=True), solution.marginal_a / solution.a

    print(f"| Day {first:g} → {last:g} | Cells | Relative growth |", " | ".join(targets), "|")
    print("|---" * (len(targets) + 3) + "|")
    for name, members, row in zip(sources, is_source.T, shares, strict=True):
        cells = " | ".join(f"{share:.0%}" for share in row)
        print(f"| {name} | {members.sum()} | {growth[members].mean():.2f} | {cells} |")

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    left.scatter(*points[late, :2].T, 14, "grey", marker="x", linewidths=1, label=f"day {last:g}")
    dots = left.scatter(*points[early, :2].T, 22, growth, label=f"day {first:g}")
    left.set(xlabel="component 1", ylabel="component 2", title="Which cells leave descendants")
    left.legend()
    figure.colorbar(dots, label="relative growth")
    right.imshow(shares, "Blues", vmin=0, vmax=1, aspect="auto")
    for (i, j), share in np.ndenumerate(shares):
        right.text(j, i, f"{share:.0%}", ha="center", va="center", c="w" if share > 0.5 else "k")
    right.set_xticks(range(len(targets)), targets)
    right.set_yticks(range(len(sources)), sources)
    right.set(xlabel=f"day {last:g}", ylabel=f"day {first:g}", title="Where each type's mass goes")
    figure.savefig(args.out, dpi=90)
    plt.close(figure)


if __name__ == "__main__":
    main()
