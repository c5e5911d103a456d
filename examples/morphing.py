"""Morph shapes into each other on a `Grid`, by barycentres and along a plan.

A barycentre is blurred by about √reg, and `debias=True` takes that blur out. Between two shapes,
`interpolate` gives every frame from one solve. Barycentres can also mix more than two.
"""

import argparse
import time
from itertools import product

import matplotlib.pyplot as plt
import numpy as np

import dask_screenkhorn as ds

REG, TOL = 5e-4, 1e-3  # for the barycentres, on a square of side 1
TIMES = np.linspace(0, 1, 5)


def shapes(size):
    """A ring, a flower, a heart and three discs, each with a total weight of 1."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    radius, angle, across, up = np.hypot(x, y), np.arctan2(x, -y), 1.5 * x, 0.15 - 1.5 * y
    masks = [
        abs(radius - 0.62) < 0.16,
        radius < 0.58 + 0.26 * np.cos(5 * angle),
        (across**2 + up**2 - 1) ** 3 < across**2 * up**3,
        sum(np.hypot(x - 0.55 * np.sin(t), y + 0.55 * np.cos(t)) < 0.3 for t in (0, 2.1, -2.1)) > 0,
    ]
    return [mask / mask.sum() for mask in masks]


def by_barycentres(first, second, grid, debias):
    found = [
        ds.barycenter([first, second], grid, REG, [1 - t, t], debias=debias, tol=TOL) for t in TIMES
    ]
    return [own.weights for own in found], max(own.marginal_error for own in found)


def by_plan(first, second, grid):
    solution = ds.sinkhorn(first, second, grid, grid.spacing[0] ** 2, tol=TOL)
    return solution.interpolate(TIMES), solution.marginal_error


def mixtures(images, grid):
    """Debiased barycentres of four images, whose weights are bilinear across a square."""
    for s, t in product(TIMES, TIMES):
        weights = np.outer([1 - s, s], [1 - t, t]).ravel()
        yield ds.barycenter(images, grid, REG, weights, debias=True, tol=TOL).weights


def show(ax, frames, columns, title):
    rows = np.reshape(frames, (-1, columns, *frames[0].shape))
    scaled = rows / (rows**2).sum(axis=(2, 3), keepdims=True)  # so an even shape has the value 1
    ax.imshow(np.block([list(row) for row in scaled]), "Blues", vmin=0, vmax=1.3)
    ax.set_title(title, loc="left", fontsize=10)
    ax.axis("off")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=96, help="pixels along each side")
    parser.add_argument("--out", default="morphing.png", help="the picture to write")
    args = parser.parse_args(argv)
    images, grid = shapes(args.size), ds.Grid((args.size,) * 2, 1 / args.size)
    ways = {
        "barycenter": lambda *pair: by_barycentres(*pair, grid, False),
        "barycenter, debiased": lambda *pair: by_barycentres(*pair, grid, True),
        "sinkhorn, then interpolate": lambda *pair: by_plan(*pair, grid),
    }
    figure, axes = plt.subplot_mosaic(
        [[name, "four"] for name in ways], figsize=(11, 4.6), width_ratios=(1.4, 1),
        layout="constrained",
    )  # fmt: skip

    print("| Frames by | Marginal error | Pixels with 99% of the middle frame | Seconds |")
    print("|---|---|---|---|")
    for name, morph in ways.items():
        began = time.perf_counter()
        frames, error = morph(images[0], images[1])
        seconds, middle = time.perf_counter() - began, frames[len(TIMES) // 2]
        area = np.count_nonzero(np.cumsum(np.sort(middle, axis=None)) > 0.01)
        print(f"| {name} | {error:.0e} | {area} | {seconds:.1f} |")
        show(axes[name], frames, len(TIMES), name)
    show(axes["four"], list(mixtures(images, grid)), len(TIMES), "four shapes, debiased")
    figure.savefig(args.out, dpi=90)
    plt.close(figure)


if __name__ == "__main__":
    main()
