"""Carry a million points of a ring onto a million of a five-petalled flower, and check the plan."""

import argparse
import resource
import sys
import time

import matplotlib.pyplot as plt
import numpy as np

import dask_screenkhorn as ds


def shapes(size, rng):
    angles, shares = rng.uniform(0, 2 * np.pi, (2, size)), rng.random((2, size))
    ring = np.sqrt(0.36 + 0.64 * shares[0])
    flower = np.sqrt(shares[1]) * (0.75 + 0.4 * np.cos(5 * angles[1]))
    return (
        (radius * [np.cos(angle), np.sin(angle)]).T.astype(np.float32)
        for radius, angle in zip((ring, flower), angles, strict=True)
    )


def plain_sums(points, others, own, theirs, reg):
    """Some points' marginals, summed over every pair in float64."""
    others = np.ascontiguousarray(others.T, np.float64)
    return np.array(
        [
            np.exp(log + theirs - ((others[0] - x) ** 2 + (others[1] - y) ** 2) / reg).sum()
            for (x, y), log in zip(points.tolist(), own, strict=True)
        ]
    )


def largest_difference(solution, cloud, reg, count, rng):
    """Between the reported marginals and plain sums, as a share of a point's weight."""
    points, marginals = (cloud.X, cloud.Y), (solution.marginal_a, solution.marginal_b)
    logs, differences = solution.potentials, []
    for side, other in ((0, 1), (1, 0)):
        some = rng.choice(len(points[side]), count, replace=False)
        sums = plain_sums(
            points[side][some], points[other], logs[side][some], logs[other], reg * cloud.divisor
        )
        differences.append(np.abs(sums - marginals[side][some]).max() * len(points[side]))
    return max(differences)


def dense_pass_seconds(X, Y, size=40_000):
    """Scaled up from some of the points, at a reg and a tol where every entry is computed."""
    cloud = ds.PointCloud(X[:size], Y[:size], scale="max")
    history = ds.sinkhorn(None, None, cloud, 1.0, method="classic", tol=1e-6).history
    return np.diff([record["seconds"] for record in history]).min() * (len(X) / cloud.shape[0]) ** 2


def draw(X, moved, path):
    """Each point keeps its colour, a chequer of sectors and rings."""
    angle, radius = np.arctan2(X[:, 1], X[:, 0]) / (2 * np.pi) + 0.5, np.hypot(*X.T)
    light = ((angle * 60).astype(int) + (radius * 12.5 - 7.5).astype(int)) % 2
    colours = plt.get_cmap("hsv")(angle)[:, :3] * (0.55 + 0.35 * light[:, None])
    figure, axes = plt.subplots(1, 3, figsize=(10.5, 3.6), layout="constrained")
    panels = {f"{len(X):,} points": X, "halfway": (X + moved) / 2, "transported": moved}
    for ax, (title, points) in zip(axes, panels.items(), strict=True):
        image, pixels = np.ones((480, 480, 3)), ((points + 1.2) * 200).astype(int).clip(0, 479)
        image[pixels[:, 1], pixels[:, 0]] = colours
        ax.imshow(image, origin="lower")
        ax.set_title(title)
        ax.set_axis_off()
    figure.savefig(path, dpi=100)
    plt.close(figure)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10**6, help="points a side")
    parser.add_argument("--reg", type=float, default=1e-4, help="as a share of the largest cost")
    parser.add_argument("--check", type=int, default=1000, help="rows, and columns, to verify")
    parser.add_argument("--out", default="million.jpg", help="the picture to write")
    args, rng = parser.parse_args(argv), np.random.default_rng(0)
    X, Y = shapes(args.size, rng)
    dense = dense_pass_seconds(X, Y)

    began = time.perf_counter()
    cloud = ds.PointCloud(X, Y, scale="max")
    solution = ds.sinkhorn(None, None, cloud, args.reg)
    seconds = time.perf_counter() - began
    draw(X, solution.pull(Y, normalize=True), args.out)

    difference = largest_difference(solution, cloud, args.reg, args.check, rng)
    unit = 1 if sys.platform == "darwin" else 1024
    figures = {
        "Points": f"{len(X):,} × {len(Y):,}",
        "Passes": f"{solution.passes:.2f}",
        "Marginal error": f"{solution.marginal_error:.1e}",
        "Solve": f"{seconds:.0f} s",
        "One dense pass": f"{dense:.0f} s",
        "Peak memory": f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.1f} GB",
        "Against plain sums": f"{difference:.1e}",
    }
    for row in (figures, ["---"] * len(figures), figures.values()):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
